"""Sweeps on a real Slurm, whose arrays hold at most three jobs. soak_cluster.py has the slow cases."""

import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

import uqjobs
from tests.launch.harness import COMMAND, RUNS, SWEEP, assert_same_results, command, eventually, launched, write_yaml
from tests.launch.slurm import disturbances
from tests.launch.slurm.disturbances import LATER, manual_method
from uqjobs.launch.slurm.profile import load_profile

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("launch")]

ROOT = Path(__file__).parents[3]
SEVEN_SHAPES = SWEEP | {"seeds": 1, "model": {"hidden": {"grid": [[n] for n in range(1, 8)]}}, "methods": ["single"]}


def test_a_sweep_from_inside_an_allocation_ends_with_a_report_and_the_local_results(slurm, tmp_path, undisturbed):
    home = tmp_path / "it's #1 of $(touch pwned) é"
    home.mkdir()
    hostile = "$(touch pwned) `touch pwned`; 'x\" #"
    sweep = write_yaml(home / "sweep.yaml", SWEEP | {"name": hostile})
    profile = {"cpus": 2, "setup": ["echo setup ran"], "extra": {"comment": hostile}}
    arguments = ["run", sweep, "--out", home / "out", "--cluster", write_yaml(home / "cluster.yaml", profile)]
    # The allocation lasts only until the sweep is submitted, and its variables contradict the profile.
    outer = ("srun", "--partition=gpu", "--gres=gpu:1", "--mem-per-cpu=900", "env", "SBATCH_PARTITION=low")
    assert f"Submitted {RUNS} of {RUNS} runs" in slurm(*outer, *COMMAND, *arguments, "--workers=2", cwd=home)
    assert slurm.queue("%k").count(hostile) == 2
    sweep.write_text("edited after submission")
    slurm.drain()

    assert_same_results(home / "out", undisturbed)
    assert (home / "out" / "report" / "index.html").exists()
    logs = "".join(path.read_text() for path in (home / "out").glob("jobs/*/*.out"))
    assert logs.count("setup ran") == 2
    assert "Workers: 2" in logs
    assert uqjobs.load_runs(home / "out")["slurm_job"].notna().all()
    assert not list(tmp_path.rglob("pwned"))


def test_a_sweep_finishes_after_a_cancel_a_kill_and_a_time_limit(slurm, tmp_path, undisturbed):
    out = tmp_path / "out"
    for disturb in (disturbances.scancel, disturbances.sigkill, disturbances.warning_of_time_limit):
        disturb(slurm, SWEEP, out)
    assert uqjobs.run(SWEEP, out=out, cluster={}, wait=True, report=False).ok
    assert_same_results(out, undisturbed)


def test_the_manuals_own_method_runs_as_it_was_submitted_and_so_do_estimators(slurm, tmp_path):
    estimators = "methods.linear={}", "methods.svr.estimator=sklearn.svm:SVR"
    sweep = manual_method(tmp_path)
    outcome = uqjobs.run(sweep, *estimators, out=tmp_path / "out", cluster={"max_parallel": 1}, report=False)
    (tmp_path / "mine.py").write_text("raise SystemExit('the edited file was used')")
    slurm.drain()
    status = uqjobs.status(outcome.directory)
    assert status.ok == status.total == outcome.submitted, status
    runs = uqjobs.load_runs(outcome.directory)
    assert runs["config"].str.contains("mine.py").any()
    assert set(runs["method"][runs["path"] == "fit"]) == {"linear", "svr"}


def test_a_task_whose_gpu_has_no_cuda_fails_and_says_so(slurm, tmp_path):
    profile = {"partition": "gpu", "gpus": 1}
    if shutil.which("nvidia-smi"):
        pytest.skip("this machine has a real GPU, which the task would find")
    outcome = uqjobs.run(SWEEP, out=tmp_path, cluster=profile, wait=True, report=False)
    [failure] = outcome.status.failures
    assert (outcome.ok, failure.runs) == (False, RUNS)
    assert "no CUDA device" in failure.message
    assert "--device cpu" in Path(failure.log).read_text()
    assert uqjobs.run(SWEEP, out=tmp_path, cluster=profile, device="cpu", dry_run=True).plan.device == "cpu"


def test_arrays_are_split_and_share_max_parallel_and_the_report_follows_them_all(slurm, tmp_path):
    profile = {"packs_per_task": 1, "max_parallel": 3, **LATER}
    outcome = uqjobs.run(SEVEN_SHAPES, out=tmp_path, cluster=profile)
    assert (outcome.submitted, outcome.status.queued, len(outcome.status.jobs), outcome.report) == (7, 7, 8, None)
    jobs = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in slurm("scontrol", "-o", "show", "job").splitlines()]
    *arrays, report = sorted((job for job in jobs if job["JobState"] == "PENDING"), key=lambda job: int(job["JobId"]))
    unchained = [job for job in arrays if job["Dependency"] == "(null)"]
    assert sum(int(job["ArrayTaskThrottle"]) for job in unchained) == 3
    assert len(unchained) < len(arrays)
    assert re.findall(r"afterany:(\d+)", report["Dependency"]) == [job["JobId"] for job in arrays]


def test_running_again_submits_only_what_no_job_holds(slurm, tmp_path):
    first = uqjobs.run(SWEEP, out=tmp_path, cluster=LATER, report=False)
    assert uqjobs.run(SWEEP, out=tmp_path, cluster=LATER).submitted == 0
    assert uqjobs.run(SWEEP, out=tmp_path).trained == 0
    assert slurm.queue() == first.status.jobs
    assert uqjobs.run(SWEEP, "seeds=4", out=tmp_path, cluster=LATER, report=False).submitted == 2
    eventually(lambda: uqjobs.status(tmp_path).pending == {"BeginTime": 2})
    assert "Jobs waiting: 2. Reason: BeginTime" in command("status", tmp_path).stdout


