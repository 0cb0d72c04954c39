"""Reading what Slurm's commands say. No Slurm is needed."""

import os

import pytest

from uqjobs.launch.slurm import commands
from uqjobs.launch.slurm.commands import Job, SlurmBusyError, SlurmError, SlurmRefusedError, call, call_once, retrying


@pytest.mark.parametrize(
    ("exit_code", "signal"),
    [("0", 0), ("256", 0), ("9", 9), ("35072", 9), ("0:0", 0), ("1:0", 0), ("0:9", 9), ("137:0", 9), ("", 0)],
)
def test_exit_codes_are_read_as_every_version_prints_them(monkeypatch, exit_code, signal):
    monkeypatch.setattr(commands, "call", lambda *_, **__: f"12_3|FAILED|{exit_code}|ReqNodeNotAvail, a|b \n")
    assert commands.queue(["name"]) == [Job("12_3", "FAILED", signal, "ReqNodeNotAvail, a|b")]


def test_a_listing_that_cannot_be_read_is_not_taken_for_an_empty_queue(monkeypatch):
    monkeypatch.setattr(commands, "call", lambda *_, **__: "12 RUNNING\n")
    with pytest.raises(SlurmError, match="12 RUNNING"):
        commands.queue(["name"])


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("Socket timed out on send/recv operation", SlurmBusyError),
        ("Unable to contact slurm controller (connect failure)", SlurmBusyError),
        ("Slurm backup controller in standby mode", SlurmBusyError),
        ("Resource temporarily unavailable", SlurmBusyError),
        ("Protocol authentication error", SlurmError),
        ("Could not establish a configuration source", SlurmError),
        ("System submissions disabled", SlurmError),
        ("Invalid qos specification", SlurmRefusedError),
        ("A rule of this site", SlurmRefusedError),
    ],
)
def test_faults_of_the_cluster_are_told_from_refusals(tmp_path, monkeypatch, words, kind):
    (tmp_path / "sbatch").write_text("#!/bin/sh\ncat >&2; exit 1")
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(SlurmError) as raised:
        call_once("sbatch", script=words)
    assert type(raised.value) is kind
    assert words in str(raised.value)


def test_pauses_double_up_to_a_limit_and_patience_ends(monkeypatch):
    def busy():
        raise SlurmBusyError("timed out")

    pauses = []
    monkeypatch.setattr(commands.time, "sleep", pauses.append)
    monkeypatch.setattr(commands.time, "monotonic", lambda: sum(pauses))
    with pytest.raises(SlurmError, match=r"busy or down\. timed out"):
        retrying(busy, patience=60)
    assert pauses == [1, 2, 4, 8, 16, 20, 20]


def test_commands_keep_what_finds_the_cluster_and_authenticates(monkeypatch):
    kept = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET", "SLURM_SACK_KEY"}
    hidden = {"SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "SBATCH_PARTITION", "SQUEUE_USERS", "SINFO_PARTITION", "TMPDIR"}
    for name in kept | hidden:
        monkeypatch.setenv(name, "x")
    assert {line.partition("=")[0] for line in call("env").splitlines()} & (kept | hidden) == kept
