"""A method's model and prediction, as pure functions of one network's flat vectors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from uqjobs.data.problem import Problem
from uqjobs.errors import InputError
from uqjobs.methods.base import Method
from uqjobs.methods.format1 import Format1
from uqjobs.own_code import place_of_result
from uqjobs.scoring.prediction import fields_of, predictive_of
from uqjobs.scoring.predictive import Predictive
from uqjobs.stacking.noise import CannotShare, KeyedNoise, SharedNoise
from uqjobs.stacking.torch_internals import RunningNorm
from uqjobs.sweep.training import TrainSettings
from uqjobs.training.weights import Slots, tensors_of

SCALARS = ("weight_decay", "clip_norm", "train_rows", "noise_var")  # then the method's `per_run` fields
SHARED_BY_PASSES = 0, 1, 2, 4  # all the arguments of `FlatModel.predict` but the key


def scalars_of(train: TrainSettings, method: Method, problem: Problem) -> list[float]:
    """In the order of `SCALARS`."""
    per_run = (getattr(method, name) for name in method.per_run)
    return [train.weight_decay, train.clip_norm or 0.0, len(problem.train.y), problem.standard_noise_var, *per_run]


class FlatModel:
    """`model` lends its structure only: every tensor is replaced by the arguments'."""

    def __init__(self, method: Method, model: nn.Module, features: int) -> None:
        self.method, self.model, self.features = method, model, features
        tensors = tensors_of(model)
        trained = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}
        if not trained:
            raise InputError("The model has no trainable parameters.")
        self.trained = Slots.of(trained)
        self.fixed = Slots.of({name: tensor for name, tensor in tensors.items() if name not in trained})
        self.slots = Slots.of(trained | tensors)
        self.fields: tuple[str, ...] = ()  # of Prediction, in the order that `predict` stacks them
        self.shape = torch.Size()  # of each at one row: `(members, values)`
        self._draws: dict[int, list[tuple[int, ...]]] = {}  # the shapes that `predict` draws for so many rows

    def predict(self, parameters: Tensor, buffers: Tensor, scalars: Tensor, key: Tensor, x: Tensor) -> tuple[Tensor]:
        """One pass over flat inputs: what `one_pass` gives, flat. All rows get the same noise."""
        x, one_pass = x.view(-1, self.features), partial(self.one_pass, parameters, buffers, scalars)
        if self.method.draws is None or isinstance(self.method, Format1):
            return (one_pass(KeyedNoise(key), x).view(-1),)
        other_rows = 3 if len(x) == 2 else 2
        if other_rows not in self._draws:
            one_pass(noise := KeyedNoise(key), x[:1].repeat(other_rows, 1))
            self._draws[other_rows] = noise.shapes
        with suppress(CannotShare):
            return (one_pass(SharedNoise(key, len(x), self._draws[other_rows], other_rows), x).view(-1),)

        def alone(row: Tensor) -> Tensor:
            return one_pass(KeyedNoise(key), row[None]).view(-1)

        try:
            return (torch.vmap(alone, out_dims=1)(x).reshape(-1),)
        except RuntimeError:  # vmap cannot follow code that branches on values
            return (torch.stack([alone(row) for row in x], 1).view(-1),)

    def one_pass(self, parameters: Tensor, buffers: Tensor, scalars: Tensor, noise: KeyedNoise, x: Tensor) -> Tensor:
        """`(fields, members, values, rows)`, with the members that share this network."""
        method, _ = self.read(scalars)
        tensors = self.trained.split(parameters) | {name: v.clone() for name, v in self.fixed.split(buffers).items()}
        self.model.train(method.draws is not None)
        # Hooks rather than eval(), which a method that calls `model.train()` to sample would undo.
        norms = [layer for layer in self.model.modules() if isinstance(layer, RunningNorm)]
        hooks = [layer.register_forward_pre_hook(lambda layer, _: layer.eval() and None) for layer in norms]
        try:
            with torch.no_grad():
                prediction, _ = self.call(lambda model: method.predict(model, x), tensors, noise)
        finally:
            for hook in hooks:
                hook.remove()
        with self._naming_the_line():
            fields = fields_of(prediction, len(x), like=x)
        stacked = torch.stack(list(fields.values()))
        self.fields, self.shape = tuple(fields), stacked.shape[1:3]
        return stacked

    def predictive(self, fields: Tensor) -> Predictive:
        """From `(fields, members, passes, values, *points)`."""
        trusted = type(self.method).__module__.startswith("uqjobs.") or isinstance(self.method, Format1)
        with self._naming_the_line():
            return predictive_of(dict(zip(self.fields, fields, strict=True)), trusted=trusted)

    @contextmanager
    def _naming_the_line(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{str(error).removesuffix('.')}{place_of_result(self.method.predict)}.") from None

    def read(self, scalars: Tensor) -> tuple[Method, tuple[Tensor, ...]]:
        values = scalars.unbind()
        per_run = dict(zip(self.method.per_run, values[len(SCALARS) :], strict=True))
        return self.method.model_copy(update=per_run), values[: len(SCALARS)]

    def call(
        self, function: Callable[[nn.Module], Any], tensors: dict[str, Tensor], noise: KeyedNoise
    ) -> tuple[Any, dict[str, Tensor]]:
        """Call `function` on the model as it would be with `tensors`. Also returns its tensors afterwards."""

        def with_noise() -> tuple[Any, dict[str, Tensor]]:
            with noise:
                return function(self.model), tensors_of(self.model)

        return functional_call(_Owner(self.model), {f"model.{name}": v for name, v in tensors.items()}, with_noise)


class _Owner(nn.Module):
    """Lets `functional_call` swap a model's tensors for the length of any function, not only of its `forward`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, function: Callable[[], Any]) -> Any:
        return function()
