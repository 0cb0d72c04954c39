"""The rows of some runs of one shape, as tensors on their device."""

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from uqjobs.data.problem import Problem, Sizes

PARTS = ("train", "validation", "calibration", "test")  # in this order, so that a refit reads a prefix


class Rows:
    """Runs with the same problem share a table, which holds the only copy of its inputs on the host."""

    def __init__[Source: Hashable](
        self, sources: Sequence[Source], load: Callable[[Source], Problem], sizes: Sizes, device: str
    ) -> None:
        """`sources` has one for each run. Each distinct one is loaded once, and copied before the next."""
        self.sizes, self.device = sizes, device
        tables = {source: position for position, source in enumerate(dict.fromkeys(sources))}
        table = torch.empty(len(tables), sum(sizes[1:]), sizes.features + 1)
        self._targets = torch.empty(table.shape[:2], dtype=torch.float64)
        self._distinct = list(map(self._moved, map(load, tables), table.numpy(), self._targets.numpy()))
        self.table = table.to(device)  # (tables, rows, features + 1), with the standardised target last
        self._assign([tables[source] for source in sources])

    def of_runs(self, runs: slice) -> Self:
        (some := copy(self))._assign(self._table_of_run[runs].tolist())
        return some

    def positions(self, part: str, most: int | None = None) -> Tensor:
        """Where a part's rows lie in a table: all of them, or at most so many, evenly spaced."""
        start, size = sum(self.sizes[1 : 1 + PARTS.index(part)]), getattr(self.sizes, part)
        count = size if most is None else min(size, most)
        return start + torch.arange(count) * size // max(count, 1)

    def take(self, runs: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs `(runs, positions, features)` and the standardised targets `(runs, positions)`."""
        rows = self.whole(runs, positions)
        return rows[..., :-1], rows[..., -1]

    def whole(self, runs: Tensor, positions: Tensor) -> Tensor:
        """`(runs, positions, features + 1)`. Indexing would copy them value by value."""
        places = self.table_of_run[runs, None] * self.table.shape[1] + positions.to(self.device)
        return self.table.flatten(0, 1).index_select(0, places.flatten()).unflatten(0, places.shape)

    def targets(self, runs: Tensor, positions: Tensor) -> Tensor:
        """In original units, `(runs, positions)`."""
        return self._targets[self._table_of_run[runs, None], positions].to(self.device)

    def nll_offsets(self, positions: Tensor) -> Tensor:
        """What takes the mean NLL of these rows from standardised to original units, `(runs,)` on the CPU."""
        targets = self._targets[:, positions].numpy() if len(positions) else np.ones((len(self._distinct), 1))
        offsets = [np.log(problem.units_at(y)).mean() for problem, y in zip(self._distinct, targets, strict=True)]
        return torch.tensor(offsets, dtype=torch.float64)[self._table_of_run]

    def _assign(self, table_of_run: Sequence[int]) -> None:
        self.problems = [self._distinct[table] for table in table_of_run]  # one for each run
        self._table_of_run = torch.tensor(table_of_run)
        self.table_of_run = self._table_of_run.to(self.device)
        # (runs, 1) and standardised, or None unless the data tells it.
        known = torch.tensor([[problem.standard_noise_var] for problem in self.problems], dtype=torch.float64)
        self.noise_var = known.to(self.device) if self.problems[0].noise_var else None

    def _moved(self, problem: Problem, table: np.ndarray, targets: np.ndarray) -> Problem:
        """Fill the table, and give the problem with views of it for inputs."""
        start, parts = 0, {}
        for name in (name for name in PARTS if getattr(self.sizes, name)):
            part = getattr(problem, name)
            rows = slice(start, start := start + len(part.y))
            table[rows, :-1], table[rows, -1], targets[rows] = part.x, problem.standardised(part.y), part.y
            parts[name] = replace(part, x=table[rows, :-1])
        return replace(problem, **parts)
