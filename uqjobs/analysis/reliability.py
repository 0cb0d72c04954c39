"""Whether each method is any good: its skill, the coverage of its intervals, and its std against its error.

A fault is named only if it is both large and beyond sampling error. The chance of any false alarm in a whole report
is at most `ALARM_LEVEL`, by Bonferroni's bound.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from uqjobs.analysis import statistics
from uqjobs.analysis.comparison import Comparison, MethodResult
from uqjobs.analysis.planned_runs import PlannedRuns
from uqjobs.analysis.slices import Slicing, slicing_of, worst_slice
from uqjobs.analysis.standing import MOST_COMPARED
from uqjobs.analysis.statistics import LEVEL
from uqjobs.data.stored import load_columns, load_groups
from uqjobs.errors import InputError
from uqjobs.folder import Folder
from uqjobs.scoring.levels import in_region
from uqjobs.scoring.run_scores import is_covered

ALARM_LEVEL = LEVEL / 2  # the verdict's opening spends the other half on naming a winner
# For the coverage of each interval: how far from the stated level is far, and its share of the level.
FAR = {95: (0.03, 0.6), 90: (0.05, 0.1), 50: (0.1, 0.1)}
FAR_IN_A_SLICE = (0.1, 0.2)
FAR_STD = 3  # times the error
SURE_SKILL, LEAST_SKILL = 0.1, 0.02  # between them, the interval must be above zero
MOST_RUNS, MOST_POINTS = 100, 50_000  # of a method, whose predictions are read; the first run may have more points


class Coverage(NamedTuple):
    percent: int
    share: float
    fault: Literal["", "low", "high"]
    is_far: bool  # whether or not chance could explain it
    rows: str = ""  # a slice's description


@dataclass(frozen=True)
class Checks:
    """One method on one region's rows. What could not be measured is absent or NaN."""

    result: MethodResult
    region: str
    coverage: dict[int, Coverage]
    worst_slice: Coverage | None
    std_is_far: bool

    def value(self, metric: str) -> float:
        return self.result.row[in_region(metric, self.region)]

    @property
    def covers_too_few(self) -> bool:
        return 95 in self.coverage and self.coverage[95].fault == "low"

    @property
    def may_cover_too_few(self) -> bool:
        """Whether or not sampling error could explain it."""
        return 95 in self.coverage and self.coverage[95].is_far and self.coverage[95].share < 0.95

    @property
    def failing_slice(self) -> Coverage | None:
        """None where the intervals fail over all the rows, which says more."""
        return self.worst_slice if self.worst_slice and self.worst_slice.fault and not self.covers_too_few else None

    @property
    def lacks_skill(self) -> bool:
        skill, low = self.value("skill"), self.result.row[f"{in_region('skill', self.region)}_low"]
        return skill < SURE_SKILL and not (skill >= LEAST_SKILL and low > 0)


