"""The methods on one data set: what each scored in every replicate, and which can be told apart."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from uqjobs.analysis import statistics
from uqjobs.analysis.metrics import HEADLINE, HEADLINE_UNDER_SHIFT, METRICS, Metric
from uqjobs.analysis.planned_runs import LOST, STATUSES, PlannedRuns
from uqjobs.analysis.selection import choose
from uqjobs.analysis.statistics import LEVEL, Estimate, Values
from uqjobs.analysis.text.wording import axes_text
from uqjobs.data.problem import DataRef
from uqjobs.sweep.runs import Setting

ACROSS_METHODS = "across methods"
MOST_COMPARED = 60  # rows of one table; the pairs grow with the square, and Holm leaves them no power
COMPARISON_COLUMNS = [
    *("dataset", "metric", "better", "worse", "replicates", "difference", "low", "high"),
    *("p", "p_holm", "p_better_wins", "detected"),
]


@dataclass(frozen=True, eq=False)
class MethodResult:
    """A table's row: a method after selection or, where nothing could be selected, one of its settings."""

    method: str
    setting: str  # empty unless the settings are listed
    grid: Mapping[str, Setting]
    comparison: "Comparison"
    searched: pd.Index  # the positions among the comparison's runs of those of every setting
    chosen: pd.Index  # and of the chosen ones

    @cached_property
    def name(self) -> str:
        short = re.sub(r"\b(model|train)\.(?=\w+=)", "", self.setting)
        return f"{self.method} ({short})" if short else self.method

    @cached_property
    def finished(self) -> pd.DataFrame:
        return self.comparison.runs.take(self._chosen_with("ok"))

    @cached_property
    def counts(self) -> dict[str, int]:
        """`n` and `planned` count the runs of the chosen settings; the rest count those of all settings."""
        _, *lost = np.bincount(self.comparison.status_of[self.searched], minlength=len(STATUSES)).tolist()
        sizes = {"n": len(self._chosen_with("ok")), "planned": len(self.chosen), "searched": len(self.searched)}
        return sizes | dict(zip(LOST, lost, strict=True))

    @property
    def chosen_diverged(self) -> int:
        return len(self._chosen_with("diverged"))

    @cached_property
    def scores(self) -> dict[str, Values]:
        """Metric -> its mean over the finished runs in each of the data set's replicates."""
        runs = self._chosen_with("ok")
        values, shape = self.comparison.scores_of[runs], (len(self.comparison.replicates), len(METRICS))
        sums, counts = np.zeros(shape), np.zeros(shape)
        np.add.at(sums, self.comparison.replicate_of[runs], np.where(np.isnan(values), 0, values))
        np.add.at(counts, self.comparison.replicate_of[runs], ~np.isnan(values))
        means = np.divide(sums, counts, out=np.full(shape, np.nan), where=counts > 0)
        return dict(zip(METRICS, means.T, strict=True))

    @cached_property
    def unvarying(self) -> set[str]:
        """The metrics in which seeds on the same rows all score alike, and so only repeat one measurement."""
        if not self.comparison.same_rows:
            return set()
        present = {name: values[~np.isnan(values)] for name, values in self.scores.items()}
        return {name for name, values in present.items() if statistics.is_repeated(values)}

    @cached_property
    def row(self) -> dict[str, Any]:
        """Of the summary."""
        comparison, replicates = self.comparison, set(self.comparison.replicate_of[self._chosen_with("ok")])
        row: dict[str, Any] = {"dataset": comparison.dataset, "method": self.method, "setting": self.setting}
        row |= self.counts | {"unit": comparison.unit, "replicates": len(replicates)}
        scores = np.stack(list(self.scores.values()))
        means, *ends = statistics.mean_interval(scores, comparison.overlap)
        low, high = np.clip(ends, *np.transpose([metric.bounds for metric in METRICS.values()]))
        summaries = np.transpose([means, statistics.standard_error(scores), low, high]).tolist()
        for (name, metric), summary in zip(METRICS.items(), summaries, strict=True):
            row[name], row[f"{name}_se"], row[f"{name}_low"], row[f"{name}_high"] = summary
            if metric.heavy_tailed:
                median = statistics.median_interval(self.scores[name], comparison.overlap)
                row[metric.centre], row[f"{metric.centre}_low"], row[f"{metric.centre}_high"] = median
            if name in self.unvarying:
                row[f"{name}_se"] = np.nan
                row |= {f"{centre}_{end}": np.nan for centre in (name, metric.centre) for end in ("low", "high")}
        return row

    def estimate(self, metric: Metric) -> Estimate:
        return Estimate(*(self.row[metric.centre + suffix] for suffix in ("", "_low", "_high")))

    def has(self, metric: Metric) -> bool:
        return not np.isnan(self.scores[metric.name]).all()

    def _chosen_with(self, status: str) -> np.ndarray:
        chosen = np.asarray(self.chosen)
        return chosen[self.comparison.status_of[chosen] == STATUSES.index(status)]


