"""Progress as a bar in a terminal, and as an occasional line in a log or a pipe."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from uqjobs.launch.progress import Progress

log = logging.getLogger("uqjobs")

Show = Callable[[Progress, str], None]  # takes the progress, and the counts of runs in words

BAR_WIDTH = 20
MOST_SHOWN = 4  # of the methods in training
# The pause between two lines of a log is a fifth of the time so far, within these bounds.
SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 10, 300


@contextmanager
def showing_progress() -> Iterator[Show]:
    console = Console(stderr=True)
    if not (console.is_interactive or console.is_jupyter):
        yield progress_in_log()
        return
    with Live(_drawn(Progress(), "starting"), console=console, transient=True, refresh_per_second=4) as live:
        yield lambda progress, counts: live.update(_drawn(progress, counts))


def progress_in_log(clock: Callable[[], float] = time.monotonic) -> Show:
    began = clock()
    due = began + SHORTEST_PAUSE_SECONDS

    def show(progress: Progress, counts: str) -> None:
        nonlocal due
        if (now := clock()) >= due:
            due = now + min(max((now - began) / 5, SHORTEST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
            log.info("%s", "; ".join([f"{progress} ({counts})", *_training(progress)]) + ".")

    return show


def _drawn(progress: Progress, counts: str) -> Group:
    top = Table.grid(padding=(0, 1))
    top.add_row(ProgressBar(1, progress.share, BAR_WIDTH), Text(f"{progress} ({counts})"))
    return Group(top, *(Text(f"  {line}") for line in _training(progress)))


def _training(progress: Progress) -> list[str]:
    others = len(progress.training) - MOST_SHOWN
    return [*map(str, progress.training[:MOST_SHOWN]), *[f"and {others:,} more"] * (others > 0)]
