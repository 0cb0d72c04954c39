"""How far training has come, as workers, launchers and Slurm tasks report it, and in words."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean


@dataclass(frozen=True)
class InTraining:
    """Runs of one method and data set that are being trained now."""

    method: str
    dataset: str
    runs: int
    epoch: float | None = None  # their mean; this and the next two are for networks only
    epochs: float | None = None
    val_nll: float | None = None  # a pack's median at its latest evaluation, in the target's units

    def __str__(self) -> str:
        parts = [f"{self.method} on {self.dataset}"]
        if self.epoch is not None and self.epochs is not None:
            digits = 0 if self.epochs >= 10 else 1
            parts.append(f"epoch {self.epoch:,.{digits}f} of {self.epochs:,.{digits}f}")
        if self.val_nll is not None:
            parts.append(f"validation NLL {self.val_nll:.3g}")
        return ", ".join(parts)


@dataclass(frozen=True)
class Progress:
    share: float = 0.0  # of the work that the launcher or the jobs were given
    seconds_left: float | None = None  # None until some training has been timed
    training: tuple[InTraining, ...] = ()

    def __str__(self) -> str:
        left = "" if self.seconds_left is None else f", about {in_words(self.seconds_left)} left"
        return f"{int(100 * self.share)}% done{left}"


def in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def merged(packs: Iterable[InTraining]) -> tuple[InTraining, ...]:
    """One for each method and data set, with means that are weighted by runs."""
    alike: dict[tuple[str, str], list[InTraining]] = defaultdict(list)
    for pack in packs:
        alike[pack.method, pack.dataset].append(pack)

    def mean(packs: list[InTraining], name: str) -> float | None:
        known = [pack for pack in packs if getattr(pack, name) is not None]
        return fmean([getattr(pack, name) for pack in known], [pack.runs for pack in known]) if known else None

    return tuple(
        InTraining(*names, sum(pack.runs for pack in each), *(mean(each, n) for n in ("epoch", "epochs", "val_nll")))
        for names, each in sorted(alike.items())
    )


def of_tasks(running: Sequence[Progress], others: Sequence[float]) -> Progress:
    """Of Slurm tasks, which are about equally long. `others` has the share that each task not running has done.

    The time left supposes that a waiting task starts whenever a running one ends.
    """
    shares = [*(task.share for task in running), *others]
    timed = [(task.seconds_left, 1 - task.share) for task in running if task.seconds_left is not None]
    seconds_left = None
    if undone := sum(share for _, share in timed):
        seconds_a_task = sum(seconds for seconds, _ in timed) / undone
        seconds_left = max(max(timed)[0], seconds_a_task * (len(shares) - sum(shares)) / len(running))
    return Progress(fmean(shares), seconds_left, merged(pack for task in running for pack in task.training))
