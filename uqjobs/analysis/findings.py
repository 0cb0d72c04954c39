"""What a report says, as DataFrames."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from uqjobs.analysis.contest import Contest
from uqjobs.analysis.published import PUBLISHED
from uqjobs.analysis.selection import check_select
from uqjobs.analysis.statistics import rank_interval
from uqjobs.analysis.study import LOST, Directories, Study, load_study
from uqjobs.analysis.wording import axes_text
from uqjobs.data.settings import UciSettings
from uqjobs.data.splits import is_published
from uqjobs.data.uci import BENCHMARKS

COUNTS = ["n", "planned", *LOST]


def analyse(directories: Directories, *, select: str = "val_nll", where: Mapping[str, Any] | None = None) -> "Findings":
    """Select, summarise and compare the runs of one or more results folders. Nothing is written."""
    check_select(select)
    return findings_of(load_study(directories, where), select)


def findings_of(study: Study, select: str = "val_nll") -> "Findings":
    contests = [Contest(study, runs, select) for _, runs in study.runs.groupby("dataset", sort=False)]
    return Findings(study, select, contests)


@dataclass(frozen=True)
class Findings:
    study: Study
    select: str
    contests: list[Contest]

    @property
    def runs(self) -> pd.DataFrame:
        """Every planned run. `status` is ok, diverged, failed or missing."""
        return self.study.runs

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each data set and method; for each setting, where none could be chosen."""
        return pd.DataFrame([contest.rows[entry] for contest in self.contests for entry in contest.entries])

    @cached_property
    def across_methods(self) -> pd.DataFrame:
        """A row like the summary's for each data set: the score of choosing the method on validation rows too."""
        rows = [contest.rows[contest.across] for contest in self.contests if contest.across]
        return pd.DataFrame(rows, columns=self.summary.columns)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """A row for each data set, metric of the main table and pair of methods."""
        frames = [pairs for contest in self.contests for pairs in contest.comparisons.values()]
        return pd.concat([pairs for pairs in frames if len(pairs)] or frames[:1], ignore_index=True)

    @cached_property
    def choices(self) -> pd.DataFrame:
        """What was chosen on each split, for each method that had a choice and across methods."""
        rows = []
        for contest in self.contests:
            choosers = [entry for entry in contest.entries if len(entry.grid) > 1]
            for entry in filter(None, [*choosers, contest.across]):
                scores = entry.finished.groupby(["split", "method", "setting"])[self.select].mean().dropna()
                for (split, method, digest), score in scores.items():
                    axes = axes_text(self.study.settings[contest.dataset, method][digest].axes)
                    rows.append((contest.dataset, entry.method, split, method, axes, digest, score))
        columns = ["dataset", "method", "split", "chosen_method", "chosen_setting", "setting", self.select]
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """Mean ranks on NLL of the methods that ran on every data set. Empty without two of each.

        A method with only diverged runs ranks last. A data set on which one has no result yet is left out.
        """
        named = self.summary.assign(method=[entry.name for contest in self.contests for entry in contest.entries])
        named = named[named.groupby("method")["dataset"].transform("nunique") == len(self.contests)]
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
        benchmarks = [(contest.dataset, _benchmark(contest)) for contest in self.contests]
        ours = pd.DataFrame(benchmarks, columns=["dataset", "benchmark"], dtype=str)
        return ours.merge(PUBLISHED.rename(columns={"dataset": "benchmark"}), on="benchmark")


def _benchmark(contest: Contest) -> str:
    """The benchmark's name, if the data is the very problem that the papers solve."""
    data = contest.data.settings
    if not isinstance(data, UciSettings):
        return ""
    benchmark = BENCHMARKS[data.dataset]
    same_columns = data.target == "y" and len(data.features or ()) == benchmark.features
    same_rows = is_published(data) and contest.runs["split"].max() < benchmark.splits
    return data.dataset if same_rows and same_columns else ""
