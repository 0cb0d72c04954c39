"""Predictive distributions that are given by quantiles or by samples. Both work in float64."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import torch
from torch import Tensor

from uqjobs.scoring.densities import log_density, normal_cdf_and_pdf, normal_score
from uqjobs.scoring.predictive import Predictive

# These two are in standard deviations of the target.
MIN_SCALE = 1e-3  # of a tail or a kernel
TIE_SLOPE = 2e-6  # parts tied values by more than float32 rounds them, so that a target on an interval's end is inside
# The share of the density that is a Gaussian as wide as the targets. Nothing is known beyond the outermost value, and
# without it one miss of a narrow prediction would decide the mean NLL.
WIDE_SHARE = 1e-6
# Close quantiles differ mostly by noise, so the density is read between levels that are this far apart in probability
# or, in the tails, in normal scores.
DENSITY_LEVEL_GAP, DENSITY_SCORE_GAP = 0.05, 0.25
POOLING_SCORES = [step / 4 for step in range(-12, 13)]  # between these, a distribution function is nearly straight


@dataclass(frozen=True)
class _Curve:
    """The target as a rising, piecewise linear function of a standard Gaussian score."""

    scores: Tensor  # (knots,), or as `values`
    values: Tensor  # (*points, knots)
    slopes: Tensor  # (*points, knots + 1): below the first knot, between the knots, and above the last

    @classmethod
    def through(cls, levels: Sequence[float], values: Tensor, unit: Tensor) -> Self:
        """A tail continues the outermost piece, but is never much narrower than the whole, as a tie would make it."""
        scores = _scores(levels, values)
        slopes = values.diff() / scores.diff()
        whole = (values[..., -1:] - values[..., :1]) / (scores[-1] - scores[0])
        least = torch.maximum(whole / 2, MIN_SCALE * unit[..., None])
        return cls(
            scores, values, torch.cat([slopes[..., :1].maximum(least), slopes, slopes[..., -1:].maximum(least)], -1)
        )

    def at(self, scores: Tensor) -> Tensor:
        """`(*points, scores)`."""
        piece = torch.searchsorted(self.scores, scores, right=True)
        knot = (piece - 1).clamp(min=0)
        return torch.addcmul(self.values[..., knot], self.slopes[..., piece], scores - self.scores[knot])

    def invert(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The score of `y`, and the slope there."""
        y = y.to(self.values).expand(self.values.shape[:-1])[..., None].contiguous()
        piece = torch.searchsorted(self.values, y, right=True)
        knot, slope = (piece - 1).clamp(min=0), self.slopes.gather(-1, piece)
        score = self.scores.expand_as(self.values).gather(-1, knot) + (y - self.values.gather(-1, knot)) / slope
        return score[..., 0], slope[..., 0]

    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the variance."""
        cdf, pdf = normal_cdf_and_pdf(self.scores)
        # The integrals of 1, z and z² against the Gaussian density, over each piece.
        mass, first, second = _between(cdf, 0, 1).diff(), -_between(pdf, 0, 0).diff(), cdf - self.scores * pdf
        knot = torch.arange(-1, len(self.scores), device=cdf.device).clamp(min=0)
        intercepts = self.values[..., knot] - self.slopes * self.scores[knot]
        mean = (intercepts * mass + self.slopes * first).sum(-1)
        intercepts = intercepts - mean[..., None]
        squares = intercepts * (intercepts * mass + 2 * self.slopes * first)
        return mean, (squares + self.slopes.square() * _between(second, 0, 1).diff()).sum(-1)


@dataclass(frozen=True)
class Quantiles(Predictive):
    """Between and beyond its quantiles the distribution is a piece of a Gaussian, so a Gaussian's give it exactly."""

    values: Tensor  # (*points, levels), strictly rising
    levels: tuple[float, ...]
    mean: Tensor
    aleatoric_var: Tensor
    epistemic_var: Tensor
    unit: Tensor  # how long one standard deviation of the target has become

    @classmethod
    def of(
        cls, values: Tensor, levels: tuple[float, ...], mean: Tensor | None = None, epistemic: Tensor | None = None
    ) -> Self:
        """The equal mixture of models with the quantiles `(models, levels, *points)`, which are sorted if they cross.

        A model may tell its mean, and how much of its variance is epistemic, each as `(models, *points)`.
        """
        values = _rising(values.movedim(1, -1), levels)
        curves = _Curve.through(levels, values, unit := values.new_ones(()))
        means, variances = curves.moments()
        mixed = values[0] if len(values) == 1 else _quantiles_of_mixture(curves, levels)
        described = _described(means.mean(0), variances.mean(0), means.var(0, correction=0), mean, epistemic)
        return cls(mixed, levels, *described, unit)

    def of_run(self, run: int) -> Self:
        fields: dict[str, Any] = {
            name: getattr(self, name)[run] for name in ("values", "mean", "aleatoric_var", "epistemic_var")
        }
        return replace(self, **fields, unit=self.unit.expand_as(self.mean)[run])

    def affine(self, shift: Tensor | float, scale: Tensor | float) -> Self:
        shift, scale = (
            torch.as_tensor(each, dtype=self.unit.dtype, device=self.unit.device) for each in (shift, scale)
        )
        return replace(
            self,
            values=torch.addcmul(shift[..., None], self.values, scale[..., None]),
            mean=torch.addcmul(shift, self.mean, scale),
            aleatoric_var=self.aleatoric_var * scale**2,
            epistemic_var=self.epistemic_var * scale**2,
            unit=self.unit * scale,
        )

    def log_prob(self, y: Tensor) -> Tensor:
        wide = log_density(y, self.mean, self.unit.square()) + math.log(WIDE_SHARE)
        return torch.logaddexp(self._log_density(y) + math.log1p(-WIDE_SHARE), wide)

    def cdf(self, y: Tensor) -> Tensor:
        return normal_cdf_and_pdf(self._curve.invert(y)[0])[0]

    def quantiles(self, levels: Sequence[float]) -> Tensor:
        return self._curve.at(_scores(levels, self.values)).movedim(-1, 0)

    def crps(self, y: Tensor) -> Tensor:
        """The integral of F² below `y` and of (1 - F)² above it, piece by piece."""
        curve, score = self._curve, self._curve.invert(y)[0][..., None]
        below = _between(_integral_of_squared_cdf(curve.scores), 0, math.inf)
        above = _between(_integral_of_squared_cdf(-curve.scores), math.inf, 0)
        lower = _integral_of_squared_cdf(score).clamp(below[:-1], below[1:]) - below[:-1]
        upper = _integral_of_squared_cdf(-score).clamp(above[1:], above[:-1]) - above[1:]
        return ((lower + upper) * curve.slopes).sum(-1)

    @cached_property
    def _curve(self) -> _Curve:
        return _Curve.through(self.levels, self.values, self.unit)

    def _log_density(self, y: Tensor) -> Tensor:
        """Tied quantiles count as one, at their middle level, since an atom would have an infinite density."""
        kept = _well_spaced(self.levels)
        levels = [self.levels[index] for index in kept]
        curve = _Curve.through(levels, self.values[..., torch.tensor(kept)], self.unit)
        apart = curve.slopes[..., :-1] > 2 * TIE_SLOPE * self.unit[..., None]
        if not apart.all():
            group, exact = apart.cumsum(-1), tensor_like(levels, self.values)
            first, last = torch.searchsorted(group, group), torch.searchsorted(group, group, right=True) - 1
            scores = (exact[first] + exact[last] - 1).erfinv() * math.sqrt(2)
            values = (curve.values.gather(-1, first) + curve.values.gather(-1, last)) / 2
            slopes = torch.cat([curve.slopes[..., :1], values.diff() / scores.diff(), curve.slopes[..., -1:]], -1)
            curve = _Curve(scores, values, slopes)
        score, slope = curve.invert(y)
        return -0.5 * (score.square() + math.log(2 * math.pi)) - slope.log()


