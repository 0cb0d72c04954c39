"""Mean-field variational inference: Bayes by backprop (Blundell et al., 2015)."""

import math
from functools import partial
from typing import Any

import torch
from probly.layers.torch import BayesConv2d, BayesLinear
from torch import Tensor, nn
from torch.nn.functional import softplus

from uqjobs.errors import InputError
from uqjobs.methods.base import Batch
from uqjobs.methods.catalog import BayesianSettings
from uqjobs.methods.heads import HeadMethod, log_likelihood
from uqjobs.methods.networks.base import Network, RandomWeights, replace_layer
from uqjobs.methods.networks.layers import LEFT_ALONE

START_LOG_NOISE_VAR = -2.0
VARIATIONAL = (BayesLinear, BayesConv2d)


class Posterior(nn.Module):
    """What BayesLinear does to its weights, for any other parameter. That parameter is the posterior's mean."""

    no_decay = ("rho",)
    prior_std: Tensor

    def __init__(self, mean: Tensor, posterior_std: float, prior_std: float) -> None:
        super().__init__()
        self.rho = nn.Parameter(torch.full_like(mean, math.log(math.expm1(posterior_std))))
        self.register_buffer("prior_std", torch.tensor(prior_std))

    def forward(self, mean: Tensor) -> Tensor:
        return mean + softplus(self.rho) * torch.randn_like(mean)

    def divergence(self, mean: Tensor) -> Tensor:
        ratio = softplus(self.rho) / self.prior_std
        return ((ratio.square() + (mean / self.prior_std).square() - 1) / 2 - ratio.log()).sum()


class _Posteriors(RandomWeights):
    @property
    def kl_divergence(self) -> Tensor:
        return torch.stack([posterior.divergence(mean) for _, posterior, mean in self.parts()]).sum()


class Bayesian(BayesianSettings, HeadMethod):
    def build(self, network: Network) -> nn.Module:
        net, layers = network.with_layers(self.outputs)
        for layer in layers:
            if layer.is_plain(nn.Linear):
                net = replace_layer(net, layer.name, partial(self._variational, keep_weights=network.sets_weights))
        done = [module for module in net.modules() if isinstance(module, (*VARIATIONAL, *LEFT_ALONE))]
        skipped = {id(parameter) for module in done for parameter in module.parameters()}
        others = {
            name: Posterior(parameter, self.posterior_std, self.prior_std)
            for name, parameter in net.named_parameters()
            if parameter.requires_grad and id(parameter) not in skipped
        }
        if not others and not any(isinstance(module, VARIATIONAL) for module in done):
            raise InputError("bayesian needs a weight layer that is not frozen.")
        model = _Posteriors(net, others) if others else net
        return with_noise_level(model) if self.objective == "elbo" and self.head == "constant" else model

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        if self.objective == "data":
            return super().loss(model, batch)
        prediction = self.predict(model, batch.x)
        if prediction.aleatoric is None:
            prediction = prediction._replace(aleatoric=noise_level(model, batch))
        nll = -log_likelihood(prediction, batch.y)
        return nll.mean() + self.kl_weight * kl_divergence(model) / batch.train_rows

    def _variational(self, layer: nn.Linear, keep_weights: bool) -> nn.Module:
        # Where the weights are kept, probly centres the prior on them too.
        new = BayesLinear(
            layer, use_base_weights=keep_weights, posterior_std=self.posterior_std, prior_std=self.prior_std
        )
        for name, buffer in new.named_buffers():
            if name.endswith("prior_mu"):
                buffer.zero_()
        return new


def with_noise_level(model: Any) -> nn.Module:
    """An ELBO needs a noise level while it trains, which a constant head does not give."""
    model.log_noise_var = nn.Parameter(torch.tensor(START_LOG_NOISE_VAR))
    model.no_decay = (*getattr(model, "no_decay", ()), "log_noise_var")
    return model


def noise_level(model: Any, batch: Batch) -> Tensor:
    return model.log_noise_var.exp() if batch.noise_var is None else batch.noise_var


def kl_divergence(model: nn.Module) -> Tensor:
    """The sum over all variational layers."""
    terms: list[Any] = [layer.kl_divergence for layer in model.modules() if hasattr(type(layer), "kl_divergence")]
    return sum(terms[1:], terms[0])
