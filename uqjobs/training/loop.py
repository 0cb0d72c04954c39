"""Train a pack from wherever each of its runs stands, stop by stop."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from uqjobs.errors import InputError
from uqjobs.planning.timeline import Timeline
from uqjobs.scoring.calibration import rough_noise
from uqjobs.stacking.noise import Phase
from uqjobs.stacking.programs import aligned
from uqjobs.training.batches import Batches
from uqjobs.training.fitted_networks import FittedNetworks, chunk_rows
from uqjobs.training.flat_model import SCALARS
from uqjobs.training.inputs import PackInputs
from uqjobs.training.state import Stage, State

# An evaluation only has to rank a run's own checkpoints, and all of them see the same noise.
EVALUATION_PASSES = 4
EVALUATION_ROWS = 2048
MIN_CURVE_ROWS = 32  # training rows, for the learning curve; more if the chunk has room
STEPS_BETWEEN_POLLS = 8


def train(inputs: PackInputs, state: State, interrupted: Callable[[], bool]) -> bool:
    """Returns whether every run has ended. If not, `state` is whole and a later call goes on from it."""
    timeline = inputs.timeline
    for stop in range(len(timeline.stops)):
        if len(runs := state.at(Stage.TRAINING, stop)):
            if not _reach(inputs, state, runs, timeline, Phase.TRAIN, stop, interrupted):
                return False
            _evaluate_and_stop(inputs, state, runs, stop)
    if inputs.train.refit:
        timeline = timeline.refit(inputs.train, inputs.sizes.train + inputs.sizes.validation)
        for stop in range(len(timeline.stops)):
            if len(runs := state.at(Stage.REFITTING, stop)):
                if not _reach(inputs, state, runs, timeline, Phase.REFIT, stop, interrupted):
                    return False
                state.stop[runs] += 1
                state.stage[runs[state.kept_stop[runs] == stop]] = Stage.FINISHED
    return True


def evaluated_rows(inputs: PackInputs) -> tuple[Tensor, int]:
    """The positions that each evaluation predicts, and how many of them, at the front, are validation rows."""
    validation = inputs.rows.positions("validation", EVALUATION_ROWS - MIN_CURVE_ROWS)
    room = -(len(validation) + MIN_CURVE_ROWS) % chunk_rows(inputs.sizes)
    return torch.cat([validation, inputs.rows.positions("train", MIN_CURVE_ROWS + room)]), len(validation)


def _reach(
    inputs: PackInputs,
    state: State,
    runs: Tensor,
    timeline: Timeline,
    phase: Phase,
    stop: int,
    interrupted: Callable[[], bool],
) -> bool:
    networks, taken, target = inputs.networks(runs), state.steps.view(-1), timeline.stops[stop]
    # After an interruption, blocks stand at different steps.
    behind = {
        start: networks[taken[networks] == start] for start in taken[networks].unique().tolist() if start < target
    }
    for start, chosen in behind.items():
        for block in inputs.programs.plan.blocks(chosen):
            if not _advance(Batches(inputs, timeline, phase, block), state, range(start, target), interrupted):
                return False
    return True


def _advance(batches: Batches, state: State, steps: range, interrupted: Callable[[], bool]) -> bool:
    inputs, (networks, padded) = batches.inputs, batches.block
    programs, plan, size = inputs.programs, inputs.programs.plan, inputs.programs.flat.trained.size
    programs.enter(batches.block, inputs.keys)
    weights, moments = state.weights.flatten(0, 1), state.moments.flatten(0, 1)
    homes = weights[:, :size], moments[:, 0], moments[:, 1], weights[:, size:]
    carried = [plan.arrange(aligned(home[padded])) for home in homes]
    scalars = inputs.scalars[padded // inputs.members]
    if batches.phase is Phase.REFIT:
        scalars[:, SCALARS.index("train_rows")] = batches.timeline.rows
    scalars = plan.arrange(scalars)
    program, done, paused = None, 0, False
    for per_step in batches.steps(steps):
        program = program or programs.step.program_for(*carried, scalars, *per_step)
        updated = program(*carried, scalars, *per_step)
        carried[: len(updated)] = updated
        done += 1
        if paused := (done % STEPS_BETWEEN_POLLS == 0 or done == len(steps)) and interrupted():
            break
    for home, value in zip(homes, carried, strict=True):
        home[networks] = plan.restore(value)[: len(networks), : home.shape[1]]
    state.steps.view(-1)[networks] += done
    return not paused


def _evaluate_and_stop(inputs: PackInputs, state: State, runs: Tensor, stop: int) -> None:
    """Evaluate runs that have reached a stop, keep their weights if better, and end those that are done."""
    settings, epochs = inputs.train, torch.tensor(inputs.timeline.epochs)
    fitted = inputs.fitted(runs, state.weights[runs])
    state.curves[runs, stop] = scores = _evaluate(inputs, fitted, runs)
    score = scores[:, 1 if inputs.sizes.validation else 0]
    better = runs[score < state.best_score[runs]]
    state.best_score[runs] = torch.fmin(score, state.best_score[runs])
    state.best_stop[better] = stop
    kept = better if settings.keep == "best" and inputs.sizes.validation else runs
    state.kept[kept], state.kept_stop[kept] = state.weights[kept], stop
    state.stop[runs] += 1

    healthy = score.isfinite() & fitted.finite().cpu()
    state.stage[runs[~healthy]] = Stage.DIVERGED
    waited = epochs[stop] - epochs[state.best_stop[runs]]
    ended = runs[healthy & ((waited >= (settings.patience or torch.inf)) | (stop == len(epochs) - 1))]
    state.stage[ended] = Stage.REFITTING if settings.refit else Stage.FINISHED
    if settings.refit and len(ended):
        state.weights[ended] = inputs.initial_weights[ended]
        state.moments[ended] = state.steps[ended] = state.stop[ended] = 0


def _evaluate(inputs: PackInputs, fitted: FittedNetworks, runs: Tensor) -> Tensor:
    """`(runs, 2)`: the NLL on some training rows and on validation rows, in standardised units."""
    positions, held_out = evaluated_rows(inputs)
    x, y = inputs.rows.take(runs, positions)
    predictive = replace(fitted, passes=min(fitted.passes, EVALUATION_PASSES), dtype=y.dtype).predict(x)
    if not fitted.has_noise:
        if inputs.rows.noise_var is not None:
            noise_var = inputs.rows.noise_var[runs].to(y.dtype)
        elif held_out:
            noise_var = rough_noise(predictive.mean[:, :held_out], y[:, :held_out])
        else:
            raise InputError("The method predicts no aleatoric variance, so it needs validation rows to fit one on.")
        predictive = predictive.with_noise(noise_var)
    nll = -predictive.log_prob(y)
    return torch.stack([nll[:, held_out:].mean(1), nll[:, :held_out].mean(1)], 1).cpu()
