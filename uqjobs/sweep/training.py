"""The `train` section of a sweep."""

from math import ceil
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from uqjobs.digests import AddedLater
from uqjobs.methods.catalog import Count
from uqjobs.settings import Settings

Share = Annotated[float, Field(ge=0, lt=1)]


class TrainSettings(Settings):
    epochs: PositiveInt = 200
    steps: PositiveInt | None = None  # a budget in optimiser steps, in place of epochs
    batch_size: PositiveInt | Literal["full"] = 32
    optimizer: Annotated[Literal["adam", "adamw", "sgd", "muon"], AddedLater("adam")] = "adam"
    lr: PositiveFloat = 1e-2
    momentum: Annotated[Share | None, AddedLater(None)] = None  # Adam's β₁; None is the optimiser's usual value
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["constant", "cosine", "linear"] = "cosine"
    warmup_steps: Annotated[NonNegativeInt, AddedLater(0)] = 0
    ema_decay: Annotated[Share | None, AddedLater(None)] = None  # of a moving average of the weights
    swa_from: Annotated[Share | None, AddedLater(None)] = None  # the share of training at which an equal one starts
    precision: Annotated[Literal["float32", "bfloat16"], AddedLater("float32")] = "float32"  # of large products
    clip_norm: PositiveFloat | None = None
    evaluations: Count = 20
    # Further ones before the first, with `keep: best`. On a noisy table, the best weights come within a few steps.
    early_evaluations: Annotated[int, Field(ge=0, le=20), AddedLater(0)] = 4
    keep: Literal["best", "last"] = "best"
    patience: PositiveInt | None = None  # epochs without a better validation score
    refit: bool = False

    @model_validator(mode="after")
    def _has_one_average(self) -> Self:
        if self.ema_decay is not None and self.swa_from is not None:
            raise ValueError("`ema_decay` and `swa_from` both average the weights. Give one of them")
        return self

    def batch(self, rows: int) -> int:
        return rows if self.batch_size == "full" else min(self.batch_size, rows)

    def steps_per_epoch(self, rows: int) -> int:
        return ceil(rows / self.batch(rows))

    def total_steps(self, rows: int) -> int:
        return self.steps or self.epochs * self.steps_per_epoch(rows)

    @property
    def averages(self) -> bool:
        return self.ema_decay is not None or self.swa_from is not None

    @property
    def beta(self) -> float:
        """The momentum that takes effect."""
        return self.momentum if self.momentum is not None else 0.95 if self.optimizer == "muon" else 0.9
