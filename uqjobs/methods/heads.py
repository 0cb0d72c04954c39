"""Output heads: how a network's outputs become a mean and the noise around it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from uqjobs.methods.base import Batch, Method, Prediction
from uqjobs.methods.catalog import HeadSettings
from uqjobs.scoring.densities import log_density

MIN_DF = 2.5  # keeps the variance finite
START_DF = 4.0  # the scale of the degrees of freedom, so that training starts near 5


class HeadMethod(HeadSettings, Method):
    """`build` gives a network with `self.outputs` outputs; the loss and the prediction follow from `head`."""

    method: str = ""

    @property
    def outputs(self) -> int:
        return {"constant": 1, "student_t": 3}.get(self.head, 2)

    def predict(self, model: nn.Module, x: Tensor) -> Prediction:
        return self.read(model(x))

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        prediction = self.predict(model, batch.x)
        if prediction.aleatoric is None:
            return (prediction.mean - batch.y).square().mean()
        # β-NLL: without the weights, points that fit badly early on are explained away as noise.
        weights = (self.beta * prediction.aleatoric.detach().log()).exp()
        return -(weights * log_density(batch.y, prediction.mean, prediction.aleatoric, prediction.df)).mean()

    def read(self, output: Tensor) -> Prediction:
        """Interpret outputs of shape `(..., self.outputs)`."""
        mean, *noise = torch.unbind(output, -1)
        aleatoric = softplus(noise[0]).square() + self.min_std**2 if noise else None
        df = MIN_DF + START_DF * softplus(noise[1]) if self.head == "student_t" else None
        return Prediction(mean, aleatoric, df=df)
