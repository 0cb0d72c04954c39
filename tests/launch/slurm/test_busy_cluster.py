"""A real Slurm whose commands time out, whose nodes are drained, or that hides a colleague's jobs.

The timeouts here are instant imitations. soak_cluster.py stalls the controller itself.
"""

import json
import subprocess

import pytest

import uqjobs
from tests.launch.harness import COMMAND, RUNS, SWEEP, eventually, write_yaml
from tests.launch.slurm import disturbances
from tests.launch.slurm.disturbances import LATER
from uqjobs.launch.slurm import commands
from uqjobs.launch.slurm.commands import SlurmError
from uqjobs.launch.slurm.one_job import run_one_job
from uqjobs.launch.slurm.profile import Profile

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("launch")]

TWO_TASKS = LATER | {"packs_per_task": 1}
SUBMITTING = "[[ $1 == --parsable ]]"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(commands, "FIRST_PAUSE_SECONDS", 0.01)


@pytest.fixture
def no_patience(monkeypatch):
    """The first passing fault lasts too long."""

    def give_up(attempt, patience=None):
        return retrying(attempt, 0)

    retrying = commands.retrying
    monkeypatch.setattr(commands, "retrying", give_up)


@pytest.mark.parametrize(
    ("fault", "jobs_ever"),
    [
        ("first $(basename $2) && { real >/dev/null; time_out; }", 3),
        ("first $(basename $2) && time_out", 3),
        ("first $(basename $2) && time_out; real >/dev/null", 6),
    ],
    ids=["accepted", "lost", "accepted only with the second try"],
)
def test_a_submission_that_times_out_is_queued_once(slurm, wrap, tmp_path, fault, jobs_ever):
    wrap("sbatch", f"if {SUBMITTING}; then {fault}; fi")
    outcome = uqjobs.run(SWEEP, out=tmp_path, cluster=TWO_TASKS)
    assert (outcome.submitted, outcome.status.queued, len(outcome.status.jobs)) == (RUNS, RUNS, 3)
    assert sorted(slurm.queue()) == sorted(outcome.status.jobs)
    assert sorted(path.name for path in tmp_path.glob("jobs/*/*.pkl")) == sorted(
        f"{job}_submitted.pkl" for job in slurm.queue()
    )
    ever = slurm("squeue", "--noheader", "--array", "--states=all", f"--name={','.join(slurm.queue('%j'))}")
    assert len(ever.splitlines()) == jobs_ever


def test_every_command_is_tried_again(slurm, wrap, tmp_path):
    for name in ("sbatch", "scancel"):
        wrap(name, f"rm {tmp_path}/{name} 2>/dev/null || {{ touch {tmp_path}/{name}; time_out; }}")  # every other call
    wrap("squeue", f'first "$(md5sum <<<"$*")" && time_out; echo "$*" >>{tmp_path}/asked')
    out = tmp_path / "out"
    assert len(uqjobs.run(SWEEP, out=out, cluster=TWO_TASKS).status.jobs) == 3
    assert all("--user=0" in line for line in (tmp_path / "asked").read_text().splitlines())
    assert len(uqjobs.cancel(out)) == 3
    assert uqjobs.status(out).failed == RUNS


@pytest.mark.parametrize("fault", ["time_out", f"{SUBMITTING} && {{ real; time_out; }}"], ids=["at once", "midway"])
def test_a_lasting_fault_is_not_blamed_on_the_profile(slurm, wrap, no_patience, tmp_path, fault):
    wrap("sbatch", fault)
    with pytest.raises(SlurmError, match=r"busy or down.*Socket timed out") as raised:
        uqjobs.run(SWEEP, out=tmp_path, cluster=LATER)
    assert "profile" not in str(raised.value)
    assert not slurm.queue()


def test_jobs_count_as_alive_while_slurm_does_not_answer(slurm, wrap, no_patience, tmp_path):
    uqjobs.run(SWEEP, out=tmp_path, cluster=LATER, report=False)
    wrap("squeue", "time_out")
    status = uqjobs.status(tmp_path)
    assert (status.queued, status.pending) == (RUNS, {"Unconfirmed": 1})
    assert "Socket timed out" in status.caveat
    assert uqjobs.run(SWEEP, out=tmp_path).trained == 0
    with pytest.raises(SlurmError, match="Nothing was submitted"):
        uqjobs.run(SWEEP, "seeds=4", out=tmp_path, cluster=LATER)
    with pytest.raises(SlurmError, match="Nothing was cancelled"):
        uqjobs.cancel(tmp_path)


def test_jobs_that_finish_while_slurm_keeps_us_waiting_are_not_reported_missing(slurm, wrap, tmp_path):
    submitted = f"compgen -G '{tmp_path}/jobs/*/record.json' >/dev/null"
    wrap("squeue", f"{submitted} && while real | grep -qE 'PENDING|RUNNING|COMPLETING'; do sleep 0.3; done")
    quick = SWEEP | {"train": {"steps": 2}, "methods": ["single"]}
    assert uqjobs.run(quick, out=tmp_path, cluster={}, wait=True, report=False).ok


