"""Monte Carlo dropout (Gal and Ghahramani, 2016)."""

from typing import Any

from torch import Tensor, nn

from uqjobs.methods.base import Prediction
from uqjobs.methods.catalog import DropoutSettings
from uqjobs.methods.heads import HeadMethod
from uqjobs.methods.networks.base import Network


class InputDropout(nn.Dropout):
    """The method's dropout. Any other in the network keeps its own rate."""


class Dropout(DropoutSettings, HeadMethod):
    def build(self, network: Network) -> nn.Module:
        net, hidden = network.with_hidden_layers(self.outputs)
        for layer in hidden:
            # A hook leaves the layer in its place, with all that the network may know of it.
            module = net.get_submodule(layer.name)
            module.input_dropout = InputDropout(self.p)
            module.register_forward_pre_hook(_drop_input, with_kwargs=True)
        return net

    def predict(self, model: nn.Module, x: Tensor) -> Prediction:
        # The rate is a Python attribute, which would otherwise be the first run's for the whole pack.
        for layer in model.modules():
            if isinstance(layer, InputDropout):
                layer.p = self.p
        return super().predict(model, x)


def _drop_input(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """Self-attention is given its input three times."""
    x = next(value for value in (*args, *kwargs.values()) if isinstance(value, Tensor))
    dropped = layer.input_dropout(x)
    return (
        tuple(dropped if value is x else value for value in args),
        {name: dropped if value is x else value for name, value in kwargs.items()},
    )
