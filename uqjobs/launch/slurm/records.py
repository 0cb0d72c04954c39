"""What a submission leaves in `jobs/`. Tasks read their work from here, and only their progress is ever rewritten."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from uqjobs.files import atomically, if_present, write_atomically
from uqjobs.folder import Folder, files_in
from uqjobs.launch.progress import Progress
from uqjobs.stacking.devices import Device

PROGRESS = TypeAdapter(Progress)


class Task(BaseModel):
    job: str
    run_ids: list[str]


class Record(BaseModel):
    """Written once Slurm has accepted every job. Jobs whose launcher died before that find none, and do nothing."""

    directory: Path  # where the jobs look for the submission
    uid: int | None = None  # whose jobs they are; uqjobs 0.1.0 did not say
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    device: Device
    workers: int | None
    cpus: int
    tasks: list[Task]


@dataclass(frozen=True)
class Submission:
    """One `uqjobs run --cluster`. Its jobs are known by name, since Slurm reuses ids."""

    folder: Folder
    name: str

    @classmethod
    def new(cls, folder: Folder, sweep_name: str) -> "Submission":
        plain = re.sub(r"[^A-Za-z0-9]+", "-", sweep_name).strip("-")[:24] or "sweep"
        return cls(folder, f"{plain}-{uuid4().hex[:10]}")

    @classmethod
    def all_in(cls, folder: Folder) -> list["Submission"]:
        return [cls(folder, path.name) for path in files_in(folder.jobs, f"*-{'[0-9a-f]' * 10}")]

    @property
    def directory(self) -> Path:
        return self.folder.jobs / self.name

    @property
    def report_name(self) -> str:
        return f"{self.name}-report"

    @property
    def snapshot(self) -> Folder:
        """Its manifest is the sweep as it was submitted."""
        return Folder(self.directory)

    def log(self, job: str) -> str:
        """Where submitit puts a job's output, from the results folder."""
        return str((self.directory / f"{job}_0_log.out").relative_to(self.folder.root))

    def write(self, record: Record) -> None:
        with atomically(self.directory / "record.json") as temporary:
            temporary.write_text(record.model_dump_json(), encoding="utf-8")

    def read(self) -> Record | None:
        try:
            return Record.model_validate_json(if_present(Path.read_bytes, self.directory / "record.json") or b"")
        except ValidationError:
            return None

    def write_progress(self, job: str, progress: Progress | None) -> None:
        """None removes it. It is only for show, so no failure to write it may stop a task."""
        with suppress(OSError):
            if progress:
                write_atomically(self._progress_file(job), PROGRESS.dump_json(progress))
            else:
                self._progress_file(job).unlink()

    def read_progress(self, job: str) -> Progress | None:
        try:
            return PROGRESS.validate_json(if_present(Path.read_bytes, self._progress_file(job)) or b"")
        except (ValidationError, OSError):
            return None

    def _progress_file(self, job: str) -> Path:
        return self.directory / f"{job}_progress.json"

    def mark_ended(self) -> None:
        """Say that no task waits or runs any more, for those who cannot ask Slurm."""
        with suppress(OSError):  # the folder may be a colleague's
            (self.directory / "ended").touch()

    def is_marked_ended(self) -> bool:
        return if_present(Path.stat, self.directory / "ended") is not None
