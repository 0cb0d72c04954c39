"""One training step, and what happens between steps, as pure functions of one network's flat vectors.

In each, `rows` is a batch, flat, with the target as each row's last value.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from uqjobs.errors import InputError
from uqjobs.methods.base import Batch, Method, has_hook
from uqjobs.own_code import place_of_result
from uqjobs.stacking.noise import KeyedNoise
from uqjobs.stacking.torch_internals import was_written
from uqjobs.sweep.training import TrainSettings
from uqjobs.training.flat_model import SCALARS, FlatModel
from uqjobs.training.optimizers import OPTIMIZERS, Adam, Clock
from uqjobs.training.weights import attributes_of, tensors_of, undecayed

Tensors = dict[str, Tensor]

SHARED_BY_STEPS = (-4,)  # the scalars, among the arguments of a `Step`


class Step:
    """Of `train`, it reads only what `step_shape` tells apart."""

    def __init__(self, flat: FlatModel, train: TrainSettings, *, known_noise: bool) -> None:
        self.flat, self.known_noise = flat, known_noise
        self.clips, self.averages = train.clip_norm is not None, train.averages
        self.own_rule = has_hook(flat.method, "update_parameters")  # which gets Adam's two moments and its weight decay
        optimizer = Adam if self.own_rule else OPTIMIZERS[train.optimizer]
        self.optimizer = optimizer(flat.trained, undecayed(flat.model), train.beta)
        self.moments = optimizer.moments + self.averages  # the average of the parameters comes last
        self.reads = (*(("lr", "step") if self.own_rule else optimizer.reads), "progress", *["share"] * self.averages)

    def __call__(self, parameters: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        """Takes the parameters, each moment, the buffers, the scalars, the clock, the key and the rows.

        Returns the new parameters and moments, and the buffers if they changed.
        """
        *moments, buffers, scalars, ticks, key, rows = others
        flat, clock = self.flat, dict(zip(self.reads, ticks.unbind(), strict=True))
        method, (weight_decay, clip_norm, *_) = flat.read(scalars)
        batch, noise = self.batch(scalars, clock["progress"], rows), KeyedNoise(key)
        before = _copies(flat.fixed.split(buffers))
        loss, leaves, after = self._loss(method, parameters, before, batch, noise)
        gradient = flat.trained.join(_gradients(loss, leaves), len(parameters))
        if self.clips:
            gradient = gradient * (clip_norm / (gradient.square().sum().sqrt() + 1e-6)).clamp(max=1)
        moments, average = moments[: self.optimizer.moments], moments[-1]
        if self.own_rule:
            vectors = parameters, self.optimizer.with_l2(gradient, parameters, weight_decay), *moments
            updated, after = self._own_update(method, vectors, after, batch, clock, noise)
        else:
            updated = self.optimizer.update(parameters, gradient, moments, weight_decay, clock)
        if self.averages:
            updated = *updated, torch.lerp(average, updated[0], clock["share"])
        if all(after[name] is buffer and not was_written(buffer) for name, buffer in before.items()):
            return updated
        return *updated, flat.fixed.join(after, len(buffers)).detach()

    def loss(
        self, parameters: Tensor, buffers: Tensor, scalars: Tensor, progress: Tensor, key: Tensor, rows: Tensor
    ) -> tuple[Tensor]:
        """The loss alone. A step does not compute its value, which the gradient seldom needs."""
        loss, _ = self._plain_loss(parameters, buffers, scalars, progress[0], key, rows)
        return (loss.detach().to(parameters.dtype).view(1),)

    def loss_and_gradients(self, parameters: Tensor, *others: Tensor) -> tuple[Tensor, Tensors]:
        """Those of the step with these arguments."""
        *_, buffers, scalars, ticks, key, rows = others
        loss, leaves = self._plain_loss(parameters, buffers, scalars, ticks[self.reads.index("progress")], key, rows)
        return loss, _gradients(loss, leaves)

    def collect(self, parameters: Tensor, buffers: Tensor, scalars: Tensor, key: Tensor) -> tuple[Tensor]:
        """All the weights after `collect_state`, as one vector."""
        flat, (method, _) = self.flat, self.flat.read(scalars)
        tensors = _trainable_copies(flat.trained.split(parameters)) | _copies(flat.fixed.split(buffers))
        flat.model.train()
        return (flat.slots.join(self._in_place(method.collect_state, tensors, KeyedNoise(key))).detach(),)

    def batch(self, scalars: Tensor, progress: Tensor, rows: Tensor) -> Batch:
        table, named = rows.view(-1, self.flat.features + 1), dict(zip(SCALARS, scalars.unbind(), strict=False))
        noise_var = named["noise_var"] if self.known_noise else None
        return Batch(table[:, :-1], table[:, -1], named["train_rows"], progress, noise_var)

    def _plain_loss(
        self, parameters: Tensor, buffers: Tensor, scalars: Tensor, progress: Tensor, key: Tensor, rows: Tensor
    ) -> tuple[Tensor, Tensors]:
        (method, _), fixed = self.flat.read(scalars), _copies(self.flat.fixed.split(buffers))
        return self._loss(method, parameters.clone(), fixed, self.batch(scalars, progress, rows), KeyedNoise(key))[:2]

    def _loss(
        self, method: Method, parameters: Tensor, fixed: Tensors, batch: Batch, noise: KeyedNoise
    ) -> tuple[Tensor, Tensors, Tensors]:
        """The loss, the parameters as its leaves, and the model's tensors afterwards."""
        leaves = {name: value.detach().requires_grad_() for name, value in self.flat.trained.split(parameters).items()}
        self.flat.model.train()
        with torch.enable_grad():
            loss, after = self.flat.call(lambda model: method.loss(model, batch), leaves | fixed, noise)
        if not isinstance(loss, Tensor) or loss.dim() or not loss.requires_grad:
            raise InputError(
                "`loss` must return one number, as a tensor that depends on the model's parameters."
                + place_of_result(method.loss)
            )
        return loss, leaves, after

    def _own_update(
        self, method: Method, vectors: Sequence[Tensor], tensors: Tensors, batch: Batch, clock: Clock, noise: KeyedNoise
    ) -> tuple[tuple[Tensor, ...], Tensors]:
        """From the parameters, the gradient and two moments to all but the gradient, and the model's tensors."""
        slots = self.flat.trained
        values, gradients, first, second = map(slots.split, vectors)
        parameters, state = _trainable_copies(values), {}
        for name, parameter in parameters.items():
            parameter.grad = gradients[name].clone()
            state[parameter] = first[name].clone(), second[name].clone()
        arguments = batch, state, clock["lr"], clock["step"]
        after = self._in_place(method.update_parameters, tensors | parameters, noise, *arguments)
        updated = {name: (after[name].detach(), *state[parameter]) for name, parameter in parameters.items()}
        return slots.join_each(updated, len(vectors[0])), after

    def _in_place(self, hook: Callable[..., object], tensors: Tensors, noise: KeyedNoise, *arguments: Any) -> Tensors:
        """The model's tensors after one of the method's hooks."""

        def call(model: nn.Module) -> None:
            with torch.no_grad(), _DataIsTheTensor():
                call_hook(hook, model, *arguments)

        return self.flat.call(call, tensors, noise)[1]


