"""Calls to Slurm's own commands, from 22.05 on. A controller that is busy or restarting is asked again."""

import logging
import os
import re
import subprocess
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

log = logging.getLogger("uqjobs")

PATIENCE_SECONDS = 300
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 20
HUNG_SECONDS = 300  # Slurm's commands retry by themselves for up to two minutes

ENDED = {
    "COMPLETED",
    "CANCELLED",
    "FAILED",
    "TIMEOUT",
    "OUT_OF_MEMORY",
    "NODE_FAIL",
    "BOOT_FAIL",
    "DEADLINE",
    "PREEMPTED",
}

# Slurm exits with 1 whatever went wrong, so only its words tell the kinds of error apart.
QUEUE_FULL = "Resource temporarily unavailable|MaxJobCount limit reached"
PASSING_FAULT = (
    "Socket timed out|Connection (timed out|refused|reset)|Unable to contact slurm controller|Zero Bytes were"
    "|Communication connection failure|Message (send|receive) failure|Unexpected (message received|missing socket)"
    f"|in standby mode|Rate limit exceeded|try again later|credential expired|{QUEUE_FULL}"
)
CLUSTER_FAULT = (
    "[Aa]uthentication|Munge|configuration (file|source)|Incompatible versions|Insane message length"
    "|System submissions disabled|I/O error writing script|Slurm internal error"
)
# `sbatch --test-only` says these of nodes that are only out of service too, where `sbatch` would queue the job.
NO_NODE_NOW = (
    "Requested (node configuration is not available|partition configuration not available now|nodes are busy)"
    "|Required node not available|Partition in DOWN state|reservation not usable now|maintenance reservation"
)


class SlurmError(OSError):
    """Slurm could not be asked, or a job did not do its work."""


class SlurmBusyError(SlurmError):
    """A fault that passes. Slurm may or may not have done what it was asked."""


class SlurmRefusedError(SlurmError):
    """sbatch understood the request, and said no."""


class Job(NamedTuple):
    id: str  # `12`, or `12_3` in an array
    state: str
    signal: int  # the one that ended it, or 0
    reason: str


def array_id(job: str) -> str:
    """The id that sbatch gave: that of a task's array, or of a plain job."""
    return job.partition("_")[0]


def call(*command: str, patience: float = PATIENCE_SECONDS) -> str:
    """The output of a command that does no harm if it is carried out twice."""
    return retrying(lambda: call_once(*command), patience)


def call_once(*command: str, script: str = "") -> str:
    try:
        done = subprocess.run(
            command,
            input=script,
            env=_clean_environment(),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=HUNG_SECONDS,
        )
    except FileNotFoundError:
        raise SlurmError(f"There is no {command[0]} on this host.") from None
    except subprocess.TimeoutExpired:
        raise SlurmBusyError(f"{command[0]} gave no answer in {HUNG_SECONDS} s.") from None
    if not done.returncode:
        return done.stdout
    if done.returncode < 0:
        raise SlurmError(f"{command[0]} was ended by signal {-done.returncode}.")
    lines = (line.strip().removeprefix(f"{command[0]}: ").removeprefix("error: ") for line in done.stderr.splitlines())
    said = f'Slurm said: "{"; ".join(filter(None, lines))}".'
    if re.search(PASSING_FAULT, said):
        raise SlurmBusyError(said)
    raise SlurmRefusedError(said) if command[0] == "sbatch" and not re.search(CLUSTER_FAULT, said) else SlurmError(said)


def retrying[T](attempt: Callable[[], T], patience: float = PATIENCE_SECONDS) -> T:
    """Repeat `attempt` through passing faults for `patience` seconds, with pauses that double."""
    deadline, pause = time.monotonic() + patience, FIRST_PAUSE_SECONDS
    while True:
        try:
            return attempt()
        except SlurmBusyError as fault:
            if time.monotonic() >= deadline:
                raise SlurmError(f"Slurm's controller is busy or down. {fault}") from None
            if pause == FIRST_PAUSE_SECONDS:
                log.warning("%s Trying again for up to %d s.", fault, patience)
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


