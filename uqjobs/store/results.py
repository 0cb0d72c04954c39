"""A results folder as DataFrames."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from uqjobs.folder import Folder
from uqjobs.store import schema
from uqjobs.store.attempts import read_sound, read_stored
from uqjobs.store.failures import latest_by_run, read_failures
from uqjobs.sweep.manifest import read_manifest
from uqjobs.sweep.runs import Setting, Sweep

log = logging.getLogger("uqjobs")


def load_runs(directory: str | Path) -> pd.DataFrame:
    """A row for each finished run of the folder's current sweep, with its metrics and searched hyperparameters."""
    folder = Folder(Path(directory))
    return runs_of(folder, read_manifest(folder))


def runs_of(folder: Folder, sweep: Sweep) -> pd.DataFrame:
    stored = read_stored(folder, schema.RUNS.names)
    stored.warn_of_damage()

    starts = accumulate((len(attempt.rows) for attempt in stored.attempts), initial=0)
    start_of = dict(zip((attempt.name for attempt in stored.attempts), starts, strict=False))
    number_of = {setting: number for number, setting in enumerate(sweep.settings)}
    rows, settings, incomplete = [], [], 0
    for run in sweep.runs():
        if winner := stored.winners.get(run.run_id):
            rows.append(start_of[winner.attempt.name] + winner.row)
            settings.append(number_of[run.setting])
            incomplete += stored.status_of(run) is None
    if incomplete:
        log.warning(
            "%d runs have scores but lack their predictions, curves or weights. `uqjobs status` counts them as "
            "missing, and running the sweep again recomputes them.",
            incomplete,
        )

    tables = [attempt.rows for attempt in stored.attempts]
    runs = pa.concat_tables([schema.RUNS.empty_table(), *tables]).take(np.array(rows, dtype=np.int64)).to_pandas()
    # Labels are no part of a run's identity, so the stored ones may be out of date.
    described = _describe(sweep.settings).take(settings).reset_index(drop=True)
    return runs.assign(**described)


def load_predictions(directory: str | Path, runs: pd.DataFrame | None = None) -> pd.DataFrame:
    """A row for each test point of each of `runs`, which are rows of `load_runs` (by default all of them)."""
    return _load_details(directory, runs, Folder(Path(directory)).predictions, schema.PREDICTIONS)


def load_curves(directory: str | Path, runs: pd.DataFrame | None = None) -> pd.DataFrame:
    """The learning curves of `runs`, which are rows of `load_runs` (by default all of them)."""
    return _load_details(directory, runs, Folder(Path(directory)).curves, schema.CURVES)


def load_failures(directory: str | Path) -> pd.DataFrame:
    """The latest recorded failure of each run of the current sweep that still has no result."""
    folder = Folder(Path(directory))
    return failures_of(folder, read_manifest(folder))


def failures_of(folder: Folder, sweep: Sweep) -> pd.DataFrame:
    rows = {}
    if latest := latest_by_run(read_failures(folder)):
        finished = read_stored(folder).winners
        for run in sweep.runs():
            if (failure := latest.get(run.run_id)) and run.run_id not in finished:
                rows[run.run_id] = (run.run_id, failure.cause, failure.message, failure.log_path(folder))
    return pd.DataFrame(list(rows.values()), columns=["run_id", "cause", "message", "log"])


def rows_of_attempt(
    folder: Folder, attempt: str, run_ids: Iterable[str], columns: Sequence[str]
) -> list[dict[str, Any]]:
    """`run_id` and `columns` of some runs of one shard; none if it cannot be read."""
    read = partial(_read_rows, run_ids=pa.array(list(run_ids), pa.string()))
    parts = read_sound(read, folder.runs / f"{attempt}.parquet", damaged=[]) or ()
    return [row for part in parts for row in part.select(["run_id", *columns]).to_pylist()]


def _describe(settings: Sequence[Setting]) -> pd.DataFrame:
    taken = {*schema.RUNS.names, "setting"}  # a user's own method may have a field called `path`
    return pd.DataFrame(
        {"dataset": setting.dataset, "method": setting.label, "setting": setting.digest}
        | {f"method.{key}" if key in taken else key: _hashable(value) for key, value in setting.axes.items()}
        for setting in settings
    )


def _hashable(value: Any) -> Any:
    """Lists become tuples, so that pandas can group by them."""
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


def _load_details(directory: str | Path, runs: pd.DataFrame | None, table: Path, columns: pa.Schema) -> pd.DataFrame:
    if runs is None:
        runs = load_runs(directory)
    parts = [columns.empty_table()]
    for attempt, run_ids in runs.groupby("attempt")["run_id"]:
        path = table / f"{attempt}.parquet"
        wanted = pa.array(run_ids.tolist(), pa.string())
        found = read_sound(partial(_read_rows, run_ids=wanted), path, damaged=[])
        if found is None:
            log.warning("%s is damaged or missing and was left out. Run the sweep without it to recompute it.", path)
        parts += [schema.conformed(rows, columns) for rows in found or ()]
    return pa.concat_tables(parts).to_pandas()


def _read_rows(path: Path, run_ids: pa.Array) -> list[pa.Table]:
    """Decode only the row groups that hold one of the runs."""
    parts = []
    with pq.ParquetFile(path) as shard:
        for group in range(shard.num_row_groups):
            wanted = pc.is_in(shard.read_row_group(group, ["run_id"])["run_id"], run_ids)
            if pc.any(wanted).as_py():
                parts.append(shard.read_row_group(group).filter(wanted))
    return parts
