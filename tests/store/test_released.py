"""Results that a released version stored open whole. Never rewrite these folders: add one for each new format."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import uqjobs
from uqjobs.folder import Folder
from uqjobs.sweep.manifest import read_manifest

RELEASED = sorted((Path(__file__).parent / "released").iterdir())


@pytest.fixture(params=RELEASED, ids=lambda folder: folder.name)
def released(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "released")


def test_every_stored_value_is_read(released):
    results = released / "results"
    for table, load in (
        ("runs", uqjobs.load_runs),
        ("predictions", uqjobs.load_predictions),
        ("curves", uqjobs.load_curves),
    ):
        stored = pd.read_parquet(results / table)
        order = list(stored.columns[:2])
        loaded = load(results)[stored.columns].sort_values(order, ignore_index=True)
        pd.testing.assert_frame_equal(loaded, stored.sort_values(order, ignore_index=True))
    status = uqjobs.status(results)
    assert (status.total, status.ok, status.diverged) == (12, 8, 4)


def test_it_is_reported_and_predicts_as_it_did(released):
    expected = json.loads((released / "expected.json").read_text())
    assert uqjobs.report(released / "results").summary.set_index("method")["nll"].to_dict() == pytest.approx(
        expected["nll"]
    )
    summary = (released / "results" / "report" / "summary.md").read_text()
    assert ("widened" in summary) == expected.get("widened", False)
    tests = uqjobs.load_tests(released / "results").groupby("test")["crps"].mean().to_dict()
    assert tests == pytest.approx(expected.get("tests", {}))
    for method, means in expected["predictions"].items():
        found = uqjobs.predict(released / "results", released / "plant.csv", method=method)
        assert list(found["mean"][: len(means)]) == pytest.approx(means, rel=1e-4)


def test_a_loaders_arguments_in_format_1_are_not_read_as_later_settings(tmp_path):
    results = shutil.copytree(RELEASED[0] / "results", tmp_path / "results")
    manifest, expected = json.loads((results / "sweep.json").read_text()), uqjobs.load_runs(results)
    for data in manifest["data"]:
        data["settings"] |= {"kind": "loader", "loader": "load.py:plant", "groups": 12, "allow": True}
    (results / "sweep.json").write_text(json.dumps(manifest))
    pd.testing.assert_frame_equal(uqjobs.load_runs(results), expected)
    assert {setting.data.settings.groups for setting in read_manifest(Folder(results)).settings} == {None}
