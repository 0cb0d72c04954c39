"""Compile a stacked graph with Inductor, which keeps the result in a cache that a machine's processes share."""

import logging
import math
import operator
import os
import socket
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, fx

from uqjobs.stacking.devices import UNROLLED
from uqjobs.stacking.torch_internals import first_call, import_inductor, inductor_caches, inductor_compile
from uqjobs.stacking.tracing import Program

OPTIONS = {
    "compile_threads": 1,  # a worker owns one core
    "pattern_matcher": False,  # its patterns are for attention and take seconds to prepare
    "size_asserts": False,  # `Stacked` picks each program by its shapes
}
# Otherwise reductions are chosen by timing, and a run that resumes on another node could round differently.
CUDA_OPTIONS = {"deterministic": True}
CPU_OPTIONS = {
    "cpp.threads": 1,
    "cpp.enable_floating_point_contract_flag": "fast",
    "cpp.vec_isa_ok": True,  # proving it takes longer than compiling, and a compiler that lacks it fails anyway
    # Left alone, Inductor breaks an unrolled product into several loops with a buffer between them.
    "realize_acc_reads_threshold": 3 * UNROLLED,
    "realize_opcount_threshold": 6 * UNROLLED,
}


def load_compiler() -> None:
    """It takes seconds, so it is left out unless needed, and done before a fork if so."""
    # Where there is no GPU, this logger warns that it found no CUDA runtime.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    import_inductor()


def compile_graph(graph: fx.GraphModule, example: Sequence[Tensor]) -> Program:
    load_compiler()
    store_reused_values(graph, example)
    with building():
        program = inductor_compile(graph, example, OPTIONS | (CUDA_OPTIONS if example[0].is_cuda else CPU_OPTIONS))
        return first_call(program, example)


@contextmanager
def building() -> Iterator[None]:
    """Inductor takes any file that exists as built, so a killed worker could leave it half a library.

    This leaves a mark while it lasts. Whatever was built since the mark of a process that has died is deleted.
    """
    (cache, headers), prefix = inductor_caches(), f"uqjobs-building-{socket.gethostname()}-"
    for mark in cache.glob(f"{prefix}*"):
        if not _is_alive(int(mark.name.removeprefix(prefix))):
            with suppress(FileNotFoundError):  # another worker is doing the same
                began = mark.stat().st_mtime
                for built in (*cache.glob("*/*.so"), *headers.glob("*/*.gch")):
                    if built.stat().st_mtime >= began:
                        built.unlink()
                mark.unlink()
    mark = cache / f"{prefix}{os.getpid()}"
    mark.touch()
    try:
        yield
    finally:
        mark.unlink(missing_ok=True)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:  # gone, or reused by another user
        return False
    return True


aten = torch.ops.aten

WORTH_STORING = 12  # operations that would be repeated for each element


def store_reused_values(graph: fx.GraphModule, example: Sequence[Tensor]) -> None:
    """Inductor inlines a value into each use, so left alone it would redraw a layer's random weights for every row."""
    run = fx.Interpreter(graph, garbage_collect_values=False)
    run.run(*example)
    sizes = {node: _distinct(value) for node, value in run.env.items() if isinstance(value, Tensor)}
    reads: Counter[fx.Node] = Counter()
    for node in graph.graph.nodes:
        for operand in node.all_input_nodes if not _is_view(node) else ():
            reads[_source(operand)] += sizes[node] if _is_pointwise(node) else sizes.get(operand, 0)
    inlined: Counter[fx.Node] = Counter()
    for node in filter(_is_pointwise, list(graph.graph.nodes)):
        operations = 1 + sum(inlined[_source(operand)] for operand in node.all_input_nodes)
        if operations * (reads[node] - sizes[node]) > WORTH_STORING * sizes[node] or _transposes(node):
            _store(graph.graph, node, run.env[node].shape)
        else:
            inlined[node] = operations
    graph.recompile()


def _store(graph: fx.Graph, node: fx.Node, shape: torch.Size) -> None:
    """Only a value in memory can be viewed by its strides."""
    strides = torch.empty(shape, device="meta").stride()
    with graph.inserting_after(node):
        copy = graph.call_function(aten.clone.default, (node,), {"memory_format": torch.contiguous_format})
    with graph.inserting_after(copy):
        stored = graph.call_function(aten.as_strided.default, (copy, list(shape), list(strides)))
    node.replace_all_uses_with(stored, lambda user: user is not copy)


def _distinct(tensor: Tensor) -> int:
    return math.prod(size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)


def _transposes(node: fx.Node) -> bool:
    return node.target is aten.clone.default and node.all_input_nodes[0].op == "placeholder"


def _is_pointwise(node: fx.Node) -> bool:
    others = aten._to_copy.default, aten.softplus_backward.default, aten.threshold_backward.default
    return torch.Tag.pointwise in getattr(node.target, "tags", ()) or node.target in others


def _is_view(node: fx.Node) -> bool:
    return getattr(node.target, "is_view", False) or node.target in (operator.getitem, aten._unsafe_view.default)


def _source(node: fx.Node) -> fx.Node:
    while _is_view(node):
        node = node.all_input_nodes[0]
    return node