class Comparison:
    """The methods on one data set. A replicate is a split, with its seeds averaged, or with one split a seed."""

    def __init__(self, planned: PlannedRuns, runs: pd.DataFrame, select: str) -> None:
        self.dataset: str = runs["dataset"].iloc[0]
        self.runs = runs = runs.reset_index(drop=True)
        self.data: DataRef = max((each.data for each in planned.settings_on(self.dataset)), key=lambda d: len(d.sizes))
        splits = runs["split"].unique()
        self.unit = "split" if len(splits) > 1 else "seed"
        self.same_rows = self.unit == "seed" and not self.data.drawn_per_seed  # so replicates differ in training alone
        # Each run's values as arrays too: a table can have thousands of rows, and slicing a frame is slow.
        self.replicate_of, self.replicates = pd.factorize(runs[self.unit], sort=True)
        self.status_of = pd.Index(STATUSES).get_indexer(runs["status"])
        self.scores_of = runs.reindex(columns=list(METRICS)).to_numpy(float)
        # Validation and calibration rows shape the predictor too, so they count as training rows.
        sizes = [self.data.sizes[split] for split in splits]
        ratios = [size.test / (size.train + size.validation + size.calibration) for size in sizes]
        self.overlap = float(np.mean(ratios)) if self.unit == "split" else 0.0
        repeated = sum(self.data.overlap[split] for split in splits) if self.data.overlap else 0
        self.repeated_share = repeated / sum(size.test for size in sizes)  # of the test rows

        self.shifted = bool(runs["nll_ood"].notna().any())
        self.metrics = [METRICS[name] for name in (HEADLINE_UNDER_SHIFT if self.shifted else HEADLINE)]
        self.lead = self.main_metric = self.metrics[0]
        self.select = select
        self.verdict_metrics = [metric for metric in self.metrics if metric.sign and metric.name != "crps"]
        self.in_sweep_order = list(self._results(planned, select))
        self.across: MethodResult | None = None
        if runs.loc[np.isfinite(runs[select]), "method"].nunique() > 1:
            chosen = choose(runs, select, across_methods=True)
            self.across = MethodResult(ACROSS_METHODS, "", {}, self, runs.index, chosen.index)
        self.results = self.ranking(self.main_metric)

    def ranking(self, metric: Metric) -> list[MethodResult]:
        """Best first; methods without a score come last."""
        centres = np.array([result.row[metric.centre] for result in self.in_sweep_order])
        return [self.in_sweep_order[index] for index in np.argsort(metric.sign * centres, kind="stable")]

    @cached_property
    def pairs(self) -> dict[str, pd.DataFrame]:
        """For each metric of the main table that has a direction."""
        return {metric.name: self.compare(metric) for metric in self.metrics if metric.sign}

    def compare(self, metric: Metric) -> pd.DataFrame:
        """A row for each pair of methods. Holm's correction spans them all; the intervals are not widened by it."""
        ranked = [result for result in self.ranking(metric) if result.has(metric)]
        rows = []
        for better, worse in combinations(ranked if len(ranked) <= MOST_COMPARED else [], 2):
            first, second = better.scores[metric.name], worse.scores[metric.name]
            gaps = statistics.differences(second, first)
            paired = int(np.count_nonzero(~np.isnan(gaps)))
            p = metric.test(first, second, self.overlap)
            wins = statistics.share_lower(metric.sign * first, metric.sign * second)
            gap = metric.estimate(gaps, self.overlap)
            if metric.name in better.unvarying & worse.unvarying:
                p, gap = np.nan, Estimate(gap.value)
            rows.append((self.dataset, metric.name, better.name, worse.name, paired, *gap, p, np.nan, wins, False))
        pairs = pd.DataFrame(rows, columns=COMPARISON_COLUMNS)
        p_holm = statistics.holm(pairs["p"].to_numpy(float))
        return pairs.assign(p_holm=p_holm, detected=p_holm < LEVEL)

    def best_and_tied(self, metric: Metric) -> list[str]:
        """The best method and all that cannot be told from it. There are none where no test could be made."""
        pairs = self.pairs.get(metric.name)
        if pairs is None or pairs["p"].isna().all():
            return []
        best = pairs["better"].iloc[0]
        with_best = pairs[pairs["better"] == best]
        # With runs lost, the paired replicates can order two methods otherwise than their own means do.
        behind = with_best["detected"] & (metric.sign * with_best["difference"] >= 0)
        behind |= np.isinf(with_best["difference"])  # no test is possible, and none is needed
        return [best, *with_best.loc[~behind, "worse"]]

    def _results(self, planned: PlannedRuns, select: str) -> Iterator[MethodResult]:
        chosen = choose(self.runs, select).groupby("method")
        for method, searched in self.runs.groupby("method", sort=False):
            grid = planned.settings[self.dataset, method]
            # Settings are listed only when results show that there is nothing to choose on.
            if len(grid) == 1 or np.isfinite(searched[select]).any() or not (searched["status"] == "ok").any():
                picked = chosen.get_group(method)
                picked = picked[picked["setting"] == picked.groupby("split")["setting"].transform("first")]
                yield MethodResult(method, "", grid, self, searched.index, picked.index)
                continue
            positions = searched.groupby("setting").groups
            for digest, setting in grid.items():
                runs = positions[digest]
                yield MethodResult(method, axes_text(setting.axes), {digest: setting}, self, runs, runs)
