"""The methods on one data set: what each scored in every replicate."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from uqjobs.analysis import statistics
from uqjobs.analysis.metrics import LIKELIHOODS, METRICS, Metric, main_metrics
from uqjobs.analysis.planned_runs import LOST, STATUSES, PlannedRuns
from uqjobs.analysis.selection import MANY_TIES, is_chosen, selecting_metrics, validation_scores
from uqjobs.analysis.standing import Standing
from uqjobs.analysis.statistics import Estimate, Values
from uqjobs.analysis.text.wording import axes_text
from uqjobs.data.problem import DataRef
from uqjobs.data.settings import CubicSettings, RowSettings
from uqjobs.scoring.levels import REGIONS, in_region
from uqjobs.sweep.runs import Setting

ACROSS_METHODS = "across methods"


@dataclass(frozen=True, eq=False)
class MethodResult:
    """A table's row: a method after selection or, where nothing could be selected, one of its settings."""

    method: str
    setting: str  # empty unless the settings are listed
    grid: Mapping[str, Setting]
    comparison: "Comparison"
    searched: pd.Index  # the positions among the comparison's runs of those of every setting
    chosen: pd.Index  # and of the chosen ones
    number: int = 1  # among the rows that would otherwise have one name, as values equal to six digits do

    @cached_property
    def name(self) -> str:
        short = re.sub(r"\b(model|train)\.(?=\w+=)", "", self.setting)
        return (f"{self.method} ({short})" if short else self.method) + f" #{self.number}" * (self.number > 1)

    @cached_property
    def scored(self) -> np.ndarray:
        """The positions of the chosen runs that finished."""
        return self._chosen_with("ok")

    @cached_property
    def finished(self) -> pd.DataFrame:
        return self.comparison.runs.take(self.scored)

    @cached_property
    def counts(self) -> dict[str, int]:
        """`n` and `planned` count the runs of the chosen settings; the rest count those of all settings."""
        _, *lost = np.bincount(self.comparison.status_of[self.searched], minlength=len(STATUSES)).tolist()
        sizes = {"n": len(self.scored), "planned": len(self.chosen), "searched": len(self.searched)}
        return sizes | dict(zip(LOST, lost, strict=True))

    @property
    def chosen_diverged(self) -> int:
        return len(self._chosen_with("diverged"))

    @cached_property
    def scores(self) -> dict[str, Values]:
        """Metric -> its mean over the finished runs in each of the data set's replicates."""
        comparison, runs = self.comparison, self.scored
        values, shape = comparison.values[runs], (len(comparison.replicates), len(comparison.columns))
        cells = (comparison.replicate_of[runs, None] * shape[1] + np.arange(shape[1]))[~np.isnan(values)]
        sums, counts = (np.bincount(cells, weights, np.prod(shape)) for weights in (values[~np.isnan(values)], None))
        means = np.divide(sums, counts, out=np.full(len(sums), np.nan), where=counts > 0).reshape(shape)
        scores = dict(zip(comparison.columns, means.T, strict=True))
        for name in [name for name in scores if f"{name} divisor" in scores]:
            terms = statistics.ratio_terms(scores[name], scores.pop(f"{name} divisor"))
            scores[name] = 1 - terms if METRICS[name].base == "skill" else statistics.root_terms(terms)
        return dict.fromkeys(comparison.catalog, np.full(shape[0], np.nan)) | scores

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
        comparison, runs = self.comparison, self.scored
        row: dict[str, Any] = {"dataset": comparison.dataset, "method": self.method, "setting": self.setting}
        row |= self.counts | {"unit": comparison.unit, "replicates": len(set(comparison.replicate_of[runs]))}
        row |= {"lead": comparison.lead.name} | comparison.empty_row
        if not (metrics := comparison.measured):
            return row
        behind = dict(zip(comparison.columns, (~np.isnan(comparison.values[runs])).sum(axis=0).tolist(), strict=True))
        scores = np.stack([self.scores[metric.name] for metric in metrics])
        means, *ends = statistics.mean_interval(scores, comparison.overlap)
        low, high = np.clip(ends, *np.transpose([metric.bounds for metric in metrics]))
        summaries = np.transpose([means, statistics.standard_error(scores), low, high]).tolist()
        for metric, summary in zip(metrics, summaries, strict=True):
            name = metric.name
            row[name], row[f"{name}_se"], row[f"{name}_low"], row[f"{name}_high"] = summary
            row[f"{name}_n"] = behind[name]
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

    def is_partial(self, metric: Metric) -> bool:
        """Whether its score lacks some of its own finished runs, or a replicate that another method has."""
        lacks = np.isnan(self.scores[metric.name]) & self.comparison.replicates_with(metric)
        return self.has(metric) and (bool(lacks.any()) or self.row[f"{metric.name}_n"] < self.row["n"])

    def _chosen_with(self, status: str) -> np.ndarray:
        chosen = np.asarray(self.chosen)
        return chosen[self.comparison.status_of[chosen] == STATUSES.index(status)]


