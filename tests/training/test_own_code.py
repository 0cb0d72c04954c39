"""A user's network or method is trained right, trained singly, or refused: never silently changed."""

import pytest
import torch
from probly.layers.torch import DropConnectLinear
from torch import nn

from tests.methods.rows import assert_rows_stand_alone
from tests.training.harness import METHODS, SOAK, assert_same_metrics, prepare, small, table, train
from tests.training.plain import assert_equals_plain_loop
from uqjobs.errors import InputError
from uqjobs.methods.dropout import InputDropout
from uqjobs.methods.networks.base import Network
from uqjobs.methods.networks.settings import OwnModelSettings
from uqjobs.store.results import load_predictions
from uqjobs.sweep.manifest import read_manifest
from uqjobs.training.code_checks import check_own_code
from uqjobs.training.initial_weights import build
from uqjobs.training.loading import built_in_class

NET = """
import random
import numpy as np
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.body = nn.Linear(inputs, {width})
        {init}
        self.head = nn.Linear({width}, outputs)

    def forward(self, x):
        h = self.body(x).tanh()
        {forward}
        return self.head(h)
"""

METHOD = """
import torch
from uqjobs import Method, Prediction

class Mine(Method):
    weight: float = 1.0

    def build(self, network):
        return network(1)

    def loss(self, model, batch):
        return {loss}

    def predict(self, model, x):
        return {predict}
"""
MSE = "self.weight * (1 + batch.progress) * (model(batch.x)[:, 0] - batch.y).square().mean()"


def with_net(root, method="dropout", init="pass", forward="pass", width=12, **options):
    (root / "nets.py").write_text(NET.format(init=init, forward=forward, width=width))
    sweep = small(method, **{"epochs": 4, "keep": "last"} | options)
    return sweep | {"model": {"factory": f"{root / 'nets.py'}:Net"}, "save_models": True}


def with_method(root, loss=MSE, predict="Prediction(model(x)[:, 0])", **settings):
    (root / "mine.py").write_text(METHOD.format(loss=loss, predict=predict))
    return small({"mine": {"method": f"{root / 'mine.py'}:Mine", **settings}}, epochs=4, keep="last") | {
        "save_models": True
    }


def assert_trained_right(sweep, root, path):
    stored = train(sweep, root / "out", compiled=path == "compiled")
    folder, groups = prepare(sweep, root / "out")
    assert set(stored["path"]) == {path}
    assert_equals_plain_loop(folder, [run for group in groups for run in group.runs], stored)


def assert_refused(sweep, root, message):
    folder, _ = prepare(sweep, root / "out")
    with pytest.raises(InputError, match=message):
        check_own_code(folder, read_manifest(folder))


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("width", "path"), [(3, "eager"), (12, "eager"), pytest.param(12, "compiled", marks=SOAK)])
@pytest.mark.parametrize(
    ("init", "forward"),
    [
        ("self.norm = nn.BatchNorm1d(self.body.out_features)", "h = self.norm(h)"),
        ("self.norm = nn.LayerNorm(self.body.out_features)", "h = h + self.norm(h).softmax(-1)"),
        ("self.mix = torch.randn(self.body.out_features)", "h = h * self.mix"),
        ("self.order = torch.randperm(self.body.out_features)", "h = h[:, self.order]"),
        ("self.drop = nn.Dropout(0.3)", "h = self.drop(h)"),
        ("self.body.bias.requires_grad_(False)", "h = nn.functional.relu(h + 0.5, inplace=True)"),
        ("self.conv = nn.Conv1d(1, 2, 3, padding=1)", "h = self.conv(h[:, None]).mean(1)"),
    ],
    ids=["batchnorm", "layernorm", "plain tensor", "integer tensor", "own dropout", "frozen", "convolution"],
)
def test_ordinary_networks_are_stacked(init, forward, width, path, tmp_path):
    assert_trained_right(
        with_net(tmp_path, {"dropout": {"p": {"grid": [0.1, 0.5]}}}, init, forward, width), tmp_path, path
    )


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("init", "forward"),
    [
        ("pass", "h = h if self.body.bias.mean() > 0 else -h"),
        ("pass", "h = h.masked_scatter(h > 0, 2 * h[h > 0])"),
        ("pass", "h = h - float(self.body.bias.detach().numpy().mean())"),
        ("self.gain = random.uniform(0.5, 2) * np.random.rand()", "h = h * self.gain"),
        ("self.gains = [torch.rand(()) for _ in range(2)]", "h = h * self.gains[1]"),
    ],
    ids=["branch", "mask", "numpy", "python attribute", "list of tensors"],
)
def test_what_cannot_be_stacked_runs_singly_and_says_so(init, forward, tmp_path, caplog):
    assert_trained_right(with_net(tmp_path, {"ensemble": {"members": 2}}, init, forward), tmp_path, "single")
    assert "ensemble cannot be stacked" in caplog.text


