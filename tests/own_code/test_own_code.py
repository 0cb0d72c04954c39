import shutil
import sys
from fractions import Fraction

import pytest

from uqjobs import own_code
from uqjobs.errors import InputError
from uqjobs.folder import Folder
from uqjobs.sweep.load import load_sweep

SWEEP = """
data: {kind: cubic}
model: {hidden: [3], activation: tanh}
methods:
  built-in: {method: dropout}
  network: {method: dropout, model: {factory: "nets.py:make", width: 4}}
  method: {method: "mine.py:Mine", strength: 2}
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def frozen(reference, base, code_dir):
    snapshot = own_code.snapshot(reference, base)
    snapshot.store(code_dir)
    return snapshot.digest


def digests(project):
    return {each.label: each.digest for each in load_sweep(project / "sweep.yaml").sweep.settings}


@pytest.fixture
def project(tmp_path):
    files = {
        "sweep.yaml": SWEEP,
        "nets.py": "def make():\n    import helper\n    return helper.VALUE\n",
        "helper.py": "VALUE = 1\n",
        "mine.py": "class Mine: ...\n",
        "unused.py": "",
    }
    write(tmp_path / "project", files)
    return tmp_path / "project"


@pytest.mark.parametrize(
    ("file", "retrained"),
    [("nets.py", {"network"}), ("helper.py", {"network"}), ("mine.py", {"method"}), ("unused.py", set())],
)
def test_an_edit_retrains_only_the_runs_that_use_the_file(project, file, retrained):
    before = digests(project)
    write(project, {file: (project / file).read_text() + "EDITED = True\n"})
    assert {label for label, digest in digests(project).items() if digest != before[label]} == retrained


def test_moving_or_renaming_changes_no_id(project, tmp_path):
    write(project, {"__init__.py": ""})
    before = digests(project)
    moved = project.rename(tmp_path / "elsewhere")
    (moved / "nets.py").rename(moved / "networks.py")
    write(moved, {"sweep.yaml": SWEEP.replace("nets.py", "networks"), "helper.py": "VALUE = 1\r\n"})
    assert digests(moved) == before


def test_a_factory_replaces_the_built_in_settings(project):
    network = load_sweep(project / "sweep.yaml").sweep.settings[1]
    assert network.model.model_dump() == {"factory": "nets.py:make", "width": 4}


def test_two_versions_share_a_process_and_outlive_their_files(project, tmp_path):
    folder = Folder(tmp_path / "results")
    first = load_sweep(project / "sweep.yaml")
    write(project, {"helper.py": "VALUE = 2\n"})
    second = load_sweep(project / "sweep.yaml")
    shutil.rmtree(project)
    factories = []
    for loaded in (first, second):
        loaded.save_inputs(folder)
        ((reference, digest),) = loaded.sweep.settings[1].code.items()
        factories.append(own_code.resolve(folder.code, reference, digest))
    assert [make() for make in factories] == [1, 2]


PACKAGE = {
    "lab/__init__.py": "A = 1\n",
    "lab/parts/b.py": "B = 2\n",
    "lab/c.py": "from .parts.b import B\nC = B + 1\n",
    "common.py": "D = 4\n",
    "lab/nets.py": """
import dataclasses, lab.parts.b
import lab.parts.b as b
from . import A, c
from common import *

@dataclasses.dataclass
class Box:
    values: "list[int]"

