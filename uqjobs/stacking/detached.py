"""Inductor's program for the CPU as bytes that load without Inductor, whose import takes longer than most sweeps.

Such a program is one generated Python function, which allocates buffers and calls compiled kernels and torch's own.
"""

import marshal
import pickle
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from uqjobs.stacking.compile_cache import scratch_folder
from uqjobs.stacking.replay import recorded_kernel
from uqjobs.stacking.torch_internals import load_kernels


def detach(call: Any, constants: Sequence[Tensor], built_in: Path) -> bytes:
    """`call` takes a list of `constants` and then the arguments. Its kernels are libraries under `built_in`."""
    code, namespace = call.__code__, call.__globals__

    @cache
    def loaded(library: Path) -> _OnLoading:
        return _OnLoading(_load_library, library.read_bytes())

    def portable(name: str, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return _OnLoading(resolve_name, value.__name__)
        if name == "extern_kernels":  # Inductor's own names for torch.bmm and the like
            return SimpleNamespace(**{each: getattr(value, each) for each in code.co_names if hasattr(value, each)})
        if isinstance(value, BuiltinFunctionType):
            library = Path(getattr(value.__self__, "__file__", ""))
            if library.is_relative_to(built_in):
                return _OnLoading(_kernel, loaded(library), value.__name__)
        return _allocate if name == "empty_strided_cpu" else value

    used = {name: portable(name, namespace[name]) for name in code.co_names if name in namespace}
    return pickle.dumps((marshal.dumps(code), used, isinstance(call, MethodType), list(constants)))


class Attached:
    """Unlike Inductor's own program, it can be recorded for a replay."""

    def __init__(self, detached: bytes) -> None:
        code, namespace, is_method, self.constants = pickle.loads(detached)
        function = FunctionType(marshal.loads(code), namespace)
        self.call = MethodType(function, SimpleNamespace()) if is_method else function

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        return self.call([*self.constants, *tensors])


class _OnLoading:
    """Unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


def _kernel(library: ModuleType, name: str) -> Callable[..., None]:
    return recorded_kernel(getattr(library, name))


def _allocate(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    """A recording does not see Inductor's own function."""
    return torch.empty_strided(shape, strides, dtype=dtype)


def _load_library(library: bytes) -> ModuleType:
    """It is loaded from a private copy, since a library that changes on disk would crash its process."""
    with scratch_folder() as folder:
        (path := Path(folder, "kernel.so")).write_bytes(library)
        return load_kernels(path)
