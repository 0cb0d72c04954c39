"""Each step's batch, key and step size for a block of networks, prepared many steps at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import torch
from torch import Tensor

from uqjobs.planning.timeline import Timeline
from uqjobs.stacking.noise import Phase, random_bits, step_keys
from uqjobs.stacking.programs import Block
from uqjobs.stacking.series import Series
from uqjobs.sweep.training import TrainSettings
from uqjobs.training.inputs import PackInputs
from uqjobs.training.optimizers import SCALED_BY_RATE, Clock, clock_at

SHUFFLED = {"cpu": 2**18, "cuda": 2**24}  # rows at once: what the cache holds, or enough to keep a GPU busy
SPAN = 256  # the most steps that are prepared at once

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

    def spans(self, steps: range) -> Iterator[tuple[range, list[Tensor | Series]]]:
        """Parts of `steps`, each with its clocks, keys and batches, arranged for the block's program."""
        arrange, keys = self.inputs.programs.plan.arrange, self.inputs.keys[self.block.padded]
        is_shuffled = self.timeline.batch < self.timeline.rows
        for span, batches in self._shuffled_batches(steps) if is_shuffled else self._whole_batches(steps):
            clocks, span_keys = self._clocks(span), step_keys(keys, self.phase, span)
            yield span, [Series.of(arrange(clocks)), Series.of(arrange(span_keys)), batches]

    @cached_property
    def _runs(self) -> Tensor:
        # On the device, since indexing with a CPU tensor would wait for the GPU.
        return (self.block.padded // self.inputs.members).to(self.inputs.device)

    def _clocks(self, steps: range) -> Tensor:
        inputs, rates = self.inputs, self.inputs.learning_rates[self._runs]
        clock = _shared_clock(inputs.train, steps, self.timeline.steps, inputs.device)
        columns = (
            clock[name] * rates if name in SCALED_BY_RATE else clock[name] for name in inputs.programs.one_step.reads
        )
        return torch.stack(torch.broadcast_tensors(*columns), -1).to(torch.get_default_dtype())

    def _whole_batches(self, steps: range) -> Iterator[tuple[range, Tensor]]:
        rows = self.inputs.rows
        everything = rows.table[:, : self.timeline.rows].index_select(0, rows.table_of_run[self._runs])
        arranged = self.inputs.programs.plan.arrange(everything.flatten(1))
        return ((span, arranged) for span in in_parts(steps, SPAN))

    def _shuffled_batches(self, steps: range) -> Iterator[tuple[range, Series]]:
        inputs, timeline, width = self.inputs, self.timeline, len(self.block.padded)
        per_epoch, table = timeline.steps_per_epoch, inputs.rows.table.flatten(0, 1)
        offsets = inputs.rows.table_of_run[self._runs, None] * inputs.rows.table.shape[1]
        keys = inputs.keys[self.block.networks]

        def as_batch(rows: Tensor) -> Tensor:
            return inputs.programs.plan.arrange(rows.view(width, -1), used_once=True)

        all_epochs = range(steps.start // per_epoch, math.ceil(steps.stop / per_epoch))
        for epochs in in_parts(all_epochs, max(1, SHUFFLED[inputs.device] // (len(keys) * timeline.rows))):
            order = shuffles(keys, self.phase, epochs, timeline.rows)
            # Every batch is full: the last of an epoch is topped up with the epoch's first rows.
            order = torch.cat([order, order[..., : per_epoch * timeline.batch - timeline.rows]], -1)
            order = order.unflatten(-1, (per_epoch, -1)).transpose(1, 2).flatten(0, 1)
            first = epochs.start * per_epoch
            for span in in_parts(range(max(steps.start, first), min(steps.stop, first + len(order))), SPAN):
                positions = order[span.start - first : span.stop - first]
                if len(keys) < width:
                    positions = torch.cat([positions, positions[:, -1:].expand(-1, width - len(keys), -1)], 1)
                yield span, Series(table, (positions + offsets).flatten(1), as_batch)


def in_parts(whole: range, most: int) -> Iterator[range]:
    return (whole[start : start + most] for start in range(0, len(whole), most))


@lru_cache(maxsize=64)
def _shared_clock(train: TrainSettings, steps: range, total: int, device: str) -> Clock:
    """Each block of a pack takes the same steps in turn."""
    return clock_at(train, torch.arange(steps.start, steps.stop, dtype=torch.float64, device=device)[:, None], total)
