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
from uqjobs.store import further_tests, schema
from uqjobs.store.attempts import read_sound, read_stored, read_test_scores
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
            "%d runs have scores but lack their predictions, curves, weights or further test sets. `uqjobs status` "
            "counts them as missing, and running the sweep again recomputes them.",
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


def load_tests(directory: str | Path, runs: pd.DataFrame | None = None) -> pd.DataFrame:
    """The metrics of `runs`, which are rows of `load_runs` (by default all), on each further test set and severity."""
    folder = Folder(Path(directory))
    sweep = read_manifest(folder)
    return tests_of(folder, sweep, runs_of(folder, sweep) if runs is None else runs)


def tests_of(folder: Folder, sweep: Sweep, runs: pd.DataFrame) -> pd.DataFrame:
    return _scored_tests(folder, sweep, runs).drop(columns=["test_id", "attempt", "file"])


def load_test_predictions(directory: str | Path, runs: pd.DataFrame | None = None) -> pd.DataFrame:
    """A row for each point of each further test set and severity, for `runs` (by default all of them)."""
    folder = Folder(Path(directory))
    sweep = read_manifest(folder)
    scored = _scored_tests(folder, sweep, runs_of(folder, sweep) if runs is None else runs)
    keys = scored[["run_id", "test_id", "file", "test", "severity"]].drop_duplicates()
    points = _details(keys, "file", folder.test_predictions, further_tests.PREDICTIONS, marked=True)
    return keys.merge(points, on=["run_id", "test_id", "file"]).drop(columns=["test_id", "attempt", "file"])


def _scored_tests(folder: Folder, sweep: Sweep, runs: pd.DataFrame) -> pd.DataFrame:
    """Where a run was trained twice, the scores of the model that `load_runs` shows come first."""
    tables = [_marked(further_tests.SCORES.empty_table(), "")]
    tables += [
        _marked(schema.conformed(rows, further_tests.SCORES), name) for name, rows in read_test_scores(folder, [])
    ]
    stored = pa.concat_tables(tables).to_pandas()
    is_shown = stored["attempt"] == stored["run_id"].map(dict(zip(runs["run_id"], runs["attempt"], strict=True)))
    stored = pd.concat([stored[is_shown], stored[~is_shown]]).drop_duplicates(["run_id", "test_id"])
    tests = {setting.digest: setting.data.tests for setting in sweep.settings}
    planned = pd.DataFrame(
        [(digest, test.digest, test.name, test.kind, test.severity) for digest, each in tests.items() for test in each],
        columns=["setting", "test_id", "test", "kind", "severity"],
    ).astype({"severity": float})
    described = runs[["run_id", "dataset", "method", "setting", "split", "seed"]]
    return described.merge(planned, on="setting").merge(stored, on=["run_id", "test_id"])


def _marked(rows: pa.Table, file: str) -> pa.Table:
    return rows.append_column("file", pa.repeat(file, len(rows)))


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
        | {
            f"method.{key}" if key in taken else key: _hashable(value)
            for key, value in (*setting.compared.items(), *setting.axes.items())
        }
        for setting in settings
    )


def _hashable(value: Any) -> Any:
    """Lists become tuples, so that pandas can group by them."""
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


def _load_details(directory: str | Path, runs: pd.DataFrame | None, table: Path, columns: pa.Schema) -> pd.DataFrame:
    return _details(load_runs(directory) if runs is None else runs, "attempt", table, columns)


def _details(runs: pd.DataFrame, by: str, table: Path, columns: pa.Schema, marked: bool = False) -> pd.DataFrame:
    """The column `by` names each run's file. With `marked`, the rows say which `file` they are from."""
    parts = [("", columns.empty_table())]
    for name, run_ids in runs.groupby(by)["run_id"]:
        path = table / f"{name}.parquet"
        wanted = pa.array(run_ids.tolist(), pa.string())
        found = read_sound(partial(_read_rows, run_ids=wanted), path, damaged=[])
        if found is None:
            log.warning("%s is damaged or missing and was left out. Run the sweep without it to recompute it.", path)
        parts += [(path.stem, schema.conformed(rows, columns)) for rows in found or ()]
    return pa.concat_tables(_marked(rows, name) if marked else rows for name, rows in parts).to_pandas()


def _read_rows(path: Path, run_ids: pa.Array) -> list[pa.Table]:
    """Decode only the row groups that hold one of the runs."""
    parts = []
    with pq.ParquetFile(path) as shard:
        for group in range(shard.num_row_groups):
            wanted = pc.is_in(shard.read_row_group(group, ["run_id"])["run_id"], run_ids)
            if pc.any(wanted).as_py():
                parts.append(shard.read_row_group(group).filter(wanted))
    return parts
