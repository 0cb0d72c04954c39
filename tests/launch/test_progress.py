"""Progress within packs, the time left and the validation score: as measured, and as shown."""

import json
import logging
import os
import pty
import re
import select
import subprocess
from itertools import pairwise
from types import SimpleNamespace

import pytest

from tests.launch.harness import COMMAND, SWEEP, command, eventually, write_yaml
from tests.training.harness import prepare, small, table
from uqjobs import load_curves, status
from uqjobs.launch.local import reporting
from uqjobs.launch.local.messages import Advanced
from uqjobs.launch.local.tracking import Tracker
from uqjobs.launch.progress import InTraining, Progress, merged, of_tasks
from uqjobs.launch.progress_display import progress_in_log
from uqjobs.training.trainers import train_runs


def group(runs, planned_seconds):
    return SimpleNamespace(runs=range(runs), width=1, seconds_per_run=planned_seconds / runs)


def test_the_time_left_follows_what_is_measured_and_leaves_out_compiling():
    """Each group takes 10 s to compile, and then ten times as long as was planned: 100 s and 300 s."""
    tracker, now, seen = Tracker([group(5, 10), group(5, 30)]), 0, []
    assert tracker.progress() == Progress(0, None)
    for number, seconds in enumerate((100, 300)):
        tracker.assign("worker", number, 5, now)
        tracker.advance("worker", Advanced(0, False, None), now := now + 10)
        for second in range(1, seconds):
            tracker.advance("worker", Advanced(5 * second / seconds, True, None), now := now + 1)
            seen.append((now, tracker.progress()))
        tracker.finish("worker", 5, now := now + 1)
    assert [progress.seconds_left for _, progress in seen] == pytest.approx([now - then for then, _ in seen])
    assert all(earlier.share < later.share for (_, earlier), (_, later) in pairwise(seen))
    trained = [second / 400 for second in range(1, 400) if second != 100]
    assert [progress.share for _, progress in seen] == pytest.approx(trained, abs=0.01)
    assert tracker.progress().share == pytest.approx(1)


def test_the_time_left_is_shared_by_workers_but_is_at_least_the_longest_pack():
    tracker = Tracker([group(100, 1)])
    for worker, runs in (("a", 10), ("b", 10)):
        tracker.assign(worker, 0, runs, 0)
        tracker.advance(worker, Advanced(5, True, None), 5)
    assert tracker.progress().seconds_left == pytest.approx(45)
    tracker.finish("a", 10, 10)
    tracker.assign("a", 0, 80, 10)
    assert tracker.progress().seconds_left == pytest.approx(80)


def test_a_checkpoint_counts_as_done_but_not_as_speed_and_a_death_or_a_failure_upsets_nothing():
    tracker = Tracker([group(10, 1), group(10, 1)])
    tracker.assign("first", 0, 10, 0)
    tracker.advance("first", Advanced(6, False, None), 0)
    tracker.advance("first", Advanced(8, True, None), 2)
    before = tracker.progress()
    assert (before.share, before.seconds_left) == pytest.approx((0.4, 12))
    tracker.release("first")
    tracker.assign("second", 0, 10, 3)
    tracker.advance("second", Advanced(6, False, None), 4)
    assert (tracker.progress().share, tracker.progress().seconds_left) == pytest.approx((0.4, 14))
    tracker.give_up("second")
    assert tracker.progress().seconds_left == pytest.approx(10)


def test_slurm_tasks_that_wait_lengthen_the_time_left():
    running = [Progress(0.5, 50), Progress(0.75, 25)]
    assert of_tasks(running, [1.0]) == Progress(0.75, 50)
    assert of_tasks(running, [0.0] * 4).seconds_left == pytest.approx((50 + 25 + 400) / 2)
    assert of_tasks([], [0.0, 1.0]) == Progress(0.5, None)


def test_packs_of_one_method_are_shown_as_one():
    packs = [InTraining("a", "d", 1, 10, 20, None), InTraining("b", "d", 2), InTraining("a", "d", 3, 2, 20, 1.5)]
    assert list(map(str, merged(packs))) == ["a on d, epoch 4 of 20, validation NLL 1.5", "b on d"]


