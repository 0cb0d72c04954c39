"""A CUDA device in this process's memory: its tensors say `cuda`, and hold CPU data.

It keeps CUDA's rules on mixing devices, forking, capture and streams, replays a graph on the addresses that were
captured, and counts memory. It cannot show cuBLAS's rounding and limits, a real driver, or speed.
"""

import itertools
import json
import os
import time
import weakref
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from uqjobs.planning import costs

aten = torch.ops.aten
CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
# Every other way to make a tensor starts from one of these.
FACTORIES = (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.scalar_tensor.default,
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
    aten.eye.default,
    aten.eye.m,
    aten.tril_indices.default,
)
INDEXING = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default)


@dataclass
class Options:
    gpus: int = 2
    block_floats: int | None = 2**14  # a CPU takes minutes over the blocks that a GPU needs; None keeps those
    fault: str = ""  # "old GPU", "wrong kernel", "illegal access", "no capture", "wrong replay" or "started early"
    peaks: str = ""  # a folder, in which each process that uses a GPU keeps its peak bytes in a file GPU-PID


options = Options()
state = SimpleNamespace(owner=None, lost=False, capture=None, bytes=0, peak=0, limit=float("inf"), seconds=0.0)
_allocations = weakref.WeakValueDictionary()
_graphs = weakref.WeakSet()


class Allocation:
    def __init__(self, size):
        if state.bytes + size > state.limit:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        state.bytes += size
        weakref.finalize(self, lambda: setattr(state, "bytes", state.bytes - size))
        if state.capture:
            state.capture.most = max(state.capture.most, state.bytes)
        if state.bytes > state.peak:
            state.peak = state.bytes
            if options.peaks:
                Path(options.peaks, f"{state.visible}-{os.getpid()}").write_text(str(state.peak))


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        self = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=CUDA, **layout)
        storage = held.untyped_storage()
        self.held = held
        self.allocation = _allocations.get(storage._cdata) or Allocation(storage.nbytes())
        _allocations[storage._cdata] = self.allocation
        return self

    def __repr__(self):
        return f"OnGpu({self.held})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        began = time.process_time()
        try:
            return _dispatch(func, args, kwargs or {})
        finally:
            state.seconds += time.process_time() - began


