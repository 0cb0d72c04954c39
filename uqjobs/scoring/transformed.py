"""From a prediction of the standardised, transformed target to the distribution of the target itself."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from types import ModuleType
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from uqjobs.data.problem import Problem
from uqjobs.data.transforms import Transform
from uqjobs.scoring.predictive import Mixture, Predictive
from uqjobs.scoring.quantiles import Quantiles, Samples, tensor_like

# A Student-t's variance over its squared scale. At two degrees of freedom, this leaves out about 0.01% of each tail.
MAX_TAIL_FACTOR = 10.0
NARROW = 1e-4  # a deviation of this share of the mean is lost in rounding the second moment, and sees no curvature
LEAST_SPREAD = 1e-3  # of its own, is left to a prediction that lies wholly below zero
CLEAR_OF_ZERO = 1e-4  # so little probability below zero changes the CRPS by its square
# Quantiles are summed over at these normal scores, a few at a time.
SCORES, SCORES_AT_ONCE = [step / 16 for step in range(-80, 81)], 23


class TensorTransform(Transform):
    """`low` and `high` are tensors that broadcast to the points."""

    arrays: ClassVar[ModuleType] = torch


class _Moments(NamedTuple):
    mean: Tensor
    aleatoric_var: Tensor
    epistemic_var: Tensor


def in_original_units(predictive: Predictive, problems: Sequence[Problem]) -> Predictive:
    """At the points `(runs, rows)`, with a problem for each run. Their transforms have one name."""
    values = [(each.y_shift, each.y_scale, each.transform.low, each.transform.high) for each in problems]
    shift, scale, low, high = torch.tensor(values, dtype=torch.float64, device=predictive.mean.device).T[..., None]
    unscaled, name = predictive.affine(shift, scale), problems[0].transform.name
    return unscaled if name == "none" else Transformed(unscaled, TensorTransform(name, low, high))


@dataclass(frozen=True)
class Transformed(Predictive):
    """The distribution of `transform.inverse` of a draw from `base`, which is never negative.

    What `base` puts below zero lies at zero. Only `log_prob` leaves it where it is, so that it is a density over all
    numbers, like that of a model without a transform, and finite at a target of zero or less.

    The cut and the curve turn width into height, so a very wide component would have a mean far above any target.
    For the mean alone, its values count as no more than `_ceiling`.
    """

    base: Predictive
    transform: TensorTransform

    @property
    def mean(self) -> Tensor:  # type: ignore[override]
        return self._moments.mean

    @property
    def aleatoric_var(self) -> Tensor:  # type: ignore[override]
        return self._moments.aleatoric_var

    @property
    def epistemic_var(self) -> Tensor:  # type: ignore[override]
        return self._moments.epistemic_var

    def log_prob(self, y: Tensor) -> Tensor:
        z = self.transform.forward(self._at_points(y))
        return self.base.log_prob(z) - self.transform.slope(z).log()

    def cdf(self, y: Tensor) -> Tensor:
        y = self._at_points(y)
        return self.base.cdf(self.transform.forward(y)) * (y >= 0)

    def quantiles(self, levels: Sequence[float]) -> Tensor:
        return self.transform.inverse(self.base.quantiles(levels))

    def crps(self, y: Tensor) -> Tensor:
        base, y = self.base, self._at_points(y)
        if isinstance(base, Mixture):
            return self._crps_of_mixture(base, y.clamp(min=0)) - y.clamp(max=0)
        if isinstance(base, Samples):
            return replace(base, values=self.transform.inverse(base.values.movedim(-1, 0)).movedim(0, -1)).crps(y)
        total = torch.zeros_like(y)  # twice the mean pinball loss
        for levels, weights, values in self._weighted_values():
            errors = self.transform.inverse(values) - y
            total += 2 * (weights * errors * ((errors > 0).to(y.dtype) - levels)).sum(0)
        return total

    def affine(self, shift: Tensor | float, scale: Tensor | float) -> Self:
        raise NotImplementedError("Under a transform, a distribution is shifted or stretched as its `base`.")

    def of_run(self, run: int) -> Self:
        transform = replace(self.transform, low=self.transform.low[run], high=self.transform.high[run])
        return replace(self, base=self.base.of_run(run), transform=transform)

    def _at_points(self, values: Tensor) -> Tensor:
        return torch.as_tensor(values, dtype=self.base.mean.dtype).to(self.base.mean.device).expand_as(self.base.mean)

    def _crps_of_mixture(self, base: Mixture, y: Tensor) -> Tensor:
        z = self.transform.forward(y)
        if self.transform.is_curved:
            low, high = (self._at_points(end).flatten() for end in (self.transform.low, self.transform.high))

            def slope(points: Tensor, at: Tensor) -> Tensor:
                return replace(self.transform, low=low[points], high=high[points]).slope(at)

            return base.integrated_crps(z, lowest=0.0, slope=slope)
        is_clear, crps = base.cdf(torch.zeros_like(z)).flatten() < CLEAR_OF_ZERO, z.new_empty(z.numel())
        (clear,), (cut,) = is_clear.nonzero(as_tuple=True), (~is_clear).nonzero(as_tuple=True)
        crps[clear] = base.at(clear).crps(z.flatten()[clear])
        crps[cut] = base.at(cut).integrated_crps(z.flatten()[cut], lowest=0.0)
        return crps.view_as(z)

    @cached_property
    def _moments(self) -> _Moments:
        """Each part of the variance keeps its share of a component's, and the components' new means disagree."""
        base = self.base
        if not isinstance(base, Mixture):
            return self._moments_of_quantiles()
        squared_scale = base.aleatoric + base.epistemic
        mean, variance = _moments_of_gaussians(self.transform, base.loc, squared_scale)
        factor = variance / squared_scale
        if base.df is not None:  # the exponential of a Student-t has no mean, so its tails count for the variance only
            factor = factor / (1 - 2 / base.df).clamp(min=1 / MAX_TAIL_FACTOR)
        matched = replace(base, loc=mean, aleatoric=base.aleatoric * factor, epistemic=base.epistemic * factor, df=None)
        top, scale = self.transform.forward(self._ceiling(base.loc)), squared_scale.sqrt()
        excess = _tail_moments(base.loc - top, scale, 0.0, 1)[1] * self.transform.slope(top)
        bounded = replace(matched, loc=(mean - excess).clamp(min=0))
        return _Moments(bounded.mean, matched.aleatoric_var, matched.epistemic_var)

    def _ceiling(self, centre: Tensor) -> Tensor:
        """Twice the largest training target, or twice the centre, which is as far above it as zero is below."""
        return (2 * self.transform.inverse(centre)).maximum(self.transform.high)

    def _moments_of_quantiles(self) -> _Moments:
        """A model may tell its own mean and variances, so they are moved and scaled as those of its quantiles are."""
        base, inverse = self.base, self.transform.inverse
        centres = torch.stack([base.mean, inverse(base.mean)])
        first, second = torch.zeros_like(centres), torch.zeros_like(centres)
        ceiling, excess = self._ceiling(base.mean), torch.zeros_like(base.mean)
        for _, weights, values in self._weighted_values():
            deviations = torch.stack([values, targets := inverse(values)]) - centres[:, None]
            excess += (weights * (targets - ceiling).clamp(min=0)).sum(0)
            first += (weights * deviations).sum(1)
            second += (weights * deviations.square()).sum(1)
        (mean_before, mean), (variance_before, variance) = centres + first, second - first.square()
        factor = (variance / variance_before).maximum((LEAST_SPREAD * self.transform.low).square())
        mean = (mean - excess + centres[1] - inverse(mean_before)).clamp(min=0)
        return _Moments(mean, base.aleatoric_var * factor, base.epistemic_var * factor)

    def _weighted_values(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Levels, their weights and the base's quantiles there, `(levels, *points)`, to take expectations over."""
        base, normal = self.base, NormalDist()
        assert isinstance(base, Quantiles)
        shape = -1, *[1] * base.mean.dim()
        if isinstance(base, Samples):
            levels = tensor_like(base.levels, base.values).view(shape)
            yield levels, torch.full_like(levels, 1 / len(levels)), base.values.movedim(-1, 0)
            return
        total = sum(map(normal.pdf, SCORES))
        for start in range(0, len(SCORES), SCORES_AT_ONCE):
            scores = SCORES[start : start + SCORES_AT_ONCE]
            chances, weights = list(map(normal.cdf, scores)), [normal.pdf(score) / total for score in scores]
            levels, shares = (tensor_like(each, base.values).view(shape) for each in (chances, weights))
            yield levels, shares, base.quantiles(chances)


