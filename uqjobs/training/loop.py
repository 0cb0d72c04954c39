"""Train a pack from wherever each of its runs stands, stop by stop."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil

import torch
from torch import Tensor

from uqjobs.errors import InputError
from uqjobs.methods.base import has_hook
from uqjobs.methods.catalog import CATALOG
from uqjobs.scoring.calibration import rough_noise
from uqjobs.scoring.predictive import Predictive
from uqjobs.stacking.noise import Phase
from uqjobs.training import divergence
from uqjobs.training.after_training import after_training
from uqjobs.training.fitted_networks import FittedNetworks, chunk_rows
from uqjobs.training.inputs import PackInputs
from uqjobs.training.programs import EVALUATION_PASSES
from uqjobs.training.state import Stage, State
from uqjobs.training.stepping import Stepper

EVALUATION_SAMPLES = 64  # at least, where a method predicts samples: a few tell nothing of a density
EVALUATION_ROWS = 2048
MIN_CURVE_ROWS = 32  # training rows, for the learning curve; more if the chunk has room


def train(inputs: PackInputs, state: State, interrupted: Callable[[], bool]) -> bool:
    """Returns whether every run has ended. If not, `state` is whole and a later call goes on from it."""
    first = Stepper(inputs, state, inputs.timeline, Phase.TRAIN, interrupted)
    if not _go_through(first, Stage.TRAINING, _evaluate_and_stop):
        return False
    if inputs.train.refit:
        timeline = inputs.timeline.refit(inputs.train, inputs.sizes.train + inputs.sizes.validation)
        if not _go_through(replace(first, timeline=timeline, phase=Phase.REFIT), Stage.REFITTING, _end_refits):
            return False
    for run in state.at(Stage.AFTER_TRAINING).tolist():
        _finish(inputs, state, run)
        if interrupted():
            return False
    return True


def evaluated_rows(inputs: PackInputs) -> tuple[Tensor, int]:
    """The positions that each evaluation predicts, and how many of them, at the front, are validation rows."""
    validation = inputs.rows.positions("validation", EVALUATION_ROWS - MIN_CURVE_ROWS)
    room = -(len(validation) + MIN_CURVE_ROWS) % chunk_rows(inputs.sizes)
    return torch.cat([validation, inputs.rows.positions("train", MIN_CURVE_ROWS + room)]), len(validation)


def _go_through(stepper: Stepper, stage: Stage, at_stop: Callable[[Stepper, Tensor, int], None]) -> bool:
    """Train the runs in a stage, and then replay those that diverged in it."""
    state, stops = stepper.state, stepper.timeline.stops
    for stop, step in enumerate(stops):
        if len(runs := state.at(stage, stop)):
            if not stepper.reach(runs, step):
                return False
            state.stop[runs] += 1
            at_stop(stepper, runs, stop)
    replayed = state.at(Stage.REPLAYING)
    replayed = replayed[state.diverged_stage[replayed] == stage]
    for stop, step in enumerate(stops if len(replayed) else ()):
        runs = replayed[state.stop[replayed] > stop]
        finite = state.finite_steps[runs] >= step
        if not (stepper.reach(runs[finite], step) and stepper.reach(runs[~finite], step, watched=True)):
            return False
    state.stage[replayed] = Stage.DIVERGED
    return True


def _evaluate_and_stop(stepper: Stepper, runs: Tensor, stop: int) -> None:
    """Evaluate runs that have reached a stop, keep their weights if better, and end those that are done."""
    inputs, state, timeline = stepper.inputs, stepper.state, stepper.timeline
    settings, epochs, step = inputs.train, torch.tensor(timeline.epochs), timeline.stops[stop]
    weights = _predicting_weights(inputs, state, runs)
    fitted = inputs.fitted(runs, weights)
    nll, score, predictive = _evaluate(inputs, fitted, runs)
    state.curves[runs, stop, :2], state.curves[runs, stop, 2] = nll, stepper.losses(runs, weights, step)
    if inputs.method.draws and inputs.runs[0].setting.method.method not in CATALOG:
        _forget_best_once_passes_differ(state, runs, predictive)
    ends = torch.tensor(step == timeline.steps)
    if step >= inputs.first_kept_step:
        better = score < state.best_score[runs]
        state.best_score[runs] = torch.fmin(score, state.best_score[runs])
        state.best_stop[runs[better]] = stop
        kept = better.nonzero()[:, 0] if settings.keep == "best" and inputs.sizes.validation else slice(None)
        state.kept[runs[kept]], state.kept_stop[runs[kept]] = weights[kept], stop
        ends = ends | (epochs[stop] - epochs[state.best_stop[runs]] >= (settings.patience or torch.inf))

    healthy = score.isfinite() & fitted.finite().cpu()
    _set_aside(stepper, runs, healthy, Stage.TRAINING, step)
    ended = runs[healthy & ends]
    state.stage[ended] = Stage.REFITTING if settings.refit else _once_trained(inputs)
    if settings.refit and len(ended):
        _start_again(inputs, state, ended)
        state.stop[ended] = state.finite_steps[ended] = 0


def _forget_best_once_passes_differ(state: State, runs: Tensor, predictive: Predictive) -> None:
    """While its passes all agree, a method such as SWAG has not yet collected what it draws from."""
    begun = runs[(predictive.epistemic_var > 0).any(1).cpu() & ~state.passes_differ[runs]]
    state.passes_differ[begun], state.best_score[begun] = True, torch.inf


def _end_refits(stepper: Stepper, runs: Tensor, stop: int) -> None:
    inputs, state = stepper.inputs, stepper.state
    weights = _predicting_weights(inputs, state, runs)
    healthy = inputs.fitted(runs, weights).finite().cpu()
    _set_aside(stepper, runs, healthy, Stage.REFITTING, stepper.timeline.stops[stop])
    ends = (healthy & (state.kept_stop[runs] == stop)).nonzero()[:, 0]
    state.weights[runs[ends]], state.stage[runs[ends]] = weights[ends], _once_trained(inputs)


def _set_aside(stepper: Stepper, runs: Tensor, healthy: Tensor, stage: Stage, step: int) -> None:
    """End the runs that are not healthy. Those whose weights are to blame will be replayed, to find the step."""
    state = stepper.state
    finite = state.weights.sum((1, 2)).isfinite().cpu()[runs]
    state.finite_steps[runs[finite]] = step
    if not healthy.all():
        divergence.mark(state, runs[~healthy], stage, step)
        state.stage[replayed := runs[~healthy & ~finite]] = Stage.REPLAYING
        _start_again(stepper.inputs, state, replayed)


def _start_again(inputs: PackInputs, state: State, runs: Tensor) -> None:
    state.weights[runs] = inputs.initial_weights[runs]
    state.moments[runs] = state.steps[runs] = 0


def _predicting_weights(inputs: PackInputs, state: State, runs: Tensor) -> Tensor:
    """The runs' weights as they stand, with the parameters' average in their place if there is one."""
    weights = state.weights[runs]
    if inputs.train.averages:
        weights[..., : state.moments.shape[-1]] = state.moments[runs, :, -1]
    return weights


def _once_trained(inputs: PackInputs) -> Stage:
    return Stage.AFTER_TRAINING if has_hook(inputs.method, "after_training") else Stage.FINISHED


def _finish(inputs: PackInputs, state: State, run: int) -> None:
    """Run the stage after training. The kept model and the refitted one each see only the rows that trained them."""
    sizes, scalars = inputs.sizes, inputs.scalars[run].cpu()
    table = inputs.rows.table[inputs.rows.table_of_run[run], : sizes.train + sizes.validation].cpu()
    models = [(state.kept, table[: sizes.train]), *[(state.weights, table)] * inputs.train.refit]
    state.stage[run] = Stage.FINISHED
    for weights, rows in models:
        for member, key in enumerate(inputs.keys.view(-1, inputs.members)[run].tolist()):
            before = weights[run, member].cpu()
            after = after_training(inputs.programs, inputs.methods[run], key, before, scalars, rows)
            if divergence.spoilt(before, after).any():
                step = inputs.timeline.stops[state.kept_stop[run]]
                cause = divergence.first_spoilt(inputs, before, after)
                divergence.mark(state, torch.tensor([run]), Stage.AFTER_TRAINING, step, cause)
                return
            weights[run, member] = after.to(weights.device)


def _evaluate(inputs: PackInputs, fitted: FittedNetworks, runs: Tensor) -> tuple[Tensor, Tensor, Predictive]:
    """The NLL on some training and on validation rows, the score that ranks the weights, and what was scored.

    They are `(runs, 2)` and `(runs,)`, in standardised units.
    """
    positions, held_out = evaluated_rows(inputs)
    x, y = inputs.rows.take(runs, positions)
    fitted = replace(fitted, passes=EVALUATION_PASSES if inputs.method.draws else 1, dtype=y.dtype)
    if inputs.method.draws and fitted.gives_samples:
        fitted = replace(fitted, passes=fitted.passes * ceil(EVALUATION_SAMPLES / fitted.components))
    predictive = fitted.predict(x)
    if not fitted.has_noise:
        if inputs.rows.noise_var is not None:
            noise_var = inputs.rows.noise_var[runs].to(y.dtype)
        elif held_out:
            noise_var = rough_noise(predictive.mean[:, :held_out], y[:, :held_out])
        else:
            raise InputError("The method predicts no aleatoric variance, so it needs validation rows to fit one on.")
        predictive = predictive.with_noise(noise_var)
    nll = -predictive.log_prob(y).to(y.dtype)
    # A head that is trained on CRPS pays little for light tails, so one far-off row could decide its NLL.
    score = predictive.crps(y).to(y.dtype) if inputs.method.by_crps else nll
    means = torch.stack(
        [nll[:, held_out:].mean(1), nll[:, :held_out].mean(1), score[:, : held_out or None].mean(1)], 1
    ).cpu()
    return means[:, :2], means[:, 2], predictive
