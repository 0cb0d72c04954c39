"""Random numbers that follow from a run's seed, and not from a generator's state.

A network's key comes from its seed, split and member; a step's 64-bit key from that, the phase and the step; and
each random number from the step's key and its position among all the numbers that the step draws.
"""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from uqjobs.stacking.sequence_layers import SEQUENCE_LAYERS
from uqjobs.stacking.torch_internals import outside_operator_modes

SUPPORTED = (
    "rand, randn, their _like forms, normal, bernoulli, uniform_, normal_, bernoulli_, dropout and dropout1d/2d/3d"
)


class Phase(IntEnum):
    TRAIN = 1
    REFIT = 2
    SHUFFLE_TRAIN = 3
    SHUFFLE_REFIT = 4
    PREDICT = 5
    LOSS_CURVE = 6
    COLLECT = 7
    AFTER_TRAINING = 8


def network_key(seed: int, split: int, member: int) -> int:
    return int.from_bytes(blake2b(f"{seed}/{split}/{member}".encode(), digest_size=8).digest(), signed=True)


def step_keys(network_keys: Tensor, phase: Phase, steps: range) -> Tensor:
    """`(steps, networks, 2)` int32: an offset and an odd multiplier."""
    counters, networks = torch.arange(steps.start, steps.stop, device=network_keys.device), network_keys
    # These are many operations on few numbers, which numpy starts five times as fast.
    arrays = (counters.numpy(), networks.numpy()) if networks.is_cpu else (counters, networks)
    keys = _splitmix(_splitmix(arrays[0] + (int(phase) << 48))[:, None] ^ arrays[1]) | 1 << 32
    return torch.as_tensor(keys)[..., None].view(torch.int32)


def random_bits(key: Tensor, first: int, shape: Sequence[int]) -> Tensor:
    """Numbers `first` onwards of the streams `key`, `(..., 2)`: int32 `(..., *shape)`, whose high bits are best."""
    counters = _scrambled_counters(first, tuple(shape), key.device)
    offset, multiplier = (half.view(half.shape + (1,) * len(shape)) for half in key.unbind(-1))
    bits = (counters + offset) * multiplier
    return (bits ^ (bits >> 15)) * 0x2C1B3C6D


