"""Write the lines of a Triton kernel in which one group of threads computes all of one network's tensors.

A computed tensor is a tile, held in registers, with no axis of length one and every other padded to a power of two.
Views cost nothing until they are read. One that only reorders or repeats a tile's axes is read from the registers, and
any other by way of the network's scratch memory.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import torch
from torch import Tensor

TYPES = {torch.float32: "tl.float32", torch.int32: "tl.int32", torch.int64: "tl.int64", torch.bool: "tl.int1"}
LARGEST_TILE = 2**14  # values; a few larger ones would not fit in a multiprocessor's registers
WRITTEN_OUT = 8  # a product with no more terms is a sum of outer products, since `tl.dot` needs 16
NARROW = 4  # a product with no more columns is a sum for each, since `tl.dot` would leave most threads idle
SCRATCH = "scratch"
PRECISION = "ieee"  # Triton would round the operands to TF32
WHOLE, TERMS = 32, 16  # a product with more terms than the first is summed so many at a time


class DoesNotFit(Exception):
    """The function is too large for one kernel, or has an operator or a type that is not written here."""


@dataclass(frozen=True)
class Value:
    source: str  # a variable of the kernel: a pointer or a tile
    layout: Tensor  # never read; its type, shape, strides and offset say which of the source's values are meant
    tile: tuple[int, ...] | None = None  # the shape of a source that is a tile

    @property
    def shape(self) -> torch.Size:
        return self.layout.shape

    def viewed(self, view: Callable[..., Tensor], *arguments: Any) -> Self:
        return replace(self, layout=view(self.layout, *arguments))


def in_memory(pointer: str, like: Tensor) -> Value:
    _name_of(like.dtype)
    return Value(pointer, torch.empty(like.shape, dtype=like.dtype))


class KernelWriter:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.scratch_size = 0
        self.largest_tile = 1
        self._variables: dict[str, str] = {}  # for each expression so far
        self._stored_tiles: dict[str, int] = {}  # where each lies in the scratch memory
        self._unseen: list[int] = []  # the starts of scratch memory that other threads may not yet see

    def constant(self, number: float, dtype: torch.dtype, shape: Sequence[int] = ()) -> Value:
        text = repr(number) if math.isfinite(number) else f'float("{number}")'
        return self._computed(f"tl.full((), {text}, {_name_of(dtype)})", (), dtype).viewed(Tensor.expand, shape)

    def elementwise(self, formula: str, dtype: torch.dtype = torch.float32, /, **operands: Value) -> Value:
        """An axis along which no operand varies is not computed."""
        layouts = torch.broadcast_tensors(*(operand.layout for operand in operands.values()))
        whole = layouts[0].shape
        shape = [size if any(layout.stride(axis) for layout in layouts) else 1 for axis, size in enumerate(whole)]
        needed = tuple(map(slice, shape))
        read = {
            name: self._read(replace(operand, layout=layout[needed]))
            for (name, operand), layout in zip(operands.items(), layouts, strict=True)
        }
        return self._computed(formula.format_map(read), shape, dtype).viewed(Tensor.expand, whole)

    def converted(self, value: Value, dtype: torch.dtype) -> Value:
        if value.layout.dtype == dtype:
            return value
        return self.elementwise("{x} != 0" if dtype == torch.bool else f"{{x}}.to({_name_of(dtype)})", dtype, x=value)

    def total(self, value: Value, axes: Sequence[int]) -> Value:
        return self.reduced(value, axes, "tl.sum", "0.0")

    def reduced(self, value: Value, axes: Sequence[int], function: str, neutral: str) -> Value:
        """The axes stay, with a length of one."""
        shape = list(value.shape)
        for axis in sorted(axis % len(shape) for axis in axes if shape[axis] > 1)[::-1]:
            position = len(_squeezed(shape[:axis]))
            expression, shape[axis] = f"{function}({self._padded_with(neutral, value, axis)}, {position})", 1
            value = self._computed(expression, shape, torch.float32)
        return value

    def product(self, left: Value, right: Value) -> Value:
        (rows, inner), columns = left.shape, right.shape[1]
        if inner <= WRITTEN_OUT:
            terms = (
                self.elementwise(
                    "{a} * {b}", a=left.viewed(Tensor.narrow, 1, k, 1), b=right.viewed(Tensor.narrow, 0, k, 1)
                )
                for k in range(inner)
            )
            return reduce(lambda a, b: self.elementwise("{a} + {b}", a=a, b=b), terms)
        if rows <= NARROW < columns:
            return self.product(right.viewed(Tensor.t), left.viewed(Tensor.t)).viewed(Tensor.t)
        if columns <= NARROW:
            weighted = (
                self.elementwise("{a} * {b}", a=left, b=right.viewed(Tensor.select, 1, n)) for n in range(columns)
            )
            return self.joined([self.total(each, [1]) for each in weighted], 1)
        if inner <= WHOLE:
            operands = f"{self._padded_with('0.0', left, 1)}, {self._padded_with('0.0', right, 0)}"
            return self._computed(f'tl.dot({operands}, input_precision="{PRECISION}")', (rows, columns), torch.float32)
        return self._product_in_parts(left, right)

    def joined(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts := [part for part in parts if part.layout.numel()]) == 1:
            return parts[0]
        whole = self._reserved(torch.cat([part.layout for part in parts], axis))
        for part, place in zip(parts, whole.layout.split([part.shape[axis] for part in parts], axis), strict=True):
            self.lines.append(self.storing(part, replace(whole, layout=place)))
        self._unseen.append(int(whole.layout.storage_offset()))
        return whole

    def contiguous(self, value: Value) -> Value:
        if value.layout.is_contiguous():
            return value
        return self._computed(self._read_whole(value), value.shape, value.layout.dtype)

    def storing(self, value: Value, target: Value) -> str:
        """The line that writes the value, which needs no other line before it but those that this call adds."""
        layout = value.layout
        if value.tile and layout.numel() == math.prod(value.tile) and target.layout.is_contiguous():
            by_memory = layout.permute(sorted(range(layout.dim()), key=layout.stride, reverse=True))
            if layout.is_contiguous() and by_memory.is_contiguous():  # all of a tile, reshaped
                value, target = value.viewed(Tensor.view, value.tile), target.viewed(Tensor.view, value.tile)
        return f"tl.store({_addresses(target)}, {self._read_whole(value)}, {_mask(target.layout)})"

    def barrier(self) -> None:
        """After it, every thread sees what any has written."""
        self.lines.append("tl.debug_barrier()")
        self._unseen.clear()

    def note_tile(self, shape: Sequence[int]) -> None:
        self.largest_tile = max(self.largest_tile, math.prod(map(padded, shape)))
        if self.largest_tile > LARGEST_TILE or not all(shape):
            raise DoesNotFit(f"a tensor of shape {tuple(shape)}")

    def _product_in_parts(self, left: Value, right: Value) -> Value:
        """`tl.dot` first reads all that a thread needs of both operands, which would overflow its registers."""
        (rows, inner), columns = left.shape, right.shape[1]
        left, right = map(
            self._seen, [each if each.tile is None else self._through_memory(each) for each in (left, right)]
        )

        def part(value: Value, axis: int) -> str:
            first = value.viewed(Tensor.narrow, axis, 0, TERMS)
            masks = [_mask(first.layout), f"({_positions(first.shape)[axis]} < {inner} - term)" * bool(inner % TERMS)]
            mask = " & ".join(mask for mask in masks if mask not in ("", "None"))
            return f"tl.load({_addresses(first)} + term * {value.layout.stride(axis)}{f', {mask}, 0.0' * bool(mask)})"

        zeros = f"tl.zeros({padded(rows), padded(columns)}, tl.float32)  # {len(self.lines)}"  # for this sum alone
        total = self._computed(zeros, (rows, columns), torch.float32)
        added = f'tl.dot({part(left, 1)}, {part(right, 0)}, {total.source}, input_precision="{PRECISION}")'
        self.lines += [f"for term in range(0, {inner}, {TERMS}):", f"    {total.source} = {added}"]
        return total

    def _seen(self, value: Value) -> Value:
        """The value in memory, where any thread may read it."""
        value = value if value.tile is None else self._through_memory(value)
        if value.source == SCRATCH and self._unseen and _last_offset(value.layout) >= min(self._unseen):
            self.barrier()
        return value

    def _computed(self, expression: str, shape: Sequence[int], dtype: torch.dtype) -> Value:
        return Value(self._variable(expression, shape), torch.empty(shape, dtype=dtype), _squeezed(shape))

    def _variable(self, expression: str, shape: Sequence[int]) -> str:
        self.note_tile(shape)
        if expression not in self._variables:
            self._variables[expression] = f"v{len(self._variables)}"
            self.lines.append(f"{self._variables[expression]} = {expression}")
        return self._variables[expression]

    def _read(self, value: Value) -> str:
        """An expression without the value's axes of length one. Those along which it repeats are left to broadcast."""
        layout = value.layout.squeeze()
        axes = [(size, stride) for size, stride in zip(layout.shape, layout.stride(), strict=True) if stride]
        if value.tile is None:
            distinct = self._seen(value).viewed(Tensor.as_strided, *zip(*axes, strict=True) if axes else ((), ()))
            loaded = f"tl.load({_addresses(distinct)}, {_mask(distinct.layout)})"
            name = self._variable(loaded, distinct.shape)
        else:
            own = list(zip(value.tile, torch.empty(value.tile).stride(), strict=True))
            if sorted(axes) != sorted(own):
                return self._read(self._through_memory(value))
            order = tuple(map(own.index, axes))
            name = value.source if axes == own else f"tl.permute({value.source}, {order})"
        if len(axes) in (0, layout.dim()):
            return name
        return f"{name}[{', '.join(':' if stride else 'None' for stride in layout.stride())}]"

    def _read_whole(self, value: Value) -> str:
        name, shape = self._read(value), _squeezed(value.shape)
        if all(value.layout.squeeze().stride()):
            return name
        return self._variable(f"tl.broadcast_to({name}, {tuple(map(padded, shape))})", shape)

    def _padded_with(self, neutral: str, value: Value, axis: int) -> str:
        """Padding may hold anything, so it must not reach a sum."""
        if value.layout.dtype != torch.float32:
            raise DoesNotFit(f"a sum of {value.layout.dtype}")
        name, size, shape = self._read_whole(value), value.shape[axis], _squeezed(value.shape)
        if size == padded(size):
            return name
        return f"tl.where({_positions(shape)[len(_squeezed(value.shape[:axis]))]} < {size}, {name}, {neutral})"

    def _through_memory(self, value: Value) -> Value:
        assert value.tile is not None
        if value.source not in self._stored_tiles:
            whole = replace(value, layout=torch.empty(value.tile, dtype=value.layout.dtype))
            self.lines.append(self.storing(whole, place := self._reserved(whole.layout)))
            self._stored_tiles[value.source] = int(place.layout.storage_offset())
            self._unseen.append(self._stored_tiles[value.source])
        layout, start = value.layout, self._stored_tiles[value.source] + value.layout.storage_offset()
        return Value(SCRATCH, torch.empty(self.scratch_size).as_strided(layout.shape, layout.stride(), start))

    def _reserved(self, like: Tensor) -> Value:
        """No part of the scratch memory is written twice in a call, so only reading needs a barrier."""
        if like.dtype != torch.float32:
            raise DoesNotFit(f"a slice of {like.dtype}")
        start, size = self.scratch_size, like.numel()
        self.scratch_size += size + -size % 32
        return Value(SCRATCH, torch.empty(self.scratch_size)[start : start + size].view(like.shape))


