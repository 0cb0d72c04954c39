"""Defaults give good answers on real and toy data."""

import numpy as np
import pytest

from tests.training.harness import FIVE, METHODS, small, table, train
from uqjobs.store.results import load_predictions
from uqjobs.sweep.load import load_sweep


@pytest.mark.slow
def test_defaults_on_concrete(uci_data, tmp_path):
    sweep = {
        "name": "concrete",
        "seeds": 1,
        "data": {"kind": "uci", "name": "concrete"},
        "methods": dict.fromkeys(FIVE),
    }
    runs = train(sweep, tmp_path)
    assert (runs["status"] == "ok").sum() == 100
    means = runs.groupby("method")[["nll", "rmse"]].mean()
    assert (means["nll"] <= 3.25).all(), means
    assert (means["rmse"] <= 6.2).all(), means


def test_the_cubic_preset_fits_and_knows_where_it_has_no_data(tmp_path):
    runs = train("cubic", tmp_path)
    assert set(runs["method"]) == set(FIVE)
    assert (runs.groupby("method")["nll_in"].median() <= 2.5).all()
    points = load_predictions(tmp_path, runs[runs["method"] == "ensemble"])
    std = np.sqrt(points.groupby("point")["epistemic_var"].median().to_numpy())
    assert min(std[0], std[-1]) > 3 * std[len(std) // 2]


def test_evidential_survives_unscaled_data(tmp_path):
    def unscale(frame):
        frame[["a", "b"]] = frame[["a", "b"]] * 500 + 1200
        frame["y"] = frame["y"] * 10 + 100

    data = table(tmp_path, edit=unscale) | {"standardize": False}
    runs = train(small("evidential", seeds=12, hidden=(64, 64), epochs=10) | {"data": data}, tmp_path / "out")
    assert set(runs["status"]) == {"ok"}
    assert np.isfinite(runs["nll"]).all()


@pytest.mark.parametrize("head", ["gaussian", "constant"])
def test_no_seed_of_vbll_is_stuck_at_its_first_noise_level(head, tmp_path):
    sweep = small({"vbll": {"head": head}}, seeds=30, hidden=(50,), epochs=25)
    runs = train(sweep | {"data": table(tmp_path, rows=900) | {"test": 0.5}}, tmp_path / "out")
    assert runs["nll"].max() < runs["nll"].median() + 0.15
    assert runs["coverage_90"].min() > 0.8


@pytest.mark.parametrize("method", ["bayesian", "vbll"])
def test_weight_decay_does_not_widen_a_posterior(method, tmp_path):
    sweep = small(method, epochs=60, keep="last", weight_decay={"grid": [0.0, 0.01]}) | {"data": table(tmp_path)}
    without, decayed = train(sweep, tmp_path / "out").groupby("train.weight_decay")["epistemic_var"].mean()
    assert decayed < 1.3 * without


@pytest.mark.parametrize(("known_noise", "head"), [(True, "constant"), (False, "gaussian")])
def test_noise_is_learnt_for_each_point_unless_the_data_tells_it(known_noise, head):
    methods = {name: {} for name in METHODS if name != "evidential"}
    methods |= {"spelt-out": {"method": "single", "head": head}}
    settings = {
        each.label: each for each in load_sweep(small(methods, data={"known_noise": known_noise})).sweep.settings
    }
    assert {setting.method.head for setting in settings.values()} == {head}
    assert settings["single"].digest == settings["spelt-out"].digest
