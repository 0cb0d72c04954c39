"""Why runs have no result. These records only explain: a run is tried again whatever they say."""

import logging
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from uqjobs.files import if_present, write_atomically
from uqjobs.folder import Folder, files_in, unique_name

log = logging.getLogger("uqjobs")

Cause = Literal[
    "exception", "out of memory", "time limit", "cancelled", "preempted", "node failure", "killed", "disk full"
]


class Failure(BaseModel):
    run_ids: list[str]
    cause: Cause
    message: str
    log: str | None = None  # relative to the results folder, which may be moved
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))

    def log_path(self, folder: Folder) -> str | None:
        return self.log and str(folder.root / self.log)


def record_failure(folder: Folder, failure: Failure, details: str = "") -> None:
    """Store a failure; `details` become its log unless it has one."""
    path = folder.failures / f"{unique_name()}.json"
    try:
        if details and failure.log is None:
            write_atomically(path.with_suffix(".log"), details.encode(errors="backslashreplace"))
            failure.log = str(path.with_suffix(".log").relative_to(folder.root))
        write_atomically(path, failure.model_dump_json().encode())
    except OSError as error:  # the failure may be that the disk is full
        log.warning("The failure could not be recorded in %s: %s.", folder.failures, error.strerror)


def read_failures(folder: Folder) -> list[Failure]:
    failures = []
    for path in files_in(folder.failures, "*.json"):
        try:
            if (text := if_present(Path.read_bytes, path)) is not None:
                failures.append(Failure.model_validate_json(text))
        except ValidationError:
            log.warning("%s is damaged and was left out.", path)
    return failures


def latest_by_run(failures: Iterable[Failure]) -> dict[str, Failure]:
    in_order = sorted(failures, key=lambda failure: failure.at)
    return {run_id: failure for failure in in_order for run_id in failure.run_ids}
