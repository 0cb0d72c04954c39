"""Run stacked passes over any number of points, and gather them into predictive distributions."""

import torch
from torch import Tensor

from uqjobs.data.problem import Sizes
from uqjobs.engine.machine import Machine
from uqjobs.engine.noise import Phase, step_keys
from uqjobs.engine.screening import with_sound_variances
from uqjobs.engine.stacking import aligned
from uqjobs.scoring.predictive import Predictive


def chunk_rows(sizes: Sizes) -> int:
    """Points are predicted in chunks of one size, so that one program serves, and a point's noise is fixed."""
    return 128 if sizes.validation + sizes.test <= 4096 else 1024


def predict(
    machine: Machine,
    weights: Tensor,  # (runs, members, weights)
    keys: Tensor,  # (runs * members,)
    scalars: Tensor,  # (runs, scalars)
    x: Tensor,  # (runs, points, features)
    *,
    chunk: int,
    passes: int,
    dtype: torch.dtype,
) -> Predictive:
    """`(members * passes * components, runs, points)`. Aleatoric variance is zero where the method leaves it open."""
    plan, learner = machine.plan, machine.learner
    (runs, members, _), points = weights.shape, x.shape[1]
    chunks = torch.nn.functional.pad(x, (0, 0, 0, -points % chunk)).view(runs, -1, chunk * learner.features)
    parameters, buffers = weights.flatten(0, 1).split([learner.trained.size, learner.fixed.size], 1)
    results = []
    for block in plan.blocks(torch.arange(runs * members)):
        machine.enter(block, keys)
        owners = block.padded // members
        vectors = aligned(parameters[block.padded]), aligned(buffers[block.padded]), scalars[owners]
        fixed = [plan.arrange(vector) for vector in vectors]
        # A pass has one key for all chunks, so that it is one function of x where the noise is in the weights.
        pass_keys = plan.arrange(step_keys(keys[block.padded], Phase.PREDICT, range(passes))).unbind()
        inputs = plan.arrange(chunks[owners].transpose(0, 1)).unbind()
        program = machine.predict.program_for(*fixed, pass_keys[0], inputs[0])
        outputs = torch.stack([program(*fixed, key, rows)[0] for key in pass_keys for rows in inputs])
        results.append(plan.restore(outputs)[:, : len(block.networks)])
    stacked = torch.cat(results, 1).view(passes, chunks.shape[1], runs, members, len(learner.fields), -1, chunk)
    by_field = stacked.permute(4, 3, 0, 5, 2, 1, 6).to(dtype, memory_format=torch.contiguous_format)
    fields = dict(zip(learner.fields, by_field.flatten(1, 3).flatten(-2)[..., :points], strict=True))
    fields = with_sound_variances(machine.method, fields)
    zero = fields["mean"].new_zeros(()).expand_as(fields["mean"])
    return Predictive(fields["mean"], fields.get("aleatoric", zero), fields.get("epistemic", zero), fields.get("df"))
