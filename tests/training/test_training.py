import math
import random

import numpy as np
import pandas as pd
import pytest
import torch

import uqjobs
from tests.training.harness import FIVE, METHODS, assert_same_metrics, prepare, small, stop_after, table, train
from uqjobs.methods.networks.base import Network
from uqjobs.methods.networks.settings import MlpSettings
from uqjobs.stacking.programs import Stacked
from uqjobs.store.results import load_curves, load_predictions, load_runs
from uqjobs.training import packs, programs
from uqjobs.training.flat_model import FlatModel
from uqjobs.training.initial_weights import build, initial_weights
from uqjobs.training.loading import built_in_class
from uqjobs.training.packs import train_pack
from uqjobs.training.saving import score_and_save
from uqjobs.training.stepping import Stepper
from uqjobs.training.weights import Slots, tensors_of


def on_table(root, methods=FIVE, train_settings=None, **options):
    root.mkdir()
    data = table(root, **options) | {"calibration": 0.2}
    methods = dict.fromkeys(methods) if isinstance(methods, list) else methods
    sweep = {
        "name": "table",
        "seeds": 1,
        "data": data,
        "model": {"hidden": [50]},
        "train": {"epochs": 10} | (train_settings or {}),
        "methods": methods,
    }
    return train(sweep, root / "out"), load_predictions(root / "out", load_runs(root / "out").sort_values("method"))


def test_metrics_are_in_original_units(tmp_path):
    (plain, _), (scaled, _) = on_table(tmp_path / "plain"), on_table(tmp_path / "scaled", scale=1000)
    for name in ("rmse", "mae", "crps", "width_95", "val_rmse", "noise_std"):
        np.testing.assert_allclose(scaled[name], 1000 * plain[name], rtol=1e-3)
    for name in ("nll", "nll_gaussian", "val_nll"):
        np.testing.assert_allclose(scaled[name], plain[name] + math.log(1000), atol=1e-3)
    np.testing.assert_allclose(scaled["epistemic_var"], 1e6 * plain["epistemic_var"], rtol=1e-3)


@pytest.mark.parametrize("spoilt", [["y"], ["a", "b"]], ids=["targets", "inputs"])
def test_test_rows_decide_nothing(spoilt, tmp_path):
    methods = {
        "dropout": {"calibrate": "rescale"},
        "ensemble": {"calibrate": "conformal"},
        "evidential": {"train": {"refit": True, "patience": 2}},
    }
    runs, before = on_table(tmp_path / "before", methods)

    points = before["point"].unique()

    def spoil(frame):
        frame.loc[points[1:], spoilt] += 1e4 * (1 + frame.loc[points[1:], spoilt].abs())

    changed, after = on_table(tmp_path / "after", methods, edit=spoil)
    decided = ["status", "val_nll", "val_rmse", "best_epoch", "epochs_trained"]
    pd.testing.assert_frame_equal(changed[decided], runs[decided], check_exact=True)
    comparable = (before["point"] == points[0]) | (spoilt == ["y"])
    columns = before.columns.difference(["run_id", "y", "pit", "nll"])
    pd.testing.assert_frame_equal(after.loc[comparable, columns], before.loc[comparable, columns], check_exact=True)
    assert (changed["rmse"] > 2 * runs["rmse"]).all()


def test_a_test_row_that_overflows_spoils_the_scores_and_not_the_choice(tmp_path):
    (tmp_path / "nets.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Linear):\n"
        "    def forward(self, x): return super().forward(x) + 0 * x[:, :1].clamp(min=0).pow(4).exp()\n"
    )
    sweep = small("single", seeds=1, epochs=5, lr={"grid": [1e-5, 1e-1]})
    sweep["model"] = {"factory": f"{tmp_path / 'nets.py'}:Net"}
    sweep["data"] |= {"test_range": [-4, 4]}
    tame, wild = train(sweep, tmp_path / "tame"), train(sweep, tmp_path / "wild", "data.test_range=[-4, 12]")
    assert np.isfinite(tame["nll"]).all()
    assert wild[["status", "val_nll"]].equals(tame[["status", "val_nll"]])
    assert np.isposinf(wild[["nll", "nll_ood", "crps", "rmse", "width_95"]]).all(axis=None)
    assert np.isfinite(wild[["nll_in", "coverage_95"]]).all(axis=None)
    assert list(uqjobs.report(tmp_path / "wild").summary["nll"]) == [np.inf]


@pytest.mark.parametrize("head", ["constant", "gaussian"])
def test_three_validation_rows_do_not_give_confident_intervals(head, tmp_path):
    values = np.random.default_rng(0).normal(size=(230, 6))
    pd.DataFrame(values).add_prefix("x").assign(x5=values[:, 0] + values[:, 5] / 2).to_csv(
        tmp_path / "t.csv", index=False
    )
    data = {"kind": "table", "path": str(tmp_path / "t.csv"), "target": "x5", "test": 200 / 230, "splits": 40}
    runs = train(
        {"seeds": 1, "data": data, "model": {"hidden": [50]}, "methods": {"single": {"head": head}}}, tmp_path / "out"
    )
    assert 0.92 < runs["coverage_95"].mean() < 0.995


