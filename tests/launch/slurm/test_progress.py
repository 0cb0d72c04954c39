import re

import pytest

import uqjobs
from tests.launch.harness import SWEEP, command, eventually

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("launch")]


def test_status_shows_a_running_tasks_progress_and_allows_for_one_that_waits(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "absent++")  # so that it trains eagerly, and starts soon and lasts long
    sweep = SWEEP | {"train": {"epochs": 40_000, "evaluations": 1000}}
    uqjobs.run(sweep, out=tmp_path, cluster={"max_parallel": 1, "packs_per_task": 1}, report=False)

    def timed():
        progress = uqjobs.status(tmp_path).progress
        return progress.seconds_left and progress.training[0].val_nll and progress

    progress = eventually(timed, pause=1)
    (training,) = progress.training
    assert progress.share == pytest.approx(training.epoch / training.epochs / 2, rel=0.05)
    shown = command("status", tmp_path).stdout
    assert re.search(r"% done, about .* left\.\n  \w+ on cubic, epoch [\d,]+ of 40,000, validation NLL", shown)
    eventually(lambda: any("% done" in log.read_text() for log in tmp_path.glob("jobs/*/*.out")), pause=1)
    uqjobs.cancel(tmp_path)
    assert uqjobs.status(tmp_path).progress is None
    assert not list(tmp_path.glob("jobs/*/*progress*"))
