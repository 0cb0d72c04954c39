"""Calling one function on a compute node, in a job like a sweep's tasks."""

import logging
import pickle
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from submitit.core.utils import JobPaths

from uqjobs.files import if_present
from uqjobs.folder import Folder
from uqjobs.launch.slurm.commands import ENDED, Job, SlurmError, queue
from uqjobs.launch.slurm.executors import task_executor
from uqjobs.launch.slurm.follow import pause_between_polls
from uqjobs.launch.slurm.inside import call_without_checkpoints
from uqjobs.launch.slurm.jobs import describe_wait, ending, read_log
from uqjobs.launch.slurm.profile import Profile, check_request
from uqjobs.launch.slurm.queueing import check_can_start, submit_calls, withdrawn_on_error
from uqjobs.launch.slurm.records import Submission

log = logging.getLogger("uqjobs")

FILE_DELAY_SECONDS = 90  # NFS may show a node's file a minute late
LOG_LINES_SHOWN = 12


def run_one_job[T](profile: Profile, directory: Path, function: Callable[..., T], *args: Any, minutes: int = 10) -> T:
    """The result of `function(*args)` in a job with the profile's resources, for at most `minutes`.

    The job's files go in `directory / "jobs"`, and stay there only if it fails. Raises `InputError` if Slurm refuses
    the profile, and otherwise `SlurmError`, with the cause on the first line and the end of the log below it.
    """
    submission = Submission.new(Folder(directory.absolute()), "check")
    check_request(submission.folder.root, profile, "auto")
    profile = profile.model_copy(update={"time_min": min(minutes, profile.time_min)})
    with withdrawn_on_error(submission):
        work = partial(call_without_checkpoints, function, *args)
        [job_id] = submit_calls(task_executor(submission, profile), [work])
        job = _await_end(submission, job_id, profile)

    result_file = JobPaths(submission.directory, job_id).result_pickle
    deadline = time.monotonic() + (FILE_DELAY_SECONDS if not job or job.state == "COMPLETED" else 0)
    # Listing the folder makes NFS look again, where asking for the file would repeat a remembered "no".
    while result_file not in submission.directory.iterdir() and time.monotonic() < deadline:
        time.sleep(1)
    if stored := if_present(Path.read_bytes, result_file):
        outcome, value = pickle.loads(stored)
        if outcome == "success":
            shutil.rmtree(submission.directory, ignore_errors=True)
            return value

    text = read_log(submission, job_id)
    _cause, message = ending(job, text) or (None, "The job ended, but its result did not reach this host.")
    if text is not None:
        tail = text.strip().splitlines()[-LOG_LINES_SHOWN:]
        message += "\n  ".join([f"\nThe end of {submission.folder.root / submission.log(job_id)}:", *tail])
    raise SlurmError(message)


def _await_end(submission: Submission, job_id: str, profile: Profile) -> Job | None:
    """The job as it ended, or None if Slurm has already forgotten it."""
    started, told = time.monotonic(), ""
    while True:
        job = next((job for job in queue([submission.name]) if job.id == job_id), None)
        if not job or job.state in ENDED:
            return job
        check_can_start([job], profile)
        news = f"waiting: {describe_wait(job.reason)}" if job.state == "PENDING" else "running"
        if news != told:
            log.info("Job %s is %s.", job_id, told := news)
        pause_between_polls(started)
