"""The chosen runs' scores on further test sets, each summarised as a data set's own test rows are."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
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
    scores: dict[float | None, Comparison]  # by severity, with the one that alters nothing; a file's is None


def further_sets(
    planned: PlannedRuns, comparisons: list[Comparison], select: str | None
) -> dict[str, list[FurtherSet]]:
    """For each data set. The choices were made on validation rows, so they are the same on every test set."""
    found: dict[str, list[FurtherSet]] = {comparison.dataset: [] for comparison in comparisons}
    tests: dict[str, dict[str, FurtherTest]] = defaultdict(dict)
    for (dataset, _), grid in planned.settings.items():
        for data in {id(setting.data): setting.data for setting in grid.values() if setting.data.tests}.values():
            tests[dataset] |= {_identity(test): test for test in data.tests}
    chosen = {each: _chosen_runs(each) for each in comparisons if each.dataset in tests}
    if not chosen:
        return found
    stored = dict(list(_stored_scores(planned, pd.concat(chosen.values())).groupby(["dataset", "identity"])))
    for comparison, runs in chosen.items():
        sets: dict[str, FurtherSet] = {}
        for identity, test in tests[comparison.dataset].items():
            if (scores := stored.get((comparison.dataset, identity))) is None:
                continue
            metrics = [name for name in METRICS if name in scores]
            rescored = runs.drop(columns=metrics).merge(scores[[*_RUN, *metrics]], how="left", on=_RUN)
            unaltered = FurtherSet(test, {} if test.severity is None else {test.neutral: comparison})
            further = sets.setdefault(_identity(replace(test, severity=None)), unaltered)
            further.scores[test.severity] = Comparison(planned, rescored, select, [])
        found[comparison.dataset] = list(sets.values())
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
            (each.digest, test.name, test.severity, _identity(test))
            for each in sweep.settings
            for test in each.data.tests
        ]
        ids = pd.DataFrame(tests, columns=["setting", "test", "severity", "identity"]).astype({"severity": float})
        parts.append(scores.merge(ids.drop_duplicates(), on=["setting", "test", "severity"]))
    return pd.concat(parts).drop_duplicates([*_RUN, "identity"])


def _identity(test: FurtherTest) -> str:
    """Two folders may give one name to different test sets, and two names may stand for the same rows."""
    return repr((test.name, test.kind, test.features, test.table, test.severity))
