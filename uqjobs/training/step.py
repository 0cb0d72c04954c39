"""One training step, as a pure function of one network's flat vectors."""

import torch
from torch import Tensor

from uqjobs.errors import InputError
from uqjobs.methods.base import Batch
from uqjobs.own_code import place_of_result
from uqjobs.stacking.noise import KeyedNoise
from uqjobs.stacking.torch_internals import was_written
from uqjobs.training.flat_model import FlatModel
from uqjobs.training.weights import undecayed

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8  # Adam's, as in torch.optim


class Step:
    def __init__(self, flat: FlatModel, *, known_noise: bool, clips: bool) -> None:
        self.flat, self.known_noise, self.clips = flat, known_noise, clips
        self.undecayed = undecayed(flat.model)

    def __call__(
        self,
        parameters: Tensor,
        first_moment: Tensor,
        second_moment: Tensor,
        buffers: Tensor,
        scalars: Tensor,
        clock: Tensor,
        key: Tensor,
        rows: Tensor,
    ) -> tuple[Tensor, ...]:
        """One Adam step. Returns the new values of the first three arguments, and of the fourth if it changed.

        `clock` holds the step size, the second moment's bias correction and the progress; `rows` is the batch, flat,
        with the target as each row's last value.
        """
        method, (weight_decay, clip_norm, train_rows, noise_var) = self.flat.read(scalars)
        step_size, correction, progress = clock.unbind()
        table = rows.view(-1, self.flat.features + 1)
        batch = Batch(table[:, :-1], table[:, -1], train_rows, progress, noise_var if self.known_noise else None)
        leaves = {name: value.detach().requires_grad_() for name, value in self.flat.trained.split(parameters).items()}
        before = {name: value.clone() for name, value in self.flat.fixed.split(buffers).items()}
        self.flat.model.train()
        with torch.enable_grad():
            loss, after = self.flat.call(lambda model: method.loss(model, batch), leaves | before, KeyedNoise(key))
            if not isinstance(loss, Tensor) or loss.dim() or not loss.requires_grad:
                raise InputError(
                    "`loss` must return one number, as a tensor that depends on the model's parameters."
                    + place_of_result(method.loss)
                )
            gradients = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
        gradient = self.flat.trained.join(dict(zip(leaves, gradients, strict=True)), len(parameters))
        if self.clips:
            gradient = gradient * (clip_norm / (gradient.square().sum().sqrt() + 1e-6)).clamp(max=1)
        gradient = torch.addcmul(gradient, weight_decay, self._decaying(parameters))
        first_moment = torch.lerp(first_moment, gradient, 1 - BETA1)
        second_moment = torch.lerp(second_moment, gradient * gradient, 1 - BETA2)
        parameters = parameters - step_size * first_moment / (second_moment.sqrt() * correction + EPSILON)
        if all(after[name] is buffer and not was_written(buffer) for name, buffer in before.items()):
            return parameters, first_moment, second_moment
        return parameters, first_moment, second_moment, self.flat.fixed.join(after, len(buffers)).detach()

    def _decaying(self, parameters: Tensor) -> Tensor:
        """The parameters, with zeros for those that weight decay spares."""
        if not self.undecayed:
            return parameters
        parts = self.flat.trained.split(parameters)
        return self.flat.trained.join(
            {name: part * 0 if name in self.undecayed else part for name, part in parts.items()}, len(parameters)
        )
