"""Getting models and splits back from a results folder."""

import numpy as np
import pandas as pd
import pytest
import torch

import uqjobs
from tests.training.harness import small, table, train


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("loading")

    def add_text(frame):
        frame.insert(0, "site", np.resize(["north", "south", "007"], len(frame)))

    data = table(root, scale=100, edit=add_text) | {"splits": 2, "shift": "tail", "by": "b"}
    methods = {"single": {}, "ensemble": {"members": 3}, "dropout": {"calibrate": "conformal"}}
    train(small(methods, epochs=3) | {"data": data, "save_models": True}, root / "out")
    return root / "out"


@pytest.mark.parametrize("method", ["single", "ensemble", "dropout"])
def test_a_model_predicts_its_stored_test_points_in_original_units(method, folder):
    runs = uqjobs.load_runs(folder).query("method == @method and split == 1 and seed == 1")
    model, rows = (
        uqjobs.load_model(folder, run_id=runs["run_id"].item()),
        uqjobs.load_split(folder, split=1, method=method),
    )
    stored, predicted = uqjobs.load_predictions(folder, runs).set_index("point"), model.predict(rows.test)
    assert predicted.index.equals(stored.index)
    np.testing.assert_allclose(predicted[["mean", "lower_95"]], stored[["mean", "q025"]], rtol=1e-4, atol=1e-3)
    log_prob = model.distribution(rows.test).log_prob(torch.tensor(rows.test[rows.target].to_numpy()))
    np.testing.assert_allclose(-log_prob, stored["nll"], rtol=1e-4)
    assert rows.ood.equals(stored["ood"])


def test_the_module_is_the_trained_network(folder):
    rows = uqjobs.load_split(folder, method="single").test
    single, ensemble = (uqjobs.load_model(folder, method=method) for method in ("single", "ensemble"))
    assert len(ensemble.module) == 3
    for model, networks in ((single, [single.module]), (ensemble, ensemble.module)):
        x = model.inputs(rows).requires_grad_()
        mean = torch.stack([network(x)[:, 0] for network in networks]).mean(0) * model.y_scale + model.y_shift
        np.testing.assert_allclose(mean.detach(), model.predict(rows)["mean"], rtol=1e-4, atol=1e-3)
        assert torch.autograd.grad(mean.sum(), x)[0].any()
    assert not hasattr(single, "estimator")


def test_the_parts_of_a_split_are_the_tables_rows_each_once(folder):
    rows = uqjobs.load_split(folder, method="dropout")
    parts = [rows.train, rows.validation, rows.calibration, rows.test]
    assert all(map(len, parts))
    written = pd.read_csv(folder.parent / "table.csv", dtype={"site": str})
    pd.testing.assert_frame_equal(pd.concat(parts).sort_index(), written, check_names=False, check_dtype=False)


def test_drawn_data_follows_its_seed(tmp_path):
    runs = train(small("single", epochs=1), tmp_path)
    for seed in (0, 1):
        stored = uqjobs.load_predictions(tmp_path, runs[runs["seed"] == seed])
        assert list(uqjobs.load_split(tmp_path, seed=seed).test["y"]) == list(stored["y"])
    with pytest.raises(uqjobs.InputError, match="save_models"):
        uqjobs.load_model(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give `method`"),
        ({"method": "singel"}, "Did you mean 'single'"),
        ({"method": "single", "split": 2}, "from 0 to 1"),
        ({"method": "single", "seed": 5}, "no seed 5"),
    ],
)
def test_an_unclear_split_is_refused(options, message, folder):
    with pytest.raises(uqjobs.InputError, match=message):
        uqjobs.load_split(folder, **options)
