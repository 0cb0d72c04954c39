"""Matrix products, each by the library that is fastest for it.

torch's own go through MKL, which uses the widest vectors on Intel's processors only. numpy's BLAS and oneDNN use them
on all. They take each network's product apart, so it rounds the same in a block of any width.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqjobs.stacking.torch_internals import onednn_linear
from uqjobs.stacking.tracing import Rewrites

aten = torch.ops.aten

LARGE = 2**24  # multiplications, for one network; from here on oneDNN earns back its start-up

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
    if not left.is_cpu or left.dtype not in (torch.float32, torch.float64):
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


def _cpu_product(left: Tensor, right: Tensor) -> Tensor:
    return left * right if left.shape[-1] == 1 else _product(left, right)


def _with_bias(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Any:
    return NotImplemented if scales else _cpu_product(left, right) + bias


def _outer_product(left: Tensor, right: Tensor) -> Any:
    """Every one-output layer's gradient has one. cuBLAS is slow at it, and torch's own kernel needs a C compiler."""
    return left * right if left.shape[-1] == 1 else NotImplemented


CUDA_PRODUCTS: Rewrites = {aten.bmm.default: _outer_product}
CPU_PRODUCTS: Rewrites = {aten.bmm.default: _cpu_product, aten.mm.default: _cpu_product, aten.addmm.default: _with_bias}
