"""Initial weights: those of the model that `method.build` makes once the generators are seeded with its key."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from uqjobs.methods.base import Method
from uqjobs.methods.networks.base import Network
from uqjobs.stacking.torch_internals import OperatorMode, in_place_call, tree_leaves
from uqjobs.stacking.tracing import depends_on_values
from uqjobs.training.weights import Slots, adopt_tensors, tensors_of

aten = torch.ops.aten

WORTH_REPLAYING = 8  # networks


def build(method: Method, network: Network, key: int) -> nn.Module:
    with seeded(key):
        return adopt_tensors(method.build(network))


def initial_weights(method: Method, network: Network, slots: Slots, keys: Sequence[int]) -> Tensor:
    """`(keys, slots.size)`."""

    def make() -> Tensor:
        return slots.join(tensors_of(adopt_tensors(method.build(network)))).detach()

    def built(key: int) -> Tensor:
        with seeded(key):
            return make()

    # Building with probly takes longer than training a small network does, so repeat only its tensor operations.
    if len(keys) >= WORTH_REPLAYING and (replay := _replayer(make, keys[0])):
        weights = replay(keys)
        if all(torch.equal(weights[index], built(keys[index])) for index in (1, -1)):
            return weights
    return torch.stack([built(key) for key in keys])


def _replayer(make: Callable[[], Tensor], key: int) -> Callable[[Sequence[int]], Tensor] | None:
    """None if the seed can reach the weights in any other way than through operations on torch's draws."""
    with seeded(key):
        others = _other_generators()
        with _Reads() as reads, _Operations() as operations:
            weights = make()
        drawn = operations.drawn()
        if others != _other_generators() or not drawn.isdisjoint(_memory(reads.tensors + operations.read)):
            return None
    calls = operations.repeats(drawn, weights)

    def replay(keys: Sequence[int]) -> Tensor:
        result = torch.empty(len(keys), len(weights))
        with torch.random.fork_rng(devices=[]), torch.inference_mode():
            for row, key in zip(result, keys, strict=True):
                torch.default_generator.manual_seed(key)
                for call in calls:
                    call()
                row.copy_(weights)
        return result

    return replay


class _Operation(NamedTuple):
    operator: Any
    args: Any
    kwargs: Any
    result: Any

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.operator.tags

    def repeat(self) -> None:
        """Run it again, leaving the new values where the old ones were."""
        for old, new in zip(
            tree_leaves(self.result), tree_leaves(self.operator(*self.args, **self.kwargs)), strict=True
        ):
            if isinstance(old, Tensor):
                old.copy_(new)


class _Operations(OperatorMode):
    """Notes each operation that computes something, and the tensors whose values steer the Python code."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[_Operation] = []
        self.read: list[Any] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is aten.lift_fresh.default:
            func = aten.lift_fresh_copy.default  # or a later in-place operation would change the constant
        result = func(*args, **(kwargs or {}))
        if depends_on_values(func, args):
            self.read.append(args)
        elif not func.is_view and not func.name().startswith("aten::empty"):
            self.operations.append(_Operation(func, args, kwargs or {}, result))
        return result

    def drawn(self) -> set[int]:
        """The memory that holds random numbers, or anything computed from them."""
        drawn: set[int] = set()
        for each in self.operations:
            if each.is_random or not drawn.isdisjoint(_memory((each.args, each.kwargs))):
                drawn |= _memory(each.result)
        return drawn

    def repeats(self, drawn: set[int], wanted: Tensor) -> list[Callable[[], object]]:
        """What has to run again for `wanted` to follow another seed. A draw that is not kept still moves it on."""
        needed, calls = _memory(wanted), list[Callable[[], object]]()
        for each in reversed(self.operations):
            if each.is_random or _memory(each.result) & needed & drawn:
                needed |= _memory((each.args, each.kwargs))
                if in_place := in_place_call(each.operator):
                    calls.append(partial(in_place, *each.args, **each.kwargs))
                elif each.operator is aten.clone.default:
                    calls.append(partial(each.result.copy_, each.args[0]))
                elif each.operator is aten.cat.default:
                    calls.append(partial(torch.cat, *each.args, out=each.result))
                else:
                    calls.append(each.repeat)
        return calls[::-1]


class _Reads(TorchFunctionMode):
    """Notes the tensors whose values leave torch without any operator being called."""

    def __init__(self) -> None:
        super().__init__()
        self.tensors: list[Any] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__):
            self.tensors.append(args[0])
        return func(*args, **(kwargs or {}))


def _memory(values: Any) -> set[int]:
    return {leaf.untyped_storage().data_ptr() for leaf in tree_leaves(values) if isinstance(leaf, Tensor)}


def _other_generators() -> object:
    return random.getstate(), repr(np.random.get_state(legacy=False))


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
