"""Which runs have a result, and which attempt at each one counts.

An attempt is the files that one shard's runs share: a name in `runs/`, `predictions/`, `curves/` and perhaps `models/`.
Reading changes nothing on disk, and is safe while others write.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import SafetensorError, safe_open

from uqjobs.errors import InputError
from uqjobs.files import if_present
from uqjobs.folder import Folder, files_in
from uqjobs.store.schema import FORMAT_VERSION, RUNS, conformed
from uqjobs.sweep.runs import Run

log = logging.getLogger("uqjobs")

REQUIRED = ("run_id", "status", "format_version")


class Attempt(NamedTuple):
    name: str
    rows: pa.Table
    whole: bool  # its predictions and curves can be read too
    has_weights: bool


class Winner(NamedTuple):
    attempt: Attempt
    row: int
    status: str


@dataclass
class Stored:
    """What a results folder held when it was read."""

    attempts: list[Attempt] = field(default_factory=list)
    winners: dict[str, Winner] = field(default_factory=dict)
    damaged: list[Path] = field(default_factory=list)

    def status_of(self, run: Run) -> str | None:
        """`ok` or `diverged`, or None if the run has to be trained for something that is missing."""
        winner = self.winners.get(run.run_id)
        if winner is None or not winner.attempt.whole:
            return None
        lacks_weights = run.setting.save_model and winner.status == "ok" and not winner.attempt.has_weights
        return None if lacks_weights else winner.status

    def warn_of_damage(self) -> None:
        for path in self.damaged:
            log.warning("%s is damaged and was left out. Run the sweep again to recompute it.", path)


def read_stored(folder: Folder, columns: Sequence[str] = ()) -> Stored:
    """Read `columns` of every shard. Of a run's attempts the most complete wins, then the earliest."""
    stored = Stored()
    kept = pa.schema(RUNS.field(name) for name in dict.fromkeys([*columns, *REQUIRED, "training_id"]))
    for path in files_in(folder.runs, "[!._]*.parquet"):
        if (rows := read_sound(_read_runs, path, stored.damaged)) is not None:
            details = (folder.predictions / path.name, folder.curves / path.name)
            footers = [read_sound(pq.read_metadata, each, stored.damaged) for each in details]
            has_weights = read_sound(_open_weights, folder.model(path.stem), stored.damaged) is not None
            stored.attempts.append(Attempt(path.stem, conformed(rows, kept), all(footers), has_weights))

    for attempt in sorted(stored.attempts, key=lambda attempt: (not attempt.whole, not attempt.has_weights)):
        ids, statuses = attempt.rows["run_id"].to_pylist(), attempt.rows["status"].to_pylist()
        for row, (run_id, status) in enumerate(zip(ids, statuses, strict=True)):
            if run_id not in stored.winners:
                stored.winners[run_id] = Winner(attempt, row, status)
    return stored


def read_sound[T](reader: Callable[[Path], T], path: Path, damaged: list[Path]) -> T | None:
    """None if the file is gone, or if it is damaged, which adds it to `damaged`. A failing file system raises."""
    try:
        return if_present(reader, path)
    except (pa.ArrowException, SafetensorError, OSError) as error:
        # Arrow reports some damage as an OSError, but only the file system's own errors have a number.
        if getattr(error, "errno", None) or isinstance(error, MemoryError) or "(os error" in str(error):
            raise
        damaged.append(path)
        return None


def _open_weights(path: Path) -> safe_open:
    with path.open("rb"):  # safetensors calls any file that it cannot open missing
        return safe_open(path, "numpy")


def _read_runs(path: Path) -> pa.Table:
    """Every column is decoded, whichever are wanted, so that all readers find the same shards damaged."""
    with pq.ParquetFile(path) as shard:
        rows = shard.read(use_threads=False)
    names = rows.schema.names
    if "format_version" in names and len(rows):
        found = rows["format_version"][0].as_py()
        if found > FORMAT_VERSION:
            raise InputError(
                f"{path} has results format {found}, and this uqjobs reads formats up to {FORMAT_VERSION}. "
                "It was written by a newer uqjobs: upgrade to use this folder."
            )
    if not set(REQUIRED) <= set(names):
        raise pa.ArrowInvalid("it is not a table of runs")
    return rows
