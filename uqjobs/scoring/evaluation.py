"""From fitted models to each run's calibrated predictions and metrics."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqjobs.data.problem import FEW_ROWS, Problem
from uqjobs.scoring import metrics
from uqjobs.scoring.calibration import (
    Calibration,
    cautious_stretch,
    covering_stretch,
    fit_conformal,
    fit_noise,
    fit_stretch,
    small_sample_factor,
)
from uqjobs.scoring.fitted import Fitted
from uqjobs.scoring.predictive import Predictive
from uqjobs.scoring.rows import Rows
from uqjobs.scoring.run_scores import Columns, run_metrics, validation_metrics
from uqjobs.scoring.transformed import in_original_units

HELD_OUT_ROWS = 10_000  # of the validation and of the calibration rows; more would change no choice
# Values to score at once: what the cache holds, or enough to keep a GPU busy.
SCORED = {"cpu": 2**19, "cuda": 2**23}
HELD_OUT_COMPONENTS = 2**23


@dataclass(frozen=True)
class Scored:
    """Some of a pack's runs. Everything has a row for each."""

    runs: Tensor  # their positions in the pack
    healthy: NDArray[np.bool_]  # otherwise the run has diverged; test rows have no say in it
    validated: Fitted
    final: Fitted  # the same, unless it was refitted
    calibration: Calibration
    points: Columns
    metrics: Columns


