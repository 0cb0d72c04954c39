"""Intervals and tests over replicates.

`overlap` is test rows ÷ training rows where the replicates are splits of one data set, and 0 where they are
independent. NaN marks a replicate without a result.
"""

from bisect import bisect_right
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special  # scipy.stats takes three times as long to import

LEVEL = 0.05

Values = NDArray[np.float64]


class Estimate(NamedTuple):
    """Floats, or arrays where several rows of replicates were given."""

    value: Any = np.nan
    low: Any = np.nan
    high: Any = np.nan


@np.errstate(all="ignore")  # too few replicates, or an infinite one, give NaN
def standard_error(values: Values, overlap: float = 0.0) -> Any:
    """Of the mean over the last axis: the conventional one, or with `overlap` that of Nadeau and Bengio (2003)."""
    present, count, mean = _mean(values)
    # The root of a sum of squares, which a wild NLL cannot overflow.
    spread = np.hypot.reduce(values - mean[..., None], axis=-1, where=present, initial=0)
    return np.where(np.isfinite(mean), spread, np.nan) / np.sqrt(count - 1) * np.sqrt(1 / count + overlap)


@np.errstate(all="ignore")
def mean_interval(values: Values, overlap: float) -> Estimate:
    """Over the last axis."""
    _, count, mean = _mean(values)
    margin = special.stdtrit(count - 1, 1 - LEVEL / 2) * standard_error(values, overlap)
    return Estimate(mean, mean - margin, mean + margin)


def median_interval(values: Values, overlap: float) -> Estimate:
    """Between two order statistics. There is none where even the extremes fall short: always under six replicates."""
    values = np.sort(_present(values))
    count = len(values)
    if not count:
        return Estimate()
    depth = _median_depth(count, overlap)
    median = float(np.median(values))
    return Estimate(median, values[depth - 1], values[-depth]) if depth else Estimate(median)


def paired_t_test(first: Values, second: Values, overlap: float) -> float:
    """The two-sided p-value of the corrected resampled t-test."""
    gaps = _present(differences(first, second))
    error = standard_error(gaps, overlap)
    if len(gaps) < 2 or np.isnan(error):
        return np.nan
    if np.ptp(gaps) == 0:
        return _sign_flip_floor(gaps)
    return float(2 * special.stdtr(len(gaps) - 1, -abs(gaps.mean()) / error))


def paired_rank_test(first: Values, second: Values, overlap: float) -> float:
    """The same test on the ranks of the pooled scores, so that one wild replicate neither makes nor hides a gap."""
    both = ~np.isnan(first) & ~np.isnan(second)
    scores = np.stack([first[both], second[both]])
    pooled = np.sort(scores, axis=None)
    ranks = (np.searchsorted(pooled, scores, "left") + np.searchsorted(pooled, scores, "right")) / 2
    return float(np.maximum(paired_t_test(ranks[0], ranks[1], overlap), _sign_flip_floor(ranks[0] - ranks[1])))


def is_repeated(values: Values) -> bool:
    """Whether there are several values, which differ by no more than the rounding of 32-bit numbers."""
    return len(values) > 1 and bool(np.isclose(values, values[0], rtol=1e-6, atol=0).all())


def differences(first: Values, second: Values) -> Values:
    """`first - second`, where two infinite scores tie."""
    return np.subtract(first, second, out=np.zeros(len(first)), where=first != second)


def share_lower(first: Values, second: Values) -> float:
    """The share of paired replicates in which `first` is lower. A tie counts half."""
    gaps = _present(differences(first, second))
    return float((1 - np.sign(gaps).mean()) / 2) if len(gaps) else np.nan


def holm(p_values: Values) -> Values:
    """Holm's adjustment. A comparison that could not be made (NaN) is not counted."""
    order = np.argsort(p_values)[: len(_present(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def rank_interval(ranks: Values, methods: int) -> Estimate:
    """A mean rank over data sets, with Wilson's interval on the range of ranks, narrowed as far as they agree.

    A few data sets often agree by chance, which would give a t interval no width at all. So the spread counts one
    more data set, on which the order is random.
    """
    shares = (ranks - 1) / (methods - 1)
    share, random_spread = shares.mean(), (methods + 1) / (3 * (methods - 1))
    spread = shares.var() / (share * (1 - share)) if 0 < share < 1 else random_spread
    count = (len(ranks) + 1) * len(ranks) / (len(ranks) * spread + random_spread)
    t = special.stdtrit(len(ranks), 1 - LEVEL / 2)
    margin = t * np.sqrt(count * share * (1 - share) + t**2 / 4)
    low, high = (1 + (methods - 1) * (count * share + t**2 / 2 + side * margin) / (count + t**2) for side in (-1, 1))
    mean = float(ranks.mean())
    return Estimate(mean, min(low, mean), max(high, mean))


def _mean(values: Values) -> tuple[Any, Any, Any]:
    present = ~np.isnan(values)
    count = present.sum(axis=-1)
    return present, count, values.sum(axis=-1, where=present) / count


@cache
def _median_depth(count: int, overlap: float) -> int:
    """Which order statistic, counted from either end, bounds the median. Zero if none does.

    In Nadeau and Bengio's model all splits share one error, whose variance is `overlap` times their own.
    Given that error, the number of replicates below the true median is binomial.
    """
    below = special.ndtr(np.sqrt(overlap) * special.ndtri((np.arange(200) + 0.5) / 200))
    return bisect_right(range(count // 2), LEVEL / 2, key=lambda k: special.bdtr(k, count, below).mean())


def _sign_flip_floor(gaps: Values) -> float:
    """The chance that gaps all share a sign by luck: no test that sees only their order can claim more."""
    return min(1.0, 2.0 ** (1 - int(np.count_nonzero(gaps))))


def _present(values: Values) -> Values:
    return values[~np.isnan(values)]
