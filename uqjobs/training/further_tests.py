"""Score trained models on their data set's further test sets."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from torch import Tensor

from uqjobs.data.problem import FurtherTest, Problem, Sizes
from uqjobs.data.stored import with_further_test
from uqjobs.folder import Folder
from uqjobs.scoring.calibration import Calibration
from uqjobs.scoring.evaluation import Evaluation
from uqjobs.scoring.fitted import Fitted
from uqjobs.scoring.rows import Rows
from uqjobs.scoring.run_scores import Columns
from uqjobs.store import schema
from uqjobs.store.further_tests import write_tests
from uqjobs.sweep.runs import Run


class Calibrated(NamedTuple):
    """The final models of some runs, with a row for each."""

    runs: Tensor  # their positions in the pack
    fitted: Fitted
    calibration: Calibration


class Pack(NamedTuple):
    runs: Sequence[Run]
    problems: Sequence[Problem]  # one for each run
    attempts: Sequence[str]  # likewise: the one that trained it
    device: str = "cpu"
    narrowing: int = 1


def tests_of(runs: Sequence[Run]) -> list[FurtherTest]:
    """Those that any of the runs needs, each once."""
    settings = dict.fromkeys(run.setting for run in runs)
    return list({test.digest: test for setting in settings for test in setting.data.tests}.values())


def store_tests(folder: Folder, pack: Pack, models: Sequence[Calibrated], tests: Sequence[FurtherTest]) -> None:
    if models:
        write_tests(folder, (piece for test in tests for piece in _scored(folder, pack, models, test)))


def predictions_table(run_ids: Sequence[str], problems: Sequence[Problem], points: Columns) -> pa.Table:
    """The points `(runs, rows)` on the problems' test rows, with the columns of a shard's predictions."""
    count, shifted = len(problems[0].test.y), [problem.ood for problem in problems if problem.ood is not None]
    columns = {
        "run_id": pa.array(run_ids).take(np.arange(len(run_ids)).repeat(count)),
        "point": np.concatenate([problem.test.rows for problem in problems]),
        "y": np.concatenate([problem.test.y for problem in problems]),
        "ood": np.concatenate(shifted) if shifted else pa.nulls(len(problems) * count),
        **{name: values.ravel() for name, values in points.items()},
    }
    return pa.table({name: columns[name] for name in schema.PREDICTIONS.names}).cast(schema.PREDICTIONS)


def _scored(
    folder: Folder, pack: Pack, models: Sequence[Calibrated], test: FurtherTest
) -> Iterator[tuple[pa.Table, pa.Table]]:
    first, splits = pack.runs[0], [run.split for run in pack.runs]
    own = dict(zip(splits, pack.problems, strict=True))

    def load(split: int) -> Problem:
        return with_further_test(folder.data, first.setting.data, split, own[split], test)

    rows = Rows(splits, load, Sizes(first.sizes.features, 0, 0, 0, test.rows or first.sizes.test), pack.device)
    for model in models:
        evaluation = Evaluation(rows, model.runs, narrowing=pack.narrowing)
        for runs, points, metrics in evaluation.test(model.fitted, model.calibration):
            run_ids, attempts = [pack.runs[run].run_id for run in runs], [pack.attempts[run] for run in runs]
            keys = pa.table({"run_id": run_ids, "test_id": [test.digest] * len(runs), "attempt": attempts})
            predictions = predictions_table(run_ids, [rows.problems[run] for run in runs], points)
            repeated = keys.take(np.arange(len(runs)).repeat(rows.sizes.test))
            yield (
                pa.table(_by_name(keys) | {name: pa.array(each, from_pandas=True) for name, each in metrics.items()}),
                pa.table(_by_name(predictions) | _by_name(repeated)),
            )


def _by_name(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))
