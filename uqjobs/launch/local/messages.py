"""What a launcher, its pool and the pool's workers tell each other."""

import errno
import signal
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from traceback import format_exception
from typing import Literal, NamedTuple, cast, get_args

from uqjobs.errors import InputError, first_line, suggest
from uqjobs.folder import Folder
from uqjobs.launch.progress import InTraining
from uqjobs.own_code import place_of
from uqjobs.store.failures import Cause, Failure
from uqjobs.store.models import SavedRun
from uqjobs.sweep.runs import Sweep

DeviceChoice = Literal["auto", "cpu", "cuda"]

# Ctrl-C; `kill`, scancel and preemption; Slurm's warning of the time limit.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


def device_choice(name: str) -> DeviceChoice:
    if name not in get_args(DeviceChoice):
        raise InputError(f"Unknown device '{name}'. {suggest(name, get_args(DeviceChoice))}")
    return cast(DeviceChoice, name)


@dataclass(frozen=True)
class TrainingRequest:
    """The runs that a pool is to train, and what it may use."""

    folder: Folder
    sweep: Sweep
    run_ids: frozenset[str]
    device: DeviceChoice
    workers: int | None  # as the user asked; otherwise as many as repay their start-up
    cpus: int
    checkpoint_seconds: float
    saved: Mapping[str, SavedRun] = field(default_factory=dict)  # the runs that need scoring only, and their models
    skipped_paths: int | None = None  # if given, every shape takes the path after so many, whatever would pay


class Started(NamedTuple):
    device: str
    workers: int


class Training(NamedTuple):
    """The runs that workers hold now."""

    run_ids: list[str]


class Advanced(NamedTuple):
    """How far a worker has come with the runs that it has not saved yet."""

    done: float  # in runs
    is_steady: bool  # otherwise the time since its last report went to starting or compiling
    training: InTraining | None


class Saved(NamedTuple):
    run_ids: list[str]


class Failed(NamedTuple):
    failure: Failure
    traceback: str = ""

    @classmethod
    def by(cls, error: BaseException, run_ids: Iterable[str] = ()) -> "Failed":
        message = first_line(error) + place_of(error)
        cause: Cause = "exception"
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            cause = "disk full"
        # torch has its own OutOfMemoryError for a GPU, and only a RuntimeError for the CPU.
        elif type(error).__name__.endswith("MemoryError") or "can't allocate memory" in message:
            cause = "out of memory"
        return cls(Failure(run_ids=list(run_ids), cause=cause, message=message), "".join(format_exception(error)))


class PackEnded(NamedTuple):
    finished: bool  # otherwise it was checkpointed


class Notice(NamedTuple):
    level: int
    text: str


class CannotFork(NamedTuple):
    """Something in the pool has started CUDA or autograd's threads, which its forked children cannot use."""


class Refused(NamedTuple):
    """The request cannot be carried out as given. Nothing was trained."""

    reason: str


def describe_exit(status: int) -> str:
    """How a process ended, given its exit status, which is negative for a signal."""
    if status == -signal.SIGKILL:
        return "was killed (SIGKILL, which is often for lack of memory)"
    return f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
