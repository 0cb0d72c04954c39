"""Matrix products, each by the route that is fastest for it.

torch's own go through MKL, which uses the widest vectors on Intel's processors only. numpy's BLAS uses them on all. It
takes each network's product apart, so that rounds the same in a block of any width.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import repeat
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_info
from torch import Tensor

from uqjobs.stacking.devices import FEW_SUMS, LANES, SHORT_SUM, Device
from uqjobs.stacking.lanes import written_out
from uqjobs.stacking.tracing import Rewrites

aten = torch.ops.aten

BoundCall = Callable[[], object]

# OpenBLAS first copies the operands of a product, which pays only if each value is then used many times. Its kernels
# for AVX-512 do not, up to so many multiplications, and with only the right operand transposed, so many results.
UNCOPIED, UNCOPIED_RESULTS = 10**6, 1200
WITH_AVX512 = ("SkylakeX", "Cooperlake", "SapphireRapids")
FEW_USES = 128
LEAST_BY_VECTORS = 2048  # values of the larger operand
DOT_PRODUCTS = 12  # those kernels then take dot products, in tiles whose sides divide this
FEW_TERMS = 3  # with more, the compiler would compute a written-out product again for each use
MOST_IN_LOOPS = 600_000  # values of the larger operand; loops read it down its columns, so a cache must hold it
LEAST_ROUNDED = 64  # along every axis; below it, rounding the operands to bfloat16 costs more than it saves
BLAS_TYPES = (torch.float32, torch.float64)

COMPOSITES: dict[Any, Callable[..., Tensor]] = {}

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


def as_composite(function: Callable[..., Tensor], schema: str, meta: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """An operator whose function only calls others, which a replay takes one by one."""
    COMPOSITES[operator := as_operator(function, schema, meta)] = function
    return operator


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, with equal leading axes and no gradient."""
    return PRODUCT(left, right) if left.is_cpu and left.dtype in BLAS_TYPES else left @ right


def product_calls(left: Tensor, right: Tensor, result: Tensor) -> list[BoundCall]:
    """Calls that compute the product of whatever these tensors then hold."""
    calls: list[BoundCall] = []

    def by_rows(matrices: np.ndarray) -> np.ndarray:
        calls.append(partial(np.copyto, copy := result.new_empty(matrices.shape).numpy(), matrices))
        return copy

    first, second, out = (each.numpy(force=True) for each in (left, right, result))
    first, second = (each if _suits_blas(each) else by_rows(each) for each in (first, second))
    (rows, inner), columns = first.shape[-2:], second.shape[-1]
    is_transposed = _is_by_rows(first) and not _is_by_rows(second)
    if is_transposed and rows >= FEW_USES >= 2 * inner and columns > 4:  # small weights, and many rows
        second, is_transposed = by_rows(second), False
    (narrow, long), cuts_rows = sorted((rows, columns)), rows >= columns
    if _spares_small_products():
        length = _length_of_parts(narrow, long, inner, is_transposed=is_transposed)
    else:  # A product with a vector copies nothing, so two of those take half the time of a Gaussian head's one.
        length, cuts_rows = int(narrow == 2 and inner * long >= LEAST_BY_VECTORS), rows == 2
    if not length:
        return [*calls, partial(np.matmul, first, second, out)]
    if cuts_rows:
        operands = zip(_parts(first, length), repeat(second[..., None, :, :]), _parts(out, length), strict=False)
    else:
        across = ((part.mT for part in _parts(each.mT, length)) for each in (second, out))
        operands = zip(repeat(first[..., None, :, :]), *across, strict=False)
    return [*calls, *(partial(np.matmul, *each) for each in operands)]


