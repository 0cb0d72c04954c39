"""Variational Bayesian last layers (Harrison et al., 2024)."""

from functools import partial

import torch
from probly.layers.torch import VBLLLayer
from torch import Tensor, nn

from uqjobs.methods.base import Batch, Prediction
from uqjobs.methods.bayesian import kl_divergence, noise_level, with_noise_level
from uqjobs.methods.catalog import VbllSettings
from uqjobs.methods.heads import HeadMethod
from uqjobs.methods.networks.base import Network
from uqjobs.scoring.densities import log_density


class LastLayer(nn.Module):
    """Returns the outputs that a head reads, and the variance of the first, whose weights are random."""

    def __init__(self, base: nn.Linear, parameterization: str, prior_scale: float) -> None:
        super().__init__()
        self.mean = VBLLLayer(base.in_features, 1, parameterization, prior_scale)  # type: ignore[arg-type]
        self.mean.W_mean = nn.Parameter(base.weight[:1].detach().clone())
        # probly starts its own noise level at random, over orders of magnitude, and a run that starts too low stays
        # overconfident. The head gives the noise instead.
        del self.mean.noise_logdiag
        self.mean.register_buffer("noise_logdiag", torch.full((1,), -50.0))
        self.noise_weight = nn.Parameter(base.weight[1:].detach().clone()) if base.out_features > 1 else None
        self.bias = base.bias

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        outputs, variance = self.mean(x)
        if self.noise_weight is not None:
            outputs = torch.cat([outputs, nn.functional.linear(x, self.noise_weight)], -1)
        return outputs if self.bias is None else outputs + self.bias, variance[:, 0]

    @property
    def kl_divergence(self) -> Tensor | float:
        """The noise's weights are a point estimate under the mean's prior. Without it they overfit a few rows."""
        return 0.0 if self.noise_weight is None else self.noise_weight.square().sum() / (2 * self.mean.prior_scale)


class Vbll(VbllSettings, HeadMethod):
    def build(self, network: Network) -> nn.Module:
        last_layer = partial(LastLayer, parameterization=self.parameterization, prior_scale=self.prior_scale)
        model = network.with_output_layer(self.outputs, last_layer)
        return with_noise_level(model) if self.head == "constant" else model

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        """The negative ELBO, whose expectation over the last layer has a closed form."""
        mean, noise_var, weight_var, _ = self.predict(model, batch.x)
        assert weight_var is not None
        noise_var = noise_level(model, batch) if noise_var is None else noise_var
        expected_nll = weight_var / (2 * noise_var) - log_density(batch.y, mean, noise_var)
        return expected_nll.mean() + self.kl_weight * kl_divergence(model) / batch.train_rows

    def predict(self, model: nn.Module, x: Tensor) -> Prediction:
        outputs, weight_var = model(x)
        return self.read(outputs)._replace(epistemic=weight_var)
