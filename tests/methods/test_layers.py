"""Under every method, a layer of the user's keeps its meaning or is refused by its name."""

import warnings
from contextlib import nullcontext

import pytest
import torch
from probly.method import bayesian, dropconnect, dropout
from torch import nn
from torch.distributions import Normal
from torch.nn.utils import parametrizations, parametrize

from tests.training.harness import METHODS
from tests.training.test_own_code import assert_trained_right, built, with_net
from uqjobs.errors import InputError
from uqjobs.methods.base import Batch
from uqjobs.methods.bayesian import kl_divergence
from uqjobs.methods.networks.base import Network
from uqjobs.methods.networks.settings import OwnModelSettings
from uqjobs.methods.single import Single
from uqjobs.training.code_checks import check_keeps_layers
from uqjobs.training.loading import built_in_class

X = torch.randn(20, 2, generator=torch.Generator().manual_seed(0))


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(4, 4)

    def forward(self, x):
        return self.inner(x).tanh() @ self.inner.weight


def hooked():
    layer = nn.Linear(4, 4)
    layer.register_forward_hook(lambda layer, x, y: y.sin())
    return layer


def old_weight_norm():
    with warnings.catch_warnings(action="ignore"):
        return nn.utils.weight_norm(nn.Linear(4, 4))


def convolution(layer, *shape):
    return nn.Sequential(nn.Unflatten(1, (1, *shape)), layer, nn.Flatten())


# How to make the middle layer, and the methods that refuse it.
MIDDLES = {
    "frozen": (lambda: nn.Linear(4, 4).requires_grad_(False), ""),
    "no bias": (lambda: nn.Linear(4, 4, bias=False), ""),
    "lazy": (lambda: nn.LazyLinear(4), ""),
    "residual": (lambda: Residual(nn.Linear(4, 4)), ""),
    "positive": (
        lambda: parametrize.register_parametrization(nn.Linear(4, 4), "weight", nn.Softplus()),
        "dropconnect batchensemble",
    ),
    "orthogonal": (lambda: parametrizations.orthogonal(nn.Linear(4, 4)), "dropconnect batchensemble"),
    "old weight norm": (old_weight_norm, "dropconnect batchensemble"),
    "subclass": (lambda: Doubling(4, 4), "batchensemble"),
    "hook": (hooked, "batchensemble"),
    "tied": (Tied, "batchensemble"),
    "conv1d": (lambda: convolution(nn.Conv1d(1, 1, 3, padding=1), 4), "batchensemble"),
    "conv2d": (lambda: convolution(nn.Conv2d(1, 1, 3, padding=1), 2, 2), ""),
    "circular": (lambda: convolution(nn.Conv2d(1, 1, 3, padding=1, padding_mode="circular"), 2, 2), "batchensemble"),
}
SILENCED = {"dropout": {"p": 0}, "dropconnect": {"p": 0}, "bayesian": {"posterior_std": 1e-6}}


def around(middle):
    return lambda inputs, outputs: nn.Sequential(nn.Linear(inputs, 4), middle(), nn.Tanh(), nn.Linear(4, outputs))


def mean_of(name, model, **settings):
    return built_in_class(name)(**settings).predict(model, X).mean


@pytest.mark.parametrize("middle", MIDDLES)
@pytest.mark.parametrize("name", METHODS)
def test_with_its_noise_off_a_method_computes_what_the_network_does(name, middle):
    make, refusing = MIDDLES[middle]
    if name in refusing.split():
        with pytest.raises(InputError, match=f"{name} cannot take the layer '1"):
            built(name, around(make))
        return
    settings = SILENCED.get(name, {}) | ({} if name == "evidential" else {"head": "constant"})
    model, plain = built(name, around(make), **settings), built("single", around(make), head="constant")
    for key, value in model.named_parameters():
        if key.endswith((".r", ".s")):
            nn.init.ones_(value)
    found = mean_of(name, model, **settings)
    torch.testing.assert_close(found, plain(X)[:, 0].expand_as(found), atol=1e-4, rtol=1e-4)
    if middle == "frozen":
        frozen = [value for value in model.parameters() if not value.requires_grad]
        assert torch.equal(
            torch.cat([value.flatten() for value in frozen]), nn.utils.parameters_to_vector(plain[1].parameters())
        )


@pytest.mark.parametrize("middle", MIDDLES)
@pytest.mark.parametrize("name", SILENCED)
def test_no_hidden_layer_is_left_deterministic(name, middle):
    make, refusing = MIDDLES[middle]
    if name not in refusing.split():
        settings = {"posterior_std": 0.1} if name == "bayesian" else {"p": 0.5}
        model, given = built(name, around(make), **settings), []
        net = getattr(model, "net", model)
        net[0].register_forward_hook(lambda layer, x, y: X.repeat(1, 2))
        net[2].register_forward_pre_hook(lambda layer, x: given.append(x[0]))
        for _ in range(5):
            model(X)
        assert all(torch.equal(given[0], each) for each in given) == ((name, middle) == ("bayesian", "frozen"))