def _length_of_parts(narrow: int, long: int, inner: int, *, is_transposed: bool) -> int | None:
    """A narrow product is cut along its long side, into parts that are not copied and that fill whole vectors."""
    most = UNCOPIED // max(inner * narrow, 1)
    if is_transposed:
        most, unit, pays = min(most, UNCOPIED_RESULTS // max(narrow, 1)), DOT_PRODUCTS, inner >= 4 * narrow
    else:
        unit, pays = LANES, narrow <= FEW_USES and most >= 2 * LANES
    return most // unit * unit if pays and most < long else None


def _parts(matrices: np.ndarray, rows: int) -> Iterator[np.ndarray]:
    """Views with one more axis: all the parts of so many rows, and then any shorter one."""
    *leading, total, columns = matrices.shape
    whole = total - total % rows
    yield matrices[..., :whole, :].reshape(*leading, -1, rows, columns, copy=False)
    if whole < total:
        yield matrices[..., None, whole:, :]


@cache
def _spares_small_products() -> bool:
    return any(library.get("architecture") in WITH_AVX512 for library in threadpool_info())


def _is_by_rows(matrices: np.ndarray) -> bool:
    return matrices.strides[-1] == matrices.itemsize and matrices.strides[-2] >= matrices.shape[-1] * matrices.itemsize


def _suits_blas(matrices: np.ndarray) -> bool:
    """Given any other strides, numpy may fall back on a plain loop."""
    return _is_by_rows(matrices) or _is_by_rows(matrices.mT)


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    result = _empty_product(left, right)
    with np.errstate(all="ignore"):  # a diverged run is found by its values
        for call in product_calls(left, right, result):
            call()
    return result


def _empty_product(left: Tensor, right: Tensor) -> Tensor:
    return left.new_empty(*left.shape[:-1], right.shape[-1])


PRODUCT = as_operator(_multiply, "product(Tensor left, Tensor right) -> Tensor", _empty_product)


def has_bfloat16(device: Device) -> bool:
    """Whether it multiplies in bfloat16 natively. Imitating that is slower than float32."""
    if device == "cuda":
        return torch.cuda.get_device_capability() >= (8, 0)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def _as_type(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A rewrite's `to` would be recorded as it stands, and its signature says that it may be a view."""
    return aten._to_copy.default(tensor, dtype=dtype)


def _suits_loops(left: Tensor, right: Tensor) -> bool:
    """Whether compiled loops beat a BLAS that copies its operands. They do not for a batch of few rows."""
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    is_narrow = columns <= FEW_SUMS or (rows <= FEW_SUMS and left.stride(-2) == 1)
    has_few_sums = is_narrow and inner > SHORT_SUM and LEAST_BY_VECTORS <= inner * max(rows, columns) <= MOST_IN_LOOPS
    has_few_terms = inner <= FEW_TERMS and columns >= LANES
    return (has_few_terms or has_few_sums) and not _spares_small_products()


def _by_loops(left: Tensor, right: Tensor) -> Tensor:
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    if inner > FEW_TERMS and columns <= rows and left.stride(-1) == 1 and right.stride(-2) != 1:
        right = _copied(right.transpose(-1, -2)).mT  # or the compiler would transpose the larger operand for each sum
    elif inner <= FEW_TERMS and right.stride(-1) != 1:
        right = _copied(right)  # or it would gather the weights again for each row
    in_one_lane = (each.reshape(-1, *each.shape[-2:], 1) for each in (left, right))
    result = written_out(*in_one_lane, most_terms=FEW_TERMS)
    return (result if result.is_contiguous() else _copied(result)).view(*left.shape[:-1], columns)


def _copied(transposed: Tensor) -> Tensor:
    """In the form that `store_reused_values` knows, which a rewrite's `contiguous` is not."""
    return aten.clone.default(transposed, memory_format=torch.contiguous_format)


def product_rewrites(device: Device, bfloat16: bool = False, *, compiled: bool = False) -> Rewrites:
    def multiply(left: Tensor, right: Tensor) -> Any:
        if bfloat16 and left.dtype == torch.float32 and min(*left.shape[-2:], right.shape[-1]) >= LEAST_ROUNDED:
            return _as_type(_as_type(left, torch.bfloat16) @ _as_type(right, torch.bfloat16), torch.float32)
        # Every one-output layer's gradient has such a product. A BLAS is slow at it, and on a GPU torch's own kernel
        # needs a C compiler.
        if left.shape[-1] == 1:
            return left * right
        if device != "cpu" or left.dtype not in BLAS_TYPES:
            return NotImplemented
        return _by_loops(left, right) if compiled and _suits_loops(left, right) else PRODUCT(left, right)

    def with_bias(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Any:
        result = NotImplemented if scales else multiply(left, right)
        return result if result is NotImplemented else result + bias

    return {aten.bmm.default: multiply, aten.mm.default: multiply, aten.addmm.default: with_bias}
