"""Every method's saved models predict as they did in the release that trained them. Never rewrite the folder."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import uqjobs
from uqjobs.folder import Folder
from uqjobs.methods.networks.settings import OwnModelSettings
from uqjobs.own_code.snapshots import Module, Snapshot
from uqjobs.sweep.manifest import read_manifest
from uqjobs.sweep.runs import Run
from uqjobs.training.loading import load_network

RELEASED = Path(__file__).parent / "released" / "format-1"


def test_saved_models_predict_as_they_did(tmp_path):
    results = shutil.copytree(RELEASED / "results", tmp_path / "results")
    for method, expected in json.loads((RELEASED / "expected.json").read_text()).items():
        found = uqjobs.predict(results, RELEASED / "plant.csv", method=method)[["mean", "std"]][:3]
        assert list(found.to_numpy().ravel()) == pytest.approx(expected, rel=1e-4), method


def test_its_code_still_imports_a_helper_that_was_not_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "uncopied_helper.py").write_text("from torch.nn import Linear as make")
    source = f"import sys\nsys.path.insert(0, {str(tmp_path)!r})\nfrom uncopied_helper import make"
    snapshot = Snapshot("nets", {"nets": Module(source, tmp_path / "nets.py")})
    snapshot.store(tmp_path / "code")
    setting = replace(
        read_manifest(Folder(RELEASED / "results")).settings[0],
        model=OwnModelSettings(factory="nets.py:make"),
        code={"nets.py:make": snapshot.digest},
    )
    run = Run("", setting, 0, 0)
    assert load_network(run, tmp_path / "code")(1).weight.shape == (1, run.sizes.features)