class Samples(Quantiles):
    """The k-th of n samples is the quantile at k / (n + 1), where a new draw falls below it with just that chance."""

    @classmethod
    def drawn(cls, values: Tensor, mean: Tensor | None = None, epistemic: Tensor | None = None) -> Self:
        """The pooled samples `(models, samples, *points)`. `mean` and `epistemic` are as for quantiles."""
        values, (models, each) = values.double(), values.shape[:2]
        levels = tuple(rank / (models * each + 1) for rank in range(1, models * each + 1))
        total, disagreement = values.var((0, 1), correction=0), torch.zeros_like(values[0, 0])
        if models > 1 and each > 1:  # the means of equal models would differ by chance, which is taken off
            chance = values.var(1).mean(0) / each * (1 - 1 / models)
            disagreement = (values.mean(1).var(0, correction=0) - chance).clamp(min=0)
        noise = (total - disagreement).clamp(min=MIN_SCALE**2)
        described = _described(values.mean((0, 1)), noise, disagreement, mean, epistemic)
        return cls(_rising(values.flatten(0, 1).movedim(0, -1), levels), levels, *described, values.new_ones(()))

    def crps(self, y: Tensor) -> Tensor:
        """Of the samples themselves. Sorted, they give the mean distance of all pairs in one sum."""
        count, errors = len(self.levels), self.values - y[..., None]
        ranks = torch.arange(1 - count, count, 2, dtype=errors.dtype, device=errors.device)
        return (errors.abs() - errors * (ranks / count)).mean(-1)

    def _log_density(self, y: Tensor) -> Tensor:
        """A Gaussian kernel estimate, with Silverman's bandwidth."""
        count, deviation = len(self.levels), self.values.std(-1)
        low, high = (self._order_statistic(share * (count - 1)) for share in (0.25, 0.75))
        least = MIN_SCALE * self.unit
        width = torch.where(high - low > least, deviation.minimum((high - low) / 1.34), deviation)
        bandwidth = (1.06 * count**-0.2 * width).maximum(least)
        return log_density(y[..., None], self.values, bandwidth.square()[..., None]).logsumexp(-1) - math.log(count)

    def _order_statistic(self, position: float) -> Tensor:
        return torch.lerp(self.values[..., math.floor(position)], self.values[..., math.ceil(position)], position % 1)


