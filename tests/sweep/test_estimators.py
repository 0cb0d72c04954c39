"""How a sweep names estimators, and what their ids hold."""

from importlib import metadata

import pytest

from uqjobs.errors import InputError
from uqjobs.sweep import identity
from uqjobs.sweep.load import load_sweep
from uqjobs.sweep.manifest import sweep_from_json, sweep_to_json

METHODS = {"gp": {}, "svr": {"estimator": "sklearn.svm:SVR", "C": {"grid": [1, 10]}, "passes": 3}}


def settings(methods=METHODS, **sections):
    return load_sweep({"data": {"kind": "cubic"}, "methods": methods} | sections).sweep.settings


def digests(*arguments, **sections):
    return [setting.digest for setting in settings(*arguments, **sections)]


def test_of_model_and_train_only_refit_counts():
    model = {"grid": [{"hidden": [4]}, {"factory": "absent.py:make"}]}
    train = {"lr": {"loguniform": [0.01, 0.1]}, "epochs": {"grid": [1, 2]}, "patience": 3}
    searched = settings(model=model, train=train, samples=5)
    assert [setting.digest for setting in searched] == digests()
    assert [setting.axes for setting in searched] == [{}, {"C": 1}, {"C": 10}]
    both = digests(train={"refit": {"grid": [False, True]}})
    assert (len(set(both)), both[::2]) == (6, digests())


def test_a_grid_of_methods_may_have_both_kinds():
    found = settings({"any": {"method": {"grid": ["gp", "single", "linear"]}}}, train={"lr": {"grid": [0.1, 0.2]}})
    assert sorted(setting.axes["method"] for setting in found) == ["gp", "linear", "single", "single"]


def test_a_librarys_version_counts_for_those_that_use_it(tmp_path, monkeypatch, request):
    (tmp_path / "own.py").write_text("import catboost\nimport numpy\nclass Own: pass")
    methods = {"boosting": {}, "linear": {}, "single": {}, "own": {"estimator": f"{tmp_path}/own.py:Own"}}
    methods |= {"named": {"estimator": "catboost:CatBoostRegressor"}}
    before, version = digests(methods), metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "99" if name in ("catboost", "numpy") else version(name))
    identity._version.cache_clear()
    request.addfinalizer(identity._version.cache_clear)
    changed = [label for label, old, new in zip(methods, before, digests(methods), strict=True) if old != new]
    assert changed == ["boosting", "own", "named"]


def test_the_manifest_keeps_them():
    sweep = load_sweep({"data": {"kind": "cubic"}, "methods": METHODS}).sweep
    again = sweep_from_json(sweep_to_json(sweep)).settings
    assert [(each.is_estimator, each.method) for each in again] == [(True, each.method) for each in sweep.settings]
    assert (again[1].config["model"], again[1].config["train"]) == ({}, {"refit": False})


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"method": "gp", "train": {"lr": 0.1}}, "methods.x.train.lr: an estimator has no `train.lr`"),
        ({"method": "gp", "model": {"hidden": [3]}}, "methods.x.model.hidden: an estimator has no"),
        ({"estimator": "sklearn.svm:SVR", "random_state": 0}, "methods.x.random_state: every seed"),
        ({"estimator": "sklearn.svm:SVR", "method": "gp"}, "not both"),
        ({"estimator": "sklearn.svm.SVR"}, "methods.x.estimator: .* package.module:name"),
        ({"estimator": "absent:Regressor"}, "There is no module 'absent'"),
    ],
)
def test_bad_entries(entry, message):
    with pytest.raises(InputError, match=message):
        settings({"x": entry})
