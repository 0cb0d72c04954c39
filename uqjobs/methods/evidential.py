"""Deep evidential regression (Amini et al., 2020)."""

from functools import partial

import torch
from probly.layers.torch import NormalInverseGammaLinear
from probly.train.evidential.torch import evidential_nignll_loss, evidential_regression_regularization
from torch import Tensor, nn
from torch.nn.functional import linear, softplus

from uqjobs.methods.base import Batch, Method, Prediction
from uqjobs.methods.catalog import EvidentialSettings
from uqjobs.methods.networks.base import Network

TAIL = -25.0  # about 1e-11; the gradient divides by the square of ν, which float32 cannot hold below 1e-19


class EvidenceLayer(NormalInverseGammaLinear):
    """probly's layer, except that ν and β cannot round to zero, as its softplus does on large inputs."""

    def __init__(self, base: nn.Linear, keep_weights: bool) -> None:
        super().__init__(base.in_features, 1)
        if keep_weights:
            self.gamma = nn.Parameter(base.weight.detach())
            self.gamma_bias = nn.Parameter(torch.zeros(1), requires_grad=False) if base.bias is None else base.bias

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return {
            "gamma": linear(x, self.gamma, self.gamma_bias),
            "nu": _positive(linear(x, self.nu, self.nu_bias)),
            "alpha": softplus(linear(x, self.alpha, self.alpha_bias)) + 1,
            "beta": _positive(linear(x, self.beta, self.beta_bias)),
        }


def _positive(z: Tensor) -> Tensor:
    """The softplus, but falling only as 1 / |z| below `TAIL`. Unlike a floor, that leaves a gradient."""
    return softplus(z.clamp(min=TAIL)) / (1 + (TAIL - z).relu())


class Evidential(EvidentialSettings, Method):
    def build(self, network: Network) -> nn.Module:
        return network.with_output_layer(1, partial(EvidenceLayer, keep_weights=network.sets_weights))

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        output, y = model(batch.x), batch.y[:, None]  # (rows,) would broadcast against (rows, 1)
        return evidential_nignll_loss(output, y) + self.lam * evidential_regression_regularization(output, y)

    def predict(self, model: nn.Module, x: Tensor) -> Prediction:
        output = model(x)
        gamma, nu, alpha, beta = (output[name][:, 0] for name in ("gamma", "nu", "alpha", "beta"))
        return Prediction(gamma, aleatoric=beta / alpha, epistemic=beta / (nu * alpha), df=2 * alpha)
