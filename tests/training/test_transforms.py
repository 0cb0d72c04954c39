"""A transformed target, from the sweep to stored scores and saved models."""

import numpy as np
import pandas as pd
import pytest
import scoringrules
import torch
from scipy import stats

import uqjobs
from tests.training.harness import train
from uqjobs.data.splits import split_rows
from uqjobs.sweep.load import load_sweep

SIGMA = 0.5
METHODS = {
    "linear": {},
    "conformal": {"method": "linear", "calibrate": "conformal"},
    "rescaled": {"method": "linear", "calibrate": "rescale"},
    "forest": {"trees": 100, "min_leaf": 30},
    "single": {"head": "gaussian"},
    "evidential": {},
}


def lognormal(rows=1200):
    random = np.random.default_rng(0)
    x = random.normal(size=rows)
    return pd.DataFrame({"x": x, "y": np.exp(x + random.normal(0, SIGMA, rows))})


def sweep_of(root, table, methods, **data):
    table.to_csv(root / "t.csv", index=False)
    entry = {"kind": "table", "path": root / "t.csv", "target": "y", "splits": 1, "test": 0.4} | data
    training = {"steps": 150, "lr": 0.03, "evaluations": 3}
    return {"data": entry, "model": {"hidden": [8]}, "train": training, "methods": methods, "save_models": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("lognormal")
    train(sweep_of(root, lognormal(), METHODS), root / "out")
    return root / "out"


@pytest.mark.parametrize("method", METHODS)
def test_scores_are_near_those_of_the_true_law_and_no_bound_is_negative(folder, method):
    run = uqjobs.load_runs(folder).query("method == @method")
    points, (row,) = uqjobs.load_predictions(folder, run), run.itertuples()
    x = lognormal()["x"].to_numpy()[points["point"]]
    law, slack = stats.lognorm(SIGMA, scale=np.exp(x)), 3 if method == "forest" else 1
    assert points["q025"].min() >= 0
    assert row.nll == pytest.approx(-law.logpdf(points["y"]).mean(), abs=0.06 * slack)
    assert row.crps == pytest.approx(scoringrules.crps_lognormal(points["y"], x, SIGMA).mean(), rel=0.05 * slack)
    assert np.median(points["mean"] / law.mean()) == pytest.approx(1, abs=0.06)
    assert row.coverage_90 == pytest.approx(0.9, abs=0.04 * slack)


@pytest.mark.parametrize("method", METHODS)
def test_a_saved_model_predicts_what_was_stored(folder, method):
    model, rows = uqjobs.load_model(folder, method=method), uqjobs.load_split(folder, method=method).test
    stored = uqjobs.load_predictions(folder, model.run.to_frame().T).set_index("point")
    np.testing.assert_allclose(model.predict(rows)[["mean", "lower_95"]], stored[["mean", "q025"]], rtol=1e-5)
    distribution, y = model.distribution(rows), torch.tensor(rows["y"].to_numpy())
    np.testing.assert_allclose(-distribution.log_prob(y), stored["nll"], rtol=1e-4, atol=1e-5)
    assert distribution.crps(y).mean().item() == pytest.approx(model.run["crps"], rel=1e-5)


def test_curves_are_in_original_units(folder):
    run = uqjobs.load_runs(folder).query("method == 'single'")
    curves, rows = uqjobs.load_curves(folder, run), uqjobs.load_split(folder, method="single").train
    assert curves["val_nll"].min() == pytest.approx(run["val_nll"].item(), abs=1e-4)
    truth = -stats.lognorm.logpdf(rows["y"], SIGMA, scale=np.exp(rows["x"])).mean()
    assert curves["train_nll"].min() == pytest.approx(truth, abs=0.2)


def test_a_modules_outputs_become_targets_and_no_scale_is_offered_that_would_mislead(folder):
    model, rows = uqjobs.load_model(folder, method="single"), uqjobs.load_split(folder, method="single").test
    with torch.no_grad():
        medians = model.targets(model.module(model.inputs(rows))[:, 0])
    torch.testing.assert_close(medians, model.distribution(rows).quantile(0.5), rtol=1e-5, atol=0)
    with pytest.raises(AttributeError, match="learnt the log"):
        _ = model.y_scale


def test_held_out_targets_of_zero_or_less_are_scored_and_change_no_transform(tmp_path):
    table = lognormal(400)
    loaded = load_sweep(sweep := sweep_of(tmp_path, table, {"linear": {}, "single": {}}, allow="far_targets"))
    data = loaded.sweep.settings[0].data
    rows = split_rows(loaded.tables[0], data.settings, 0, data.recipe)
    table.loc[rows.test[:3], "y"], table.loc[rows.validation[0], "y"] = [0, -2, 500], 0
    table.to_csv(tmp_path / "t.csv", index=False)
    assert load_sweep(sweep).sweep.settings[0].data.transforms == data.transforms
    runs, points = train(sweep, tmp_path / "out"), uqjobs.load_predictions(tmp_path / "out")
    assert np.isfinite(runs[["nll", "nll_gaussian", "crps", "rmse", "val_nll", "val_crps"]]).all(axis=None)
    assert len(points) == 2 * len(rows.test) and points["q025"].min() >= 0


def test_splits_with_different_transforms_share_a_pack(tmp_path):
    table = lognormal(100)
    table.loc[:1, "y"] = 0, -0.1
    sweep = sweep_of(tmp_path, table, ["single"], splits=12) | {"train": {"steps": 2}}
    runs = train(sweep, tmp_path / "out")
    names = [uqjobs.load_model(tmp_path / "out", split=split).transform for split in range(12)]
    assert set(names) == {"none", "nonnegative", "log"} and runs["attempt"].nunique() == 1
    for split in map(names.index, set(names)):
        model, rows = uqjobs.load_model(tmp_path / "out", split=split), uqjobs.load_split(tmp_path / "out", split=split)
        assert (model.predict(rows.test)["mean"] - rows.test["y"]).abs().mean() == pytest.approx(model.run["mae"])


@pytest.mark.cuda
@pytest.mark.parametrize("head", ["mixture", "quantile"])
@pytest.mark.parametrize("transform", ["log", "nonnegative"])
def test_a_gpu_scores_as_the_cpu_does(tmp_path, head, transform):
    methods = {"ensemble": {"members": 2, "head": head, "calibrate": "conformal"}}
    sweep = sweep_of(tmp_path, lognormal(300), methods, transform=transform, tests={"noise": 1})
    found = []
    for device in ("cpu", "cuda"):
        runs = train(sweep, tmp_path / device, "train.steps=3", device=device)
        found.append(pd.concat([runs, uqjobs.load_tests(tmp_path / device)])[["nll", "crps", "rmse", "width_90"]])
    np.testing.assert_allclose(*found, rtol=1e-3)


def test_the_cut_at_zero_does_not_hide_shifted_rows(tmp_path):
    x = np.random.default_rng(0).uniform(size=400)
    table = pd.DataFrame({"x": x, "y": np.abs(7 - 10 * x + np.random.default_rng(1).normal(0, 0.1, 400))})
    found = {}
    for transform in ("none", "nonnegative"):
        sweep = sweep_of(
            tmp_path, table, ["linear"], shift="time", by="x", features=["x"], shifted=0.35, transform=transform
        )
        found[transform] = train(sweep, tmp_path / transform).at[0, "auroc_ood"]
    assert found["nonnegative"] == found["none"] > 0.95