@dataclass(frozen=True)
class Evaluation:
    """How the runs at the positions `runs` of `rows` are scored."""

    rows: Rows
    runs: Tensor
    calibrate: str = "none"
    as_gaussian: bool = False
    narrowing: int = 1  # divides what is scored at once, after memory ran out
    widens: bool = False  # whether intervals that hold too few validation rows are widened

    def score(self, fitted: Fitted, refitted: Fitted | None) -> Iterator[Scored]:
        """`refitted` has also seen the validation rows, so it is the one that is tested, and never validated."""
        for some, part in self._parts(fitted):
            yield part._score_together(fitted.select(some), refitted and refitted.select(some))

    def test(self, fitted: Fitted, calibration: Calibration) -> Iterator[tuple[list[int], Columns, Columns]]:
        """Of models that are calibrated already, a few at a time: the runs' positions, points and metrics."""
        for some, part in self._parts(fitted):
            points = part._test_points(fitted.select(some), calibration.select(some))
            yield part.runs.tolist(), points, run_metrics(points, part._problems)

    def _parts(self, fitted: Fitted) -> Iterator[tuple[Tensor, Self]]:
        """The runs that are scored together, by their positions in `runs`."""
        sizes, block = self.rows.sizes, fitted.runs_at_once
        held_out = min(max(sizes.validation, sizes.calibration, 1), HELD_OUT_ROWS)
        count = block * max(1, self._at_once // (block * fitted.components * max(held_out, sizes.test)))
        count = max(1, min(count, HELD_OUT_COMPONENTS // (fitted.components * held_out * self.narrowing)))
        by_transform: dict[str, list[int]] = {}
        for at, problem in enumerate(self._problems):
            by_transform.setdefault(problem.transform.name, []).append(at)
        for some in (some for alike in by_transform.values() for some in torch.tensor(alike).split(count)):
            yield some, replace(self, runs=self.runs[some])

    @property
    def _at_once(self) -> int:
        return SCORED[self.rows.device] // self.narrowing

    @cached_property
    def _problems(self) -> list[Problem]:
        return [self.rows.problems[run] for run in self.runs.tolist()]

    def _score_together(self, fitted: Fitted, refitted: Fitted | None) -> Scored:
        rows, found = self.rows, {}
        noise_var = None if fitted.has_noise or rows.noise_var is None else rows.noise_var[self.runs]
        validated = Calibration(self.as_gaussian, noise_var)
        if rows.sizes.validation:
            raw, y = self._predict(fitted, positions := rows.positions("validation", HELD_OUT_ROWS))
            validated = self._validated(fitted, validated, raw, y)
        final, calibration = fitted, self._calibrated(fitted, validated)
        if rows.sizes.validation:
            predictive = in_original_units(calibration.apply(raw), self._problems)
            y = rows.targets(self.runs, positions)
            scores = {"mean": predictive.mean, "nll": -predictive.log_prob(y), "crps": predictive.crps(y)}
            found = validation_metrics(as_columns({"y": y, **scores}))
        if refitted:
            final, calibration = refitted, self._calibrated(refitted, validated)
        decisive = [value for name, value in found.items() if name != "val_crps"]
        decisive += [value.sum(1).cpu().numpy() for value in calibration.tensors().values()]
        healthy = np.broadcast_to(final.finite().cpu().numpy(), len(self.runs))
        healthy = np.logical_and.reduce([healthy, *map(np.isfinite, decisive)])

        points = self._test_points(final, calibration)
        found |= run_metrics(points, self._problems)
        if (noise_var := calibration.noise_var) is not None:
            noise_var = noise_var if calibration.stretch is None else noise_var * calibration.stretch**2
            found["noise_std"] = noise_var[:, 0].sqrt().cpu().numpy() * [each.typical_unit for each in self._problems]
        return Scored(self.runs, healthy, fitted, final, calibration, points, found)

    def _validated(self, fitted: Fitted, calibration: Calibration, raw: Predictive, y: Tensor) -> Calibration:
        """What the validation rows decide, unless the data tells the noise."""
        if self.rows.noise_var is not None:
            return calibration
        if not fitted.has_noise:
            calibration = replace(calibration, noise_var=fit_noise(raw, y, self.as_gaussian))
        stretches = [covering_stretch(calibration.apply(raw), y)] if self.widens else []
        if (few := self._few("validation")) is not None:
            parts = (raw, y), self._predict(fitted, self.rows.positions("train", fitted.rows_at_once))
            stretches.append(cautious_stretch([(calibration.apply(p), y) for p, y in parts], few))
        return replace(calibration, stretch=torch.stack(stretches).amax(0)) if stretches else calibration

    def _calibrated(self, fitted: Fitted, calibration: Calibration) -> Calibration:
        if self.calibrate == "none":
            return calibration
        raw, y = self._predict(fitted, self.rows.positions("calibration", HELD_OUT_ROWS))
        if self.calibrate == "conformal":
            return replace(calibration, conformal_scores=fit_conformal(calibration.apply(raw), y))
        stretch = fit_stretch(replace(calibration, stretch=None).apply(raw), y)
        few = self._few("calibration")
        return replace(calibration, stretch=stretch if few is None else stretch * small_sample_factor(few).to(stretch))

    def _few(self, part: str) -> Tensor | None:
        """Each run's distinct rows in a part, `(runs, 1)`, unless all have enough."""
        counts = torch.tensor([[getattr(problem, part).distinct] for problem in self._problems])
        return counts if counts.min() < FEW_ROWS else None

    def _test_points(self, fitted: Fitted, calibration: Calibration) -> Columns:
        pieces, scores = [], calibration.conformal_scores
        for positions in self.rows.positions("test").split(rows_to_score(fitted, len(self.runs), self._at_once)):
            predictive = in_original_units(calibration.apply(self._predict(fitted, positions)[0]), self._problems)
            y = self.rows.targets(self.runs, positions)
            pieces.append(as_columns(metrics.describe(predictive, scores) | metrics.score(predictive, scores, y)))
        return metrics.with_failures_infinite(metrics.joined(pieces))

    def _predict(self, fitted: Fitted, positions: Tensor) -> tuple[Predictive, Tensor]:
        x, y = self.rows.take(self.runs, positions)
        return fitted.predict(x), y.double()


def as_columns(points: dict[str, Tensor]) -> Columns:
    return {name: value.to("cpu", torch.float64).numpy() for name, value in points.items()}


def rows_to_score(fitted: Fitted, runs: int = 1, values: int = SCORED["cpu"]) -> int:
    return fitted.rows_at_once * max(1, values // (fitted.rows_at_once * fitted.components * runs))
