"""Things that happen to a Slurm task. Each submits what `out` lacks, disturbs it, and checks what `status` says."""

import os
import re
import signal
from pathlib import Path

import uqjobs
from tests.launch.harness import checkpoints, eventually

LATER = {"extra": {"begin": "now+1hour"}}  # for jobs that are only to be looked at


def manual_method(directory):
    """Writes the manual's example of a user's own method, and gives its sweep file."""
    page = (Path(__file__).parents[3] / "docs" / "extending.md").read_text()
    code, sweep = re.search(r"```python\n(# mine\.py\n.*?)```.*?```yaml\n(.*?)```", page, re.DOTALL).groups()
    (directory / "mine.py").write_text(code)
    (directory / "sweep.yaml").write_text(sweep)
    return directory / "sweep.yaml"


def submit(sweep, out, **profile):
    """The one job that the sweep becomes."""
    outcome = uqjobs.run(sweep, out=out, cluster={"time_min": 10, "max_parallel": 1} | profile, report=False)
    [job] = outcome.status.jobs
    return job


def log_of(job, out):
    return "".join(path.read_text() for path in out.glob(f"jobs/*/{job}_0_log.out"))


def process_of(job, out):
    """Without control groups Slurm lists no processes, so the task says which it is."""
    return int(re.findall(r"The task is process (\d+)", log_of(job, out))[-1])


def restarts(slurm, *options):
    rows = slurm("squeue", "--noheader", "--array", "--Format=JobArrayID,RestartCnt", *options).splitlines()
    return {job: int(count) for job, count in map(str.split, rows)}


def start_training(sweep, out, **profile):
    job = submit(sweep, out, **profile)
    eventually(lambda: "Training" in log_of(job, out))
    status = uqjobs.status(out)
    assert status.running == status.total - status.ok
    return job


def assert_failed(slurm, out, cause):
    slurm.drain()
    status = uqjobs.status(out)
    assert status.failed == status.total - status.ok > 0
    [failure] = status.failures
    assert failure.cause == cause, failure
    assert os.path.exists(failure.log)  # noqa: PTH110


def assert_requeued(sweep, out, job):
    """It waits with its checkpoints, and running the command again meanwhile submits nothing."""
    status = eventually(lambda: (status := uqjobs.status(out)).queued and status, pause=0.3)
    assert (status.failed, status.missing) == (0, 0)
    assert job in status.jobs
    assert checkpoints(out) or status.ok
    assert uqjobs.run(sweep, out=out, cluster={}, report=False).submitted == 0


def scancel(slurm, sweep, out):
    slurm("scancel", start_training(sweep, out))
    assert_failed(slurm, out, "cancelled")
    assert checkpoints(out)


def sigkill(slurm, sweep, out):
    job = start_training(sweep, out)
    os.kill(process_of(job, out), signal.SIGKILL)
    assert_failed(slurm, out, "killed")


def warning_of_time_limit(slurm, sweep, out):
    job = start_training(sweep, out)
    slurm("scancel", "--signal=USR2", job)
    assert_requeued(sweep, out, job)


def requeue(slurm, sweep, out):
    job = start_training(sweep, out)
    slurm("scontrol", "requeue", job)
    assert_requeued(sweep, out, job)


def preemption(slurm, sweep, out):
    job = start_training(sweep, out, partition="low")
    everything = ("--partition=cpu", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=sleep 600")
    intruder = slurm("sbatch", "--parsable", *everything).strip()
    assert_requeued(sweep, out, job)
    slurm("scancel", intruder)
