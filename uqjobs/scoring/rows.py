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
        for rows, problem in zip(table.numpy(), distinct.values(), strict=True):
            self._fill(rows, problem)
        self.table = table.to(device)  # (tables, rows, features + 1), with the standardised target last
        position = {key: index for index, key in enumerate(distinct)}
        self.table_of_run = torch.tensor([position[id(problem)] for problem in problems], device=device)
        # These three are (runs, 1). The last is standardised, and None unless the data tells it.
        self.y_shift = torch.tensor([[problem.y_shift] for problem in problems], dtype=torch.float64)
        self.y_scale = torch.tensor([[problem.y_scale] for problem in problems], dtype=torch.float64)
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

    @staticmethod
    def _fill(table: np.ndarray, problem: Problem) -> None:
        start = 0
        for name in PARTS:
            part = getattr(problem, name)
            rows = table[start : (start := start + len(part.y))]
            rows[:, :-1], rows[:, -1] = part.x, (part.y - problem.y_shift) / problem.y_scale
