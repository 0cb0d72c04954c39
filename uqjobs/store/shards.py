"""Writing to a results folder: taking it into use, storing runs, and clearing away what faults left in it."""

import logging
import os
import re
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from uqjobs.errors import InputError
from uqjobs.files import atomically, if_present, write_atomically
from uqjobs.folder import UNIQUE_NAME, Folder, files_in, unique_name
from uqjobs.store import schema
from uqjobs.store.attempts import Stored
from uqjobs.sweep.manifest import read_manifest

log = logging.getLogger("uqjobs")

ABANDONED_AFTER_SECONDS = 24 * 3600  # far longer than any write takes, and than clocks of two hosts differ


def write_shard(
    folder: Folder,
    rows: Sequence[Mapping[str, Any]],
    predictions: pa.Table,
    curves: pa.Table,
    models: bytes | None = None,
    attempt: str | None = None,
) -> None:
    """Store finished runs. Columns that a row leaves out are null; `models` is a safetensors file.

    The shard in `runs/` is the only proof of success, so it is written last.
    """
    attempt = attempt or unique_name()
    provenance = {
        "uqjobs_version": version("uqjobs"),
        "host": socket.gethostname(),
        "slurm_job": os.environ.get("SLURM_JOB_ID"),
        "finished_at": datetime.now(UTC),
        "attempt": attempt,
        "format_version": schema.FORMAT_VERSION,
    }
    if models is not None:
        write_atomically(folder.model(attempt), models)
    runs = pa.Table.from_pylist([{**row, **provenance} for row in rows], schema=schema.RUNS)
    tables = {folder.predictions: predictions.cast(schema.PREDICTIONS), folder.curves: curves.cast(schema.CURVES)}
    for directory, table in (*tables.items(), (folder.runs, runs)):
        with writing(directory / f"{attempt}.parquet", table.schema) as write:
            write(table)


@contextmanager
def writing(path: Path, columns: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that appends rows to a Parquet file, which appears if the block succeeds."""
    # Trying a dictionary on columns of distinct floats would be most of the writing time.
    text_columns = [column.name for column in columns if column.type == pa.string()]
    with atomically(path) as temporary, pq.ParquetWriter(temporary, columns, use_dictionary=text_columns) as writer:
        yield partial(writer.write_table, row_group_size=65_536)


def check_ours(folder: Folder) -> None:
    """Refuse a folder in which writing could replace somebody else's files, or a newer version's."""
    if folder.root.exists() and not folder.root.is_dir():
        raise InputError(f"{folder.root} is a file, not a folder. Choose another place with --out.")
    # Listed before looking for the marker, which a launcher that starts at the same moment writes first.
    in_the_way = [path.name for path in folder.entries if path.exists()]
    if folder.manifest.exists():
        try:
            read_manifest(folder)
        except InputError as error:
            raise InputError(f"{error} Nothing was changed; --out chooses another folder.") from error
    elif in_the_way and not folder.marker.exists():
        raise InputError(
            f"{folder.root} is not a results folder, and already holds {', '.join(in_the_way)}. "
            "Choose another place with --out."
        )


def mark_ours(folder: Folder) -> None:
    try:
        folder.root.mkdir(parents=True, exist_ok=True)
        folder.marker.touch()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder.root}: {error.strerror}. Choose another place with --out."
        ) from error


def set_aside_damage(folder: Folder, stored: Stored) -> None:
    """Move each damaged file to `damaged/` with the rest of its attempt, so that every table loses the same runs."""
    for damaged in stored.damaged:
        for path in (*folder.files_of(damaged.stem), *folder.test_files_of(damaged.stem)):
            if path.exists():
                folder.set_aside(path)
        log.warning("%s is damaged. It was moved to %s, and its runs will be recomputed.", damaged, folder.damaged)


def remove_leftovers(folder: Folder) -> None:
    """Delete old temporary files, and old predictions, curves and weights whose shard was never written."""
    proofs = (folder.runs, folder.test_scores)
    shards = {path.stem for table in proofs for path in files_in(table, "*.parquet")}
    details = (folder.predictions, folder.curves, folder.models, folder.test_predictions)
    leftovers = [
        path
        for table in details
        for path in files_in(table, "*")
        if path.stem not in shards and re.fullmatch(UNIQUE_NAME, path.stem)
    ]
    for table in (*proofs, folder.checkpoints, folder.data, *details):
        leftovers += files_in(table, f".{'[0-9a-f]' * 32}.tmp")
    for path in leftovers:
        if_present(_remove_if_abandoned, path)


def _remove_if_abandoned(path: Path) -> None:
    if time.time() - path.stat().st_mtime > ABANDONED_AFTER_SECONDS:
        path.unlink()
