"""Mixtures, quantiles and samples, from a sweep to its scores and its saved models."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import uqjobs
from tests.training.harness import SOAK, assert_same_metrics, prepare, small, table, train
from uqjobs.sweep.manifest import read_manifest
from uqjobs.training.code_checks import check_own_code

OWN = """
import torch
from torch.distributions import Normal
from uqjobs import Method, Prediction

class Modes(Method):
    def build(self, network): return network(6)
    def predict(self, model, x):
        logits, means, scales = model(x).T.split(2)
        return Prediction(means + torch.tensor([[-1.0], [1.0]]), scales.exp(), weights=logits.softmax(0))
    def loss(self, model, batch):
        found = self.predict(model, batch.x)
        densities = Normal(found.mean, found.aleatoric.sqrt(), validate_args=False).log_prob(batch.y)
        return -(densities + found.weights.log()).logsumexp(0).mean()

class Pinball(Method):
    members: int = 2
    def build(self, network): return network(3)
    def predict(self, model, x): return Prediction(quantiles=model(x).T, levels=[0.05, 0.5, 0.95])
    def loss(self, model, batch):
        error, levels = batch.y - model(batch.x).T, torch.tensor([[0.05], [0.5], [0.95]])
        return torch.maximum(levels * error, (levels - 1) * error).mean()

class Draws(Method):
    passes: int = 200
    each: int = 1
    def build(self, network): return network(1)
    def loss(self, model, batch): return (model(batch.x)[:, 0] - batch.y).square().mean()
    def predict(self, model, x): return Prediction(samples=model(x)[:, 0] + 0.5 * torch.randn(self.each, len(x)))
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return lambda name, **settings: {"method": f"{tmp_path / 'own.py'}:{name}", **settings}


def checked_and_trained(sweep, root):
    folder, _ = prepare(sweep, root)
    check_own_code(folder, read_manifest(folder))
    runs = train(sweep, root)
    assert set(zip(runs["status"], runs["path"], strict=True)) == {("ok", "eager")}
    return runs.set_index("method", drop=False)


def test_a_mixture_comes_close_to_the_true_nll_of_two_unequal_modes(own, tmp_path):
    def redraw(frame):
        rng = np.random.default_rng(0)
        frame["y"] = rng.normal(rng.choice([2, -2], len(frame), p=[0.9, 0.1]), 0.2)

    methods = {name: {"head": "mixture"} for name in ("single", "batchensemble", "bayesian")} | {"own": own("Modes")}
    methods["bayesian"]["passes"] = 5
    data = table(tmp_path, rows=2000, edit=redraw) | {"test": 0.3}
    sweep = small(methods, seeds=1, epochs=40, lr=0.01) | {"data": data}
    runs = checked_and_trained(sweep, tmp_path / "out")
    y = uqjobs.load_predictions(tmp_path / "out", runs.loc[["own"]])["y"]
    true_nll = -np.log(0.9 * norm.pdf(y, 2, 0.2) + 0.1 * norm.pdf(y, -2, 0.2)).mean()
    np.testing.assert_allclose(runs["nll"], true_nll, atol=0.1)
    np.testing.assert_allclose(runs["aleatoric_var"], 1.48, rtol=0.25)
    assert list(runs.loc[["own", "single"], "epistemic_var"]) == [0, 0]
    assert (runs["epistemic_var"] < 0.05).all()


def test_cqr_intervals_follow_skewed_noise(tmp_path):
    def redraw(frame):
        frame["y"] = frame["a"] + np.random.default_rng(0).exponential(size=len(frame))

    methods = {"batchensemble": {"head": "quantile", "calibrate": "conformal"}}
    data = table(tmp_path, rows=3000, edit=redraw) | {"test": 0.3}
    (run,) = train(small(methods, seeds=1, epochs=30, lr=0.01) | {"data": data}, tmp_path / "out").itertuples()
    points = uqjobs.load_predictions(tmp_path / "out").mean(numeric_only=True)
    assert run.coverage_90 == pytest.approx(0.9, abs=0.04)
    assert [points["q500"] - points["q050"], points["q950"] - points["q500"]] == pytest.approx([0.64, 2.30], abs=0.25)


