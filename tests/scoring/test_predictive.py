"""Our distributions against scipy, scoringrules and quadrature."""

import numpy as np
import pytest
import scoringrules
import torch
from scipy import integrate, optimize, special, stats

from uqjobs.scoring.densities import log_peak, student_cdf_and_pdf
from uqjobs.scoring.predictive import Mixture
from uqjobs.stacking.rewrites import COMPILED_REWRITES

LEVELS = [0.025, 0.25, 0.5, 0.95]


def random_mixture(components, student, separation=1.0, points=6):
    rng = np.random.default_rng(components)
    loc, scale = separation * rng.normal(size=(components, points)), rng.uniform(0.3, 2, (components, points))
    df = rng.uniform(2.5, 30, (components, points)) if student else None
    laws = stats.t(df, loc, scale) if student else stats.norm(loc, scale)
    fields = loc, 0.75 * scale**2, 0.25 * scale**2, df
    return (
        Mixture(*(None if field is None else torch.tensor(field) for field in fields)),
        laws,
        rng.normal(0, 3, points),
    )


@pytest.mark.parametrize("separation", [1, 10])
@pytest.mark.parametrize("student", [False, True])
@pytest.mark.parametrize("components", [1, 2, 9])
def test_a_mixture_agrees_with_scipy(components, student, separation):
    ours, laws, y = random_mixture(components, student, separation)
    target = torch.tensor(y)
    np.testing.assert_allclose(ours.log_prob(target), special.logsumexp(laws.logpdf(y), 0) - np.log(components))
    np.testing.assert_allclose(ours.cdf(target), laws.cdf(y).mean(0), atol=1e-7)
    np.testing.assert_allclose(ours.aleatoric_var + ours.epistemic_var, laws.var().mean(0) + laws.mean().var(0))
    for level, quantile in zip(LEVELS, ours.quantiles(LEVELS).numpy(), strict=True):
        np.testing.assert_allclose(laws.cdf(quantile).mean(0), level, atol=1e-4 if separation > 1 else 1e-6)

    def squared_gap(distance):
        return laws.cdf(y - distance).mean(0) ** 2 + laws.sf(y + distance).mean(0) ** 2

    by_quadrature = student and components > 1
    tolerance = {1: 1e-5, 10: 1e-3}[separation] if by_quadrature else 1e-6
    np.testing.assert_allclose(ours.crps(target), integrate.quad_vec(squared_gap, 0, np.inf)[0], rtol=tolerance)


def test_crps_agrees_with_scoringrules():
    ours, laws, y = random_mixture(7, student=False)
    np.testing.assert_allclose(ours.crps(torch.tensor(y)), scoringrules.crps_mixnorm(y, laws.mean().T, laws.std().T))
    ours, laws, y = random_mixture(1, student=True)
    np.testing.assert_allclose(ours.crps(torch.tensor(y)), scoringrules.crps_t(y, *laws.args)[0], rtol=1e-6)


@pytest.mark.parametrize(("separation", "tolerance"), [(0.3, 1e-6), (10, 2e-3), (100, 1e-2)])
def test_the_crps_of_many_components_takes_linear_work(separation, tolerance, monkeypatch):
    ours, laws, y = random_mixture(250, student=False, separation=separation, points=20)
    monkeypatch.delattr(Mixture, "_half_mean_distance")  # which takes every pair
    found, expected = ours.crps(torch.tensor(y)), scoringrules.crps_mixnorm(y, laws.mean().T, laws.std().T)
    np.testing.assert_allclose(found, expected, rtol=tolerance)
    assert found.mean().item() == pytest.approx(expected.mean(), rel=tolerance / 10)
    alone = ours.at(torch.tensor([3])).crps(torch.tensor(y[3:4]))
    assert alone.item() == pytest.approx(found[3].item(), rel=1e-12)


def test_the_student_cdf_is_accurate_everywhere():
    z, df = np.meshgrid(np.sinh(np.linspace(-12, 12, 401)), np.geomspace(1, 1e6, 60))
    cdf, pdf = student_cdf_and_pdf(torch.tensor(z), torch.tensor(df), log_peak(torch.tensor(df)).exp())
    np.testing.assert_allclose(cdf, stats.t.cdf(z, df), rtol=0, atol=1e-7)
    np.testing.assert_allclose(pdf, stats.t.pdf(z, df), rtol=1e-7, atol=1e-300)


def test_digamma():
    x = torch.logspace(-3, 6, 500, dtype=torch.float64)
    torch.testing.assert_close(
        COMPILED_REWRITES[torch.ops.aten.digamma.default](x), x.digamma(), rtol=1e-12, atol=1e-10
    )


def test_nll_is_finite_a_hundred_deviations_out():
    ours = Mixture(torch.zeros(3, 1), torch.ones(3, 1), torch.zeros(3, 1))
    assert ours.log_prob(torch.tensor([100.0])).item() == pytest.approx(stats.norm.logpdf(100))


def test_two_degrees_of_freedom_give_finite_scores():
    ours = Mixture(*torch.tensor([0.0, 1, 1, 2], dtype=torch.float64).view(4, 1, 1))
    assert ours.epistemic_var.isfinite().all()
    expected = optimize.brentq(lambda x: stats.t.cdf(x, 2, scale=2**0.5) - 0.975, 0, 100)
    assert ours.quantiles([0.975]).item() == pytest.approx(expected, rel=1e-5)
