"""Distributions under a transform of the target, against scipy, scoringrules and sums over fine grids."""

from dataclasses import replace

import numpy as np
import pytest
import scoringrules
import torch
from scipy import stats

from tests.scoring.predictions import predictive, same_for
from uqjobs.data.transforms import Transform
from uqjobs.scoring.calibration import conformal_pit, conformal_quantiles, fit_conformal
from uqjobs.scoring.transformed import TensorTransform, Transformed

TRANSFORMS = [Transform("log", 0.5, 40.0), Transform("sqrt", 0.5, 40.0), Transform("nonnegative", high=40.0)]
TARGETS = np.array([-3, 0, 0.2, 4, 300.0])
LEVELS = np.arange(1, 20) / 20
LOCS, SCALES, WEIGHTS = np.array([-0.5, 2.0, 4.5]), np.array([1.0, 0.05, 2.5]), np.array([0.3, 0.6, 0.1])
KINDS = {
    "gaussian": {"mean": np.full(5, 1.5), "aleatoric": np.full(5, 0.75), "epistemic": np.full(5, 0.25)},
    "members": {"mean": same_for(LOCS), "aleatoric": same_for(SCALES**2)},
    "modes": {"mean": same_for(LOCS), "aleatoric": same_for(SCALES**2), "weights": WEIGHTS},
    "student": {"mean": same_for(LOCS), "aleatoric": same_for(SCALES**2), "df": same_for([2.1, 4, 30])},
    "quantiles": {"quantiles": same_for(stats.gumbel_r.ppf(LEVELS, 0.7)), "levels": LEVELS},
}
each_transform = pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda transform: transform.name)


def under(transform, base):
    return Transformed(base, TensorTransform(transform.name, *torch.tensor([transform.low, transform.high]).double()))


@each_transform
def test_a_transform_rises_over_all_numbers_and_its_inverse_stops_at_zero(transform):
    y = np.sinh(np.linspace(-9, 9, 2001))
    z = transform.forward(y)
    assert (np.diff(z) > 0).all()
    np.testing.assert_allclose(transform.inverse(z), y.clip(min=0), rtol=1e-12, atol=1e-15)
    rise = (transform.forward(y + 1e-6) - transform.forward(y - 1e-6)) / 2e-6
    np.testing.assert_allclose(transform.slope(z), 1 / rise, rtol=1e-4)


def test_within_its_range_the_log_gives_a_lognormal():
    mu, sigma, y = np.linspace(-1, 2, 5), np.linspace(0.01, 1.2, 5), np.array([0.37, 0.1, 2, 30, 5])
    transform, law = Transform("log", 1e-6, 1e8), stats.lognorm(sigma, scale=np.exp(mu))
    ours, target = under(transform, predictive(mean=transform.forward(np.exp(mu)), aleatoric=sigma**2)), torch.tensor(y)
    np.testing.assert_allclose(ours.log_prob(target), law.logpdf(y), rtol=1e-6)
    np.testing.assert_allclose(ours.cdf(target), law.cdf(y), atol=1e-6)
    np.testing.assert_allclose(ours.quantile(0.025), law.ppf(0.025), rtol=1e-6)
    np.testing.assert_allclose([ours.mean, ours.aleatoric_var], law.stats(), rtol=1e-6)
    np.testing.assert_allclose(ours.crps(target), scoringrules.crps_lognormal(y, mu, sigma), rtol=1e-4)


@each_transform
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_agrees_with_sums_over_a_fine_grid(transform, kind):
    ours, y = under(transform, predictive(**KINDS[kind])), torch.tensor(TARGETS)
    edges = np.unique(np.r_[np.sinh(np.linspace(-10, 14, 20_001)), TARGETS, transform.high])
    grid, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    first = {name: value if name in ("weights", "levels") else value[..., :1] for name, value in KINDS[kind].items()}
    tiled = {name: each.repeat(len(grid), -1) if each.shape[-1] == 1 else each for name, each in first.items()}
    along = under(transform, predictive(len(grid), **tiled))
    cdf, density = along.cdf(torch.tensor(grid)).numpy(), along.log_prob(torch.tensor(grid)).exp().numpy()

    np.testing.assert_allclose(ours.crps(y), np.square(cdf - (grid > TARGETS[:, None])) @ widths, rtol=1e-3)
    assert ours.log_prob(y).isfinite().all() and ours.quantile(1e-6).min() == 0
    below = np.cumsum(density * widths) - density * widths / 2
    np.testing.assert_allclose(below[grid > 0], cdf[grid > 0], atol=2e-3)
    assert np.interp(ours.quantile(0.8)[0], grid, cdf) == pytest.approx(0.8, abs=1e-3)
    if kind != "student":
        above = (1 - cdf) * widths * (grid > 0)
        mean, variance = above[grid < transform.high].sum(), 2 * grid @ above - above.sum() ** 2
        np.testing.assert_allclose([ours.mean[0], ours.spread[0] ** 2], [mean, variance], rtol=2e-3)


