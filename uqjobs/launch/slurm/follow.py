"""`--wait`: watching a folder's jobs until they end."""

import logging
import time
from collections.abc import Sequence

from uqjobs.folder import Folder
from uqjobs.launch.progress import Progress
from uqjobs.launch.progress_display import showing_progress
from uqjobs.launch.slurm.jobs import Jobs, find_jobs
from uqjobs.launch.status import tally
from uqjobs.store.attempts import read_stored
from uqjobs.sweep.runs import Run

log = logging.getLogger("uqjobs")

LONGEST_PAUSE_SECONDS = 30  # every call to squeue costs the controller, which everyone shares


def follow(folder: Folder, runs: Sequence[Run]) -> Jobs:
    started, told = time.monotonic(), False
    try:
        with showing_progress() as show:
            while (jobs := find_jobs(folder, patience=0)).active:
                if jobs.caveat and not jobs.unknown and not told:
                    log.warning("%s", jobs.caveat)
                    told = True
                status = tally(folder, runs, read_stored(folder), jobs)
                remark = f"{status.running:,} running, {status.queued:,} queued, {status.failed:,} failed"
                waiting = f"; waiting: {', '.join(status.pending)}" if status.pending else ""
                counts = f"{status.ok + status.diverged:,} of {status.total:,} runs; {jobs.unknown or remark + waiting}"
                show(status.progress or Progress(1.0), counts)  # only the report is left
                pause_between_polls(started)
    except KeyboardInterrupt:
        log.warning("The jobs go on. `uqjobs status` shows them, and `uqjobs cancel` ends them.")
        raise
    return jobs


def pause_between_polls(started: float) -> None:
    time.sleep(min(LONGEST_PAUSE_SECONDS, 1 + (time.monotonic() - started) / 20))
