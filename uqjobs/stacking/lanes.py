"""Stack a traced single-model graph so that each SIMD lane holds one model.

`vmap` puts the models first, which leaves a tiny network with vectors that are two or eight elements long. Here every
tensor of shape `S` becomes `(groups, *S, lanes)`: all loops vectorise fully, nothing is ever summed across a vector,
and a model's arithmetic cannot depend on which lane it is in.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from uqjobs.stacking.devices import FEW_SUMS, SHORT_SUM, UNROLLED
from uqjobs.stacking.torch_internals import Operator, tree_flatten, tree_leaves, tree_map_only

aten = torch.ops.aten


class InLanes(fx.Interpreter):
    """Runs a functional ATen graph on tensors laid out in lanes. Constants have one group and one lane."""

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Tensor:
        return _shared(super().get_attr(target, args, kwargs))

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if not isinstance(target, Operator):
            return target(*args, **kwargs)
        if target in _RULES:
            return _RULES[target](*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if not tensors:
            return _shared(target(*args, **kwargs))
        if torch.Tag.pointwise in target.tags or target in _ELEMENTWISE:
            rank = max(tensor.dim() for tensor in tensors)
            args, kwargs = tree_map_only(Tensor, lambda tensor: _with_rank(tensor, rank), (args, kwargs))
            return target(*args, **kwargs)
        return _by_vmap(target, args, kwargs)


def _shared(constant: Tensor) -> Tensor:
    return constant.view(1, *constant.shape, 1)


def _with_rank(tensor: Tensor, rank: int) -> Tensor:
    if tensor.dim() == rank:
        return tensor
    return tensor.view(tensor.shape[0], *[1] * (rank - tensor.dim()), *tensor.shape[1:])


def _axis(dim: int) -> int:
    return dim + 1 if dim >= 0 else dim - 1


def _same_stack(tensors: Sequence[Tensor]) -> list[Tensor]:
    groups, lanes = max(t.shape[0] for t in tensors), max(t.shape[-1] for t in tensors)
    return [
        t if (t.shape[0], t.shape[-1]) == (groups, lanes) else t.expand(groups, *t.shape[1:-1], lanes) for t in tensors
    ]


def _by_vmap(operator: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    leaves, structure = tree_flatten((args, kwargs))

    def call(*tensors: Tensor) -> Any:
        remaining = iter(tensors)
        args, kwargs = structure.unflatten([next(remaining) if isinstance(v, Tensor) else v for v in leaves])
        return operator(*args, **kwargs)

    return torch.vmap(torch.vmap(call, -1, -1))(*_same_stack([v for v in leaves if isinstance(v, Tensor)]))


def written_out(left: Tensor, right: Tensor, start: Tensor | None = None, *, most_terms: int = UNROLLED) -> Tensor:
    """`start + left @ right` in lanes, as operations that the compiler can fuse with their neighbours."""
    rows, inner, columns = left.shape[1], left.shape[2], right.shape[2]
    # A few sums that run side by side share each value that they load, and written-out terms share none.
    if inner <= most_terms and not (inner > SHORT_SUM and 1 < min(rows, columns) <= FEW_SUMS):
        for column, row in zip(left.split(1, 2), right.split(1, 1), strict=True):
            start = column * row if start is None else torch.addcmul(start, column, row)
        assert start is not None
        return start
    if 1 < columns <= min(rows, UNROLLED):
        product = torch.stack([(left * column.transpose(1, 2)).sum(2) for column in right.split(1, 2)], 1).transpose(
            1, 2
        )
    elif 1 < rows <= UNROLLED:
        product = written_out(right.transpose(1, 2), left.transpose(1, 2), most_terms=most_terms).transpose(1, 2)
    else:
        product = (left[:, :, :, None] * right[:, None]).sum(2)
    return product if start is None else product + start


def _reduction(operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def rule(tensor: Tensor, dims: Sequence[int] | None = None, keepdim: bool = False, **kwargs: Any) -> Tensor:
        if tensor.dim() == 2:
            return tensor
        return operator(tensor, [_axis(dim) for dim in dims or range(tensor.dim() - 2)], keepdim, **kwargs)

    return rule


def _reshape(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return tensor.reshape(tensor.shape[0], *shape, tensor.shape[-1])


def _addmm(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Any:
    if scales:
        return _by_vmap(aten.addmm.default, (bias, left, right), scales)
    return written_out(left, right, _with_rank(bias, 4))


_ELEMENTWISE = {aten._to_copy.default, aten.lift_fresh_copy.default, aten.softplus_backward.default}

_RULES: dict[Any, Callable[..., Any]] = {
    aten.mm.default: written_out,
    aten.addmm.default: _addmm,
    **dict.fromkeys((aten.sum.default, aten.sum.dim_IntList), _reduction(torch.sum)),
    **dict.fromkeys((aten.mean.default, aten.mean.dim), _reduction(torch.mean)),
    **dict.fromkeys((aten.view.default, aten._unsafe_view.default), _reshape),
    aten.expand.default: lambda t, shape, **_: _with_rank(t, len(shape) + 2).expand(-1, *shape, -1),
    aten.t.default: lambda t: t.transpose(1, 2) if t.dim() == 4 else t,
    aten.unsqueeze.default: lambda t, dim: t.unsqueeze(_axis(dim)),
    aten.select.int: lambda t, dim, index: t.select(_axis(dim), index),
    aten.slice.Tensor: lambda t, dim=0, *bounds: aten.slice.Tensor(t, _axis(dim), *bounds),
    aten.unbind.int: lambda t, dim=0: t.unbind(_axis(dim)),
    aten.split_with_sizes.default: lambda t, sizes, dim=0: t.split(sizes, _axis(dim)),
    aten.cat.default: lambda ts, dim=0: torch.cat(_same_stack(ts), _axis(dim)),
    aten.stack.default: lambda ts, dim=0: torch.stack(_same_stack(ts), _axis(dim)),
}
