"""One function on a node of a real Slurm."""

import logging
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.launch.harness import eventually
from uqjobs.errors import InputError
from uqjobs.launch.slurm.commands import SlurmError, slurm_version
from uqjobs.launch.slurm.one_job import run_one_job
from uqjobs.launch.slurm.profile import Profile

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("launch")]


def test_the_job_gets_the_profiles_resources_for_a_short_time(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("EXPORTED", "here")
    profile = Profile(partition="gpu", gpus=2, time_min=120, setup=["export SET_UP=there"])
    question = "echo $SLURM_JOB_PARTITION $CUDA_VISIBLE_DEVICES $EXPORTED $SET_UP $(squeue -h -o %l)"
    assert run_one_job(profile, tmp_path, subprocess.getoutput, question) == "gpu 0,1 here there 10:00"
    assert not list(tmp_path.glob("jobs/*"))


def test_an_exception_is_named_with_the_end_of_the_log(slurm, tmp_path):
    with pytest.raises(SlurmError, match=r"(?s)^[^\n]*ValueError: invalid literal.*The end of .*File") as raised:
        run_one_job(Profile(), tmp_path, int, "x")
    assert Path(re.search("The end of (.*):", str(raised.value))[1]).exists()


def test_a_node_that_cannot_run_this_python_is_named(slurm, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "only-on-the-login-node" / "python"))
    with pytest.raises(SlurmError, match=r"(?s)cannot run the Python.*only-on-the-login-node"):
        run_one_job(Profile(), tmp_path, os.getpid)


def test_a_node_that_cannot_see_the_folder_is_named(slurm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # On a node this path leads through a file. Newer Slurm would create a missing folder, and fail a minute later.
    with pytest.raises(SlurmError, match="cannot see this folder"):
        run_one_job(Profile(), Path("/proc/self/cwd/slurm.conf"), os.getpid)


@pytest.mark.parametrize(("profile", "reason"), [({"partition": "nope"}, "invalid partition"), ({"gpus": 9}, "node")])
def test_a_refusal_is_bad_input_and_leaves_nothing(slurm, tmp_path, profile, reason):
    with pytest.raises(InputError, match=reason):
        run_one_job(Profile(**profile), tmp_path, os.getpid)
    assert not list(tmp_path.glob("jobs/*"))


def test_it_says_why_it_waits_and_ctrl_c_cancels_it(slurm, tmp_path, caplog):
    def press_ctrl_c(record):
        if "is waiting: BeginTime" in record.getMessage():
            signal.default_int_handler(signal.SIGINT, None)
        return True

    with caplog.at_level(logging.INFO, "uqjobs"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.getLogger("uqjobs"), "filters", [press_ctrl_c])
        with pytest.raises(KeyboardInterrupt):
            run_one_job(Profile(extra={"begin": "now+1hour"}), tmp_path, os.getpid)
    eventually(lambda: not slurm.queue(), seconds=10)


def test_the_version_is_the_controllers(slurm):
    assert re.search(r"SLURM_VERSION *= (\S+)", slurm("scontrol", "show", "config"))[1] == slurm_version()
