"""The chosen runs' scores on further test sets, each summarised as a data set's own test rows are."""

from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from uqjobs.analysis.comparison import Comparison
from uqjobs.analysis.metrics import METRICS, Metric
from uqjobs.analysis.planned_runs import LOST, PlannedRuns
from uqjobs.data.problem import FurtherTest
from uqjobs.folder import Folder
from uqjobs.scoring.levels import in_region
from uqjobs.store.results import tests_of

_RUN = ["dataset", "method", "run_id"]
_OF_THE_SEARCH = ("searched", *LOST)  # only the chosen runs are here


class FurtherSet(NamedTuple):
    """A file, or one way of altering the test rows."""

    test: FurtherTest  # at its first severity
    scores: dict[float | None, Comparison]  # by severity, from the one that alters nothing; a file's is None


def further_sets(
    planned: PlannedRuns, comparisons: list[Comparison], select: str | None
) -> dict[str, list[FurtherSet]]:
    """For each data set. The choices were made on validation rows, so they are the same on every test set."""
    found: dict[str, list[FurtherSet]] = {comparison.dataset: [] for comparison in comparisons}
    having = {
        dataset for (dataset, _), grid in planned.settings.items() if any(each.data.tests for each in grid.values())
    }
    chosen = {each: _chosen_runs(each) for each in comparisons if each.dataset in having}
    if not chosen:
        return found
    stored = _stored_scores(planned, pd.concat(chosen.values()))
    by_test = dict(list(stored.groupby(["dataset", "test_id"])))
    for comparison, runs in chosen.items():
        sets: dict[tuple[str, ...], FurtherSet] = {}
        tests = {test.digest: test for each in planned.settings_on(comparison.dataset) for test in each.data.tests}
        for test in sorted(tests.values(), key=lambda test: test.severity or 0):
            if (scores := by_test.get((comparison.dataset, test.digest))) is None:
                continue
            # Two folders may give one name to different test sets.
            key = (test.name, test.kind, str(test.features), test.table or "")
            start: dict[float | None, Comparison] = {} if test.severity is None else {test.neutral: comparison}
            metrics = [name for name in METRICS if name in scores]
            rescored = runs.drop(columns=metrics).merge(scores[[*_RUN, *metrics]], how="left", on=_RUN)
            further = sets.setdefault(key, FurtherSet(test, start))
            further.scores[test.severity] = Comparison(planned, rescored, select, [])
        order = [test.name for test in tests.values()]
        found[comparison.dataset] = sorted(sets.values(), key=lambda each: order.index(each.test.name))
    return found


def further_summary(sets: Mapping[str, list[FurtherSet]], columns: list[str]) -> pd.DataFrame:
    """With those of the summary's `columns` that any row has a value in."""
    rows = [
        result.row | {"test": test.name, "kind": test.kind, "severity": severity}
        for test, scores in chain.from_iterable(sets.values())
        for severity, comparison in scores.items()
        if severity != test.neutral
        for result in comparison.results
    ]
    names = [*columns[:3], "test", "kind", "severity"]
    frame = pd.DataFrame(rows, columns=[*names, *(column for column in columns[3:] if column not in _OF_THE_SEARCH)])
    return frame[[column for column in frame if column in names or frame[column].notna().any()]]


def score_and_coverage(comparison: Comparison) -> list[Metric]:
    """What is followed along an axis: the lead metric and the coverage, for each region."""
    bases = (comparison.lead.base, "coverage_95")
    return [METRICS[in_region(base, region)] for region in comparison.regions for base in bases]


def _chosen_runs(comparison: Comparison) -> pd.DataFrame:
    return comparison.runs.take(np.unique(np.concatenate([result.chosen for result in comparison.in_sweep_order])))


def _stored_scores(planned: PlannedRuns, runs: pd.DataFrame) -> pd.DataFrame:
    sweeps, finished = dict(zip(map(str, planned.folders), planned.sweeps, strict=True)), runs[runs["status"] == "ok"]
    parts = []
    for folder, sweep in sweeps.items():
        scores = tests_of(Folder(Path(folder)), sweep, finished[finished["folder"] == folder])
        tests = [
            (each.digest, test.name, test.severity, test.digest) for each in sweep.settings for test in each.data.tests
        ]
        ids = pd.DataFrame(tests, columns=["setting", "test", "severity", "test_id"]).astype({"severity": float})
        parts.append(scores.merge(ids.drop_duplicates(), on=["setting", "test", "severity"]))
    return pd.concat(parts).drop_duplicates([*_RUN, "test_id"])