class KeyedNoise(TorchFunctionMode):
    """Answers torch's random functions from `key`, one row of `step_keys`."""

    def __init__(self, key: Tensor) -> None:
        super().__init__()
        self.key = key
        self.drawn = 0
        self.shapes: list[tuple[int, ...]] = []  # of each draw so far

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _ANSWERS:
            return _ANSWERS[func](self, *args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))

    def bits(self, shape: Sequence[int]) -> Tensor:
        self.shapes.append(tuple(shape))
        first, self.drawn = self.drawn, self.drawn + math.prod(shape)
        return random_bits(self.key, first, shape)

    def uniform(self, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
        """On [0, 1), with 24 bits whatever the type."""
        return (self.bits(shape) >> 8).to(dtype or torch.get_default_dtype()) * 2.0**-24 + 0.5

    def normal(self, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
        centred = ((self.bits(shape) >> 7) | 1).to(dtype or torch.get_default_dtype()) * 2.0**-24
        return centred.erfinv() * math.sqrt(2)

    def bernoulli(self, like: Tensor, p: Tensor | float | None = None) -> Tensor:
        return (
            self.uniform(like.shape, like.dtype if like.is_floating_point() else None) < (like if p is None else p)
        ).to(like.dtype)

    def dropout(self, x: Tensor, p: Tensor | float, training: bool, mask_shape: Sequence[int]) -> Tensor:
        if not training:
            return x
        rate = torch.as_tensor(p, dtype=x.dtype, device=x.device)
        # Comparing integers spares converting every draw to a float.
        kept = self.bits(mask_shape) >= (rate * 2**24 - 2**23).clamp(max=2**23 - 1).to(torch.int32) * 256
        return x * (kept.to(x.dtype) * torch.where(rate < 1, 1 / (1 - rate), 0))


class CannotShare(Exception):
    """A draw's shape does not show which of its numbers belong to which row."""


class SharedNoise(KeyedNoise):
    """Gives every row the same numbers, so that a pass is one function of a row's values.

    `other` holds the shapes that the same code drew for `other_rows` rows. An axis is the rows' if its length follows
    their number, which a layer's width cannot do.
    """

    def __init__(self, key: Tensor, rows: int, other: Sequence[tuple[int, ...]], other_rows: int) -> None:
        super().__init__(key)
        self.other, self.row_axis = other, (rows, other_rows)

    def bits(self, shape: Sequence[int]) -> Tensor:
        return super().bits(self.shared(shape))

    def shared(self, shape: Sequence[int]) -> Sequence[int]:
        index = len(self.shapes)
        if index >= len(self.other) or len(shape) != len(self.other[index]):
            raise CannotShare
        axes = list(zip(shape, self.other[index], strict=True))
        if [axis for axis in axes if axis[0] != axis[1]] not in ([], [self.row_axis]):
            raise CannotShare
        return [size if size == other else 1 for size, other in axes]

    def uniform(self, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
        return super().uniform(shape, dtype).expand(tuple(shape)).contiguous()

    def normal(self, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
        return super().normal(shape, dtype).expand(tuple(shape)).contiguous()


def _splitmix(x: Any) -> Any:
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1)):
        x = (x ^ ((x >> shift) & (2 ** (64 - shift) - 1))) * multiplier  # the mask makes the shift unsigned
    return x


@lru_cache(maxsize=32)
def _scrambled_counters(first: int, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """A bijection of the positions, so that no two draws of a step coincide. Made in numpy to be a traced constant."""
    x = np.arange(first, first + math.prod(shape), dtype=np.uint32)
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1)):
        x = (x ^ (x >> shift)) * np.uint32(multiplier)
    with outside_operator_modes(), torch.inference_mode(False):
        return torch.from_numpy(x.view(np.int32).reshape(shape)).to(device)


def _size(args: tuple[Any, ...], size: Sequence[int] | None) -> Sequence[int]:
    if size is not None:
        return size
    return args[0] if isinstance(args[0], Sequence) else args


def _normal(noise: KeyedNoise, mean: Any = 0.0, std: Any = 1.0, size: Any = None, **_: Any) -> Tensor:
    shape = size or torch.broadcast_shapes(*(value.shape for value in (mean, std) if isinstance(value, Tensor)))
    return (mean + std * noise.normal(shape)).detach()


def _channel_dropout(noise: KeyedNoise, x: Tensor, p: float = 0.5, training: bool = True, **_: Any) -> Tensor:
    channels = min(2, x.dim() - 1)
    return noise.dropout(x, p, training, (*x.shape[:channels], *[1] * (x.dim() - channels)))


def _dropout(noise: KeyedNoise, x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    dropped = noise.dropout(x, p, training, x.shape)
    return x.copy_(dropped) if inplace else dropped


_ANSWERS: dict[Any, Callable[..., Tensor]] = {
    torch.rand: lambda noise, *args, size=None, dtype=None, **_: noise.uniform(_size(args, size), dtype),
    torch.randn: lambda noise, *args, size=None, dtype=None, **_: noise.normal(_size(args, size), dtype),
    torch.rand_like: lambda noise, x, dtype=None, **_: noise.uniform(x.shape, dtype or x.dtype),
    torch.randn_like: lambda noise, x, dtype=None, **_: noise.normal(x.shape, dtype or x.dtype),
    torch.normal: _normal,
    torch.bernoulli: KeyedNoise.bernoulli,
    Tensor.bernoulli: KeyedNoise.bernoulli,
    Tensor.bernoulli_: lambda noise, x, p=0.5: x.copy_(noise.bernoulli(x, p)),
    Tensor.uniform_: lambda noise, x, low=0.0, to=1.0: x.copy_(low + (to - low) * noise.uniform(x.shape, x.dtype)),
    Tensor.normal_: lambda noise, x, mean=0.0, std=1.0: x.copy_(mean + std * noise.normal(x.shape, x.dtype)),
    F.dropout: _dropout,
    F.dropout1d: _channel_dropout,
    F.dropout2d: _channel_dropout,
    F.dropout3d: _channel_dropout,
    **SEQUENCE_LAYERS,
}
