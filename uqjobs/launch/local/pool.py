"""The pool: a process that has loaded torch once, forks the workers, and replaces those that die."""

import logging
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from ctypes import c_bool
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import pandas  # noqa: F401  (pyarrow would load it in every worker, at its first array)

from uqjobs.launch.hardware import Hardware
from uqjobs.launch.local import worker
from uqjobs.launch.local.messages import (
    STOP_SIGNALS,
    Advanced,
    CannotFork,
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
from uqjobs.launch.local.tracking import Tracker
from uqjobs.planning.packs import Group, group_runs
from uqjobs.planning.schedule import Pack, PackScheduler, most_workers, useful_workers
from uqjobs.stacking.devices import Device
from uqjobs.store.failures import Failure

MOST_DEATHS = 3  # of workers that held one run, before it is given up
MEMORY_PER_WORKER = 2**30
SECONDS_BETWEEN_UPDATES = 0.5  # of the launcher's progress
FIT_GRACE_SECONDS = 3.0  # after a stop, for a worker to save the estimators that it has fitted

# macOS's system libraries do not survive a fork.
processes: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


def serve(launcher: Connection, request: TrainingRequest) -> None:
    """Carry out the request, telling the launcher of all that happens."""
    if request.device == "cpu":
        _hide_gpus()
    found = _survey(launcher, request)
    launcher.send(found)
    if isinstance(found, Refused):
        return
    gpus = [gpu.identifier for gpu in found.gpus if not gpu.fault]
    problems = found.problems() if request.device != "cpu" else []
    if request.device == "cuda" and not gpus:
        reason = " ".join(problems) or found.why_no_gpu()
        launcher.send(Refused(f"A GPU was asked for, but none can be used. {reason} --device cpu trains without one."))
        return
    for problem in problems:
        launcher.send(Notice(logging.WARNING, problem))

    device: Device = "cuda" if gpus else "cpu"
    groups = group_runs(request.sweep, request.run_ids, device)
    if request.saved.keys() >= request.run_ids:  # nothing is trained, so nothing repays compiling
        groups = [replace(group, compiled=False) for group in groups]
    if request.skipped_paths is not None:
        groups = [replace(group, compiled=not group.of_estimators) for group in groups]
    if device == "cpu":
        _hide_gpus()
    on_gpus = _count_workers(request, [group for group in groups if gpus and not group.of_estimators], len(gpus))
    cpus = min(request.cpus, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MEMORY_PER_WORKER)
    on_cpus = _count_workers(request, [group for group in groups if not gpus or group.of_estimators], cpus - on_gpus)
    Pool(launcher, request, groups, [*(gpus[slot % len(gpus)] for slot in range(on_gpus)), *[None] * on_cpus]).run()


def _count_workers(request: TrainingRequest, groups: list[Group], available: int) -> int:
    if not groups:
        return 0
    return min(request.workers, most_workers(groups)) if request.workers else useful_workers(groups, available)


def _hide_gpus() -> None:
    """Autograd and the compiler would start every visible GPU, even for work on the CPU."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def _start(target: Any, *arguments: object) -> tuple[BaseProcess, Connection]:
    ours, theirs = multiprocessing.Pipe()
    process = processes.Process(target=target, args=(theirs, *arguments))
    process.start()
    theirs.close()
    return process, ours


def _survey(launcher: Connection, request: TrainingRequest) -> Hardware | Refused:
    global processes
    process, connection = _start(worker.survey, request)
    try:
        while isinstance(message := connection.recv(), Notice):
            launcher.send(message)
    except EOFError:
        sys.exit("The process that checks the sweep's code and looks for GPUs died.")
    process.join()
    if not isinstance(message, CannotFork):
        return message
    if processes.get_start_method() == "spawn":
        sys.exit("torch cannot compute a gradient, even in a new process.")
    processes = multiprocessing.get_context("spawn")  # each worker then imports torch for itself
    return _survey(launcher, request)


@dataclass
class Worker:
    process: BaseProcess
    connection: Connection
    gpu: str | None
    pack: Pack | None = None
    skipped_paths: int = 0
    since: float = 0.0
    unsaved: dict[str, int] = field(default_factory=dict)  # run id -> position in its group


class Pool:
    def __init__(
        self, launcher: Connection, request: TrainingRequest, groups: list[Group], gpus: list[str | None]
    ) -> None:
        self.launcher, self.request, self.groups, self.gpus = launcher, request, groups, gpus
        on_cpus = gpus.count(None)
        for_gpus = PackScheduler(groups, len(gpus) - on_cpus, lambda group: not group.of_estimators)
        for_cpus = PackScheduler(groups, on_cpus, lambda group: group.of_estimators or on_cpus == len(gpus))
        self.schedulers = {gpu: for_gpus if gpu else for_cpus for gpu in gpus}
        self.skipped_paths = [request.skipped_paths or 0] * len(groups)
        self.stopping = processes.RawValue(c_bool, False)
        self.workers: dict[Any, Worker] = {}  # by connection
        self.tracker = Tracker(groups)

    def run(self) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: setattr(self.stopping, "value", True))
        for gpu in self.gpus:
            self._start_worker(gpu)
        devices = dict.fromkeys("CUDA" if gpu else "the CPU" for gpu in self.gpus)
        self.launcher.send(Started(" and ".join(devices), len(self.workers)))
        last_at_work = updated = time.monotonic()
        while self.workers:
            # A worker's own children may keep its connection open, so its death is looked for as well.
            wait(self.workers, timeout=1)
            for each in list(self.workers.values()):
                self._read_messages(each)
            if time.monotonic() - updated >= SECONDS_BETWEEN_UPDATES:
                updated = time.monotonic()
                self.launcher.send(self.tracker.progress())
            if not self.stopping.value:
                last_at_work = time.monotonic()
            elif time.monotonic() - last_at_work > FIT_GRACE_SECONDS:
                self._end_fits()

    def _end_fits(self) -> None:
        """A fit cannot be paused, and waiting for it would miss the chance to requeue."""
        for each in self.workers.values():
            if each.pack and self.groups[each.pack.group].of_estimators:
                each.process.kill()

    def _start_worker(self, gpu: str | None) -> None:
        if self.schedulers[gpu].has_work and not self.stopping.value:
            # Set here, as a spawned worker's imports may start CUDA, which reads it only once. Estimators get no GPU.
            os.environ["CUDA_VISIBLE_DEVICES"] = gpu or ""
            process, connection = _start(worker.work, self.request, self.groups, gpu, self.stopping)
            self.workers[connection] = Worker(process, connection, gpu)
            self._assign_pack(self.workers[connection])

    def _assign_pack(self, to: Worker) -> None:
        warm = to.pack.group if to.pack else None
        to.pack = None if self.stopping.value else self.schedulers[to.gpu].next_pack(warm)
        to.unsaved = {self.groups[to.pack.group].runs[at].run_id: at for at in to.pack.positions} if to.pack else {}
        to.skipped_paths = self.skipped_paths[to.pack.group] if to.pack else 0
        to.since = time.monotonic()
        self.tracker.release(to.connection)
        if to.pack:
            self.tracker.assign(to.connection, to.pack.group, len(to.unsaved), to.since)
        with suppress(ConnectionError):  # it has died, which is noticed next
            to.connection.send(to.pack and (to.pack, to.skipped_paths))
        self.launcher.send(Training([run_id for each in self.workers.values() for run_id in each.unsaved]))

    def _read_messages(self, to: Worker) -> None:
        alive = to.process.is_alive()
        try:
            while to.connection.poll():
                self._handle(to, to.connection.recv())
        except (EOFError, OSError):
            alive = False
        if not alive:
            self._handle_exit(to)

    def _handle(self, sender: Worker, message: object) -> None:
        match message:
            case Advanced():
                self.tracker.advance(sender.connection, message, time.monotonic())
                return
            case Saved(run_ids):
                self.tracker.finish(sender.connection, len(run_ids), time.monotonic())
                for run_id in run_ids:
                    sender.unsaved.pop(run_id, None)
            case Failed(failure):
                self.tracker.give_up(sender.connection)
                failure.run_ids, sender.unsaved = list(sender.unsaved), {}
                self.stopping.value |= failure.cause == "disk full"  # every other pack would fail too
            case PackEnded() if sender.pack:
                self.schedulers[sender.gpu].note_time(sender.pack, time.monotonic() - sender.since)
                self._assign_pack(sender)
        self.launcher.send(message)

    def _handle_exit(self, dead: Worker) -> None:
        dead.process.join()
        del self.workers[dead.connection]
        dead.connection.close()
        if dead.pack and dead.unsaved and not self.stopping.value:
            how = describe_exit(dead.process.exitcode or 0)
            if dead.pack.deaths + 1 < MOST_DEATHS:
                # On a GPU, the likely cause of any death but a kill from outside is a generated kernel or a graph.
                if slower := dead.gpu is not None and dead.process.exitcode != -signal.SIGKILL:
                    group = dead.pack.group
                    self.skipped_paths[group] = max(self.skipped_paths[group], dead.skipped_paths + 1)
                again = "Its runs are being tried again" + (", on a slower path." if slower else ".")
                self.launcher.send(Notice(logging.WARNING, f"A worker {how}. {again}"))
                self.schedulers[dead.gpu].retry(replace(dead.pack, positions=list(dead.unsaved.values())))
            else:
                self.tracker.give_up(dead.connection)
                message = f"{MOST_DEATHS} workers died on these runs; the last {how}."
                self.launcher.send(Failed(Failure(run_ids=list(dead.unsaved), cause="killed", message=message)))
        self.tracker.release(dead.connection)
        if dead.pack:  # it was not dismissed
            self._start_worker(dead.gpu)
