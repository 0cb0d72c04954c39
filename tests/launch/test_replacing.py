"""A sweep that takes the place of another in its folder."""

import shutil

import pytest

import uqjobs
from tests.analysis.conftest import write_results
from uqjobs.analysis.report import report_after
from uqjobs.folder import Folder
from uqjobs.sweep.load import load_sweep

FIRST = {"name": "same", "seeds": 2, "data": {"kind": "cubic", "n_train": 40, "n_test": 9}, "methods": ["single"]}
SECOND = FIRST | {"methods": ["dropout"]}
BOTH = FIRST | {"methods": ["single", "dropout"]}


def finish(root, sweep):
    return Folder(write_results(root, sweep, lambda run, noise: 3 + noise, points=False))


def test_runs_that_leave_the_report_are_named_and_can_be_brought_back(tmp_path, caplog):
    finish(tmp_path, SECOND)
    folder = finish(tmp_path, FIRST)
    uqjobs.run(SECOND, out=tmp_path, dry_run=True)
    assert "2 of the earlier sweep's runs (single on cubic) would leave the report" in caplog.text
    assert not folder.replaced.exists()
    uqjobs.run(SECOND, out=tmp_path, report=False)
    (copy,) = folder.replaced.iterdir()
    assert "(single on cubic) leave the report" in caplog.text and copy.name in caplog.text
    assert set(uqjobs.load_runs(tmp_path)["method"]) == {"dropout"}
    shutil.copy(copy, folder.manifest)
    assert set(uqjobs.load_runs(tmp_path)["method"]) == {"single"}


def test_extending_relabelling_and_dropping_unfinished_runs_need_no_notice(tmp_path, caplog):
    finish(tmp_path, BOTH | {"seeds": 3})
    write_results(tmp_path, FIRST | {"methods": ["single", "ensemble"]}, lambda run, noise: "missing")
    for sweep in (FIRST, BOTH, BOTH | {"seeds": 3, "methods": {"mine": {"method": "single"}, "dropout": {}}}):
        assert uqjobs.run(sweep, out=tmp_path, report=False).trained == 0
    assert not caplog.text and not Folder(tmp_path).replaced.exists()


@pytest.mark.parametrize(
    ("submitted", "current", "own", "main"),
    [
        (FIRST, BOTH, {"single", "dropout"}, True),
        (FIRST, SECOND, {"single"}, False),
        (BOTH, SECOND, {"single", "dropout"}, True),
    ],
)
def test_a_sweep_that_was_replaced_while_it_ran_gets_its_own_report(
    tmp_path, monkeypatch, submitted, current, own, main
):
    monkeypatch.setattr("uqjobs.analysis.report.plots", lambda findings, seed: [])
    finish(tmp_path, submitted)
    folder = finish(tmp_path, current)
    report = report_after(folder, load_sweep(submitted).sweep)
    assert set(report.summary["method"]) == own
    assert (report.path.parent == folder.report) == (current is BOTH)
    assert (folder.report / "index.html").exists() == main
