import numpy as np
import pytest
from scipy import stats

from uqjobs.analysis import statistics

RNG = np.random.default_rng(0)
FIRST, SECOND = RNG.normal(size=(2, 20))


def test_without_overlap_the_interval_and_test_are_students():
    reference = stats.ttest_rel(FIRST, SECOND)
    assert statistics.paired_t_test(FIRST, SECOND, 0) == pytest.approx(reference.pvalue)
    assert statistics.mean_interval(FIRST - SECOND, 0)[1:] == pytest.approx(tuple(reference.confidence_interval()))
    assert statistics.standard_error(FIRST) == pytest.approx(stats.sem(FIRST))


def test_overlap_adds_the_test_to_training_ratio_to_one_over_n():
    values = np.array([1.0, 2.0, 3.0, 6.0])
    assert statistics.standard_error(values, 0.25) == pytest.approx(np.sqrt((1 / 4 + 0.25) * 14 / 3))


def test_holm_steps_down_stays_monotone_and_skips_what_was_not_tested():
    adjusted = statistics.holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6]))
    np.testing.assert_allclose(adjusted, [0.09, np.nan, 0.04, 0.09, 0.6])


@pytest.mark.parametrize(
    ("count", "ends"), [(5, (np.nan, np.nan)), (6, (1, 6)), (9, (2, 8)), (20, (6, 15)), (100, (40, 61))]
)
def test_the_medians_interval_is_the_textbook_one(count, ends):
    estimate = statistics.median_interval(np.arange(1.0, count + 1), 0)
    np.testing.assert_equal(tuple(estimate), ((count + 1) / 2, *ends))


def test_one_wild_replicate_hides_a_gap_from_the_t_test_but_not_from_the_rank_test():
    worse = np.append(SECOND[1:] + 3, 1e9)
    assert statistics.paired_t_test(FIRST, worse, 0) > 0.3
    assert statistics.paired_rank_test(FIRST, worse, 0) < 1e-4


def test_ranks_claim_no_more_than_their_signs_could():
    assert statistics.paired_rank_test(np.arange(3.0), np.arange(3.0) + 10, 0) == 0.25


def test_gaps_without_spread():
    assert statistics.paired_t_test(FIRST, FIRST, 0) == 1
    assert statistics.paired_t_test(np.zeros(2), np.ones(2), 0) == 0.5
    assert np.isnan(statistics.paired_t_test(np.zeros(1), np.ones(1), 0))


def test_only_replicates_that_both_have_are_paired():
    first, second = np.array([1, 5, np.nan, 2, 2, np.inf]), np.array([2, np.nan, 0, 1, 3, np.inf])
    assert statistics.share_lower(first, second) == 2.5 / 4


@pytest.mark.filterwarnings("error")
def test_huge_and_infinite_scores_raise_no_warning():
    assert statistics.standard_error(np.array([0, 2e200])) == pytest.approx(1e200)
    np.testing.assert_equal(tuple(statistics.mean_interval(np.array([1, np.inf]), 0)), (np.inf, np.nan, np.nan))
    assert np.isnan(statistics.paired_t_test(np.array([1, np.inf]), np.zeros(2), 0))
    assert statistics.median_interval(np.array([1, 2, 3, 4, 5, 6, np.inf]), 0) == (4, 1, np.inf)


@pytest.mark.parametrize("count", [2, 6, 9, 12])
def test_wilcoxons_test_is_scipys_exact_one_with_ties_and_zeros_too(count):
    rng = np.random.default_rng(count)
    gaps = rng.normal(0.5, size=count)
    assert statistics.wilcoxon_test(gaps) == pytest.approx(stats.wilcoxon(gaps, method="exact").pvalue)
    tied = np.append(rng.integers(-2, 4, min(count, 6)), [0, 2, 2]).astype(float)
    every_sign = stats.PermutationMethod(n_resamples=np.inf)
    assert statistics.wilcoxon_test(tied) == pytest.approx(stats.wilcoxon(tied, method=every_sign).pvalue)


def test_wilcoxons_test_on_many_gaps_is_scipys_normal_one():
    gaps = np.random.default_rng(0).integers(-4, 7, 80).astype(float)
    assert statistics.wilcoxon_test(gaps) == pytest.approx(stats.wilcoxon(gaps, method="asymptotic").pvalue)
    assert statistics.wilcoxon_test(np.zeros(5)) == 1


@pytest.mark.parametrize("values", [3, 1000], ids=["ties", "no ties"])
def test_friedmans_test_is_scipys(values):
    scores = np.random.default_rng(0).integers(0, values, (9, 4)).astype(float)
    ranks = np.array([statistics.ranks_of(row) for row in scores])
    assert statistics.friedman_test(ranks) == pytest.approx(tuple(stats.friedmanchisquare(*scores.T)))
    assert statistics.friedman_test(np.full((4, 3), 2.0)) == (0, 1)


@pytest.mark.parametrize(("hits", "side"), [(0, "less"), (85, "less"), (99, "greater"), (100, "greater")])
def test_the_binomial_test_is_twice_scipys_tail(hits, side):
    tail = stats.binomtest(hits, 100, 0.95, side).pvalue
    assert statistics.binomial_test(hits / 100, 100, 0.95) == pytest.approx(2 * tail, rel=1e-9, abs=0)
    assert statistics.binomial_interval(hits / 100, 100) == pytest.approx(stats.binomtest(hits, 100).proportion_ci())


def test_rows_that_are_scored_again_count_once():
    assert statistics.effective_count(np.tile(np.arange(30), 7)) == pytest.approx(30)
    groups = np.arange(1000) // 100
    assert statistics.effective_rows(groups < 7, groups) == pytest.approx(9)


def test_a_ratio_of_means_has_the_spread_that_repeating_it_shows():
    rng = np.random.default_rng(0)
    below = rng.lognormal(0, 0.3, (1000, 40))
    above = 0.6 * below + rng.normal(0, 0.1, below.shape)
    terms = np.array([statistics.ratio_terms(*pair) for pair in zip(above, below, strict=True)])
    ratios = above.mean(axis=1) / below.mean(axis=1)
    assert terms.mean(axis=1) == pytest.approx(ratios)
    assert statistics.standard_error(terms).mean() == pytest.approx(ratios.std(), rel=0.05)
    assert statistics.root_terms(terms[0]).mean() == pytest.approx(np.sqrt(ratios[0]))
