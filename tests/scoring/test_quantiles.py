"""Quantiles and samples against scipy, scoringrules and quadrature."""

import numpy as np
import pytest
import scoringrules
import torch
from scipy import integrate, optimize, stats

from tests.scoring.predictions import predictive, same_for

PERCENTS = np.arange(1, 100) / 100
Y = np.array([-2.0, 0.1, 0.9, 1.7, 4.0])


@pytest.mark.parametrize("levels", [[0.1, 0.9], [0.05, 0.5, 0.95], PERCENTS], ids=len)
def test_a_gaussians_quantiles_give_that_gaussian(levels):
    law, y = stats.norm(1, 1.5), torch.tensor(Y)
    ours = predictive(quantiles=same_for(law.ppf(levels)), levels=levels)
    np.testing.assert_allclose(ours.log_prob(y), law.logpdf(Y), rtol=1e-5)
    np.testing.assert_allclose(ours.cdf(y), law.cdf(Y), atol=1e-5)
    np.testing.assert_allclose(ours.crps(y), scoringrules.crps_normal(Y, 1, 1.5), rtol=1e-5)
    np.testing.assert_allclose(ours.quantiles([0.001, 0.3, 0.975])[:, 0], law.ppf([0.001, 0.3, 0.975]), atol=1e-5)
    np.testing.assert_allclose([ours.mean[0], ours.aleatoric_var[0], ours.epistemic_var[0]], [1, 2.25, 0], rtol=1e-5)


def test_skewed_quantiles_agree_with_scoringrules():
    levels, law, y = (np.arange(400) + 0.5) / 400, stats.gamma(2), np.array([0.2, 0.9, 1.7, 3.0, 6.0])
    values = same_for(law.ppf(levels))
    ours = predictive(quantiles=values, levels=levels)
    np.testing.assert_allclose(ours.crps(torch.tensor(y)), scoringrules.crps_quantile(y, values.T, levels), rtol=1e-3)
    np.testing.assert_allclose([ours.mean[0], ours.aleatoric_var[0]], [2, 2], rtol=5e-3)
    y = law.ppf((np.arange(2000) + 0.5) / 2000)
    ours = predictive(len(y), quantiles=same_for(law.ppf(levels), len(y)), levels=levels)
    nll = -ours.log_prob(torch.tensor(y)).mean().item()
    assert nll == pytest.approx(scoringrules.logs_gamma(y, 2, 1).mean(), abs=5e-3)


@pytest.mark.parametrize(
    "values", [[-1, 0, 0.2, 1, 3], [1, -1, 0.2, 3, 0], [0, 0, 0, 1, 3], [-1, 1, 1, 1, 2], [-1, -1, 0, 1, 1]], ids=str
)
def test_crossed_and_tied_quantiles_make_a_distribution(values):
    levels, grid = [0.05, 0.25, 0.5, 0.75, 0.95], np.linspace(-15, 20, 70_001)
    ours = predictive(len(grid), quantiles=same_for(values, len(grid)), levels=levels)
    np.testing.assert_allclose(ours.quantiles(levels)[:, 0], sorted(values), atol=1e-5)
    density, cdf = ours.log_prob(torch.tensor(grid)).exp().numpy(), ours.cdf(torch.tensor(grid)).numpy()
    assert integrate.trapezoid(density, grid) == pytest.approx(1, abs=1e-3)
    assert density.max() < 2
    mean = (grid[1:] * np.diff(cdf)).sum()
    variance = ((grid[1:] - mean) ** 2 * np.diff(cdf)).sum()
    crps = integrate.trapezoid((cdf - (grid >= 0.5)) ** 2, grid)
    found = ours.mean[0], ours.aleatoric_var[0], ours.crps(torch.tensor(0.5))[0]
    np.testing.assert_allclose(found, [mean, variance, crps], atol=1e-3)


@pytest.mark.parametrize(
    "fields", [{"quantiles": np.ones((3, 5)), "levels": [0.1, 0.5, 0.9]}, {"samples": np.ones((9, 5))}]
)
def test_a_certain_prediction_that_misses_has_a_moderate_nll(fields):
    ours, y = predictive(**fields), torch.tensor(Y)
    np.testing.assert_allclose(ours.log_prob(y), np.log(1e-6) + stats.norm.logpdf(Y, 1))
    np.testing.assert_allclose(ours.crps(y), abs(Y - 1), atol=1e-3)
    assert ours.gaussian().log_prob(y).isfinite().all()


