"""The predictive distribution at each point: what every kind gives, and the mixtures of Gaussians or Student-ts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from uqjobs.scoring.densities import log_density, log_peak, normal_cdf, normal_cdf_and_pdf, student_cdf_and_pdf
from uqjobs.scoring.quadrature import integrate

MIN_EXCESS_DF = 1e-6  # evidential α reaches exactly 1 in float32, where the variance would be infinite
QUANTILE_TOLERANCE = 1e-4  # in probability, before one last Newton step squares it
MOST_PAIRED = 100  # Gaussians whose CRPS is quicker in closed form, which takes every pair, than by quadrature
# Quadrature starts with these panels. An edge lies sinh(edge) spreads from the mean, so the last lies 200 away.
CRPS_EDGES = (-6.0, -2.2, -0.8, 0.8, 2.2, 6.0)
CRPS_VALUES = {"cpu": 2**17, "cuda": 2**24}  # at once: what the cache holds, or enough to keep a GPU busy


class Predictive(ABC):
    """A distribution of the target at each point. Targets, moments and scores have the shape `(*points)`."""

    mean: Tensor
    aleatoric_var: Tensor
    epistemic_var: Tensor

    @abstractmethod
    def log_prob(self, y: Tensor) -> Tensor: ...

    @abstractmethod
    def cdf(self, y: Tensor) -> Tensor: ...

    @abstractmethod
    def quantiles(self, levels: Sequence[float]) -> Tensor:
        """`(levels, *points)`."""

    @abstractmethod
    def crps(self, y: Tensor) -> Tensor: ...

    @abstractmethod
    def affine(self, shift: Tensor | float, scale: Tensor | float) -> Self:
        """The distribution of `shift + scale * target`, for a positive scale. Both broadcast to the points."""

    @abstractmethod
    def of_run(self, run: int) -> Self:
        """From the points `(runs, rows)` to one run's, `(rows,)`."""

    def quantile(self, level: float) -> Tensor:
        return self.quantiles([level])[0]

    @cached_property
    def spread(self) -> Tensor:
        """The standard deviation."""
        return (self.aleatoric_var + self.epistemic_var).sqrt()

    def stretched(self, factor: Tensor) -> Self:
        """The same shape around the same mean, `factor` times as wide."""
        return self.affine(self.mean * (1 - factor), factor)

    def gaussian(self) -> "Mixture":
        """The single Gaussian with the same mean and variances."""
        return Mixture(self.mean[None], self.aleatoric_var[None], self.epistemic_var[None])

    def with_noise(self, variance: Tensor) -> Self:
        """With this aleatoric variance, for a model that predicts none."""
        raise NotImplementedError(f"{type(self).__name__} include the noise.")


