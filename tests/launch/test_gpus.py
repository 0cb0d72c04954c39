"""GPUs as users meet them: through the command, the pool and its workers."""

import os

import numpy as np
import pandas as pd
import pytest

import uqjobs
from tests.launch.harness import command, write_yaml
from tests.pretend_gpu.environment import PRETEND_ONLY, library, pretending
from tests.training.harness import METHODS, metrics_of, small, train
from uqjobs.launch.hardware import Gpu, Hardware

EVERY_METHOD = small(dict.fromkeys(METHODS), epochs=3)
ONE_METHOD = small("single", epochs=3)


def run(sweep, tmp_path, *arguments, environment):
    path = write_yaml(tmp_path / "sweep.yaml", sweep)
    return command("run", path, "--out", tmp_path / "out", *arguments, env=os.environ | environment)


def assert_matches_the_cpu(sweep, tmp_path):
    stored = uqjobs.load_runs(tmp_path / "out")
    np.testing.assert_allclose(metrics_of(stored), metrics_of(train(sweep, tmp_path / "cpu")), rtol=1e-3)
    return stored


def test_the_cpu_can_be_used_where_a_gpu_is_visible(tmp_path):
    """torch's own autograd then starts a thread for the GPU, which a forked worker would lack."""
    one_gpu = library("int cudaGetDeviceCount(int *count) { *count = 1; return 0; }")
    ran = run(EVERY_METHOD, tmp_path, "--device", "cpu", environment={"LD_PRELOAD": one_gpu})
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert (tmp_path / "out" / "report" / "index.html").exists()
    assert_matches_the_cpu(EVERY_METHOD, tmp_path)


@pytest.mark.cuda
def test_every_method_goes_from_the_command_to_a_report_on_all_gpus(tmp_path):
    (peaks := tmp_path / "peaks").mkdir()
    environment = pretending(peaks=str(peaks)) if "PRETEND_GPU" in os.environ else {}
    ran = run(EVERY_METHOD, tmp_path, environment=environment)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert (tmp_path / "out" / "report" / "index.html").exists()
    stored = assert_matches_the_cpu(EVERY_METHOD, tmp_path)
    assert set(stored["path"]) == {"graph"}
    if environment:
        assert "Workers: 2" in ran.stderr
        assert {"0", "1"} <= {path.name.split("-")[0] for path in peaks.iterdir()}


@pytest.mark.cuda
@PRETEND_ONLY
def test_five_dropout_runs_on_20_000_test_rows_take_under_2_gib(tmp_path):
    values = np.random.default_rng(0).normal(size=(40_000, 21))
    pd.DataFrame(values).add_prefix("x").to_parquet(tmp_path / "rows.parquet")
    data = {"kind": "table", "path": str(tmp_path / "rows.parquet"), "target": "x20", "test": 0.5, "splits": 1}
    sweep = {"seeds": 5, "data": data, "model": {"hidden": [50]}, "train": {"steps": 2}, "methods": {"dropout": {}}}
    (peaks := tmp_path / "peaks").mkdir()
    ran = run(sweep, tmp_path, "--no-report", environment=pretending(peaks=str(peaks), block_floats=None))
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert set(uqjobs.load_runs(tmp_path / "out")["path"]) == {"graph"}
    assert len(uqjobs.load_predictions(tmp_path / "out")) == 5 * 20_000
    peak = max(int(path.read_text()) for path in peaks.iterdir())
    print(f"The peak was {peak / 2**30:.2f} GiB.")
    assert 2**27 < peak < 2**31


@pytest.mark.cuda
@PRETEND_ONLY
def test_workers_are_started_afresh_where_something_has_started_cuda_in_the_pool(tmp_path):
    (peaks := tmp_path / "peaks").mkdir()
    ran = run(ONE_METHOD, tmp_path, "--no-report", environment=pretending(fault="started early", peaks=str(peaks)))
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "0" in {path.name.split("-")[0] for path in peaks.iterdir()}  # the worker saw its own GPU alone
    assert set(assert_matches_the_cpu(ONE_METHOD, tmp_path)["path"]) == {"graph"}


@pytest.mark.cuda
@PRETEND_ONLY
def test_a_graph_that_breaks_cuda_costs_one_worker_and_no_run(tmp_path):
    ran = run(ONE_METHOD, tmp_path, "--no-report", environment=pretending(fault="illegal access"))
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "illegal memory access" in ran.stderr
    assert "tried again, on a slower path" in ran.stderr
    assert set(assert_matches_the_cpu(ONE_METHOD, tmp_path)["path"]) == {"eager"}


@pytest.mark.cuda
@PRETEND_ONLY
def test_a_gpu_that_cannot_run_a_kernel_is_named_with_the_build_that_suits_it(tmp_path):
    environment = pretending(fault="old GPU", gpus=1)
    refused = run(ONE_METHOD, tmp_path, "--device", "cuda", environment=environment)
    fell_back = run(ONE_METHOD, tmp_path, "--no-report", environment=environment)
    assert (refused.returncode, fell_back.returncode) == (2, 0)
    for said in (refused.stderr, fell_back.stderr):
        assert all(words in said for words in ("Pretend V100, sm_70", "no kernel image", "2.14", "CUDA 12.6")), said
    assert set(uqjobs.load_runs(tmp_path / "out")["device"]) == {"cpu"}


@pytest.mark.parametrize(
    ("cuda", "listed", "remedy"),
    [
        ("13.0", "550.54.15, 0, 8.0, NVIDIA A100", "built for CUDA 12.6"),
        ("13.0", "570.86, 0, 10.0, NVIDIA B200", "built for CUDA 12.8"),
        ("12.6", "580.65, 0, 12.0, NVIDIA RTX 5090", "built for CUDA 13"),
        (None, "580.65, 0, 9.0, NVIDIA H100", "built for CUDA 13"),
        ("13.0", "580.65, 0, 7.0, Tesla V100", "built for CUDA 12.6"),
        ("12.6", "470.82, 0, 7.0, Tesla V100", "Driver 470 is too old"),
        ("12.6", "535.10, 0, 3.7, Tesla K80", "too old for every torch"),
        ("13.0", "580.65, 0, 9.0, NVIDIA H100", "should suit it"),
    ],
)
def test_a_gpu_that_only_the_driver_sees_is_named_with_its_remedy(cuda, listed, remedy, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listed}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    [problem] = Hardware("2.16.0", cuda, []).problems()
    assert listed.split(", ")[-1] in problem
    assert remedy in problem
    assert not Hardware("2.16.0", cuda, [Gpu("0", "working", (9, 0))]).problems()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not Hardware("2.16.0", cuda, []).problems()
