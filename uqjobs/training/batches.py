"""Each step's batch, key and step size for a block of networks, prepared many steps at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import torch
from torch import Tensor

from uqjobs.planning.timeline import Timeline
from uqjobs.stacking.noise import Phase, random_bits, step_keys
from uqjobs.stacking.programs import Block
from uqjobs.training.inputs import PackInputs
from uqjobs.training.optimizers import clock_at

# How many values to shuffle and to gather at once: what the cache holds, or enough to keep a GPU busy.
SHUFFLED = {"cpu": 2**18, "cuda": 2**24}
GATHERED = {"cpu": 2**17, "cuda": 2**25}
CLOCK_STEPS = 256

SHUFFLE_PHASE = {Phase.TRAIN: Phase.SHUFFLE_TRAIN, Phase.REFIT: Phase.SHUFFLE_REFIT}


def shuffles(network_keys: Tensor, phase: Phase, epochs: range, rows: int) -> Tensor:
    """`(epochs, networks, rows)` int32: for each, a permutation of the rows."""
    bits = random_bits(step_keys(network_keys, SHUFFLE_PHASE[phase], epochs), 0, (rows,))
    if bits.is_cuda:
        return bits.argsort(stable=True).int()
    # numpy's SIMD sort is many times faster than any argsort, so carry each row's number in the low half of its key.
    pairs = torch.add(torch.arange(rows), bits, alpha=2**32)
    pairs.numpy().sort()
    return pairs.int()


@dataclass(frozen=True)
class Batches:
    inputs: PackInputs
    timeline: Timeline
    phase: Phase
    block: Block

    def steps(self, steps: range) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """The clock, the key and the batch of each step, arranged for the block's program."""
        batches = iter(self._batches(steps))
        arrange, keys = self.inputs.programs.plan.arrange, self.inputs.keys[self.block.padded]
        for start in steps[::CLOCK_STEPS]:
            span = range(start, min(start + CLOCK_STEPS, steps.stop))
            yield from zip(
                arrange(self._clocks(span)), arrange(step_keys(keys, self.phase, span)), batches, strict=False
            )

    @cached_property
    def _runs(self) -> Tensor:
        # On the device, since indexing with a CPU tensor would wait for the GPU.
        return (self.block.padded // self.inputs.members).to(self.inputs.device)

    def _clocks(self, steps: range) -> Tensor:
        done = torch.arange(steps.start, steps.stop, dtype=torch.float64, device=self.inputs.device)[:, None]
        clock = clock_at(self.inputs.train, done, self.timeline.steps, self.inputs.learning_rates[self._runs])
        columns = (clock[name] for name in self.inputs.programs.one_step.reads)
        return torch.stack(torch.broadcast_tensors(*columns), -1).to(torch.get_default_dtype())

    def _batches(self, steps: range) -> Iterable[Tensor]:
        if self.timeline.batch < self.timeline.rows:
            return self._shuffled_batches(steps)
        everything = self.inputs.rows.table[:, : self.timeline.rows][self.inputs.rows.table_of_run[self._runs]]
        return repeat(self.inputs.programs.plan.arrange(everything.flatten(1)))

    def _shuffled_batches(self, steps: range) -> Iterator[Tensor]:
        inputs, timeline, width = self.inputs, self.timeline, len(self.block.padded)
        per_epoch, table = timeline.steps_per_epoch, inputs.rows.table.flatten(0, 1)
        offsets = inputs.rows.table_of_run[self._runs, None] * inputs.rows.table.shape[1]
        keys = inputs.keys[self.block.networks]
        epochs = range(steps.start // per_epoch, math.ceil(steps.stop / per_epoch))
        epochs_at_once = max(1, SHUFFLED[inputs.device] // (len(keys) * timeline.rows))
        steps_at_once = max(1, GATHERED[inputs.device] // (width * timeline.batch * table.shape[1]))
        for first in epochs[::epochs_at_once]:
            order = shuffles(keys, self.phase, range(first, min(first + epochs_at_once, epochs.stop)), timeline.rows)
            # Every batch is full: the last of an epoch is topped up with the epoch's first rows.
            order = torch.cat([order, order[..., : per_epoch * timeline.batch - timeline.rows]], -1)
            order = order.unflatten(-1, (per_epoch, -1)).transpose(1, 2).flatten(0, 1)
            wanted = order[max(steps.start - first * per_epoch, 0) : steps.stop - first * per_epoch]
            for positions in wanted.split(steps_at_once):
                if len(keys) < width:
                    positions = torch.cat([positions, positions[:, -1:].expand(-1, width - len(keys), -1)], 1)
                rows = table.index_select(0, (positions + offsets).flatten())
                yield from inputs.programs.plan.arrange(rows.view(len(positions), width, -1), used_once=True)