def _moments_of_gaussians(transform: TensorTransform, loc: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance of `transform.inverse` of each Gaussian, summed over its pieces in closed form."""
    scale = variance.sqrt()
    _, first, second = _tail_moments(loc, scale, 0.0, 2)
    if transform.is_curved:
        order, end = 4 if transform.power else 2, transform.end
        from_low, from_high = _tail_moments(loc, scale, 1.0, order), _tail_moments(loc, scale, end, order)
        if transform.power:  # the square root's inverse is (1 + z)² / 4
            inside = [low - high for low, high in zip(from_low, from_high, strict=True)]
            curve = [sum(math.comb(n, k) * inside[k] for k in range(n + 1)) / 2**n for n in (2, 4)]
        else:
            curve = [_mean_exponential(n * (loc - 1), n * scale, n * (end - 1)) for n in (1, 2)]
        slope = transform.ratio ** (1 - transform.power)
        start, (mass, linear, squared) = transform.ratio - slope * end, from_high[:3]
        line = start * mass + slope * linear
        first = first - from_low[1] + curve[0] + line
        second = second - from_low[2] + curve[1] + start * line + slope * (start * linear + slope * squared)
    low, centre, locally = transform.low, transform.inverse(loc), transform.slope(loc) * scale
    is_narrow = locally < NARROW * centre
    widely = (second - first.square()).maximum(LEAST_SPREAD**2 * variance) * low.square()
    return torch.where(is_narrow, centre, first.clamp(min=0) * low), torch.where(is_narrow, locally.square(), widely)


def _tail_moments(loc: Tensor, scale: Tensor, start: Tensor | float, order: int) -> list[Tensor]:
    """The integrals of 1, z, z² and so on against a Gaussian's density, from `start` up."""
    distance = (start - loc) / (math.sqrt(2) * scale)
    mass, edge = distance.erfc() / 2, scale * (-distance.square()).exp() / math.sqrt(2 * math.pi)
    moments = [mass, loc * mass + edge]
    for power in range(1, order):
        moments.append(loc * moments[-1] + power * scale.square() * moments[-2] + start**power * edge)
    return moments


def _mean_exponential(loc: Tensor, scale: Tensor, end: Tensor) -> Tensor:
    """The integral of exp(z) against a Gaussian's density, from 0 to `end`. Either factor alone could overflow."""
    tilted, width = loc + scale.square(), math.sqrt(2) * scale
    mass = (((tilted - end) / width).erfc() - (tilted / width).erfc()) / 2
    return (loc + scale.square() / 2 + mass.clamp(min=0).log()).exp()
