"""Metrics that a report works out from stored predictions: the user's own, and those that older runs lack."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqjobs import own_code
from uqjobs.analysis.metrics import ANY, METRICS, Metric
from uqjobs.analysis.planned_runs import LOST, PlannedRuns
from uqjobs.analysis.selection import choose
from uqjobs.data.problem import DataRef, Problem
from uqjobs.data.stored import load_problem
from uqjobs.errors import InputError
from uqjobs.folder import Folder
from uqjobs.scoring.levels import QUANTILES, REGIONS
from uqjobs.scoring.run_scores import run_metrics
from uqjobs.sweep.own_metrics import MetricSettings, read_metrics

MOST_OLD_POINTS = 5_000_000  # test points of older runs that are read to complete their metrics
SUMMARY_COLUMNS = ("n", "planned", "searched", *LOST, "unit", "replicates", "lead", "slice", "slice_coverage_95")


@dataclass(frozen=True)
class OwnMetric:
    metric: Metric
    function: Callable[[pd.DataFrame], Any]
    by_region: bool

    @property
    def metrics(self) -> list[Metric]:
        return list(self.metric.with_regions()) if self.by_region else [self.metric]

    def of(self, points: pd.DataFrame) -> float:
        """The function gives a number, or one for each point, of which the mean is taken."""
        name = self.metric.name
        try:
            result = self.function(points.reset_index(drop=True))
        except Exception as error:
            raise InputError(
                f"Your metric {name} failed, so no report is written: {own_code.describe(error)}"
            ) from error
        values = np.asarray(result)
        if values.dtype.kind not in "biuf" or values.shape not in ((), (len(points),)):
            found = f"an array of shape {values.shape}" if values.ndim else type(result).__name__
            raise InputError(
                f"Your metric {name} must return a number, or one for each of the {len(points):,} points, but "
                f"returned {found}{own_code.place_of_result(self.function)}."
            )
        return float(values.mean())


def load_own_metrics(planned: PlannedRuns, given: Any) -> list[OwnMetric]:
    """Those of the folders' sweeps, then the `given` ones, which replace any of the same name."""
    wanted, stored = read_metrics(given), dict[str, tuple[Path, dict[str, Any]]]()
    for folder, sweep in zip(planned.folders, planned.sweeps, strict=True):
        for name, entry in sweep.metrics.items():
            if name not in wanted and stored.setdefault(name, (folder, entry))[1] != entry:
                raise InputError(
                    f"The metric {name} is not the same in {stored[name][0]} and {folder}. "
                    f"Say which to use, with --metric {name}=FILE:FUNCTION."
                )
    found: dict[str, tuple[MetricSettings, Any]] = {}
    for name, (folder, entry) in stored.items():
        settings = MetricSettings(**{key: value for key, value in entry.items() if key != "code"})
        found[name] = settings, own_code.resolve(Folder(folder).code, settings.function, entry["code"], frozen=False)
    for name, settings in wanted.items():
        function = settings.function
        is_named = isinstance(function, str)
        found[name] = (
            settings,
            own_code.load(own_code.snapshot(function, Path.cwd()), function) if is_named else function,
        )

    taken = {*planned.runs.columns, *SUMMARY_COLUMNS}.union(*(metric.empty_columns for metric in METRICS.values()))
    metrics = []
    for name, (settings, function) in found.items():
        while taken & _columns(name):
            name = f"own_{name}"
        taken |= _columns(name)
        metric = Metric(name, name, "your own metric", 1 if settings.better == "lower" else -1, bounds=ANY)
        metrics.append(OwnMetric(metric, function, settings.by_region))
    return metrics


def with_own_metrics(
    planned: PlannedRuns, runs: pd.DataFrame, metrics: list[OwnMetric], select: str | None
) -> pd.DataFrame:
    """Only the runs that validation chooses are given them, since no other's test score is reported."""
    if not metrics:
        return runs
    chosen = runs.loc[choose(runs, select).index.union(choose(runs, select, across_methods=True).index)]
    rows: dict[str, dict[str, float]] = {}
    for run_id, points in _points_of_each(planned, chosen[chosen["status"] == "ok"]):
        parts = {"": points}
        if any(own.by_region for own in metrics) and points["ood"].iloc[0] is not None:
            ood = points["ood"].to_numpy(bool)
            parts |= {region: points[rows] for region, rows in zip(REGIONS, (~ood, ood), strict=True) if rows.any()}
        rows[run_id] = {
            metric.name: own.of(parts[metric.region])
            for own in metrics
            for metric in own.metrics
            if metric.region in parts
        }
    columns = [metric.name for own in metrics for metric in own.metrics]
    return runs.join(pd.DataFrame(list(rows.values()), pd.Index(list(rows), dtype=str), columns, float), on="run_id")


def with_older_runs_completed(planned: PlannedRuns, runs: pd.DataFrame) -> pd.DataFrame:
    """Earlier versions stored no baseline, no interval score and few metrics by region.

    Predictions and the stored table give all of those but each region's CRPS. Where they are gone, or too many to
    read quickly, the columns stay null and the report leaves those claims out.
    """
    old = runs[(runs["status"] == "ok") & runs["tied_share"].isna()]
    described = {
        run_id: (folder, planned.settings[dataset, method][setting].data, split, seed)
        for run_id, folder, dataset, method, setting, split, seed in old[
            ["run_id", "folder", "dataset", "method", "setting", "split", "seed"]
        ].itertuples(index=False)
    }
    if sum(data.sizes[split].test for _, data, split, _ in described.values()) > MOST_OLD_POINTS:
        return runs

    @lru_cache(maxsize=128)
    def problem_of(folder: str, data: DataRef, split: int, seed: int) -> Problem | None:
        try:
            problem = load_problem(Folder(Path(folder)).data, data, split, seed)
        except InputError:
            return None
        parts = {name: getattr(problem, name) for name in ("train", "validation", "calibration", "test")}
        return replace(problem, **{name: replace(part, x=part.x[:0].copy()) for name, part in parts.items()})

    rows = {}
    for run_id, points in _points_of_each(planned, old):
        folder, data, split, seed = described[run_id]
        if problem := problem_of(folder, data, split, seed * data.drawn_per_seed):
            names = ("mean", "aleatoric_var", "epistemic_var", "pit", *QUANTILES)
            found = run_metrics({name: points[name].to_numpy(float)[None] for name in names}, [problem])
            rows[run_id] = {name: values.item() for name, values in found.items()}
    if not rows:
        return runs
    found_by_run = pd.DataFrame.from_dict(rows, orient="index").reindex(runs["run_id"]).set_axis(runs.index)
    return runs.assign(**runs[found_by_run.columns].fillna(found_by_run))


def _columns(name: str) -> set[str]:
    return {column for metric in Metric(name, name).with_regions() for column in metric.empty_columns}


def _points_of_each(planned: PlannedRuns, runs: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """One shard is in memory at a time."""
    for _, stored_together in runs[["folder", "attempt", "run_id"]].groupby(["folder", "attempt"], sort=False):
        yield from planned.predictions(stored_together).groupby("run_id", sort=False)
