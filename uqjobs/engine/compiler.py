"""Compile a stacked graph with Inductor, which keeps the result in a cache that a machine's processes share."""

import logging
from collections.abc import Sequence
from importlib import import_module

import torch
from torch import Tensor, fx

from uqjobs.engine.compiler_cache import building
from uqjobs.engine.reuse import store_reused_values
from uqjobs.engine.tracing import Program
from uqjobs.sweep.costs import UNROLLED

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
    import_module("torch._inductor.compile_fx")


def compile_graph(graph: fx.GraphModule, example: Sequence[Tensor]) -> Program:
    load_compiler()
    store_reused_values(graph, example)
    options = {"config_patches": OPTIONS | (CUDA_OPTIONS if example[0].is_cuda else CPU_OPTIONS)}
    with building():
        # torch.compile would check guards at every call, and torch._inductor.compile would bypass the cache.
        program = torch._inductor.standalone_compile(
            graph, list(example), dynamic_shapes="from_example_inputs", options=options
        )
        program(*example)  # kernels may be built at the first call
    return program
