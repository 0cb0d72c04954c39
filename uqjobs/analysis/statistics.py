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
MOST_ENUMERATED = 50  # gaps whose signs are flipped exactly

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


@np.errstate(all="ignore")
def median_interval(values: Values, overlap: float) -> Estimate:
    """Between two order statistics. There is none where even the extremes fall short: always under six replicates."""
    if values.ndim > 1:
        return Estimate(*np.reshape([median_interval(row, overlap) for row in values], (-1, 3)).T)
    values = np.sort(_present(values))
    count = len(values)
    if not count:
        return Estimate()
    depth = _median_depth(count, overlap)
    median = float(np.median(values))
    return Estimate(median, values[depth - 1], values[-depth]) if depth else Estimate(median)


@np.errstate(all="ignore")
def paired_t_test(first: Values, second: Values, overlap: float) -> Any:
    """The two-sided p-value of the corrected resampled t-test, over the last axis."""
    gaps = differences(first, second)
    _, count, mean = _mean(gaps)
    error = standard_error(gaps, overlap)
    p = 2 * special.stdtr(count - 1, -np.abs(mean) / error)
    is_constant = np.fmax.reduce(gaps, axis=-1) == np.fmin.reduce(gaps, axis=-1)
    return np.where(is_constant & np.isfinite(error), _sign_flip_floor(gaps), p)[()]


def paired_rank_test(first: Values, second: Values, overlap: float) -> Any:
    """The same test on the ranks of the pooled scores, so that one wild replicate neither makes nor hides a gap.

    With few replicates the t distribution flatters ranks, so p is at least that of flipping the gaps' signs.
    """
    if first.ndim > 1:
        return np.array([paired_rank_test(*pair, overlap) for pair in zip(first, second, strict=True)])
    gaps = rank_gaps(first, second)
    if len(gaps) < 2:
        return np.nan
    least = _sign_flip_test(gaps) if len(gaps) <= MOST_ENUMERATED else _sign_flip_floor(gaps)
    return float(max(paired_t_test(gaps, np.zeros(len(gaps)), overlap), least))


def rank_gaps(first: Values, second: Values) -> Values:
    """For each replicate that both have, the rank of `first` less that of `second` among all their scores."""
    both = ~np.isnan(first) & ~np.isnan(second)
    return np.subtract(*ranks_of(np.concatenate([first[both], second[both]])).reshape(2, -1))


