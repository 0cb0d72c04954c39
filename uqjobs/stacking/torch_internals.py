"""Every private name of torch that the package uses. Try these first when raising the upper bound on its version."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, fx
from torch._C import _AutoDispatchBelowADInplaceOrView as below_autograd
from torch._ops import OpOverload as Operator
from torch.nn.modules.batchnorm import _NormBase as RunningNorm
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes as outside_operator_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

__all__ = [
    "Operator",
    "RunningNorm",
    "below_autograd",
    "outside_operator_modes",
    "tree_flatten",
    "tree_leaves",
    "tree_map_only",
]


class OperatorMode(TorchDispatchMode):
    """Sees each operator that runs while it is active."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it


def in_place_call(operator: Operator) -> Callable[..., Any] | None:
    """The operator without its Python wrapper, if it writes to an argument."""
    return operator._op if operator._schema.is_mutable else None


def python_function(operator: Operator) -> Any:
    """The function of the same name that parses its arguments in C++, or None."""
    name = operator.overloadpacket.__name__
    return getattr(torch._C._VariableFunctions, name, None) or getattr(torch._C._nn, name, None)


@cache
def out_overload(operator: Operator) -> tuple[Callable[..., Any], str] | None:
    """The operator's form that writes its result to one more argument, and that argument's name."""
    taken = [(argument.name, argument.type) for argument in operator._schema.arguments]
    for other in (getattr(operator.overloadpacket, name) for name in operator.overloadpacket.overloads()):
        arguments = other._schema.arguments
        if arguments and arguments[-1].is_out and [(each.name, each.type) for each in arguments[:-1]] == taken:
            return other._op, arguments[-1].name
    return None


def was_written(tensor: Tensor) -> bool:
    return bool(tensor._version)


def parent_started_cuda() -> bool:
    return torch.cuda._is_in_bad_fork()


@contextmanager
def inductor_in(folder: Path) -> Iterator[None]:
    """Inductor, building in `folder` as if it had never run."""
    # Where there is no GPU, this logger warns that it found no CUDA runtime.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    # The import comes inside, since it makes the cache's folder and names it in the environment.
    with _variable("TORCHINDUCTOR_CACHE_DIR", str(folder)), _variable("TRITON_CACHE_DIR", str(folder / "triton")):
        import_module("torch._inductor.compile_fx")
        import_module("torch._inductor.utils").clear_caches()
        # Each instruction set is otherwise proved by a new Python that imports torch. Only the first, for floats, is
        # of use here, and a compiler that lacks it fails anyway.
        sets = import_module("torch._inductor.cpu_vec_isa").VecISA
        with patch.object(sets, "check_build", lambda _, code: code == sets._avx_code):
            yield


@contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    """`patch.dict` would also undo the variables that Inductor sets only once."""
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        del os.environ[name]
        os.environ.update({} if before is None else {name: before})


@contextmanager
def kernels_built_together(library_source: Callable[[dict[str, str]], str]) -> Iterator[None]:
    """A generated module asks for its C++ kernels one by one, and then waits for them. They are built at that point."""
    builder, sources = import_module("torch._inductor.async_compile").AsyncCompile, dict[str, str]()
    wait = builder.wait

    def ask(_: Any, _argument_types: list[str], source: str) -> Any:
        sources[name := f"kernel{len(sources)}"] = source
        return attrgetter(name)

    def build(self: Any, scope: dict[str, Any]) -> None:
        if sources:
            library = import_module("torch._inductor.codecache").CppPythonBindingsCodeCache.load(
                library_source(sources)
            )
            scope.update({name: value(library) for name, value in scope.items() if isinstance(value, attrgetter)})
            sources.clear()
        wait(self, scope)

    with patch.multiple(builder, cpp_pybinding=ask, wait=build):
        yield


def inductor_compile(graph: fx.GraphModule, example: Sequence[Tensor], settings: dict[str, Any]) -> Callable[..., Any]:
    """torch.compile would check guards at every call, and torch._inductor.compile would bypass the cache."""
    # It warns that it could not save what its own cache does not hold.
    logging.getLogger("torch._inductor.standalone_compile").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")  # it advises less precision than the user asked for
    with import_module("torch._functorch.config").patch(enable_autograd_cache=settings.get("fx_graph_cache", True)):
        return torch._inductor.standalone_compile(
            graph, list(example), dynamic_shapes="from_example_inputs", options={"config_patches": settings}
        )


def first_call(program: Callable[..., Any], example: Sequence[Tensor]) -> tuple[Any, list[Tensor]] | None:
    """Call a compiled program, which builds its kernels, and return the generated function and its constants.

    Inductor's wrappers cost a small step a fifth of its time. They can be left out if this call shows that they only
    put constants before the arguments, in one list. Otherwise the result is None.
    """
    kind, calls = import_module("torch._inductor.output_code").CompiledFxGraph, []
    wrapped = kind.__call__

    def noted(graph: Any, inputs: list[Tensor]) -> Any:
        given = list(inputs)  # the call empties its list
        calls.append((graph.current_callable, given, outputs := wrapped(graph, inputs)))
        return outputs

    with patch.object(kind, "__call__", noted):
        results = program(*example)
    if len(calls) != 1:
        return None
    ((call, given, outputs),) = calls
    constants = given[: -len(example)]
    is_plain = list(map(id, (*given, *outputs))) == list(map(id, (*constants, *example, *results)))
    return (call, constants) if is_plain else None


def load_kernels(library: Path) -> ModuleType:
    """A library that Inductor has built for the CPU, which finds tensors' data through this variable."""
    address = torch._C._dynamo.guards._torchinductor_pyobject_tensor_data_ptr  # type: ignore[attr-defined]
    os.environ["_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR"] = str(address)
    loader = ExtensionFileLoader(f"{library.parent.name}.kernel", str(library))
    return loader.create_module(ModuleSpec(loader.name, loader, origin=loader.path))
