"""The `train` section of a sweep."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from uqjobs.methods.catalog import Count
from uqjobs.settings import Settings


class TrainSettings(Settings):
    epochs: PositiveInt = 200
    steps: PositiveInt | None = None  # a budget in optimiser steps, in place of epochs
    batch_size: PositiveInt | Literal["full"] = 32
    lr: PositiveFloat = 1e-2
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["constant", "cosine", "linear"] = "cosine"
    clip_norm: PositiveFloat | None = None
    evaluations: Count = 20
    keep: Literal["best", "last"] = "best"
    patience: PositiveInt | None = None  # epochs without a better validation score
    refit: bool = False