def test_a_log_gets_no_line_from_a_short_sweep_and_few_from_a_long_one(caplog):
    seconds = iter(range(24 * 3600))
    show = progress_in_log(lambda: next(seconds))
    with caplog.at_level(logging.INFO, "uqjobs"):
        for second in range(1, 24 * 3600):
            show(Progress(0.379, 400, (InTraining("dropout", "wine", 5, 76, 200, 0.9512),)), "0 of 5 runs")
            assert bool(caplog.messages) == (second >= 10) if second < 20 else True
    assert len(caplog.messages) == pytest.approx(24 * 12, rel=0.1)
    expected = "37% done, about 7 min left (0 of 5 runs); dropout on wine, epoch 76 of 200, validation NLL 0.951."
    assert caplog.messages[0] == expected


def reports_of(sweep, root, hook):
    (folder, (runs,)), reports = prepare(sweep, root), []
    reporter = reporting.Reporter(runs.runs, reports.append)
    assert train_runs(folder, runs.runs, device="cpu", compiled=False, **{hook: getattr(reporter, hook)})
    return reports


@pytest.mark.parametrize("refit", [False, True])
def test_a_pack_reports_between_evaluations_and_in_the_targets_units(refit, tmp_path, monkeypatch):
    monkeypatch.setattr(reporting, "SECONDS_BETWEEN_REPORTS", 0)
    sweep = small({"ensemble": {"members": 2}}, seeds=3, epochs=8, evaluations=2, early_evaluations=0, refit=refit)
    reports = reports_of(sweep | {"data": table(tmp_path, scale=1000)}, tmp_path / "out", "on_progress")
    done = [report.done for report in reports]
    assert (done[0], done[-1]) == pytest.approx((0, 3 * reporting.TRAINED_SHARE))
    assert done == sorted(done)
    assert len(set(done)) > 10
    assert [report.is_steady for report in reports[:3]] == [False, False, True]
    scores = list(dict.fromkeys(report.training.val_nll for report in reports))
    medians = load_curves(tmp_path / "out").groupby("epoch")["val_nll"].median().tolist()
    assert scores == pytest.approx([None, *medians[: 1 + refit]])


def test_a_worker_reports_by_the_clock_and_not_by_the_step(tmp_path, monkeypatch):
    monkeypatch.setattr(reporting, "SECONDS_BETWEEN_REPORTS", 3600)
    assert len(reports_of(small("single"), tmp_path, "on_progress")) == 2


def test_estimators_report_each_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(reporting, "SECONDS_BETWEEN_REPORTS", 0)
    sweep = {"data": table(tmp_path) | {"splits": 3}, "methods": ["linear"]}
    assert [round(report.done) for report in reports_of(sweep, tmp_path / "out", "on_fitted")] == [1, 2, 3]


@pytest.mark.xdist_group("launch")
def test_a_terminal_and_status_show_a_pack_that_has_not_finished(tmp_path):
    endless = {"methods": {"[b]slow": {"method": "single"}}, "train": {"epochs": 20_000, "evaluations": 1000}}
    sweep, out = write_yaml(tmp_path / "sweep.yaml", SWEEP | endless), tmp_path / "out"
    (terminal, theirs), drawn = pty.openpty(), bytearray()
    # With no compiler it trains eagerly, and so starts soon and lasts long.
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120", "CXX": "absent++"}

    def shows(pattern):
        while select.select([terminal], [], [], 0)[0]:
            drawn.extend(os.read(terminal, 2**16))
        return re.search(pattern, drawn.decode(errors="ignore"))

    training = r"\[b\]slow on cubic, epoch [1-9][\d,]* of 20,000, validation NLL \d"
    arguments = "run", sweep, "--out", out, "--device", "cpu", "--no-report"
    with subprocess.Popen([*COMMAND, *arguments], stderr=theirs, env=environment) as running:
        try:
            eventually(lambda: shows(r"% done, about \d+ (s|min) left \(0 of 3 runs\)") and shows(training))
            eventually(lambda: shows("") and status(out).progress.seconds_left)
            assert re.search(rf"% done, about .* left\.\n  {training}.* \(runs: 3\)", command("status", out).stdout)
            progress = json.loads(json.dumps(status(out).as_dict()))["progress"]
            assert 0 < progress["share"] < 1
            assert (progress["training"][0]["method"], progress["training"][0]["runs"]) == ("[b]slow", 3)
        finally:
            running.terminate()
            eventually(lambda: shows("") and running.poll() is not None)
    assert status(out).progress is None
    os.close(terminal)
    os.close(theirs)