def test_a_job_tries_again_to_start_its_step(slurm, wrap, tmp_path):
    wrap("srun", "first call && time_out $SLURM_EXIT_ERROR")
    assert run_one_job(Profile(setup=["set -eu"]), tmp_path, abs, -1) == 1


def test_a_limit_that_slurm_names_late_still_refuses_the_jobs(slurm, wrap, tmp_path):
    wrap("squeue", "{ first one || first two; } && { real | sed 's/[^|]*$/None/'; exit; }")
    with pytest.raises(uqjobs.InputError, match="never start"):
        uqjobs.run(SWEEP, out=tmp_path, cluster={"time_min": 121})


def test_jobs_queue_for_drained_nodes(slurm, tmp_path, caplog):
    with pytest.raises(uqjobs.InputError, match="node configuration"):
        uqjobs.run(SWEEP, out=tmp_path, cluster={"mem_gb": 9000}, dry_run=True)
    slurm("scontrol", "update", "nodename=n[1-2]", "state=drain", "reason=test")
    try:
        assert uqjobs.run(SWEEP, out=tmp_path, cluster={}, dry_run=True).plan.tasks == 1
        assert "out of service" in caplog.text
        with pytest.raises(uqjobs.InputError, match="node configuration"):
            uqjobs.run(SWEEP, out=tmp_path, cluster={"mem_gb": 9000})
        four_shapes = SWEEP | {"model": {"hidden": {"grid": [[4], [5]]}}}
        status = uqjobs.run(four_shapes, out=tmp_path, cluster={"packs_per_task": 1}).status
        assert (status.queued, len(status.jobs)) == (2 * RUNS, 5)
        slurm.clear()
    finally:
        slurm("scontrol", "update", "nodename=n[1-2]", "state=resume")


def test_an_arrays_last_task_requeues_only_itself_even_if_the_answer_is_lost(slurm, wrap, tmp_path):
    wrap("scontrol", "[[ $1 == requeue ]] && { first lost || real; time_out; }")
    profile = {"packs_per_task": 1, "time_min": 10, "setup": ["((SLURM_ARRAY_TASK_ID)) || sleep 600"]}
    first, last = sorted(uqjobs.run(SWEEP, out=tmp_path, cluster=profile, report=False).status.jobs)
    eventually(lambda: "Training" in disturbances.log_of(last, tmp_path))
    slurm("scancel", "--signal=USR2", last)
    eventually(lambda: f"{last} PENDING" in slurm.queue("%i %T"), pause=0.3)
    assert disturbances.restarts(slurm) == {first: 0, last: 1}
    assert not uqjobs.status(tmp_path).failures


def test_a_colleague_who_cannot_see_the_jobs_neither_repeats_nor_loses_them(slurm, sweep_file, tmp_path):
    def as_colleague(*command):
        # Another user to Slurm, who may use our files.
        user = ("setpriv", "--reuid=1", "--regid=1", "--clear-groups")
        access = ("--inh-caps=+dac_override", "--ambient-caps=+dac_override", "--securebits=+no_setuid_fixup")
        return subprocess.run([*user, *access, *map(str, command)], capture_output=True, text=True)

    out, profile = tmp_path / "out", write_yaml(tmp_path / "cluster.yaml", LATER)
    jobs = uqjobs.run(SWEEP, out=out, cluster=LATER, report=False).status.jobs
    assert as_colleague("squeue", "--noheader").stdout == ""
    again = as_colleague(*COMMAND, "run", sweep_file, "--out", out, "--cluster", profile)
    assert f"{RUNS} queued" in again.stdout, again.stderr
    assert "hides other users' jobs" in again.stdout
    assert "not known to be cancelled: 1" in as_colleague(*COMMAND, "cancel", out).stderr
    assert slurm.queue() == jobs

    slurm.clear()  # a job that is cancelled while it waits leaves no trace
    assert uqjobs.cancel(out) == []
    status = json.loads(as_colleague(*COMMAND, "status", out, "--json").stdout)
    assert (status["failed"], status["caveat"]) == (RUNS, None)


@pytest.mark.parametrize(
    ("log", "state"),
    [
        ("Training on cpu.", "running"),
        ("The time limit is near. Requeueing.\nsrun: error: n1: task 0: Exited with exit code 1", "queued"),
        ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2027-01-01T00:00:00 DUE TO PREEMPTION ***", "queued"),
        ("Requeueing.\nStarting with JobEnvironment", "running"),
        ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2027-01-01T00:00:00 ***", "failed"),
        ("srun: error: n1: task 0: Killed", "failed"),
    ],
)
def test_the_log_tells_the_state_of_a_job_that_cannot_be_seen(slurm, wrap, no_patience, tmp_path, log, state):
    [job] = uqjobs.run(SWEEP, out=tmp_path, cluster=LATER, report=False).status.jobs
    [directory] = tmp_path.glob("jobs/*")
    (directory / f"{job}_0_log.out").write_text(log)
    wrap("squeue", "time_out")
    assert getattr(uqjobs.status(tmp_path), state) == RUNS
