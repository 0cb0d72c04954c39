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
    predictor, learner = machine.predictor(chunk), machine.learner
    plan, (runs, members, _), points = predictor.plan, weights.shape, x.shape[1]
    chunks = torch.nn.functional.pad(x, (0, 0, 0, -points % chunk)).view(runs, -1, chunk * learner.features)
    parameters, buffers = weights.flatten(0, 1).split([learner.trained.size, learner.fixed.size], 1)
    stacked: Tensor | None = None
    for block in plan.blocks(torch.arange(runs * members)):
        machine.enter(block, keys)
        # Where a block has room to spare, each network takes several places in it, and each computes other passes.
        start, count, width = int(block.networks[0]), len(block.networks), len(block.padded)
        at_once = min(passes, width // count)
        place = torch.arange(width).clamp(max=at_once * count - 1)
        networks = block.networks[place % count].to(x.device)
        pass_of_place = (torch.arange(0, passes, at_once)[:, None] + place // count).clamp(max=passes - 1)
        owners = networks // members
        vectors = aligned(parameters[networks]), aligned(buffers[networks]), scalars[owners]
        fixed = [plan.arrange(vector) for vector in vectors]
        # A pass has one key for all chunks, so that it is one function of x where the noise is in the weights.
        all_keys = step_keys(keys[block.networks], Phase.PREDICT, range(passes))
        pass_keys = plan.arrange(all_keys[pass_of_place, place % count]).unbind()
        for index, each_run in enumerate(chunks.unbind(1)):
            rows = plan.arrange(each_run[owners])
            program = predictor.program_for(*fixed, pass_keys[0], rows)
            for first, key in zip(range(0, passes, at_once), pass_keys, strict=True):
                output = plan.restore(program(*fixed, key, rows)[0])
                if stacked is None:
                    stacked = output.new_empty(chunks.shape[1], passes, runs * members, output.shape[1])
                target = stacked[index, first : first + at_once, start : start + count]
                target.copy_(output[: len(target) * count].view_as(target))
    assert stacked is not None
    stacked = stacked.view(len(stacked), passes, runs, members, len(learner.fields), -1, chunk)
    by_field = stacked.permute(4, 3, 1, 5, 2, 0, 6).to(dtype, memory_format=torch.contiguous_format)
    fields = dict(zip(learner.fields, by_field.flatten(1, 3).flatten(-2)[..., :points], strict=True))
    fields = with_sound_variances(machine.method, fields)
    zero = fields["mean"].new_zeros(()).expand_as(fields["mean"])
    return Predictive(fields["mean"], fields.get("aleatoric", zero), fields.get("epistemic", zero), fields.get("df"))
