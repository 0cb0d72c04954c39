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
    tasks: int = 0  # the rest is for Slurm only
    resources: str = ""
    script: str = ""


@dataclass(frozen=True)
class Outcome:
    directory: Path
    status: Status  # of the whole sweep, when the call returned
    trained: int = 0  # runs that this call trained here
    submitted: int = 0  # runs that this call sent to Slurm
    report: "Report | None" = None
    plan: DryRun | None = None  # only from a dry run

    @property
    def ok(self) -> bool:
        """False if some runs were left with no result and no job."""
        return self.plan is not None or not (self.status.failed or self.status.missing)