@pytest.mark.parametrize(
    ("init", "forward", "message"),
    [
        (
            "pass",
            "h = h + torch.poisson(torch.ones(1))",
            r"cannot be tied to the run's seed.*line 16: h = h \+ torch.po",
        ),
        ("pass", "h = h * random.random()", r"cannot be tied.*line 16: h = h \* random"),
        ("pass", "h = h * np.random.rand()", "cannot be tied to the run's seed"),
        ("self.odd = nn.RReLU()", "h = self.odd(h)", r"drawn by the layer 'odd' \(RReLU\) \(nets.py, line 16"),
        (
            "self.gain = None",
            "self.gain = self.gain or (np.random.rand() if self.training else None)",
            "cannot be tied to the run's seed",
        ),
        ("torch.manual_seed(42)", "pass", r"seeds a global generator \(nets.py, line 11: torch.manual_seed\(42\)"),
        ("np.random.seed(1)", "pass", r"seeds a global generator \(nets.py, line 11: np.random.seed"),
        ("random.seed(1)", "pass", r"seeds a global generator \(nets.py, line 11: random.seed"),
        ("pass", "h = h - h.mean(0)", "depends on its position or on the other rows"),
        ("pass", "h = h + torch.arange(len(h))[:, None]", "depends on its position or on the other rows"),
        ("self.mix = nn.TransformerEncoderLayer(4, 2, 8)", "h = self.mix(h.view(-1, 3, 4)).flatten(1)", "batch_first"),
        ("self.no_decay = ['bodi.bias']", "pass", "`no_decay` names no parameter.*Did you mean 'body.bias'"),
        ("self.calls = 0", "self.calls += 1", r"keeps state between calls \(in `calls`\)"),
        ("self.again = self.body", "pass", "registers the layer 'again' twice"),
        ("pass", "return self.head(h)[:, 0]", r"must map 7 rows to \(7, 2\), not to \(7,\)"),
        ("pass", "h = h.no_such_thing()", r"AttributeError.*nets.py, line \d+: h = h.no_such_thing"),
    ],
)
def test_unsound_networks_are_refused(init, forward, message, tmp_path):
    assert_refused(with_net(tmp_path, "single", init, forward), tmp_path, message)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_an_own_network(method, tmp_path):
    sweep = with_net(tmp_path, method, "self.norm = nn.BatchNorm1d(12)", "h = self.norm(h)", seeds=3)
    assert_same_metrics(train(sweep, tmp_path / "alone", "seeds=[2]"), train(sweep, tmp_path / "packed"), rtol=1e-5)


@SOAK
@pytest.mark.usefixtures("float64")
def test_the_compilers_cache_tells_constants_apart(tmp_path):
    for gain in (1.0, 3.0):
        (root := tmp_path / str(gain)).mkdir()
        assert_trained_right(with_net(root, forward=f"h = h * torch.tensor([{gain}] * 12)"), root, "compiled")


