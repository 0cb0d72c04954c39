"""Writing results. A shard in `runs/` is the only proof of success, so it is written last."""

import os
import socket
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from uqjobs.files import atomically
from uqjobs.folder import Folder, unique_name
from uqjobs.store import schema


def write_shard(
    folder: Folder,
    rows: Sequence[Mapping[str, Any]],
    predictions: pa.Table,
    curves: pa.Table,
    models: bytes | None = None,
) -> None:
    """Store finished runs. Columns that a row leaves out are null; `models` is a safetensors file."""
    attempt = unique_name()
    provenance = {
        "uqjobs_version": version("uqjobs"),
        "host": socket.gethostname(),
        "slurm_job": os.environ.get("SLURM_JOB_ID"),
        "finished_at": datetime.now(UTC),
        "attempt": attempt,
        "format_version": schema.FORMAT_VERSION,
    }
    if models is not None:
        with atomically(folder.model(attempt)) as temporary:
            temporary.write_bytes(models)
    runs = pa.Table.from_pylist([{**row, **provenance} for row in rows], schema=schema.RUNS)
    _write(predictions.cast(schema.PREDICTIONS), folder.predictions / f"{attempt}.parquet")
    _write(curves.cast(schema.CURVES), folder.curves / f"{attempt}.parquet")
    _write(runs, folder.runs / f"{attempt}.parquet")


def _write(table: pa.Table, path: Path) -> None:
    with atomically(path) as temporary:
        # Trying a dictionary on columns of distinct floats would be most of the writing time.
        text_columns = [column.name for column in table.schema if column.type == pa.string()]
        pq.write_table(table, temporary, use_dictionary=text_columns, row_group_size=65_536)
