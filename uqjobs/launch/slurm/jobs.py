"""A folder's Slurm jobs: which are alive, and how the others ended."""

import os
import re
import shutil
import signal
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from uqjobs.files import if_present
from uqjobs.folder import Folder
from uqjobs.launch.progress import Progress, of_tasks
from uqjobs.launch.slurm.commands import ENDED, PATIENCE_SECONDS, Job, SlurmError, array_id, jobs_are_private, queue
from uqjobs.launch.slurm.records import Record, Submission
from uqjobs.store.attempts import Stored
from uqjobs.store.failures import Cause, Failure

RUNNING = ("RUNNING", "COMPLETING")
LOG_TAIL_BYTES = 8192
SETTLING_SECONDS = 60  # Slurm gives a cancelled job 30 s by default

# Slurm's name for an ending, the words that it leaves in the log, and ours. The first match decides.
ENDINGS: list[tuple[str, str, Cause, str]] = [
    ("OUT_OF_MEMORY", r"oom.kill|Exceeded job memory limit", "out of memory", "Raise mem_gb in the profile."),
    ("TIMEOUT", "DUE TO TIME LIMIT", "time limit", "The job reached time_min, and was not requeued."),
    ("NODE_FAIL", "DUE TO NODE FAILURE", "node failure", "The job's node went down."),
    ("PREEMPTED", "DUE TO PREEMPTION", "preempted", "The job made way for another, and was not requeued."),
    ("CANCELLED", r"JOB \d+ ON .* CANCELLED AT", "cancelled", "The job was cancelled."),
]
# What a log says of a job that has stopped, and of one that Slurm may start again.
STOPPED = r"Job completed successfully|CANCELLED AT|srun: error: .* task 0: "
MAY_RESTART = "Requeue(ing|d)|DUE TO (JOB REQUEUE|PREEMPTION|NODE FAILURE)"
NO_PYTHON = r"execve\(\)|error while loading shared libraries|Error while finding module specification"

# Reasons for pending that no amount of waiting cures.
HOPELESS = r"Partition(Config|TimeLimit|NodeLimit)|MaxMemPerLimit|BadConstraints|QOSMin|(QOS|Assoc)Max\w+Per(Job|Node)"
UNCONFIRMED = "Unconfirmed"
REASONS = {
    "Priority": "other jobs come first",
    "Resources": "no node is free yet",
    "Dependency": "they follow other jobs, as the report does",
    "JobArrayTaskLimit": "max_parallel jobs are running",
    "BeginTime": "requeued jobs wait a little",
    "PartitionDown": "the partition is out of service",
    "None": "Slurm has not looked yet",
    UNCONFIRMED: "submitted, with no sign of an end",
}


class Claim(NamedTuple):
    """That a job or a launcher means to train a run."""

    state: str  # `running` or `queued`
    since: datetime


@dataclass(frozen=True)
class Jobs:
    records: dict[Submission, Record] = field(default_factory=dict)
    listed: dict[str, Job] = field(default_factory=dict)
    unknown: str | None = None  # why Slurm could not be asked
    unseen: tuple[Submission, ...] = ()  # Slurm did not show their jobs, which are listed as their logs suggest

    @property
    def active(self) -> list[Job]:
        return [job for job in self.listed.values() if job.state not in ENDED]

    @property
    def caveat(self) -> str | None:
        """What a reader should know if some jobs are only presumed to wait or run."""
        if not self.unseen:
            return None
        why = self.unknown or "This cluster hides other users' jobs, and a colleague submitted some here."
        return (
            f"{why} Jobs count as queued or running until their logs say otherwise. If they have ended, have whoever "
            f"submitted them run `uqjobs cancel`, or delete {', '.join(str(each.directory) for each in self.unseen)}."
        )

    def claims(self) -> dict[str, Claim]:
        """The runs that a waiting or running job holds."""
        claims = {}
        for record in self.records.values():
            for task in record.tasks:
                if (job := self.listed.get(task.job)) and job.state not in ENDED:
                    claim = Claim("running" if job.state in RUNNING else "queued", record.at)
                    claims.update(dict.fromkeys(task.run_ids, claim))
        return claims

    def progress(self, stored: Stored) -> Progress | None:
        """Of the submissions that have a waiting or running task, from what the running ones last wrote."""
        running: list[Progress] = []
        others: list[float] = []
        active = {job.id: job.state for job in self.active}
        for submission, record in self.records.items():
            for task in record.tasks if any(task.job in active for task in record.tasks) else ():
                if active.get(task.job) in RUNNING and (written := submission.read_progress(task.job)):
                    running.append(written)
                else:
                    others.append(fmean(each in stored.winners for each in task.run_ids) if task.job in active else 1)
        return of_tasks(running, others) if running or others else None

    def losses(self, stored: Stored, only: Submission | None = None) -> list[Failure]:
        """Failures for the runs that ended jobs left unfinished.

        They are dated at submission, so that whatever a task recorded itself takes precedence.
        """
        losses = []
        for submission, record in self.records.items():
            for task in record.tasks if only in (None, submission) else ():
                job = self.listed.get(task.job)
                if job and job.state not in ENDED:
                    continue
                job = job or self.listed.get(array_id(task.job))  # tasks cancelled while waiting share a line
                lost = [run_id for run_id in task.run_ids if run_id not in stored.winners]
                if lost and (why := ending(job, log := read_log(submission, task.job))):
                    log_file = None if log is None else submission.log(task.job)
                    losses.append(Failure(run_ids=lost, cause=why[0], message=why[1], log=log_file, at=record.at))
        return losses