class Comparison:
    """The methods on one data set. A replicate is a split, with its seeds averaged, or with one split a seed."""

    def __init__(self, planned: PlannedRuns, runs: pd.DataFrame, select: str | None, own: list[Metric]) -> None:
        self.dataset: str = runs["dataset"].iloc[0]
        self.runs = runs = runs.reset_index(drop=True)
        self.data: DataRef = max((each.data for each in planned.settings_on(self.dataset)), key=lambda d: len(d.sizes))
        splits = runs["split"].unique()
        self.unit = "split" if len(splits) > 1 else "seed"
        self.same_rows = self.unit == "seed" and not self.data.drawn_per_seed  # so replicates differ in training alone
        settings = self.data.settings
        self.same_shifted_rows = isinstance(settings, RowSettings) and bool(settings.by) and settings.shift != "group"
        # Each run's values as arrays too: a table can have thousands of rows, and slicing a frame is slow.
        self.replicate_of, self.replicates = pd.factorize(runs[self.unit], sort=True)
        self.status_of = pd.Index(STATUSES).get_indexer(runs["status"])
        # Validation and calibration rows shape the predictor too, so they count as training rows.
        sizes = [self.data.sizes[split] for split in splits]
        others = [size.train + size.validation + size.calibration for size in sizes]
        if isinstance(settings, RowSettings) and settings.train_size != "all" and not settings.indices:
            others = [self.data.rows - size.test for size in sizes]  # training on fewer makes no two splits more alike
        ratios = [size.test / count for size, count in zip(sizes, others, strict=True)]
        self.overlap = float(np.mean(ratios)) if self.unit == "split" else 0.0
        repeated = sum(self.data.overlap[split] for split in splits) if self.data.overlap else 0
        self.repeated_share = repeated / sum(size.test for size in sizes)  # of the test rows

        self.catalog = METRICS | {metric.name: metric for metric in own}
        values = _with_ratios(runs, self.catalog, self.data)
        self.columns, self.values = list(values), np.array(list(values.values())).reshape(-1, len(runs)).T
        self.measured = [metric for metric in self.catalog.values() if metric.name in values]
        self.empty_row = {
            column: empty for metric in self.catalog.values() for column, empty in metric.empty_columns.items()
        }

        self.shifted = "nll_ood" in values
        self.regions = REGIONS[::-1] if self.shifted else ("",)  # the lead metric's comes first
        self.tied_share = float(runs["tied_share"].max())
        # Shifted runs of an earlier version have no CRPS for each region.
        has_crps = runs[in_region("crps", self.regions[0])].count() == runs[in_region("nll", self.regions[0])].count()
        self.tied = self.tied_share >= MANY_TIES
        regional = {metric.base for metric in self.measured if metric.region}
        own = [each for each in own if each in self.measured and (each.region or each.name not in regional)]
        self.metrics = main_metrics(self.shifted, self.tied and has_crps) + own
        self.lead = self.metrics[0]
        self.verdict_metrics = [
            metric
            for metric in self.metrics
            if metric.sign and metric.base != "skill" and (metric.base != "crps" or self.lead.base == "crps")
        ]

        # Each draw of the data is a problem of its own, so a choice must not see the others' validation rows.
        self.chooses_by = "seed" if self.data.drawn_per_seed else "split"
        self.selected_on, self.validation = selecting_metrics(runs, select), validation_scores(runs, select)
        self.select: str = pd.Series(self.selected_on).mode().iloc[0]
        self.select_title = " or ".join(METRICS[name].title for name in pd.unique(self.selected_on))
        self.in_sweep_order = list(_named_apart(self._results(planned)))
        self.across: MethodResult | None = None
        if runs.loc[~np.isnan(self.validation), "method"].nunique() > 1:
            self.across = MethodResult(ACROSS_METHODS, "", {}, self, runs.index, self._chosen(across=True).index)
        self._standings: dict[str, Standing] = {}
        self._replicates_with: dict[str, np.ndarray] = {}
        self.by_name = {result.name: result for result in self.in_sweep_order}
        self.results = self.ranking(self.lead)

    def standing(self, metric: Metric) -> Standing:
        """Skill is the CRPS on another scale, so it has the CRPS's order and tests."""
        if metric.base == "skill":
            metric = METRICS[in_region("crps", metric.region)]
        if metric.name not in self._standings:
            scored = [result for result in self.in_sweep_order if result.has(metric)]
            scores = {result.name: result.scores[metric.name] for result in scored}
            unvarying = {result.name for result in scored if metric.name in result.unvarying}
            self._standings[metric.name] = Standing(metric, scores, self.overlap, unvarying)
        return self._standings[metric.name]

    def ranking(self, metric: Metric) -> list[MethodResult]:
        """Best first; methods without a score come last."""
        standing = self.standing(metric)
        unscored = [result for result in self.in_sweep_order if result.name not in standing.places]
        return [*(self.by_name[name] for name in standing.names), *unscored]

    @cached_property
    def pairs(self) -> dict[str, pd.DataFrame]:
        """For each metric of the main table that has a direction, and for the interval score."""
        scores = [METRICS[in_region("interval_score_95", region)] for region in self.regions]
        standings = [self.standing(metric) for metric in (*self.metrics, *scores) if metric.sign]
        return {standing.metric.name: standing.pairs for standing in standings}

    def best_and_tied(self, metric: Metric) -> list[str]:
        """The methods to show in bold. There are none for a metric that must decide nothing here."""
        is_pooled = self.shifted and in_region(metric.name, "ood") in self.columns
        if not metric.sign or is_pooled or (metric.base in LIKELIHOODS and self.lead.base == "crps"):
            return []
        shown = {result.name: metric.sign * result.row[metric.centre] for result in self.results}
        return self.standing(metric).bold(shown)

    def replicates_with(self, metric: Metric) -> np.ndarray:
        """Those in which any method has the metric."""
        if metric.name not in self._replicates_with:
            scores = [result.scores[metric.name] for result in self.in_sweep_order]
            self._replicates_with[metric.name] = np.asarray(~np.isnan(np.array(scores)).all(axis=0))
        return self._replicates_with[metric.name]

    def _chosen(self, across: bool) -> pd.DataFrame:
        keys = self.runs[["method", "setting", self.chooses_by]]
        return keys[is_chosen(self.runs, self.validation, across, self.runs[self.chooses_by])]

    def _results(self, planned: PlannedRuns) -> Iterator[MethodResult]:
        chosen = self._chosen(across=False).groupby("method")
        for method, searched in self.runs[["method", "setting", "status"]].groupby("method", sort=False):
            grid, has_scores = planned.settings[self.dataset, method], ~np.isnan(self.validation[searched.index])
            # Settings are listed only when results show that there is nothing to choose on.
            if len(grid) == 1 or has_scores.any() or not (searched["status"] == "ok").any():
                picked = chosen.get_group(method)
                picked = picked[picked["setting"] == picked.groupby(self.chooses_by)["setting"].transform("first")]
                yield MethodResult(method, "", grid, self, searched.index, picked.index)
                continue
            positions = searched.groupby("setting").groups
            for digest, setting in grid.items():
                runs = positions[digest]
                yield MethodResult(method, axes_text(setting.axes), {digest: setting}, self, runs, runs)


