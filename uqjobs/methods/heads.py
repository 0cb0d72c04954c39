"""Output heads: how a network's outputs become a distribution of the target."""

import math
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
MIXTURES = ("mixture", "crps")
MIN_WEIGHT = 1e-30  # keeps the gradient finite where the weight of a component rounds to zero


class HeadMethod(HeadSettings, Method):
    """`build` gives a network with `self.outputs` outputs; the loss and the prediction follow from `head`."""

    method: str = ""

    @property
    def outputs(self) -> int:
        if self.head in MIXTURES:
            return 3 * self.components
        return len(self.levels) if self.head == "quantile" else {"constant": 1, "student_t": 3}.get(self.head, 2)

    def tabular_head(self) -> str:
        """A subclass that reads or trains the outputs in its own way would not expect a mixture's."""
        uses_outputs = (getattr(type(self), name) for name in ("predict", "loss", "read", "after_training"))
        return (
            super().tabular_head()
            if all(each.__module__.startswith("uqjobs.") for each in uses_outputs)
            else "gaussian"
        )

    def predict(self, model: nn.Module, x: Tensor) -> Prediction:
        return self.read(model(x))

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        prediction = self.predict(model, batch.x)
        if prediction.quantiles is not None:
            error = batch.y - prediction.quantiles
            return (prediction.levels[:, None] * error + (-error).relu()).mean()  # the pinball loss
        if prediction.aleatoric is None:
            return (prediction.mean - batch.y).square().mean()
        if self.head == "crps":
            return _mixture_crps(prediction, batch.y).mean()
        # β-NLL: without the weights, points that fit badly early on are explained away as noise.
        weights = (self.beta * _squared_scale(prediction).detach().log()).exp()
        return -(weights * log_likelihood(prediction, batch.y)).mean()

    def read(self, output: Tensor) -> Prediction:
        """Interpret outputs of shape `(..., rows, self.outputs)`."""
        if self.head in MIXTURES:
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
        means, scales, logits = output.mT.contiguous().chunk(3, -2)  # rows last, so that loops vectorise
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


def _mixture_crps(prediction: Prediction, y: Tensor) -> Tensor:
    """E|X - y| - E|X - X'| / 2 at each row. Unlike the NLL it is bounded below, so repeated targets earn no spike."""
    means, variances, weights = prediction.mean, prediction.aleatoric, prediction.weights
    gaps = _mean_distance(
        means[..., None, :] - means[..., None, :, :], variances[..., None, :] + variances[..., None, :, :]
    )
    return (weights * (_mean_distance(means - y, variances) - (weights[..., None, :, :] * gaps).sum(-2) / 2)).sum(-2)


def _mean_distance(mean: Tensor, variance: Tensor) -> Tensor:
    """E|X| of a Gaussian."""
    unit = (2 * variance).sqrt()
    z = mean / unit
    return mean * z.erf() + unit * (-z.square()).exp() / math.sqrt(math.pi)


def _squared_scale(prediction: Prediction) -> Tensor:
    if (weights := prediction.weights) is None:
        return prediction.aleatoric
    offsets = prediction.mean - (weights * prediction.mean).sum(-2, keepdim=True)
    return (weights * (prediction.aleatoric + offsets.square())).sum(-2)
