"""The Laplace approximation of the last layer (MacKay, 1992; Daxberger et al., 2021), with each row's own noise."""

import torch
from torch import Tensor, nn

from uqjobs.methods.base import Batch, Prediction
from uqjobs.methods.catalog import LaplaceSettings
from uqjobs.methods.heads import HeadMethod
from uqjobs.methods.networks.base import Network

ROWS_AT_ONCE = 4096
EVIDENCE_ROUNDS = 30
PRECISIONS = 1e-6, 1e8  # the range in which the prior's is sought
LEAST_NOISE_VAR = 1e-12


class LastLayer(nn.Module):
    """Returns the outputs that a head reads, what the layer is given, and the variance of its first output."""

    root: Tensor  # the square root of the covariance of that output's weights, and of its bias

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = linear
        self.register_buffer("root", torch.zeros(2 * [len(self.weights())]))

    def weights(self) -> Tensor:
        weight, bias = self.linear.weight[0], self.linear.bias
        return weight if bias is None else torch.cat([weight, bias[:1]])

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = x if self.linear.bias is None else torch.cat([x, torch.ones_like(x[:, :1])], 1)
        return self.linear(x), features, (features @ self.root).square().sum(1)


class Laplace(LaplaceSettings, HeadMethod):
    def build(self, network: Network) -> nn.Module:
        return network.with_output_layer(self.outputs, LastLayer)

    def predict(self, model: nn.Module, x: Tensor) -> Prediction:
        outputs, _, weight_var = model(x)
        return self.read(outputs)._replace(epistemic=weight_var)

    @torch.no_grad()
    def after_training(self, model: nn.Module, rows: Batch) -> None:
        (layer,) = (module for module in model.modules() if isinstance(module, LastLayer))
        curvature = self._curvature(model, rows)
        if not curvature.isfinite().all():  # eigh would raise, and take the pack's other runs with it
            layer.root.fill_(torch.nan)
            return
        values, vectors = torch.linalg.eigh(curvature)
        values = values.clamp(min=0)
        prior = self.prior_precision
        if prior == "auto":
            prior = _of_greatest_evidence(values, float(layer.weights().double().square().sum()))
        layer.root.copy_(vectors * (values + prior).rsqrt() @ vectors.T)

    def _curvature(self, model: nn.Module, rows: Batch) -> Tensor:
        """The Hessian of the negative log-likelihood in the mean's last weights."""
        curvature, squared_error = torch.zeros((), dtype=torch.float64), torch.zeros((), dtype=torch.float64)
        for x, y in zip(rows.x.split(ROWS_AT_ONCE), rows.y.split(ROWS_AT_ONCE), strict=True):
            outputs, features, _ = model(x)
            prediction, features = self.read(outputs.double()), features.double()
            if prediction.aleatoric is not None:
                features = features * prediction.aleatoric.clamp(min=LEAST_NOISE_VAR).rsqrt()[:, None]
            curvature = curvature + features.T @ features
            squared_error += (prediction.mean - y).square().sum()
        if self.head != "constant":
            return curvature
        noise_var = squared_error / len(rows.y) if rows.noise_var is None else rows.noise_var
        return curvature / noise_var.clamp(min=LEAST_NOISE_VAR)


def _of_greatest_evidence(eigenvalues: Tensor, squared_norm: float) -> float:
    """MacKay's fixed point: the number of weights that the data determines, over the weights' squared norm."""
    (least, most), values, precision = PRECISIONS, eigenvalues.numpy(), 1.0
    for _ in range(EVIDENCE_ROUNDS):
        determined = float((values / (values + precision)).sum())
        precision = min(max(determined / max(squared_norm, 1 / most), least), most)
    return precision
