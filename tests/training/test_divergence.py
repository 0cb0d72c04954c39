"""A diverged run says what stopped being finite, and at which step."""

import numpy as np
import pandas as pd
import pytest
import torch

from tests.training.harness import SOAK, prepare, small, stop_after, train
from tests.training.plain import train_plainly
from uqjobs.data.stored import load_problem
from uqjobs.store.results import load_curves, load_runs
from uqjobs.training.packs import train_pack

COLUMNS = ["diverged_what", "diverged_step", "diverged_stage"]
METHOD = """
import torch
from uqjobs import Method, Prediction

class Mine(Method):
    members: int = 2

    def build(self, network):
        model = network(1)
        model.register_buffer("mask", torch.tensor({mask}))
        model.register_buffer("total", torch.ones(()))
        return model

    def loss(self, model, batch):
        late = (batch.progress > 0.61) & (batch.train_rows >= {rows})  # from step 38 of 60
        bad = torch.where(late, torch.nan, 0.0)
        loss = (model(batch.x)[:, 0] - batch.y).square().mean()
        {fault}
        return loss

    def predict(self, model, x):
        return Prediction(model(x)[:, 0] * model.total)

    {hook}
"""


def faulty(root, fault="pass", hook="", mask="0.0", rows=0, **options):
    (root / "mine.py").write_text(METHOD.format(fault=fault, hook=hook, mask=mask, rows=rows))
    return small({"mine": {"method": f"{root / 'mine.py'}:Mine"}}, **{"evaluations": 4} | options)


def causes(runs):
    assert set(runs["status"]) == {"diverged"}
    return set(runs[COLUMNS].itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("options", "what", "step"),
    [
        ({"fault": "loss = loss * (1 + bad)"}, "loss", 38),
        ({"fault": "loss = loss + (0 * model[2].bias.sum() + (~late).float()).sqrt()"}, "gradient of 2.bias", 38),
        ({"fault": "model.total.add_(bad)", "mask": "-torch.inf"}, "buffer total", 38),
        ({"fault": "model.total.copy_(1 + 1e30 * late)"}, "validation score", 45),
        ({"hook": "def collect_state(self, model): model[0].bias.div_(0)"}, "parameter 0.bias", 32),
    ],
    ids=["loss", "gradient", "buffer", "score", "collected"],
)
def test_the_first_cause_and_its_step(options, what, step, tmp_path):
    assert causes(train(faulty(tmp_path, **options), tmp_path / "out")) == {(what, step, "training")}


def test_later_stages_are_named(tmp_path):
    sweep = faulty(tmp_path, "loss = loss * (1 + bad)", rows=100, refit=True, keep="last")
    assert causes(train(sweep, tmp_path / "refit")) == {("loss", 50, "refit")}  # of 80
    sweep = faulty(tmp_path, hook="def after_training(self, model, rows): model.total.div_(0)", keep="last")
    assert causes(train(sweep, tmp_path / "after")) == {("buffer total", 60, "after_training")}


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"compiled": True}, marks=SOAK), pytest.param({"device": "cuda"}, marks=pytest.mark.cuda)],
    ids=["eager", "compiled", "cuda"],
)
def test_the_step_is_that_of_a_plain_loop(options, tmp_path):
    rates = {"lr": {"grid": [1e-3, 2.0, 50.0]}, "optimizer": "sgd", "schedule": "constant", "batch_size": "full"}
    sweep = small({"single": {"head": "constant"}}, seeds=1, evaluations=2, early_evaluations=0, **rates)
    runs = train(sweep, tmp_path, **options).set_index("run_id")
    folder, (group,) = prepare(sweep, tmp_path)
    assert runs.loc[runs["status"] == "ok", COLUMNS].isna().all(axis=None)
    assert runs["diverged_step"].nunique() == 2
    for run in (run for run in group.runs if runs.at[run.run_id, "status"] == "diverged"):
        step = int(runs.at[run.run_id, "diverged_step"])
        for epochs, finite in ((step - 1, True), (step, False)):
            model = train_plainly(folder, run, 0, epochs=epochs)
            assert all(value.isfinite().all() for value in model.parameters()) == finite


def test_a_replay_survives_interruptions(tmp_path):
    sweep = faulty(tmp_path, "loss = loss * (1 + bad)", seeds=3)
    folder, (group,) = prepare(sweep, tmp_path / "out")
    for runs in (group.runs[:2], group.runs[1:]):
        assert not train_pack(folder, runs, device="cpu", compiled=False, should_stop=stop_after(7))
    assert train_pack(folder, group.runs, device="cpu", compiled=False, checkpoint_seconds=0)
    assert causes(load_runs(folder.root)) == {("loss", 38, "training")}


def test_curves_hold_the_methods_own_loss(float64, tmp_path):
    sweep = faulty(tmp_path, "loss = loss + 7", batch_size="full")
    train(sweep, tmp_path / "out")
    folder, (group,) = prepare(sweep, tmp_path / "out")
    curves = load_curves(folder.root).pivot(index="run_id", columns="epoch", values="loss")
    for run in group.runs:
        problem = load_problem(folder.data, run.setting.data, run.split, run.seed)
        x, y = torch.tensor(problem.train.x).double(), (problem.train.y - problem.y_shift) / problem.y_scale
        x, y = (part[np.arange(32) * len(part) // 32] for part in (x, y))  # the curve's rows, evenly spaced
        expected = {
            epochs: np.mean(
                [(train_plainly(folder, run, m, epochs=epochs)(x).detach().numpy()[:, 0] - y) ** 2 for m in (0, 1)]
            )
            for epochs in (5, 20)
        }
        np.testing.assert_allclose(curves.loc[run.run_id, list(expected)], 7 + pd.Series(expected), rtol=1e-6)
