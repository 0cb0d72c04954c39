"""Stochastic gradient Hamiltonian Monte Carlo (Chen et al., 2014), preconditioned as in Li et al. (2016)."""

from typing import Any

import torch
from torch import Tensor, nn

from uqjobs.methods.base import Batch
from uqjobs.methods.bayesian import noise_level, with_noise_level
from uqjobs.methods.catalog import SghmcSettings
from uqjobs.methods.heads import HeadMethod, log_likelihood
from uqjobs.methods.networks.base import Network
from uqjobs.methods.networks.snapshots import Snapshots

# Of the preconditioner. The sampler treats it as constant, so it must change far more slowly than the chain moves.
# Freezing it would be exact, but a unit that comes back to life would then take steps that are far too large.
MEMORY = 0.999


class Sghmc(SghmcSettings, HeadMethod):
    def build(self, network: Network) -> nn.Module:
        model = Snapshots(network(self.outputs), self.samples)
        return with_noise_level(model) if self.head == "constant" else model

    def loss(self, model: Any, batch: Batch) -> Tensor:
        """The negative log posterior, for each training row."""
        prediction = self.predict(model.net, batch.x)
        if self.head == "constant":
            prediction = prediction._replace(aleatoric=noise_level(model, batch))
        squares = sum(value.square().sum() for value in model.trained())
        return squares / (2 * self.prior_std**2 * batch.train_rows) - log_likelihood(prediction, batch.y).mean()

    def update_parameters(
        self, model: nn.Module, batch: Batch, state: dict[Tensor, tuple[Tensor, Tensor]], lr: Tensor, step: Tensor
    ) -> None:
        """Without its noise this is much like Adam, so the same learning rates serve."""
        # The prior's gradient is about this large, which bounds the steps of a weight that the data says nothing of.
        least = 1 / (self.prior_std * batch.train_rows)
        correction, heat = 1 / (1 - MEMORY**step), 2 * self.friction * self.temperature / batch.train_rows
        for parameter, (velocity, squares) in state.items():
            assert parameter.grad is not None
            squares.lerp_(parameter.grad.square(), 1 - MEMORY)
            size = lr * self.friction / ((squares * correction).sqrt() + least)
            noise = (heat * size).sqrt() * torch.randn_like(parameter)
            velocity.copy_((1 - self.friction) * velocity - size * parameter.grad + noise)
            parameter.add_(velocity)

    def collection_times(self) -> list[float]:
        return [1 - (1 - self.burn_in) * index / self.samples for index in reversed(range(self.samples))]

    def collect_state(self, model: Any) -> None:
        model.take()
