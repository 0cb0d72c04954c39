"""Whether each method is any good: its skill, the coverage of its intervals, and its std against its error.

A fault is named only if it is both large and beyond sampling error. The chance of any false alarm in a whole report
is at most `ALARM_LEVEL`, by Bonferroni's bound.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from uqjobs.analysis.comparison import Comparison, MethodResult
from uqjobs.analysis.further_tests import FurtherSet
from uqjobs.analysis.planned_runs import PlannedRuns
from uqjobs.analysis.samples import Points, Samples
from uqjobs.analysis.slices import worst_slice
from uqjobs.analysis.standing import MOST_COMPARED
from uqjobs.analysis.statistics import LEVEL, binomial_interval, binomial_test, effective_count, effective_rows
from uqjobs.scoring.levels import in_region

ALARM_LEVEL = LEVEL / 2  # the verdict's opening spends the other half on naming a winner
# For the coverage of each interval: how far from the stated level is far, and its share of the level.
FAR = {95: (0.03, 0.6), 90: (0.05, 0.1), 50: (0.1, 0.1)}
FAR_IN_A_SLICE = (0.1, 0.2)  # so far that only too little coverage can be
FAR_STD = 3  # times the error
SURE_SKILL, LEAST_SKILL = 0.1, 0.02  # between them, the interval must be above zero


class Coverage(NamedTuple):
    percent: int
    share: float
    low: float  # its 95% interval
    high: float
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
    def columns(self) -> dict[str, float | str]:
        """Of the summary. Coverage has the interval of its own check, which knows how many rows there are."""
        columns: dict[str, float | str] = {}
        for percent, coverage in self.coverage.items():
            name = in_region(f"coverage_{percent}", self.region)
            columns |= {f"{name}_low": coverage.low, f"{name}_high": coverage.high}
        if worst := self.worst_slice:
            columns[in_region("slice", self.region)] = worst.rows
            columns[in_region("slice_coverage_95", self.region)] = worst.share
        return columns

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


class FurtherFailure(NamedTuple):
    """The mildest severity of a further test set at which a method's 95% intervals cover too few rows."""

    result: MethodResult
    test: str
    severity: float | None
    share: float


class Reliability:
    """Of the methods on one data set. `checked` counts the methods and sets of rows of the whole report."""

    def __init__(self, planned: PlannedRuns, comparison: Comparison, further: list[FurtherSet], checked: int) -> None:
        self.comparison, self._level = comparison, ALARM_LEVEL / max(checked, 1)
        self._samples = Samples(planned, comparison)
        scored = [result for result in comparison.results if result.counts["n"]]
        across = [comparison.across] if comparison.across and comparison.across.counts["n"] else []
        read = self._samples.of([*scored[:MOST_COMPARED], *across])
        sampled = {result: list(self._checks(result, points)) for result, points in read}
        self.by_row = {result: sampled.get(result) or list(self._checks(result, None)) for result in (*scored, *across)}
        self.by_result = {result: self.by_row[result] for result in scored}  # the verdict is on the methods alone
        every = [checks for found in self.by_result.values() for checks in found]
        self.by_region = {
            region: found
            for region in comparison.regions
            if (found := [each for each in every if each.region == region])
        }
        self.further = [
            failure for each in further for result in scored if (failure := self._further_failure(each, result))
        ]

    def none_holds(self, region: str) -> bool:
        return region in self.by_region and all(checks.covers_too_few for checks in self.by_region[region])

    @property
    def usual(self) -> list[Checks]:
        """On the unshifted rows, if any are tested."""
        return list(self.by_region.values())[-1] if self.by_region else []

    @property
    def none_has_skill(self) -> bool:
        return bool(self.usual) and all(checks.lacks_skill for checks in self.usual)

    def _checks(self, result: MethodResult, points: Points | None) -> Iterator[Checks]:
        for region in self.comparison.regions:
            if not result.row[f"{in_region('nll', region)}_n"]:
                continue
            sample = points.where(points.ood == (region == "ood")) if points and region else points
            sample = sample if sample and len(sample.y) else None
            rows = effective_count(sample.row) if sample else max(1, self._rows_of_one_run[region])
            coverage = {}
            for percent, limits in FAR.items():
                name = in_region(f"coverage_{percent}", region)
                if not np.isnan(share := result.row[name]):
                    coverage[percent] = self._judged(percent, share, _at_most(rows, result, name), sample, *limits)
            ratio = result.row[in_region("std_ratio", region)]
            std_is_far = bool(ratio >= FAR_STD and special.chdtr(rows, rows / ratio / ratio) < self._level)
            yield Checks(result, region, coverage, self._worst_slice(sample) if sample else None, std_is_far)

    def _further_failure(self, further: FurtherSet, result: MethodResult) -> FurtherFailure | None:
        """Altered rows are judged only where the intervals held before, since the fault is otherwise not news."""
        test = further.test
        regions = (
            [""]
            if test.severity is None
            else [each.region for each in self.by_result[result] if not each.covers_too_few]
        )
        for severity in sorted(further.scores, key=lambda severity: abs((severity or 0) - (test.neutral or 0))):
            if (there := further.scores[severity].by_name.get(result.name, result)) is result:
                continue
            for region in regions:
                name = in_region("coverage_95", region)
                rows = _at_most(test.rows if severity is None else max(1, self._rows_of_one_run[region]), there, name)
                if self._judged(95, there.row[name], rows, None, *FAR[95]).fault == "low":
                    return FurtherFailure(result, test.name, severity, there.row[name])
        return None

    def _judged(
        self, percent: int, share: float, rows: float, sample: Points | None, far: float, share_of_level: float
    ) -> Coverage:
        stated = percent / 100
        # Even a perfect interval holds more than its level where many targets lie on its end.
        is_far = share < stated - far or (share > stated + far and not self.comparison.tied)
        if sample:
            rows = min(rows, *(effective_rows(sample.hits(percent), each) for each in (sample.group, sample.replicate)))
            if share > stated:  # a few groups that all hold show no spread, and yet the next one may fail
                rows = min(rows, effective_count(sample.group))
        is_sure = is_far and binomial_test(share, rows, stated) < self._level * share_of_level
        low, high = binomial_interval(share, rows)
        return Coverage(percent, share, low, high, "" if not is_sure else "low" if share < stated else "high", is_far)

    def _worst_slice(self, points: Points) -> Coverage | None:
        if not (found := worst_slice(points.hits(95), points.group, self._samples.slicings(points))):
            return None
        measured = points.where(found.measured)
        share, rows = float(measured.hits(95).mean()), effective_count(measured.row)
        return self._judged(95, share, rows, measured, *FAR_IN_A_SLICE)._replace(rows=found.description)

    @cached_property
    def _rows_of_one_run(self) -> dict[str, float]:
        """Without predictions it is not known how far the runs' test rows differ, so they count as the same."""
        test, shifted = min(size.test for size in self.comparison.data.sizes), self.comparison.runs["shifted_rows"]
        return {"": test, "in": test - np.nan_to_num(shifted.max()), "ood": np.nan_to_num(shifted.min())}


def _at_most(rows: float, result: MethodResult, coverage: str) -> float:
    """The spread between replicates shows what training adds to the error of sampling rows."""
    share, variance = result.row[coverage], result.row[f"{coverage}_se"] ** 2
    return min(rows, share * (1 - share) / variance) if variance > 0 else rows
