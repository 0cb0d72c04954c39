"""Putting a submission's jobs into the queue: all of them once, or none."""

import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from submitit import SlurmExecutor
from submitit.core.utils import DelayedSubmission, JobPaths, temporary_save_path

from uqjobs.errors import InputError
from uqjobs.launch.slurm.commands import Job, SlurmError, SlurmRefusedError, call, queue, sbatch
from uqjobs.launch.slurm.executors import memory_gb, script_of
from uqjobs.launch.slurm.jobs import HOPELESS
from uqjobs.launch.slurm.profile import Profile
from uqjobs.launch.slurm.records import Submission

log = logging.getLogger("uqjobs")

CANCEL_PATIENCE_SECONDS = 45
VERDICT_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)  # by default, the scheduler looks at a new job within 3 s


def submit_calls(executor: SlurmExecutor, calls: Sequence[Callable[[], object]], **changes: Any) -> list[str]:
    """Submit one job, or an array with a task for each call, and return their ids.

    The executor's own `submit` cannot take up a job that Slurm accepted after sbatch had timed out. Calls are stored
    only under the id that is returned, so a copy of the job that turns up later has nothing to run.
    """
    script = executor.folder / f"{uuid4().hex[:10]}_submission.sh"
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_bytes(os.fsencode(script_of(executor, len(calls), **changes)))
    job = sbatch(script, executor.parameters["job_name"])
    jobs = [f"{job}_{index}" for index in range(len(calls))] if len(calls) > 1 else [job]
    script.rename(JobPaths(executor.folder, job).submission_file)
    for job, function in zip(jobs, calls, strict=True):
        with temporary_save_path(JobPaths(executor.folder, job).submitted_pickle) as temporary:
            DelayedSubmission(function).dump(temporary)
    return jobs


@contextmanager
def withdrawn_on_error(submission: Submission) -> Iterator[None]:
    """If the block fails or is interrupted, remove the submission's files and cancel its jobs."""
    try:
        yield
    except BaseException as error:
        shutil.rmtree(submission.directory, ignore_errors=True)
        try:
            for name in (submission.report_name, submission.name):
                call("scancel", f"--name={name}", f"--user={os.getuid()}", patience=CANCEL_PATIENCE_SECONDS)
        except SlurmError:
            log.warning("Slurm may still hold jobs named %s. They will do nothing.", submission.name)
        if isinstance(error, SlurmRefusedError):
            raise refused(str(error)) from error
        raise


def await_verdict(submission: Submission, first_job: str) -> list[Job]:
    """The submission's jobs, once the scheduler has looked at the first. Newer Slurm gives no reason until then."""
    for pause in VERDICT_PAUSES:
        time.sleep(pause)
        jobs = queue([submission.name])
        if not any((job.id, job.state, job.reason) == (first_job, "PENDING", "None") for job in jobs):
            break
    return jobs


def check_can_start(jobs: Iterable[Job], profile: Profile) -> None:
    """Slurm accepts a job that is over a limit on time or size, even in a test, and leaves it pending for ever."""
    if "," in (profile.partition or ""):  # the reason would be that of only one of them
        return
    for job in jobs:
        if job.state == "PENDING" and re.match(HOPELESS, job.reason):
            raise refused(
                f'Slurm would never start them, for the reason "{job.reason}": a task of {profile.time_min} minutes '
                f"and {memory_gb(profile):g} GB is past a limit on time or size. `sinfo -s` shows the partitions' "
                "time limits."
            )


def refused(reason: str) -> InputError:
    remedy = "Run again when some of your jobs have ended." if "SubmitJob" in reason else "Check the cluster profile."
    return InputError(f"The jobs were refused, and none was submitted. {reason} {remedy}")
