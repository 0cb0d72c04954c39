"""How many steps a run takes, and at which of them it is evaluated."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import ceil
from typing import Self

from uqjobs.sweep.training import TrainSettings

STEPS_PER_EXTRA_EVALUATION = 100  # long epochs are evaluated part-way too
FEWEST_STEPS = 4  # before an early evaluation


@dataclass(frozen=True)
class Timeline:
    rows: int
    batch: int
    stops: tuple[int, ...]  # ascending; the last is the number of steps
    collections: tuple[int, ...] = ()  # the steps after which the method collects; several may be one step

    @classmethod
    def of(cls, train: TrainSettings, rows: int) -> Self:
        batch, per_epoch, steps = train.batch(rows), train.steps_per_epoch(rows), train.total_steps(rows)
        epochs = steps // per_epoch
        count = min(train.evaluations, max(1, epochs, steps // STEPS_PER_EXTRA_EVALUATION))
        unit = per_epoch if epochs >= count else 1
        stops = [*(steps * index // count // unit * unit for index in range(1, count)), steps]
        early = (stops[0] >> halvings for halvings in range(train.early_evaluations * (train.keep == "best"), 0, -1))
        return cls(rows, batch, (*(stop for stop in early if stop >= FEWEST_STEPS), *stops))

    def refit(self, train: TrainSettings, rows: int) -> Self:
        """The same epochs over more rows."""
        batch = train.batch(rows)

        def scaled(steps: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(step * ceil(rows / batch) // self.steps_per_epoch for step in steps)

        return type(self)(rows, batch, scaled(self.stops), scaled(self.collections))

    def collecting_at(self, shares: Iterable[float]) -> Self:
        return replace(self, collections=tuple(map(self.step_at, shares)))

    def step_at(self, share: float) -> int:
        """The first step by whose end this share of training is done."""
        return min(max(1, ceil(round(share * self.steps, 6))), self.steps)

    @property
    def steps(self) -> int:
        return self.stops[-1]

    @property
    def steps_per_epoch(self) -> int:
        return ceil(self.rows / self.batch)

    @property
    def epochs(self) -> list[float]:
        """Each stop, in epochs."""
        return [stop / self.steps_per_epoch for stop in self.stops]
