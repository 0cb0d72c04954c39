import errno
import os
import time
from itertools import cycle
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save

import uqjobs
from uqjobs.folder import Folder
from uqjobs.store import schema
from uqjobs.store.attempts import read_stored
from uqjobs.store.failures import Failure, record_failure
from uqjobs.store.shards import ABANDONED_AFTER_SECONDS, mark_ours, remove_leftovers, set_aside_damage, write_shard
from uqjobs.sweep.load import load_sweep
from uqjobs.sweep.manifest import write_manifest

SWEEP = {
    "seeds": 2,
    "data": {"kind": "cubic"},
    "methods": {"dropout": {"p": {"grid": [0.1, 0.2]}}, "single": {"model": {"hidden": {"grid": [[4], [4, 4]]}}}},
}


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "results")


def adopt(folder, *overrides, sweep=SWEEP):
    sweep = load_sweep(sweep, overrides).sweep
    mark_ours(folder)
    write_manifest(folder, sweep)
    return [run.run_id for run in sweep.runs()]


def store(folder, run_ids, value, status="ok", models=None):
    """A shard with `value` in every table. Returns its attempt."""
    write_shard(
        folder,
        [{"run_id": run_id, "method": "old", "status": status, "nll": value} for run_id in run_ids],
        pa.Table.from_pylist([{"run_id": run_id, "mean": value} for run_id in run_ids], schema.PREDICTIONS),
        pa.Table.from_pylist([{"run_id": run_id, "train_nll": value} for run_id in run_ids], schema.CURVES),
        models,
    )
    return max(folder.runs.iterdir()).stem


def values(folder):
    """Each run's value, which has to be the same in every table."""
    runs = uqjobs.load_runs(folder.root)
    tables = [
        (runs, "nll"),
        (uqjobs.load_predictions(folder.root), "mean"),
        (uqjobs.load_curves(folder.root), "train_nll"),
    ]
    found = [sorted(zip(table["run_id"], table[column], strict=True)) for table, column in tables]
    assert found[0] == found[1] == found[2]
    return list(runs["nll"])


def test_runs_have_current_labels_and_hyperparameters(folder):
    store(folder, adopt(folder, "seeds=3"), 1.0)
    adopt(folder)
    runs = uqjobs.load_runs(folder.root)
    assert list(runs["method"]) == ["dropout"] * 4 + ["single"] * 4
    assert runs.groupby("p").size().to_dict() == {0.1: 2, 0.2: 2}
    assert runs.groupby("model.hidden").size().to_dict() == {(4,): 2, (4, 4): 2}
    assert runs["setting"].nunique() == 4
    assert set(schema.RUNS.names) < set(runs.columns)


def test_a_folder_with_no_results_gives_empty_tables(folder):
    adopt(folder)
    assert values(folder) == []
    assert list(uqjobs.load_failures(folder.root).columns) == ["run_id", "cause", "message", "log"]


def test_two_labels_of_one_setting_each_get_its_runs(folder):
    run_ids = adopt(folder, sweep=SWEEP | {"methods": {"a": {"method": "single"}, "b": {"method": "single"}}})
    store(folder, sorted(set(run_ids)), 1.0)
    assert list(uqjobs.load_runs(folder.root)["method"]) == ["a", "a", "b", "b"]
    assert len(uqjobs.load_predictions(folder.root)) == 2


def test_one_attempt_wins_in_every_table(folder):
    run_ids = adopt(folder)
    first = store(folder, run_ids[:2], 1.0)
    store(folder, run_ids[1:4], 2.0)
    assert values(folder) == [1, 1, 2, 2]
    store(folder, [run_ids[0], run_ids[3]], 3.0, models=save({}))
    assert values(folder) == [3, 1, 2, 3]
    (folder.curves / f"{first}.parquet").unlink()
    assert values(folder) == [3, 2, 2, 3]


def test_only_the_asked_runs_details_are_loaded(folder):
    run_ids = adopt(folder)
    store(folder, run_ids, 1.0)
    assert list(uqjobs.load_predictions(folder.root, uqjobs.load_runs(folder.root)[2:4])["run_id"]) == run_ids[2:4]


def test_missing_weights_matter_only_where_they_are_wanted_and_possible(folder):
    run_ids = adopt(folder)
    store(folder, run_ids[:3], 1.0)
    store(folder, run_ids[3:5], None, status="diverged")
    assert uqjobs.status(folder.root).missing == 3
    adopt(folder, "save_models=true")
    status = uqjobs.status(folder.root)
    assert (status.ok, status.diverged, status.missing) == (0, 2, 6)


@pytest.mark.parametrize("table", range(4))
@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_truncated_file_is_named_by_readers_and_set_aside_with_its_attempt(folder, caplog, table, kept):
    run_ids = adopt(folder, "save_models=true")
    store(folder, run_ids[:2], 1.0, models=save({}))
    files = folder.files_of(store(folder, run_ids[2:], 2.0, models=save({})))
    os.truncate(files[table], int(files[table].stat().st_size * kept))
    assert uqjobs.status(folder.root).ok == 2
    assert str(files[table]) in caplog.text
    assert all(path.exists() for path in files)
    set_aside_damage(folder, read_stored(folder))
    assert all((folder.damaged / path.relative_to(folder.root)).exists() for path in files)
    assert values(folder) == [1, 1]


def test_a_newer_format_is_refused_and_left_alone(folder):
    path = folder.runs / f"{store(folder, adopt(folder)[:1], 1.0)}.parquet"
    pq.write_table(pa.table({"renamed": ["x"], "format_version": [schema.FORMAT_VERSION + 1]}), path)
    for read in (uqjobs.load_runs, uqjobs.status, lambda out: uqjobs.run(SWEEP, "seeds=1", out=out)):
        with pytest.raises(uqjobs.InputError, match="newer uqjobs"):
            read(folder.root)
    path.rename(folder.root / "aside")
    assert uqjobs.status(folder.root).total == 8


