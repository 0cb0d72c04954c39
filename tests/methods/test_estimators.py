"""What every built-in estimator must do, and each against an independent reference."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from tests.methods.rows import assert_rows_stand_alone
from tests.methods.test_conformance import law
from tests.training.harness import METHODS, assert_same_metrics, small, table, train
from uqjobs.methods.catalog import CATALOG
from uqjobs.methods.estimator import originals
from uqjobs.store.results import load_predictions
from uqjobs.training.loading import built_in_class

ESTIMATORS = [name for name in CATALOG if name not in METHODS]
QUICK = {"forest": {"trees": 20}, "boosting": {"trees": 20}}
OPTIMUM = norm(scale=0.3).entropy()  # of `table`


def fitted(name, x, y, **settings):
    estimator = built_in_class(name)(CATALOG[name].settings(**settings), 0)
    estimator.fit(x, y)
    return estimator


def smooth(rows, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, 2))
    return x, np.sin(2 * x[:, 0]) + x[:, 1] / 2 + 0.3 * generator.normal(size=rows)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_seed_is_the_same_alone_and_a_prediction_follows_from_its_row(name, tmp_path):
    sweep = small({name: QUICK.get(name)}, seeds=3, refit=True) | {"data": table(tmp_path, 150), "save_models": True}
    together = train(sweep, tmp_path / "together")
    assert_same_metrics(train(sweep | {"seeds": [2]}, tmp_path / "alone"), together)
    assert_rows_stand_alone(tmp_path / "together")


@pytest.mark.parametrize("name", ESTIMATORS)
def test_defaults_cover_a_smooth_table(name, tmp_path):
    sweep = {"seeds": 1, "data": table(tmp_path, rows=1600) | {"test": 0.5}, "methods": [name]}
    (run,) = train(sweep, tmp_path / "out").itertuples()
    assert 0.88 <= run.coverage_95 <= 0.99
    assert (load_predictions(tmp_path / "out")["epistemic_var"] > 0).all()
    assert name == "linear" or run.nll < OPTIMUM + {"gp": 0.1, "boosting": 0.2, "forest": 0.4}[name]


@pytest.mark.parametrize(("name", "gap"), [("forest", 0.4), ("boosting", 0.15)])
def test_trees_learn_noise_that_varies(name, gap, tmp_path):
    def redraw(frame):
        frame["y"] = np.random.default_rng(0).normal(*law(frame))

    data = table(tmp_path, rows=3000, edit=redraw) | {"test": 0.4}
    (run,) = train({"seeds": 1, "data": data, "methods": [name]}, tmp_path / "out").itertuples()
    points = load_predictions(tmp_path / "out")
    tested = pd.read_csv(data["path"]).iloc[points["point"]]
    assert np.corrcoef(np.log(points["q950"] - points["q050"]), tested["a"])[0, 1] > 0.7
    assert run.nll + norm.logpdf(tested["y"], *law(tested)).mean() < gap


def test_linear_is_the_posterior_of_a_linear_model_with_a_free_intercept():
    (x, y), new = smooth(40), smooth(9, seed=1)[0]
    linear = fitted("linear", x + 3, y)
    noise, ones = 1 / linear.ridge.alpha_, lambda rows: np.column_stack([rows + 3, np.ones(len(rows))])
    covariance = np.linalg.inv(ones(x).T @ ones(x) / noise + np.diag([linear.ridge.lambda_] * 2 + [0]))
    found = linear.predict(new + 3)
    np.testing.assert_allclose(found.mean, ones(new) @ covariance @ ones(x).T @ y / noise)
    np.testing.assert_allclose(found.epistemic, np.diag(ones(new) @ covariance @ ones(new).T))


@pytest.mark.parametrize(("kernel", "nu"), [("matern52", 2.5), ("matern32", 1.5), ("rbf", np.inf)])
def test_gp_agrees_with_scikit_learn_which_finds_its_own_hyperparameters(kernel, nu):
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import Matern, WhiteKernel

    (x, y), new = smooth(120), smooth(30, seed=1)[0]
    reference = GaussianProcessRegressor(1.0 * Matern([1.0, 1.0], nu=nu) + WhiteKernel(0.1), normalize_y=True)
    mean, std = reference.fit(x, 50 * y).predict(new, return_std=True)
    found = fitted("gp", x, 50 * y, kernel=kernel, feature_cost=0).predict(new)
    np.testing.assert_allclose(found.mean, mean, atol=0.01 * std.min())
    np.testing.assert_allclose((found.aleatoric + found.epistemic).sqrt(), std, rtol=0.01)


def test_idle_features_do_not_make_the_gp_overconfident():
    x, y = smooth(1060)
    x = np.column_stack([x, np.random.default_rng(1).normal(size=(1060, 18))])
    found = fitted("gp", x[:60], y[:60]).predict(x[60:])
    assert np.mean((y[60:] - found.mean.numpy()) ** 2 < 1.96**2 * (found.aleatoric + found.epistemic).numpy()) > 0.88


def test_the_sparse_gp_nears_the_exact_posterior_of_all_rows():
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF

    (x, y), new = smooth(700), smooth(30, seed=1)[0]
    gp = fitted("gp", x, y, kernel="rbf", points=150)
    assert len(gp.points) == 150
    kernel, noise = gp.prior.kernel, gp.prior.likelihood.noise.item()
    scales = kernel.base_kernel.lengthscale.numpy()[0] * x.std(0)
    exact = GaussianProcessRegressor(kernel.outputscale.item() * RBF(scales), alpha=noise, optimizer=None)
    mean, std = exact.set_params(normalize_y=True).fit(x, y).predict(new, return_std=True)
    found = gp.predict(new)
    np.testing.assert_allclose(found.mean, mean, atol=1e-3)
    np.testing.assert_allclose(found.epistemic.sqrt(), std, rtol=1e-2)


def test_forest_has_the_quantiles_of_meinshausens_weights():
    from sklearn.ensemble import RandomForestRegressor

    (x, y), new = smooth(200), smooth(20, seed=1)[0]
    found = fitted("forest", x, y, trees=600, min_leaf=10).predict(new)
    plain = RandomForestRegressor(600, min_samples_leaf=10, max_features=0.5, random_state=0).fit(x, y)
    np.testing.assert_allclose(found.mean, plain.predict(new))
    together = plain.apply(new)[:, None] == plain.apply(x)
    together = together * np.column_stack([np.bincount(rows, minlength=200) for rows in plain.estimators_samples_])
    weights = (together / together.sum(1, keepdims=True)).mean(2)
    for level, quantiles in zip(found.levels, found.quantiles, strict=True):
        error = 4.5 * np.sqrt(level * (1 - level) / 600)  # each leaf keeps one target, drawn at random
        assert ((weights * (y < quantiles[:, None])).sum(1) < level + error).all()
        assert ((weights * (y <= quantiles[:, None])).sum(1) > level - error).all()


def test_boosting_has_the_mean_of_catboost_used_directly_and_the_noise_of_its_errors():
    from catboost import CatBoostRegressor

    (x, y), (new, truth) = smooth(600), smooth(1000, seed=1)
    plain = CatBoostRegressor(200, thread_count=1, allow_writing_files=False, verbose=False).fit(x, y).predict(new)
    found = fitted("boosting", x, y).predict(new)
    assert np.mean((found.mean - plain) ** 2) < 0.1**2
    assert np.mean(found.aleatoric + found.epistemic) == pytest.approx(np.mean((truth - found.mean) ** 2), rel=0.2)


@pytest.mark.parametrize("name", ["gp", "boosting"])
def test_copies_of_rows_do_not_pass_for_an_absence_of_noise(name):
    x, y = smooth(150)
    found = fitted(name, np.repeat(x, 3, 0), np.repeat(y, 3)).predict(x)
    assert 0.25 < found.aleatoric.mean() ** 0.5 < 0.55


def test_equal_rows_among_few_values_are_not_copies():
    x, y = np.random.default_rng(0).integers(3, size=(2, 100)).astype(float)
    assert list(originals(x[:, None], y)) == list(range(100))
