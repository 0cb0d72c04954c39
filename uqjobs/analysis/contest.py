"""The methods on one data set: what each scored in every replicate, and which can be told apart."""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from uqjobs.analysis import statistics
from uqjobs.analysis.entry import Entry, Pool
from uqjobs.analysis.metrics import HEADLINE, HEADLINE_UNDER_SHIFT, METRICS, Metric
from uqjobs.analysis.selection import choose
from uqjobs.analysis.statistics import LEVEL, Estimate
from uqjobs.analysis.study import Study
from uqjobs.analysis.wording import axes_text
from uqjobs.data.problem import DataRef

ACROSS_METHODS = "across methods"
MOST_COMPARED = 60  # rows of one table; the pairs grow with the square, and Holm leaves them no power
COMPARISON_COLUMNS = [
    *("dataset", "metric", "better", "worse", "replicates", "difference", "low", "high"),
    *("p", "p_holm", "p_better_wins", "detected"),
]


class Contest:
    """The replicate is the split, with its seeds averaged, where there are several; otherwise it is the seed."""

    def __init__(self, study: Study, runs: pd.DataFrame, select: str) -> None:
        self.dataset: str = runs["dataset"].iloc[0]
        self.runs = runs = runs.reset_index(drop=True)
        self.data: DataRef = max((each.data for each in study.settings_on(self.dataset)), key=lambda d: len(d.sizes))
        splits = runs["split"].unique()
        self.unit = "split" if len(splits) > 1 else "seed"
        self.replicates = np.sort(runs[self.unit].unique())
        # Validation and calibration rows shape the predictor too, so they count as training rows.
        sizes = [self.data.sizes[split] for split in splits]
        ratios = [size.test / (size.train + size.validation + size.calibration) for size in sizes]
        self.overlap = float(np.mean(ratios)) if self.unit == "split" else 0.0
        repeated = sum(self.data.overlap[split] for split in splits) if self.data.overlap else 0
        self.repeated_share = repeated / sum(size.test for size in sizes)  # of the test rows

        self.shifted = bool(runs["nll_ood"].notna().any())
        self.metrics = [METRICS[name] for name in (HEADLINE_UNDER_SHIFT if self.shifted else HEADLINE)]
        self.lead = self.metrics[0]
        self._pool = Pool(runs, self.unit)
        self.in_sweep_order = list(self._entries(study, select))
        self.across: Entry | None = None
        if runs.loc[np.isfinite(runs[select]), "method"].nunique() > 1:
            chosen = choose(runs, select, across_methods=True)
            self.across = Entry(ACROSS_METHODS, "", {}, self._pool, runs.index, chosen.index)
        self.rows = {entry: self._row(entry) for entry in filter(None, [*self.in_sweep_order, self.across])}
        self.entries = self.ranking(self.lead)

    def estimate(self, entry: Entry, metric: Metric) -> Estimate:
        return Estimate(*(self.rows[entry][metric.centre + suffix] for suffix in ("", "_low", "_high")))

    def ranking(self, metric: Metric) -> list[Entry]:
        """Best first; entries without a score come last."""
        centres = np.array([self.rows[entry][metric.centre] for entry in self.in_sweep_order])
        return [self.in_sweep_order[index] for index in np.argsort(metric.sign * centres, kind="stable")]

    @cached_property
    def comparisons(self) -> dict[str, pd.DataFrame]:
        """For each metric of the main table that has a direction."""
        return {metric.name: self.compare(metric) for metric in self.metrics if metric.sign}

    def compare(self, metric: Metric) -> pd.DataFrame:
        """A row for each pair of entries. Holm's correction spans them all; the intervals are not widened by it."""
        ranked = [entry for entry in self.ranking(metric) if entry.has(metric)]
        rows = []
        for better, worse in combinations(ranked if len(ranked) <= MOST_COMPARED else [], 2):
            first, second = better.scores[metric.name], worse.scores[metric.name]
            gaps = statistics.differences(second, first)
            paired = int(np.count_nonzero(~np.isnan(gaps)))
            p = metric.test(first, second, self.overlap)
            wins = statistics.share_lower(metric.sign * first, metric.sign * second)
            gap = metric.estimate(gaps, self.overlap)
            rows.append((self.dataset, metric.name, better.name, worse.name, paired, *gap, p, np.nan, wins, False))
        pairs = pd.DataFrame(rows, columns=COMPARISON_COLUMNS)
        p_holm = statistics.holm(pairs["p"].to_numpy(float))
        return pairs.assign(p_holm=p_holm, detected=p_holm < LEVEL)

    def leaders(self, metric: Metric) -> list[str]:
        """The best entry and all that cannot be told from it. There are none where no test could be made."""
        pairs = self.comparisons.get(metric.name)
        if pairs is None or pairs["p"].isna().all():
            return []
        best = pairs["better"].iloc[0]
        rivals = pairs[pairs["better"] == best]
        # With runs lost, the paired replicates can order two entries otherwise than their own means do.
        behind = rivals["detected"] & (metric.sign * rivals["difference"] >= 0)
        behind |= np.isinf(rivals["difference"])  # no test is possible, and none is needed
        return [best, *rivals.loc[~behind, "worse"]]

    def _entries(self, study: Study, select: str) -> Iterator[Entry]:
        chosen = choose(self.runs, select).groupby("method")
        for method, searched in self.runs.groupby("method", sort=False):
            grid = study.settings[self.dataset, method]
            # Settings are listed only when results show that there is nothing to choose on.
            if len(grid) == 1 or np.isfinite(searched[select]).any() or not (searched["status"] == "ok").any():
                picked = chosen.get_group(method)
                picked = picked[picked["setting"] == picked.groupby("split")["setting"].transform("first")]
                yield Entry(method, "", grid, self._pool, searched.index, picked.index)
                continue
            positions = searched.groupby("setting").groups
            for digest, setting in grid.items():
                runs = positions[digest]
                yield Entry(method, axes_text(setting.axes), {digest: setting}, self._pool, runs, runs)

    def _row(self, entry: Entry) -> dict[str, Any]:
        row: dict[str, Any] = {"dataset": self.dataset, "method": entry.method, "setting": entry.setting}
        row |= entry.counts | {"unit": self.unit, "replicates": entry.replicates}
        scores = np.stack(list(entry.scores.values()))
        means, *ends = statistics.mean_interval(scores, self.overlap)
        low, high = np.clip(ends, *np.transpose([metric.bounds for metric in METRICS.values()]))
        summaries = np.transpose([means, statistics.standard_error(scores), low, high]).tolist()
        for (name, metric), summary in zip(METRICS.items(), summaries, strict=True):
            row[name], row[f"{name}_se"], row[f"{name}_low"], row[f"{name}_high"] = summary
            if metric.heavy_tailed:
                median = statistics.median_interval(entry.scores[name], self.overlap)
                row[metric.centre], row[f"{metric.centre}_low"], row[f"{metric.centre}_high"] = median
        return row
