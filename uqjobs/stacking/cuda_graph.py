"""Replay a program's kernels, or those of several calls of it, with one launch."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor

from uqjobs.stacking.recorded import Recorded
from uqjobs.stacking.series import CALLS_AT_ONCE, Arguments, Repeater, Series, one_by_one
from uqjobs.stacking.tracing import Program
from uqjobs.stacking.verification import agree

WARM_UP_CALLS = 3  # cuBLAS and Triton allocate at their first calls, which a capture forbids
STREAMS = 32  # torch hands out this many in turn, and then the same ones again
STAGED = 2**25  # values, of series for several calls; with more, a call takes far longer than its launch
ALIGNMENT = 128  # values; a compiled kernel assumes that its arguments start where an allocation would

_live: "WeakSet[CudaGraph]" = WeakSet()
_streams: list[torch.cuda.Stream] = []  # that graphs have had


class CudaGraph(Recorded):
    def __init__(self, program: Program, example: Sequence[Tensor], *, recurrent: bool) -> None:
        super().__init__(example, recurrent=recurrent)
        self.program = program  # owns the constants that the kernels read
        self.stream = _unused_stream()
        self.graphs: list[torch.cuda.CUDAGraph] = []  # they share the stream, so none may die before the others
        _live.add(self)
        with self._on_own_stream():
            for _ in range(WARM_UP_CALLS):
                program(*self.inputs)
        self.graph, self.outputs = self._capture([self.inputs])

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        self._fill(tensors)
        self.graph.replay()
        return self._results()

    def repeater(self, arguments: Arguments) -> Repeater:
        """Launching a small step takes the host longer than the step takes the GPU, so several are one graph."""
        varying = {index: self.inputs[index] for index, each in enumerate(arguments) if isinstance(each, Series)}
        apart = partial(one_by_one, self)
        if CALLS_AT_ONCE * sum(map(Tensor.numel, varying.values())) > STAGED:
            return apart
        staged, calls = {}, [list(self.inputs) for _ in range(CALLS_AT_ONCE)]
        for index, fixed in varying.items():
            size = fixed.numel()
            staged[index] = fixed.new_zeros(CALLS_AT_ONCE, size + -size % ALIGNMENT)[:, :size]
            for inputs, values in zip(calls, staged[index], strict=True):
                inputs[index] = values.as_strided(fixed.shape, fixed.stride())
        # The two graphs never run at once and leave nothing in their temporaries, so they can share them.
        graph, _ = self._capture(calls, pool=self.graph.pool())
        together = partial(self._repeat, graph, staged)
        return together if agree(together, apart, arguments) else apart

    def _repeat(
        self, graph: torch.cuda.CUDAGraph, staged: Mapping[int, Tensor], arguments: Any, calls: range
    ) -> Sequence[Tensor]:
        if len(calls) != CALLS_AT_ONCE:
            return one_by_one(self, arguments, calls)
        self._fill(arguments)
        for index, values in staged.items():
            values.copy_(arguments[index].taken(calls))
        graph.replay()
        return self._results()

    def _capture(
        self, calls: Sequence[Sequence[Tensor]], pool: Any = None
    ) -> tuple[torch.cuda.CUDAGraph, Sequence[Tensor]]:
        self.graphs.append(graph := torch.cuda.CUDAGraph())
        # The outer block also restores the current stream after a failed capture, which the inner one does not.
        with self._on_own_stream(), _no_garbage_collection(), torch.cuda.graph(graph, pool, self.stream):
            outputs = [self.program(*inputs) for inputs in calls]
        return graph, outputs[-1]

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            yield
        torch.cuda.current_stream().wait_stream(self.stream)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Destroying an old graph or unloading a Triton kernel would invalidate the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _unused_stream() -> torch.cuda.Stream:
    """In some versions of torch, destroying a graph frees the cuBLAS workspace of all that share its stream.

    In others a stream keeps its workspace for good, 32 MiB on an H100, so those of dead graphs come first.
    """
    taken = [graph.stream for graph in _live]
    for stream in chain(_streams, (torch.cuda.Stream() for _ in range(STREAMS))):
        if stream not in taken:
            if stream not in _streams:
                _streams.append(stream)
            return stream
    raise RuntimeError("every CUDA stream has a graph")