def _named_apart(results: Iterator[MethodResult]) -> Iterator[MethodResult]:
    seen = Counter[str]()
    for result in results:
        seen[result.name] += 1
        yield result if seen[result.name] == 1 else replace(result, number=seen[result.name])


@np.errstate(over="ignore")
def _with_ratios(runs: pd.DataFrame, catalog: Mapping[str, Metric], data: DataRef) -> dict[str, Values]:
    """Each run's value of every metric that any run has. A ratio has its two parts, to be averaged apart."""
    values = {name: runs[name].to_numpy(float) for name in catalog if name in runs}
    # This RMSE is against the noise-free curve, but a standard deviation is of the noisy target.
    noise = data.settings.noise_var if isinstance(data.settings, CubicSettings) else 0
    for region in ("", *REGIONS):
        of = {
            metric.base: values[name] for name, metric in METRICS.items() if metric.region == region and name in values
        }
        ratios = {
            "skill": (of["crps"], np.where(of["baseline_crps"] > 0, of["baseline_crps"], np.nan)),
            "std_ratio": (of["aleatoric_var"] + of["epistemic_var"], np.square(of["rmse"]) + noise),
        }
        for name, parts in ratios.items():
            name = in_region(name, region)
            values[name], values[f"{name} divisor"] = np.where(np.isnan(parts).any(axis=0), np.nan, parts)
    return {name: column for name, column in values.items() if not np.isnan(column).all()}