class Reliability:
    """Of the methods on one data set. `checked` counts the methods and regions of the whole report."""

    def __init__(self, planned: PlannedRuns, comparison: Comparison, checked: int) -> None:
        self._planned, self.comparison, self._level = planned, comparison, ALARM_LEVEL / max(checked, 1)
        scored = [result for result in comparison.results if result.counts["n"]]
        self.by_region: dict[str, list[Checks]] = {region: [] for region in comparison.regions}
        self.by_result: dict[MethodResult, list[Checks]] = {}
        for place, result in enumerate(scored):
            self.by_result[result] = list(self._checks(result, self._points(result) if place < MOST_COMPARED else None))
            for checks in self.by_result[result]:
                self.by_region[checks.region].append(checks)
        self.by_region = {region: checks for region, checks in self.by_region.items() if checks}

    def none_holds(self, region: str) -> bool:
        return region in self.by_region and all(checks.covers_too_few for checks in self.by_region[region])

    @property
    def usual(self) -> list[Checks]:
        """On the unshifted rows, if any are tested."""
        return list(self.by_region.values())[-1] if self.by_region else []

    @property
    def none_has_skill(self) -> bool:
        return bool(self.usual) and all(checks.lacks_skill for checks in self.usual)

    def _checks(self, result: MethodResult, points: pd.DataFrame | None) -> Iterator[Checks]:
        for region in self.comparison.regions:
            if not result.row[f"{in_region('nll', region)}_n"]:
                continue
            inside = points if points is None or not region else points[points["ood"] == (region == "ood")]
            sample = None if inside is None or inside.empty else inside
            rows = self._rows_of_one_run(result, region) if sample is None else _distinct(sample, "row")
            coverage = {}
            for percent, (far, share_of_level) in FAR.items():
                name = in_region(f"coverage_{percent}", region)
                if not np.isnan(share := result.row[name]):
                    # The spread between replicates shows what training adds to the error of sampling rows.
                    variance = result.row[f"{name}_se"] ** 2
                    most = min(rows, share * (1 - share) / variance) if variance > 0 else rows
                    coverage[percent] = self._judged(percent, share, most, sample, far, share_of_level)
            ratio = result.row[in_region("std_ratio", region)]
            std_is_far = bool(ratio >= FAR_STD and special.chdtr(rows, rows / ratio / ratio) < self._level)
            worst = None if sample is None else self._worst_slice(sample)
            yield Checks(result, region, coverage, worst, std_is_far)

    def _judged(
        self, percent: int, share: float, rows: float, sample: pd.DataFrame | None, far: float, share_of_level: float
    ) -> Coverage:
        stated = percent / 100
        # Even a perfect interval holds more than its level where many targets lie on its end.
        is_far = share < stated - far or (share > stated + far and not self.comparison.tied)
        if is_far and sample is not None:
            hits = _hits(sample, percent)
            rows = min(
                rows, *(statistics.effective_rows(hits, sample[key].to_numpy()) for key in ("group", "replicate"))
            )
            if share > stated:  # a few groups that all hold show no spread, and yet the next one may fail
                rows = min(rows, _distinct(sample, "group"))
        is_sure = is_far and statistics.binomial_test(share, rows, stated) < self._level * share_of_level
        return Coverage(percent, share, "" if not is_sure else "low" if share < stated else "high", is_far)

    def _worst_slice(self, points: pd.DataFrame) -> Coverage | None:
        positions = points["point"].to_numpy()
        target, features = self._table
        # Test rows that come from elsewhere than the stored table have no features here.
        is_of_table = positions.max() < len(target) and (
            self.comparison.data.drawn_per_seed or np.array_equal(target[positions], points["y"])
        )
        slicings = [each._replace(codes=each.codes[positions]) for each in features] if is_of_table else []
        std = np.sqrt((points["aleatoric_var"] + points["epistemic_var"]).to_numpy())
        slicings += [slicing_of("the predicted mean", points["mean"].to_numpy()), slicing_of("the predicted std", std)]
        hits = _hits(points, 95)
        if not (found := worst_slice(hits, points["group"].to_numpy(), slicings)):
            return None
        measured, share = points[found.measured], float(hits[found.measured].mean())
        judged = self._judged(95, share, _distinct(measured, "row"), measured, *FAR_IN_A_SLICE)
        return judged._replace(rows=found.description, fault="low" if judged.fault == "low" else "")

    def _points(self, result: MethodResult) -> pd.DataFrame | None:
        """Predictions of some runs, one seed of every split first, with labels for what may be covered alike."""
        data, unit = self.comparison.data, self.comparison.unit
        count = max(1, min(MOST_RUNS, MOST_POINTS // data.sizes[0].test))
        runs = result.finished[["folder", "attempt", "run_id", "split", "seed"]].nsmallest(count, ["seed", "split"])
        if (points := self._planned.predictions(runs)).empty:
            return None
        run = pd.Index(runs["run_id"]).get_indexer(points["run_id"])
        replicate, row = pd.factorize(runs[unit])[0][run], points["point"].to_numpy()
        if data.drawn_per_seed:
            row = row + replicate * (row.max() + 1)
        group = self._groups[row] if self._groups is not None and row.max() < len(self._groups) else row
        labels = {name: np.unique(each, return_inverse=True)[1] for name, each in (("row", row), ("group", group))}
        return points.assign(replicate=replicate, ood=points["ood"].eq(True), **labels)

    def _rows_of_one_run(self, result: MethodResult, region: str) -> float:
        """Without predictions it is not known how far the runs' test rows differ, so they count as the same."""
        test = min(size.test for size in self.comparison.data.sizes)
        shifted = np.nan_to_num(self.comparison.runs["shifted_rows"].to_numpy()[result.chosen].max(initial=0))
        return max(1, {"": test, "in": test - shifted, "ood": shifted}[region])

    @property
    def _data_dir(self) -> Path:
        return Folder(Path(self.comparison.runs["folder"].iloc[0])).data

    @cached_property
    def _groups(self) -> NDArray[np.int64] | None:
        try:
            return load_groups(self._data_dir, self.comparison.data)
        except InputError:
            return None

    @cached_property
    def _table(self) -> tuple[NDArray[np.float64], list[Slicing]]:
        """The target, and the slices of each feature. Drawn data has the same test inputs for every seed."""
        try:
            *features, (_, target) = load_columns(self._data_dir, self.comparison.data, 0).items()
        except InputError:
            return np.empty(0), []
        return target, [slicing_of(name, values) for name, values in features]


def _hits(points: pd.DataFrame, percent: int) -> NDArray[np.bool_]:
    return np.asarray(is_covered(points, points["y"], percent))


def _distinct(points: pd.DataFrame, label: str) -> float:
    """A row that several seeds or splits test is one observation, however often it is scored."""
    return statistics.effective_count(points[label].to_numpy())
