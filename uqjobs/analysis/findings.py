"""What a report says, as DataFrames."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from uqjobs.analysis.comparison import Comparison, MethodResult
from uqjobs.analysis.metrics import METRICS, Metric
from uqjobs.analysis.planned_runs import LOST, Directories, PlannedRuns, load_planned_runs
from uqjobs.analysis.published import PUBLISHED
from uqjobs.analysis.selection import check_select
from uqjobs.analysis.statistics import rank_interval
from uqjobs.analysis.text.wording import axes_text
from uqjobs.data.settings import UciSettings
from uqjobs.data.splits import is_published
from uqjobs.data.uci import BENCHMARKS

COUNTS = ["n", "planned", *LOST]


def analyse(
    directories: Directories, *, select: str | None = None, where: Mapping[str, Any] | None = None, metrics: Any = None
) -> "Findings":
    """Select, summarise and compare the runs of one or more results folders. Nothing is written."""
    check_select(select)
    return Findings(load_planned_runs(directories, where), select or "val_nll")


@dataclass(frozen=True)
class Findings:
    planned: PlannedRuns
    select: str = "val_nll"

    @cached_property
    def by_dataset(self) -> list[Comparison]:
        return [Comparison(self.planned, runs, self.select) for _, runs in self.runs.groupby("dataset", sort=False)]

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """Every metric that the report knows, the user's own included."""
        return METRICS

    @property
    def results(self) -> list[MethodResult]:
        return [result for comparison in self.by_dataset for result in comparison.results]

    @property
    def runs(self) -> pd.DataFrame:
        """Every planned run. `status` is ok, diverged, failed or missing."""
        return self.planned.runs

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each data set and method; for each setting, where none could be chosen."""
        return pd.DataFrame([result.row for result in self.results])

    @cached_property
    def across_methods(self) -> pd.DataFrame:
        """A row like the summary's for each data set: the score of choosing the method on validation rows too."""
        rows = [comparison.across.row for comparison in self.by_dataset if comparison.across]
        return pd.DataFrame(rows, columns=self.summary.columns)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """A row for each data set, metric of the main table and pair of methods."""
        frames = [pairs for comparison in self.by_dataset for pairs in comparison.pairs.values()]
        return pd.concat([pairs for pairs in frames if len(pairs)] or frames[:1], ignore_index=True)

    @cached_property
    def choices(self) -> pd.DataFrame:
        """What was chosen on each split, for each method that had a choice and across methods."""
        rows = []
        for comparison in self.by_dataset:
            searched = [result for result in comparison.results if len(result.grid) > 1]
            for result in filter(None, [*searched, comparison.across]):
                scores = result.finished.groupby(["split", "method", "setting"])[self.select].mean().dropna()
                for (split, method, digest), score in scores.items():
                    axes = axes_text(self.planned.settings[comparison.dataset, method][digest].axes)
                    rows.append((comparison.dataset, result.method, split, method, axes, digest, score))
        columns = ["dataset", "method", "split", "chosen_method", "chosen_setting", "setting", self.select]
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """Mean ranks on NLL of the methods that ran on every data set. Empty without two of each.

        A method with only diverged runs ranks last. A data set on which one has no result yet is left out.
        """
        named = self.summary.assign(method=[result.name for result in self.results])
        named = named[named.groupby("method")["dataset"].transform("nunique") == len(self.by_dataset)]
        scores = named.assign(score=named["nll"].mask((named["n"] == 0) & (named["diverged"] > 0), np.inf))
        table = scores.pivot_table(index="dataset", columns="method", values="score", dropna=False).dropna()
        table = table[np.isfinite(table).any(axis=1)].rank(axis=1)
        columns = ["method", "rank", "low", "high", "datasets", *COUNTS]
        if min(table.shape) < 2:
            return pd.DataFrame(columns=columns)
        counts = named[named["dataset"].isin(table.index)].groupby("method")[COUNTS].sum()
        rows = [
            (method, *rank_interval(ranks.to_numpy(), table.shape[1]), len(table), *counts.loc[method])
            for method, ranks in table.items()
        ]
        return pd.DataFrame(rows, columns=columns).sort_values("rank", kind="stable", ignore_index=True)

    @cached_property
    def published(self) -> pd.DataFrame:
        """Published scores for those of our data sets that are UCI benchmarks on their standard splits."""
        benchmarks = [(comparison.dataset, _benchmark(comparison)) for comparison in self.by_dataset]
        ours = pd.DataFrame(benchmarks, columns=["dataset", "benchmark"], dtype=str)
        return ours.merge(PUBLISHED.rename(columns={"dataset": "benchmark"}), on="benchmark")


def _benchmark(comparison: Comparison) -> str:
    """The benchmark's name, if the data is the very problem that the papers solve."""
    data = comparison.data.settings
    if not isinstance(data, UciSettings):
        return ""
    benchmark = BENCHMARKS[data.dataset]
    same_columns = data.target == "y" and len(data.features or ()) == benchmark.features
    same_rows = is_published(data) and comparison.runs["split"].max() < benchmark.splits
    return data.dataset if same_rows and same_columns else ""
