"""The estimator trainer, with users' classes and libraries' regressors."""

import pickle
import shutil
import sys
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest

import uqjobs
from tests.training.harness import assert_same_metrics, prepare, small, stop_after, table, train
from uqjobs.data.stored import load_problem
from uqjobs.errors import InputError
from uqjobs.launch.local.messages import Failed
from uqjobs.store.models import SavedRun
from uqjobs.sweep.manifest import read_manifest
from uqjobs.training.code_checks import check_own_code
from uqjobs.training.rescoring import score_again
from uqjobs.training.trainers import train_runs

CODE = """
import numpy as np
from scipy.stats import norm
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import helper
from uqjobs import Prediction


class Line:
    def __init__(self, form="mean"):
        self.form = form

    def fit(self, x, y):
        self.slopes = np.linalg.lstsq(x, y)[0]
        x[:], y[:] = 0, 0

    def predict(self, x):
        mean, levels = x @ self.slopes, np.linspace(0.01, 0.99, 99)
        return {
            "mean": mean,
            "column": mean[:, None],
            "pair": (mean, np.full(len(x), 0.7)),
            "gaussian": Prediction(mean, 0.4, 0.09),
            "weights": Prediction(np.stack([mean, mean + 9]), 0.49, weights=[1.0, 0.0]),
            "quantiles": Prediction(quantiles=mean + 0.7 * norm.ppf(levels)[:, None], levels=levels),
            "samples": Prediction(samples=np.random.normal(mean, 0.7, size=(2000, len(x)))),
            "wide": np.stack([mean, mean], 1),
            "negative": Prediction(mean, -1.0),
            "nan": mean * np.nan,
        }[self.form]


class Counting:
    # It predicts how many rows it was given.
    def fit(self, x, y):
        self.rows = len(y)

    def predict(self, x):
        return np.full(len(x), self.rows), np.ones(len(x))


class Stopping(Counting):
    def fit(self, x, y, eval_set):
        self.rows = len(y) + 1000 * len(eval_set[0][1])


class Refitting(Stopping):
    def refit(self, x, y):
        self.rows += 0.5


class Drawing(Line):
    def fit(self, x, y):
        self.slopes = np.random.normal(size=x.shape[1])


class Growing(Line):
    def predict(self, x):
        return Prediction(np.tile(x @ self.slopes, (np.random.randint(1, 50), 1)), 0.5)


class Failing(Line):
    seen = set()

    def fit(self, x, y):
        self.seen.add(np.random.random())
        assert len(self.seen) < 3, "a third"
        super().fit(x, y)


def trees():
    return make_pipeline(FunctionTransformer(lambda x: helper.twice(x)), ExtraTreesRegressor(5, random_state=0))


def ridge():
    return make_pipeline(FunctionTransformer(), BayesianRidge())
"""


@pytest.fixture
def sweep(tmp_path):
    (tmp_path / "own.py").write_text(CODE)
    (tmp_path / "helper.py").write_text("def twice(x):\n    return 2 * x\n")
    data = table(tmp_path, rows=200) | {"validation": 0.25}

    def naming(name, seeds=1, **keys):
        estimator = name if ":" in name else f"{tmp_path}/own.py:{name}"
        return {"seeds": seeds, "data": data, "methods": {"own": {"estimator": estimator, **keys}}}

    return naming


def test_each_form_of_prediction_is_scored_as_what_it_is(sweep, tmp_path):
    forms = ["mean", "column", "pair", "gaussian", "weights", "quantiles", "samples", "nan"]
    runs = train(sweep("Line", form={"grid": forms}), tmp_path / "out").set_index("form")
    for form, tolerance in (("gaussian", 1e-9), ("weights", 1e-6), ("quantiles", 1e-4), ("samples", 0.05)):
        assert runs.loc[form, "nll"] == pytest.approx(runs.loc["pair", "nll"], abs=tolerance)
    assert runs.loc["column", "nll"] == runs.loc["mean", "nll"]
    assert runs.loc["mean", "noise_std"] == pytest.approx(runs.loc["mean", "val_rmse"])
    assert runs.loc["gaussian", "epistemic_var"] / runs.loc["pair", "aleatoric_var"] == pytest.approx(0.09 / 0.49)
    assert list(runs.index[runs["status"] == "diverged"]) == ["nan"]
    assert (set(runs["device"]), set(runs["path"]), runs["best_epoch"].count()) == ({"cpu"}, {"fit"}, 0)