@pytest.mark.parametrize(("passes", "each"), [(400, 1), (4, 100)])
def test_the_samples_of_all_passes_are_pooled_as_noise(passes, each, own, tmp_path):
    sweep = small({"own": own("Draws", passes=passes, each=each)}, seeds=1, epochs=2) | {"data": table(tmp_path)}
    (run,) = checked_and_trained(sweep, tmp_path / "out").itertuples()
    noise = 0.25 * pd.read_csv(sweep["data"]["path"])["y"].var()
    assert run.aleatoric_var == pytest.approx(noise, rel=0.25)
    assert run.epistemic_var < 0.03 * noise


def test_one_sample_a_pass_is_evaluated_about_as_it_is_scored(own, tmp_path):
    sweep = small({"own": own("Draws")}, seeds=8, epochs=10, evaluations=2) | {"data": table(tmp_path)}
    runs = train(sweep, tmp_path / "out").set_index("run_id")
    best = uqjobs.load_curves(tmp_path / "out").groupby("run_id")["val_nll"].min()
    assert (best - runs["val_nll"]).abs().max() < 0.3


@pytest.mark.parametrize("kind", ["mixture", "quantile", "Pinball", "Draws"])
def test_a_saved_model_predicts_what_was_scored_under_every_calibration(kind, own, tmp_path):
    """There are few validation rows, so each distribution is widened too."""
    method = {"method": "ensemble", "members": 2, "head": kind} if kind.islower() else own(kind)
    method |= {"passes": 2, "each": 20} if kind == "Draws" else {}
    methods = {name: method | {"calibrate": name} for name in ("none", "rescale", "conformal")}
    if kind.islower():
        methods["gaussian"] = method | {"predictive": "gaussian"}
    data = table(tmp_path, rows=160)
    runs = checked_and_trained(
        small(methods, seeds=1, epochs=3) | {"data": data, "save_models": True}, tmp_path / "out"
    )
    assert runs["width_90"].nunique() == len(methods)
    for name in methods:
        scored = uqjobs.load_predictions(tmp_path / "out", runs.loc[[name]])
        again = uqjobs.predict(tmp_path / "out", pd.read_csv(data["path"]).iloc[scored["point"]], method=name)
        np.testing.assert_allclose(again[["mean", "lower_95", "upper_50"]], scored[["mean", "q025", "q750"]], atol=1e-4)
    if kind.islower():
        assert runs.at["gaussian", "nll"] == pytest.approx(runs.at["gaussian", "nll_gaussian"])


@SOAK
@pytest.mark.parametrize("hidden", [(3,), (50, 50)], ids=["lanes", "rows"])
@pytest.mark.parametrize("head", ["mixture", "quantile"])
def test_a_compiled_head_is_close_to_eager(head, hidden, tmp_path):
    sweep = small({"dropout": {"head": head, "passes": 4}}, hidden=hidden, epochs=4)
    compiled = train(sweep, tmp_path / "compiled", compiled=True)
    assert set(compiled["path"]) == {"compiled"}
    assert_same_metrics(compiled, train(sweep, tmp_path / "eager"), rtol=1e-3)


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"bayesian": {"head": "quantile"}}, "methods.bayesian.*the ELBO needs a likelihood"),
        ({"vbll": {"head": "mixture"}}, "methods.vbll.head.*Choices: auto, constant, gaussian"),
        ({"single": {"head": "quantile", "levels": [0.9, 0.1]}}, "methods.single.levels.*above the one before"),
        ({"single": {"head": "quantile", "levels": [5, 95]}}, "methods.single.levels"),
        ({"single": {"head": "mixture", "components": 1}}, "methods.single.components"),
    ],
)
def test_a_head_that_cannot_work_is_refused_when_the_sweep_loads(methods, message, tmp_path):
    with pytest.raises(uqjobs.InputError, match=message):
        prepare(small(methods), tmp_path)
