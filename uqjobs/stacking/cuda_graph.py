"""Replay a program's kernels with one launch."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from weakref import WeakSet

import torch
from torch import Tensor

from uqjobs.stacking.fixed_inputs import FixedInputs
from uqjobs.stacking.tracing import Program

WARM_UP_CALLS = 3  # cuBLAS and Triton allocate at their first calls, which a capture forbids
STREAMS = 32  # torch hands out this many in turn, and then the same ones again

_live: "WeakSet[CudaGraph]" = WeakSet()
_streams: list[torch.cuda.Stream] = []  # that graphs have had


class CudaGraph:
    """With `recurrent`, the program writes its outputs over its leading inputs, where they hold until the next call."""

    def __init__(self, program: Program, example: Sequence[Tensor], *, recurrent: bool) -> None:
        self.program = program  # owns the constants that the kernels read
        self.inputs = FixedInputs(example)
        self.stream = _unused_stream()
        _live.add(self)
        self.graph = torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())
        # The outer block also restores the current stream after a failed capture, which the inner one does not.
        with torch.cuda.stream(self.stream):
            for _ in range(WARM_UP_CALLS):
                program(*self.inputs.tensors)
            with _no_garbage_collection(), torch.cuda.graph(self.graph, stream=self.stream):
                self.outputs = list(program(*self.inputs.tensors))
        torch.cuda.current_stream().wait_stream(self.stream)
        self.carried = len(self.outputs) if recurrent else 0

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        self.inputs.fill(tensors, overwritten=self.carried)
        self.graph.replay()
        return self.inputs.tensors[: self.carried] or [output.clone() for output in self.outputs]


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
