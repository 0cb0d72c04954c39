"""Base networks, and what the methods need to know of their layers."""

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import pairwise
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from uqjobs.data.layout import Layout
from uqjobs.errors import InputError
from uqjobs.methods.networks.embedding import USUAL_WIDTH, Embedding
from uqjobs.methods.networks.layers import Layer, Survey, probe, survey
from uqjobs.methods.networks.settings import MlpSettings, ModelSettings, TabularSettings

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU, "silu": nn.SiLU, "elu": nn.ELU}
PROBE_ROWS = 7
# The tabular network starts small, so that it is nearly linear and predicts about the targets' own distribution.
HIDDEN_GAIN, OUTPUT_GAIN, BIAS_STD = 0.3, 0.1, 0.1


@dataclass(frozen=True)
class Network:
    """Call it with a number of outputs to get a fresh network from `(rows, features)` to `(rows, outputs)`.

    Only the first network with each number of outputs is examined, since that costs far more than building one.
    """

    settings: ModelSettings
    features: int
    factory: Callable[..., nn.Module] | None = None  # the user's
    layout: Layout = ()  # of the features; only the tabular network needs it
    _surveys: dict[int, Survey] = field(default_factory=dict, compare=False, repr=False)

    def __call__(self, outputs: int) -> nn.Module:
        if isinstance(self.settings, MlpSettings):
            return nn.Sequential(*_dense_layers(self.settings, self.features, outputs))
        if isinstance(self.settings, TabularSettings):
            return _tabular(self.settings, self.layout, outputs)
        assert self.factory is not None
        net = self.factory(self.features, outputs, **deepcopy(self.settings.model_extra or {}))
        if not isinstance(net, nn.Module):
            raise InputError(f"{self.name} returned a {type(net).__name__}, not a torch.nn.Module.")
        self._unshare(net)
        if self._survey(net, outputs).lazy:
            probe(net, self.example)
        return net.train()

    def with_layers(self, outputs: int) -> tuple[nn.Module, tuple[Layer, ...]]:
        """A fresh network, and the weight layers that it uses."""
        net = self(outputs)
        return net, self._survey(net, outputs).layers

    def with_hidden_layers(self, outputs: int) -> tuple[nn.Module, list[Layer]]:
        """A fresh network, and those of its weight layers that do not read the inputs themselves."""
        net, layers = self.with_layers(outputs)
        for layer in layers:
            if not layer.called and issubclass(layer.kind, nn.Linear):
                layer.refuse("This method", "the network reads its weights without calling it", "Call the layer.")
        if not (hidden := [layer for layer in layers if layer.hidden]):
            raise InputError("This method needs a hidden layer: every weight layer of the network reads its inputs.")
        return net, hidden

    def with_output_layer(self, outputs: int, make: Callable[[nn.Linear], nn.Module]) -> nn.Module:
        """A fresh network, whose output layer is replaced by what `make` makes of it."""
        net, layers = self.with_layers(outputs)
        layer = next((layer for layer in layers if layer.gives_output and issubclass(layer.kind, nn.Linear)), None)
        if layer is None:
            raise InputError(f"This method replaces the output layer, so {self.name} must return a Linear's result.")
        if layer.peculiarity:
            layer.refuse("This method", f"it replaces the output layer, and {layer.peculiarity}")
        return replace_layer(net, layer.name, make)

    def hidden_only(self, transform: Callable[[nn.Module], nn.Module], outputs: int) -> nn.Module:
        """Apply a probly transform to each Linear that does not read the inputs themselves.

        probly spares whichever layer was registered first, so a leading Flatten would bring dropout to the inputs.
        """
        net, hidden = self.with_hidden_layers(outputs)

        def transformed(layer: nn.Module) -> nn.Module:
            _, *parts = transform(nn.Sequential(nn.Identity(), layer)).children()
            return parts[0] if len(parts) == 1 else nn.Sequential(*parts)

        if not (linears := [layer for layer in hidden if issubclass(layer.kind, nn.Linear)]):
            raise InputError("`hidden_only` needs a hidden layer: the network has no Linear after its first layer.")
        for layer in linears:
            replace_layer(net, layer.name, transformed)
        return net

    @property
    def name(self) -> str:
        return getattr(self.settings, "factory", "the network")

    @property
    def sets_weights(self) -> bool:
        """Whether it has an initialisation of its own, which a layer that replaces one of its layers should keep."""
        return not isinstance(self.settings, MlpSettings)

    @property
    def example(self) -> Tensor:
        return torch.linspace(-2, 2, PROBE_ROWS * self.features).view(PROBE_ROWS, self.features)

    def _unshare(self, net: nn.Module) -> None:
        """probly deletes the second use of a module, so give each use its own copy."""
        seen = set()
        for name, module in list(net.named_modules(remove_duplicate=False)):
            if module in seen:
                if list(module.parameters()):
                    raise InputError(
                        f"{self.name} registers the layer '{name}' twice, and probly cannot keep its weights tied. "
                        "Register it once, and call it twice in `forward`."
                    )
                net.set_submodule(name, deepcopy(module))
            seen.add(module)

    def _survey(self, net: nn.Module, outputs: int) -> Survey:
        if outputs not in self._surveys:
            found = survey(net, self.example)
            shape = tuple(found.output.shape) if isinstance(found.output, Tensor) else type(found.output).__name__
            if shape != (PROBE_ROWS, outputs):
                hint = (
                    " Use the factory's second argument, or set `head: constant`." if shape == (PROBE_ROWS, 1) else ""
                )
                raise InputError(
                    f"{self.name} must map {PROBE_ROWS} rows to ({PROBE_ROWS}, {outputs}), not to {shape}.{hint}"
                )
            self._surveys[outputs] = found
        return self._surveys[outputs]


