"""One trained model, scored on further test sets at once or later."""

import shutil

import numpy as np
import pandas as pd
import pytest

import uqjobs
from tests.launch.harness import command, write_yaml
from tests.training.harness import prepare, table, train
from uqjobs.folder import Folder
from uqjobs.store.attempts import read_stored
from uqjobs.store.models import trained_already
from uqjobs.store.schema import TEST_METRICS
from uqjobs.training.rescoring import score_again

METHODS = {"dropout": {"passes": 4, "calibrate": "conformal", "train": {"refit": True}}, "linear": {}}
KEY = ["method", "split", "test", "severity"]


def positive(frame):
    frame["y"] = np.exp(frame["y"])


def sweep_of(root, tests=None, methods=METHODS, **top):
    data = table(root, 300, edit=positive) | {"splits": 2, "shift": "tail", "by": "b", "tests": tests}
    return {"data": data, "model": {"hidden": [8]}, "train": {"steps": 60}, "methods": methods} | top


def metrics(folder):
    return uqjobs.load_tests(folder).set_index(KEY).sort_index()[list(TEST_METRICS)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("further")
    other = table(root, 50, seed=1, name="other.csv", edit=positive)["path"]
    tests = {"noise": [0.5, 2], "scale": 1, "other": other}
    train(sweep_of(root, tests, save_models=True), root / "out")
    return root / "out", tests


def test_unaltered_rows_score_as_the_run_does_and_noise_does_harm(trained):
    runs, tests = uqjobs.load_runs(trained[0]).set_index("run_id"), uqjobs.load_tests(trained[0]).set_index("run_id")
    assert len(runs) == 4 and len(tests) == 16
    same = tests[tests["kind"] == "scale"].loc[runs.index, list(TEST_METRICS)]
    pd.testing.assert_frame_equal(same, runs[list(TEST_METRICS)], rtol=1e-9)
    assert (tests.query("severity == 2")["crps_in"] > runs["crps_in"]).all()


@pytest.mark.parametrize("method", METHODS)
def test_a_files_predictions_are_those_of_predict(trained, method):
    folder, rows = trained[0], pd.read_csv(trained[1]["other"])
    run = uqjobs.load_runs(folder).query("method == @method and split == 1")
    points = uqjobs.load_test_predictions(folder, run).query("test == 'other'")
    expected = uqjobs.predict(folder, rows, method=method, split=1)
    np.testing.assert_allclose(points[["y", "mean", "q975"]], expected[["y", "mean", "upper_95"]], rtol=1e-5)
    scores = uqjobs.load_tests(folder, run).query("test == 'other'")
    assert scores["mae"].item() == pytest.approx((expected["y"] - expected["mean"]).abs().mean(), rel=1e-5)


def test_added_later_they_come_from_the_saved_models_and_leave_the_runs_alone(trained, tmp_path):
    before = train(sweep_of(tmp_path, {"noise": 2}, save_models=True), tmp_path / "out")
    folder, groups = prepare(sweep_of(tmp_path, trained[1], save_models=True), tmp_path / "out")
    assert uqjobs.status(folder.root).ok == 0
    for group in groups:
        assert score_again(folder, group.runs, trained_already(read_stored(folder), group.runs)) == group.runs
    assert uqjobs.status(folder.root).ok == 4 and len(pd.read_parquet(folder.test_scores)) == 16
    pd.testing.assert_frame_equal(uqjobs.load_runs(folder.root), before)
    pd.testing.assert_frame_equal(metrics(folder.root), metrics(trained[0]), rtol=1e-5)


@pytest.mark.parametrize("directory", ["test_scores", "test_predictions"])
def test_a_damaged_file_is_scored_again_without_training(trained, tmp_path, directory):
    folder = Folder(shutil.copytree(trained[0], tmp_path / "out"))
    path = min(getattr(folder, directory).iterdir())
    path.write_bytes(path.read_bytes()[:100])
    plan = uqjobs.run(sweep_of(tmp_path, trained[1], save_models=True), out=folder.root, dry_run=True).plan
    assert (plan.runs, plan.rescored, len(uqjobs.load_tests(folder.root))) == (2, 2, 8)


def test_without_saved_models_the_command_says_that_it_trains_again(tmp_path):
    first = train(sweep_of(tmp_path, methods=["linear"]), tmp_path / "out")
    path = write_yaml(tmp_path / "s.yaml", sweep_of(tmp_path, methods=["linear"]))
    done = command("run", path, "data.tests.blank=0.5", "--out", tmp_path / "out", "--no-report", "--workers", 1)
    assert "2 finished runs are trained again" in done.stderr and "Trained 2 of 2" in done.stdout
    runs = uqjobs.load_runs(tmp_path / "out")
    assert (
        set(runs["attempt"]) == set(pd.read_parquet(tmp_path / "out/test_scores")["attempt"]) != set(first["attempt"])
    )
    assert len(uqjobs.load_tests(tmp_path / "out")) == 2
