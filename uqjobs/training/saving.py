"""Score what a trainer hands over, and lay it out as a shard."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from json import dumps
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import save
from torch import Tensor

from uqjobs.folder import Folder, unique_name
from uqjobs.methods.catalog import EstimatorSettings, MethodSettings
from uqjobs.scoring.evaluation import Evaluation, Scored
from uqjobs.scoring.fitted import Fitted
from uqjobs.scoring.rows import Rows
from uqjobs.store import schema
from uqjobs.store.shards import write_shard
from uqjobs.sweep.runs import Run, Setting
from uqjobs.training.further_tests import Calibrated, Pack, predictions_table, store_tests, tests_of
from uqjobs.training.loading import load_method


@dataclass(frozen=True)
class Trained:
    """Runs of one shape, once their trainer is done. One that is not in `finished` has diverged."""

    runs: Sequence[Run]
    rows: Rows
    columns: list[dict[str, Any]]  # for each run, what its trainer knows of its row, `seconds` included
    finished: Tensor  # positions in `runs`; the models have a row for each of these
    fitted: Fitted
    refitted: Fitted | None = None  # on the validation rows too
    curves: pa.Table = field(default_factory=schema.CURVES.empty_table)


def score_and_save(folder: Folder, trained: Trained, narrowing: int = 1) -> None:
    began, runs, method = time.monotonic(), trained.runs, method_as_scored(folder, trained.runs[0].setting)
    evaluation = Evaluation(
        trained.rows, trained.finished, method.calibrate, method.as_gaussian, narrowing, method.by_crps
    )
    scored = list(evaluation.score(trained.fitted, trained.refitted))
    rows = _rows(trained, scoring_seconds=(time.monotonic() - began) / len(runs))
    tables, models = [schema.PREDICTIONS.empty_table()], dict[str, Tensor]()
    for part in scored:
        metrics = {name: np.where(np.isnan(values), None, values).tolist() for name, values in part.metrics.items()}  # type: ignore[call-overload]
        for index, run in enumerate(part.runs.tolist()):
            if part.healthy[index]:
                rows[run] |= {"status": "ok", **{name: values[index] for name, values in metrics.items()}}
                if runs[run].setting.save_model:
                    models |= named_tensors(runs[run].run_id, part, index)
            else:
                rows[run] |= {"diverged_what": "validation score", "diverged_stage": "scoring"}
        positions = part.runs.tolist()
        problems = [trained.rows.problems[run] for run in positions]
        table = predictions_table([runs[run].run_id for run in positions], problems, part.points)
        tables.append(table if part.healthy.all() else table.filter(part.healthy.repeat(trained.rows.sizes.test)))
    attempt = unique_name()
    if tests := tests_of(runs):
        pack = Pack(runs, trained.rows.problems, [attempt] * len(runs), trained.rows.device, narrowing)
        store_tests(folder, pack, [_healthy(part) for part in scored if part.healthy.any()], tests)
    wants_models = any(run.setting.save_model for run in runs)
    write_shard(folder, rows, pa.concat_tables(tables), trained.curves, save(models) if wants_models else None, attempt)


def method_as_scored(folder: Folder, setting: Setting) -> MethodSettings:
    """The user's class may have defaults of its own, which its settings in the sweep do not show."""
    return setting.method if isinstance(setting.method, EstimatorSettings) else load_method(setting, folder.code)


def named_tensors(run_id: str, scored: Scored, index: int) -> dict[str, Tensor]:
    """As `store.models` reads them."""
    named = {f"weights/{name}": value for name, value in scored.final.tensors(index).items()}
    if scored.validated is not scored.final:  # scoring again needs the model that has not seen the validation rows
        named |= {f"before_refit/{name}": value for name, value in scored.validated.tensors(index).items()}
    named |= {f"calibration/{name}": value[index] for name, value in scored.calibration.tensors().items()}
    return {
        f"{run_id}/{name}": value.cpu().clone(memory_format=torch.contiguous_format) for name, value in named.items()
    }


def run_id_column(runs: Sequence[Run], positions: np.ndarray) -> pa.Array:
    return pa.array([run.run_id for run in runs]).take(positions)


def _rows(trained: Trained, scoring_seconds: float) -> list[dict[str, Any]]:
    configs = {setting: dumps(setting.config) for setting in {run.setting for run in trained.runs}}
    provenance = {
        "device": torch.cuda.get_device_name() if trained.rows.device == "cuda" else "cpu",
        "torch_version": str(torch.__version__),
        "probly_version": version("probly"),
    }
    return [
        {
            "run_id": run.run_id,
            "dataset": run.setting.dataset,
            "method": run.setting.label,
            "training_id": run.training_id,
            "split": run.split,
            "seed": run.seed,
            "config": configs[run.setting],
            "status": "diverged",
            **provenance,
            **columns,
            "seconds": columns["seconds"] + scoring_seconds,
        }
        for run, columns in zip(trained.runs, trained.columns, strict=True)
    ]


def _healthy(part: Scored) -> Calibrated:
    some = torch.from_numpy(np.flatnonzero(part.healthy))
    return Calibrated(part.runs[some], part.final.select(some), part.calibration.select(some))
