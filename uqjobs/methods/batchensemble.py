"""BatchEnsemble (Wen et al., 2020): members share a weight matrix and differ by rank-one factors."""

from probly.layers.torch import BatchEnsembleConv2d, BatchEnsembleLinear
from torch import Tensor, nn

from uqjobs.errors import InputError
from uqjobs.methods.base import Prediction
from uqjobs.methods.catalog import BatchEnsembleSettings
from uqjobs.methods.heads import HeadMethod
from uqjobs.methods.networks.base import Network, replace_layer

COUNTERPARTS: dict[type, type] = {nn.Linear: BatchEnsembleLinear, nn.Conv2d: BatchEnsembleConv2d}


class BatchEnsemble(BatchEnsembleSettings, HeadMethod):
    def build(self, network: Network) -> nn.Module:
        net, layers = network.with_layers(self.outputs)
        if not (trained := [layer for layer in layers if not layer.frozen]):
            raise InputError("batchensemble needs a weight layer that is not frozen.")
        for layer in trained:
            if layer.peculiarity:
                layer.refuse("batchensemble", f"it replaces the layer, and {layer.peculiarity}")
            if layer.kind not in COUNTERPARTS or (layer.kind is nn.Linear and not layer.reads_rows):
                layer.refuse("batchensemble", "its members can differ only in a Conv2d, or a Linear of 2-D inputs")
            net = replace_layer(net, layer.name, self._with_factors)
        return net

    def predict(self, model: nn.Module, x: Tensor) -> Prediction:
        # probly deals the rows out among the members, so each needs its own copy of them.
        return self.read(model(x.repeat(self.members, 1)).view(self.members, len(x), self.outputs))

    def _with_factors(self, layer: nn.Linear | nn.Conv2d) -> nn.Module:
        new = COUNTERPARTS[type(layer)](layer, self.members, use_base_weights=True)
        new.bias.requires_grad_(layer.bias is not None)  # probly gives every layer one, which starts at zero
        return new
