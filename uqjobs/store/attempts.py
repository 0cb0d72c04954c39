"""Which runs have a result, and which attempt at each one counts.

An attempt is the files that one shard's runs share: a name in `runs/`, `predictions/`, `curves/` and perhaps `models/`.
Reading changes nothing on disk, and is safe while others write.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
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
    tested: dict[str, frozenset[str]] = field(default_factory=dict)  # run id -> the further test sets that it has

    def status_of(self, run: Run) -> str | None:
        """`ok` or `diverged`, or None if the run has to be trained for something that is missing."""
        winner = self.winners.get(run.run_id)
        if winner is None or not winner.attempt.whole:
            return None
        lacks_weights = run.setting.save_model and winner.status == "ok" and not winner.attempt.has_weights
        return None if lacks_weights or self.lacks_tests(run) else winner.status

    def lacks_tests(self, run: Run) -> bool:
        """Whether it has finished, but has not been scored on all of its data set's further test sets."""
        wanted, winner = run.setting.data.test_ids, self.winners.get(run.run_id)
        return bool(
            wanted and winner and winner.status == "ok" and not wanted.issubset(self.tested.get(run.run_id, ()))
        )

    def warn_of_damage(self) -> None:
        for path in self.damaged:
            log.warning("%s is damaged and was left out. Run the sweep again to recompute it.", path)


def read_stored(folder: Folder, columns: Sequence[str] = ()) -> Stored:
    """Read `columns` of every shard. Of a run's attempts the most complete wins, then the earliest.

    A run that was trained again for further test sets is represented by the model that was scored on them.
    """
    stored = Stored()
    kept = pa.schema(RUNS.field(name) for name in dict.fromkeys([*columns, *REQUIRED, "training_id"]))
    for path in files_in(folder.runs, "[!._]*.parquet"):
        if (rows := read_sound(_read_runs, path, stored.damaged)) is not None:
            details = (folder.predictions / path.name, folder.curves / path.name)
            footers = [read_sound(pq.read_metadata, each, stored.damaged) for each in details]
            has_weights = read_sound(_open_weights, folder.model(path.stem), stored.damaged) is not None
            stored.attempts.append(Attempt(path.stem, conformed(rows, kept), all(footers), has_weights))

    tested = _read_tested(folder, stored)
    preferred = [*(attempt for attempt in reversed(stored.attempts) if attempt.name in tested), *stored.attempts]
    for attempt in sorted(preferred, key=lambda attempt: (not attempt.whole, not attempt.has_weights)):
        ids, statuses = attempt.rows["run_id"].to_pylist(), attempt.rows["status"].to_pylist()
        for row, (run_id, status) in enumerate(zip(ids, statuses, strict=True)):
            if run_id not in stored.winners:
                stored.winners[run_id] = Winner(attempt, row, status)
    return stored


def read_test_scores(folder: Folder, damaged: list[Path]) -> Iterator[tuple[str, pa.Table]]:
    """The name and the rows of each file of scores on further test sets whose predictions can be read too."""
    for path in files_in(folder.test_scores, "[!._]*.parquet"):
        rows = read_sound(partial(_read_runs, required=("run_id", "test_id", "attempt")), path, damaged)
        if rows is not None and read_sound(pq.read_metadata, folder.test_predictions / path.name, damaged):
            yield path.stem, rows


def _read_tested(folder: Folder, stored: Stored) -> set[str]:
    """Fill in `stored.tested`. Returns the attempts whose models have been scored on further test sets."""
    attempts, union = set(), cache(frozenset.union)  # most runs have the same tests, and so share one set
    for _, rows in read_test_scores(folder, stored.damaged):
        tests = frozenset(rows["test_id"].unique().to_pylist())
        for run_id in rows["run_id"].unique().to_pylist():
            stored.tested[run_id] = union(tests, stored.tested.get(run_id, tests))
        attempts.update(rows["attempt"].unique().to_pylist())
    return attempts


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


def _read_runs(path: Path, required: Sequence[str] = REQUIRED) -> pa.Table:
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
    if not set(required) <= set(names):
        raise pa.ArrowInvalid("it is not a table of runs")
    return rows
