"""What a trainer hands over. Calibration, scoring, saving and prediction know nothing else of a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from uqjobs.scoring.predictive import Predictive


class Fitted(ABC):
    """The trained models of some runs of one shape."""

    components: int  # about how many values describe one prediction, which bounds how many are scored at once
    # It predicts most cheaply for multiples of these.
    runs_at_once: int = 1
    rows_at_once: int = 128

    @property
    @abstractmethod
    def has_noise(self) -> bool:
        """Whether its predictions include the noise. Otherwise calibration adds one level of it."""

    @abstractmethod
    def predict(self, x: Tensor) -> Predictive:
        """From inputs `(runs, rows, features)` to the standardised target at points `(runs, rows)`, in float64."""

    @abstractmethod
    def select(self, runs: Tensor) -> Self:
        """The models at these positions."""

    @abstractmethod
    def followed_by(self, others: Sequence[Self]) -> Self:
        """These models, and then the others', which have the same shape."""

    @abstractmethod
    def tensors(self, run: int) -> dict[str, Tensor]:
        """What has to be saved to get one of the models back."""

    def finite(self) -> Tensor:
        """`(runs,)`, or one value for all: whether the model itself is free of infinities and NaN."""
        return torch.tensor(True)
