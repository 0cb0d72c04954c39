"""What a worker tells its pool while it trains a pack. It reads only what training keeps on the CPU."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from uqjobs.launch.local.messages import Advanced
from uqjobs.launch.progress import InTraining
from uqjobs.sweep.runs import Run
from uqjobs.training.inputs import PackInputs
from uqjobs.training.loop import evaluated_rows
from uqjobs.training.state import Stage, State

SECONDS_BETWEEN_REPORTS = 1.0
TRAINED_SHARE = 0.98  # of a run's work; the rest is scoring and saving


class Reporter:
    def __init__(self, runs: Sequence[Run], send: Callable[[Advanced], object]) -> None:
        self.runs, self.send = runs, send
        self.state: State | None = None
        self.has_stepped, self.due = False, 0.0

    def on_progress(self, inputs: PackInputs, state: State) -> None:
        """Reports at once where a pack starts, and again after its first steps, which have included compiling."""
        if state is not self.state:
            positions, held_out = evaluated_rows(inputs)
            self.state, self.has_stepped = state, False
            self.offsets = inputs.rows.nll_offsets(positions[:held_out]).numpy()  # to the target's units
            self._report(inputs, state, is_steady=False)
        elif not self.has_stepped or time.monotonic() >= self.due:
            self._report(inputs, state, is_steady=self.has_stepped)
            self.has_stepped = True

    def on_fitted(self, unsaved: int) -> None:
        if time.monotonic() >= self.due:
            self._send(Advanced(TRAINED_SHARE * unsaved, True, InTraining(*_names(self.runs), len(self.runs))))

    def _report(self, inputs: PackInputs, state: State, *, is_steady: bool) -> None:
        timeline, stage, steps = inputs.timeline, state.stage.numpy(), state.steps.numpy().mean(1)
        first = np.where(stage == Stage.TRAINING, steps / timeline.steps, 1.0)
        done = first
        if inputs.train.refit:
            stops = np.array(timeline.refit(inputs.train, inputs.sizes.train + inputs.sizes.validation).stops)
            second = np.where(stage == Stage.REFITTING, steps / stops[state.kept_stop.numpy()], stage != Stage.TRAINING)
            done = (first + second) / 2
        scores = state.curves.numpy()[..., 1]
        latest = scores[np.arange(len(scores)), (~np.isnan(scores)).sum(1) - 1] + self.offsets
        latest = latest[np.isfinite(latest)]
        epochs, score = timeline.steps / timeline.steps_per_epoch, float(np.median(latest)) if len(latest) else None
        training = InTraining(*_names(inputs.runs), len(inputs.runs), epochs * float(first.mean()), epochs, score)
        self._send(Advanced(TRAINED_SHARE * float(done.sum()), is_steady, training))

    def _send(self, report: Advanced) -> None:
        self.send(report)
        self.due = time.monotonic() + SECONDS_BETWEEN_REPORTS


def _names(runs: Sequence[Run]) -> tuple[str, str]:
    """A pack has one data set, but methods that differ only in a rate may share it."""
    return " and ".join(dict.fromkeys(run.setting.label for run in runs)), runs[0].setting.dataset
