"""One plain network: the baseline, with no epistemic variance."""

from torch import nn

from uqjobs.methods.catalog import SingleSettings
from uqjobs.methods.heads import HeadMethod
from uqjobs.methods.networks.base import Network


class Single(SingleSettings, HeadMethod):
    def build(self, network: Network) -> nn.Module:
        return network(self.outputs)
