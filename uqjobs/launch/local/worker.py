"""One worker: trains the packs that it is assigned, on one thread or one GPU."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence
from ctypes import c_bool
from multiprocessing.connection import Connection

import torch

from uqjobs.errors import InputError
from uqjobs.launch.hardware import Gpu, Hardware
from uqjobs.launch.local.messages import (
    STOP_SIGNALS,
    CannotFork,
    Failed,
    Notice,
    PackEnded,
    Refused,
    Saved,
    TrainingRequest,
)
from uqjobs.launch.local.reporting import Reporter
from uqjobs.launch.notices import send_notices
from uqjobs.planning.packs import Group
from uqjobs.stacking.torch_internals import parent_started_cuda
from uqjobs.stacking.verification import gpu_fault
from uqjobs.training.code_checks import check_own_code
from uqjobs.training.packs import GpuLost
from uqjobs.training.rescoring import score_again
from uqjobs.training.trainers import train_runs


def work(
    pool: Connection, request: TrainingRequest, groups: Sequence[Group], gpu: str | None, stopping: c_bool
) -> None:
    """Serve the pool until it sends None, or a pack fails: after that, CUDA may be unusable in this process."""
    _join(pool)
    while assigned := pool.recv():
        pack, skipped_paths = assigned
        group = groups[pack.group]
        runs = [group.runs[position] for position in pack.positions]
        try:
            if scored := {run.run_id for run in score_again(request.folder, runs, request.saved)}:
                pool.send(Saved(list(scored)))
            runs = [run for run in runs if run.run_id not in scored]
            reporter = Reporter(runs, pool.send)
            hook = {"on_fitted": reporter.on_fitted} if group.of_estimators else {"on_progress": reporter.on_progress}
            finished = not runs or train_runs(
                request.folder,
                runs,
                device="cpu" if gpu is None else "cuda",
                compiled=group.compiled,
                planned=group.planned,
                skipped_paths=skipped_paths,
                should_stop=lambda: stopping.value,
                on_saved=lambda run_ids: pool.send(Saved(list(run_ids))),
                checkpoint_seconds=request.checkpoint_seconds,
                **hook,
            )
        except GpuLost:
            sys.exit(1)  # as after any crash, the pool gives the pack to a new worker, on a slower path
        except (Exception, SystemExit) as error:
            pool.send(Failed.by(error))
            return
        pool.send(PackEnded(finished))


def survey(pool: Connection, request: TrainingRequest) -> None:
    """Check the user's code and try the GPUs. Either may start CUDA, after which a process cannot fork."""
    _join(pool)
    if not _survived_fork():
        pool.send(CannotFork())
        return
    try:
        if any(setting.code for setting in request.sweep.settings):
            check_own_code(request.folder, request.sweep)
    except InputError as error:
        pool.send(Refused(str(error)))
        return
    warnings.simplefilter("ignore")  # torch's own about an unsuitable GPU or driver would repeat ours at length
    count = torch.cuda.device_count() if request.device != "cpu" and torch.cuda.is_available() else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = [_gpu(index, visible.split(",")[index] if visible else str(index)) for index in range(count)]
    pool.send(Hardware(str(torch.__version__), torch.version.cuda, gpus))


def _survived_fork() -> bool:
    try:
        torch.ones(1, requires_grad=True).sum().backward()
    except RuntimeError:
        return False
    return not parent_started_cuda()


def _gpu(index: int, identifier: str) -> Gpu:
    properties = torch.cuda.get_device_properties(index)
    return Gpu(identifier, properties.name, (properties.major, properties.minor), gpu_fault(index))


def _join(pool: Connection) -> None:
    for number in STOP_SIGNALS:  # Slurm signals every process; the pool decides when to stop
        signal.signal(number, lambda *_: None)
    send_notices(lambda level, text: pool.send(Notice(level, text)))
    torch.set_num_threads(1)
