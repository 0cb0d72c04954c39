"""Assigning packs to workers, so that they finish together and each meets few shapes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from uqjobs.planning.packs import Group

WORKER_STARTUP_SECONDS = 0.5  # forking, and the first call of each torch operator
SHORTEST_PACK_SECONDS = 1.0  # below this, building the pack and writing its shard take over


@dataclass(frozen=True)
class Pack:
    """Some runs of a group, by position."""

    group: int
    positions: Sequence[int]
    deaths: int = 0  # of workers that held these runs


def seconds_to_train(group: Group, runs: int) -> float:
    return max(runs, group.width) * group.seconds_per_run if runs else 0.0


def count_packs(groups: Sequence[Group]) -> int:
    return sum(math.ceil(len(group.runs) / group.most) for group in groups)


def most_workers(groups: Sequence[Group]) -> int:
    """How many workers could have a pack that fills its device."""
    return sum(math.ceil(len(group.runs) / group.width) for group in groups)


def useful_workers(groups: Sequence[Group], available: int) -> int:
    """As many workers as would each train for longer than it took to start."""
    training = sum(seconds_to_train(group, len(group.runs)) for group in groups)
    startups = [group.startup_seconds for group in groups]
    # A worker with a shape to itself pays a start-up that somebody had to; one that shares a shape pays it again.
    alone = min(len(groups), int((training + sum(startups)) / (2 * WORKER_STARTUP_SECONDS)))
    sharing = int(training / (WORKER_STARTUP_SECONDS + sum(startups) / len(groups)))
    return max(1, min(available, most_workers(groups), max(alone, sharing)))


class PackScheduler:
    """Hands out each run once. Packs shrink as the work runs out, so a wrong estimate costs little."""

    def __init__(self, groups: Sequence[Group], workers: int, takes: Callable[[Group], bool] = lambda _: True) -> None:
        self.groups = groups
        self.workers = workers
        self.left = {number: range(len(group.runs)) for number, group in enumerate(groups) if takes(group)}
        self.untouched = sorted(self.left, key=lambda number: self._seconds_left(number))
        self.seconds_left = sum(map(self._seconds_left, self.left))
        self.latest_seconds: dict[int, float] = {}  # the seconds of each group's latest pack
        self.returned: list[Pack] = []
        self.cache_is_warm = False

    def next_pack(self, warm: int | None) -> Pack | None:
        """The next pack for a worker whose last one came from the group `warm`, or None if it is not needed."""
        if self.returned:
            return self.returned.pop()
        if warm is not None and warm in self.left:
            return self._take_pack(warm)
        if self.untouched:
            return self._take_pack(self.untouched.pop())
        # Each group that is left has a worker already. Help the one that gains most, if any gains.
        neediest = max(self.left, key=self._gain_from_help, default=None)
        if neediest is None or (warm is not None and self._gain_from_help(neediest) <= 0):
            return None
        return self._take_pack(neediest)

    def note_time(self, pack: Pack, seconds: float) -> None:
        """A compiled shape whose first pack ends this soon was in the cache, and the others probably are too."""
        group = self.groups[pack.group]
        self.cache_is_warm |= group.compiled and pack.positions[0] == 0 and seconds < group.startup_seconds / 2

    def retry(self, pack: Pack) -> None:
        """Hand out again what a dead worker held, in halves, since the usual cause is lack of memory."""
        middle = len(pack.positions) // 2
        halves = (pack.positions[:middle], pack.positions[middle:])
        self.returned += [Pack(pack.group, half, pack.deaths + 1) for half in halves if half]

    @property
    def has_work(self) -> bool:
        return bool(self.left or self.returned)

    def _seconds_left(self, number: int) -> float:
        return seconds_to_train(self.groups[number], len(self.left[number]))

    def _gain_from_help(self, number: int) -> float:
        startup = WORKER_STARTUP_SECONDS if self.cache_is_warm else self.groups[number].startup_seconds
        return self._seconds_left(number) + self.latest_seconds[number] - startup

    def _take_pack(self, number: int) -> Pack:
        group, left = self.groups[number], self.left[number]
        share = max(self.seconds_left / self.workers, SHORTEST_PACK_SECONDS)
        size = min(group.most, group.width * math.ceil(share / (group.width * group.seconds_per_run)))
        self.seconds_left -= self._seconds_left(number)
        self.left[number] = left[size:]
        self.seconds_left += self._seconds_left(number)
        if not self.left[number]:
            del self.left[number]
        self.latest_seconds[number] = seconds_to_train(group, len(left[:size]))
        return Pack(number, left[:size])
