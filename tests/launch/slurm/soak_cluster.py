"""The slow cases on a real Slurm. pytest collects this file only by name, as slurm/soak.sh does."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import yaml

import uqjobs
from tests.launch.harness import (
    RUNS,
    SWEEP,
    assert_same_results,
    checkpoints,
    children,
    command,
    eventually,
    write_yaml,
)
from tests.launch.slurm import disturbances
from tests.launch.slurm.cluster import running_cluster

pytestmark = pytest.mark.slurm

CLUSTERS = {
    # No accounting. squeue soon forgets this one's jobs, and then only their logs can tell how they ended.
    "plain": {"MIN_JOB_AGE": 2},
    "accounting": {"ACCOUNTING": 1, "EXTRA_CONF": "SlurmctldParameters=preempt_send_user_signal"},
}


def shapes(count, steps):
    return SWEEP | {
        "model": {"hidden": {"grid": [[width] for width in range(4, 4 + count)]}},
        "train": SWEEP["train"] | {"steps": steps},
        "methods": {"dropout": {"passes": 4}},
    }


LONG = shapes(20, steps=10_000)  # more than a one-minute job gets through
MEDIUM = shapes(2, steps=15_000)  # still training when Slurm gets round to preempting it
STALL_SECONDS = 30


def on(*clusters):
    return pytest.mark.parametrize("daemons", clusters, indirect=True, scope="module")


@pytest.fixture(scope="module")
def daemons(request):
    with running_cluster(**CLUSTERS[request.param]) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def locally(tmp_path_factory):
    """Gives the results of a sweep on this machine."""
    root = tmp_path_factory.mktemp("local")

    def train(sweep):
        return uqjobs.run(sweep, out=root / str(hash(repr(sweep))), device="cpu", report=False).directory

    return train


@contextmanager
def paused(job, out):
    """Holds a task's training still, so that it outlasts a wait on any machine. Gives the pool's process id."""
    eventually(lambda: "Training" in disturbances.log_of(job, out), seconds=300)
    [pool] = children(disturbances.process_of(job, out))
    os.killpg(pool, signal.SIGSTOP)
    try:
        yield pool
    finally:
        with suppress(ProcessLookupError):
            os.killpg(pool, signal.SIGCONT)


def is_told_to_stop(pool):
    pending = Path(f"/proc/{pool}/status").read_text().split("ShdPnd:")[1].split()[0]
    return int(pending, 16) >> (signal.SIGTERM - 1) & 1


def stall(slurm):
    """Shell that freezes the controller, and thaws it later in the background."""
    controller = (slurm.home / "daemons" / "slurmctld").read_text().strip()
    thaw = f"setsid sh -c 'sleep {STALL_SECONDS}; kill -CONT {controller}' </dev/null &>/dev/null &"
    return f"{{ {thaw} kill -STOP {controller}; }}"


def assert_cause_outlasts_the_queue(slurm, out):
    causes = [failure.cause for failure in uqjobs.status(out).failures]
    if "MinJobAge=2\n" in (slurm.home / "slurm.conf").read_text():
        eventually(lambda: not slurm("squeue", "--noheader", "--states=all"), seconds=200, pause=1)
        assert [failure.cause for failure in uqjobs.status(out).failures] == causes


@on(*CLUSTERS)
@pytest.mark.parametrize("disturb", [disturbances.scancel, disturbances.sigkill])
def test_the_same_command_finishes_what_slurm_does_not_requeue(slurm, tmp_path, locally, disturb):
    disturb(slurm, MEDIUM, tmp_path)
    assert_cause_outlasts_the_queue(slurm, tmp_path)
    assert uqjobs.run(MEDIUM, out=tmp_path, cluster={}, wait=True, report=False).ok
    assert_same_results(tmp_path, locally(MEDIUM))


@on(*CLUSTERS)
@pytest.mark.parametrize("disturb", [disturbances.requeue, disturbances.preemption])
def test_a_requeued_task_finishes_by_itself(slurm, tmp_path, locally, disturb):
    disturb(slurm, MEDIUM, tmp_path)
    slurm.drain()
    assert_same_results(tmp_path, locally(MEDIUM))
    assert not uqjobs.status(tmp_path).failures


@on(*CLUSTERS)
def test_a_task_outlasts_its_time_limit_and_the_report_waits_for_it(slurm, tmp_path, locally):
    profile = {"time_min": 1, "packs_per_task": 1000}
    job, _report = sorted(uqjobs.run(LONG, out=tmp_path, cluster=profile).status.jobs, key=int)
    eventually(lambda: "Training" in disturbances.log_of(job, tmp_path))
    disturbances.assert_requeued(LONG, tmp_path, job)
    assert not (tmp_path / "report").exists()
    slurm.drain(seconds=1800)
    assert_same_results(tmp_path, locally(LONG))
    assert (tmp_path / "report" / "index.html").exists()


@on(*CLUSTERS)
def test_an_arrays_last_task_reaches_its_time_limit_while_others_run(slurm, tmp_path, locally):
    sweep = shapes(3, steps=5000)
    jobs = uqjobs.run(sweep, out=tmp_path, cluster={"time_min": 2, "packs_per_task": 1}, report=False).status.jobs
    ended, running, last = sorted(jobs)
    for job in (ended, running):
        slurm("scontrol", "update", f"jobid={job}", "timelimit=30")
    with ThreadPoolExecutor() as threads, ExitStack() as held:  # either may start training first
        with ExitStack() as last_held:
            pausing = threads.submit(held.enter_context, paused(running, tmp_path))
            pool = last_held.enter_context(paused(last, tmp_path))
            pausing.result()
            eventually(lambda: is_told_to_stop(pool), seconds=200)
        eventually(lambda: f"{last} PENDING" in slurm.queue("%i %T"), pause=0.3)
        assert disturbances.restarts(slurm) == {running: 0, last: 1}
    slurm.drain()
    starts = [disturbances.log_of(job, tmp_path).count("The task is process") for job in (ended, running, last)]
    assert starts == [1, 1, 2]
    assert_same_results(tmp_path, locally(sweep))


@on(*CLUSTERS)
def test_a_users_own_method_goes_on_across_a_requeue(slurm, tmp_path):
    sweep = disturbances.manual_method(tmp_path)
    write_yaml(sweep, yaml.safe_load(sweep.read_text()) | {"train": MEDIUM["train"] | {"steps": 8000}})
    local = uqjobs.run(sweep, out=tmp_path / "local", device="cpu", report=False).directory
    out = tmp_path / "out"
    job = disturbances.start_training(sweep, out, setup=["export UQJOBS_CHECKPOINT_SECONDS=0.2"])
    eventually(lambda: checkpoints(out))
    (tmp_path / "mine.py").write_text("raise SystemExit('the edited file was used')")
    slurm("scontrol", "requeue", job)
    slurm.drain()
    assert disturbances.log_of(job, out).count("Training on") == 2
    assert_same_results(out, local)


@on(*CLUSTERS)
@pytest.mark.parametrize("moment", ["--test-only", "--parsable"], ids=["when testing", "when submitting"])
def test_a_stall_at_submission_leaves_each_job_once(slurm, wrap, sweep_file, tmp_path, undisturbed, moment):
    wrap("sbatch", f"[[ $1 == {moment} ]] && first call && {stall(slurm)}")
    out, profile = tmp_path / "out", write_yaml(tmp_path / "cluster.yaml", {"packs_per_task": 1})
    done = command("run", sweep_file, "--out", out, "--cluster", profile, "--no-report")
    assert done.returncode == 0, done.stderr
    assert "Socket timed out" in done.stderr
    assert len(set(slurm("squeue", "--noheader", "--format=%F").split())) == 1
    slurm.drain()
    assert len(list(out.glob("jobs/*/*.out"))) == 2
    assert_same_results(out, undisturbed)


@on(*CLUSTERS)
def test_status_waits_out_a_stall(slurm, wrap, tmp_path):
    uqjobs.run(SWEEP, out=tmp_path, cluster=disturbances.LATER, report=False)
    wrap("squeue", f"first call && {stall(slurm)}")
    done = command("status", tmp_path, "--json")
    assert "Socket timed out" in done.stderr
    status = json.loads(done.stdout)
    assert (status["queued"], status["caveat"]) == (RUNS, None)


@on(*CLUSTERS)
@pytest.mark.parametrize("moment", ["just after submitting", "as the job starts"])
def test_waiting_goes_on_through_a_stall(slurm, wrap, sweep_file, tmp_path, undisturbed, moment):
    out, setup = tmp_path / "out", [stall(slurm)] if moment == "as the job starts" else []
    if not setup:
        wrap("squeue", f"compgen -G '{out}/jobs/*/record.json' >/dev/null && first call && {stall(slurm)}")
    profile = write_yaml(tmp_path / "cluster.yaml", {"setup": setup})
    done = command("run", sweep_file, "--out", out, "--cluster", profile, "--wait", "--no-report")
    assert (done.returncode, f"{RUNS} ok" in done.stdout) == (0, True), done.stdout + done.stderr
    assert "Socket timed out" in done.stderr + disturbances.log_of("*", out)
    assert_same_results(out, undisturbed)


@on(*CLUSTERS)
def test_a_job_that_slurm_ends_at_its_time_limit_is_reported_so(slurm, tmp_path):
    uqjobs.run(SWEEP, out=tmp_path, cluster={"time_min": 1, "setup": ["sleep 600"]}, report=False)
    disturbances.assert_failed(slurm, tmp_path, "time limit")
    assert_cause_outlasts_the_queue(slurm, tmp_path)


@on("plain")
def test_45_tasks_under_max_array_size_20(slurm, tmp_path, locally):
    sweep = shapes(45, steps=20)
    outcome = uqjobs.run(sweep, out=tmp_path, cluster={"packs_per_task": 1, "max_parallel": 2})
    assert len(outcome.status.jobs) == 46
    most_running = 0
    while states := slurm.queue("%T"):
        most_running = max(most_running, states.count("RUNNING"))
        eventually(lambda: slurm.queue("%T") != states, seconds=300, pause=0.5)
    assert most_running == 2
    assert_same_results(tmp_path, locally(sweep))
    assert uqjobs.load_runs(tmp_path)["slurm_job"].nunique() == 45
    assert (tmp_path / "report" / "index.html").exists()


@on("accounting")
def test_a_sweep_larger_than_the_submit_limit_completes(slurm, tmp_path, locally):
    def limit(**limits):
        slurm("sacctmgr", "--immediate", "modify", "qos", "normal", "set", *(f"{k}={v}" for k, v in limits.items()))
        eventually(lambda: ("MaxWallPJ=100" in slurm("scontrol", "show", "assoc_mgr")) == (limits["MaxWall"] == 100))

    sweep = shapes(45, steps=20)
    limit(MaxSubmitJobsPerUser=3, MaxWall=100)
    try:
        with pytest.raises(uqjobs.InputError, match="QOSMaxWallDurationPerJobLimit"):
            uqjobs.run(sweep, out=tmp_path, cluster={"time_min": 101})
        assert len(uqjobs.run(sweep, out=tmp_path, cluster={"packs_per_task": 1}).status.jobs) == 3
        with pytest.raises(uqjobs.InputError, match="QOSMaxSubmitJobPerUserLimit"):
            uqjobs.run(SWEEP, out=tmp_path / "another", cluster={})
        slurm.drain()
    finally:
        limit(MaxSubmitJobsPerUser=-1, MaxWall=-1)
    assert_same_results(tmp_path, locally(sweep))
    assert (tmp_path / "report" / "index.html").exists()
