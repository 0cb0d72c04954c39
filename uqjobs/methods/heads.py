"""Output heads: how a network's outputs become a distribution of the target."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from uqjobs.methods.base import Batch, Method, Prediction
from uqjobs.methods.catalog import HeadSettings
from uqjobs.scoring.densities import log_density, normal_score

MIN_DF = 2.5  # keeps the variance finite
START_DF = 4.0  # the scale of the degrees of freedom, so that training starts near 5
MIN_WEIGHT = 1e-30  # keeps the gradient finite where the weight of a component rounds to zero


class HeadMethod(HeadSettings, Method):
    """`build` gives a network with `self.outputs` outputs; the loss and the prediction follow from `head`."""

    method: str = ""

    @property
    def outputs(self) -> int:
        if self.head == "mixture":
            return 3 * self.components
        return len(self.levels) if self.head == "quantile" else {"constant": 1, "student_t": 3}.get(self.head, 2)

    def predict(self, model: nn.Module, x: Tensor) -> Prediction:
        return self.read(model(x))

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        prediction = self.predict(model, batch.x)
        if prediction.quantiles is not None:
            error = batch.y - prediction.quantiles
            return (prediction.levels[:, None] * error + (-error).relu()).mean()  # the pinball loss
        if prediction.aleatoric is None:
            return (prediction.mean - batch.y).square().mean()
        # β-NLL: without the weights, points that fit badly early on are explained away as noise.
        weights = (self.beta * _squared_scale(prediction).detach().log()).exp()
        return -(weights * log_likelihood(prediction, batch.y)).mean()

    def read(self, output: Tensor) -> Prediction:
        """Interpret outputs of shape `(..., rows, self.outputs)`."""
        if self.head == "mixture":
            return self._read_mixture(output)
        if self.head == "quantile":
            return self._read_quantiles(output)
        mean, *noise = torch.unbind(output, -1)
        df = MIN_DF + START_DF * softplus(noise[1]) if self.head == "student_t" else None
        return Prediction(mean, self._variance(noise[0]) if noise else None, df=df)

    def _variance(self, output: Tensor) -> Tensor:
        return softplus(output).square() + self.min_std**2

    def _read_mixture(self, output: Tensor) -> Prediction:
        """The components start spread over the targets, since ones that start alike part only slowly."""
        means, scales, logits = output.mT.chunk(3, -2)
        starts = [[normal_score((index + 0.5) / self.components)] for index in range(self.components)]
        return Prediction(means + output.new_tensor(starts), self._variance(scales), weights=logits.softmax(-2))

    def _read_quantiles(self, output: Tensor) -> Prediction:
        """The first output is the median, and the others are the scales between neighbouring levels.

        So quantiles cannot cross, and they start as a Gaussian's.
        """
        scores = np.array([normal_score(level) for level in self.levels])
        # How much of each stretch between two scores lies on the way from zero to each score.
        spans = [(scores.clip(*stretch) - np.clip(0, *stretch)).tolist() for stretch in pairwise(scores)]
        quantiles = output[..., :1] + (softplus(output[..., 1:]) + self.min_std) @ output.new_tensor(spans)
        return Prediction(quantiles=quantiles.mT, levels=output.new_tensor(self.levels))


def log_likelihood(prediction: Prediction, y: Tensor) -> Tensor:
    """Of each row under a head's noise. The quantile head has none."""
    densities = log_density(y, prediction.mean, prediction.aleatoric, prediction.df)
    if prediction.weights is None:
        return densities
    return (densities + prediction.weights.clamp(min=MIN_WEIGHT).log()).logsumexp(-2)


def _squared_scale(prediction: Prediction) -> Tensor:
    if (weights := prediction.weights) is None:
        return prediction.aleatoric
    offsets = prediction.mean - (weights * prediction.mean).sum(-2, keepdim=True)
    return (weights * (prediction.aleatoric + offsets.square())).sum(-2)
