"""Everything about a pack that changes as it trains. Each tensor has a row for each run."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import torch
from torch import Tensor


class Stage(IntEnum):
    TRAINING = 0
    REFITTING = 1
    FINISHED = 2
    DIVERGED = 3
    AFTER_TRAINING = 4  # waiting for the method's own stage
    REPLAYING = 5  # diverged, and being trained again to find the step


@dataclass
class State:
    weights: Tensor  # (runs, members, weights)
    moments: Tensor  # (runs, members, moments, parameters): the optimiser's, then any average of the parameters
    kept: Tensor  # like `weights`: the best or the last, before any refit
    # The rest stays on the CPU, where it steers the loop without waiting for a GPU.
    steps: Tensor  # (runs, members): taken in this stage
    stage: Tensor
    stop: Tensor  # the index of the next stop in this stage
    kept_stop: Tensor
    best_stop: Tensor
    best_score: Tensor
    passes_differ: Tensor  # whether they have at any evaluation; followed for users' methods only
    curves: Tensor  # (runs, stops, 3): train and validation NLL, and the method's loss; NaN where not reached
    seconds: Tensor
    finite_steps: Tensor  # taken by the latest stop of this stage at which all weights were finite
    diverged_stage: Tensor
    diverged_step: Tensor
    diverged_cause: Tensor

    @classmethod
    def start(cls, weights: Tensor, moments: int, parameters: int, stops: int) -> Self:
        runs, members, _ = weights.shape

        def counters(*shape: int) -> Tensor:
            return torch.zeros(runs, *shape, dtype=torch.int64)

        return cls(
            weights=weights,
            moments=weights.new_zeros(runs, members, moments, parameters),
            kept=weights.clone(),
            steps=counters(members),
            stage=counters(),
            stop=counters(),
            kept_stop=counters(),
            best_stop=counters(),
            best_score=torch.full((runs,), torch.inf),
            passes_differ=counters().bool(),
            curves=torch.full((runs, stops, 3), torch.nan),
            seconds=torch.zeros(runs, dtype=torch.float64),
            finite_steps=counters(),
            diverged_stage=counters(),
            diverged_step=counters(),
            diverged_cause=counters(),
        )

    def at(self, stage: Stage, stop: int | None = None) -> Tensor:
        """The runs in a stage, or those of them that are heading for a stop."""
        chosen = self.stage == stage
        return (chosen if stop is None else chosen & (self.stop == stop)).nonzero()[:, 0]
