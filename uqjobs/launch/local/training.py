"""Training on this machine, as the launcher sees it: start a pool, listen to it, and end it. No torch."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from uqjobs.errors import InputError
from uqjobs.launch.hardware import Hardware
from uqjobs.launch.local.messages import (
    Failed,
    Notice,
    PackEnded,
    Refused,
    Saved,
    Started,
    Training,
    TrainingRequest,
    describe_exit,
)
from uqjobs.launch.local.pool_process import PoolProcess, start_pool
from uqjobs.launch.progress import Progress
from uqjobs.store.failures import Cause, Failure, record_failure

log = logging.getLogger("uqjobs")

MOST_POOLS = 3
INTERRUPT_GRACE_SECONDS = 2.0  # for workers to write their checkpoints after Ctrl-C


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def checkpoint_seconds() -> float:
    text = os.environ.get("UQJOBS_CHECKPOINT_SECONDS", "60")
    try:
        return float(text)
    except ValueError:
        raise InputError(f"UQJOBS_CHECKPOINT_SECONDS must be a number, not '{text}'.") from None


@dataclass
class LocalTraining:
    """One request being carried out. The fields after `on_notice` say how far it has come."""

    request: TrainingRequest
    log_file: str | None = None  # where this process's output goes, if it is kept
    should_stop: Callable[[], bool] = lambda: False
    on_change: Callable[["LocalTraining"], None] = lambda _: None
    while_starting: Callable[[], object] = lambda: None  # the launcher is idle while the pool imports torch
    on_notice: Callable[[int, str], object] = log.log

    hardware: Hardware | None = None
    workers: int = 0
    progress: Progress = field(default_factory=Progress)
    running: list[str] = field(default_factory=list)
    saved: set[str] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)
    checkpointed: bool = False
    _share_before: float = 0.0  # that earlier pools did
    _told: set[str] = field(default_factory=set)

    @property
    def left(self) -> frozenset[str]:
        return self.request.run_ids.difference(self.saved, *(failure.run_ids for failure in self.failures))

    @property
    def counts(self) -> str:
        failed = sum(len(failure.run_ids) for failure in self.failures)
        return f"{len(self.saved):,} of {len(self.request.run_ids):,} runs" + (f", {failed:,} failed" if failed else "")

    def run(self) -> None:
        """Return when every run is saved or has failed, or on being stopped. No process is left behind."""
        for pools_left in reversed(range(MOST_POOLS)):
            status = self._run_pool()
            if not self.left or self.should_stop():
                return
            if full := next((failure for failure in self.failures if failure.cause == "disk full"), None):
                self.fail(Failure(run_ids=list(self.left), cause=full.cause, message=full.message))
                return
            if status == 0:  # something other than the launcher told the pool to stop
                return
            if status > 0 or not pools_left:
                cause: Cause = "exception" if status > 0 else "killed"
                message = f"The pool of workers {describe_exit(status)}."
                self.fail(Failure(run_ids=list(self.left), cause=cause, message=message))
                return
            self.on_notice(logging.WARNING, f"The pool of workers {describe_exit(status)}. Starting another.")

    def fail(self, failure: Failure, traceback: str = "") -> None:
        failure.log = self.log_file
        if self.log_file:
            log.error("%s", traceback or failure.message)
        record_failure(self.request.folder, failure, traceback)
        self.failures.append(failure)

    def _run_pool(self) -> int:
        pool, self._share_before = start_pool(), self.progress.share
        try:
            with suppress(ConnectionError):  # it died at once, and its status will say how
                pool.connection.send(replace(self.request, run_ids=self.left))
            self.while_starting()
            if not self._listen(pool, until=self.should_stop):
                pool.ask_to_stop()
                self._listen(pool, until=lambda: False)
        except KeyboardInterrupt:
            pool.ask_to_stop()
            _drain(pool, INTERRUPT_GRACE_SECONDS)
            raise
        finally:
            status = pool.end()
        return status

    def _listen(self, pool: PoolProcess, until: Callable[[], bool]) -> bool:
        """Handle the pool's messages, and say whether it ended before `until` came true."""
        while not until():
            ended = pool.has_ended()
            if pool.connection.poll(0.1):
                try:
                    message = pool.connection.recv()
                except (EOFError, OSError):
                    return pool.has_ended(wait=True)
                self._handle(message)
                self.on_change(self)
            elif ended:
                return True
        return False

    def _handle(self, message: object) -> None:
        match message:
            case Refused(reason):
                raise InputError(reason)
            case Hardware():
                self.hardware = message
            case Started(device, workers):
                self.workers = workers
                work = "Scoring saved models" if self.request.saved.keys() >= self.left else "Training"
                self.on_notice(logging.INFO, f"{work} on {device}. Runs: {len(self.left):,}. Workers: {workers}.")
            case Progress(share):
                self.progress = replace(message, share=self._share_before + (1 - self._share_before) * share)
            case Training(run_ids):
                self.running = run_ids
            case Saved(run_ids):
                self.saved.update(run_ids)
            case Failed(failure, traceback):
                self.fail(failure, traceback)
            case PackEnded(finished):
                self.checkpointed |= not finished
            case Notice(level, text) if text not in self._told:
                self._told.add(text)
                self.on_notice(level, text)


def _drain(pool: PoolProcess, seconds: float) -> None:
    """Give the pool time to end. Its messages are dropped, since the interrupt may have cut one in two."""
    deadline = time.monotonic() + seconds
    with suppress(OSError):
        while not pool.has_ended() and time.monotonic() < deadline:
            if pool.connection.poll(0.05):
                os.read(pool.connection.fileno(), 2**16)