def find_jobs(folder: Folder, patience: float = PATIENCE_SECONDS) -> Jobs:
    """Ask for the queue once, and not at all about a folder that never went to Slurm.

    Slurm's silence is never taken for the end of a job, or its runs would be reported lost and submitted again.
    """
    records = {submission: submission.read() for submission in Submission.all_in(folder)}
    ours = [submission for submission, record in records.items() if not (record and _is_a_copy(submission, record))]
    if not ours:
        return Jobs()
    complete = {submission: record for submission in ours if (record := records[submission])}
    live = {submission: record for submission, record in complete.items() if not submission.is_marked_ended()}
    others = {submission: record for submission, record in live.items() if record.uid != os.getuid()}
    names = [name for submission in ours for name in (submission.name, submission.report_name)]
    try:
        listed = {job.id: job for job in queue(names, only_mine=not others, patience=patience if live else 0)}
        shown = set(map(array_id, listed))
        absent = {
            submission: record
            for submission, record in others.items()
            if record.uid is not None and shown.isdisjoint(array_id(task.job) for task in record.tasks)
        }
        unknown, hidden = None, absent if absent and jobs_are_private(patience) else {}
    except SlurmError as error:
        if live and not shutil.which("squeue"):  # such as a laptop, where the missing runs should be trained
            return Jobs(unknown=str(error))
        unknown, hidden, listed = str(error) if live else None, live, {}
    presumed = {submission: _presumed_alive(submission, record) for submission, record in hidden.items()}
    listed |= {job.id: job for jobs in presumed.values() for job in jobs}
    return Jobs(complete, listed, unknown, tuple(submission for submission, jobs in presumed.items() if jobs))


def find_settled_jobs(folder: Folder) -> Jobs:
    """Like `find_jobs`, but wait for jobs that are ending: only then does Slurm show whether they are requeued."""
    deadline = time.monotonic() + SETTLING_SECONDS
    jobs = find_jobs(folder)
    while any(job.state == "COMPLETING" for job in jobs.active) and time.monotonic() < deadline:
        time.sleep(1)
        jobs = find_jobs(folder)
    active = {job.id for job in jobs.active}
    for submission, record in jobs.records.items():
        if active.isdisjoint(task.job for task in record.tasks):
            submission.mark_ended()
    return jobs


def describe_wait(reason: str) -> str:
    if re.match(HOPELESS, reason):
        return f"{reason} (past a limit on time or size: cancel, and ask for less in the profile)"
    return f"{reason} ({REASONS[reason]})" if reason in REASONS else reason


def _presumed_alive(submission: Submission, record: Record) -> list[Job]:
    jobs = []
    for task in record.tasks:
        log = read_log(submission, task.job)
        if log is None or re.search(MAY_RESTART, log):
            jobs.append(Job(task.job, "PENDING", 0, UNCONFIRMED))
        elif not re.search(STOPPED, log):
            jobs.append(Job(task.job, "RUNNING", 0, UNCONFIRMED))
    return jobs


def _is_a_copy(submission: Submission, record: Record) -> bool:
    """In a copy of a results folder, the jobs are still the original's."""
    return os.path.exists(record.directory) and not record.directory.samefile(submission.directory)  # noqa: PTH110


def read_log(submission: Submission, job: str) -> str | None:
    """The end of the log of the job's last start."""

    def read(path: Path) -> str:
        with path.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
            text = log.read().decode(errors="replace")
        return re.split(r"(?m)^.*Starting with JobEnvironment.*\n?", text)[-1]

    try:
        return if_present(read, submission.folder.root / submission.log(job))
    except PermissionError:  # a colleague's
        return ""


def ending(job: Job | None, log: str | None) -> tuple[Cause, str] | None:
    """Why a job ended early, or None if it did not. Slurm forgets a job within minutes, and then its log must tell."""
    for state, words, cause, message in ENDINGS:
        if job.state == state if job else re.search(words, log or ""):
            return cause, message
    if job.state == "COMPLETED" if job else "Job completed successfully" in (log or ""):
        return None
    if log is None and job:
        return "exception", (
            "The job failed and left no log, so its node probably cannot see this folder. "
            "Choose one on a file system that the compute nodes share."
        )
    if log is None:
        return "cancelled", "The job left no log: it was cancelled while waiting, or its node cannot see this folder."
    if (job and job.signal == signal.SIGKILL) or re.search(r"task 0: Killed|\d+ Killed", log):
        return "killed", "The task was killed (SIGKILL, which is often for lack of memory)."
    if "task 0: User defined signal 2" in log:
        return "time limit", "The job neared time_min before Python had started. Raise time_min in the profile."
    if re.search(NO_PYTHON, log):
        return "exception", (
            "The job's node cannot run the Python that submitted it. Install Python and uqjobs on a file system that "
            "the compute nodes share, and load any modules that they need in the profile's setup."
        )
    said = [line for line in log.splitlines() if line.strip() and not line.startswith(("srun:", "submitit "))]
    return "exception", "The job ended early" + (f", saying: {said[-1][:300]}" if said else ".")
