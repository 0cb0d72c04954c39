"""Every private name of torch that the package uses. Try these first when raising the upper bound on its version."""

from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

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


def was_written(tensor: Tensor) -> bool:
    return bool(tensor._version)


def parent_started_cuda() -> bool:
    return torch.cuda._is_in_bad_fork()


def onednn_linear(x: Tensor, weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


def import_inductor() -> None:
    import_module("torch._inductor.compile_fx")


def inductor_compile(graph: fx.GraphModule, example: Sequence[Tensor], settings: dict[str, Any]) -> Callable[..., Any]:
    """torch.compile would check guards at every call, and torch._inductor.compile would bypass the cache."""
    return torch._inductor.standalone_compile(
        graph, list(example), dynamic_shapes="from_example_inputs", options={"config_patches": settings}
    )


def first_call(program: Callable[..., Any], example: Sequence[Tensor]) -> Callable[..., Any]:
    """Call a compiled program, which builds its kernels, and return a quicker way to call it again.

    Inductor's wrappers cost a small step a fifth of its time. They are left out if this call shows that they only put
    constants before the arguments.
    """
    kind, calls = import_module("torch._inductor.output_code").CompiledFxGraph, []
    wrapped = kind.__call__

    def noted(graph: Any, inputs: list[Tensor]) -> Any:
        given = list(inputs)  # the call empties its list
        calls.append((graph.current_callable, given, outputs := wrapped(graph, inputs)))
        return outputs

    kind.__call__ = noted
    try:
        results = program(*example)
    finally:
        kind.__call__ = wrapped
    if len(calls) != 1:
        return program
    ((kernels, given, outputs),) = calls
    constants = given[: -len(example)]
    if list(map(id, (*given, *outputs))) != list(map(id, (*constants, *example, *results))):
        return program
    return lambda *tensors: kernels([*constants, *tensors])


def inductor_caches() -> tuple[Path, Path]:
    """Where Inductor keeps its kernels, and where it keeps precompiled headers."""
    folders = import_module("torch._inductor.runtime.cache_dir_utils")
    return Path(folders.cache_dir()), Path(folders.default_cache_dir())
