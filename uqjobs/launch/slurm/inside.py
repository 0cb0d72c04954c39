"""What runs inside the Slurm jobs."""

import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from uqjobs.errors import InputError
from uqjobs.launch.launchers import live_launcher
from uqjobs.launch.local.messages import STOP_SIGNALS, TrainingRequest
from uqjobs.launch.local.training import LocalTraining, checkpoint_seconds
from uqjobs.launch.notices import show_notices
from uqjobs.launch.progress_display import progress_in_log
from uqjobs.launch.slurm.commands import SlurmError, call_once, retrying
from uqjobs.launch.slurm.jobs import find_jobs
from uqjobs.launch.slurm.records import Record, Submission
from uqjobs.store.attempts import read_stored
from uqjobs.store.checkpoints import delete_finished
from uqjobs.store.failures import Failure, record_failure
from uqjobs.store.models import trained_already
from uqjobs.sweep.manifest import read_manifest

log = logging.getLogger("uqjobs")

RECORD_PATIENCE_SECONDS = 180  # after the launcher has finished, as NFS may show its file a minute late
FIRST_PROGRESS_PAUSE_SECONDS, LONGEST_PROGRESS_PAUSE_SECONDS = 3, 30
MOST_RESTARTS = 200
MOST_RESTARTS_WITHOUT_PROGRESS = 2


def train_task(submission: Submission, index: int) -> None:
    """Train what is missing of one task's runs. Every start of the job, first or requeued, comes through here."""
    show_notices()
    # submitit's handlers ignore SIGTERM, which is all the warning that scancel, preemption and requeueing give.
    received: set[int] = set()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _frame: received.add(number))

    log.info("The task is process %d on %s.", os.getpid(), socket.gethostname())
    record = _await_record(submission)
    folder, sweep, task = submission.folder, read_manifest(submission.snapshot), record.tasks[index]
    assigned, stored = set(task.run_ids), read_stored(folder)
    missing = {run.run_id: run for run in sweep.runs() if run.run_id in assigned and not stored.status_of(run)}
    if not missing:
        return
    placement = record.device, record.workers, record.cpus
    saved = trained_already(stored, missing.values())
    request = TrainingRequest(folder, sweep, frozenset(missing), *placement, checkpoint_seconds(), saved)
    on_change = _telling_progress(submission, task.job, done_before=1 - len(missing) / len(assigned))
    training = LocalTraining(request, submission.log(task.job), should_stop=lambda: bool(received), on_change=on_change)
    try:
        training.run()
    except InputError as error:
        training.fail(Failure(run_ids=list(training.left), cause="exception", message=str(error)))
    submission.write_progress(task.job, None)
    log.info("Saved %d of %d runs.", len(training.saved), len(missing))

    # After SIGTERM, what happens next is Slurm's affair, and requeueing would revive a cancelled job.
    if training.left and received == {signal.SIGUSR2}:
        _requeue(training, task.job, terminated=lambda: signal.SIGTERM in received)
    if training.left or training.failures:
        sys.exit(1)


def report_task(submission: Submission) -> None:
    """Record how the tasks ended while Slurm still knows, then build the report."""
    from uqjobs.analysis.report import report_after

    _await_record(submission)
    submission.mark_ended()
    folder = submission.folder
    jobs, stored = find_jobs(folder), read_stored(folder)
    for loss in jobs.losses(stored, only=submission):
        record_failure(folder, loss)
    delete_finished(folder, {run.run_id for run in read_manifest(folder).runs() if stored.status_of(run)})
    log.info("Wrote %s.", report_after(folder, read_manifest(submission.snapshot)).path)


def call_without_checkpoints[T](function: Callable[..., T], *args: Any) -> T:
    """Run a job that has nothing to save, so that a cancel ends it and the warning of the time limit does not."""
    show_notices()
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN if number == signal.SIGUSR2 else signal.SIG_DFL)
    return function(*args)


def _telling_progress(submission: Submission, job: str, done_before: float) -> Callable[[LocalTraining], None]:
    """In the task's log, and in a file for `status`, which is written ever more seldom to spare the file server."""
    in_log, began = progress_in_log(), time.monotonic()
    due = began

    def tell(training: LocalTraining) -> None:
        nonlocal due
        progress = replace(training.progress, share=done_before + (1 - done_before) * training.progress.share)
        in_log(progress, training.counts)
        if (now := time.monotonic()) >= due:
            due = now + min(FIRST_PROGRESS_PAUSE_SECONDS + (now - began) / 4, LONGEST_PROGRESS_PAUSE_SECONDS)
            submission.write_progress(job, progress)

    return tell


def _await_record(submission: Submission) -> Record:
    deadline = time.monotonic() + RECORD_PATIENCE_SECONDS
    while not (record := submission.read()):
        if (launcher := live_launcher(submission.folder)) and launcher.running is None:  # it is still submitting
            deadline = time.monotonic() + RECORD_PATIENCE_SECONDS
        if time.monotonic() > deadline:
            sys.exit("The launcher never completed this submission. Run the sweep again.")
        time.sleep(0.5)
    return record


def _requeue(training: LocalTraining, job: str, terminated: Callable[[], bool]) -> None:
    """Ask for another time slot, unless they are too short to be of use.

    `job` names a task as `12_3`. The SLURM_JOB_ID of an array's last task is the array's, and would requeue them all.
    """
    progressed = training.saved or training.checkpointed
    allowed = MOST_RESTARTS if progressed else MOST_RESTARTS_WITHOUT_PROGRESS
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= allowed:
        message = "The job keeps reaching its time limit. Raise time_min in the profile."
    else:
        log.info("The time limit is near. Requeueing.")
        try:
            retrying(lambda: terminated() or call_once("scontrol", "requeue", job))
            return
        except SlurmError as error:
            # Being requeued ends scontrol too, and a request that timed out may have been carried out after all.
            if terminated() or "Job is pending execution" in str(error):
                return
            message = f"The job reached time_min, and could not be requeued. {error}"
    training.fail(Failure(run_ids=list(training.left), cause="time limit", message=message))
