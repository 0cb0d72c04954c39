"""Compile a stacked graph with Inductor, unless the cache has it.

Inductor's own cache trusts any file that exists and relies on file locks, so it only ever sees a private folder.
"""

import math
import pickle
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, fx

from uqjobs.stacking import compile_cache
from uqjobs.stacking.cache_keys import key_of
from uqjobs.stacking.cpp_library import library_source
from uqjobs.stacking.detached import Attached, detach
from uqjobs.stacking.devices import UNROLLED
from uqjobs.stacking.torch_internals import (
    first_call,
    inductor_compile,
    inductor_in,
    kernels_built_together,
)
from uqjobs.stacking.tracing import Program, is_view

OPTIONS = {
    "compile_threads": 1,  # a worker owns one core
    "pattern_matcher": False,  # its patterns are for attention and take seconds to prepare
    "cpp_cache_precompile_headers": False,  # 160 MB in a shared folder, which only repay a fifth call of the compiler
    "size_asserts": False,  # `Stacked` picks each program by its shapes
    # It takes `1 * x` for x even where x has gaps, and `_store` would then read the wrong values.
    "joint_graph_constant_folding": False,
}
# Otherwise reductions are chosen by timing, and a run that resumes on another node could round differently.
CUDA_OPTIONS = {"deterministic": True}
CPU_OPTIONS = {
    "cpp.threads": 1,
    "cpp.enable_floating_point_contract_flag": "fast",
    "cpp.enable_tiling_heuristics": False,  # or a head's loss is not vectorised, since it reads its outputs with gaps
    "graph_partition": False,  # it serves Inductor's own CUDA graphs, and takes a tenth of the time
    "fx_graph_cache": False,  # the program is kept whole, and this cache's key alone takes a second
    # Left alone, Inductor breaks an unrolled product into several loops with a buffer between them.
    "realize_acc_reads_threshold": 3 * UNROLLED,
    "realize_opcount_threshold": 6 * UNROLLED,
}


class Entry(NamedTuple):
    """What the cache holds of a program: all of it if it can be detached, or else the files that Inductor made."""

    detached: bytes | None
    files: dict[str, bytes]


def compile_graph(graph: fx.GraphModule, example: Sequence[Tensor]) -> Program:
    key, on_gpu = key_of(graph, example), example[0].is_cuda
    entry = Entry(*pickle.loads(kept)) if (kept := compile_cache.read(key)) else Entry(None, {})
    if entry.detached:
        with suppress(ImportError):  # it was built where the system's libraries were newer
            return Attached(entry.detached)
    example = [tensor.clone() for tensor in example]  # the graph may write to them
    store_reused_values(graph, example)
    try:
        program, built = _build(graph, example, entry.files, one_library=not on_gpu)
    except Exception as error:
        if isinstance(error, torch.OutOfMemoryError) or (on_gpu and not entry.files):
            raise
        entry = Entry(None, {})
        program, built = _build(graph, example, entry.files, one_library=False)  # as Inductor would on its own
    if built.detached or not built.files.keys() <= entry.files.keys():
        compile_cache.write(key, pickle.dumps(tuple(built)))
    return program


def _build(
    graph: fx.GraphModule, example: Sequence[Tensor], files: dict[str, bytes], *, one_library: bool
) -> tuple[Program, Entry]:
    options = OPTIONS | (CUDA_OPTIONS if example[0].is_cuda else CPU_OPTIONS)
    with compile_cache.scratch_folder() as name, inductor_in(folder := Path(name)):
        compile_cache.remove_abandoned(folder.parent)
        for file, content in files.items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(content)
        with kernels_built_together(library_source) if one_library else nullcontext():
            program = inductor_compile(graph, example, options)
        if not (generated := first_call(program, example)):
            return program, Entry(None, _reusable_files(folder))
        call, constants = generated
        if not example[0].is_cuda:
            with suppress(Exception):  # another version of torch may generate what cannot be detached
                attached = Attached(detached := detach(call, constants, folder))
                found, expected = (each(*map(Tensor.clone, example)) for each in (attached, program))
                torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
                return attached, Entry(detached, {})
        return lambda *tensors: call([*constants, *tensors]), Entry(None, _reusable_files(folder))


def _reusable_files(folder: Path) -> dict[str, bytes]:
    """Triton's files for a kernel name their own folder. Inductor's hold a copy of them, which it unpacks anywhere."""
    skipped = {folder / "locks", *(group.parent for group in folder.rglob("__grp__*"))}
    files = (path for path in folder.rglob("*") if path.is_file() and path.parent not in skipped)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


aten = torch.ops.aten

WORTH_STORING = 12  # operations that would be repeated for each element


def store_reused_values(graph: fx.GraphModule, example: Sequence[Tensor]) -> None:
    """Inductor inlines a value into each use, so left alone it would redraw a layer's random weights for every row."""
    run = fx.Interpreter(graph, garbage_collect_values=False)
    run.run(*example)
    sizes = {node: _distinct(value) for node, value in run.env.items() if isinstance(value, Tensor)}
    reads: Counter[fx.Node] = Counter()
    for node in graph.graph.nodes:
        for operand in node.all_input_nodes if not is_view(node) else ():
            reads[_source(operand)] += sizes[node] if _is_pointwise(node) else sizes.get(operand, 0)
    inlined: Counter[fx.Node] = Counter()
    for node in filter(_is_pointwise, list(graph.graph.nodes)):
        operations = 1 + sum(inlined[_source(operand)] for operand in node.all_input_nodes)
        if operations * (reads[node] - sizes[node]) > WORTH_STORING * sizes[node] or _transposes(node):
            _store(graph.graph, node, run.env[node].shape)
        else:
            inlined[node] = operations
    # A CPU kernel that picks values from all over is not vectorised along them, and nor is any that it is part of.
    for node in graph.graph.find_nodes(op="call_function", target=aten.index.Tensor) if example[0].is_cpu else ():
        if reads[node] > sizes[node]:
            _store(graph.graph, node, run.env[node].shape)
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
    if node.target is not aten.clone.default:
        return False
    source = node.all_input_nodes[0]
    return source.op == "placeholder" or source.target in (aten.transpose.int, aten.permute.default)


def _is_pointwise(node: fx.Node) -> bool:
    others = aten._to_copy.default, aten.softplus_backward.default, aten.threshold_backward.default
    return torch.Tag.pointwise in getattr(node.target, "tags", ()) or node.target in others


def _source(node: fx.Node) -> fx.Node:
    while is_view(node):
        node = node.all_input_nodes[0]
    return node
