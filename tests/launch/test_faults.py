"""Whatever happens to a sweep, running it again ends with what an undisturbed one gives."""

import os
import random
import resource
import shutil
import signal
import subprocess
import time

import pandas as pd
import pytest

import uqjobs
from tests.launch.harness import RUNS, assert_same_results, checkpoints, command, eventually, launched
from uqjobs.folder import Folder
from uqjobs.store.checkpoints import read_checkpoints

pytestmark = pytest.mark.xdist_group("launch")

OPTIONS = ("--no-report", "--device", "cpu", "--workers", 2)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def test_the_sweep_carries_on_after_a_worker_and_then_the_pool_is_killed(sweep_file, tmp_path, undisturbed):
    out = tmp_path / "out"
    with launched(sweep_file, "--out", out, "--no-report", "--device", "cpu", "--workers", 1) as launch:
        eventually(lambda: checkpoints(out))
        [worker] = launch.workers()
        os.kill(worker, signal.SIGKILL)
        eventually(lambda: set(launch.workers()) - {worker})
        os.kill(launch.pool(), signal.SIGKILL)
        status, output = launch.finish()
    assert status == 0, output
    assert "A worker was killed" in output
    assert "The pool of workers was killed" in output
    assert_same_results(out, undisturbed)
    assert not checkpoints(out)


def test_killing_the_launcher_leaves_no_worker_and_loses_no_run(sweep_file, tmp_path, undisturbed):
    out, moments = tmp_path / "out", random.Random(0)
    for has_begun in ((out / "sweep.json").exists, lambda: checkpoints(out)):  # loading torch, then training
        with launched(sweep_file, "--out", out, *OPTIONS) as launch:
            eventually(has_begun)
            time.sleep(moments.uniform(0, 0.3))
            launch.process.kill()
            assert launch.finish()[0] == -signal.SIGKILL
        status = uqjobs.status(out)
        assert (status.running, status.queued, status.failed) == (0, 0, 0)
    assert command("run", sweep_file, "--out", out, *OPTIONS).returncode == 0
    assert_same_results(out, undisturbed)


def test_ctrl_c_keeps_checkpoints_which_survive_damage_and_a_move(sweep_file, tmp_path, undisturbed):
    out, moved = tmp_path / "out", tmp_path / "else where"
    run_ids = set(uqjobs.load_runs(undisturbed)["run_id"])
    with launched(sweep_file, "--out", out, *OPTIONS) as launch:
        eventually(lambda: len(read_checkpoints(Folder(out), run_ids, "cpu")) == RUNS)
        launch.process.send_signal(signal.SIGINT)
        status, output = launch.finish()
    assert status == 130, output
    assert "Traceback" not in output
    unfinished = run_ids - set(uqjobs.load_runs(out)["run_id"])
    assert unfinished
    assert set(read_checkpoints(Folder(out), unfinished, "cpu")) == unfinished

    out.rename(moved)
    truncate(damaged := checkpoints(moved)[0])
    resumed = command("run", sweep_file, "--out", moved, *OPTIONS)
    assert resumed.returncode == 0, resumed.stderr
    assert f"{damaged} is damaged" in resumed.stderr
    assert (moved / "damaged" / "checkpoints" / damaged.name).exists()
    assert not out.exists()
    assert_same_results(moved, undisturbed)


def test_two_launchers_on_one_folder_train_each_run_once(sweep_file, tmp_path, undisturbed):
    out = tmp_path / "out"
    with launched(sweep_file, "--out", out, *OPTIONS) as one, launched(sweep_file, "--out", out, *OPTIONS) as other:
        eventually(lambda: (out / "sweep.json").exists() and uqjobs.status(out).running)
        endings = [one.finish(), other.finish()]
    assert [status for status, _ in endings] == [0, 0], endings
    assert sum("Waiting for the uqjobs run" in output for _, output in endings) == 1
    assert len(pd.read_parquet(out / "runs")) == RUNS
    assert_same_results(out, undisturbed)


@pytest.fixture
def small_disk(tmp_path):
    """A folder, the options that make a command run out of room in it, and a function that makes room."""
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", disk], capture_output=True).returncode:
        # Without the right to mount, the system's limit on the size of a file stands in.
        yield disk, {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**15, 2**15))}, lambda: None
    else:
        yield disk, {}, lambda: subprocess.run(["mount", "-o", "remount,size=64m", disk], check=True)
        subprocess.run(["umount", disk], check=True)


def test_a_full_disk_stops_the_sweep_and_spoils_nothing(sweep_file, small_disk, undisturbed):
    disk, limit, make_room = small_disk
    stopped = command("run", sweep_file, "--out", disk, "--device", "cpu", **limit)
    assert stopped.returncode == 1
    assert f"{RUNS} failed" in stopped.stdout
    assert "disk full" in stopped.stdout
    assert "Traceback" not in stopped.stderr
    assert not list(disk.rglob("*.tmp"))
    make_room()
    assert command("run", sweep_file, "--out", disk, *OPTIONS).returncode == 0
    assert_same_results(disk, undisturbed)


def test_truncated_shards_are_named_set_aside_and_recomputed(sweep_file, tmp_path, undisturbed):
    out = shutil.copytree(undisturbed, tmp_path / "out")
    first, second = sorted(path.name for path in (out / "runs").iterdir())
    damaged = [out / "runs" / first, out / "predictions" / second, out / "curves" / second]
    for path in damaged:
        truncate(path)
    mended = command("run", sweep_file, "--out", out, *OPTIONS)
    assert mended.returncode == 0, mended.stderr
    for path in damaged:
        assert f"{path} is damaged" in mended.stderr
        assert (out / "damaged" / path.relative_to(out)).exists()
    assert_same_results(out, undisturbed)
    for table in ("runs", "predictions", "curves"):
        assert len(pd.read_parquet(out / table)) == len(pd.read_parquet(undisturbed / table))
