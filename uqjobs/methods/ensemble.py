"""Deep ensembles (Lakshminarayanan et al., 2017)."""

from torch import nn

from uqjobs.methods.catalog import EnsembleSettings
from uqjobs.methods.heads import HeadMethod
from uqjobs.methods.networks.base import Network


class Ensemble(EnsembleSettings, HeadMethod):
    def build(self, network: Network) -> nn.Module:
        # Each member comes from a fresh base, since probly's reset would discard a custom initialisation.
        return network(self.outputs)
