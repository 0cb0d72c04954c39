"""Every method's saved models predict as they did in the release that trained them. Never rewrite the folder."""

import json
import shutil
from pathlib import Path

import pytest

import uqjobs

RELEASED = Path(__file__).parent / "released" / "format-1"


def test_saved_models_predict_as_they_did(tmp_path):
    results = shutil.copytree(RELEASED / "results", tmp_path / "results")
    for method, expected in json.loads((RELEASED / "expected.json").read_text()).items():
        found = uqjobs.predict(results, RELEASED / "plant.csv", method=method)[["mean", "std"]][:3]
        assert list(found.to_numpy().ravel()) == pytest.approx(expected, rel=1e-4), method