def _dense_layers(settings: MlpSettings | TabularSettings, inputs: int, outputs: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise((inputs, *settings.hidden, outputs)):
        layers += [nn.Linear(fan_in, fan_out), ACTIVATIONS[settings.activation]()]
    return layers[:-1]


def _tabular(settings: TabularSettings, layout: Layout, outputs: int) -> nn.Module:
    embedding = Embedding(settings, layout)
    layers = _dense_layers(settings, embedding.width, outputs)
    linears: list[Any] = layers[::2]
    for linear in linears:
        fan_in = USUAL_WIDTH if linear is linears[0] else linear.in_features
        nn.init.normal_(linear.weight, std=(OUTPUT_GAIN if linear is linears[-1] else HIDDEN_GAIN) / math.sqrt(fan_in))
        nn.init.normal_(linear.bias, std=BIAS_STD)
    return nn.Sequential(embedding, *layers)


class RandomWeights(nn.Module):
    """Runs `net` with some of its parameters drawn anew at each call. It serves layers that probly has no form of."""

    def __init__(self, net: nn.Module, samplers: Mapping[str, nn.Module]) -> None:
        """`samplers` maps a parameter's name to a module that is given its value, and returns a draw."""
        super().__init__()
        self.net, self.names, self.samplers = net, tuple(samplers), nn.ModuleList(samplers.values())

    def forward(self, x: Tensor) -> Tensor:
        return functional_call(self.net, {name: draw(value) for name, draw, value in self.parts()}, (x,))

    def parts(self) -> list[tuple[str, Any, Tensor]]:
        """Each parameter's name, sampler and value."""
        return [(name, draw, attrgetter(name)(self.net)) for name, draw in zip(self.names, self.samplers, strict=True)]


def replace_layer(net: nn.Module, name: str, make: Callable[[Any], nn.Module]) -> nn.Module:
    """Unlike probly's transforms, this neither copies the network nor flattens its nn.Sequentials."""
    new = make(net.get_submodule(name))
    if not name:
        return new
    net.set_submodule(name, new)
    return net


def member_of(net: nn.Module) -> nn.Module:
    """`net` as probly's transforms rebuild it, with its weights kept."""
    from probly.method import ensemble  # slow to import, and seldom needed

    members: Any = ensemble(net, num_members=1, reset_params=False)
    return members[0]
