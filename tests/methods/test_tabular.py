"""The tabular network and the crps head."""

import numpy as np
import pandas as pd
import probly.method
import pytest
import scoringrules
import torch
from torch import nn

import uqjobs
from tests.training.harness import METHODS, SOAK, assert_same_metrics, metrics_of, prepare, stop_after, train
from tests.training.test_equals_adam import check
from tests.training.test_optimizers import exact  # noqa: F401
from uqjobs.data.layout import Span, width_of
from uqjobs.methods.base import Batch
from uqjobs.methods.networks.base import Network
from uqjobs.methods.networks.settings import TabularSettings
from uqjobs.training.initial_weights import build
from uqjobs.training.loading import built_in_class
from uqjobs.training.packs import train_pack

LAYOUT = (Span("number", 2), Span("category", 3), Span("other", 1), Span("category", 20), Span("number", 1))
TINY = {"kind": "tabular", "hidden": [8, 8], "category_embedding": 2}


def network(layout=LAYOUT, **settings):
    return Network(TabularSettings(**settings), width_of(layout), layout=layout)


def sweep_on(root, methods, rows=120, edit=None, **training):
    """Four waves in `a`, a level for each of 12 towns, a flag, gaps, and noise of 0.1."""
    random = np.random.default_rng(0)
    a, b, town = random.uniform(-1, 1, rows), random.lognormal(0, 2, rows), random.integers(12, size=rows)
    y = np.sin(4 * np.pi * a) / 2 + np.cos(town) + random.normal(0, 0.1, rows)
    frame = pd.DataFrame({"a": a, "b": np.where(b < 9, b, np.nan), "town": [f"t{each}" for each in town], "y": y})
    frame["shift"] = random.choice(["day", "night"], rows)
    root.mkdir(exist_ok=True)
    (edit(frame) if edit else frame).to_csv(root / "t.csv", index=False)
    data = {
        "kind": "table",
        "path": str(root / "t.csv"),
        "target": "y",
        "splits": 1,
        "test": 0.25,
        "allow": "far_targets",
    }
    return {
        "name": "t",
        "data": data,
        "model": TINY,
        "train": {"epochs": 3, "batch_size": 32} | training,
        "methods": methods,
    }


@pytest.mark.parametrize("method", METHODS)
def test_every_method_on_it_equals_a_plain_loop(method, exact, tmp_path):  # noqa: F811
    check(sweep_on(tmp_path, [method], keep="last", ema_decay=None, warmup_steps=2) | {"seeds": 2}, tmp_path / "out")


@SOAK
@pytest.mark.parametrize("method", METHODS)
def test_compiled(method, exact, tmp_path):  # noqa: F811
    check(sweep_on(tmp_path, [method], keep="last", ema_decay=None), tmp_path / "out", compiled=True)


@pytest.mark.cuda
@pytest.mark.parametrize(("method", "compiled"), [("ensemble", True), ("bayesian", False), ("evidential", False)])
def test_cuda_agrees_with_the_cpu(method, compiled, tmp_path):
    sweep = sweep_on(tmp_path, [method], epochs=2)
    stored = train(sweep, tmp_path / "cuda", device="cuda", compiled=compiled)
    assert set(stored["path"]) == {"compiled+graph" if compiled else "graph"}
    np.testing.assert_allclose(metrics_of(stored), metrics_of(train(sweep, tmp_path / "cpu")), rtol=1e-3)


def test_a_run_is_the_same_alone_in_a_pack_and_after_a_stop(tmp_path):
    sweep = sweep_on(tmp_path, ["dropout"], epochs=12) | {"seeds": 5}
    folder, (group,) = prepare(sweep, tmp_path / "apart")
    assert not train_pack(folder, group.runs[:3], device="cpu", compiled=False, should_stop=stop_after(4))
    assert train_pack(folder, group.runs[2:3], device="cpu", compiled=False)
    assert_same_metrics(uqjobs.load_runs(folder.root), train(sweep, tmp_path / "together"))


