"""Gaussian and Student-t densities and distribution functions. `df=None` means Gaussian."""

import math
from statistics import NormalDist

import torch
from torch import Tensor

SHIFTS = 4  # each adds two degrees of freedom; from ten on, the normalising series errs by under 1e-8

normal_score = NormalDist().inv_cdf  # the standard Gaussian's quantile at a level


def log_density(y: Tensor, loc: Tensor, squared_scale: Tensor, df: Tensor | None = None) -> Tensor:
    squared_z = (y - loc).square() / squared_scale
    if df is None:
        return -0.5 * (squared_z + (2 * math.pi * squared_scale).log())
    return log_peak(df) - 0.5 * squared_scale.log() - (df + 1) / 2 * torch.log1p(squared_z / df)


def log_peak(df: Tensor) -> Tensor:
    """The standard Student-t's log density at zero."""
    return torch.lgamma((df + 1) / 2) - torch.lgamma(df / 2) - 0.5 * (math.pi * df).log()


def normal_cdf(z: Tensor) -> Tensor:
    return (z * math.sqrt(0.5)).erf_().add_(1).mul_(0.5)


def normal_cdf_and_pdf(z: Tensor) -> tuple[Tensor, Tensor]:
    return normal_cdf(z), z.square().mul_(-0.5).exp_().div_(math.sqrt(2 * math.pi))


def student_cdf_and_pdf(z: Tensor, df: Tensor, peak: Tensor) -> tuple[Tensor, Tensor]:
    """Of the standard Student-t, with `peak = exp(log_peak(df))`. torch has no incomplete beta function.

    The function's recurrence raises the degrees of freedom, and Hill's series (CACM algorithm 395) then maps the
    point to a Gaussian one. Being elementwise, this is many times faster than a continued fraction.
    """
    ratio = z.square() / df
    log_term, cosine = torch.log1p(ratio), (1 + ratio).reciprocal_()
    pdf = (log_term * (-(df + 1) / 2)).exp_().mul_(peak)
    series = torch.ones_like(pdf)
    for shift in reversed(range(SHIFTS - 1)):
        series.mul_(cosine).mul_((df + 2 * shift + 1) / (df + 2 * shift + 2)).add_(1)
    a = df + (2 * SHIFTS - 0.5)
    b, y = 48 * a.square(), log_term.mul_(a)
    correction = (-0.4 * y - 3.3).mul_(y).sub_(24).mul_(y).sub_(85.5).div_(y.square().mul_(0.8).add_(b + 100))
    gaussian = correction.add_(y).add_(3).div_(b).add_(1).mul_(y.mul_(0.5).sqrt_()).copysign_(z)
    return gaussian.erf_().add_(1).mul_(0.5).sub_(series.mul_(pdf).mul_(z).div_(df)), pdf
