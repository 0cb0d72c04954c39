"""Estimators through the command, the pool and its workers."""

import os
import signal
import subprocess
import sys

import pytest

import uqjobs
from tests.launch.harness import command, eventually, launched, write_yaml
from tests.pretend_gpu.environment import PRETEND_ONLY, pretending
from tests.training.harness import small

LIBRARIES = {"sklearn", "catboost", "gpytorch", "quantile_forest"}
OWN = """
import os, pathlib, time

class Own:
    def __init__(self, flag=None):
        self.flag = flag

    def fit(self, x, y):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
        if self.flag:
            pathlib.Path(self.flag).touch()
            time.sleep(600)

    def predict(self, x):
        return x[:, 0]
"""


def test_planning_imports_no_library_and_neither_do_workers_unasked(tmp_path):
    methods = {"gp": {}, "boosting": {}, "svr": {"estimator": "sklearn.svm:SVR"}}
    script = f"""
import sys, uqjobs
uqjobs.run({small(methods)!r}, dry_run=True)
assert not {LIBRARIES | {"torch"}} & sys.modules.keys()
import uqjobs.launch.local.pool
assert not {LIBRARIES} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


def test_a_stop_does_not_wait_for_a_fit_and_keeps_the_finished_runs(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    methods = {"single": {}, "linear": {}, "slow": {"estimator": "own.py:Own", "flag": str(tmp_path / "flag")}}
    out = tmp_path / "out"
    with launched(write_yaml(tmp_path / "s.yaml", small(methods, seeds=1)), "--out", out, "--workers=2") as launch:
        eventually(lambda: (tmp_path / "flag").exists() and uqjobs.status(out).ok == 2)
        os.kill(launch.pool(), signal.SIGUSR2)  # as at Slurm's warning of the time limit
        launch.finish()
    status = uqjobs.status(out)
    assert (status.ok, status.missing, status.failed) == (2, 1, 0)
    page = (out / "report" / "index.html").read_text()
    assert "Networks were trained" in page
    assert "linear is Bayesian ridge regression." in page


@pytest.mark.cuda
@PRETEND_ONLY
def test_estimators_take_the_cpu_beside_a_gpu(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    path = write_yaml(tmp_path / "s.yaml", small({"single": {}, "own": {"estimator": "own.py:Own"}}, epochs=2))
    ran = command("run", path, "--out", tmp_path / "out", "--no-report", env=os.environ | pretending(gpus=1))
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "Training on CUDA and the CPU" in ran.stderr
    runs = uqjobs.load_runs(tmp_path / "out")
    assert list(runs["device"] == "cpu") == list(runs["method"] == "own")