def test_the_elbo_covers_layers_that_probly_has_no_form_of():
    model = built("bayesian", lambda inputs, outputs: Doubling(inputs, outputs), posterior_std=0.2, prior_std=3.0)
    means = nn.utils.parameters_to_vector(model.net.parameters())
    expected = torch.distributions.kl_divergence(Normal(means, 0.2), Normal(0, 3.0)).sum()
    torch.testing.assert_close(kl_divergence(model), expected)


def test_the_weights_of_vblls_noise_have_the_prior_of_its_mean():
    model = built("vbll", around(nn.Identity), prior_scale=3.0)
    nn.init.zeros_(model[-1].noise_weight)
    before = kl_divergence(model)
    nn.init.ones_(model[-1].noise_weight)
    prior = Normal(0, (3.0 * 2 / 4) ** 0.5)  # probly scales it by 2 / inputs
    torch.testing.assert_close(
        kl_divergence(model) - before, prior.log_prob(torch.zeros(4)).sum() - prior.log_prob(torch.ones(4)).sum()
    )


@pytest.mark.parametrize("name", ["evidential", "vbll", "laplace"])
@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (lambda outputs: [nn.Linear(2, outputs).requires_grad_(False)], "the layer '1'.*frozen"),
        (lambda outputs: [parametrizations.weight_norm(nn.Linear(2, outputs))], "the layer '1'.*parametrised"),
        (lambda outputs: [nn.Linear(2, outputs), nn.Softmax(-1)], "must return a Linear's result"),
    ],
)
def test_an_output_layer_that_cannot_be_replaced_is_refused(name, ending, message):
    with pytest.raises(InputError, match=message):
        built(name, lambda inputs, outputs: nn.Sequential(nn.Linear(inputs, 2), *ending(outputs)))


class Backwards(nn.Module):
    """Registers its output layer first, and runs a frozen backbone without gradients."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.last, self.backbone = nn.Linear(4, outputs), nn.Linear(inputs, 4).requires_grad_(False)

    def forward(self, x):
        with torch.no_grad():
            features = self.backbone(x).tanh()
        return self.last(features)


@pytest.mark.parametrize("name", METHODS)
def test_layers_count_in_the_order_of_their_use(name):
    model, one = built(name, Backwards), torch.tensor(1.0)
    assert built_in_class(name)().loss(model, Batch(X, X[:, 0], one, one)).requires_grad
    backbone = getattr(model, "net", model).backbone
    assert type(backbone) is nn.Linear and not list(backbone.children())


class ByPosition(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), nn.Linear(4, 4))

    def forward(self, x):
        return self.blocks[1](self.blocks[0](x))


@pytest.mark.parametrize(
    ("transform", "middle", "message"),
    [
        (bayesian, MIDDLES["frozen"][0], r"replaces the layer '1' \(Linear\).*frozen"),
        (dropconnect, MIDDLES["positive"][0], "replaces the layer '1'.*parametrised"),
        (dropout, MIDDLES["residual"][0], r"replaces the layer '1' \(Residual\).*`forward` of its own"),
        (dropout, ByPosition, "probly would change"),
        (dropout, MIDDLES["frozen"][0], None),
    ],
)
def test_an_own_method_may_not_lose_a_layers_meaning_to_probly(transform, middle, message):
    class Mine(Single):
        def build(self, network):
            return transform(network(1))

    with pytest.raises(InputError, match=message) if message else nullcontext():
        check_keeps_layers(Mine(), Network(OwnModelSettings(factory="nets.py:make"), 2, around(middle)))


def test_a_network_is_examined_once():
    calls = []

    class Counted(nn.Linear):
        def forward(self, x):
            calls.append(x)
            return super().forward(x)

    network = Network(OwnModelSettings(factory="nets.py:make"), 2, around(lambda: Counted(4, 4)))
    network.with_hidden_layers(1)
    calls.clear()
    network.with_hidden_layers(1)
    assert not calls


SEQUENCES = {
    "lstm": ("self.mix = nn.LSTM(4, 4, 2, dropout=0.2, batch_first=True)", "self.mix(h)[0]"),
    "transformer": ("self.mix = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)", "self.mix(h)"),
    "attention": ("self.mix = nn.MultiheadAttention(4, 2, dropout=0.2, batch_first=True)", "self.mix(h, h, h)[0]"),
}


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("layer", "name"), [("lstm", "bayesian"), ("transformer", "dropconnect"), ("attention", "dropout")]
)
def test_sequence_layers_with_dropout_are_stacked(layer, name, tmp_path):
    init, call = SEQUENCES[layer]
    forward = f"h = h.view(-1, 2, 4); h = {call}.flatten(1)"
    assert_trained_right(with_net(tmp_path, {name: {"passes": 4}}, init, forward, 8, epochs=2), tmp_path, "eager")