def _clean_environment() -> dict[str, str]:
    """Without the variables that would override a job's options, filter a listing, or describe a job that we are in."""
    hidden = ("SLURM_", "SLURMD_", "SBATCH_", "SRUN_", "SQUEUE_", "SCANCEL_", "SINFO_", "SCONTROL_", "SUBMITIT_")
    needed = ("SLURM_CONF", "SLURM_JWT", "SLURM_SACK_")  # they find the cluster, and authenticate to it
    of_this_node = {"CUDA_VISIBLE_DEVICES", *(["TMPDIR"] if "SLURM_JOB_ID" in os.environ else [])}
    return {
        name: value
        for name, value in os.environ.items()
        if (name.startswith(needed) or not name.startswith(hidden)) and name not in of_this_node
    }


def slurm_version() -> str:
    """Such as `24.11.5`."""
    return call("sbatch", "--version").split()[-1]


def queue(names: Collection[str], only_mine: bool = True, patience: float = PATIENCE_SECONDS) -> list[Job]:
    """The jobs with these names that wait, run or ended a few minutes ago.

    sacct would remember for longer, but needs accounting and lags by seconds.
    """
    fields = "JobArrayID:|,State:|,exit_code:|,Reason:"
    listing = call(*_squeue(names, only_mine), "--array", "-O", fields, patience=patience)
    return [_parse_job(line) for line in listing.splitlines()]


def _squeue(names: Collection[str], only_mine: bool = True) -> list[str]:
    # The controller filters by user, but squeue filters by name only after fetching every job of the cluster.
    users = [f"--user={os.getuid()}"] if only_mine else []
    return ["squeue", "--noheader", "--all", "--states=all", f"--name={','.join(names)}", *users]


def _parse_job(line: str) -> Job:
    if not (fields := re.fullmatch(r"(\d[^|]*)\|(\w+)\|(?:(-?\d+)(?::(\d+))?)?\|(.*)", line.strip())):
        raise SlurmError(f'squeue printed a line that uqjobs cannot read: "{line}".')
    job, state, first, second, reason = fields.groups()
    # 22.05 prints a wait status. Later versions print `code:signal`, or nothing.
    code, signal = (int(first), int(second)) if second else divmod(int(first or 0), 256)
    return Job(job, state, signal & 0x7F or max(0, code - 128), reason)  # a shell adds 128 to its child's signal


def sbatch(script: Path, name: str) -> str:
    """Submit the script, whose job has this name, and return the job's id.

    A controller that times out may still take the job, so after a fault the queue is searched before each new try.
    """
    tries = 0

    def accepted() -> list[str]:
        rows = (row.partition(" ") for row in call_once(*_squeue([name]), "--format=%F %o").splitlines())
        return sorted({job for job, _, command in rows if command.strip().endswith(script.name)}, key=int)

    def attempt() -> str:
        nonlocal tries
        if tries:
            if not (found := accepted()):  # a controller that has just woken answers its backlog in any order
                time.sleep(5 * FIRST_PAUSE_SECONDS)
                found = accepted()
            if found:
                return found[0]
        tries += 1
        output = call_once("sbatch", "--parsable", str(script))
        if not (job := re.search(r"^(?:Submitted batch job )?(\d+)(;.*)?$", output, re.MULTILINE)):
            raise SlurmError(f'sbatch printed no job id, but "{output.strip()}".')
        return job[1]

    job = retrying(attempt)
    if tries > 1 and (late := [other for other in retrying(accepted) if other != job]):
        call("scancel", *late)
    return job


def refusal(script: str, tasks: int = 1) -> str | None:
    """Why Slurm would not start this many tasks of the script as things stand. Nothing is submitted."""

    def attempt() -> str | None:
        try:
            call_once("sbatch", "--test-only", *([f"--array=0-{tasks - 1}"] if tasks > 1 else []), script=script)
        except SlurmError as error:
            if isinstance(error, SlurmRefusedError) or (tasks > 1 and re.search(QUEUE_FULL, str(error))):
                return str(error)
            raise
        return None

    return retrying(attempt)


def is_final(reason: str | None) -> bool:
    """Whether a `refusal` is sure to hold for a real submission too."""
    return reason is not None and not re.search(NO_NODE_NOW, reason)


def all_nodes_in_service(partition: str | None) -> bool:
    listing = call("sinfo", "--noheader", "--format=%a %T", *([f"--partition={partition}"] if partition else []))
    return all(
        re.fullmatch(r"up (idle|mixed|allocated|completing|planned)[-+~#]?", row) for row in listing.splitlines()
    )


def jobs_are_private(patience: float) -> bool:
    """Whether the cluster hides each user's jobs from the others."""
    return bool(re.search(r"^PrivateData *=.*\bjobs\b", call("scontrol", "show", "config", patience=patience), re.M))