@pytest.mark.parametrize("hidden", [(3,), (50,)], ids=["lanes", "rows"])
@pytest.mark.parametrize("method", ["dropout", "ensemble"])
def test_a_diverging_run_leaves_its_pack_mates_untouched(method, hidden, tmp_path):
    runs = train(small(method, hidden=hidden, lr={"grid": [1e-2, 1e30]}), tmp_path / "mixed")
    wild = runs[runs["train.lr"] > 1]
    assert list(wild["status"]) == ["diverged"] * 2
    assert wild[["rmse", "nll", "val_nll"]].isna().all(axis=None)
    assert not load_predictions(tmp_path / "mixed")["run_id"].isin(wild["run_id"]).any()
    assert_same_metrics(runs.drop(wild.index), train(small(method, hidden=hidden, lr=1e-2), tmp_path / "tame"))


def test_a_pack_in_which_everything_diverges_is_stored(tmp_path):
    assert list(train(small("single", lr=1e30) | {"save_models": True}, tmp_path)["status"]) == ["diverged"] * 2


def test_the_best_validation_weights_are_the_ones_scored(tmp_path):
    sweep = small("single", seeds=8, lr=0.2, schedule="constant", data={"n_train": 300})
    best, last = train(sweep, tmp_path / "best"), train(sweep, tmp_path / "last", "train.keep=last")
    curves = load_curves(tmp_path / "best").pivot(index="run_id", columns="epoch", values="val_nll").loc[best["run_id"]]
    np.testing.assert_allclose(best["val_nll"], curves.min(axis=1), rtol=1e-4)
    np.testing.assert_array_equal(best["best_epoch"], curves.idxmin(axis=1))
    np.testing.assert_allclose(last["val_nll"], curves[20.0], rtol=1e-4)
    assert (best["best_epoch"] < 20).any()


def test_early_stopping_leaves_out_the_work(tmp_path, monkeypatch):
    stepped, program_for = [], Stacked.program_for

    def counting(self, *example):
        program = program_for(self, *example)
        return lambda *tensors: (self.recurrent and stepped.append(len(tensors[0])), program(*tensors))[1]

    monkeypatch.setattr(Stacked, "program_for", counting)
    runs = train(small("single", seeds=24, epochs=200, lr=0.1, schedule="constant", patience=20), tmp_path)
    stopped = runs[runs["epochs_trained"] < 200]
    assert (stopped["epochs_trained"] == stopped["best_epoch"] + 20).all()
    assert runs["epochs_trained"].nunique() > 2
    steps_per_epoch = 3
    assert sum(stepped) <= 1.25 * steps_per_epoch * runs["epochs_trained"].sum() < 0.6 * steps_per_epoch * 200 * 24


def test_a_refit_keeps_the_earlier_validation_score(tmp_path):
    sweep = small({"dropout": {"calibrate": "rescale"}}, data={"n_train": 200})
    before, after = train(sweep, tmp_path / "before"), train(sweep, tmp_path / "after", "train.refit=true")
    assert after["val_nll"].equals(before["val_nll"])
    assert (after["rmse"] != before["rmse"]).all()


@pytest.mark.parametrize("calibrate", ["rescale", "conformal"])
def test_calibration_mends_an_overconfident_model(calibrate, tmp_path):
    data = table(tmp_path, rows=2000) | {"test": 0.5, "validation": 0.05, "calibration": 0.85}
    train_settings = {"epochs": 300, "batch_size": "full", "keep": "last"}
    methods = {"raw": {"method": "single", "head": "gaussian"}}
    methods["mended"] = methods["raw"] | {"calibrate": calibrate}
    sweep = {"name": "overfit", "seeds": 1, "data": data, "train": train_settings, "methods": methods}
    raw, mended = train(sweep, tmp_path / "out").itertuples()
    assert raw.coverage_95 < 0.87
    assert mended.coverage_95 > 0.92
    assert mended.rmse == pytest.approx(raw.rmse)


def test_periodic_checkpoints_change_nothing(tmp_path):
    sweep = small("dropout", refit=True)
    folder, (group,) = prepare(sweep, tmp_path / "often")
    assert train_pack(folder, group.runs, device="cpu", compiled=False, checkpoint_seconds=0)
    assert_same_metrics(load_runs(folder.root), train(sweep, tmp_path / "never"))


