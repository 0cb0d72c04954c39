"""What is fitted after training, on held-out rows. Points have the shape `(runs, rows)`; each run gets its own fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from uqjobs.data.problem import FEW_ROWS
from uqjobs.scoring.predictive import Predictive

MIN_NOISE_SHARE = 0.05  # of the squared error: below it, a mixture's components would each fit a few rows
MAX_STRETCH = 1e3
SEARCH_ROUNDS = 14


def rough_noise(mean: Tensor, y: Tensor) -> Tensor:
    """The mean squared error, `(runs, 1)`: the best noise variance where there is no epistemic variance."""
    return (y - mean).square().mean(-1, keepdim=True).clamp(min=torch.finfo(y.dtype).eps ** 2)


def fit_noise(predictive: Predictive, y: Tensor, as_gaussian: bool) -> Tensor:
    """The constant noise variance of greatest likelihood, `(runs, 1)`."""
    most = rough_noise(predictive.mean, y)
    predictive = predictive.gaussian() if as_gaussian else predictive
    unsure = predictive.epistemic_var.any(-1, keepdim=True)
    if not unsure.any():
        return most
    return torch.where(unsure, _most_likely(predictive.with_noise, y, MIN_NOISE_SHARE * most, 1.5 * most), most)


def fit_stretch(predictive: Predictive, y: Tensor) -> Tensor:
    """The factor on the predictive's width of greatest likelihood, `(runs, 1)`."""
    typical = (
        ((y - predictive.mean).abs() / predictive.spread).mean(-1, keepdim=True).clamp(1 / MAX_STRETCH, MAX_STRETCH)
    )
    return _most_likely(predictive.stretched, y, typical / 4, typical * 4)


def cautious_stretch(parts: list[tuple[Predictive, Tensor]], distinct: Tensor) -> Tensor:
    """The factor on the width that few validation rows call for, `(runs, 1)`; one where there are enough.

    A spread learnt from few rows is fitted to their noise, and a few held-out errors can be small by luck. So it is
    widened to the errors of whichever part it fits worst, never narrowed, and then by how unsure their size is.
    """
    errors = torch.stack([conformity(predictive, y).square().mean(-1, keepdim=True) for predictive, y in parts])
    stretch = errors.amax(0).sqrt().clamp(1, MAX_STRETCH) * small_sample_factor(distinct).to(errors)
    return torch.where((distinct < FEW_ROWS).to(errors.device), stretch, 1)


def small_sample_factor(distinct: Tensor) -> Tensor:
    """How much wider a 95% interval is when its scale is estimated from so many rows than when it is known.

    One degree of freedom is taken off, since the same rows have often chosen the weights.
    """
    from scipy.special import ndtri, stdtrit  # slow to import, and seldom needed

    ratio = stdtrit((distinct - 1).clamp(min=1).numpy(), 0.975) / ndtri(0.975)
    return torch.where(distinct < FEW_ROWS, torch.from_numpy(ratio), 1)


def _most_likely(candidate: Callable[[Tensor], Predictive], y: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Golden-section search on a log scale."""

    def score(position: Tensor) -> Tensor:
        return candidate(position.exp()).log_prob(y).mean(-1, keepdim=True)

    low, high = low.log(), high.log()
    best = torch.lerp(low, high, (3 - math.sqrt(5)) / 2)
    best_score = score(best)
    for _ in range(SEARCH_ROUNDS):
        trial = low + high - best
        trial_score = score(trial)
        better = trial_score > best_score
        worse = torch.where(better, best, trial)
        best, best_score = torch.where(better, trial, best), torch.where(better, trial_score, best_score)
        low, high = torch.where(worse < best, worse, low), torch.where(worse < best, high, worse)
    return best.exp()


@dataclass(frozen=True)
class Calibration:
    """Turns a model's raw output into its final predictive distribution. Unused parts are None."""

    as_gaussian: bool = False  # replace a mixture by the Gaussian with its moments
    noise_var: Tensor | None = None  # (runs, 1)
    stretch: Tensor | None = None  # (runs, 1)
    conformal_scores: Tensor | None = None  # (runs, calibration rows), ascending

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def apply(self, predictive: Predictive) -> Predictive:
        if self.noise_var is not None:
            predictive = predictive.with_noise(self.noise_var)
        if self.as_gaussian:
            predictive = predictive.gaussian()
        return predictive if self.stretch is None else predictive.stretched(self.stretch)


def conformity(predictive: Predictive, y: Tensor) -> Tensor:
    """Scaled by the model's own spread, so that conformal intervals widen where it is unsure."""
    return (y - predictive.mean).abs() / predictive.spread


def conformal_quantiles(predictive: Predictive, scores: Tensor, levels: list[float]) -> Tensor:
    """The ends of split conformal intervals, `(levels, runs, rows)`."""
    ends = []
    for level in levels:
        rank = math.ceil(round((scores.shape[-1] + 1) * abs(2 * level - 1), 9))
        radius = scores[:, rank - 1, None] * predictive.spread if rank else 0
        ends.append(predictive.mean + math.copysign(1, level - 0.5) * radius)
    return torch.stack(ends)


def conformal_pit(predictive: Predictive, scores: Tensor, y: Tensor) -> Tensor:
    """Places `y` on the edge of the narrowest conformal interval that holds it."""
    level = torch.searchsorted(scores, conformity(predictive, y)) / (scores.shape[-1] + 1)
    return 0.5 + 0.5 * level.to(y.dtype).copysign(y - predictive.mean)