@pytest.mark.parametrize("levels", [[0.05, 0.5, 0.95], PERCENTS], ids=len)
@pytest.mark.parametrize("apart", [0, 0.3, 5])
def test_members_quantiles_are_mixed_as_distributions(levels, apart):
    laws = stats.norm(apart * np.array([[-1], [0.2], [1]]), 1 + apart * np.array([[0], [0.2], [0.1]]))
    ours = predictive(quantiles=same_for(laws.ppf(levels)), levels=levels)
    exact = [optimize.brentq(lambda x, p=level: laws.cdf(x).mean() - p, -50, 50) for level in levels]
    np.testing.assert_allclose(ours.quantiles(levels)[:, 0], exact, atol=0.04 if apart else 1e-5)
    found = ours.aleatoric_var[0], ours.epistemic_var[0]
    np.testing.assert_allclose(found, [laws.var().mean(), laws.mean().var()], atol=1e-4)


def test_samples_agree_with_scoringrules():
    samples, y = np.random.default_rng(0).standard_t(4, (200, 5)) * 2, torch.tensor(Y)
    ours = predictive(samples=samples)
    np.testing.assert_allclose(ours.crps(y), scoringrules.crps_ensemble(Y, samples.T, estimator="nrg"), rtol=1e-5)
    np.testing.assert_allclose(-ours.log_prob(y), scoringrules.logs_ensemble(Y, samples.T), rtol=1e-4)
    np.testing.assert_allclose(ours.quantile(0.05), np.quantile(samples, 0.05, 0, method="weibull"), atol=2e-3)
    np.testing.assert_allclose(ours.cdf(y), (samples < Y).mean(0), atol=1 / 200)
    np.testing.assert_allclose(ours.mean, samples.mean(0))
    np.testing.assert_allclose(ours.aleatoric_var, samples.var(0))


@pytest.mark.parametrize("apart", [0, 2])
def test_only_what_members_samples_differ_by_beyond_chance_is_epistemic(apart):
    samples = np.random.default_rng(0).normal(apart * np.array([-1, 1, -1, 1])[:, None, None], 1, (4, 10, 4000))
    ours = predictive(4000, samples=samples)
    assert ours.epistemic_var.mean().item() == pytest.approx(apart**2, abs=0.035)  # chance alone would add 0.075
    np.testing.assert_allclose(ours.aleatoric_var + ours.epistemic_var, samples.var((0, 1)))


def test_a_told_mean_and_epistemic_variance_describe_the_quantiles():
    ours = predictive(quantiles=same_for(stats.norm.ppf([0.1, 0.9])), levels=[0.1, 0.9], mean=Y, epistemic=Y**2)
    np.testing.assert_allclose(ours.mean, Y)
    np.testing.assert_allclose(ours.epistemic_var, np.minimum(Y**2, 1), atol=1e-5)
    np.testing.assert_allclose(ours.spread, 1, atol=1e-5)


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["quantiles", "samples"])
def test_a_value_that_is_not_finite_spoils_its_row_alone(name, bad, members):
    values = same_for([[-1, 0, 1]] * members)
    values[0, 1, 2] = bad
    ours = predictive(**{name: values}, levels=[0.1, 0.5, 0.9] if name == "quantiles" else None, mean=Y)
    for found in (ours.mean, ours.log_prob(torch.tensor(Y))):
        assert found.isfinite().tolist() == [True, True, False, True, True]


@pytest.mark.parametrize("more", [{}, {"levels": PERCENTS}], ids=["samples", "quantiles"])
def test_whole_targets_score_as_real_ones(more):
    ours = predictive(**{"quantiles" if more else "samples": same_for(stats.norm.ppf(PERCENTS))}, **more)
    y = torch.arange(-2, 3)
    for score in (ours.log_prob, ours.cdf, ours.crps):
        torch.testing.assert_close(score(y), score(y.double()))