def padded(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _name_of(dtype: torch.dtype) -> str:
    if dtype not in TYPES:
        raise DoesNotFit(f"a tensor of {dtype}")
    return TYPES[dtype]


def _squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _last_offset(layout: Tensor) -> int:
    spans = ((size - 1) * stride for size, stride in zip(layout.shape, layout.stride(), strict=True))
    return int(layout.storage_offset()) + sum(spans)


def _positions(shape: Sequence[int]) -> list[str]:
    """Along each axis of a tile."""

    def along(axis: int) -> str:
        return f"[{', '.join(':' if other == axis else 'None' for other in range(len(shape)))}]" * (len(shape) > 1)

    return [f"tl.arange(0, {padded(size)}){along(axis)}" for axis, size in enumerate(shape)]


def _addresses(value: Value) -> str:
    layout = value.layout.squeeze()
    steps = (f"{each} * {stride}" for each, stride in zip(_positions(layout.shape), layout.stride(), strict=True))
    return f"{value.source} + ({' + '.join([str(layout.storage_offset()), *steps])})"


def _mask(layout: Tensor) -> str:
    shape = _squeezed(layout.shape)
    within = (f"({each} < {size})" for each, size in zip(_positions(shape), shape, strict=True) if size < padded(size))
    return " & ".join(within) or "None"
