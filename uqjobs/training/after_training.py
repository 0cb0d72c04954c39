"""A method's stage after training. It runs once for each network, so it is plain torch on the CPU and never traced."""

import torch
from torch import Tensor

from uqjobs.methods.base import Method
from uqjobs.stacking.noise import Phase, step_keys
from uqjobs.training.initial_weights import build, seeded
from uqjobs.training.programs import Programs
from uqjobs.training.step import call_hook
from uqjobs.training.weights import tensors_of


def after_training(
    programs: Programs, method: Method, key: int, weights: Tensor, scalars: Tensor, rows: Tensor
) -> Tensor:
    """One network's new weights. `rows` are those that it was trained on, with the target as each one's last value."""
    model, slots = build(method, programs.network, key).eval(), programs.flat.slots
    trained = slots.split(weights)
    for name, tensor in tensors_of(model).items():
        tensor.detach().copy_(trained[name])
    batch = programs.one_step.batch(scalars.clone(), torch.ones(()), rows.clone())
    batch = batch._replace(train_rows=torch.tensor(float(len(rows))))  # a refit has more
    with seeded(int(step_keys(torch.tensor([key]), Phase.AFTER_TRAINING, range(1)).view(torch.int64))):
        call_hook(method.after_training, model, batch)
    return slots.join(tensors_of(model)).detach()
