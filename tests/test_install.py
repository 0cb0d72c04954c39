"""The package works where the checkout is not."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.training.harness import SOAK
from uqjobs import load_runs
from uqjobs.sweep.load import load_sweep

ROOT = Path(__file__).parents[1]
UV = next((path for path in (ROOT / ".tools/bin/uv", shutil.which("uv")) if path and Path(path).exists()), None)

pytestmark = pytest.mark.skipif(UV is None, reason="uv is not installed; `make test` installs it")


def uv(*arguments):
    subprocess.run([UV, "--quiet", *arguments], check=True, cwd=ROOT)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--wheel", "--out-dir", folder)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_whole_package(wheel):
    files = (path for path in (ROOT / "uqjobs").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {path.relative_to(ROOT).as_posix() for path in files}


@SOAK
@pytest.mark.parametrize("source", ["wheel", "git", "lowest versions"])
def test_a_clean_install_runs_the_demo(source, wheel, tmp_path):
    environment = tmp_path / "environment"
    requirement = {
        "wheel": [wheel],
        "git": [f"git+{ROOT.as_uri()}"],
        "lowest versions": ["--resolution", "lowest-direct", "--requirement", "pyproject.toml", wheel],
    }[source]
    uv("venv", "--python", sys.executable, environment)
    uv("pip", "install", "--python", environment, *requirement)
    subprocess.run([environment / "bin/uqjobs", "run", "cubic", "seeds=2"], check=True, cwd=tmp_path)
    assert "ensemble" in (tmp_path / "results/cubic/report/index.html").read_text()
    assert (tmp_path / "results/cubic/report/bands.png").exists()
    # A table gives the same run ids as here, whatever reads it.
    values = np.random.default_rng(0).normal(size=(100, 2))
    np.savetxt(tmp_path / "t.csv", values, delimiter=",", header="x,y", comments="")
    (tmp_path / "t.yaml").write_text("{data: {kind: table, path: t.csv, target: y}, seeds: 1, methods: single}")
    subprocess.run([environment / "bin/uqjobs", "run", "t.yaml", "train.epochs=2"], check=True, cwd=tmp_path)
    expected = {run.run_id for run in load_sweep(tmp_path / "t.yaml", ["train.epochs=2"]).sweep.runs()}
    assert set(load_runs(tmp_path / "results/t")["run_id"]) == expected
    shutil.rmtree(environment)
