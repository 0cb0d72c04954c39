"""What a pack is given and never changes: its data, on the device, and each run's settings as tensors."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from uqjobs.data.problem import Problem
from uqjobs.data.stored import load_problem
from uqjobs.engine.initial import initial_weights
from uqjobs.engine.machine import Options, machine_for
from uqjobs.engine.noise import network_key
from uqjobs.methods.base import Method
from uqjobs.methods.load import load_method
from uqjobs.store.folder import Folder
from uqjobs.sweep.runs import Run
from uqjobs.sweep.timeline import Timeline

PARTS = ("train", "validation", "calibration", "test")  # in this order, so that a refit reads a prefix


class Inputs:
    """Tensors with a row for each network hold a run's members next to each other."""

    def __init__(self, folder: Folder, runs: Sequence[Run], options: Options) -> None:
        self.folder, self.runs, self.device = folder, runs, options.device
        first = runs[0].setting
        self.train, self.sizes = first.train, runs[0].sizes
        self.timeline = Timeline.of(self.train, self.sizes.train)

        sources = [(run.split, run.seed if first.data.drawn_per_seed else 0) for run in runs]
        position = {source: index for index, source in enumerate(dict.fromkeys(sources))}
        distinct = [load_problem(folder.data, first.data, *source) for source in position]
        self.problems = [distinct[position[source]] for source in sources]
        self.table = torch.empty(len(distinct), sum(self.sizes[1:]), self.sizes.features + 1)
        for table, problem in zip(self.table.numpy(), distinct, strict=True):
            self._fill(table, problem)
        self.table = self.table.to(self.device)
        self.table_of_run = self._tensor([position[source] for source in sources], torch.int64)

        self.machine = machine_for(runs[0], folder.code, options, known_noise=distinct[0].noise_var is not None)
        self.members = self.machine.method.networks
        self.keys = self._tensor(
            [network_key(run.seed, run.split, member) for run in runs for member in range(self.members)], torch.int64
        )
        self.y_shift = torch.tensor([[problem.y_shift] for problem in self.problems], dtype=torch.float64)
        self.y_scale = torch.tensor([[problem.y_scale] for problem in self.problems], dtype=torch.float64)
        known = [_known_noise(problem) for problem in self.problems]
        self.noise_var = self._tensor(known, torch.float64)[:, None] if self.machine.learner.known_noise else None
        self.learning_rates = self._tensor([run.setting.train.lr for run in runs])
        loaded = {setting: load_method(setting, folder.code) for setting in {run.setting for run in runs}}
        self._methods = [loaded[run.setting] for run in runs]
        self.method = self._methods[0]
        self.scalars = self._tensor(list(map(scalars_of, runs, self._methods, self.problems)))

    def positions(self, part: str) -> range:
        """Where a part's rows lie in `table`."""
        start = sum(getattr(self.sizes, earlier) for earlier in PARTS[: PARTS.index(part)])
        return range(start, start + getattr(self.sizes, part))

    def rows(self, runs: Tensor, positions: Tensor) -> Tensor:
        """`(runs, positions, features + 1)`, with the standardised target last."""
        return self.table[self.table_of_run[runs, None], positions]

    def networks(self, runs: Tensor) -> Tensor:
        return (runs[:, None] * self.members + torch.arange(self.members)).flatten()

    @cached_property
    def initial_weights(self) -> Tensor:
        """`(runs, members, weights)`."""
        machine, slots = self.machine, self.machine.learner.slots
        built_alike: dict[tuple[float, ...], list[int]] = defaultdict(list)
        for run, method in enumerate(self._methods):
            built_alike[tuple(getattr(method, name) for name in method.per_run)].append(run)
        weights, keys = torch.empty(len(self.keys), slots.size), self.keys.cpu()
        for runs in built_alike.values():
            networks = self.networks(torch.tensor(runs))
            weights[networks] = initial_weights(self._methods[runs[0]], machine.network, slots, keys[networks].tolist())
        return weights.view(len(self.runs), self.members, -1).to(self.device)

    def _fill(self, table: np.ndarray, problem: Problem) -> None:
        start = 0
        for name in PARTS:
            part = getattr(problem, name)
            rows = table[start : (start := start + len(part.y))]
            rows[:, :-1], rows[:, -1] = part.x, (part.y - problem.y_shift) / problem.y_scale

    def _tensor(self, values: object, dtype: torch.dtype | None = None) -> Tensor:
        return torch.tensor(values, dtype=dtype or torch.get_default_dtype(), device=self.device)


def scalars_of(run: Run, method: Method, problem: Problem) -> list[float]:
    """In the order of `learner.SCALARS`."""
    train = run.setting.train
    per_run = (getattr(method, name) for name in method.per_run)
    return [train.weight_decay, train.clip_norm or 0.0, len(problem.train.y), _known_noise(problem), *per_run]


def _known_noise(problem: Problem) -> float:
    return (problem.noise_var or 0.0) / problem.y_scale**2


def spread_over(positions: range, most: int) -> Tensor:
    """At most `most` of the positions, evenly spaced."""
    count = min(len(positions), most)
    return positions.start + torch.arange(count) * len(positions) // max(count, 1)
