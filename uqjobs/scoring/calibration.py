"""What is fitted after training, on held-out rows. Points have the shape `(runs, rows)`; each run gets its own fit.

Everything is fitted to what the model predicts: the target after its transform, standardised.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from uqjobs.data.problem import FEW_ROWS
from uqjobs.errors import InputError
from uqjobs.scoring.predictive import Mixture, Predictive
from uqjobs.scoring.quantiles import TIE_SLOPE, Quantiles, interpolate, tensor_like
from uqjobs.scoring.transformed import Transformed

MIN_NOISE_SHARE = 0.05  # of the squared error: below it, a mixture's components would each fit a few rows
MAX_STRETCH = 1e3
MAX_COVERING_STRETCH, HALF_TRUSTED_ROWS = 3.0, 100
SEARCH_ROUNDS = 14
COARSE_STRETCHES = [2.0**power for power in range(-4, 5)]  # times the stretch that matches the squared error
MIN_SPREAD_SHARE = 0.25  # of the mean spread; tied quantiles have none, and one such row would decide the widening
CQR_COVERAGES = [*(step / 20 for step in range(1, 20)), 0.98, 0.99]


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
    if isinstance(predictive, Mixture) and predictive.weights is None:
        typical = conformity(predictive, y).mean(-1, keepdim=True).clamp(1 / MAX_STRETCH, MAX_STRETCH)
        return _most_likely(predictive.stretched, y, typical / 4, typical * 4)

    # Separate modes or tied values give the likelihood several peaks, so the search starts at the best of some.
    def best_of(factors: Tensor) -> Tensor:
        scores = torch.stack([_mean_log_prob(predictive.stretched(factor), y) for factor in factors])
        return factors.gather(0, scores.argmax(0, keepdim=True))[0]

    matched = (rough_noise(predictive.mean, y) / predictive.spread.square().mean(-1, keepdim=True)).sqrt()
    matched = matched.clamp(1 / MAX_STRETCH, MAX_STRETCH)
    coarse = best_of(torch.stack([torch.ones_like(matched), *(matched * factor for factor in COARSE_STRETCHES)]))
    return best_of(torch.stack([coarse, _most_likely(predictive.stretched, y, coarse / 1.5, coarse * 1.5)]))


def cautious_stretch(parts: list[tuple[Predictive, Tensor]], distinct: Tensor) -> Tensor:
    """The factor on the width that few validation rows call for, `(runs, 1)`; one where there are enough.

    A spread learnt from few rows is fitted to their noise, and a few held-out errors can be small by luck. So it is
    widened to the errors of whichever part it fits worst, never narrowed, and then by how unsure their size is.
    """
    errors = torch.stack([_mean_squared_error_in_spreads(*part) for part in parts])
    stretch = errors.amax(0).sqrt().clamp(1, MAX_STRETCH) * small_sample_factor(distinct).to(errors)
    return torch.where((distinct < FEW_ROWS).to(errors.device), stretch, 1)


def covering_stretch(predictive: Predictive, y: Tensor) -> Tensor:
    """The factor on the width, one or more, towards 95% intervals that hold 95% of these rows, `(runs, 1)`.

    So high a quantile is unsure on few rows, so they take it only part of the way.
    """
    errors, (lower, upper) = y - predictive.mean, predictive.quantiles([0.025, 0.975]) - predictive.mean
    needed = errors.abs() / torch.where(errors > 0, upper, -lower).clamp(min=torch.finfo(y.dtype).tiny)
    rows = y.shape[-1]
    quantile = needed.sort(-1).values[..., math.ceil(0.95 * rows) - 1, None]
    return quantile.clamp(1, MAX_COVERING_STRETCH) ** (rows / (rows + HALF_TRUSTED_ROWS))


def small_sample_factor(distinct: Tensor) -> Tensor:
    """How much wider a 95% interval is when its scale is estimated from so many rows than when it is known.

    One degree of freedom is taken off, since the same rows have often chosen the weights.
    """
    from scipy.special import ndtri, stdtrit  # slow to import, and seldom needed

    ratio = stdtrit((distinct - 1).clamp(min=1).numpy(), 0.975) / ndtri(0.975)
    return torch.where(distinct < FEW_ROWS, torch.from_numpy(ratio), 1)


def _mean_squared_error_in_spreads(predictive: Predictive, y: Tensor) -> Tensor:
    spread = predictive.spread
    if isinstance(predictive, Quantiles):
        spread = spread.maximum(MIN_SPREAD_SHARE * spread.mean(-1, keepdim=True))
    return ((y - predictive.mean) / spread).square().mean(-1, keepdim=True)


def _mean_log_prob(predictive: Predictive, y: Tensor) -> Tensor:
    return predictive.log_prob(y).mean(-1, keepdim=True)


def _most_likely(candidate: Callable[[Tensor], Predictive], y: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Golden-section search on a log scale."""

    def score(position: Tensor) -> Tensor:
        return _mean_log_prob(candidate(position.exp()), y)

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

    as_gaussian: bool = False  # replace the distribution by the Gaussian with its moments
    noise_var: Tensor | None = None  # (runs, 1)
    stretch: Tensor | None = None  # (runs, 1)
    conformal_scores: Tensor | None = None  # what `fit_conformal` gave

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def select(self, runs: Tensor) -> Self:
        chosen: dict[str, Any] = {name: value[runs] for name, value in self.tensors().items()}
        return replace(self, **chosen)

    def apply(self, predictive: Predictive) -> Predictive:
        if self.noise_var is not None:
            predictive = predictive.with_noise(self.noise_var)
        if self.as_gaussian:
            predictive = predictive.gaussian()
        return predictive if self.stretch is None else predictive.stretched(self.stretch)


