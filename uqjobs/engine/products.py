"""Faster routes for the matrix products of a stacked graph."""

from typing import Any

import torch
from torch import Tensor

from uqjobs.engine.tracing import Rewrites

aten = torch.ops.aten

NARROW = 16  # columns
LARGE = 2**21  # multiplications


def _by_onednn(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left.contiguous(), right.mT, None, "none", [], "")


# An operator of our own, since the compiler accepts oneDNN's only with constant weights.
_library = torch.library.Library("uqjobs", "DEF")
_library.define("onednn_product(Tensor left, Tensor right) -> Tensor")
_library.impl("onednn_product", _by_onednn, "CPU")
_library.impl("onednn_product", lambda left, right: left.new_empty(len(left), right.shape[1]), "Meta")


def _narrow_product(left: Tensor, right: Tensor) -> Any:
    """The BLAS vectorises along the result's rows, so a tall, narrow result is faster computed on its side."""
    if right.shape[-1] >= min(NARROW, left.shape[-2]):
        return NotImplemented
    return torch.bmm(right.mT, left.mT).mT.contiguous()


def _large_product(left: Tensor, right: Tensor, bias: Tensor | None = None, **scales: float) -> Any:
    """oneDNN is slow to start, but uses the widest vectors on every processor, where MKL does so only on Intel's."""
    available = left.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    if scales or not available or left.numel() * right.shape[1] < LARGE:
        return NotImplemented
    product = torch.ops.uqjobs.onednn_product(left, right)
    return product if bias is None else product + bias


def _outer_product(left: Tensor, right: Tensor) -> Any:
    """Every one-output layer's gradient has one. cuBLAS is slow at it, and torch's own kernel needs a C compiler."""
    return left * right if left.shape[-1] == 1 else NotImplemented


CUDA_PRODUCTS: Rewrites = {aten.bmm.default: _outer_product}
CPU_PRODUCTS: Rewrites = {
    aten.bmm.default: _narrow_product,
    aten.mm.default: _large_product,
    aten.addmm.default: lambda bias, left, right, **scales: _large_product(left, right, bias, **scales),
}
