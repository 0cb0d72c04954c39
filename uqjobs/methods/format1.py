"""The methods as format 1 built them, so that its saved models find their tensors and predict as they did.

probly's transforms then rebuilt the whole network, which renamed its layers and unfroze them. Each class here comes
before its built-in base, and after any subclass of the user's.
"""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch
from probly.layers.torch import VBLLLayer
from torch import Tensor, nn

from uqjobs.methods.base import Method, Prediction
from uqjobs.methods.batchensemble import BatchEnsemble
from uqjobs.methods.bayesian import Bayesian, with_noise_level
from uqjobs.methods.dropconnect import DropConnect
from uqjobs.methods.dropout import Dropout, InputDropout
from uqjobs.methods.ensemble import Ensemble
from uqjobs.methods.evidential import Evidential
from uqjobs.methods.networks.base import Network, member_of
from uqjobs.methods.networks.layers import probe
from uqjobs.methods.vbll import Vbll


@cache
def as_in_format_1(method: type[Method]) -> type[Method]:
    earlier = [each for each in _METHODS if issubclass(method, each.__bases__[0])]
    bases = earlier if any(issubclass(each, method) for each in earlier) else [method, *earlier]
    return type(method.__name__, (*bases, Format1), {"__module__": method.__module__})


def _transforms() -> Any:
    return import_module("probly.method")  # slow to import, and today's methods do without it


class Format1:
    """Marks a method whose predictions draw fresh noise for each row."""


class Format1Network(Network):
    def hidden_only(self, transform: Callable[[nn.Module], nn.Module], outputs: int) -> nn.Module:
        net = self(outputs)
        trained = {name: value.requires_grad for name, value in net.named_parameters()}
        linears = {layer: name for name, layer in net.named_modules() if isinstance(layer, nn.Linear)}
        first = set()
        hooks = [
            layer.register_forward_pre_hook(lambda layer, x: None if x[0].requires_grad else first.add(layer))
            for layer in linears
        ]
        for value in net.parameters():
            value.requires_grad_(value.requires_grad and value.dim() > 1)
        with torch.enable_grad():
            probe(net, self.example)
        for name, value in net.named_parameters():
            value.requires_grad_(trained[name])
        for hook in hooks:
            hook.remove()
        for layer in first:
            net.set_submodule(linears[layer], _InputLinear(layer))
        return transform(nn.Sequential(nn.Identity(), net))


class _InputLinear(nn.Module):
    """A Linear that probly does not recognise."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight, self.bias)


class _Dropout(Dropout):
    def build(self, network: Network) -> nn.Module:
        return network.hidden_only(self._insert, self.outputs)

    def _insert(self, net: nn.Module) -> nn.Module:
        for layer in net.modules():
            vars(layer)["was_given"] = True
        net = _transforms().dropout(net, p=self.p)
        for layer in net.modules():
            if isinstance(layer, nn.Dropout) and not hasattr(layer, "was_given"):
                layer.__class__ = InputDropout
        return net


class _DropConnect(DropConnect):
    def build(self, network: Network) -> nn.Module:
        return network.hidden_only(partial(_transforms().dropconnect, p=self.p), self.outputs)


class _Ensemble(Ensemble):
    def build(self, network: Network) -> nn.Module:
        return member_of(network(self.outputs))


class _BatchEnsemble(BatchEnsemble):
    def build(self, network: Network) -> nn.Module:
        return _transforms().batchensemble(network(self.outputs), num_members=self.members, use_base_weights=True)


class _Bayesian(Bayesian):
    def build(self, network: Network) -> nn.Module:
        model: Any = _transforms().bayesian(network(self.outputs), use_base_weights=network.factory is not None)
        return with_noise_level(model) if self.objective == "elbo" and self.head == "constant" else model


class _Evidential(Evidential):
    def build(self, network: Network) -> nn.Module:
        net = network(1)
        last = [layer for layer in net.modules() if isinstance(layer, nn.Linear)][-1]
        if last.bias is None:
            last.bias = nn.Parameter(torch.zeros(1))
        return _transforms().evidential_regression(net)


class _Vbll(Vbll):
    def build(self, network: Network) -> nn.Module:
        return _transforms().vbll(network(1), parameterization=self.parameterization, prior_scale=self.prior_scale)

    def predict(self, model: nn.Module, x: Tensor) -> Prediction:
        mean, variance = model(x)
        (layer,) = (layer for layer in model.modules() if isinstance(layer, VBLLLayer))
        noise_var = (2 * layer.noise_logdiag).exp()
        return Prediction(mean[:, 0], noise_var, (variance[:, 0] - noise_var).clamp(min=0))


_METHODS = _Dropout, _DropConnect, _Ensemble, _BatchEnsemble, _Bayesian, _Evidential, _Vbll
