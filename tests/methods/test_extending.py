"""The contract of docs/extending.md. Its checks are in test_layers.py and tests/training/test_own_code.py."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.training.harness import assert_same_metrics, prepare, small, train
from uqjobs.data.stored import load_problem
from uqjobs.errors import InputError
from uqjobs.methods.networks.base import Network
from uqjobs.methods.networks.settings import OwnModelSettings
from uqjobs.store.results import load_predictions
from uqjobs.sweep.manifest import read_manifest
from uqjobs.training.code_checks import check_own_code

IMPORTS = """
from functools import partial
import torch
from probly.method import dropout
from uqjobs import Method, Prediction
from uqjobs.methods.bayesian import Bayesian
from uqjobs.methods.heads import HeadMethod

class Plain(Method):
    def build(self, network): return network(1)
    def loss(self, model, batch): return (model(batch.x)[:, 0] - batch.y).square().mean()
    def predict(self, model, x): return Prediction(model(x)[:, 0])
"""


@pytest.fixture
def run(tmp_path):
    """Check and train a class `Mine`, and other methods beside it. Gives the runs by label, and Mine's predictions."""

    def run(source, settings=None, others=None, data=None, **options):
        (tmp_path / "mine.py").write_text(IMPORTS + source)
        methods = {"mine": {"method": f"{tmp_path / 'mine.py'}:Mine", **(settings or {})}, **(others or {})}
        sweep = small(methods, seeds=1, data=data, **{"epochs": 2, "keep": "last"} | options)
        folder, groups = prepare(sweep, tmp_path / "out")
        check_own_code(folder, read_manifest(folder))
        runs = train(sweep, folder.root)
        run.problem = load_problem(folder.data, groups[0].runs[0].setting.data, 0, 0)
        return runs.set_index("method", drop=False), load_predictions(folder.root, runs[runs["method"] == "mine"])

    return run


def assert_same(runs, other):
    assert_same_metrics(runs.loc[["mine"]].assign(run_id=""), runs.loc[[other]].assign(run_id=""), rtol=1e-4)


@pytest.mark.parametrize(("known_noise", "head"), [(False, {}), (True, {}), (False, {"head": "student_t"})])
def test_a_head_method_needs_only_build(known_noise, head, run):
    source = "class Mine(HeadMethod):\n    def build(self, network): return network(self.outputs)"
    runs, _ = run(source, head, {"single": head}, {"known_noise": known_noise})
    assert_same(runs, "single")


def test_a_loss_that_leaves_the_heads_noise_untrained_is_refused(run):
    source = """
class Mine(HeadMethod):
    late: float = 2.0
    def build(self, network): return network(self.outputs)
    def loss(self, model, batch):
        squared = (self.predict(model, batch.x).mean - batch.y).square().mean()
        return squared + (batch.progress > self.late) * super().loss(model, batch)
"""
    with pytest.raises(InputError, match=r"never trains the noise.*return squared.*`head: constant`"):
        run(source)
    for settings in ({"head": "constant"}, {"late": 0.8}):
        assert run(source, settings)[0].loc["mine", "status"] == "ok"


def test_hidden_only_and_passes_make_the_built_in_dropout(run):
    source = """
class Mine(HeadMethod):
    passes: int = 7
    def build(self, network): return network.hidden_only(partial(dropout, p=0.25), self.outputs)
"""
    assert_same(run(source, others={"dropout": {"p": 0.25, "passes": 7}})[0], "dropout")


def test_members_make_the_built_in_ensemble_and_calibrate_is_inherited(run):
    settings = {"members": 3, "calibrate": "rescale"}
    runs, _ = run("class Mine(Plain):\n    members: int = 1", settings, {"ensemble": settings | {"head": "constant"}})
    assert_same(runs, "ensemble")


def test_a_subclass_has_the_settings_of_its_built_in_method(run):
    settings = {"kl_weight": 0.1, "passes": 4}
    assert_same(run("class Mine(Bayesian): ...", settings, {"bayesian": settings})[0], "bayesian")


@pytest.mark.parametrize("known_noise", [True, False])
def test_a_batch_holds_what_the_manual_says(known_noise, run):
    source = """
class Mine(Plain):
    def build(self, network):
        model = network(1)
        model.seen = torch.zeros(5)
        return model
    def loss(self, model, batch):
        assert batch.x.shape == (len(batch.y), 2) and batch.y.dim() == 1
        noise_var = torch.tensor(-1.0) if batch.noise_var is None else batch.noise_var
        model.seen.copy_(torch.stack([batch.train_rows, batch.progress, noise_var, batch.y.mean(), batch.y.std()]))
        return super().loss(model, batch)
    def predict(self, model, x):
        return Prediction(model.seen[((x[:, 0] * 100).long() % 5)], 1.0)
"""
    _, points = run(source, data={"known_noise": known_noise}, batch_size="full", epochs=4)
    problem = run.problem
    seen = np.unique((points["mean"] - problem.y_shift) / problem.y_scale)
    expected = [len(problem.train.y), 0.75, 3 / problem.y_scale**2 if known_noise else -1, 0, 1]
    assert seen == pytest.approx(sorted(expected), rel=0.01, abs=1e-5)


@pytest.mark.parametrize(
    ("prediction", "aleatoric", "epistemic"),
    [
        ("Prediction(0 * x[:, 0], 2.0, 3.0)", 2, 3),
        ("Prediction(torch.stack([0 * x[:, 0] - 2, 0 * x[:, 0] + 2]), 2.0, 3.0)", 2, 7),
        ("Prediction(0 * x[:, 0], 2.0, 3.0, df=4.0)", 4, 6),
    ],
)
def test_the_fields_of_a_prediction(prediction, aleatoric, epistemic, run):
    _, points = run(f"class Mine(Plain):\n    def predict(self, model, x): return {prediction}", data={"n_train": 300})
    found = points[["aleatoric_var", "epistemic_var"]] / run.problem.y_scale**2
    np.testing.assert_allclose(found, np.tile([aleatoric, epistemic], (len(found), 1)), rtol=1e-5)


@pytest.mark.parametrize(("field", "training"), [("passes: int = 2", 1), ("pass", 0)])
def test_passes_decide_the_models_mode(field, training, run):
    source = f"""
class Mine(Plain):
    {field}
    def predict(self, model, x): return Prediction(0 * x[:, 0] + model.training, 1.0)
"""
    assert run(source)[1]["mean"][0] == pytest.approx(run.problem.y_shift + training * run.problem.y_scale, rel=1e-5)


def test_the_factory_gets_its_settings():
    def make(in_features, out_features, width):
        return nn.Sequential(nn.Linear(in_features, width), nn.Linear(width, out_features))

    net = Network(OwnModelSettings(factory="nets.py:make", width=5), 3, make)(2)
    assert [layer.weight.shape for layer in net] == [torch.Size([5, 3]), torch.Size([2, 5])]