def call_hook(hook: Callable[..., object], model: nn.Module, *arguments: Any) -> None:
    """Only the values of the model's own tensors outlast the call, so anything else that it changes is refused."""
    before, name = _contents(model), hook.__name__
    result = hook(model, *arguments)
    if result is not None:
        fault = f"`{name}` must change the model in place and return nothing, but it returned a {type(result).__name__}"
        raise InputError(f"{fault}{place_of_result(hook)}.")
    if lost := [key for key, value in _contents(model).items() if key not in before or before[key] != value]:
        raise InputError(
            f"`{name}` sets `{lost[0]}` in a way that would be lost{place_of_result(hook)}. Register a buffer of the "
            "final shape in `build`, and change its values."
        )


def _contents(model: nn.Module) -> dict[str, Any]:
    return attributes_of(model) | {name: tensor.shape for name, tensor in tensors_of(model).items()}


class _DataIsTheTensor(TorchFunctionMode):
    """Update rules are often written with `.data`, whose changes neither a trace nor `was_written` would see."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0].detach()
        if func == Tensor.data.__set__:  # type: ignore[attr-defined]
            args[0].detach().copy_(args[1])
            return None
        return func(*args, **(kwargs or {}))


def _gradients(loss: Tensor, leaves: Tensors) -> Tensors:
    return dict(zip(leaves, torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True), strict=True))


def _copies(tensors: Tensors) -> Tensors:
    return {name: value.clone() for name, value in tensors.items()}


def _trainable_copies(tensors: Tensors) -> Tensors:
    return {name: value.detach().clone().requires_grad_() for name, value in tensors.items()}
