"""Calibration of quantiles, samples and weighted mixtures."""

import numpy as np
import pytest
import torch
from scipy import stats

from tests.scoring.predictions import predictive, same_for
from tests.scoring.test_metrics import metrics_of
from uqjobs import InputError
from uqjobs.scoring.calibration import (
    cautious_stretch,
    conformal_quantiles,
    covering_stretch,
    fit_conformal,
    fit_stretch,
)
from uqjobs.scoring.predictive import Mixture

LEVELS = [0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975]
SKEWED = stats.expon.ppf(LEVELS)


@pytest.mark.parametrize("rows", [19, 100])
@pytest.mark.parametrize("kind", ["quantiles", "samples"])
def test_cqr_covers_under_a_badly_wrong_model(kind, rows):
    rng, trials = np.random.default_rng(0), 1500

    def draw(count):
        size = rng.uniform(0.5, 2, trials * count)
        fields = {"quantiles": SKEWED[:, None] * size, "levels": LEVELS}
        fields = fields if kind == "quantiles" else {"samples": rng.exponential(size, (8, len(size)))}
        return predictive(len(size), trials, **fields), (1 + 4 * size * rng.standard_t(3, len(size))).reshape(
            trials, -1
        )

    (held_out, targets), (tested, y) = draw(rows), draw(20)
    found = metrics_of(tested, y, scores=fit_conformal(held_out, torch.tensor(targets)))
    for percent in (50, 90, 95):
        exact = np.ceil(round((rows + 1) * percent / 100, 9)) / (rows + 1)
        coverage = found[f"coverage_{percent}"]
        slack = 4 * stats.sem(coverage)
        assert exact - slack <= coverage.mean() <= exact + slack + 0.01  # nesting the intervals only widens them


def test_cqr_moves_both_ends_by_the_conformal_margin_in_any_units():
    y = np.random.default_rng(0).exponential(1.5, 99)
    ours = predictive(99, 1, quantiles=same_for(SKEWED, 99), levels=LEVELS)
    scores = fit_conformal(ours, torch.tensor(y)[None])
    margin = np.sort(np.maximum(SKEWED[1] - y, y - SKEWED[5]))[89]
    expected = np.array([SKEWED[1] - margin, SKEWED[3], SKEWED[5] + margin])
    for shift, scale in ((0, 1), (5, 100)):
        found = conformal_quantiles(ours.affine(shift, scale), scores, [0.05, 0.5, 0.95])[:, 0, 0]
        np.testing.assert_allclose(found, shift + scale * expected, atol=1e-5 * scale)
    with pytest.raises(InputError, match=r"reach 99%, so there is no 0\.999 quantile"):
        conformal_quantiles(ours, scores, [0.999])


def test_cqr_of_a_far_too_wide_model_is_nested_and_calibrated():
    rng = np.random.default_rng(0)
    size, (held_out, y) = rng.uniform(0.8, 1.2, 4000), rng.exponential(1, (2, 1, 4000))
    ours = predictive(4000, 1, quantiles=(2 * SKEWED[:, None] - 0.7) * size, levels=LEVELS)
    scores = fit_conformal(ours, torch.tensor(held_out))
    assert (conformal_quantiles(ours, scores, list(np.arange(1, 100) / 100)).diff(dim=0) >= 0).all()
    assert metrics_of(ours, y, scores=scores)["calibration_error"] < 0.02 < metrics_of(ours, y)["calibration_error"]


@pytest.mark.parametrize("conformal", [False, True])
def test_a_discrete_target_on_the_end_of_an_interval_is_inside(conformal):
    y = np.tile([0.1, 0.7], 50)[None]
    rounded = y.astype(np.float32).astype(float)  # as standardised targets are
    ours = predictive(100, 1, quantiles=same_for(rounded[0, [0, 0, 0, 0, 1, 1, 1]], 100), levels=LEVELS)
    found = metrics_of(ours, y, scores=fit_conformal(ours, torch.tensor(rounded)) if conformal else None)
    assert found["coverage_50"] == found["coverage_95"] == 1


@pytest.mark.parametrize("factor", [0.1, 1, 3])
@pytest.mark.parametrize("kind", ["quantiles", "weights"])
def test_rescaling_finds_the_factor(kind, factor):
    rng, modes = np.random.default_rng(0), np.array([-3.0, -1, 1, 3])
    if kind == "weights":
        fields = {"mean": same_for(modes, 2000), "aleatoric": 0.01, "weights": [0.25] * 4}
        y = rng.normal(rng.choice(modes, 2000), 0.1)
    else:
        fields, y = {"quantiles": same_for(stats.norm.ppf(LEVELS), 2000), "levels": LEVELS}, rng.normal(size=2000)
        fields["quantiles"][:, :10] = 0  # a few rows that are certain, and wrong
    found = fit_stretch(predictive(2000, 1, **fields), torch.tensor(factor * y)[None])
    assert found.item() == pytest.approx(factor, rel=0.05)


def test_one_tied_row_does_not_decide_the_widening_for_few_rows():
    values = same_for(stats.norm.ppf(LEVELS), 20)
    values[:, 0] = 0
    y = torch.ones(1, 20, dtype=torch.float64)
    assert 1 < cautious_stretch([(predictive(20, 1, quantiles=values, levels=LEVELS), y)], torch.tensor([[20]])) < 2


@pytest.mark.parametrize(
    ("rows", "true_std", "expected"), [(9900, 1.5, 1.5**0.99), (100, 1.5, 1.5**0.5), (9900, 0.5, 1)]
)
def test_intervals_that_cover_too_little_are_widened_as_far_as_the_rows_can_tell(rows, true_std, expected):
    y = true_std * torch.special.ndtri((torch.arange(rows, dtype=torch.float64) + 0.5) / rows)[None]
    standard = Mixture(torch.zeros_like(y)[None], torch.ones_like(y)[None], torch.zeros_like(y)[None])
    assert covering_stretch(standard, y).item() == pytest.approx(expected, rel=0.02)