def test_failures_are_the_latest_of_runs_that_still_lack_a_result(folder, tmp_path):
    run_ids = adopt(folder)
    record_failure(folder, Failure(run_ids=[*run_ids[:3], "of another sweep"], cause="killed", message="first"))
    record_failure(folder, Failure(run_ids=run_ids[:1], cause="exception", message="second"), "the traceback")
    store(folder, run_ids[2:3], 1.0)
    moved = folder.root.rename(tmp_path / "moved")
    failures = uqjobs.load_failures(moved)
    assert list(zip(failures["run_id"], failures["message"], strict=True)) == [
        (run_ids[0], "second"),
        (run_ids[1], "first"),
    ]
    assert (moved / failures["log"][0]).read_text() == "the traceback"


def test_only_old_leftovers_of_our_own_are_removed(folder):
    run_ids = adopt(folder)
    store(folder, run_ids[:1], 1.0)
    orphans = folder.files_of(store(folder, run_ids[1:2], 1.0))
    temporary = orphans[0].rename(folder.runs / f".{'a' * 32}.tmp")
    (folder.predictions / "notes.txt").write_text("mine")
    assert len(pd.read_parquet(folder.runs)) == 1
    everything = set(folder.root.rglob("*"))
    remove_leftovers(folder)
    assert set(folder.root.rglob("*")) == everything
    for path in everything:
        os.utime(path, (0, time.time() - ABANDONED_AFTER_SECONDS - 1))
    remove_leftovers(folder)
    assert everything - set(folder.root.rglob("*")) == {temporary, *orphans[1:3]}


def test_a_column_that_older_shards_lack_is_null(folder, caplog):
    run_ids = adopt(folder)
    older = folder.files_of(store(folder, run_ids[:2], 1.0))[:3]
    store(folder, run_ids[2:3], 2.0)
    for path, column in zip(older, ["crps", "pit", "val_nll"], strict=True):
        pq.write_table(pq.read_table(path).drop_columns(column).append_column("later", [[0, 0]]), path)
    assert values(folder) == [1, 1, 2] and uqjobs.status(folder.root).ok == 3 and not caplog.text
    assert uqjobs.load_runs(folder.root)["crps"].isna().all()
    assert list(uqjobs.load_predictions(folder.root).columns) == schema.PREDICTIONS.names
    assert list(uqjobs.load_curves(folder.root).columns) == schema.CURVES.names


def test_damage_to_any_column_is_seen_by_status_too(folder):
    path = folder.files_of(store(folder, adopt(folder), 1.0))[0]
    start = pq.read_metadata(path).row_group(0).column(schema.RUNS.names.index("nll")).data_page_offset
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 16)
    assert len(uqjobs.load_runs(folder.root)) == uqjobs.status(folder.root).ok == 0
    assert read_stored(folder).damaged == [path]


def test_scores_that_status_counts_as_missing_are_loaded_with_a_notice(folder, caplog):
    folder.files_of(store(folder, adopt(folder), 1.0))[1].unlink()
    assert len(uqjobs.load_runs(folder.root)) == uqjobs.status(folder.root).missing == 8
    assert "8 runs have scores but lack" in caplog.text


@pytest.fixture
def unprivileged(folder, monkeypatch):
    """Root may read anything, so it acts as another user, from inside a folder whose parents that user cannot enter."""
    run_ids = adopt(folder)
    store(folder, run_ids[:2], 1.0, models=save({}))
    record_failure(folder, Failure(run_ids=run_ids[2:], cause="killed", message="first"))
    monkeypatch.chdir(folder.root)

    def call(read):
        user = os.geteuid()
        os.seteuid(user or 65534)
        try:
            return read(".")
        finally:
            os.seteuid(user)

    return call


@pytest.mark.parametrize("name", ["runs", "runs/*", "predictions", "curves/*", "models", "models/*", "failures"])
@pytest.mark.parametrize("read", ["status", "load_failures"])
def test_what_cannot_be_read_is_an_error_and_not_missing(folder, unprivileged, name, read):
    read = getattr(uqjobs, read)
    read(folder.root)  # its imports may be out of the other user's reach
    unprivileged(read)
    (path,) = folder.root.glob(name)
    path.chmod(0)
    with pytest.raises(PermissionError, match=path.name):
        unprivileged(read)
    path.chmod(0o700)


def test_a_link_to_nowhere_is_an_error_and_not_missing(folder, tmp_path):
    adopt(folder)
    folder.runs.symlink_to(tmp_path / "unmounted")
    with pytest.raises(OSError, match="unmounted"):
        uqjobs.status(folder.root)


def test_a_stale_handle_is_tried_again(folder, monkeypatch, caplog):
    run_ids = adopt(folder)
    store(folder, run_ids[:2], 1.0, models=save({}))
    record_failure(folder, Failure(run_ids=run_ids[2:], cause="killed", message="first"))

    def stale_every_other_time(read):
        is_stale = cycle([True, False])

        def reader(path, *arguments, **options):
            if str(path).startswith(str(folder.root)) and next(is_stale):
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
            return read(path, *arguments, **options)

        return reader

    for owner, name in [(pq, "ParquetFile"), (Path, "read_bytes"), (os, "listdir")]:
        monkeypatch.setattr(owner, name, stale_every_other_time(getattr(owner, name)))
    assert values(folder) == [1, 1] and len(uqjobs.load_failures(folder.root)) == 6 and not caplog.text
