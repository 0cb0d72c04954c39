"""Many calls of a recurrent program at once, where some of its arguments change from call to call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from uqjobs.stacking.tracing import Program

CALLS_AT_ONCE = 8  # what a repeater is quickest at


@dataclass(frozen=True)
class Series:
    """An argument's value for each call, as rows of a table, so that a program can fetch them into its own memory."""

    table: Tensor  # (rows, values)
    positions: Tensor  # (calls, rows that each takes)
    view: Callable[[Tensor], Tensor]  # from one call's rows to the argument, without moving them

    @classmethod
    def of(cls, values: Tensor) -> Self:
        """From `(calls, *shape)`."""
        positions = torch.arange(len(values), device=values.device)[:, None]
        return cls(values.flatten(1), positions, lambda row: row.view(values.shape[1:]))

    @property
    def size(self) -> int:
        """Of the argument."""
        return self.positions.shape[1] * self.table.shape[1]

    def taken(self, calls: range) -> Tensor:
        """`(calls, values)`, in the order in which they lie in the argument's memory."""
        return self.table.index_select(0, self.positions[calls.start : calls.stop].flatten()).view(len(calls), -1)


Arguments = Sequence[Tensor | Series]
Repeater = Callable[[Arguments, range], Sequence[Tensor]]  # makes some of the calls, and gives the last one's outputs


def values_at(arguments: Arguments, call: int) -> list[Tensor]:
    return [each.view(each.taken(range(call, call + 1))[0]) if isinstance(each, Series) else each for each in arguments]


def one_by_one(program: Program, arguments: Arguments, calls: range) -> Sequence[Tensor]:
    carried: list[Tensor] = []
    for call in calls:
        outputs = program(*carried, *values_at(arguments[len(carried) :], call))
        carried[: len(outputs)] = outputs  # a function that is not traced may return more at some calls
    return carried
