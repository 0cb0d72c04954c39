"""Dividing runs among Slurm tasks."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from uqjobs.planning.packs import Group
from uqjobs.planning.schedule import seconds_to_train
from uqjobs.sweep.runs import Run

SHORTEST_TASK_SECONDS = 60  # a task spends several seconds loading torch, and a busy queue takes longer to start it
SHARE_OF_TIME_LIMIT = 0.5  # estimates are rough
MOST_TASKS = 1000  # each leaves three small files; past this, tasks grow and requeue themselves at the time limit


class Limits(Protocol):
    """What a cluster profile says of its tasks."""

    @property
    def time_min(self) -> int: ...
    @property
    def max_parallel(self) -> int: ...
    @property
    def packs_per_task(self) -> int | None: ...


class Piece(NamedTuple):
    """Runs that stay together, since fewer would not fill a device."""

    runs: Sequence[Run]
    seconds: float


def cut_pieces(groups: Sequence[Group], profile: Limits) -> list[Piece]:
    """The pieces of each group in a row, the groups with the largest first."""
    pieces = []
    for group in sorted(groups, key=lambda group: -group.width * group.seconds_per_run):
        size = group.most if profile.packs_per_task else group.width
        for start in range(0, len(group.runs), size):
            runs = group.runs[start : start + size]
            pieces.append(Piece(runs, seconds_to_train(group, len(runs)) + (0 if start else group.startup_seconds)))
    return pieces


def count_tasks(pieces: Sequence[Piece], profile: Limits, workers: int) -> int:
    """Enough tasks to fit the time limit, and up to `max_parallel` while each keeps its `workers` busy."""
    if profile.packs_per_task:
        return min(math.ceil(len(pieces) / profile.packs_per_task), MOST_TASKS)
    seconds = sum(piece.seconds for piece in pieces) / workers
    for_the_limit = math.ceil(seconds / (profile.time_min * 60 * SHARE_OF_TIME_LIMIT))
    for_speed = min(profile.max_parallel, int(seconds / SHORTEST_TASK_SECONDS))
    return max(1, min(max(for_the_limit, for_speed), len(pieces) // workers, MOST_TASKS))


def divide(pieces: Sequence[Piece], tasks: int) -> list[list[str]]:
    """The run ids of each task: neighbouring pieces, so that it meets few shapes, of about equal cost."""
    shares: list[list[str]] = []
    taken, seconds_left = 0, sum(piece.seconds for piece in pieces)
    for tasks_left in range(tasks, 0, -1):
        share: list[str] = []
        wanted = seconds_left / tasks_left if tasks_left > 1 else math.inf
        while taken <= len(pieces) - tasks_left and (not share or pieces[taken].seconds / 2 <= wanted):
            share += [run.run_id for run in pieces[taken].runs]
            wanted -= pieces[taken].seconds
            seconds_left -= pieces[taken].seconds
            taken += 1
        shares.append(share)
    return shares
