"""What `uqjobs.run` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from uqjobs.launch.status import Status

if TYPE_CHECKING:
    from uqjobs.analysis.report import Report


@dataclass(frozen=True)
class DryRun:
    """What a dry run would do."""

    runs: int
    packs: int
    device: str
    tasks: int = 0  # this and the next two are for Slurm only
    resources: str = ""
    script: str = ""
    rescored: int = 0  # of `runs`, those that need only be scored from saved models


@dataclass(frozen=True)
class Outcome:
    directory: Path
    status: Status  # of the whole sweep, when the call returned
    trained: int = 0  # runs that this call trained here
    submitted: int = 0  # runs that this call sent to Slurm
    rescored: int = 0  # runs that this call scored here from saved models, with no training
    report: "Report | None" = None
    plan: DryRun | None = None  # only from a dry run
    sweep_file: Path | None = None  # where the sweep that was made for a table is written

    @property
    def ok(self) -> bool:
        """False if some runs were left with no result and no job, or if all have ended and none was scored."""
        status = self.status
        return self.plan is not None or not (status.failed or status.missing or status.diverged == status.total)
