"""What a report says, as DataFrames."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from uqjobs.analysis.comparison import Comparison, MethodResult
from uqjobs.analysis.derived import OwnMetric, load_own_metrics, with_older_runs_completed, with_own_metrics
from uqjobs.analysis.further_tests import FurtherSet, further_sets, further_summary
from uqjobs.analysis.metrics import METRICS, Metric
from uqjobs.analysis.planned_runs import Directories, PlannedRuns, load_planned_runs
from uqjobs.analysis.published import PUBLISHED
from uqjobs.analysis.ranks import Ranks
from uqjobs.analysis.reliability import Reliability
from uqjobs.analysis.selection import check_select
from uqjobs.analysis.standing import PAIR_COLUMNS
from uqjobs.analysis.text.wording import axes_text
from uqjobs.data.settings import UciSettings
from uqjobs.data.splits import is_published
from uqjobs.data.uci import BENCHMARKS
from uqjobs.scoring.levels import REGIONS, in_region


def analyse(
    directories: Directories, *, select: str | None = None, where: Mapping[str, Any] | None = None, metrics: Any = None
) -> "Findings":
    """Select, summarise and compare the runs of one or more results folders. Nothing is written."""
    check_select(select)
    return Findings(load_planned_runs(directories, where), select, metrics)


@dataclass(frozen=True)
class Findings:
    planned: PlannedRuns
    select: str | None = None  # as it was asked for; each comparison has the one that it used
    given_metrics: Any = field(default=None, repr=False)  # beside those of the sweeps

    @cached_property
    def by_dataset(self) -> list[Comparison]:
        own = [metric for name, metric in self.metrics.items() if name not in METRICS]
        return [
            Comparison(self.planned, runs, self.select, own) for _, runs in self.runs.groupby("dataset", sort=False)
        ]

    @cached_property
    def own_metrics(self) -> list[OwnMetric]:
        return load_own_metrics(self.planned, self.given_metrics)

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """Every metric that the report knows, the user's own included."""
        return METRICS | {metric.name: metric for own in self.own_metrics for metric in own.metrics}

    @property
    def results(self) -> list[MethodResult]:
        return [result for comparison in self.by_dataset for result in comparison.results]

    @cached_property
    def runs(self) -> pd.DataFrame:
        """Every planned run. `status` is ok, diverged, failed or missing."""
        runs = with_older_runs_completed(self.planned, self.planned.runs)
        return with_own_metrics(self.planned, runs, self.own_metrics, self.select)

    @cached_property
    def reliability(self) -> dict[str, Reliability]:
        """For each data set."""
        further = self.further_tests
        checked = sum(
            len(each.results) * len(each.regions) * (1 + sum(len(test.scores) for test in further[each.dataset]))
            for each in self.by_dataset
        )
        return {
            each.dataset: Reliability(self.planned, each, further[each.dataset], checked) for each in self.by_dataset
        }

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each data set and method; for each setting, where none could be chosen."""
        return self._summarised(self.results)

    @cached_property
    def across_methods(self) -> pd.DataFrame:
        """A row like the summary's for each data set: the score of choosing the method on validation rows too."""
        return self._summarised([comparison.across for comparison in self.by_dataset if comparison.across])

    def _summarised(self, results: list[MethodResult]) -> pd.DataFrame:
        """Without shifted data, the columns by region are left out, but for those of the NLL."""
        regions = ("", *REGIONS) if any(each.shifted for each in self.by_dataset) else ("",)
        idle = [
            each for each in self.metrics.values() if each.region not in regions and not each.base.startswith("nll")
        ]
        dropped = {column for metric in idle for column in metric.empty_columns}
        columns = [column for column in self.results[0].row if column not in dropped]
        columns += [in_region(name, region) for region in regions for name in ("slice", "slice_coverage_95")]
        rows = []
        for result in results:
            rows.append(dict(result.row))
            for checks in self.reliability[result.comparison.dataset].by_row.get(result, ()):
                rows[-1] |= checks.columns
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def further_tests(self) -> dict[str, list[FurtherSet]]:
        """For each data set."""
        return further_sets(self.planned, self.by_dataset, self.select)

    @cached_property
    def tests(self) -> pd.DataFrame:
        """A row like the summary's for each further test set, severity and method."""
        return further_summary(self.further_tests, list(self.summary.columns))

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """A row for each data set, tested metric and pair of methods."""
        frames = [pairs.assign(dataset=each.dataset) for each in self.by_dataset for pairs in each.pairs.values()]
        return pd.concat([pairs for pairs in frames if len(pairs)] or frames[:1], ignore_index=True)[
            ["dataset", *PAIR_COLUMNS]
        ]

    @cached_property
    def choices(self) -> pd.DataFrame:
        """What was chosen on each split or draw of the data, for each method that had a choice and across methods."""
        rows = []
        for comparison in self.by_dataset:
            searched = [result for result in comparison.results if len(result.grid) > 1]
            for result in filter(None, [*searched, comparison.across]):
                runs = result.finished[["split", "seed", "method", "setting"]]
                runs = runs.assign(on=comparison.selected_on[runs.index], score=comparison.validation[runs.index])
                runs["seed"] = runs["seed"] if comparison.chooses_by == "seed" else -1
                scores = runs.groupby(["split", "seed", "method", "setting", "on"])["score"].mean().dropna()
                for (split, seed, method, digest, on), score in scores.items():
                    axes = axes_text(self.planned.settings[comparison.dataset, method][digest].axes)
                    rows.append((comparison.dataset, result.method, split, method, axes, digest, on, score, seed))
        columns = ["dataset", "method", "split", "chosen_method", "chosen_setting", "setting"]
        found = pd.DataFrame(rows, columns=[*columns, "on", "score", "seed"])
        selects = dict.fromkeys([*(each.select for each in self.by_dataset), *found["on"]])
        scores_by_metric = {name: found["score"].where(found["on"] == name, np.nan) for name in selects}
        return found[columns].assign(**scores_by_metric, seed=found["seed"].astype("Int64").mask(found["seed"] < 0))

    @cached_property
    def overall(self) -> Ranks:
        return Ranks(self.by_dataset)

    @property
    def ranks(self) -> pd.DataFrame:
        """Mean ranks of the methods that ran on every data set, with Friedman's test. Empty without two of each."""
        return self.overall.frame

    @property
    def rank_comparisons(self) -> pd.DataFrame:
        """Wilcoxon's test over the data sets, for each pair of those methods."""
        return self.overall.pairs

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
    same_rows = is_published(data) and data.train_size == "all" and comparison.runs["split"].max() < benchmark.splits
    return data.dataset if same_rows and same_columns else ""
