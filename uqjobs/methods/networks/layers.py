"""What a network's weight layers are and how it uses them, found from one forward pass of a copy.

A weight layer is a module with a matrix of its own, such as a Linear, a convolution, an LSTM or an attention layer.
"""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear
from torch.nn.utils.parametrize import ParametrizationList, is_parametrized, type_before_parametrizations
from torch.overrides import TorchFunctionMode

from uqjobs.errors import InputError
from uqjobs.methods.networks.embedding import Embedding
from uqjobs.stacking.torch_internals import RunningNorm, tree_leaves

# They scale or encode what the weight layers read, and no method makes them or their parts random.
LEFT_ALONE = (RunningNorm, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, Embedding)
# The last is attention's output projection, which is never called.
_HOLDERS = (ParametrizationList, nn.ParameterList, nn.ParameterDict, NonDynamicallyQuantizableLinear)


@dataclass(frozen=True)
class Layer:
    name: str
    kind: type[nn.Module]
    peculiarity: str | None  # what a new layer in its place would lose, as in "it is frozen"
    frozen: bool
    computes_weight: bool  # from other parameters, as weight normalisation does
    called: bool  # otherwise other code reads its weights
    hidden: bool  # whether what it reads has always passed through another weight layer
    reads_rows: bool  # whether it reads (rows, features), with no further axis
    gives_output: bool  # whether the network returns its result as it is

    def is_plain(self, kind: type[nn.Module]) -> bool:
        """Whether probly's counterpart of `kind` can take its place."""
        return self.kind is kind and self.peculiarity is None

    def refuse(self, method: str, reason: str, remedy: str = "Change the layer, or leave this method out.") -> NoReturn:
        raise InputError(f"{method} cannot take the layer '{self.name}' ({self.kind.__name__}): {reason}. {remedy}")


@dataclass(frozen=True)
class Survey:
    layers: tuple[Layer, ...]  # those that the network uses
    output: Any
    lazy: bool  # whether the first call adds to the network, as it does to an nn.LazyLinear


def survey(original: nn.Module, x: Tensor) -> Survey:
    net = copy_of(original)
    before = _structure(net)
    probe(net, x)
    lazy = _structure(net) != before
    spared = {part for module in net.modules() if isinstance(module, LEFT_ALONE) for part in module.modules()}
    layers = {name: module for name, module in net.named_modules() if module not in spared and _is_weight_layer(module)}
    peculiar = {name: peculiarity_of(module) for name, module in layers.items()}
    frozen = {name for name, module in layers.items() if not any(p.requires_grad for p in own_parameters(module))}
    # Only matrices ask for a gradient now, so an input that asks for one has passed through a weight layer.
    net.requires_grad_(False)
    for module in layers.values():
        for parameter in own_parameters(module):
            parameter.requires_grad_(parameter.dim() > 1)
    with torch.enable_grad(), _Calls(layers) as calls:
        output = probe(net, x)
    found = []
    for name, module in layers.items():
        inputs = calls.inputs[module]
        read_elsewhere = any(id(parameter) in calls.outside_reads for parameter in own_parameters(module))
        if inputs or read_elsewhere:
            layer = Layer(
                name,
                type_before_parametrizations(module),
                peculiar[name] or ("other code uses its weights" if read_elsewhere else None),
                frozen=name in frozen,
                computes_weight=_computes_weight(module),
                called=bool(inputs),
                hidden=bool(inputs) and all(hidden for hidden, _ in inputs),
                reads_rows=all(axes == 2 for _, axes in inputs),
                gives_output=len(inputs) == 1 and calls.results[module] is output,
            )
            found.append(layer)
    return Survey(tuple(found), output.detach() if isinstance(output, Tensor) else output, lazy)


def probe(net: nn.Module, x: Tensor) -> Any:
    """One call that changes neither the network's statistics nor the generator."""
    with torch.random.fork_rng(devices=[]):
        output = net.eval()(x)
    net.train()
    return output


def copy_of(net: nn.Module) -> nn.Module:
    """torch refuses to copy a computed tensor, such as the weight that `weight_norm` keeps."""
    tensors = (value for module in net.modules() for value in vars(module).values() if isinstance(value, Tensor))
    return deepcopy(net, {id(tensor): tensor.detach().clone() for tensor in tensors if not tensor.is_leaf})


def own_parameters(module: nn.Module) -> list[nn.Parameter]:
    """Those that the module itself computes with, some of which torch keeps in its children."""
    holders: list[nn.Module] = [child for child in module.children() if isinstance(child, _HOLDERS)]
    if is_parametrized(module):
        holders.append(module.get_submodule("parametrizations"))
    return [*module.parameters(recurse=False), *(value for holder in holders for value in holder.parameters())]


def peculiarity_of(module: nn.Module) -> str | None:
    """What probly would lose if it put a new layer, or a new nn.Sequential, in the module's place."""
    stock = next((kind for kind in (nn.Linear, nn.Conv2d, nn.Sequential) if isinstance(module, kind)), type(module))
    if _computes_weight(module):
        return "its weights are parametrised"
    if not all(parameter.requires_grad for parameter in module.parameters(recurse=False)):
        return "it has frozen weights"
    if type(module).forward is not stock.forward:
        return "it has a `forward` of its own"
    if module._forward_pre_hooks or module._forward_hooks:
        return "it has hooks"
    if isinstance(module, nn.Conv2d) and module.padding_mode != "zeros":
        return f"it has {module.padding_mode} padding"
    return None


def _computes_weight(module: nn.Module) -> bool:
    # The older `weight_norm`, `spectral_norm` and pruning leave `weight` as a plain attribute, which a hook renews.
    return is_parametrized(module) or (bool(module._forward_pre_hooks) and "weight" in vars(module))


def _is_weight_layer(module: nn.Module) -> bool:
    return not isinstance(module, _HOLDERS) and any(value.dim() > 1 for value in own_parameters(module))


def _structure(net: nn.Module) -> list[dict[str, type]]:
    attributes = (vars(module) | module._parameters | module._buffers for module in net.modules())
    return [{name: type(value) for name, value in each.items()} for each in attributes]


class _Calls(TorchFunctionMode):
    """Notes what each layer is given and returns, and which parameters are computed with outside their layer."""

    def __init__(self, layers: dict[str, nn.Module]) -> None:
        super().__init__()
        self.inputs: dict[nn.Module, list[tuple[bool, int]]] = {module: [] for module in layers.values()}
        self.results: dict[nn.Module, Any] = {}
        self.outside_reads: set[int] = set()
        self._running: list[set[int]] = []
        self._past_no_grad = False  # a frozen backbone is often run so, which hides it from `requires_grad`
        self._owners = Counter(id(parameter) for module in layers.values() for parameter in own_parameters(module))
        for module in layers.values():
            module.register_forward_pre_hook(self._enter, prepend=True, with_kwargs=True)
            module.register_forward_hook(self._leave)

    def _enter(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        x = next((value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)), torch.empty(0))
        self.inputs[module].append((x.is_floating_point() and (x.requires_grad or self._past_no_grad), x.dim()))
        self._running.append({id(value) for value in own_parameters(module) if self._owners[id(value)] == 1})

    def _leave(self, module: nn.Module, _: Any, result: Any) -> None:
        self._running.pop()
        self.results[module] = result
        self._past_no_grad |= not torch.is_grad_enabled()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(isinstance(value, Tensor) for value in tree_leaves(result)):  # reading a shape or a device is no use
            read = {id(value) for value in tree_leaves((args, kwargs))} & self._owners.keys()
            self.outside_reads.update(read.difference(*self._running))
        return result