def test_batchnorm_is_in_eval_mode_while_sampling(tmp_path):
    # With no dropout left, a prediction could depend on the other test points only through batch statistics.
    sweep = with_net(tmp_path, {"dropout": {"p": 0}}, "self.norm = nn.BatchNorm1d(12)", "h = self.norm(h)", seeds=1)
    means = []
    for upper in (6, 60):
        train(sweep, tmp_path / str(upper), f"data.test_range=[-6,{upper}]")
        means.append(load_predictions(tmp_path / str(upper))["mean"][0])
    assert means[0] == pytest.approx(means[1], rel=1e-6)


@pytest.mark.usefixtures("float64")
def test_an_own_method_is_stacked(tmp_path):
    assert_trained_right(with_method(tmp_path, weight={"grid": [1e-8, 2.0]}), tmp_path, "eager")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wieght": 2}, "methods.mine: `wieght`.*Did you mean 'weight'"),
        ({"weight": "heavy"}, "`weight`.*valid number"),
        ({"loss": "model(batch.x)"}, "`loss` must return one number.*mine.py, line 12"),
        ({"predict": "model(x)"}, "must return a uqjobs.Prediction"),
        ({"predict": "Prediction(model(x))"}, r"Prediction.mean must have the shape \(rows,\).*mine.py, line 15"),
        ({"predict": "Prediction(x[:, 0], -0.02)"}, r"aleatoric must not be below 0.* -0.02 \(mine.py, line 15: ret"),
        ({"predict": "Prediction(x[:, 0], 0.02, -0.01)"}, "epistemic must not be below 0"),
        ({"predict": "Prediction(x[:, 0], 0.02, df=1.5)"}, "df must not be below 2"),
        ({"predict": "Prediction(x.T, 1.0, weights=[0.5, 0.7])"}, r"weights must sum to 1.* \(mine.py, line 15"),
        ({"predict": "Prediction(quantiles=x.T, levels=[5, 95])"}, r"between 0 and 1.* \(mine.py, line 15"),
        ({"predict": "Prediction(quantiles=x, levels=[0.1, 0.9])"}, r"\(levels, rows\).* \(mine.py, line 15"),
        ({"predict": "Prediction(samples=x[:, 0])"}, r"two samples or more.* \(mine.py, line 15"),
        ({"predict": "Prediction(model(x + torch.randn_like(x))[:, 0])"}, "needs a field such as `passes"),
        ({"loss": "(model(batch.x) - batch.y).square().mean()"}, r"broadcast to \(rows, rows\).*mine.py, line 12"),
    ],
)
def test_unsound_methods_are_refused(options, message, tmp_path):
    assert_refused(with_method(tmp_path, **options), tmp_path, message)


def test_a_variance_that_turns_negative_in_training_is_an_error(tmp_path):
    loss, predict = "model[0].bias.mean()", "Prediction(model(x)[:, 0], 1 + model[0].bias.mean())"
    sweep = with_method(tmp_path, loss, predict) | {"train": {"lr": 0.1, "epochs": 20}}
    folder, _ = prepare(sweep, tmp_path / "out")
    check_own_code(folder, read_manifest(folder))
    with pytest.raises(InputError, match=r"aleatoric must not be below 0.*mine.py, line 15"):
        train(sweep, tmp_path / "out")


def test_a_variance_that_rounds_below_zero_is_zero(tmp_path):
    runs = train(with_method(tmp_path, predict="Prediction(model(x)[:, 0], 1.0, -1e-8)"), tmp_path / "out")
    assert list(runs["epistemic_var"]) == [0, 0]


def test_an_import_inside_predict_is_no_random_draw(tmp_path):
    (tmp_path / "helper.py").write_text("import random\nrandom.random()\n")
    sweep = with_method(tmp_path)
    source = (tmp_path / "mine.py").read_text()
    (tmp_path / "mine.py").write_text(source.replace("return Prediction", "import helper; return Prediction"))
    assert set(train(sweep, tmp_path / "out")["status"]) == {"ok"}


@pytest.mark.usefixtures("float64")
def test_weight_decay_spares_what_a_module_names(tmp_path):
    init = "self.spared = nn.Parameter(torch.ones(12)); self.no_decay = ['spared']"
    assert_trained_right(with_net(tmp_path, "single", init, "h = h * self.spared", weight_decay=0.1), tmp_path, "eager")


def test_members_that_start_alike_must_differ_somehow(tmp_path, caplog):
    forward = "for value in self.parameters(): nn.init.normal_(value, generator=torch.Generator().manual_seed(0))"
    sweep = with_net(tmp_path, "ensemble")
    source = (tmp_path / "nets.py").read_text()
    (tmp_path / "nets.py").write_text(source.replace("outputs)\n\n", f"outputs)\n        {forward}\n\n"))
    assert_refused(sweep | {"train": {"batch_size": "full"}}, tmp_path, "all would be equal")
    folder, _ = prepare(sweep, tmp_path / "batches")
    check_own_code(folder, read_manifest(folder))
    assert "differ only through training" in caplog.text


# Each adds noise of variance 1 to the mean, in the units of the standardised target.
@pytest.mark.parametrize(
    "noise",
    [
        "torch.randn(len(x))",
        "torch.randn(128, len(x)).sum(0) / 128**0.5",  # as wide as a chunk of rows
        "torch.randn(len(x) * 4).view(-1, 4).sum(1) / 2",
        "torch.randn(4 * len(x)).view(4, -1).sum(0) / 2",
        "torch.stack([torch.randn(()) if row[0] > 0 else -torch.randn(()) for row in x])",
    ],
    ids=["rows", "rows last", "folded", "tiled", "row by row"],
)
def test_own_draws_are_the_same_for_every_row(noise, tmp_path):
    passes = 3 if "for row" in noise else 200
    sweep = with_method(tmp_path, predict=f"Prediction({noise}, 1.0)", passes=passes)
    source = (tmp_path / "mine.py").read_text()
    (tmp_path / "mine.py").write_text(source.replace("    weight:", "    passes: int\n    weight:"))
    train(sweep | {"data": table(tmp_path), "seeds": 1, "train": {"epochs": 1}}, tmp_path / "out")
    found = assert_rows_stand_alone(tmp_path / "out")
    assert passes == 3 or found["epistemic_std"] == pytest.approx(found["aleatoric_std"], rel=0.2)


def built(name, factory, **settings):
    return build(built_in_class(name)(**settings), Network(OwnModelSettings(factory="nets.py:make"), 2, factory), key=0)


@pytest.mark.parametrize("name", METHODS)
def test_an_activation_used_twice_survives(name):
    def make(inputs, outputs):
        tanh = nn.Tanh()
        return nn.Sequential(nn.Linear(inputs, 4), tanh, nn.Linear(4, 4), tanh, nn.Linear(4, outputs))

    assert sum(isinstance(layer, nn.Tanh) for layer in built(name, make).modules()) == 2


@pytest.mark.parametrize(("name", "kind"), [("dropout", InputDropout), ("dropconnect", DropConnectLinear)])
def test_a_leading_flatten_brings_no_noise_to_the_inputs(name, kind):
    def make(inputs, outputs):
        return nn.Sequential(
            nn.Flatten(), nn.BatchNorm1d(inputs), nn.Linear(inputs, 4), nn.Tanh(), nn.Linear(4, outputs)
        )

    kinds = [type(layer) for layer in built(name, make).modules()]
    assert kinds.count(kind) == 1
    assert kinds.index(kind) > kinds.index(nn.Tanh)


@pytest.mark.parametrize("name", METHODS)
def test_a_custom_initialisation_is_kept(name):
    def make(inputs, outputs):
        net = nn.Sequential(nn.Linear(inputs, 4), nn.Tanh(), nn.Linear(4, outputs, bias=False))
        nn.init.constant_(net[0].weight, 7)
        nn.init.constant_(net[2].weight, 3)
        return net

    model = built(name, make)
    for shape, value in (((4, 2), 7.0), ((1, 4), 3.0)):
        assert any(torch.equal(weight[: shape[0]], torch.full(shape, value)) for weight in model.parameters())
    assert not any(buffer.any() for key, buffer in model.named_buffers() if key.endswith("prior_mu"))
