"""What a Prediction may hold, and what all kinds of distribution have in common."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scoringrules
import torch
from scipy import integrate, stats

from tests.scoring.predictions import predictive, same_for
from uqjobs import InputError, Prediction

RNG = np.random.default_rng(0)
Y, ONES = RNG.normal(0, 3, 5), np.ones((2, 5))
LOC, SCALE = RNG.normal(0, 2, (2, 3, 5)), RNG.uniform(0.3, 2, (2, 3, 5))  # two members with three modes each
WEIGHTS = RNG.dirichlet(np.ones(3), (2, 5)).swapaxes(1, 2)
KINDS = {
    "components": {"mean": LOC[0], "aleatoric": SCALE[0], "epistemic": 0.1, "df": 5},
    "weights": {"mean": LOC, "aleatoric": SCALE**2, "weights": WEIGHTS},
    "quantiles": {"quantiles": LOC, "levels": [0.1, 0.4, 0.9]},
    "tied": {"quantiles": same_for([0, 0, 0, 2]), "levels": [0.1, 0.4, 0.6, 0.9]},
    "samples": {"samples": LOC},
}


def test_it_is_still_a_tuple_of_four():
    mean, aleatoric, epistemic, df = prediction = Prediction(1, df=4)._replace(epistemic=3)
    assert (mean, aleatoric, epistemic, df) == prediction == (1, None, 3, 4)
    assert prediction._asdict() == {"mean": 1, "aleatoric": None, "epistemic": 3, "df": 4}


def test_weights_are_never_lost_silently():
    prediction = pickle.loads(pickle.dumps(Prediction(1, 2, weights=5)._replace(df=4)))
    assert prediction.given() == {"mean": 1, "aleatoric": 2, "df": 4, "weights": 5}
    with pytest.raises(InputError, match="would lose its `weights`"):
        _, _, _, _ = prediction


def test_fields_may_be_series_reversed_arrays_and_lists_of_rows():
    ours = predictive(quantiles=[pd.Series(Y), Y[::-1] + 20], levels=pd.Index([0.1, 0.9]))
    np.testing.assert_allclose(ours.quantiles([0.1, 0.9]), [Y, Y[::-1] + 20], atol=1e-5)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "needs `mean`, `quantiles` or `samples`"),
        ({"mean": "high"}, "mean must hold numbers"),
        ({"mean": ONES, "aleatoric": np.ones((3, 5))}, r"do not match.*mean is \(2, 5\), aleatoric is \(3, 5\)"),
        ({"mean": ONES, "weights": [0.5, 0.5]}, "with `weights` also needs `aleatoric`"),
        ({"mean": ONES, "aleatoric": 1, "weights": [1.5, -0.5]}, "weights must not be below 0"),
        ({"mean": ONES, "aleatoric": 1, "weights": ONES / 5}, "weights must sum to 1.*0.4"),
        ({"mean": ONES, "aleatoric": 1, "weights": ONES.T / 2}, r"weights must have the shape \(components, rows\)"),
        ({"mean": ONES, "aleatoric": 1, "weights": [0.2, 0.3, 0.5]}, "do not match"),
        ({"mean": Y, "aleatoric": 1, "weights": np.full(5, 0.2)}, "do not match"),
        ({"mean": Y, "levels": [0.1, 0.9]}, "cannot also have `levels`"),
        ({"quantiles": ONES}, "also needs `levels`"),
        ({"quantiles": ONES.T, "levels": [0.1, 0.9]}, r"quantiles must have the shape \(levels, rows\)"),
        ({"quantiles": ONES, "levels": [0.1, 0.5, 0.9]}, "do not match"),
        ({"quantiles": Y, "levels": [0.1, 0.9]}, "do not match"),
        ({"quantiles": Y, "levels": [0.5]}, "two or more rising"),
        ({"quantiles": ONES, "levels": [0.9, 0.1]}, "two or more rising"),
        ({"quantiles": ONES, "levels": [5, 95]}, "between 0 and 1"),
        ({"quantiles": ONES, "levels": [0, 1]}, "between 0 and 1"),
        ({"quantiles": ONES, "levels": [0.1, 0.9], "aleatoric": 1}, "cannot also have `aleatoric`"),
        ({"quantiles": ONES, "levels": [0.1, 0.9], "samples": ONES}, "cannot also have `samples`"),
        ({"samples": ONES, "weights": [0.5, 0.5]}, "cannot also have `weights`"),
        ({"samples": ONES, "mean": ONES}, "do not match"),
        ({"samples": Y}, "two samples or more"),
    ],
)
def test_unsound_predictions_are_refused(fields, message):
    with pytest.raises(InputError, match=message):
        predictive(**fields)


def test_a_weighted_mixture_agrees_with_scoringrules():
    ours, y = predictive(**KINDS["weights"]), torch.tensor(Y)
    flat = [field.reshape(6, 5).T for field in (LOC, SCALE, WEIGHTS / 2)]
    np.testing.assert_allclose(ours.crps(y), scoringrules.crps_mixnorm(Y, *flat))
    np.testing.assert_allclose(-ours.log_prob(y), scoringrules.logs_mixnorm(Y, *flat))
    for level in (0.025, 0.5, 0.9):
        reached = (stats.norm.cdf(ours.quantile(level), LOC, SCALE) * WEIGHTS).sum(1).mean(0)
        np.testing.assert_allclose([reached, ours.cdf(ours.quantile(level))], level, atol=1e-6)


def test_weighted_student_ts_agree_with_quadrature():
    ours, laws = predictive(**KINDS["weights"], df=4), stats.t(4, LOC, SCALE)

    def squared_gap(distance):
        return sum((tail * WEIGHTS).sum(1).mean(0) ** 2 for tail in (laws.cdf(Y - distance), laws.sf(Y + distance)))

    np.testing.assert_allclose(ours.crps(torch.tensor(Y)), integrate.quad_vec(squared_gap, 0, np.inf)[0], rtol=1e-3)


def test_modes_are_noise_and_members_disagree():
    means = (WEIGHTS * LOC).sum(1)
    variances = (WEIGHTS * (SCALE**2 + LOC**2)).sum(1) - means**2
    both = predictive(**KINDS["weights"], epistemic=0.5)
    np.testing.assert_allclose(both.aleatoric_var, variances.mean(0))
    np.testing.assert_allclose(both.epistemic_var, means.var(0) + 0.5)
    one = predictive(**{name: field[0] for name, field in KINDS["weights"].items()})
    np.testing.assert_allclose(one.aleatoric_var, variances[0])
    assert not one.epistemic_var.any()


@pytest.mark.parametrize("kind", KINDS)
def test_affine_changes_the_units(kind):
    standard, y = predictive(runs=1, **KINDS[kind]), torch.tensor(Y)[None]
    ours, target = standard.affine(torch.tensor([[7.0]]), 1e4), 7 + 1e4 * y
    np.testing.assert_allclose(ours.log_prob(target), standard.log_prob(y) - np.log(1e4))
    np.testing.assert_allclose(ours.cdf(target), standard.cdf(y), atol=1e-12)
    np.testing.assert_allclose(ours.crps(target), 1e4 * standard.crps(y))
    np.testing.assert_allclose(ours.quantile(0.02), 7 + 1e4 * standard.quantile(0.02))
    np.testing.assert_allclose(ours.mean, 7 + 1e4 * standard.mean)
    for name in ("aleatoric_var", "epistemic_var"):
        np.testing.assert_allclose(getattr(ours, name), 1e8 * getattr(standard, name))
