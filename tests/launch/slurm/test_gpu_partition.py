"""A first day on a cluster's GPU partition, whose nodes have the pretend device."""

import shlex

import pytest

import uqjobs
from tests.launch.harness import command, write_yaml
from tests.launch.test_check import check
from tests.pretend_gpu.environment import pretending
from tests.training.harness import FIVE

pytestmark = [pytest.mark.cuda, pytest.mark.slurm, pytest.mark.xdist_group("gpu partition")]


@pytest.fixture
def profile(tmp_path):
    setup = [f"export {name}={shlex.quote(value)}" for name, value in pretending(gpus=1).items()]
    return write_yaml(tmp_path / "gpu.yaml", {"partition": "gpu", "gpus": 1, "time_min": 20, "setup": setup})


@pytest.mark.usefixtures("slurm")
def test_the_check_tries_every_path_on_a_node(profile, tmp_path):
    _, found = check(tmp_path, "--cluster", profile)
    failed = [f"{subject}: {text}" for subject, (ok, text) in found.items() if not ok and subject != "speed"]
    assert not failed, "\n".join(failed)  # the interpreter is too slow for any timed run to finish
    assert set(found) >= {"Slurm", "job", "folder", "Python", "torch", "driver", "GPU", "compiler", "speed"}
    assert all("agrees" in found[path][1] for path in ("compiled+graph", "graph", "eager", "single"))


@pytest.mark.usefixtures("slurm", "uci_data")
def test_five_methods_go_from_a_sweep_file_to_a_report(profile, tmp_path):
    data = {"kind": "uci", "name": "concrete", "splits": 2}
    sweep = {"seeds": 1, "data": data, "train": {"epochs": 10}, "methods": dict.fromkeys(FIVE)}
    ran = command("run", write_yaml(tmp_path / "concrete.yaml", sweep), "--cluster", profile, "--wait", cwd=tmp_path)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    runs = uqjobs.load_runs(tmp_path / "results" / "concrete")
    assert runs.groupby(["device", "status"]).size().to_dict() == {("Pretend H100", "ok"): 10}
    assert runs["slurm_job"].notna().all()
    assert (runs["rmse"] < 10).all()  # the target's own spread is 17
    assert (tmp_path / "results" / "concrete" / "report" / "index.html").exists()
