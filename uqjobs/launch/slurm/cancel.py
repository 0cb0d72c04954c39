"""`uqjobs cancel`."""

import logging
from pathlib import Path

from uqjobs.folder import Folder
from uqjobs.launch.launchers import live_launcher
from uqjobs.launch.slurm.commands import SlurmError, array_id, call
from uqjobs.launch.slurm.jobs import UNCONFIRMED, find_jobs, find_settled_jobs
from uqjobs.store.attempts import read_stored
from uqjobs.store.failures import record_failure
from uqjobs.sweep.manifest import read_manifest

log = logging.getLogger("uqjobs")


def cancel(directory: str | Path) -> list[str]:
    """Cancel the folder's Slurm jobs, wait for them to write their checkpoints, and return their ids."""
    folder = Folder(Path(directory))
    read_manifest(folder)  # a mistyped folder is an error, not "no jobs"
    if launcher := live_launcher(folder):
        log.warning("A uqjobs run is at work here (pid %d on %s). Ctrl-C stops it.", launcher.pid, launcher.host)
    jobs = find_jobs(folder)
    if jobs.unknown:
        raise SlurmError(f"Nothing was cancelled. {jobs.unknown}")
    cancelled, said = [job.id for job in jobs.active if job.reason != UNCONFIRMED], ""
    if cancelled:
        try:
            # The latest first, or the end of one array would start the jobs that depend on it.
            call("scancel", *sorted(set(map(array_id, cancelled)), key=int, reverse=True))
        except SlurmError as error:  # a job may just have ended, so the queue decides whether this matters
            said = str(error)
    jobs = find_settled_jobs(folder)
    for loss in jobs.losses(read_stored(folder)) if cancelled else ():
        record_failure(folder, loss)
    if left := [job.id for job in jobs.active if job.state != "COMPLETING"]:
        reason = jobs.caveat or said or "Only whoever submitted a job can cancel it."
        raise SlurmError(f"Jobs that are not known to be cancelled: {len(left)}. {reason}")
    return cancelled
