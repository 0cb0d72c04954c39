"""Phrases that the verdict's opening, its details and the notes under tables share."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from uqjobs.analysis.comparison import Comparison, MethodResult
from uqjobs.analysis.metrics import ROWS, Metric
from uqjobs.analysis.ranks import Ranks
from uqjobs.analysis.reliability import FurtherFailure
from uqjobs.analysis.standing import MOST_COMPARED, Ordered
from uqjobs.analysis.statistics import LEVEL, fewest_for_signs
from uqjobs.analysis.text.wording import counted, listing, number, p_equals, value_text

MOST_NAMED = 5


class Rivals(NamedTuple):
    """Every other method, by how the first fares against it."""

    beaten: list[str]
    narrowly: list[str]  # beaten at the usual level, but not at a stricter one
    tied: list[str]  # the other leaders
    erratic: list[str]  # not told from the first, though they come after a method that is beaten
    infinite: list[str]
    ahead: list[str]  # they come later in the order, and yet their own test with the first finds for them

    @property
    def are_all_behind(self) -> bool:
        return bool(self.beaten) and not (self.narrowly or self.tied or self.erratic or self.ahead)


def rivals_of(ordered: Ordered, level: float = LEVEL) -> Rivals:
    best, *others = ordered.names
    rivals, leaders = Rivals([], [], [], [], [], []), set(ordered.leaders)
    for name in others:
        if (best, name) in ordered.beats:
            (rivals.beaten if ordered.beats[best, name] < level else rivals.narrowly).append(name)
        elif (name, best) in ordered.beats:
            rivals.ahead.append(name)
        elif name in ordered.infinite:
            rivals.infinite.append(name)
        else:
            (rivals.tied if name in leaders or not leaders else rivals.erratic).append(name)
    return rivals


def describe_rivals(ordered: Ordered, rivals: Rivals, scope: str = "") -> str:
    """What follows "A has the lowest NLL". `scope` says where a difference holds, as in " on this one split"."""
    if not ordered.is_tested:
        return ", but no difference could be tested"
    others = len(ordered.names) - 1

    def named(names: list[str], conjunction: str, every: str) -> str:
        return every if 2 < len(names) == others else listing(names, conjunction, MOST_NAMED)

    doubts = []
    if rivals.ahead:
        doubts.append(f"is detectably worse than {named(rivals.ahead, 'and', 'the others')} when the two are paired")
    if rivals.tied or rivals.erratic:
        doubts.append(f"cannot be told from {named(rivals.tied + rivals.erratic, 'or', 'any other method')}")
    if rivals.narrowly:
        p = p_equals(max(ordered.beats[ordered.names[0], name] for name in rivals.narrowly))
        doubts.append(f"is only narrowly ahead of {named(rivals.narrowly, 'and', 'the others')} ({p})")
    text = f" and is detectably better than {named(rivals.beaten, 'and', 'every other method')}{scope}"
    text = (text if rivals.beaten else "") + (f", but {' and '.join(doubts)}" if doubts else "")
    return text + (f"; the score of {listing(rivals.infinite, limit=MOST_NAMED)} is infinite" * bool(rivals.infinite))


def describe_first(comparison: Comparison, metric: Metric, *, with_interval: bool) -> str:
    """What follows the name of the first of several methods."""
    standing = comparison.standing(metric)
    if not standing.first_scores_best:
        if len(standing.names) > MOST_COMPARED:
            return f"comes first on {metric.centre_title} among those with the most {comparison.unit}s"
        return f"comes first on {metric.centre_title}, pair by pair on the {comparison.unit}s that both have,"
    score = score_text(comparison.by_name[standing.names[0]], metric, with_interval=with_interval)
    score = f", {score}," if with_interval else f" ({score})"
    return f"has the {'lowest' if metric.sign > 0 else 'highest'} {metric.centre_title}{score}"


def score_text(result: MethodResult, metric: Metric, *, with_interval: bool = True) -> str:
    value, low, high = result.estimate(metric)
    ends = f" (95% interval {number(low)} to {number(high)})" if with_interval and not np.isnan(low) else ""
    return number(value) + ends


def joined(*parts: str) -> str:
    """Without the doubled comma where one part ends with one and the next begins with one."""
    return "".join(part.removesuffix(",") if after[:1] in ",." else part for part, after in pairwise([*parts, " "]))


def rows_text(comparison: Comparison, region: str) -> str:
    if region and comparison.data.drawn_per_seed:
        return f"the points {'inside' if region == 'in' else 'outside'} the training range"
    return f"the {ROWS[region]}"


def place_text(comparison: Comparison, region: str) -> str:
    """As in "the intervals hold on the shifted rows"."""
    return f"on {rows_text(comparison, region)}".removeprefix("on the points ")


def severity_text(failure: FurtherFailure) -> str:
    return "" if failure.severity is None else f" at severity {value_text(failure.severity)}"


def percent(share: float) -> str:
    """Never 0% or 100% unless it is exactly that."""
    return f"{min(max(share, 0.001), 0.999):.1%}" if 0 < share <= 0.005 or 0.995 <= share < 1 else f"{share:.0%}"


def times_text(ratio: float) -> str:
    if np.isinf(ratio):
        return "infinitely many times"
    return f"{ratio:,.0f} times" if 10 <= ratio < 1e6 else f"{number(ratio, 1)} times"


def percent_range(shares: Iterable[float]) -> str:
    ordered = sorted(shares)
    return " to ".join(dict.fromkeys([percent(ordered[0]), percent(ordered[-1])]))


def describe_rank_tests(ranks: Ranks) -> str:
    blocks, methods = len(ranks.blocks), len(ranks.names)
    if blocks == 1:
        return "They are all variants of one data set, so they are not independent and no test is made."
    sentences = []
    if blocks < len(ranks.ranked):
        sentences.append(f"Variants of one data set are averaged, which leaves {blocks} independent ones.")
    if not np.isnan(ranks.p):
        sentences.append(f"Friedman's test gives a chi-square of {number(ranks.statistic)} ({p_equals(ranks.p)}).")
    if methods > MOST_COMPARED:
        sentences.append(f"No pairs are tested among more than {MOST_COMPARED} methods.")
    elif methods == 2:
        sentences.append("The two are compared by Wilcoxon's signed-rank test, at 5%.")
    else:
        sentences.append(
            "Only if that is below 5% can Wilcoxon's signed-rank test, with Holm's correction, tell a pair apart."
        )
    if blocks < (needed := fewest_for_signs(methods)):
        sentences.append(f"Among {counted(methods, 'method')} that takes at least {needed} independent data sets.")
    return " ".join(sentences)
