import json
import subprocess
import sys

import pytest

import uqjobs
from tests.launch.harness import command
from uqjobs.folder import Folder
from uqjobs.sweep.load import load_sweep
from uqjobs.sweep.manifest import write_manifest


def imported_by(*arguments, cwd=None):
    """The command's output, and the packages that it loaded."""
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "uqjobs", *arguments], capture_output=True, text=True, cwd=cwd
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_lists_the_commands_and_loads_nothing_heavy():
    printed, packages = imported_by("--help")
    assert all(verb in printed for verb in ("run", "status", "cancel", "report", "predict"))
    assert "typer" in packages
    assert not packages & {"numpy", "pydantic", "rich", "pandas", "torch"}


def test_a_dry_run_and_status_need_neither_torch_nor_pandas(tmp_path):
    printed, packages = imported_by("run", "notebook", "seeds=20000", "--dry-run", cwd=tmp_path)
    assert "100,000" in printed
    assert not packages & {"torch", "pandas"}
    assert not list(tmp_path.iterdir())

    write_manifest(Folder(tmp_path), load_sweep("notebook", ["seeds=20000"]).sweep)
    printed, packages = imported_by("status", str(tmp_path), "--json")
    assert json.loads(printed)["missing"] == 100_000
    assert not packages & {"torch", "pandas"}


def test_labels_stay_text_in_the_status_table(tmp_path):
    sweep = {"data": {"kind": "cubic"}, "methods": {"[/b]:smile:": {"method": "single"}}}
    write_manifest(Folder(tmp_path), load_sweep(sweep).sweep)
    assert "[/b]:smile:" in command("status", tmp_path).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "cubic", "train.epoch=3"], "Did you mean 'epochs'?"),
        (["run", "cubic", "--worker", "2"], "--workers"),
        (["status", "nowhere"], "not a results folder"),
        (["cancel", "nowhere"], "not a results folder"),
        (["report", "nowhere", "--where", "p"], "KEY=VALUE"),
    ],
)
def test_bad_input_gets_one_message_and_exit_status_2(tmp_path, arguments, message):
    done = command(*arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_every_exported_name_resolves():
    assert [getattr(uqjobs, name).__name__ for name in uqjobs.__all__] == uqjobs.__all__