@dataclass(frozen=True)
class Mixture(Predictive):
    """Of Gaussians or Student-ts, each with the squared scale `aleatoric + epistemic`.

    Every tensor has the shape `(components, *points)`.
    """

    loc: Tensor
    aleatoric: Tensor
    epistemic: Tensor
    df: Tensor | None = None
    weights: Tensor | None = None  # they sum to one; None is equal weights
    modes: int = 1  # so many consecutive components are one model's noise; the models weigh the same, and disagree

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        fields = {name: getattr(self, name) for name in ("loc", "aleatoric", "epistemic", "df", "weights")}
        changed: dict[str, Any] = {name: function(field) for name, field in fields.items() if field is not None}
        return replace(self, **changed)

    def with_noise(self, variance: Tensor) -> Self:
        return replace(self, aleatoric=variance.expand_as(self.loc))

    def affine(self, shift: Tensor | float, scale: Tensor | float) -> Self:
        return self._scaled(shift + scale * self.loc, scale)

    def of_run(self, run: int) -> Self:
        return self.map(lambda field: field[:, run])

    def at(self, points: Tensor) -> Self:
        """At these positions among the flattened points."""
        return self.map(lambda field: field.flatten(1).index_select(1, points))

    def stretched(self, factor: Tensor) -> Self:
        return self._scaled(self.mean + factor * (self.loc - self.mean), factor)

    @cached_property
    def mean(self) -> Tensor:  # type: ignore[override]
        return self._average(self.loc)

    @cached_property
    def aleatoric_var(self) -> Tensor:  # type: ignore[override]
        noise = self._mean_variance(self.aleatoric)
        if self.weights is None:
            return noise
        return noise + self._mean_square((self._by_model(self.loc) - self._model_means[:, None]).flatten(0, 1))

    @cached_property
    def epistemic_var(self) -> Tensor:  # type: ignore[override]
        equal = self.weights is None
        disagreement = self._mean_square(self.loc - self.mean) if equal else self._model_means.var(0, correction=0)
        return disagreement + self._mean_variance(self.epistemic)

    @cached_property
    def spread(self) -> Tensor:
        """The standard deviation, leaving out the tails of a Student-t, which can make it arbitrarily large."""
        return (self._mean_square(self.loc - self.mean) + self._average(self._squared_scale)).sqrt()

    def log_prob(self, y: Tensor) -> Tensor:
        components = log_density(y, self.loc, self._squared_scale, self.df)
        if self.weights is not None:
            return (components + self.weights.log()).logsumexp(0)
        return components[0] if len(components) == 1 else components.logsumexp(0) - math.log(len(components))

    def cdf(self, y: Tensor) -> Tensor:
        z = (y - self.loc).div_(self._scale)
        return self._average(normal_cdf(z) if self.df is None else self._standard(z)[0]).clamp(0, 1)

    def quantiles(self, levels: Sequence[float]) -> Tensor:
        return torch.stack([self._quantile(level) for level in levels])

    def crps(self, y: Tensor) -> Tensor:
        """E|X - y| - E|X - X'| / 2, for independent draws X and X'."""
        if len(self.loc) > (MOST_PAIRED if self.df is None else 1):  # pairs of Student-ts have no closed form
            return self.integrated_crps(y)
        z = (y - self.loc) / self._scale
        cdf, pdf = self._standard(z)
        tails = 1 if self.df is None else (self.df + z.square()) / (self.df - 1)
        return self._average(self._scale * (z * (2 * cdf - 1) + 2 * pdf * tails)) - self._half_mean_distance()

    def integrated_crps(
        self, y: Tensor, lowest: float = -math.inf, slope: Callable[[Tensor, Tensor], Tensor] | None = None
    ) -> Tensor:
        """The integral of F² from `lowest` to `y` and of (1 - F)² above, in time linear in the components.

        `slope(points, x)` weighs it, for positions among the flattened points. That gives the CRPS of a rising
        function of the target with this slope.
        """
        centre, spread = self.mean.flatten(), self.spread.flatten()
        flat = self.map(lambda field: field.flatten(1).contiguous())
        target = ((y - self.mean) / self.spread).flatten().asinh()
        fixed = torch.tensor(CRPS_EDGES, dtype=centre.dtype, device=centre.device)
        edges = torch.cat([target[None], fixed[:, None].expand(-1, len(centre))])

        def squared_gap(points: Tensor, t: Tensor) -> Tensor:
            x = torch.addcmul(centre[points], spread[points], t.sinh())
            panels = max(1, CRPS_VALUES[t.device.type] // (len(self.loc) * len(t)))
            pieces = zip(points.split(panels), x.split(panels, 1), strict=True)
            cdf = torch.cat([flat.at(some).map(lambda field: field[:, None]).cdf(at) for some, at in pieces], 1)
            gap = torch.where(t.mean(0) > target[points], 1 - cdf, cdf).square_().mul_(t.cosh())
            return gap.mul_(slope(points, x)) if slope else gap

        edges = edges.maximum(((lowest - centre) / spread).asinh()).sort(0).values
        return (integrate(squared_gap, edges) * spread).view_as(self.mean)

    @cached_property
    def _squared_scale(self) -> Tensor:
        return self.aleatoric + self.epistemic

    @cached_property
    def _scale(self) -> Tensor:
        return self._squared_scale.sqrt()

    @cached_property
    def _model_means(self) -> Tensor:
        assert self.weights is not None
        sums = self._by_model(self.weights * self.loc).sum(1)
        return sums * len(sums)

    @cached_property
    def _peak(self) -> Tensor:
        assert self.df is not None
        return log_peak(self.df).exp()

    def _by_model(self, values: Tensor) -> Tensor:
        return values.unflatten(0, (-1, self.modes))

    def _scaled(self, loc: Tensor, scale: Tensor | float) -> Self:
        return replace(self, loc=loc, aleatoric=self.aleatoric * scale**2, epistemic=self.epistemic * scale**2)

    def _average(self, values: Tensor) -> Tensor:
        return values.mean(0) if self.weights is None else (values * self.weights).sum(0)

    def _mean_square(self, values: Tensor) -> Tensor:
        return self._average(values.square())

    def _mean_variance(self, squared_scale: Tensor) -> Tensor:
        if self.df is not None:
            squared_scale = squared_scale * self.df / (self.df - 2).clamp(min=MIN_EXCESS_DF)
        return self._average(squared_scale)

    def _standard(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return normal_cdf_and_pdf(z) if self.df is None else student_cdf_and_pdf(z, self.df, self._peak)

    def _quantile(self, level: float) -> Tensor:
        normal = math.sqrt(2) * torch.tensor(2 * level - 1, dtype=torch.float64).erfinv().item()
        guess = self.mean + normal * self.spread
        if self.df is None and len(self.loc) == 1:
            return guess
        # A mixture's quantile lies among its components', and a Student-t's between the Gaussian's and the Cauchy's.
        ends = self.loc + normal * self._scale
        if self.df is not None:
            ends = torch.cat([ends, self.loc + math.tan(math.pi * (level - 0.5)) * self._scale])
        low, high = ends.amin(0).flatten(), ends.amax(0).flatten()
        return self.map(lambda field: field.flatten(1))._solve(level, guess.flatten(), low, high).view_as(guess)

    def _solve(self, level: float, x: Tensor, low: Tensor, high: Tensor, rounds: int = 60) -> Tensor:
        """Newton's method within a shrinking bracket. Settled points drop out, so none depends on its neighbours."""
        x = x.clamp(low, high)
        for remaining in reversed(range(rounds)):
            cdf, pdf = self._standard((x - self.loc).div_(self._scale))
            error = self._average(cdf).sub_(level)
            low, high = torch.where(error < 0, x, low), torch.where(error < 0, high, x)
            newton = x - error / self._average(pdf.div_(self._scale))
            inside, unsettled = (newton >= low) & (newton <= high), error.abs() > QUANTILE_TOLERANCE
            x = torch.where(inside, newton, torch.where(unsettled, (low + high) / 2, x))
            if not unsettled.all():
                (rest,) = unsettled.nonzero(as_tuple=True)
                if len(rest):
                    x[rest] = self.at(rest)._solve(level, x[rest], low[rest], high[rest], remaining)
                break
        return x

    def _half_mean_distance(self) -> Tensor:
        components, weights = len(self.loc), self.weights
        if self.df is None:
            total = (self._scale if weights is None else self._scale * weights.square()).sum(0) / math.sqrt(math.pi)
            for offset in range(1, components):
                scale = (self._squared_scale[offset:] + self._squared_scale[:-offset]).mul_(2).sqrt_()
                z = (self.loc[offset:] - self.loc[:-offset]).div_(scale)
                bump = z.square().neg_().exp_().div_(math.sqrt(math.pi))
                distances = bump.addcmul_(z, z.erf()).mul_(scale)
                total += (distances if weights is None else distances * weights[offset:] * weights[:-offset]).sum(0)
            return total / components**2 if weights is None else total
        df = self.df[0]
        wider = log_peak(2 * df - 1).exp() * (df * (2 * df - 1)).sqrt()
        return 2 * self._scale[0] * (self._peak[0] * df).square() / ((df - 1) * wider)
