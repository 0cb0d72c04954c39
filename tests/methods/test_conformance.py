"""What every method must do."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from tests.methods.rows import assert_rows_stand_alone
from tests.training.harness import (
    DISTRIBUTION_HEADS,
    FIVE,
    METHODS,
    assert_same_metrics,
    name_of,
    prepare,
    small,
    stop_after,
    table,
    train,
)
from uqjobs.conformance import Trial, same_alone_and_together, saved_model_predicts_rows_alone
from uqjobs.store.results import load_predictions, load_runs
from uqjobs.training.packs import train_pack

HEADS = [{"method": "ensemble", "head": "student_t"}, {"method": "dropout", "head": "student_t"}]


@pytest.fixture(params=[*({"method": name} for name in METHODS), *HEADS, *DISTRIBUTION_HEADS], ids=name_of)
def method(request):
    return {"tested": request.param}


@pytest.mark.parametrize("hidden", [3, 50], ids=["lanes", "rows"])
def test_a_seed_is_the_same_alone_and_in_a_large_pack(method, hidden, tmp_path):
    assert same_alone_and_together(Trial(method["tested"], tmp_path, hidden=hidden, rounding=1e-5), seeds=71)


def test_a_run_resumes_on_its_path_however_it_is_regrouped(method, tmp_path):
    sweep = small(method, seeds=5, epochs=30, evaluations=3, refit=True)
    folder, (group,) = prepare(sweep, tmp_path / "interrupted")
    for runs, polls in ((group.runs[:3], 2), (group.runs[1:], 6), (group.runs, 11)):
        assert not train_pack(folder, runs, device="cpu", compiled=False, should_stop=stop_after(polls))
    assert load_runs(folder.root).empty
    assert train_pack(folder, group.runs[::-1], device="cpu", compiled=False)
    assert_same_metrics(load_runs(folder.root), train(sweep, tmp_path / "undisturbed"), rtol=1e-5)
    assert not list(folder.checkpoints.iterdir())


def law(frame):
    """The mean and the standard deviation, which varies 25-fold. The best single noise level loses half a nat."""
    return np.sin(2 * frame["a"]) + frame["b"] / 2, 0.3 * np.exp(0.8 * frame["a"])


def test_it_learns_noise_that_varies(method, tmp_path):
    assert_learns_noise(method, "mlp", tmp_path)


@pytest.mark.parametrize("name", FIVE)
def test_the_tabular_network_learns_noise_that_varies(name, tmp_path):
    assert_learns_noise({"tested": {"method": name}}, "tabular", tmp_path)


def assert_learns_noise(method, network, tmp_path):
    def redraw(frame):
        frame["y"] = np.random.default_rng(0).normal(*law(frame))

    data = table(tmp_path, rows=3000, edit=redraw) | {"test": 0.4}
    sweep = {"name": "law", "data": data, "model": {"kind": network}, "train": {"epochs": 30}, "methods": method}
    (run,) = train(sweep, tmp_path / "out").itertuples()
    points = load_predictions(tmp_path / "out")
    tested = pd.read_csv(data["path"]).iloc[points["point"]]
    assert abs(run.nll + norm.logpdf(tested["y"], *law(tested)).mean()) < 0.15
    assert 0.90 <= run.coverage_95 <= 0.98
    epistemic = points["epistemic_var"]
    assert np.isfinite(epistemic).all()
    assert (epistemic == 0).all() if method["tested"]["method"] == "single" else (epistemic > 0).all()


def test_a_prediction_follows_from_its_row_alone(method, tmp_path):
    assert saved_model_predicts_rows_alone(Trial(method["tested"], tmp_path))
    assert_rows_stand_alone(tmp_path / "saved")