def tensor_like(values: Sequence[float], like: Tensor) -> Tensor:
    return torch.tensor(values, dtype=like.dtype, device=like.device)


def _scores(levels: Sequence[float], like: Tensor) -> Tensor:
    return tensor_like([normal_score(level) for level in levels], like)


def _rising(values: Tensor, levels: Sequence[float]) -> Tensor:
    values = values.to(torch.float64, memory_format=torch.contiguous_format).contiguous().sort().values
    return values + TIE_SLOPE * _scores(levels, values)


def _described(
    mean: Tensor, variance: Tensor, disagreement: Tensor, told_mean: Tensor | None, told_epistemic: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The mean and the two variances, with what the models tell of them. A value that is not finite spoils all."""
    if told_mean is not None:
        mean = told_mean.mean(0) + 0 * mean
    epistemic = 0 if told_epistemic is None else variance.minimum(told_epistemic.mean(0))
    return mean, variance - epistemic, disagreement + epistemic


def _quantiles_of_mixture(curves: _Curve, levels: Sequence[float]) -> Tensor:
    """Adds up the distribution functions along the first axis, each as straight pieces, in one sorted sweep."""
    own = [normal_score(level) for level in levels]
    added = [score for score in POOLING_SCORES if min(abs(score - other) for other in own) > 0.15]
    inner = sorted(own + added)
    scores = tensor_like([inner[0] - 1, *inner, inner[-1] + 1], curves.values)
    knots = curves.at(scores)
    mass = _between(normal_cdf_and_pdf(scores[1:-1])[0], 0, 1).diff() / len(knots)
    # The floor matters only for values so large that float64 loses what parted their ties.
    jumps = _between(mass / knots.diff().clamp(min=TIE_SLOPE * 1e-6), 0, 0).diff()
    knots, order = knots.movedim(0, -2).flatten(-2).sort()
    density = jumps.movedim(0, -2).flatten(-2).gather(-1, order).cumsum(-1).clamp(min=0)
    cdf = torch.nn.functional.pad((density[..., :-1] * knots.diff()).cumsum(-1), (1, 0))
    return interpolate(tensor_like(levels, cdf), cdf, knots)


def interpolate(at: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Like `numpy.interp` along the last axis, with the other axes broadcast."""
    x, y = torch.broadcast_tensors(x, y)
    at = at.expand(*x.shape[:-1], -1).contiguous()
    above = torch.searchsorted(x.contiguous(), at).clamp(1, x.shape[-1] - 1)
    start, end = x.gather(-1, above - 1), x.gather(-1, above)
    share = ((at - start) / (end - start)).nan_to_num().clamp(0, 1)
    return torch.lerp(y.gather(-1, above - 1), y.gather(-1, above), share)


@cache
def _well_spaced(levels: tuple[float, ...]) -> list[int]:
    """The positions of the levels between which the density is read. The outermost are always among them."""

    def apart(low: int, high: int) -> bool:
        gaps = levels[high] - levels[low], normal_score(levels[high]) - normal_score(levels[low])
        return gaps[0] > DENSITY_LEVEL_GAP - 1e-9 or gaps[1] > DENSITY_SCORE_GAP

    kept, last = [0], len(levels) - 1
    for index in range(1, last):
        if apart(kept[-1], index) and apart(index, last):
            kept.append(index)
    return [*kept, last]


def _between(values: Tensor, first: float, last: float) -> Tensor:
    """With one more value at each end of the last axis."""
    end = values[..., :1]
    return torch.cat([torch.full_like(end, first), values, torch.full_like(end, last)], -1)


def _integral_of_squared_cdf(z: Tensor) -> Tensor:
    """Of the standard Gaussian, from minus infinity."""
    cdf, pdf = normal_cdf_and_pdf(z)
    return cdf * (z * cdf + 2 * pdf) - (1 + z.erf()) / (2 * math.sqrt(math.pi))
