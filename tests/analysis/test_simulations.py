"""Error rates, power and coverage. `pytest -s` prints the figures that docs/verdict.md gives."""

from itertools import combinations

import numpy as np
import pytest

from uqjobs.analysis import statistics
from uqjobs.analysis.metrics import METRICS

SWEEPS = 2000
NOISE = 0.01  # two standard errors of a rate of 5% over that many sweeps
ROWS, TEST_ROWS, SPLITS = 200, 20, 20
OVERLAP = TEST_ROWS / (ROWS - TEST_ROWS)


def rate(name, events):
    share = np.mean(list(events))
    print(f"\n{name}: {share:.1%}")
    return share


def claims_a_difference(scores, metric, overlap):
    p = [METRICS[metric].test(first, second, overlap) for first, second in combinations(scores, 2)]
    return (statistics.holm(np.array(p)) < statistics.LEVEL).any()


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.fixture(scope="module")
def split_scores():
    """(sweep, method, split): test errors of three methods on random splits of one table for each sweep.

    Each method regresses on its own one of three equally useful features, so none is better, but on any one table
    some look better in all the splits at once.
    """
    rng = np.random.default_rng(1)
    x = rng.normal(size=(SWEEPS, 3, ROWS))
    y = x.sum(axis=1, keepdims=True) + rng.normal(size=(SWEEPS, 1, ROWS))
    test = rng.permuted(np.broadcast_to(np.arange(ROWS)[:, None] < TEST_ROWS, (SWEEPS, ROWS, SPLITS)), axis=1) * 1.0
    slope = ((x * y) @ (1 - test)) / ((x * x) @ (1 - test))
    return ((y * y) @ test - 2 * slope * ((x * y) @ test) + slope**2 * ((x * x) @ test)) / TEST_ROWS


# Two features and the noise are left unexplained, and the slope has the variance of least squares.
TRUE_ERROR = 3 * (1 + 1 / (ROWS - TEST_ROWS - 2))


@pytest.mark.parametrize("metric", ["nll", "nll_ood"])
@pytest.mark.parametrize("methods", [2, 3])
def test_equal_methods_on_overlapping_splits_are_rarely_told_apart(split_scores, metric, methods):
    claims = (claims_a_difference(sweep[:methods], metric, OVERLAP) for sweep in split_scores)
    assert rate(f"false claims, {methods} methods, 20 splits, {metric}", claims) <= 0.05 + NOISE


def test_the_uncorrected_test_would_tell_them_apart(split_scores):
    assert rate("false claims, uncorrected", (claims_a_difference(sweep[:2], "nll", 0) for sweep in split_scores)) > 0.2


@pytest.mark.parametrize(
    ("metric", "seeds", "methods"),
    [("nll", 3, 2), ("nll", 20, 5), ("nll_ood", 6, 2), ("nll_ood", 20, 2), ("nll_ood", 20, 4)],
)
def test_equal_methods_on_independent_seeds_are_rarely_told_apart(metric, seeds, methods):
    scores = np.random.default_rng(2).normal(size=(SWEEPS, methods, seeds))
    if metric == "nll_ood":
        scores = np.exp(3 * scores)
    claims = (claims_a_difference(sweep, metric, 0) for sweep in scores)
    assert rate(f"false claims, {methods} methods, {seeds} seeds, {metric}", claims) <= 0.05 + NOISE


@pytest.mark.parametrize("metric", ["nll", "nll_ood"])
def test_one_standard_deviation_over_twenty_seeds_is_found(metric):
    scores = np.random.default_rng(3).normal(size=(SWEEPS, 2, 20)) + np.array([[0], [1]])
    if metric == "nll_ood":
        scores = np.exp(3 * scores)
    assert rate(f"power, {metric}", (claims_a_difference(sweep, metric, 0) for sweep in scores)) >= 0.8


def test_intervals_of_the_mean_cover_on_overlapping_splits_only_when_corrected(split_scores):
    def covered(overlap):
        return (covers(statistics.mean_interval(sweep[0], overlap), TRUE_ERROR) for sweep in split_scores)

    assert rate("coverage of the mean, 20 splits", covered(OVERLAP)) == pytest.approx(0.95, abs=NOISE)
    assert rate("coverage of the mean, 20 splits, uncorrected", covered(0)) < 0.8


def test_intervals_of_the_median_cover_on_overlapping_splits(split_scores):
    truth = np.median(split_scores[:, 1:])
    covered = (covers(statistics.median_interval(sweep[0], OVERLAP), truth) for sweep in split_scores[:1000])
    assert 0.95 - NOISE <= rate("coverage of the median, 20 splits", covered) < 0.99


def test_intervals_cover_on_independent_seeds():
    scores = np.random.default_rng(4).normal(size=(SWEEPS, 20))
    means = (covers(statistics.mean_interval(sweep[:5], 0), 0) for sweep in scores)
    medians = (covers(statistics.median_interval(np.exp(3 * sweep), 0), 1) for sweep in scores)
    assert rate("coverage of the mean, 5 seeds", means) == pytest.approx(0.95, abs=NOISE)
    assert 0.95 - NOISE <= rate("coverage of the median, 20 seeds", medians) < 0.99