def conformity(predictive: Predictive, y: Tensor) -> Tensor:
    """Scaled by the model's own spread, so that conformal intervals widen where it is unsure."""
    return (y - predictive.mean).abs() / predictive.spread


def fit_conformal(predictive: Predictive, y: Tensor) -> Tensor:
    """For a mixture, the calibration rows' scores in ascending order.

    Quantiles and samples get conformalised quantile regression (Romano et al., 2019): for each of `CQR_COVERAGES` that
    the rows suffice for, the margin by which both ends of the model's own interval move out.
    """
    if not isinstance(predictive, Quantiles):
        return conformity(predictive, y).sort().values
    ranks = [rank for coverage in CQR_COVERAGES if (rank := _rank(coverage, y.shape[-1])) <= y.shape[-1]]
    ends = predictive.quantiles(_cqr_levels(len(ranks)))
    outside = torch.maximum(ends[: len(ranks)].flip(0) - y, y - ends[-len(ranks) :]) / predictive.unit
    margins = [scores[:, rank - 1] for scores, rank in zip(outside.sort().values, ranks, strict=True)]
    return torch.stack(margins, 1) + TIE_SLOPE  # a target that ties with the deciding one stays inside


def conformal_quantiles(predictive: Predictive, scores: Tensor, levels: list[float]) -> Tensor:
    """The ends of split conformal intervals, `(levels, runs, rows)`. `scores` is what `fit_conformal` gave."""
    if isinstance(predictive, Transformed):
        return predictive.transform.inverse(conformal_quantiles(predictive.base, scores, levels))
    count = scores.shape[-1]
    widest = CQR_COVERAGES[count - 1] if isinstance(predictive, Quantiles) else count / (count + 1)
    if beyond := [level for level in levels if abs(2 * level - 1) > widest + 1e-9]:
        raise InputError(f"The conformal intervals reach {100 * widest:.4g}%, so there is no {beyond[0]:g} quantile.")
    if isinstance(predictive, Quantiles):
        return interpolate(tensor_like(levels, scores), *_cqr_ends(predictive, scores)).movedim(-1, 0)
    ends = []
    for level in levels:
        rank = _rank(abs(2 * level - 1), count)
        radius = scores[:, rank - 1, None] * predictive.spread if rank else 0
        ends.append(predictive.mean + math.copysign(1, level - 0.5) * radius)
    return torch.stack(ends)


def conformal_pit(predictive: Predictive, scores: Tensor, y: Tensor) -> Tensor:
    """Places `y` on the edge of the narrowest conformal interval that holds it."""
    if isinstance(predictive, Transformed):
        return conformal_pit(predictive.base, scores, predictive.transform.forward(y)) * (y >= 0)
    if isinstance(predictive, Quantiles):
        levels, ends = _cqr_ends(predictive, scores)
        pit, tail = interpolate(y[..., None], ends, levels)[..., 0], levels[0] / 2
        return torch.where(y < ends[..., 0], tail, torch.where(y > ends[..., -1], 1 - tail, pit))
    level = torch.searchsorted(scores, conformity(predictive, y)) / (scores.shape[-1] + 1)
    return 0.5 + 0.5 * level.to(y.dtype).copysign(y - predictive.mean)


def _rank(coverage: float, rows: int) -> int:
    return math.ceil(round((rows + 1) * coverage, 9))


def _cqr_levels(intervals: int) -> list[float]:
    """The median and the ends of the first so many intervals, ascending."""
    halves = [coverage / 2 for coverage in CQR_COVERAGES[:intervals]]
    return [*(0.5 - half for half in reversed(halves)), 0.5, *(0.5 + half for half in halves)]


def _cqr_ends(predictive: Quantiles, margins: Tensor) -> tuple[Tensor, Tensor]:
    """Levels, and their values `(runs, rows, levels)`. An interval is widened to hold the median and narrower ones."""
    count = margins.shape[-1]
    levels, margins = _cqr_levels(count), margins[:, None] * predictive.unit[..., None]
    lower, median, upper = predictive.quantiles(levels).movedim(0, -1).split([count, 1, count], -1)
    lower = (lower.flip(-1) - margins).minimum(median).cummin(-1).values.flip(-1)
    upper = (upper + margins).maximum(median).cummax(-1).values
    return tensor_like(levels, margins), torch.cat([lower, median, upper], -1)
