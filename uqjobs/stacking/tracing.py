"""Record the tensor operations of a function as a graph.

`make_fx` does this too, but it imports the compiler and annotates every node, which costs a small sweep several
seconds that an eager run never earns back.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from uqjobs.stacking.torch_internals import OperatorMode, tree_map_only

aten = torch.ops.aten

Program = Callable[..., Sequence[Tensor]]
Rewrites = Mapping[Any, Callable[..., Any]]

NEW_STRIDES = "new_strides"  # in a copy's `meta`: whether it is laid out otherwise than its source


class DependsOnValues(Exception):
    """The function's control flow or shapes follow from the values in its tensors, so no one graph describes it."""


def trace(function: Program, example: Sequence[Tensor], rewrites: Rewrites | None = None) -> fx.GraphModule:
    """`rewrites` replaces operators by functions of the same arguments, which may return NotImplemented."""
    recorder = _Recorder(rewrites or {})
    example = [tensor.clone() for tensor in example]  # one object given twice would be one input
    for index, tensor in enumerate(example):
        recorder.bind(tensor, recorder.graph.placeholder(f"input{index}"))
    with recorder:
        outputs = function(*example)
    recorder.graph.output(tuple(map(recorder.node_of, outputs)))
    recorder.graph.eliminate_dead_code()
    return fx.GraphModule(recorder.constants, recorder.graph)


def simplify(module: fx.GraphModule) -> fx.GraphModule:
    """Drop copies and repeated work from a graph that mutates nothing before its end."""
    first: dict[str, fx.Node] = {}
    for node in list(module.graph.nodes):
        if node.op != "call_function":
            continue
        if node.target in (aten.detach.default, aten.alias.default, aten.lift_fresh.default) or (
            node.target is aten.clone.default
            and not node.kwargs
            and not (node.meta[NEW_STRIDES] and _is_reshaped(node))
        ):
            same = node.args[0]
        else:
            same = first.setdefault(repr((node.target, node.args, node.kwargs)), node)
        if same is not node:
            node.replace_all_uses_with(same)
            module.graph.erase_node(node)
    module.graph.eliminate_dead_code()
    module.recompile()
    return module


def _is_reshaped(node: fx.Node) -> bool:
    """Whether it, or a part of it, is viewed in a way that depends on its strides."""
    return any(
        user.target in (aten.view.default, aten._unsafe_view.default, aten.as_strided.default)
        or ((is_view(user) or user.target is aten.clone.default) and _is_reshaped(user))
        for user in node.users
    )


def is_view(node: fx.Node) -> bool:
    return getattr(node.target, "is_view", False) or node.target in (operator.getitem, aten._unsafe_view.default)


def move_to(module: fx.GraphModule, device: torch.device) -> fx.GraphModule:
    """Put a CPU graph's constants, and the tensors that it makes, on a device."""
    if device.type == "cpu":
        return module
    for node in module.graph.nodes:
        if node.op == "get_attr":
            setattr(module, node.target, getattr(module, node.target).to(device))
        elif node.target is aten._to_copy.default and not isinstance(node.args[0], fx.Node):  # a Python number
            node.target, node.kwargs = aten.scalar_tensor.default, {"dtype": node.kwargs["dtype"], "device": device}
        else:
            node.args, node.kwargs = tree_map_only(torch.device, lambda _: device, (node.args, node.kwargs))
    module.recompile()
    return module


class _Recorder(OperatorMode):
    def __init__(self, rewrites: Rewrites) -> None:
        super().__init__()
        self.rewrites = rewrites
        self.graph = fx.Graph()
        self.constants: dict[str, Tensor] = {}
        self.nodes: dict[int, tuple[fx.Node, Tensor]] = {}  # holding the tensor keeps its id from being reused

    def bind(self, value: Any, node: fx.Node) -> None:
        if isinstance(value, Tensor):
            self.nodes[id(value)] = node, value
        elif isinstance(value, list | tuple):
            for index, item in enumerate(value):
                self.bind(item, self.graph.call_function(operator.getitem, (node, index)))

    def node_of(self, tensor: Tensor) -> fx.Node:
        if id(tensor) not in self.nodes:
            name = f"constant{len(self.constants)}"
            self.constants[name] = tensor
            self.bind(tensor, self.graph.get_attr(name))
        return self.nodes[id(tensor)][0]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in self.rewrites:
            with self:
                if (result := self.rewrites[func](*args, **kwargs)) is not NotImplemented:
                    return result
        if depends_on_values(func, args):
            raise DependsOnValues(f"it branches on a tensor's values, or a shape depends on them ({func})")
        if func is aten.lift_fresh.default:
            func = aten.lift_fresh_copy.default  # or a later in-place operation would change the constant
        node = self.graph.call_function(func, *tree_map_only(Tensor, self.node_of, (args, kwargs)))
        result = func(*args, **kwargs)
        if func is aten.clone.default:
            node.meta[NEW_STRIDES] = result.stride() != args[0].stride() and not args[0].is_contiguous()
        self.bind(result, node)
        return result


def depends_on_values(func: Any, args: Any) -> bool:
    if func in (aten.index.Tensor, aten.index_put.default, aten.index_put_.default):
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags
