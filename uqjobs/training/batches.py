"""Each step's batch, key and step size, prepared for many steps and networks at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import batched, repeat
from typing import NamedTuple

import torch
from torch import Tensor

from uqjobs.planning.timeline import Timeline
from uqjobs.stacking.noise import Phase, random_bits, step_keys
from uqjobs.stacking.programs import Block
from uqjobs.stacking.series import Series
from uqjobs.training.inputs import PackInputs
from uqjobs.training.optimizers import clock_at

SHUFFLED = {"cpu": 2**18, "cuda": 2**24}  # rows at once: what the cache holds, or enough to keep a GPU busy
SPAN = 256  # the most steps that are prepared at once

Span = tuple[range, list[Tensor | Series]]  # some steps, and their clocks, keys and batches for one block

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


def block_spans(
    inputs: PackInputs, timeline: Timeline, phase: Phase, blocks: Sequence[Block], steps: range
) -> Iterator[Iterable[Span]]:
    """For each block, `steps` in parts. A few steps of one block would take as long to prepare as to compute."""
    rows = (len(steps) + timeline.steps_per_epoch) * timeline.batch * len(blocks[0].padded)
    for some in batched(blocks, max(1, SHUFFLED[inputs.device] // rows)):
        batches = _Batches(inputs, timeline, phase, some)
        spans = batches.spans(steps) if len(some) == 1 else list(batches.spans(steps))
        for index in range(len(some)):
            yield batches.of_block(index, spans)


def in_parts(whole: range, most: int) -> Iterator[range]:
    return (whole[start : start + most] for start in range(0, len(whole), most))


class _Prepared(NamedTuple):
    """Each tensor begins with an axis for blocks, and one for steps."""

    steps: range
    clocks: Tensor
    keys: Tensor
    positions: Tensor | None  # of the batches' rows among those of all tables; None for whole tables


@dataclass(frozen=True)
class _Batches:
    inputs: PackInputs
    timeline: Timeline
    phase: Phase
    blocks: Sequence[Block]

    def spans(self, steps: range) -> Iterator[_Prepared]:
        arrange, keys = self.inputs.programs.plan.arrange, self.inputs.keys[self._padded]
        is_shuffled = self.timeline.batch < self.timeline.rows
        for span, positions in self._positions(steps) if is_shuffled else zip(in_parts(steps, SPAN), repeat(None)):
            clocks, span_keys = map(self._by_block, (self._clocks(span), step_keys(keys, self.phase, span)))
            yield _Prepared(span, arrange(clocks), arrange(span_keys), positions)

    def of_block(self, index: int, spans: Iterable[_Prepared]) -> Iterator[Span]:
        arrange, table, width = self.inputs.programs.plan.arrange, self.inputs.rows.table, len(self.blocks[0].padded)

        def as_batch(rows: Tensor) -> Tensor:
            return arrange(rows.view(width, -1), used_once=True)

        @cache
        def whole_tables() -> Tensor:
            tables = self._tables[index * width : (index + 1) * width]
            return arrange(table[:, : self.timeline.rows].index_select(0, tables).flatten(1))

        for steps, clocks, keys, positions in spans:
            batches = whole_tables() if positions is None else Series(table.flatten(0, 1), positions[index], as_batch)
            yield steps, [Series.of(clocks[index]), Series.of(keys[index]), batches]

    @cached_property
    def _padded(self) -> Tensor:
        # On the device, since indexing with a CPU tensor would wait for the GPU.
        return torch.cat([block.padded for block in self.blocks]).to(self.inputs.device)

    @cached_property
    def _tables(self) -> Tensor:
        return self.inputs.rows.table_of_run[self._padded // self.inputs.members]

    def _by_block(self, values: Tensor) -> Tensor:
        """From `(steps, networks, ...)` to `(blocks, steps, width, ...)`."""
        return values.unflatten(1, (len(self.blocks), -1)).transpose(0, 1)

    def _clocks(self, steps: range) -> Tensor:
        inputs = self.inputs
        done = torch.arange(steps.start, steps.stop, dtype=torch.float64, device=inputs.device)[:, None]
        clock = clock_at(inputs.train, done, self.timeline.steps, inputs.learning_rates[self._padded // inputs.members])
        columns = (clock[name] for name in inputs.programs.one_step.reads)
        return torch.stack(torch.broadcast_tensors(*columns), -1).to(torch.get_default_dtype())

    def _positions(self, steps: range) -> Iterator[tuple[range, Tensor]]:
        inputs, timeline, per_epoch = self.inputs, self.timeline, self.timeline.steps_per_epoch
        offsets = self._tables[:, None] * inputs.rows.table.shape[1]
        keys = inputs.keys[self._padded[: sum(len(block.networks) for block in self.blocks)]]
        all_epochs = range(steps.start // per_epoch, math.ceil(steps.stop / per_epoch))
        for epochs in in_parts(all_epochs, max(1, SHUFFLED[inputs.device] // (len(keys) * timeline.rows))):
            order = shuffles(keys, self.phase, epochs, timeline.rows)
            # Every batch is full: the last of an epoch is topped up with the epoch's first rows.
            order = torch.cat([order, order[..., : per_epoch * timeline.batch - timeline.rows]], -1)
            order = order.unflatten(-1, (per_epoch, -1)).transpose(1, 2).flatten(0, 1)
            first = epochs.start * per_epoch
            for span in in_parts(range(max(steps.start, first), min(steps.stop, first + len(order))), SPAN):
                positions = order[span.start - first : span.stop - first]
                if padding := len(self._padded) - len(keys):
                    positions = torch.cat([positions, positions[:, -1:].expand(-1, padding, -1)], 1)
                yield span, self._by_block(positions + offsets).flatten(2)