result = Box([A, lab.parts.b.B, b.B, c.C, D]).values
""",
}


@pytest.mark.parametrize("reference", ["lab/nets.py:result", "lab.nets:result"])
def test_every_form_of_import_is_frozen(tmp_path, reference):
    write(tmp_path / "project", PACKAGE)
    digest = frozen(reference, tmp_path / "project", tmp_path / "code")
    shutil.rmtree(tmp_path / "project")
    assert own_code.resolve(tmp_path / "code", reference, digest) == [1, 2, 2, 3, 4]


def test_modules_on_the_import_path_are_frozen_too(tmp_path, monkeypatch):
    write(tmp_path, {"nets.py": "from lab_tools import result\n", "path/lab_tools.py": "result = 5\n"})
    monkeypatch.syspath_prepend(tmp_path / "path")
    digest = frozen("nets.py:result", tmp_path, tmp_path / "code")
    write(tmp_path, {"path/lab_tools.py": "result = 6\n"})
    assert own_code.resolve(tmp_path / "code", "nets.py:result", digest) == 5


def test_an_installed_library_is_used_as_it_is(tmp_path):
    import yaml

    write(tmp_path, {"nets.py": "from fractions import Fraction\n", "fractions/readme.txt": ""})
    for reference, expected in {"yaml:safe_load": yaml.safe_load, "nets.py:Fraction": Fraction}.items():
        assert (
            own_code.resolve(tmp_path / "code", reference, frozen(reference, tmp_path, tmp_path / "code")) is expected
        )


def test_an_altered_copy_is_refused_and_then_restored(project, tmp_path):
    digest = frozen("nets.py:make", project, tmp_path / "code")
    write(tmp_path / "code" / digest, {"helper.py": "VALUE = 9\n"})
    with pytest.raises(InputError, match="was altered"):
        own_code.resolve(tmp_path / "code", "nets.py:make", digest)
    frozen("nets.py:make", project, tmp_path / "code")
    assert own_code.resolve(tmp_path / "code", "nets.py:make", digest)() == 1


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("nets.py", "file.py:name"),
        ("net.py:make", "Did you mean 'nets.py'"),
        ("nets.py:mak", "Did you mean 'make'"),
        ("no_such_module:make", "no module 'no_such_module'"),
        ("broken.py:make", r"broken\.py, line 1"),
    ],
)
def test_a_bad_reference_is_refused_on_loading(project, reference, message):
    write(project, {"broken.py": "def make(:\n"})
    with pytest.raises(InputError, match=rf"^methods\.network\.model\.factory: .*{message}"):
        load_sweep(project / "sweep.yaml", [f"methods.network.model.factory={reference}"])


def test_an_error_on_import_names_the_line(tmp_path):
    write(tmp_path, {"nets.py": "make = 1\n1 / 0\n"})
    with pytest.raises(InputError, match=r"ZeroDivisionError.*nets\.py, line 2"):
        own_code.resolve(tmp_path / "code", "nets.py:make", frozen("nets.py:make", tmp_path, tmp_path / "code"))


@pytest.mark.parametrize(
    "setup",
    [
        "import sys\nsys.path.insert(0, {lib!r})",
        "import os, sys\nsys.path.append(os.path.join(os.path.dirname(__file__), '..', 'lib'))",
        "import sys\nfrom pathlib import Path\nROOT = Path(__file__).parents[1]\nsys.path += [str(ROOT / 'lib')]",
        "import sys\nsys.path = ['lib'] + sys.path",
        "import site\nsite.addsitedir({lib!r})",
        "import paths",
    ],
)
def test_a_helper_reached_through_sys_path_is_frozen(setup, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    lib = str(tmp_path / "lib")
    files = {
        "project/nets.py": setup.format(lib=lib) + "\nfrom far_helper import result\n",
        "project/paths.py": f"import sys\nsys.path[:0] = [{lib!r}]\n",
        "lib/far_helper.py": "result = 5\n",
    }
    write(tmp_path, files)
    digest = frozen("nets.py:result", tmp_path / "project", tmp_path / "code")
    write(tmp_path, {"lib/far_helper.py": "result = 6\n"})
    assert frozen("nets.py:result", tmp_path / "project", tmp_path / "code") != digest
    assert own_code.resolve(tmp_path / "code", "nets.py:result", digest) == 5


@pytest.mark.parametrize(
    "source",
    [
        "import sys\nfor folder in [{lib!r}]: sys.path.append(folder)\nfrom far_helper import result",
        "import sys, importlib\nsys.path.append({lib!r})\nresult = importlib.import_module('far_helper')",
    ],
)
def test_a_local_import_that_cannot_be_frozen_is_refused(source, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write(tmp_path, {"nets.py": source.format(lib=str(tmp_path / "lib")), "lib/far_helper.py": "result = 5\n"})
    with pytest.raises(InputError, match=r"far_helper.py is imported in a way that cannot be followed.*line 3"):
        own_code.resolve(tmp_path / "code", "nets.py:result", frozen("nets.py:result", tmp_path, tmp_path / "code"))