def test_a_resumed_run_does_not_start_again_nor_change_its_path(tmp_path):
    folder, (group,) = prepare(small("single"), tmp_path)
    attempts = 1
    assert not train_pack(folder, group.runs, device="cpu", compiled=False, should_stop=stop_after(5))
    while not train_pack(folder, group.runs, device="cpu", compiled=True, should_stop=stop_after(5)):
        attempts += 1
        assert attempts < 10
    assert set(load_runs(tmp_path)["path"]) == {"eager"}


def test_a_pack_that_runs_out_of_memory_is_halved(tmp_path, monkeypatch, caplog):
    sweep, program_for = small("ensemble", seeds=9), Stacked.program_for
    expected = train(sweep, tmp_path / "roomy")

    def cramped(self, *example):
        if len(example[0]) > 8:
            raise torch.OutOfMemoryError
        return program_for(self, *example)

    monkeypatch.setattr(Stacked, "program_for", cramped)
    runs = train(sweep, tmp_path / "cramped")
    assert len(runs) == 9
    assert_same_metrics(runs, expected, rtol=1e-5)
    assert "A pack of 9 runs ran out of memory" in caplog.text


def test_a_run_that_never_fits_raises(tmp_path, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Stacked, "program_for", full)
    programs.forget_programs()
    with pytest.raises(torch.OutOfMemoryError):
        train(small("single", seeds=1), tmp_path)


@pytest.mark.parametrize("name", METHODS)
def test_replayed_initial_weights_are_those_that_probly_builds(name):
    method, network, keys = built_in_class(name)(), Network(MlpSettings(hidden=(4, 3)), features=2), range(-5, 15)
    slots = FlatModel(method, build(method, network, 0), 2).slots
    expected = torch.stack([slots.join(tensors_of(build(method, network, key))) for key in keys])
    assert torch.equal(initial_weights(method, network, slots, keys), expected)
    assert len(expected.unique(dim=0)) == len(keys)


@pytest.mark.parametrize(
    ("initialisation", "builds"),
    [
        ("nn.init.orthogonal_(net[0].weight); net[2].weight.data.mul_(3).clamp_(-1, 1)", 3),
        ("net[0].bias.data += torch.randn(4) + torch.tensor([1.0, 2, 3, 4])", 3),
        # Each of these shows in one seed of many, which comparing a few would miss.
        ("if torch.rand(()) > 0.9: nn.init.ones_(net[0].bias)", 41),
        ("if torch.rand(1).numpy()[0] > 0.9: nn.init.ones_(net[0].bias)", 41),
        ("if random.random() > 0.9: nn.init.ones_(net[0].bias)", 41),
        ("if np.random.rand() > 0.9: nn.init.ones_(net[0].bias)", 41),
    ],
)
def test_a_users_initialisation_is_replayed_only_where_that_is_exact(initialisation, builds):
    built = []

    class Own(built_in_class("single")):
        def build(self, network):
            built.append(net := network(1))
            exec(initialisation, {"net": net, "nn": torch.nn, "np": np, "random": random, "torch": torch})
            return net

    method, network, keys = Own(), Network(MlpSettings(hidden=(4,)), features=2), range(40)
    models = [tensors_of(build(method, network, key)) for key in keys]
    slots = Slots.of(models[0])
    built.clear()
    assert torch.equal(initial_weights(method, network, slots, keys), torch.stack(list(map(slots.join, models))))
    assert len(built) == builds


def test_running_out_of_memory_while_scoring_costs_no_training(tmp_path, monkeypatch):
    sweep = small("dropout", seeds=4)
    expected = train(sweep, tmp_path / "roomy")

    def cramped(folder, trained, narrowing):
        monkeypatch.setattr(Stepper, "_advance", lambda *_: pytest.fail("it was trained again"))
        if len(trained.runs) > 2:
            raise torch.OutOfMemoryError
        score_and_save(folder, trained, narrowing)

    monkeypatch.setattr(packs, "score_and_save", cramped)
    assert_same_metrics(train(sweep, tmp_path / "cramped"), expected, rtol=1e-5)


def test_a_network_that_overfits_within_an_epoch_is_caught_before_it_does(tmp_path):
    """Clusters of near-equal rows, each with its own offset: the first regular evaluation comes far too late."""
    generator, site = np.random.default_rng(1), np.arange(240).repeat(4)
    frame = pd.DataFrame(generator.normal(size=(240, 8))[site] + 0.01 * generator.normal(size=(960, 8)))
    frame = frame.add_prefix("x").assign(site=site, y=generator.normal(size=240)[site])
    frame.to_csv(tmp_path / "t.csv", index=False)
    data = {"kind": "table", "path": str(tmp_path / "t.csv"), "target": "y", "groups": "site", "test": 0.3, "splits": 3}
    runs = train({"seeds": 1, "data": data, "model": {"hidden": [50]}, "methods": ["single"]}, tmp_path / "out")
    assert runs["nll"].mean() < 0.5 * math.log(2 * math.pi * math.e * frame["y"].var()) + 0.1
    assert runs["coverage_95"].mean() > 0.9
