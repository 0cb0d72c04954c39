"""Initial weights: those of the model that `method.build` makes once the generators are seeded with its key."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from uqjobs.engine.weights import Slots, adopt_tensors, tensors_of
from uqjobs.methods.base import Method
from uqjobs.methods.network import Network

WORTH_REPLAYING = 8  # networks


def build(method: Method, network: Network, key: int) -> nn.Module:
    with seeded(key):
        return adopt_tensors(method.build(network))


def initial_weights(method: Method, network: Network, slots: Slots, keys: Sequence[int], *, own_code: bool) -> Tensor:
    """`(keys, slots.size)`."""

    def built(key: int) -> Tensor:
        return slots.join(tensors_of(build(method, network, key))).detach()

    # Building with probly takes longer than training a small network does, so repeat only its random draws. The
    # user's code could make those depend on the seed in ways that two samples do not show.
    if len(keys) >= WORTH_REPLAYING and not own_code:
        replay = _replayer(built, slots, keys[0])
        if torch.equal(replay(keys[1:2])[0], built(keys[1])):
            return replay(keys)
    return torch.stack([built(key) for key in keys])


def _replayer(built: Callable[[int], Tensor], slots: Slots, key: int) -> Callable[[Sequence[int]], Tensor]:
    with _Draws() as draws:
        weights = built(key)
    pieces = weights.split(slots.sizes)
    calls = []
    for operator, arguments, drawn in draws.calls:
        # A draw that no tensor kept still moves the generator on.
        target = next((piece for piece in pieces if torch.equal(piece, drawn)), drawn)
        calls.append((getattr(target, operator), arguments))

    def replay(keys: Sequence[int]) -> Tensor:
        result = torch.empty(len(keys), slots.size)
        with torch.random.fork_rng(devices=[]):
            for row, key in zip(result, keys, strict=True):
                torch.default_generator.manual_seed(key)
                for call, arguments in calls:
                    call(*arguments)
                row.copy_(weights)
        return result

    return replay


class _Draws(TorchDispatchMode):
    """Notes each in-place random fill, and what it drew."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[str, tuple[Any, ...], Tensor]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in (torch.ops.aten.uniform_.default, torch.ops.aten.normal_.default):
            self.calls.append((func.overloadpacket.__name__, args[1:], result.detach().flatten().clone()))
        return result


@contextmanager
def seeded(key: int) -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(key)
        random.seed(key)
        np.random.seed(key % 2**32)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
