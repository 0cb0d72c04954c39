"""Operators that are slow, or that hide a side effect, in terms of ones that are not."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqjobs.stacking.products import as_operator
from uqjobs.stacking.tracing import Rewrites

aten = torch.ops.aten

MANY_LOGARITHMS = 384  # in one network's tensor; fewer would not repay the time to compile them written out


def _digamma(x: Tensor) -> Tensor:
    """torch's is not vectorised, and every Student-t loss needs it. Six steps of the recurrence, then the series."""
    paired = x * (x + 5)
    recurrence = (2 * x + 5) * (paired.reciprocal() + (paired + 4).reciprocal() + (paired + 6).reciprocal())
    inverse = (x + 6).reciprocal()
    square = inverse * inverse
    series = square * (1 / 12 - square * (1 / 120 - square * (1 / 252 - square * (1 / 240 - square * (1 / 132)))))
    return torch.where(x > 0, (x + 6).log() - 0.5 * inverse - series - recurrence, torch.nan)


def _batch_norm(
    x: Tensor, weight: Any, bias: Any, running_mean: Any, running_var: Any, training: bool, momentum: float, eps: float
) -> Any:
    """The usual operator updates its running statistics without saying so in its signature."""
    if running_mean is None or not training:
        return NotImplemented
    dims, count = [0, *range(2, x.dim())], x.numel() // x.shape[1]
    mean = x.mean(dims, keepdim=True)
    variance = (x - mean).square().mean(dims, keepdim=True)
    running_mean.copy_(running_mean.lerp(mean.flatten(), momentum))
    running_var.copy_(running_var.lerp(variance.flatten() * (count / (count - 1)), momentum))
    inverse_std = (variance + eps).rsqrt()
    output = (x - mean) * inverse_std
    output = output if weight is None else output * weight.view(mean.shape)
    return output if bias is None else output + bias.view(mean.shape), mean.flatten(), inverse_std.flatten()


def _power(x: Tensor, exponent: float) -> Any:
    """Every square's gradient raises to the power of one, and a product is quicker to call than a square."""
    if not x.is_floating_point() or exponent not in (1, 2):
        return NotImplemented
    return x.clone() if exponent == 1 else x * x


def _select_backward(gradient: Tensor, sizes: list[int], dim: int, index: int) -> Any:
    return gradient.unsqueeze(dim).clone() if sizes[dim] == 1 else NotImplemented


def _filled_like(value: float, x: Tensor, dtype: torch.dtype | None = None, **_: Any) -> Any:
    """Only the shape of `x` is read, so its values need not be computed. Autograd starts from a one like the loss."""
    return _filled(value, x, x.shape, dtype) if x.is_contiguous() else NotImplemented  # a view may need its strides


def _filled(value: float, x: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return torch.full(shape, value, dtype=dtype or x.dtype, device=x.device)


def _subtracted_from(x: Tensor, number: float, alpha: float = 1) -> Any:
    """torch's takes ten times as long to call as a subtraction of tensors."""
    return _filled(number, x, ()) - x if x.is_floating_point() and alpha == 1 else NotImplemented


def _erfinv(x: Tensor) -> Any:
    """The compiler's is not vectorised. The polynomials are from Giles, "Approximating the erfinv function" (2010)."""
    if x.dtype != torch.float32:
        return NotImplemented
    w = -((1 - x) * (1 + x)).log()
    centre = _polynomial(
        w - 2.5,
        (2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
        (-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
    )
    tail = _polynomial(
        w.sqrt() - 3,
        (-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
        (-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
    )
    return torch.where(w < 5, centre, tail) * x


def compiled_cpu_rewrites(networks: int) -> Rewrites:
    """For a stacked graph. The compiler's logarithms are slow, and a Bayesian step takes two for each weight."""

    def if_large(function: Callable[[Tensor], Tensor], x: Tensor) -> Any:
        return function(x) if x.dtype == torch.float32 and x.numel() >= MANY_LOGARITHMS * networks else NotImplemented

    return {aten.log.default: partial(if_large, _logarithm), aten.log1p.default: partial(if_large, _log1p)}


def _logarithm(x: Tensor, lost: Tensor | None = None) -> Tensor:
    """The bits give a power of two and a factor near one, whose logarithm is a short series.

    `lost` is what rounding took from `x`. Denormals count as zero.
    """
    least_factor = int(np.float32(math.sqrt(0.5)).view(np.int32))
    bits = x.view(torch.int32) - least_factor
    power = aten._to_copy.default(bits >> 23, dtype=x.dtype)
    factor = ((bits & 2**23 - 1) + least_factor).view(x.dtype)
    ratio = (factor - 1) / (factor + 1)
    result = power * math.log(2) + ratio * _polynomial(ratio * ratio, (2 / 9, 2 / 7, 2 / 5, 2 / 3, 2))
    result = torch.where(x < math.inf, result if lost is None else result + lost / x, x)
    return torch.where(x >= torch.finfo(x.dtype).tiny, result, torch.where(x >= 0, -math.inf, math.nan))


def _log1p(x: Tensor) -> Tensor:
    return _logarithm(total := x + 1, x - (total - 1))


def _cosine(x: Tensor) -> Any:
    """The compiler's takes ten times as long, since it is exact for any angle. This is within 1e-6 up to 10,000."""
    return _polynomial(_angle(x).square(), _even_fit(np.cos)) if x.dtype == torch.float32 else NotImplemented


def _sine(x: Tensor) -> Any:
    if x.dtype != torch.float32:
        return NotImplemented
    angle = _angle(x)
    return angle * _polynomial(angle.square(), _even_fit(lambda angle: np.sin(angle) / angle))


def _angle(x: Tensor) -> Tensor:
    """Less whole turns. A turn is taken in two parts, and the first has so few bits that its multiples are exact."""
    turns, coarse = (x * (1 / math.tau)).round(), 201 / 32
    return (x - turns * coarse - turns * (math.tau - coarse)).clamp(-math.pi, math.pi)


def _even_fit(function: Callable[[np.ndarray], np.ndarray]) -> tuple[float, ...]:
    """A polynomial in the square of an angle of up to half a turn, with its highest power first."""
    fit = np.polynomial.Chebyshev.interpolate(lambda square: function(np.sqrt(square)), 6, (0, math.pi**2))
    return tuple(fit.convert(kind=np.polynomial.Polynomial).coef[::-1].astype(np.float32).tolist())


def _polynomial(x: Tensor, *coefficients: tuple[float, ...]) -> Tensor:
    first, second, *rest = chain(*coefficients)
    return reduce(lambda value, coefficient: value * x + coefficient, rest, x * first + second)


def _by_numpy(function: np.ufunc) -> Callable[[Tensor], Any]:
    def empty(x: Tensor) -> Tensor:
        return x.new_empty(x.shape)

    def compute(x: Tensor) -> Tensor:
        with np.errstate(all="ignore"):  # a diverged run is found by its values
            function(x.numpy(force=True), (result := empty(x)).numpy())
        return result

    BY_NUMPY[operator := as_operator(compute, f"{function.__name__}(Tensor x) -> Tensor", empty)] = function
    return lambda x: operator(x) if x.dtype == torch.float32 else NotImplemented


BY_NUMPY: dict[Any, np.ufunc] = {}  # the operators that `_by_numpy` has made
# For a stacked graph that a CPU runs uncompiled. numpy's functions need as little as a third of the time.
UNCOMPILED_CPU_REWRITES: Rewrites = {
    aten.cos.default: _by_numpy(np.cos),
    aten.sin.default: _by_numpy(np.sin),
    aten.sqrt.default: _by_numpy(np.sqrt),
}
REWRITES: Rewrites = {
    aten.native_batch_norm.default: _batch_norm,
    aten.new_zeros.default: partial(_filled, 0),
    aten.ones_like.default: partial(_filled_like, 1),
    aten.pow.Tensor_Scalar: _power,
    aten.rsub.Scalar: _subtracted_from,
    aten.select_backward.default: _select_backward,
    aten.zeros_like.default: partial(_filled_like, 0),
}
COMPILED_REWRITES: Rewrites = {
    **REWRITES,
    aten.digamma.default: _digamma,
    aten.erfinv.default: _erfinv,
    aten.cos.default: _cosine,
    aten.sin.default: _sine,
}
# For what functionalising makes of an in-place copy, which vmap could only loop over.
FUNCTIONAL_REWRITES: Rewrites = {
    aten.copy.default: lambda target, source, *_: source.to(target).expand_as(target).contiguous()
}
