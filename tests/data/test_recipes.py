"""Folders recompute their splits and inputs, so a recipe must never change. For other numbers, add a recipe."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from uqjobs.data.stored import load_problem
from uqjobs.folder import Folder
from uqjobs.sweep.load import load_sweep

ROWS = np.arange(120) % 100
TABLE = pd.DataFrame({"a": np.where(ROWS % 30, np.sin(ROWS), 1e6), "site": ROWS // 4, "y": np.cos(ROWS)})
ENTRIES = {
    "random": {},
    "group": {"shift": "group", "by": "site"},
    "time": {"shift": "time", "by": "site"},
    "groups": {"groups": "site"},
}
# For each part, a weighted sum of its rows, and then the sum of all inputs' sizes. Recipe 1's are from uqjobs 0.1.0.
PINNED = {
    (1, "random"): [163060, 3144, 15092, 5770, 49.2425],
    (1, "group"): [108966, 2441, 11285, 29602, 53.9751],
    (1, "time"): [89243, 2452, 8240, 50816, 48.2808],
    (2, "random"): [180946, 3961, 14088, 4667, 145.6541],
    (2, "group"): [136466, 1784, 8368, 28668, 152.9803],
    (2, "time"): [100777, 2560, 8747, 49696, 152.4182],
    (2, "groups"): [202373, 2014, 12379, 4518, 148.7353],
}


def fingerprint(problem):
    parts = (problem.train, problem.validation, problem.calibration, problem.test)
    sums = [int(part.rows @ np.arange(1, len(part.rows) + 1)) for part in parts]
    return [*sums, sum(float(np.abs(part.x).sum(dtype=float)) for part in parts)]


@pytest.mark.parametrize(("recipe", "name"), PINNED)
def test_a_recipe_gives_the_rows_and_inputs_that_it_always_did(tmp_path, recipe, name):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    entry = {"kind": "table", "path": tmp_path / "t.csv", "target": "y", "features": "a"}
    entry |= {"validation": 0.1, "calibration": 0.2}
    sweep = {"data": entry | ENTRIES[name], "model": {"kind": "mlp"}, "methods": "single"}
    loaded, folder = load_sweep(sweep), Folder(tmp_path)
    loaded.save_inputs(folder)
    problem = load_problem(folder.data, replace(loaded.sweep.settings[0].data, recipe=recipe), 1, 0)
    assert fingerprint(problem) == pytest.approx(PINNED[recipe, name], abs=1e-3)