def test_test_rows_decide_nothing(tmp_path):
    before = train(sweep_on(tmp_path / "a", ["ensemble"]), tmp_path / "before")
    points = uqjobs.load_split(tmp_path / "before").test.index

    def spoil(frame):
        frame.loc[points, ["a", "b", "y"]] += 7
        frame.loc[points, "town"] = "new"
        return frame

    after = train(sweep_on(tmp_path / "b", ["ensemble"], edit=spoil), tmp_path / "after")
    decided = ["val_crps", "val_nll", "best_epoch"]
    pd.testing.assert_frame_equal(after[decided], before[decided], check_exact=True)
    assert after.at[0, "crps"] > 2 * before.at[0, "crps"]


def test_it_fits_waves_that_the_plain_network_cannot_and_predicts_as_it_was_scored(tmp_path):
    methods = {"tabular": {"method": "single"}, "plain": {"method": "single", "model": {"kind": "mlp"}}}
    sweep = sweep_on(tmp_path, methods, rows=2000) | {"model": {}, "train": {"steps": 400}, "save_models": True}
    runs = train(sweep, tmp_path / "out").set_index("method")
    best = 0.1 / np.sqrt(np.pi)  # the law's own CRPS
    assert runs.at["tabular", "crps"] < 1.5 * best < 2 * best < runs.at["plain", "crps"]
    assert 0.9 < runs.at["tabular", "coverage_95"] < 0.99
    test = uqjobs.load_split(tmp_path / "out").test
    predicted = uqjobs.load_model(tmp_path / "out", method="tabular").predict(test)
    assert (predicted["mean"] - test["y"]).abs().mean() == pytest.approx(runs.at["tabular", "mae"])


@pytest.mark.parametrize(
    ("layout", "settings", "width"),
    [
        (LAYOUT, {}, 3 * 4 + 3 + 1 + 8),
        (LAYOUT, {"number_embedding": 0, "category_embedding": 0}, 27),
        ((Span("category", 17),), {}, 8),
        ((Span("category", 16),), {}, 16),
        ((Span("number", 1),), {"hidden": ()}, 4),
    ],
)
def test_every_input_reaches_the_first_layer(layout, settings, width):
    embedding, first, *_ = network(layout, **settings)(2)
    slopes = torch.func.jacrev(lambda row: embedding(row[None])[0])(torch.randn(width_of(layout)))
    assert first.in_features == len(slopes) == width
    assert slopes.any(0).all()


@pytest.mark.parametrize("method", ["dropout", "dropconnect", "bayesian"])
def test_methods_leave_the_embedding_alone(method):
    model = build(built_in_class(method)(head="gaussian"), network(), key=0)
    x = torch.randn(5, width_of(LAYOUT))
    layers = (
        model[:1] if method == "bayesian" else model[:2]
    )  # the first Linear reads the inputs, as in a plain network
    assert torch.equal(layers(x), layers(x)) and not torch.equal(model(x), model(x))


@pytest.mark.parametrize("transform", ["dropout", "dropconnect", "bayesian"])
def test_a_users_method_can_give_it_to_probly(transform):
    model = getattr(probly.method, transform)(network()(2))
    assert model(torch.randn(5, width_of(LAYOUT))).shape == (5, 2)


def test_the_crps_heads_loss_is_the_crps(float64):
    method, outputs, y = built_in_class("single")(head="crps", components=4), torch.randn(50, 12), torch.randn(50)
    mixture = method.read(outputs)
    parts = (each.T.numpy() for each in (mixture.mean, mixture.aleatoric.sqrt(), mixture.weights))
    expected = scoringrules.crps_mixnorm(y.numpy(), *parts).mean()
    assert method.loss(nn.Identity(), Batch(outputs, y, None, None)).item() == pytest.approx(expected)