@pytest.mark.parametrize("name", ["sklearn.linear_model:BayesianRidge", "ridge"])
def test_a_regressor_gives_what_it_would_on_the_same_rows_by_hand(name, sweep, tmp_path):
    from sklearn.linear_model import BayesianRidge

    folder, (group,) = prepare(sweep(name), tmp_path / "out")
    assert train_runs(folder, group.runs, device="cpu", compiled=False)
    problem, points = load_problem(folder.data, group.runs[0].setting.data, 0, 0), uqjobs.load_predictions(folder.root)
    mean, std = BayesianRidge().fit(problem.train.x, problem.train.y).predict(problem.test.x, return_std=True)
    np.testing.assert_allclose(points["mean"], mean, atol=1e-4)
    np.testing.assert_allclose(points["aleatoric_var"], std**2, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("Drawing", {}),
        ("trees", {}),
        ("sklearn.ensemble:RandomForestRegressor", {"n_estimators": 3}),
        ("sklearn.ensemble:HistGradientBoostingRegressor", {"max_features": 0.5, "max_iter": 5}),
        ("sklearn.ensemble:HistGradientBoostingRegressor", {"max_features": 0.5, "early_stopping": True}),
        ("catboost:CatBoostRegressor", {"iterations": 5}),
    ],
)
def test_seeds_differ_and_each_is_the_same_alone(name, keys, sweep, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    together = train(sweep(name, seeds=3, **keys), tmp_path / "together")
    assert together["rmse"].nunique() == 3
    assert_same_metrics(train(sweep(name, seeds=[2], **keys), tmp_path / "alone"), together)
    assert (capfd.readouterr().out, list(tmp_path.glob("catboost*"))) == ("", [])


def test_mixtures_may_differ_in_size_between_runs(sweep, tmp_path):
    assert set(train(sweep("Growing", seeds=4), tmp_path / "out")["status"]) == {"ok"}


@pytest.mark.parametrize(
    ("name", "refit", "expected"),
    [("Counting", False, 135), ("Counting", True, 180), ("Stopping", True, 45_135), ("Refitting", True, 45_135.5)],
)
def test_which_rows_it_is_given(name, refit, expected, sweep, tmp_path):
    written = sweep(name) | {"train": {"refit": refit}}
    train(written, tmp_path / "out", "data.standardize=false")
    assert set(uqjobs.load_predictions(tmp_path / "out")["mean"]) == {expected}


def test_a_saved_estimator_predicts_from_a_moved_folder_and_nothing_else_unpickles(sweep, tmp_path, monkeypatch):
    written = sweep("trees", seeds=2, calibrate="rescale") | {"save_models": True}
    runs = train(written, tmp_path / "out")
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    for name in [name for name in sys.modules if name.startswith("_uqjobs_own_")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr("sys.meta_path", [each for each in sys.meta_path if not hasattr(each, "frozen")])
    points = uqjobs.load_predictions(moved, runs[runs["seed"] == 1])
    found = uqjobs.predict(moved, pd.read_csv(written["data"]["path"]).iloc[points["point"]], seed=1)
    np.testing.assert_allclose(found["mean"], points["mean"])
    np.testing.assert_allclose(found["std"] ** 2, points["aleatoric_var"])

    def refuse(*_):
        raise pickle.UnpicklingError("it was tried")

    monkeypatch.setattr(pickle, "loads", refuse)
    with pytest.raises(InputError, match=r"cannot be loaded .*it was tried"):
        uqjobs.predict(moved, written["data"]["path"])
    assert uqjobs.status(moved).ok == 2
    page = uqjobs.report(moved).path.read_text()
    assert "own.py:trees (calibrate = rescale)" in page
    assert f"scikit-learn {version('scikit-learn')}" in page
    assert "Networks were trained" not in page
    assert "Learning curves" not in page


def test_a_saved_estimator_is_given_back_and_scored_again_without_a_fit(sweep, tmp_path):
    written = sweep("Growing", seeds=2) | {"save_models": True, "train": {"refit": True}}
    written["data"] = written["data"] | {"calibration": 0.2}
    train(written, tmp_path / "out")
    assert uqjobs.load_model(tmp_path / "out").estimator.slopes.shape == (2,)
    before = uqjobs.load_runs(tmp_path / "out")
    folder, (group,) = prepare(written, tmp_path / "out", "methods.own.calibrate=rescale")
    saved = {run.run_id: SavedRun(*before.loc[run.seed, ["attempt", "run_id"]]) for run in group.runs}
    assert len(score_again(folder, group.runs, saved)) == 2
    fresh = train(written, tmp_path / "fresh", "methods.own.calibrate=rescale")
    assert_same_metrics(uqjobs.load_runs(folder.root), fresh)


def test_runs_are_kept_when_a_later_one_fails_or_is_stopped(sweep, tmp_path):
    folder, (group,) = prepare(sweep("Failing", seeds=4), tmp_path / "out")
    assert not train_runs(folder, group.runs, device="cpu", compiled=False, should_stop=stop_after(1))
    assert len(uqjobs.load_runs(folder.root)) == 1
    with pytest.raises(AssertionError) as raised:
        train_runs(folder, group.runs[1:], device="cpu", compiled=False)
    assert list(uqjobs.load_runs(folder.root)["seed"]) == [0, 1]
    assert "own.py, line 71: assert len(self.seen) < 3" in Failed.by(raised.value).failure.message


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        (
            "sklearn.svm:SVR",
            {"gama": 1},
            "methods.own: `gama`: sklearn.svm:SVR has no such setting. Did you mean 'gamma'",
        ),
        ("sklearn.svm:SVM", {}, "does not define 'SVM'. Did you mean"),
        ("sklearn.preprocessing:StandardScaler", {}, "needs `fit(x, y)` and `predict(x)`"),
    ],
)
def test_a_wrong_name_or_key_is_found_before_any_fit(name, keys, message, sweep, tmp_path):
    folder, _ = prepare(sweep(name, **keys), tmp_path / "out")
    with pytest.raises(InputError) as raised:
        check_own_code(folder, read_manifest(folder))
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("form", "overrides", "message"),
    [
        ("wide", [], r"must give a mean for each row.*own.py, line"),
        ("negative", [], r"aleatoric must not be below 0.*own.py, line"),
        ("mean", ["data.validation=0"], "needs validation rows"),
    ],
)
def test_a_prediction_that_cannot_be_scored_says_why(form, overrides, message, sweep, tmp_path):
    with pytest.raises(InputError, match=message):
        train(sweep("Line", form=form), tmp_path / "out", *overrides)


def test_a_mean_alone_takes_the_noise_that_the_data_tells(tmp_path):
    methods = {"own": {"estimator": "sklearn.linear_model:Ridge"}}
    runs = train(small(methods, data={"known_noise": True}), tmp_path / "out")
    np.testing.assert_allclose(runs["noise_std"], 3**0.5)
