"""A model's tensors as one flat vector: trainable parameters first, then everything else."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from uqjobs.errors import InputError, suggest

# Posterior widths and covariances, noise levels, and BatchEnsemble's factors, which lie around one.
_SCALES = re.compile(r"(_rho|diag|_lowrank|^r|^s)$")


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())


def attributes_of(model: nn.Module) -> dict[str, Any]:
    """The type of each module, and the value of each plain attribute or else its type."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.tobytes()
        if isinstance(value, list | tuple):
            return [item.tolist() if isinstance(item, Tensor) else plain(item) for item in value]
        return value if isinstance(value, int | float | str | np.number) else type(value)

    attributes = {}
    for path, module in model.named_modules():
        attributes[path] = type(module).__qualname__
        for name, value in vars(module).items():
            if name not in ("training", "_flat_weights"):  # the latter repeats a recurrent layer's parameters
                attributes[f"{path}.{name}".lstrip(".")] = plain(value)
    return attributes


def undecayed(model: nn.Module) -> set[str]:
    """The parameters for which zero is no natural value: those in a module's `no_decay`, and probly's scales."""
    spared = set()
    for path, module in model.named_modules():
        named = getattr(module, "no_decay", ())
        if any(kind.__module__.startswith("probly.") for kind in type(module).__mro__):
            spared |= {id(value) for name, value in module.named_parameters(recurse=False) if _SCALES.search(name)}
        for name in [named] if isinstance(named, str) else named:
            if name not in (parameters := dict(module.named_parameters())):
                raise InputError(
                    f"`{path}{'.' * bool(path)}no_decay` names no parameter: {name!r}. {suggest(name, parameters)}"
                )
            spared.add(id(parameters[name]))
    return {name for name, value in model.named_parameters() if id(value) in spared}


def adopt_tensors(model: nn.Module) -> nn.Module:
    """Register plain tensor attributes as buffers, or every run of a pack would use the first one's."""
    for module in model.modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, Tensor):
                delattr(module, name)
                module.register_buffer(name, value.detach())
    return model


@dataclass(frozen=True)
class Slots:
    """Where each tensor lies in a vector."""

    shapes: dict[str, torch.Size]
    types: dict[str, torch.dtype]

    @classmethod
    def of(cls, tensors: dict[str, Tensor]) -> Self:
        return cls({name: t.shape for name, t in tensors.items()}, {name: t.dtype for name, t in tensors.items()})

    @cached_property
    def sizes(self) -> list[int]:
        return [shape.numel() for shape in self.shapes.values()]

    @cached_property
    def size(self) -> int:
        return sum(self.sizes)

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        """Name the parts of `(..., size)`, which may be followed by padding."""
        *pieces, _ = vector.split([*self.sizes, vector.shape[-1] - self.size], -1)
        return {
            name: piece.reshape(vector.shape[:-1] + shape).to(self.types[name])
            for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }

    def join(self, tensors: dict[str, Tensor], padded_to: int = 0) -> Tensor:
        for name, shape in self.shapes.items():
            if name not in tensors or tensors[name].shape != shape:
                raise InputError(f"The model's '{name}' must have the same shape for every seed and at every step.")
        pieces = [tensors[name].reshape(-1).to(torch.get_default_dtype()) for name in self.shapes]
        if padded_to > self.size:
            pieces.append(torch.zeros(padded_to - self.size, device=pieces[0].device))
        return torch.cat(pieces)

    def join_each(self, tensors: Mapping[str, Sequence[Tensor]], padded_to: int) -> tuple[Tensor, ...]:
        """Several vectors, from each name's part of every one."""
        vectors = zip(*tensors.values(), strict=True)
        return tuple(self.join(dict(zip(tensors, parts, strict=True)), padded_to) for parts in vectors)
