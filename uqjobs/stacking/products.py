"""Matrix products, each by the library that is fastest for it.

torch's own go through MKL, which uses the widest vectors on Intel's processors only. numpy's BLAS and oneDNN use them
on all. They take each network's product apart, so it rounds the same in a block of any width.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqjobs.stacking.devices import Device
from uqjobs.stacking.torch_internals import onednn_linear
from uqjobs.stacking.tracing import Rewrites

aten = torch.ops.aten

LARGE = 2**24  # multiplications, for one network; from here on oneDNN earns back its start-up
LEAST_ROUNDED = 64  # along every axis; below it, rounding the operands to bfloat16 costs more than it saves
BLAS_TYPES = (torch.float32, torch.float64)

_library = torch.library.Library("uqjobs", "DEF")


def as_operator(function: Callable[..., Tensor], schema: str, meta: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make a function one node of a graph, which the compiler calls and does not look into.

    Its tensors may have any leading axes, so stacking only adds one. `meta` makes an empty result, which is contiguous.
    """
    name = _library.define(schema)
    _library.impl(name, function, "CompositeExplicitAutograd")
    _library.impl(name, meta, "Meta")
    operator = getattr(torch.ops.uqjobs, name).default

    def stacked(_: Any, axes: tuple[int, ...], *tensors: Tensor) -> tuple[Tensor, int]:
        return operator(*(tensor.movedim(axis, 0) for tensor, axis in zip(tensors, axes, strict=True))), 0

    torch.library.register_vmap(operator, stacked, lib=_library)
    return operator


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, with equal leading axes and no gradient."""
    if not left.is_cpu or left.dtype not in BLAS_TYPES:
        return left @ right
    result = _empty_product(left, right)
    is_large = left.shape[-2:].numel() * right.shape[-1] >= LARGE
    if is_large and left.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        operands = (each.reshape(-1, *each.shape[-2:]) for each in (result, left, right))
        for one, rows, columns in zip(*operands, strict=True):
            # oneDNN is a hundred times slower on an operand with gaps between its rows.
            weight = columns.mT if columns.is_contiguous() else columns.mT.contiguous()
            one.copy_(onednn_linear(rows.contiguous(), weight))
        return result
    with np.errstate(all="ignore"):  # a diverged run is found by its values
        np.matmul(_for_blas(left), _for_blas(right), out=result.numpy())
    return result


def _for_blas(matrices: Tensor) -> np.ndarray:
    """Given any other strides, numpy may fall back on a plain loop."""
    *_, down, across = matrices.stride()
    suits = (across == 1 and down >= matrices.shape[-1]) or (down == 1 and across >= matrices.shape[-2])
    return (matrices if suits else matrices.contiguous()).numpy(force=True)


def _empty_product(left: Tensor, right: Tensor) -> Tensor:
    return left.new_empty(*left.shape[:-1], right.shape[-1])


_product = as_operator(product, "product(Tensor left, Tensor right) -> Tensor", _empty_product)


def has_bfloat16(device: Device) -> bool:
    """Whether it multiplies in bfloat16 natively. Imitating that is slower than float32."""
    if device == "cuda":
        return torch.cuda.get_device_capability() >= (8, 0)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def _as_type(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A rewrite's `to` would be recorded as it stands, and its signature says that it may be a view."""
    return aten._to_copy.default(tensor, dtype=dtype)


def product_rewrites(device: Device, bfloat16: bool = False) -> Rewrites:
    def multiply(left: Tensor, right: Tensor) -> Any:
        if bfloat16 and left.dtype == torch.float32 and min(*left.shape[-2:], right.shape[-1]) >= LEAST_ROUNDED:
            return _as_type(_as_type(left, torch.bfloat16) @ _as_type(right, torch.bfloat16), torch.float32)
        # Every one-output layer's gradient has such a product. A BLAS is slow at it, and on a GPU torch's own kernel
        # needs a C compiler.
        if left.shape[-1] == 1:
            return left * right
        return _product(left, right) if device == "cpu" and left.dtype in BLAS_TYPES else NotImplemented

    def with_bias(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Any:
        result = NotImplemented if scales else multiply(left, right)
        return result if result is NotImplemented else result + bias

    return {aten.bmm.default: multiply, aten.mm.default: multiply, aten.addmm.default: with_bias}