def test_cancel_ends_this_folders_jobs_only(slurm, tmp_path, monkeypatch):
    mine, other = (uqjobs.run(SWEEP, out=tmp_path / name, cluster=LATER | {"packs_per_task": 1}) for name in "ab")
    assert uqjobs.cancel(shutil.copytree(mine.directory, tmp_path / "copy")) == []
    with monkeypatch.context() as habits:
        habits.setenv("SQUEUE_PARTITION", "gpu")
        habits.setenv("SCANCEL_STATE", "RUNNING")
        assert "Jobs cancelled: 3" in command("cancel", mine.directory).stdout
    assert sorted(slurm.queue()) == sorted(other.status.jobs)
    assert list(uqjobs.load_failures(mine.directory)["cause"]) == ["cancelled"] * RUNS


def test_ctrl_c_while_waiting_leaves_the_jobs(slurm, sweep_file, tmp_path):
    profile = write_yaml(tmp_path / "cluster.yaml", LATER)
    with launched(sweep_file, "--out", tmp_path / "out", "--cluster", profile, "--wait") as launch:
        eventually(lambda: len(slurm.queue()) == 2 and not (tmp_path / "out" / ".launcher.json").exists())
        launch.process.send_signal(signal.SIGINT)
        assert launch.finish()[0] == 130
    assert uqjobs.status(tmp_path / "out").queued == RUNS


@pytest.mark.parametrize(
    ("profile", "reason"),
    [
        ({"partition": "nope"}, "invalid partition"),
        ({"time_min": 121}, "Partition(Config|TimeLimit)"),
        ({"mem_gb": 9000}, "node configuration is not available"),
        ({"gpus": 1, "gpu_type": "h100"}, "node configuration is not available|Invalid generic resource"),
        ({"extra": {"no-such-option": 1}}, "unrecognized option"),
        ({"report_partition": "nope"}, "report was refused.*invalid partition"),
    ],
)
def test_an_impossible_request_is_refused_with_slurms_reason_and_leaves_no_job(slurm, tmp_path, profile, reason):
    with pytest.raises(uqjobs.InputError, match=reason):
        uqjobs.run(SWEEP, out=tmp_path, cluster=profile)
    assert not slurm.queue()
    assert uqjobs.status(tmp_path).missing == RUNS


@pytest.mark.parametrize("name", ["100%j", "back\\slash", "line\nbreak"])
def test_a_folder_that_slurm_would_rename_is_refused_but_a_link_to_it_is_not(slurm, tmp_path, name):
    with pytest.raises(uqjobs.InputError, match="symbolic link"):
        uqjobs.run(SWEEP, out=tmp_path / name, cluster={})
    (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to(tmp_path / name)
    assert uqjobs.run(SWEEP, out=tmp_path / "link", cluster=LATER, report=False).submitted == RUNS


def test_the_profile_outranks_the_environment_and_the_environment_fills_its_gaps(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "low")
    uqjobs.run(SWEEP, out=tmp_path / "a", cluster=LATER | {"partition": "gpu", "gpus": 2})
    uqjobs.run(SWEEP, out=tmp_path / "b", cluster=LATER, report=False)
    asked = sorted(re.sub("gres[:/]", "", row) for row in slurm.queue("%P %b"))  # versions differ in the prefix
    assert asked == ["gpu N/A", "gpu gpu:2", "low N/A"]


@pytest.mark.parametrize("example", sorted((ROOT / "slurm").glob("*.yaml")), ids=lambda path: path.stem)
def test_a_dry_run_with_each_example_profile_shows_the_script_and_submits_nothing(slurm, tmp_path, example):
    plan = uqjobs.run(SWEEP, out=tmp_path / "out", cluster=example, dry_run=True).plan
    assert plan.tasks == 1
    assert f"#SBATCH --partition={load_profile(example).partition}" in plan.script
    assert "wckey" not in plan.script
    assert not slurm.queue()
    assert not (tmp_path / "out").exists()


def test_100_000_runs_are_submitted_without_torch_in_few_files(slurm, tmp_path):
    script = (
        "import sys, uqjobs\n"
        f"outcome = uqjobs.run('notebook', 'seeds=20000', out='out', cluster={LATER!r})\n"
        "print(outcome.status.queued, 'torch' in sys.modules)"
    )
    assert slurm(sys.executable, "-c", script, cwd=tmp_path).split() == ["100000", "False"]
    assert len(list(tmp_path.rglob("*"))) < 5000


def test_nothing_is_submitted_when_the_queue_cannot_be_read(slurm, tmp_path, monkeypatch):
    uqjobs.run(SWEEP, out=tmp_path / "out", cluster=LATER, report=False)
    (tmp_path / "sbatch").symlink_to(shutil.which("sbatch"))
    with monkeypatch.context() as without_squeue:
        without_squeue.setenv("PATH", str(tmp_path))
        with pytest.raises(OSError, match="earlier jobs may still be queued"):
            uqjobs.run(SWEEP, out=tmp_path / "out", cluster=LATER)
        status = uqjobs.status(tmp_path / "out")
    assert status.missing == RUNS
    assert "no squeue" in status.caveat
    assert len(slurm.queue()) == 1