def _dispatch(func, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    on_host = [tensor for tensor in tensors if not isinstance(tensor, OnGpu)]
    stays = isinstance(args[0], OnGpu) if func is aten.copy_.default else kwargs.get("device") != CPU
    if func in (aten.copy_.default, aten._to_copy.default):
        waits = on_host or not stays
    elif (
        func in INDEXING and isinstance(args[0], OnGpu) and all(t.dtype == torch.int64 or not t.dim() for t in on_host)
    ):
        waits = any(index is not None and (index.dtype == torch.bool or index.is_cpu) for index in args[1])
    elif any(tensor.dim() for tensor in on_host):
        raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu ({func})")
    else:
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
    if waits and state.capture:
        raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({func})")
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(func.name(), "CUDA"):
        raise NotImplementedError(f"Could not run '{func}' with arguments from the 'CUDA' backend.")
    if func is aten.bmm.default and args[0].shape[-1] == 1:
        raise RuntimeError("Failed to find C compiler, which an outer product needs")

    held_args, held_kwargs = tree_map_only(OnGpu, lambda tensor: tensor.held, (args, kwargs))
    held_kwargs |= {"device": CPU} if "device" in kwargs else {}
    result = func(*held_args, **held_kwargs) if func.is_view else launch(func, *held_args, **held_kwargs)
    given = {} if func.is_view else {id(tensor.held): tensor for tensor in tensors if isinstance(tensor, OnGpu)}
    return (
        tree_map_only(torch.Tensor, lambda t: given[id(t)] if id(t) in given else OnGpu(t), result) if stays else result
    )


def launch(kernel, *args, **kwargs):
    """Run a function of CPU tensors as the device would."""
    if state.lost:
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    if options.fault == "old GPU":
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    result = kernel(*args, **kwargs)
    if state.capture:
        state.capture.launches.append((kernel, args, kwargs, result))
    return result


class Stream:
    """torch has 32, and hands them out in turn."""

    turns = itertools.cycle(range(1, 33))

    def __init__(self, number=None):
        self.number = next(self.turns) if number is None else number

    def __eq__(self, other):
        return self.number == other.number

    def wait_stream(self, other):
        pass


class Graph:
    def __init__(self):
        self.launches, self.stream, self.has_workspace, self.most = [], None, True, state.bytes
        _graphs.add(self)

    def __del__(self):
        for other in _graphs:
            if self.stream and other.stream and other.stream == self.stream:
                other.has_workspace = False

    def pool(self):
        return self.temporaries

    def replay(self):
        state.lost |= not self.has_workspace or options.fault == "illegal access"
        began = time.process_time()
        with _disable_current_modes():
            for kernel, args, kwargs, result in self.launches[:: -1 if options.fault == "wrong replay" else 1]:
                for old, new in zip(tree_leaves(result), tree_leaves(launch(kernel, *args, **kwargs)), strict=True):
                    if old is not None and old.untyped_storage()._cdata != new.untyped_storage()._cdata:
                        old.copy_(new)
        state.seconds += time.process_time() - began


@contextmanager
def capturing(graph, pool=None, stream=None):
    if options.fault == "no capture":
        raise RuntimeError("CUDA error: operation failed due to a previous error during capture")
    graph.stream, state.capture = stream or Stream(0), graph
    try:
        yield
    finally:
        state.capture = None
    graph.temporaries = pool or Allocation(max(graph.most - state.bytes, 0))  # a graph keeps what they took


def _start():
    """Like cuInit, which reads CUDA_VISIBLE_DEVICES once, and which no child of this process can repeat."""
    if not state.owner:
        state.owner, state.visible = os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if state.owner != os.getpid():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")


def _count():
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return options.gpus if visible is None else len([each for each in visible.split(",") if each])


def _properties(_device=None):
    name, major = ("Pretend V100", 7) if options.fault == "old GPU" else ("Pretend H100", 9)
    threads = {"max_threads_per_multi_processor": 2048, "max_threads_per_block": 1024, "warp_size": 32}
    shared = {"shared_memory_per_block": 48 << 10, "shared_memory_per_block_optin": 227 << 10}
    sizes = {"multi_processor_count": 132, "regs_per_multiprocessor": 2**16, "L2_cache_size": 50 << 20}
    memory = {"total_memory": 80 << 30, "shared_memory_per_multiprocessor": 228 << 10}
    return SimpleNamespace(name=name, gcnArchName=name, major=major, minor=0, **threads, **shared, **sizes, **memory)


def _from_data(make):
    """torch.tensor hides its copy to the device from subclasses."""

    def made(data, *args, device=None, **kwargs):
        if isinstance(data, torch.Tensor) or device is None:
            return make(data, *args, device=device, **kwargs)
        return make(data, *args, device="cpu", **kwargs).to(device)

    return made


def install():
    vars(options).update(json.loads(os.environ["PRETEND_GPU"]))
    costs.GPU_BLOCK_FLOATS = options.block_floats or costs.GPU_BLOCK_FLOATS
    os.environ.pop("PRETEND_GPU_STARTED", None)
    torch._C._ensureCUDADeviceGuardSet()
    os.environ["PRETEND_GPU_STARTED"] = "1"
    torch.autograd.set_multithreading_enabled(False)  # that guard exists in this thread alone

    state.factories = torch.library.Library("aten", "IMPL")
    for factory in FACTORIES:
        state.factories.impl(factory, lambda *a, f=factory, **k: _dispatch(f, a, k), "CUDA", allow_override=True)
    torch.tensor, torch.as_tensor = _from_data(torch.tensor), _from_data(torch.as_tensor)
    vars(torch.cuda).update(
        _lazy_init=_start,
        _is_in_bad_fork=lambda: state.owner not in (None, os.getpid()),
        is_available=lambda: _count() > 0 and not _start(),
        device_count=_count,
        current_device=lambda: 0,
        get_device_properties=_properties,
        get_device_name=lambda _=None: _properties().name,
        get_device_capability=lambda _=None: (_properties().major, 0),
        set_per_process_memory_fraction=lambda share: setattr(state, "limit", share * _properties().total_memory),
        memory_reserved=lambda _=None: state.bytes,
        is_current_stream_capturing=lambda: bool(state.capture),
        synchronize=lambda _=None: None,
        Stream=Stream,
        current_stream=lambda: Stream(0),
        stream=lambda _: nullcontext(),
        CUDAGraph=Graph,
        graph=capturing,
    )

    from torch import _inductor

    compile_for_cpu = _inductor.standalone_compile

    def standalone_compile(graph, example, **settings):
        from tests.pretend_gpu.kernels import compile_for_gpu

        return (compile_for_gpu if example[0].is_cuda else compile_for_cpu)(graph, example, **settings)

    _inductor.standalone_compile = standalone_compile
    if options.fault == "started early":
        _start()
