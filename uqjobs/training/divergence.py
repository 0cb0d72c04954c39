"""What stopped being finite in a diverged run, and when.

Healthy steps check nothing. A run that has diverged is trained again, with the same arithmetic, and its steps are
watched from the last stop at which its weights were finite.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from uqjobs.stacking.programs import Block
from uqjobs.training.inputs import PackInputs
from uqjobs.training.state import Stage, State

SCORE, LOSS, FIRST_GRADIENT = range(3)  # positions in `_causes`
STAGE_NAMES = {Stage.TRAINING: "training", Stage.REFITTING: "refit", Stage.AFTER_TRAINING: "after_training"}


def mark(state: State, runs: Tensor, stage: Stage, step: int, cause: int = SCORE) -> None:
    state.stage[runs], state.diverged_stage[runs] = Stage.DIVERGED, stage
    state.diverged_step[runs], state.diverged_cause[runs] = step, cause


def columns(inputs: PackInputs, state: State) -> list[dict[str, Any]]:
    """For each run's row."""
    found: list[dict[str, Any]] = [{} for _ in inputs.runs]
    for run in state.at(Stage.DIVERGED).tolist():
        found[run] = {
            "diverged_what": _causes(inputs)[state.diverged_cause[run]],
            "diverged_step": int(state.diverged_step[run]),
            "diverged_stage": STAGE_NAMES[Stage(int(state.diverged_stage[run]))],
        }
    return found


def spoilt(before: Tensor, after: Tensor) -> Tensor:
    """Which values stopped being finite. A buffer, such as an attention mask, may hold infinities from the start."""
    return before.isfinite() & ~after.isfinite()


def first_spoilt(inputs: PackInputs, before: Tensor, after: Tensor) -> int:
    """The cause that names the first such tensor in one network's weights."""
    flat = inputs.programs.flat
    pairs = zip(flat.slots.split(before).values(), flat.slots.split(after).values(), strict=True)
    return FIRST_GRADIENT + len(flat.trained.shapes) + [bool(spoilt(*pair).any()) for pair in pairs].index(True)


class Watch:
    """Records, for each run in a block, the earliest step that spoils a weight."""

    def __init__(self, inputs: PackInputs, state: State, block: Block) -> None:
        self.inputs, self.state, self.runs = inputs, state, block.networks // inputs.members

    def copies(self, arranged: Sequence[Tensor]) -> list[Tensor]:
        """A row for each network. A CUDA graph writes over its arguments."""
        return [self.inputs.programs.plan.restore(each)[: len(self.runs)].to("cpu", copy=True) for each in arranged]

    def step(self, step: int, arguments: list[Tensor], carried: Sequence[Tensor]) -> None:
        """`arguments` are the `copies` of the step's, and `carried` is what it made of the leading ones."""
        before = self._weights(arguments[0], arguments[len(carried) - 1])
        self.change(step, before, self._weights(*self.copies([carried[0], carried[-1]])), arguments)

    def change(self, step: int, before: Tensor, after: Tensor, arguments: Sequence[Tensor] = ()) -> None:
        state = self.state
        for place in spoilt(before, after).any(1).nonzero()[:, 0].tolist():
            run = self.runs[place]
            if step < state.diverged_step[run] or state.diverged_cause[run] == SCORE:
                cause = self._in_loss([each[place] for each in arguments]) if arguments else None
                state.diverged_cause[run] = cause or first_spoilt(self.inputs, before[place], after[place])
                state.diverged_step[run] = step

    def is_done(self, step: int) -> bool:
        """Whether no later step could be any run's earliest."""
        return bool((self.state.diverged_step[self.runs] <= step).all())

    def _weights(self, parameters: Tensor, buffers: Tensor) -> Tensor:
        flat = self.inputs.programs.flat
        return torch.cat([parameters[:, : flat.trained.size], buffers[:, : flat.fixed.size]], 1)

    def _in_loss(self, arguments: list[Tensor]) -> int | None:
        loss, gradients = self.inputs.programs.one_step.loss_and_gradients(*arguments)
        finite = [bool(value.isfinite().all()) for value in (loss, *gradients.values())]
        return None if all(finite) else LOSS + finite.index(False)


def _causes(inputs: PackInputs) -> list[str]:
    flat = inputs.programs.flat
    return [
        "validation score" if inputs.sizes.validation else "training score",
        "loss",
        *(f"gradient of {name}" for name in flat.trained.shapes),
        *(f"parameter {name}" for name in flat.trained.shapes),
        *(f"buffer {name}" for name in flat.fixed.shapes),
    ]