def ranks_of(values: Values) -> Values:
    """From 1 for the lowest. Equal values share the mean of their ranks."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right") + 1) / 2


def signed_ranks(gaps: Values) -> Values:
    gaps = gaps[np.abs(gaps) > 0]
    return np.sign(gaps) * ranks_of(np.abs(gaps))


def wilcoxon_test(gaps: Values) -> float:
    """The two-sided p-value of the signed-rank test, which drops zeros. It is exact, with ties too, for few gaps."""
    if len(_present(gaps)) < 2:
        return np.nan
    signed = signed_ranks(gaps)
    if len(signed) <= MOST_ENUMERATED:
        return _sign_flip_test(signed)
    return float(2 * special.ndtr(-abs(signed.sum()) / np.linalg.norm(signed)))


def friedman_test(ranks: Values) -> tuple[float, float]:
    """The chi-square statistic, corrected for ties, and its p-value. `ranks` is `(data sets, methods)`."""
    freedom = ranks.shape[1] - 1
    centred = ranks - (freedom + 2) / 2
    spread = np.square(centred).sum()
    statistic = float(freedom * np.square(centred.sum(axis=0)).sum() / spread) if spread else 0.0
    return statistic, float(special.chdtrc(freedom, statistic))


def fewest_for_signs(methods: int) -> int:
    """With fewer replicates or data sets, not even winning on all of them passes Holm's correction."""
    return int(np.log2(max(methods * (methods - 1) // 2, 1) / LEVEL)) + 2


def binomial_test(share: float, rows: float, expected: float) -> float:
    """Twice the binomial tail on the share's side. `rows` is an effective number, and need not be whole."""
    if share > expected:
        share, expected = 1 - share, 1 - expected
    return min(1.0, 2 * float(special.betainc(rows * (1 - share), rows * share + 1, 1 - expected)))


def binomial_interval(share: float, rows: float) -> tuple[float, float]:
    """Clopper and Pearson's, which goes with that test."""
    hits, misses = rows * share, rows * (1 - share)
    low = special.betaincinv(hits, misses + 1, LEVEL / 2) if hits else 0
    return float(low), float(special.betaincinv(hits + 1, misses, 1 - LEVEL / 2) if misses else 1)


def effective_count(labels: NDArray[np.int64]) -> float:
    """How many independent observations these are worth, if those of one label are all alike (Kish's formula)."""
    return len(labels) ** 2 / float(np.square(np.bincount(labels)).sum())


def effective_rows(hits: NDArray[np.bool_], clusters: NDArray[np.int64]) -> float:
    """How many independent rows would give a share that is as uncertain as the clusters' spread shows this to be."""
    share, sizes = hits.mean(), np.bincount(clusters)
    count = np.count_nonzero(sizes)
    spread = np.square(np.bincount(clusters, hits) - share * sizes).sum() / len(hits) ** 2
    return share * (1 - share) * (count - 1) / (count * spread) if count > 1 and spread > 0 else np.inf


@np.errstate(all="ignore")
def ratio_terms(above: Values, below: Values) -> Values:
    """Values whose mean is the ratio of the two means, and whose standard error is that ratio's (the delta method).

    A mean of ratios would be ruled by the replicate with the smallest divisor.
    """
    absent = np.isnan(above) | np.isnan(below)
    mean_above, mean_below = (_mean(np.where(absent, np.nan, values))[2] for values in (above, below))
    ratio = mean_above / mean_below
    terms = ratio + (above - ratio * below) / mean_below
    return np.where(absent, np.nan, np.where(np.isfinite(terms), terms, ratio))


@np.errstate(all="ignore")
def root_terms(terms: Values) -> Values:
    """Likewise for the square root of their mean."""
    root = np.sqrt(_mean(terms)[2])
    return (terms / root + root) / 2 if 0 < root < np.inf else np.where(np.isnan(terms), np.nan, root)


def is_repeated(values: Values) -> bool:
    """Whether there are several values, which differ by no more than the rounding of 32-bit numbers."""
    return len(values) > 1 and bool(np.isclose(values, values[0], rtol=1e-6, atol=0).all())


def differences(first: Values, second: Values) -> Values:
    """`first - second`, where two infinite scores tie."""
    return np.subtract(first, second, out=np.zeros(np.shape(first)), where=first != second)


@np.errstate(all="ignore")
def share_lower(first: Values, second: Values) -> Any:
    """The share of paired replicates in which `first` is lower, over the last axis. A tie counts half."""
    return (1 - _mean(np.sign(differences(first, second)))[2]) / 2


def holm(p_values: Values) -> Values:
    """Holm's adjustment. A comparison that could not be made (NaN) is not counted."""
    order = np.argsort(p_values)[: len(_present(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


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


def _sign_flip_test(gaps: Values) -> float:
    """The exact chance of a sum as far from zero, were the signs random. The gaps are multiples of a half."""
    sizes = np.abs(2 * gaps).round().astype(int)
    chances = np.zeros(sizes.sum() + 1)  # of each sum of the positive ones
    chances[0] = 1
    for size in sizes[sizes > 0]:
        chances[size:] += chances[:-size]
        chances /= 2
    return min(1.0, 2 * float(chances[: min(sizes[gaps > 0].sum(), sizes[gaps < 0].sum()) + 1].sum()))


def _sign_flip_floor(gaps: Values) -> Any:
    """The chance that gaps all share a sign by luck: no test that sees only their order can claim more."""
    return np.minimum(1.0, 2.0 ** (1 - np.count_nonzero(np.abs(gaps) > 0, axis=-1)))


def _present(values: Values) -> Values:
    return values[~np.isnan(values)]
