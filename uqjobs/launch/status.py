"""The state of every run of a folder's sweep. Shards are the proof; the scheduler and other records only explain."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from uqjobs.folder import Folder
from uqjobs.launch.launchers import Launcher, live_launcher
from uqjobs.launch.progress import Progress
from uqjobs.launch.slurm.jobs import Claim, Jobs, find_jobs
from uqjobs.store.attempts import Stored, read_stored
from uqjobs.store.failures import Failure, latest_by_run, read_failures
from uqjobs.sweep.manifest import read_manifest
from uqjobs.sweep.runs import Run

STATES = ("ok", "diverged", "failed", "running", "queued", "missing")
PATIENCE_SECONDS = 45  # with a busy controller; the logs then give a fair answer


@dataclass(frozen=True)
class Counts:
    total: int
    ok: int
    diverged: int
    failed: int
    running: int
    queued: int
    missing: int


@dataclass(frozen=True)
class FailedRuns:
    """Runs that failed in the same way."""

    runs: int
    methods: list[str]
    cause: str
    message: str
    log: str | None


@dataclass(frozen=True)
class Status(Counts):
    methods: dict[str, Counts]
    failures: list[FailedRuns]
    pending: dict[str, int]  # Slurm's reason -> how many jobs wait for it
    jobs: list[str]  # the Slurm jobs that wait or run, the report's included
    caveat: str | None  # why `running`, `queued` or `missing` may be out of date
    progress: Progress | None = None  # of the launcher or the jobs that are at work

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def status(directory: str | Path) -> Status:
    """Count the folder's runs by state, with one look at Slurm's queue at most."""
    folder = Folder(Path(directory))
    runs = list(read_manifest(folder).runs())
    # In this order, a run that finishes meanwhile is found in its shard and never taken for lost.
    launcher, jobs = live_launcher(folder), find_jobs(folder, PATIENCE_SECONDS)
    stored = read_stored(folder)
    stored.warn_of_damage()
    return tally(folder, runs, stored, jobs, launcher=launcher)


def tally(
    folder: Folder,
    runs: Sequence[Run],
    stored: Stored,
    jobs: Jobs,
    launcher: Launcher | None = None,
    unrecorded: Sequence[Failure] = (),
) -> Status:
    """`unrecorded` are failures that the caller knows of, and that a full disk may have kept out of the folder."""
    failure_of = latest_by_run([*jobs.losses(stored), *read_failures(folder), *unrecorded])
    claims, claim_on_the_rest = jobs.claims(), None
    if launcher and launcher.running is not None:
        claims |= dict.fromkeys(launcher.running, Claim("running", launcher.since))
        claim_on_the_rest = Claim("queued", launcher.since)

    def state_of(run: Run) -> str:
        if finished := stored.status_of(run):
            return finished
        claim, failure = claims.get(run.run_id, claim_on_the_rest), failure_of.get(run.run_id)
        if claim and not (failure and failure.at > claim.since):
            return claim.state
        return "failed" if failure else "missing"

    states: dict[str, Counter[str]] = defaultdict(Counter)
    failed: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        state = state_of(run)
        states[run.setting.label][state] += 1
        if state == "failed":
            failed[failure_of[run.run_id].cause, failure_of[run.run_id].message].append(run)

    counts, caveat = _count(sum(states.values(), Counter())), jobs.caveat
    if jobs.unknown and not jobs.records and counts["missing"]:
        caveat = f"{jobs.unknown} Any runs that are still with Slurm count as missing."
    return Status(
        **counts,
        methods={label: Counts(**_count(counter)) for label, counter in states.items()},
        failures=[
            FailedRuns(
                len(alike),
                list(dict.fromkeys(run.setting.label for run in alike)),
                cause,
                message,
                failure_of[alike[0].run_id].log_path(folder),
            )
            for (cause, message), alike in failed.items()
        ],
        pending=dict(Counter(job.reason for job in jobs.active if job.state == "PENDING")),
        jobs=[job.id for job in jobs.active],
        caveat=caveat,
        progress=(launcher and launcher.progress) or jobs.progress(stored),
    )


def _count(states: Counter[str]) -> dict[str, int]:
    return {"total": states.total()} | {state: states[state] for state in STATES}
