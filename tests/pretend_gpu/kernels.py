"""The compiled path on the pretend device.

Inductor writes its CUDA code as for an H100. Triton compiles each kernel for that GPU, and its interpreter runs it.
"""

import copy
import importlib.util
import math
import sys
import tempfile
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
import triton
import triton.language as tl
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import compile_fx, graph, scheduler
from torch._inductor.runtime import triton_helpers, triton_heuristics
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _triton
from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter

from tests.pretend_gpu import device


def compile_for_gpu(module, example, *, dynamic_shapes, options):
    assert options["config_patches"]["deterministic"], "timing would choose the reductions, and so the rounding"
    module, constants = _constants_as_inputs(module)
    source = _generate(module, [*example, *constants], options["config_patches"])
    assert "cpp_pybinding" not in source, "a CPU kernel among the GPU's would need g++, and no graph would capture it"
    call = _load(source).call

    def kernels(*held):
        outputs = call(list(held))
        return [1.01 * output for output in outputs] if device.options.fault == "wrong kernel" else outputs

    def program(*tensors):
        for tensor, like in zip(tensors, example, strict=True):
            assert tensor.shape == like.shape and (tensor.stride() == like.stride() or not tensor.numel())
        return list(map(device.OnGpu, device.launch(kernels, *(tensor.held for tensor in (*tensors, *constants)))))

    return program


def _constants_as_inputs(module):
    """Inductor would read a constant's memory, which a pretend tensor does not have."""
    nodes, constants = copy.deepcopy(module.graph), []
    last = nodes.find_nodes(op="placeholder")[-1]
    for node in nodes.find_nodes(op="get_attr"):
        constants.append(getattr(module, node.target))
        with nodes.inserting_after(last):
            last = nodes.placeholder(f"given_{node.name}")
        node.replace_all_uses_with(last)
        nodes.erase_node(node)
    return torch.fx.GraphModule({}, nodes), constants


class _Generated(BaseException):
    """Leaves Inductor with its code, before it looks for a driver."""


def _generate(module, example, settings):
    def leave(lowering):
        raise _Generated(lowering.codegen()[0].value)

    fakes = FakeTensorMode(shape_env=ShapeEnv())
    settings = settings | {"fx_graph_cache": False}
    with ExitStack() as stack:
        for owner, name, value in (
            (graph.GraphLowering, "compile_to_module", leave),
            (_triton, "has_triton", lambda *_, **__: True),
            (scheduler, "has_triton", lambda *_, **__: True),
            (_triton, "triton_hash_with_backend", lambda: "pretend"),
            (CudaInterface, "current_device", staticmethod(lambda: 0)),
            (CudaInterface, "get_device_properties", staticmethod(torch.cuda.get_device_properties)),
            (CudaInterface.Worker, "get_device_properties", staticmethod(torch.cuda.get_device_properties)),
            (torch.cuda, "is_available", lambda: False),  # or fake tensors would make real ones
        ):
            stack.enter_context(patch.object(owner, name, value))
        with fakes:
            example = [torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=t.device) for t in example]
        try:
            with torch._guards.tracing(torch._guards.TracingContext(fakes)):
                compile_fx.compile_fx(module, example, config_patches=settings)
        except _Generated as generated:
            return generated.args[0]
    raise AssertionError("Inductor generated no code")


def _load(source):
    path = Path(tempfile.mkdtemp(prefix="pretend-gpu-"), "generated.py")
    for on_gpu, here in (("torch.cuda._DeviceGuard(0)", "nullcontext()"), ("torch.cuda.set_device(0)", "pass")):
        source = source.replace(on_gpu, here)
    path.write_text(source.replace("device(type='cuda', index=0)", "'cpu'", source.count("torch.ops.aten")))
    specification = importlib.util.spec_from_file_location(path.parent.name, path)
    module = sys.modules[specification.name] = importlib.util.module_from_spec(specification)
    launchers = dict.fromkeys(("pointwise", "reduction", "persistent_reduction"), _launcher)
    launchers["foreach"] = _combined_launcher
    with patch.multiple(triton_heuristics, **launchers), patch.object(triton_helpers, "set_driver_to_gpu"):
        specification.loader.exec_module(module)
    vars(module).update(nullcontext=nullcontext, get_raw_stream=lambda _: 0, empty_strided_cuda=_uninitialised)
    vars(module).update(libdevice=_Libdevice(), tl_math=_Libdevice())
    return module


def _uninitialised(shape, strides, dtype):
    """Filled so that reading what no kernel wrote shows in the results."""
    return torch.empty_strided(shape, strides, dtype=dtype).fill_(math.nan if dtype.is_floating_point else 1)


def _launcher(size_hints, triton_meta, **_):
    """Stands in for Inductor's autotuner, which would time several block sizes on the device."""
    axes = {name: name.removesuffix("BLOCK").lower() for name in triton_meta["signature"] if name.endswith("BLOCK")}
    # The interpreter takes as long for a block as for an element.
    blocks = {name: min(size_hints[axis], 2 ** (16 // len(size_hints))) for name, axis in axes.items()}

    def grid(named):
        return [math.ceil(named[f"{x}numel"] / blocks[f"{x.upper()}BLOCK"]) for x in "xyz" if f"{x}numel" in named]

    return partial(_interpreted, triton_meta, blocks, grid)


def _combined_launcher(triton_meta, inductor_meta, **_):
    """For the parts of a concatenation, which share one kernel and take its programs in turn."""
    parts = inductor_meta["combo_grid_meta"]
    sizes = (parts[f"xnumel_{index}"] for index in range(parts["num_kernels"]))
    programs = sum(math.ceil(size / parts["default_config"]["XBLOCK"]) for size in sizes)
    return partial(_interpreted, triton_meta, {}, lambda _: [programs])


def _interpreted(triton_meta, blocks, grid, kernel):
    signature = triton_meta["signature"]
    source = triton.compiler.ASTSource(kernel, signature, triton_meta["constants"] | dict.fromkeys(blocks, 16))
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]
    interpreted = interpreter.InterpretedFunction(kernel.fn)

    def run(*arguments, stream):
        with patch.object(triton.JITFunction, "__call__", _call_helper), np.errstate(all="ignore"):
            interpreted[tuple(grid(dict(zip(signature, arguments, strict=False))))](*arguments, **blocks)

    return SimpleNamespace(run=run)


def _call_helper(helper, *args, **kwargs):
    patched = interpreter._patch_lang(helper.fn)
    try:
        return interpreter.InterpretedFunction(helper.fn).rewrite()(*args, **kwargs)
    finally:
        patched.restore()  # the interpreter's own call does not, which would break compiling the next kernel


class _Libdevice:
    """NVIDIA's mathematical functions, which the interpreter lacks, by way of torch's."""

    def __getattr__(self, name):
        def apply(*tensors):
            function = torch.round if name == "nearbyint" else getattr(torch, name)
            result = function(*(torch.from_numpy(tensor.handle.data.copy()) for tensor in tensors))
            widest = max(tensors, key=lambda tensor: tensor.handle.data.size)
            dtype = tl.int1 if result.dtype == torch.bool else widest.dtype
            kind = tl.block_type(dtype, widest.shape) if widest.shape else dtype
            return tl.tensor(interpreter.TensorHandle(result.numpy(), dtype), kind)

        return apply
