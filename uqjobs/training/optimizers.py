"""The update rules of torch.optim, as pure functions of one network's flat vectors, and their schedules."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from uqjobs.stacking.products import as_composite, product
from uqjobs.stacking.programs import aligned
from uqjobs.stacking.torch_internals import outside_operator_modes
from uqjobs.sweep.training import TrainSettings
from uqjobs.training.weights import Slots

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8  # Adam's
QUINTIC, ITERATIONS, LEAST_NORM = (3.4445, -4.775, 2.0315), 5, 1e-7  # of Muon's Newton-Schulz iteration

Clock = Mapping[str, Tensor]


def clock_at(train: TrainSettings, done: Tensor, steps: int, lr: Tensor) -> Clock:
    """All that depends on the step's number, once `done` of `steps` are taken. It is computed outside the step."""
    progress, step = done / steps, done + 1
    factor = torch.ones_like(progress)
    if train.schedule != "constant":
        factor = (1 + (math.pi * progress).cos()) / 2 if train.schedule == "cosine" else 1 - progress
    if train.warmup_steps:
        factor = factor * (step / train.warmup_steps).clamp(max=1)
    beta1 = BETA1 if train.optimizer == "muon" else train.beta
    clock = {
        "progress": progress,
        "step": step,
        "lr": factor * lr,
        "step_size": factor / (1 - beta1**step) * lr,
        "correction": (1 - BETA2**step).rsqrt(),
    }
    # The newest weights' share of the average. It is one until there is something to average them with.
    if train.ema_decay is not None:
        clock["share"] = torch.full_like(done, 1 - train.ema_decay).masked_fill(done == 0, 1)
    elif train.swa_from is not None:
        clock["share"] = 1 / (step - math.floor(round(train.swa_from * steps, 6))).clamp(min=1)
    return clock


@dataclass(frozen=True)
class Optimizer(ABC):
    slots: Slots  # of the parameters
    undecayed: set[str]
    momentum: float

    moments: ClassVar[int] = 2  # vectors like the parameters, which start as zeros
    reads: ClassVar[tuple[str, ...]]  # of the clock

    @abstractmethod
    def update(
        self, parameters: Tensor, gradient: Tensor, moments: Sequence[Tensor], weight_decay: Tensor, clock: Clock
    ) -> tuple[Tensor, ...]:
        """The new parameters, then the new moments."""

    def with_l2(self, gradient: Tensor, parameters: Tensor, weight_decay: Tensor) -> Tensor:
        return torch.addcmul(gradient, weight_decay, self._decaying(parameters))

    def decayed(self, parameters: Tensor, weight_decay: Tensor, clock: Clock) -> Tensor:
        return torch.addcmul(parameters, -clock["lr"] * weight_decay, self._decaying(parameters))

    def _decaying(self, parameters: Tensor) -> Tensor:
        """The parameters, with zeros for those that weight decay spares."""
        if not self.undecayed:
            return parameters
        with outside_operator_modes():  # so that a trace holds it as one constant
            shapes = self.slots.shapes
            parts = {name: parameters.new_full(shape, name not in self.undecayed) for name, shape in shapes.items()}
            decays = self.slots.join(parts, len(parameters))
        return parameters * decays


class Adam(Optimizer):
    reads = ("step_size", "correction")

    def update(
        self, parameters: Tensor, gradient: Tensor, moments: Sequence[Tensor], weight_decay: Tensor, clock: Clock
    ) -> tuple[Tensor, ...]:
        return _adam(parameters, self.with_l2(gradient, parameters, weight_decay), moments, self.momentum, clock)


class AdamW(Optimizer):
    reads = ("step_size", "correction", "lr")

    def update(
        self, parameters: Tensor, gradient: Tensor, moments: Sequence[Tensor], weight_decay: Tensor, clock: Clock
    ) -> tuple[Tensor, ...]:
        return _adam(self.decayed(parameters, weight_decay, clock), gradient, moments, self.momentum, clock)


class Sgd(Optimizer):
    moments, reads = 1, ("lr",)

    def update(
        self, parameters: Tensor, gradient: Tensor, moments: Sequence[Tensor], weight_decay: Tensor, clock: Clock
    ) -> tuple[Tensor, ...]:
        velocity = self.momentum * moments[0] + self.with_l2(gradient, parameters, weight_decay)
        return parameters - clock["lr"] * velocity, velocity


class Muon(Optimizer):
    """Muon for weight matrices, with steps as large as AdamW's so that one rate serves both, and AdamW for the rest."""

    reads = AdamW.reads

    def update(
        self, parameters: Tensor, gradient: Tensor, moments: Sequence[Tensor], weight_decay: Tensor, clock: Clock
    ) -> tuple[Tensor, ...]:
        shapes = self.slots.shapes
        matrices = [name for name, shape in shapes.items() if len(shape) == 2 and name not in self.undecayed]
        vectors = [self.slots.split(v) for v in (self.decayed(parameters, weight_decay, clock), gradient, *moments)]
        updated = {}
        for name in matrices:
            value, slope, first, second = (parts[name] for parts in vectors)
            first = torch.lerp(first, slope, 1 - self.momentum)
            direction = _orthogonalised(torch.lerp(slope, first, self.momentum))
            rate = clock["lr"] * (-0.2 * math.sqrt(max(shapes[name])))
            updated[name] = torch.addcmul(value, rate, direction), first, second
        # The others as one vector, since they are many and small.
        others = Slots.of({name: value for name, value in vectors[0].items() if name not in matrices})
        if others.size:
            value, slope, first, second = (aligned(others.join(parts)) for parts in vectors)
            results = [others.split(vector) for vector in _adam(value, slope, (first, second), BETA1, clock)]
            updated |= {name: (results[0][name], results[1][name], results[2][name]) for name in others.shapes}
        return self.slots.join_each(updated, len(parameters))


OPTIMIZERS: dict[str, type[Optimizer]] = {"adam": Adam, "adamw": AdamW, "sgd": Sgd, "muon": Muon}


def _adam(
    parameters: Tensor, gradient: Tensor, moments: Sequence[Tensor], beta1: float, clock: Clock
) -> tuple[Tensor, Tensor, Tensor]:
    first = torch.lerp(moments[0], gradient, 1 - beta1)
    second = torch.lerp(moments[1], gradient * gradient, 1 - BETA2)
    return parameters - clock["step_size"] * first / (second.sqrt() * clock["correction"] + EPSILON), first, second


def _newton_schulz(matrices: Tensor) -> Tensor:
    """torch rounds to bfloat16 here. That is slow on most processors, and no two paths would agree."""
    linear, cubic, quintic = QUINTIC
    is_tall = matrices.shape[-2] > matrices.shape[-1]
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=LEAST_NORM)
    for _ in range(ITERATIONS):
        # Given one array twice, numpy takes a route that is several times slower.
        other = matrices.clone().mT if matrices.is_cpu else matrices.mT
        gram = product(other, matrices) if is_tall else product(matrices, other)
        factor = gram * quintic
        factor.diagonal(0, -2, -1).add_(cubic)
        factor = product(factor, gram)
        factor.diagonal(0, -2, -1).add_(linear)
        matrices = product(matrices, factor) if is_tall else product(factor, matrices)
    return matrices


# As one operator, or the compiler would build a kernel between every two of its products, at a second each.
_orthogonalised = as_composite(
    _newton_schulz, "orthogonalised(Tensor matrices) -> Tensor", lambda m: m.new_empty(m.shape)
)
