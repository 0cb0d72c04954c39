"""The quickest way to call an operator again and again on the same tensors, with its result in a given one.

On small tensors a call's overhead is all of its cost. Against an operator that allocates its result, it is a third
through torch's Python functions and a tenth through numpy's.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqjobs.stacking.products import PRODUCT, BoundCall, product_calls
from uqjobs.stacking.rewrites import BY_NUMPY
from uqjobs.stacking.torch_internals import out_overload, python_function

aten = torch.ops.aten

Binder = Callable[..., Iterable[BoundCall]]  # of the arguments, the keyword arguments and any result

FEW = 2**12  # elements; beyond them torch broadcasts faster than numpy, except to booleans
# These are exact, so it cannot matter to a run which library computes them.
EXACT: dict[Any, np.ufunc] = {
    aten.add: np.add,
    aten.sub: np.subtract,
    aten.mul: np.multiply,
    aten.div: np.divide,
    aten.neg: np.negative,
    aten.abs: np.absolute,
    aten.reciprocal: np.reciprocal,
    aten.ge: np.greater_equal,
    aten.gt: np.greater,
    aten.lt: np.less,
    aten.bitwise_xor: np.bitwise_xor,
    aten.bitwise_or: np.bitwise_or,
    aten.__rshift__: np.right_shift,
}
COPIES = (aten.clone, aten._to_copy, aten.lift_fresh_copy)
COPY = aten.copy_.default
# The same as these operators, and quicker to call.
METHODS: dict[Any, Callable[..., Tensor]] = {COPY: Tensor.copy_, aten.add_.Tensor: Tensor.add_}
# What torch computes for operators that have no `out` of their own.
SAME_AS: dict[Any, Callable[..., Tensor]] = {
    aten.relu: partial(torch.clamp_min, min=0),
    aten.__rshift__: torch.bitwise_right_shift,
}


def as_it_stands(function: Callable[..., object]) -> Binder:
    """For a function that writes to its arguments."""
    return lambda args, kwargs: [partial(function, *args, **kwargs)]


def in_place_binder(operator: Any, function: Callable[..., object], args: Any, kwargs: Any) -> Binder:
    """`function` is the operator without its Python wrapper."""
    if (
        operator in METHODS
        and len(args) == 2
        and not kwargs
        and args[0].numel() <= FEW
        and _have_one_type(args, args[0])
    ):

        def through_numpy(args: Any, _: Any) -> list[BoundCall]:
            target, other = map(Tensor.numpy, _as_tensors(args))
            return [partial(np.copyto, target, other) if operator is COPY else partial(np.add, target, other, target)]

        return through_numpy
    return as_it_stands(METHODS.get(operator, function))


def binder_for(operator: Any, args: Any, kwargs: Any, result: Any) -> Binder:
    """The first way that gives `result` from these arguments, bit for bit."""
    if operator is PRODUCT:
        return lambda args, _, result: product_calls(args[0], args[1], result)
    if operator in BY_NUMPY:
        return lambda args, _, result: [partial(BY_NUMPY[operator], args[0].numpy(), result.numpy())]
    for binder in _candidates(operator, args, kwargs, result) if isinstance(result, Tensor) else ():
        trial = torch.empty_strided(result.shape, result.stride(), dtype=result.dtype)
        with suppress(TypeError, RuntimeError), np.errstate(all="ignore"):
            for call in binder(args, kwargs, trial):
                call()
            if trial.stride() == result.stride() and are_equal(trial, result):
                return binder
    return lambda args, kwargs, result: [partial(_compute_and_copy, operator, args, kwargs, result)]


def are_equal(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and bool(((one == other) | (one.isnan() & other.isnan())).all())


def _candidates(operator: Any, args: Any, kwargs: Any, result: Tensor) -> Iterator[Binder]:
    name = operator.overloadpacket
    function = SAME_AS.get(name) or python_function(operator)
    if name in COPIES and isinstance(args[0], Tensor):
        if args[0].dtype == torch.bool:
            yield lambda args, _, out: [partial(np.copyto, out.numpy(), args[0].numpy())]
        yield lambda args, _, out: [partial(out.copy_, args[0])]
    if name in EXACT and not kwargs and len(args) == EXACT[name].nin and _have_one_type(args, result):
        if result.numel() <= FEW or result.dtype == torch.bool:
            yield lambda args, _, out: [partial(EXACT[name], *map(Tensor.numpy, _as_tensors(args)), out.numpy())]
        yield lambda args, _, out: [partial(function, *_as_tensors(args), out=out)]
    if function:
        yield lambda args, kwargs, out: [partial(function, *args, **kwargs, out=out)]
    if found := out_overload(operator):
        overload, keyword = found
        yield lambda args, kwargs, out: [partial(overload, *args, **kwargs, **{keyword: out})]


def _have_one_type(args: Sequence[Any], result: Tensor) -> bool:
    """Otherwise the two libraries would promote them differently."""
    if not isinstance(args[0], Tensor) or args[0].dtype not in (torch.float32, torch.float64, torch.int32):
        return False
    types = {each.dtype if isinstance(each, Tensor) else torch.result_type(args[0], each) for each in args}
    return len(types) == 1 and result.dtype in (*types, torch.bool)


def _as_tensors(args: Sequence[Any]) -> list[Tensor]:
    """Turning a Python number into a tensor takes longer than the operation."""
    return [each if isinstance(each, Tensor) else args[0].new_tensor(each) for each in args]


def _compute_and_copy(operator: Any, args: Any, kwargs: Any, results: Any) -> None:
    computed = operator(*args, **kwargs)
    for result, value in [(results, computed)] if isinstance(results, Tensor) else zip(results, computed, strict=True):
        if result is not None:
            result.copy_(value)
