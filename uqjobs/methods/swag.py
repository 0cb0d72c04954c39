"""SWAG: a Gaussian with the mean and covariance of the optimiser's late iterates (Maddox et al., 2019)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from uqjobs.methods.base import Batch
from uqjobs.methods.catalog import SwagSettings
from uqjobs.methods.heads import HeadMethod
from uqjobs.methods.networks.base import Network
from uqjobs.methods.networks.snapshots import Snapshots


class GaussianOfSnapshots(Snapshots):
    """Its covariance is `scale` times the sum of the snapshots' covariance and of that matrix's diagonal."""

    mean: Tensor
    std: Tensor
    scale: Tensor

    def __init__(self, net: nn.Module, capacity: int, scale: float) -> None:
        super().__init__(net, capacity)
        self.register_buffer("mean", torch.zeros_like(self.snapshots[0]))
        self.register_buffer("std", torch.zeros_like(self.snapshots[0]))
        self.register_buffer("scale", torch.tensor(scale))

    def take(self) -> None:
        super().take()
        self.mean.copy_(self.snapshots.sum(0) / self.count)
        deviations = (self.snapshots - self.mean) * self._filled()[:, None]
        self.std.copy_((deviations.square().sum(0) / self._degrees()).sqrt())

    def draw(self) -> Tensor:
        shares = torch.randn(len(self.snapshots)) * self._filled() * self._degrees().rsqrt()
        low_rank = (shares[None] @ self.snapshots)[0] - shares.sum() * self.mean
        return self.mean + self.scale.sqrt() * (low_rank + self.std * torch.randn_like(self.std))

    def _filled(self) -> Tensor:
        return (torch.arange(len(self.snapshots)) < self.count).to(self.count.dtype)

    def _degrees(self) -> Tensor:
        return (self.count - 1).clamp(min=1)


class Swag(SwagSettings, HeadMethod):
    def build(self, network: Network) -> nn.Module:
        return GaussianOfSnapshots(network(self.outputs), self.snapshots, self.scale)

    def loss(self, model: Any, batch: Batch) -> Tensor:
        return super().loss(model.net, batch)

    def collection_times(self) -> list[float]:
        """Each is a fixed multiple of the one before, so the latest snapshots span the same share at any time.

        Validation can then stop SWAG early, as it does other methods. Snapshots from the end of a fixed budget would
        come from a network that has fitted the noise.
        """
        ratio = self.start ** (1 / self.snapshots)
        earlier = math.ceil(math.log(self.keep_from(), ratio))
        return [ratio**index for index in reversed(range(earlier + self.snapshots))]

    def collect_state(self, model: Any) -> None:
        model.take()
