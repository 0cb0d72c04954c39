"""From trained weights to each run's calibrated predictions and metrics."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqjobs.data.problem import FEW_ROWS
from uqjobs.engine.inputs import Inputs, spread_over
from uqjobs.engine.predicting import chunk_rows, predict
from uqjobs.engine.state import Stage, State
from uqjobs.scoring import metrics
from uqjobs.scoring.calibration import (
    Calibration,
    cautious_stretch,
    conformity,
    fit_noise,
    fit_stretch,
    small_sample_factor,
)
from uqjobs.scoring.predictive import Predictive

HELD_OUT_ROWS = 10_000  # of the validation and of the calibration rows; more would change no choice
# Mixture components to score at once: what the cache holds, or enough to keep a GPU busy.
SCORED = {"cpu": 2**19, "cuda": 2**23}
HELD_OUT_COMPONENTS = 2**23


@dataclass(frozen=True)
class Scored:
    """Some of a pack's runs. Everything has a row for each."""

    runs: Tensor
    healthy: NDArray[np.bool_]  # otherwise the run has diverged; test rows have no say in it
    weights: Tensor
    calibration: Calibration
    points: metrics.Columns
    metrics: metrics.Columns


def score_runs(inputs: Inputs, state: State) -> Iterator[Scored]:
    finished, sizes = state.at(Stage.FINISHED), inputs.sizes
    components = inputs.members * (inputs.method.draws or 1)
    held_out = min(max(sizes.validation, sizes.calibration, 1), HELD_OUT_ROWS)
    block = ceil(inputs.machine.predictor(chunk_rows(sizes)).plan.width / inputs.members)
    count = block * max(1, _scored_at_once(inputs) // (block * components * max(held_out, sizes.test)))
    count = max(1, min(count, HELD_OUT_COMPONENTS // (components * held_out * inputs.machine.options.narrowing)))
    for runs in finished.split(count) if len(finished) else ():
        yield _Scorer(inputs, runs, components).score(state.kept[runs], state.weights[runs])


def _scored_at_once(inputs: Inputs) -> int:
    return SCORED[inputs.device] // inputs.machine.options.narrowing


@dataclass(frozen=True)
class _Scorer:
    inputs: Inputs
    runs: Tensor
    components: int

    def score(self, weights: Tensor, refitted: Tensor) -> Scored:
        inputs, validation = self.inputs, {}
        calibration = Calibration(
            as_gaussian=inputs.method.as_gaussian,
            noise_var=inputs.noise_var[self.runs] if self._needs_noise and inputs.noise_var is not None else None,
        )
        if inputs.sizes.validation:
            raw, y = self._predict(weights, spread_over(inputs.positions("validation"), HELD_OUT_ROWS))
            if self._needs_noise and calibration.noise_var is None:
                calibration = replace(calibration, noise_var=fit_noise(raw, y, calibration.as_gaussian))
            if inputs.noise_var is None and (few := self._few("validation")) is not None:
                fitted_on = self._predict(weights, spread_over(inputs.positions("train"), chunk_rows(inputs.sizes)))
                parts = [(calibration.apply(each), targets) for each, targets in ((raw, y), fitted_on)]
                calibration = replace(calibration, stretch=cautious_stretch(parts, few))
        final = self._calibrated(weights, calibration)
        if inputs.sizes.validation:
            predictive = final.apply(raw)
            points = self._original({"mean": predictive.mean, "nll": -predictive.log_prob(y), "q500": y})
            validation = {f"val_{name}": value for name, value in metrics.error_metrics(points, points["q500"]).items()}
        if inputs.train.refit:
            weights, final = refitted, self._calibrated(refitted, calibration)

        points = self._test_points(weights, final)
        problems = [inputs.problems[run] for run in self.runs.tolist()]
        y_test = np.stack([problem.test.y for problem in problems])
        truth = y_test if problems[0].truth is None else np.stack([problem.truth for problem in problems])
        ood = None if problems[0].ood is None else np.stack([problem.ood for problem in problems])
        found = metrics.run_metrics(points, y_test, truth, ood) | validation
        if final.noise_var is not None:
            noise_var = final.noise_var if final.stretch is None else final.noise_var * final.stretch**2
            found["noise_std"] = np.sqrt(self._original({"noise_var": noise_var})["noise_var"][:, 0])
        fitted = [value for value in vars(final).values() if isinstance(value, Tensor)]
        trained = weights[..., : inputs.machine.learner.trained.size]
        decisive = [value.flatten(1).sum(1).cpu().numpy() for value in (trained, *fitted)] + list(validation.values())
        return Scored(self.runs, np.asarray(np.isfinite(decisive).all(0)), weights, final, points, found)

    @property
    def _needs_noise(self) -> bool:
        return "aleatoric" not in self.inputs.machine.learner.fields

    def _calibrated(self, weights: Tensor, calibration: Calibration) -> Calibration:
        if self.inputs.method.calibrate == "none":
            return calibration
        raw, y = self._predict(weights, spread_over(self.inputs.positions("calibration"), HELD_OUT_ROWS))
        if self.inputs.method.calibrate == "conformal":
            return replace(calibration, conformal_scores=conformity(calibration.apply(raw), y).sort().values)
        stretch = fit_stretch(replace(calibration, stretch=None).apply(raw), y)
        few = self._few("calibration")
        return replace(calibration, stretch=stretch if few is None else stretch * small_sample_factor(few).to(stretch))

    def _few(self, part: str) -> Tensor | None:
        """Each run's distinct rows in a part, `(runs, 1)`, unless all have enough."""
        counts = torch.tensor([[getattr(self.inputs.problems[run], part).distinct] for run in self.runs.tolist()])
        return counts if counts.min() < FEW_ROWS else None

    def _test_points(self, weights: Tensor, calibration: Calibration) -> metrics.Columns:
        chunk, test, pieces = chunk_rows(self.inputs.sizes), self.inputs.positions("test"), []
        at_once = chunk * max(1, _scored_at_once(self.inputs) // (chunk * self.components * len(self.runs)))
        for positions in torch.arange(test.start, test.stop).split(at_once):
            raw, y = self._predict(weights, positions)
            predictive, scores = calibration.apply(raw), calibration.conformal_scores
            pieces.append(self._original(metrics.describe(predictive, scores) | metrics.score(predictive, scores, y)))
        return metrics.with_failures_infinite(metrics.joined(pieces))

    def _predict(self, weights: Tensor, positions: Tensor) -> tuple[Predictive, Tensor]:
        inputs, rows = self.inputs, self.inputs.rows(self.runs, positions)
        predictive = predict(
            inputs.machine,
            weights,
            inputs.keys[inputs.networks(self.runs)],
            inputs.scalars[self.runs],
            rows[..., :-1],
            chunk=chunk_rows(inputs.sizes),
            passes=inputs.method.draws or 1,
            dtype=torch.float64,
        )
        return predictive, rows[..., -1].double()

    def _original(self, points: dict[str, Tensor]) -> metrics.Columns:
        return metrics.in_original_units(points, self.inputs.y_shift[self.runs], self.inputs.y_scale[self.runs])