@each_transform
def test_the_variance_of_members_means_is_epistemic(transform):
    ours = under(transform, predictive(**KINDS["members"]))
    draws = transform.inverse(stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000)[:, None] * SCALES + LOCS)
    expected = [draws.var(0).mean(), draws.mean(0).var()]
    np.testing.assert_allclose([ours.aleatoric_var[0], ours.epistemic_var[0]], expected, rtol=1e-3)


@each_transform
def test_samples_are_transformed_one_by_one(transform):
    samples = np.random.default_rng(0).normal(1.5, 1.5, (40, 5))
    ours, expected = under(transform, predictive(samples=samples)), transform.inverse(samples)
    crps = scoringrules.crps_ensemble(TARGETS, expected.T, estimator="nrg")
    np.testing.assert_allclose(ours.crps(torch.tensor(TARGETS)), crps, rtol=1e-4)
    np.testing.assert_allclose(
        [ours.mean, ours.spread], [expected.clip(max=transform.high).mean(0), expected.std(0)], rtol=1e-4
    )


@pytest.mark.parametrize("kind", KINDS)
def test_far_from_zero_nonnegative_changes_nothing(kind):
    fields = KINDS[kind] | ({"df": same_for([2.5, 4, 30])} if kind == "student" else {})
    base, y = predictive(**fields).affine(1e9, 1.0), torch.tensor(1e9 + TARGETS)
    ours = under(Transform("nonnegative"), base)
    for name in ("mean", "aleatoric_var", "epistemic_var"):
        torch.testing.assert_close(getattr(ours, name), getattr(base, name), rtol=1e-6, atol=1e-9)
    torch.testing.assert_close(ours.log_prob(y), base.log_prob(y))
    torch.testing.assert_close(ours.crps(y), base.crps(y), rtol=1e-3, atol=0)


def test_a_very_wide_prediction_of_a_large_target_keeps_its_mean():
    ours = under(
        Transform("nonnegative", high=800.0), predictive(mean=np.full(5, 450), aleatoric=np.logspace(0, 12, 5))
    )
    np.testing.assert_allclose(ours.mean, 450)


def test_a_student_t_under_the_log_has_moments_near_its_bulk():
    transform = Transform("log", 0.01, 1000.0)
    fields = {"mean": np.full(3, transform.forward(np.float64(1))), "aleatoric": np.full(3, 0.09)}
    ours = under(transform, predictive(3, **fields, df=np.array([2, 3, 1e6])))
    lognormal = stats.lognorm(0.3)
    np.testing.assert_allclose(ours.mean, lognormal.mean(), rtol=1e-6)
    np.testing.assert_allclose(ours.aleatoric_var, lognormal.var() * np.array([10, 3, 1]), rtol=1e-5)


@each_transform
def test_extreme_predictions_grow_at_most_linearly(transform):
    loc, scale = (each.ravel() for each in np.meshgrid([-1e4, -30, 0, 1, 3, 30, 1e4], np.geomspace(1e-9, 1e5, 15)))
    ours = under(transform, predictive(len(loc), mean=loc, aleatoric=scale**2))
    reach = torch.tensor(transform.slope(np.float64(1e9)) * (loc.clip(min=0) + scale))
    ceiling = torch.tensor(np.maximum(transform.high, 2 * transform.inverse(loc)))
    assert ((ours.mean >= 0) & (ours.mean <= ceiling) & (ours.spread > 0) & (ours.spread <= reach)).all()
    y = torch.tensor(2.0)
    assert (ours.crps(y) <= 1.001 * (2 + reach)).all() and ours.gaussian().log_prob(y).isfinite().all()
    unknown = replace(ours, base=replace(ours.base, loc=ours.base.loc * torch.nan))
    assert unknown.mean.isnan().all() and unknown.crps(y).isnan().all()


@pytest.mark.parametrize("kind", ["mean", "quantiles"])
def test_conformal_intervals_keep_their_coverage_and_stay_above_zero(kind):
    z, transform = np.random.default_rng(0).normal(1, 1, (2, 1, 4000)), TRANSFORMS[0]
    narrow = {
        "mean": {"mean": np.ones(4000), "aleatoric": np.full(4000, 0.1)},
        "quantiles": {"quantiles": same_for(stats.norm.ppf(LEVELS, 1, 0.3), 4000), "levels": LEVELS},
    }
    base = predictive(4000, runs=1, **narrow[kind])
    ours, y = under(transform, base), torch.tensor(transform.inverse(z[1]))
    scores = fit_conformal(base, torch.tensor(z[0]))
    lowest, lower, upper = conformal_quantiles(ours, scores, [0.025, 0.25, 0.75])
    inside = (lower <= y) & (y <= upper)
    assert inside.double().mean().item() == pytest.approx(0.5, abs=0.03) and lowest.min() == 0
    assert (inside == ((conformal_pit(ours, scores, y) - 0.5).abs() <= 0.25)).double().mean() > 0.998
