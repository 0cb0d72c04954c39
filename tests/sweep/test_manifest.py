import json
import shutil

import numpy as np
import pytest

from uqjobs.data.stored import load_problem
from uqjobs.errors import InputError
from uqjobs.folder import Folder
from uqjobs.sweep.load import load_sweep
from uqjobs.sweep.manifest import read_manifest, write_manifest

SWEEP = """
seeds: [3, 1]
save_models: true
data:
  - {kind: cubic}
  - {kind: table, path: t.csv, target: y, indices: {test: test.txt}}
  - {kind: loader, loader: "own.py:load", rows: 40, shift: tail}
train: {lr: {grid: [1e-3, 1e-2]}}
methods:
  dropout: {calibrate: rescale, model: {hidden: {grid: [[4], [4, 4]]}}}
  mine: {method: "own.py:Mine", depth: 2, model: {factory: "own.py:Mine", widths: [1, 2]}}
"""


@pytest.fixture
def saved(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "sweep.yaml").write_text(SWEEP)
    (project / "t.csv").write_text("a,y\n" + "".join(f"{row}.5,{row % 7}\n" for row in range(30)))
    (project / "test.txt").write_text("4\n9\n")
    (project / "own.py").write_text(
        "class Mine: ...\ndef load(rows): return [[i / 3] for i in range(rows)], range(rows)\n"
    )
    loaded, folder = load_sweep(project / "sweep.yaml"), Folder(tmp_path / "results")
    assert not folder.root.exists()
    loaded.save_inputs(folder)
    write_manifest(folder, loaded.sweep)
    shutil.rmtree(project)
    return loaded, folder


def test_a_moved_folder_holds_the_whole_sweep(saved, tmp_path):
    loaded, folder = saved
    moved = Folder(folder.root.rename(tmp_path / "moved"))
    sweep = read_manifest(moved)
    assert (sweep.name, sweep.seeds) == ("sweep", [3, 1])
    assert [vars(each) for each in sweep.settings] == [vars(each) for each in loaded.sweep.settings]
    for each in sweep.settings:
        problem = load_problem(moved.data, each.data, 0, 0)
        parts = (problem.train, problem.validation, problem.calibration, problem.test)
        assert (problem.train.x.shape[1], *(len(part.y) for part in parts)) == each.data.sizes[0]


def test_a_damaged_table_is_named_and_then_restored(saved):
    loaded, folder = saved
    data = next(each.data for each in loaded.sweep.settings if each.dataset == "t")
    path = folder.data / f"{data.table}.npz"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=path.name):
        load_problem(folder.data, data, 0, 0)
    loaded.save_inputs(folder)
    np.testing.assert_array_equal(np.sort(load_problem(folder.data, data, 0, 0).test.rows), [4, 9])


def test_absent_damaged_and_newer_manifests_are_refused(saved, tmp_path):
    _, folder = saved
    text = folder.manifest.read_text()
    with pytest.raises(InputError, match="not a results folder"):
        read_manifest(Folder(tmp_path))
    folder.manifest.write_text(text[:100])
    with pytest.raises(InputError, match="damaged"):
        read_manifest(folder)
    folder.manifest.write_text(json.dumps(json.loads(text) | {"format_version": 99}))
    with pytest.raises(InputError, match="newer uqjobs"):
        read_manifest(folder)
