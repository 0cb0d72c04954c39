"""Replay a CPU program on buffers that never move, as a CUDA graph does on a GPU.

One call is recorded. What is left of it is a flat list of kernels and their arguments, with no views to make and
nothing to allocate.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from uqjobs.stacking.bound_calls import Binder, are_equal, as_it_stands, binder_for, in_place_binder
from uqjobs.stacking.products import COMPOSITES, BoundCall
from uqjobs.stacking.recorded import Recorded
from uqjobs.stacking.series import Arguments, Repeater, Series
from uqjobs.stacking.torch_internals import OperatorMode, below_autograd, in_place_call, tree_leaves, tree_map_only
from uqjobs.stacking.tracing import Program

aten = torch.ops.aten

ALLOCATIONS = (aten.empty.memory_format, aten.empty_strided.default, aten.new_empty.default, aten.empty_like.default)

_active: ContextVar["_Recording | None"] = ContextVar("recording", default=None)


class CannotReplay(Exception):
    """A tensor is more than a view of memory, or the replay gives other bits than the program."""


def replayed(program: Program, example: Sequence[Tensor], *, recurrent: bool, steady: Sequence[int] = ()) -> Program:
    with suppress(CannotReplay):
        return Replay(program, example, recurrent=recurrent, steady=steady)
    return program


def recorded_kernel(kernel: Callable[..., None]) -> Callable[..., None]:
    """A compiled kernel is no operator, so it has to tell a recording that it ran."""

    def call(*tensors: Tensor) -> None:
        if recording := _active.get():
            recording.add(as_it_stands(kernel), tensors, {})
        kernel(*tensors)

    return call


class Replay(Recorded):
    """What follows from the `steady` arguments alone is computed again only when one of them is new."""

    def __init__(
        self, program: Program, example: Sequence[Tensor], *, recurrent: bool, steady: Sequence[int] = ()
    ) -> None:
        super().__init__(example, recurrent=recurrent)
        recording = _Recording()
        self.outputs = recording.run(program, self.inputs)
        expected = [output.clone() for output in self.outputs]
        recording.take_independent_calls(_storages(self.inputs))  # their results stand from the recording
        self.steady = {position % len(example) for position in steady}
        changing = [tensor for position, tensor in enumerate(self.inputs) if position not in self.steady]
        seldom = recording.take_independent_calls(_storages(changing))
        homes = recording.shared_buffers()
        self.steady_calls, self.calls = list(_bound(seldom, homes)), list(_bound(recording.calls, homes))
        self.lock = Lock()  # a saved model may predict in several threads
        if not all(map(are_equal, self(*map(Tensor.clone, example)), expected)):
            raise CannotReplay

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        return self._repeat({}, tensors, range(1))

    def repeater(self, arguments: Arguments) -> Repeater:
        memory = {
            index: fixed.as_strided((each.positions.shape[1], each.table.shape[1]), (each.table.shape[1], 1)).numpy()
            for index, (fixed, each) in enumerate(zip(self.inputs, arguments, strict=True))
            if isinstance(each, Series)
        }
        return partial(self._repeat, memory)

    def _repeat(self, memory: Mapping[int, np.ndarray], arguments: Any, calls: range) -> Sequence[Tensor]:
        """`memory` has the buffer of each argument that is a series, into which its rows are gathered."""
        series = [(arguments[at].table.numpy(), arguments[at].positions.numpy(), out) for at, out in memory.items()]
        with self.lock, below_autograd(), np.errstate(all="ignore"):  # a diverged run is found by its values
            if self.steady.intersection(self._fill(arguments)):
                for call in self.steady_calls:
                    call()
            for number in calls:
                for table, positions, out in series:
                    table.take(positions[number], 0, out, "clip")  # to check the positions it would fill a copy
                for call in self.calls:
                    call()
            return self._results()


@dataclass(frozen=True)
class _View:
    """A tensor as it was when a call took it."""

    storage: UntypedStorage
    dtype: torch.dtype
    layout: tuple[Any, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
            raise CannotReplay
        return cls(tensor.untyped_storage(), tensor.dtype, (tensor.storage_offset(), tensor.shape, tensor.stride()))

    def tensor(self, homes: Mapping[UntypedStorage, UntypedStorage]) -> Tensor:
        return torch.empty(0, dtype=self.dtype).set_(homes.get(self.storage, self.storage), *self.layout)


class _Call(NamedTuple):
    binder: Binder
    views: Any  # its arguments
    reads: set[UntypedStorage]
    writes: set[UntypedStorage]
    is_pointwise: bool

    @property
    def operands(self) -> list[_View]:
        """The result, if there is one, comes last."""
        return [view for view in tree_leaves(self.views) if isinstance(view, _View)]

    def can_overwrite(self, storage: UntypedStorage) -> bool:
        """Whether each element of the result would replace the one that it is computed from."""
        *given, result = self.operands
        alike = all(view == replace(result, storage=storage) for view in given if view.storage is storage)
        return self.is_pointwise and alike and storage.nbytes() == result.storage.nbytes()


class _Recording(OperatorMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self.temporary: set[UntypedStorage] = set()  # allocated by the program, and not an output

    def run(self, program: Program, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        token = _active.set(self)
        try:
            with self, below_autograd():
                outputs = program(*inputs)
        finally:
            _active.reset(token)
        self.temporary -= _storages(outputs)
        return outputs

    def add(self, binder: Binder, args: Any, kwargs: Any, *result: Any, operator: Any = None) -> None:
        """A call without a result may write to any of its arguments."""
        reads, views = _storages((args, kwargs)), tree_map_only(Tensor, _View.of, (args, kwargs, *result))
        writes = _storages(result) if result else reads
        is_pointwise = torch.Tag.pointwise in getattr(operator, "tags", ()) and len(writes) == 1
        self.calls.append(_Call(binder, views, reads, writes, is_pointwise))

    def take_independent_calls(self, varying: set[UntypedStorage]) -> list[_Call]:
        """Those that write something once, from nothing that varies. What they write keeps its own memory."""
        writes = Counter(storage for call in self.calls for storage in call.writes)
        varying = varying | {storage for storage, count in writes.items() if count > 1}
        calls, self.calls, independent = self.calls, [], []
        for call in calls:
            if call.reads & call.writes or (call.reads | call.writes) & varying:
                self.calls.append(call)
                varying |= call.writes
            else:
                independent.append(call)
                self.temporary -= call.writes
        return independent

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in COMPOSITES:
            with self:
                return COMPOSITES[func](*args, **kwargs)
        if call := in_place_call(func):
            self.add(in_place_binder(func, call, args, kwargs), args, kwargs)
            return func(*args, **kwargs)
        result = func(*args, **kwargs)
        if made := _storages(result) - _storages((args, kwargs)):  # otherwise it is a view
            self.temporary |= made
            if func not in ALLOCATIONS:
                self.add(binder_for(func, args, kwargs, result), args, kwargs, result, operator=func)
        return result

    def shared_buffers(self) -> dict[UntypedStorage, UntypedStorage]:
        """A temporary takes the place of the latest one of its size that has died, which the cache still holds."""
        last_use = {view.storage: call for call in self.calls for view in call.operands}
        homes: dict[UntypedStorage, UntypedStorage] = {}
        free: dict[int, list[UntypedStorage]] = defaultdict(list)
        for call in self.calls:
            used = list(dict.fromkeys(view.storage for view in call.operands if view.storage in self.temporary))
            dying = [storage for storage in used if last_use[storage] is call]
            for storage in [storage for storage in dying if storage in homes and call.can_overwrite(storage)]:
                free[storage.nbytes()].append(homes[storage])
                dying.remove(storage)
            for storage in (storage for storage in used if storage not in homes):
                homes[storage] = spare.pop() if (spare := free[storage.nbytes()]) else storage
            for storage in dying:
                free[storage.nbytes()].append(homes[storage])
        return homes


def _bound(calls: Sequence[_Call], homes: Mapping[UntypedStorage, UntypedStorage]) -> Iterator[BoundCall]:
    for binder, views, *_ in calls:
        yield from binder(*tree_map_only(_View, lambda view: view.tensor(homes), views))


def _storages(values: Any) -> set[UntypedStorage]:
    return {_View.of(value).storage for value in tree_leaves(values) if isinstance(value, Tensor)}
