"""The rows of some runs of one shape, as tensors on their device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from uqjobs.data.problem import Problem, Sizes

PARTS = ("train", "validation", "calibration", "test")  # in this order, so that a refit reads a prefix


class Rows:
    """`problems` has one for each run. Runs that share the object share its table."""

    def __init__(self, problems: Sequence[Problem], sizes: Sizes, device: str) -> None:
        self.problems, self.sizes, self.device = problems, sizes, device
        distinct = {id(problem): problem for problem in problems}
        table = torch.empty(len(distinct), sum(sizes[1:]), sizes.features + 1)
        self._targets = torch.empty(table.shape[:2], dtype=torch.float64)
        self._distinct = list(distinct.values())
        for rows, targets, problem in zip(table.numpy(), self._targets.numpy(), self._distinct, strict=True):
            self._fill(rows, targets, problem)
        self.table = table.to(device)  # (tables, rows, features + 1), with the standardised target last
        position = {key: index for index, key in enumerate(distinct)}
        self._table_of_run = torch.tensor([position[id(problem)] for problem in problems])
        self.table_of_run = self._table_of_run.to(device)
        # (runs, 1) and standardised, or None unless the data tells it.
        known = [[problem.standard_noise_var] for problem in problems]
        self.noise_var = torch.tensor(known, dtype=torch.float64, device=device) if problems[0].noise_var else None

    def positions(self, part: str, most: int | None = None) -> Tensor:
        """Where a part's rows lie in a table: all of them, or at most so many, evenly spaced."""
        start, size = sum(self.sizes[1 : 1 + PARTS.index(part)]), getattr(self.sizes, part)
        count = size if most is None else min(size, most)
        return start + torch.arange(count) * size // max(count, 1)

    def take(self, runs: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs `(runs, positions, features)` and the standardised targets `(runs, positions)`."""
        rows = self.table[self.table_of_run[runs, None], positions]
        return rows[..., :-1], rows[..., -1]

    def targets(self, runs: Tensor, positions: Tensor) -> Tensor:
        """In original units, `(runs, positions)`."""
        return self._targets[self._table_of_run[runs, None], positions].to(self.device)

    def nll_offsets(self, positions: Tensor) -> Tensor:
        """What takes the mean NLL of these rows from standardised to original units, `(runs,)` on the CPU."""
        targets = self._targets[:, positions].numpy() if len(positions) else np.ones((len(self._distinct), 1))
        offsets = [np.log(problem.units_at(y)).mean() for problem, y in zip(self._distinct, targets, strict=True)]
        return torch.tensor(offsets, dtype=torch.float64)[self._table_of_run]

    def _fill(self, table: np.ndarray, targets: np.ndarray, problem: Problem) -> None:
        start = 0
        for part in (getattr(problem, name) for name in PARTS if getattr(self.sizes, name)):
            rows = slice(start, start := start + len(part.y))
            table[rows, :-1], table[rows, -1], targets[rows] = part.x, problem.standardised(part.y), part.y
