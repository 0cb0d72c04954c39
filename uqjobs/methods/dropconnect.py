"""Monte Carlo DropConnect (Wan et al., 2013; Mobiny et al., 2021)."""

from functools import partial

import torch
from probly.layers.torch import DropConnectLinear
from torch import Tensor, nn

from uqjobs.methods.base import Prediction
from uqjobs.methods.catalog import DropConnectSettings
from uqjobs.methods.heads import HeadMethod
from uqjobs.methods.networks.base import Network, RandomWeights, replace_layer
from uqjobs.methods.networks.layers import own_parameters


class Mask(nn.Module):
    """What DropConnectLinear does to its matrix, for any other."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, weight: Tensor) -> Tensor:
        return weight * (torch.rand_like(weight) > self.p if self.training else 1 - self.p)


class DropConnect(DropConnectSettings, HeadMethod):
    def build(self, network: Network) -> nn.Module:
        net, hidden = network.with_hidden_layers(self.outputs)
        others: set[int] = set()
        for layer in hidden:
            if layer.computes_weight:
                layer.refuse("dropconnect", "its weights are parametrised, and a mask would break that constraint")
            if layer.is_plain(nn.Linear):
                replace_layer(net, layer.name, partial(DropConnectLinear, p=self.p))
            else:
                others |= {id(weight) for weight in own_parameters(net.get_submodule(layer.name)) if weight.dim() > 1}
        names = [name for name, weight in net.named_parameters() if id(weight) in others] if others else []
        return RandomWeights(net, {name: Mask(self.p) for name in names}) if names else net

    def predict(self, model: nn.Module, x: Tensor) -> Prediction:
        # The rate is a Python attribute, which would otherwise be the first run's for the whole pack.
        for layer in model.modules():
            if isinstance(layer, DropConnectLinear | Mask):
                layer.p = self.p
        return super().predict(model, x)
