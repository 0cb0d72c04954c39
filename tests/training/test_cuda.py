"""The engine on CUDA. tests/methods/test_on_cuda.py takes each method through it."""

import gc

import numpy as np
import pytest
import torch

from tests.pretend_gpu.environment import PRETEND_ONLY
from tests.training.harness import assert_same_metrics, metrics_of, prepare, small, stop_after, train
from uqjobs.planning import costs
from uqjobs.planning.costs import Workload
from uqjobs.stacking import cuda_graph
from uqjobs.stacking.cuda_graph import CudaGraph
from uqjobs.stacking.noise import Phase
from uqjobs.store.results import load_runs
from uqjobs.training import packs, programs
from uqjobs.training.batches import shuffles
from uqjobs.training.packs import train_pack

pytestmark = pytest.mark.cuda

NET = """
import numpy as np
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.body, self.norm, self.head = nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.Linear(8, outputs)

    def forward(self, x):
        h = self.norm(self.body(x).tanh())
        return self.head({expression})
"""


@pytest.fixture(autouse=True)
def new_process():
    yield
    programs.forget_programs()
    packs._instead.clear()


def assert_matches_the_cpu(stored, sweep, tmp_path):
    np.testing.assert_allclose(metrics_of(stored), metrics_of(train(sweep, tmp_path / "cpu")), rtol=1e-3)


def test_both_devices_shuffle_alike():
    keys = torch.arange(50)
    assert torch.equal(
        shuffles(keys.to("cuda"), Phase.TRAIN, range(3), 999).cpu(), shuffles(keys, Phase.TRAIN, range(3), 999)
    )


@pytest.mark.parametrize("skipped", [1, 2], ids=["eager", "single"])
def test_the_slower_paths_compute_what_a_graph_does(skipped, tmp_path):
    sweep = small({"dropout": {"calibrate": "conformal", "head": "student_t"}}, epochs=3, data={"n_train": 200})
    sweep["train"] |= {"refit": True, "clip_norm": 1.0}
    folder, (group,) = prepare(sweep, tmp_path / "slower", device="cuda")
    assert train_pack(folder, group.runs, device="cuda", compiled=False, skipped_paths=skipped)
    stored = load_runs(folder.root)
    assert set(stored["path"]) == {("graph", "eager", "single")[skipped]}
    assert_same_metrics(stored, train(sweep, tmp_path / "graph", device="cuda"), rtol=1e-3)


@pytest.mark.parametrize(
    ("expression", "path", "on_gpu"),
    [
        ("h * torch.arange(8.)", "graph", True),
        ("h * torch.arange(8.).to(x.device) + torch.tensor([0.5] * 8)", "graph", True),
        ("h * torch.from_numpy(np.linspace(0, 1, 8, dtype='float32'))", "graph", True),
        ("h * torch.arange(8.) if h.max() > -99 else h", "single", True),
        ("h * torch.from_numpy(np.ones(8, 'float32')) if h.max() > -99 else h", "single", False),
    ],
)
def test_a_users_network_need_not_know_its_device(expression, path, on_gpu, tmp_path):
    (tmp_path / "nets.py").write_text(NET.format(expression=expression))
    sweep = small("single", epochs=2) | {"model": {"factory": f"{tmp_path / 'nets.py'}:Net"}}
    stored = train(sweep, tmp_path / "cuda", device="cuda")
    assert set(zip(stored["path"], stored["device"] != "cpu", strict=True)) == {(path, on_gpu)}
    assert_matches_the_cpu(stored, sweep, tmp_path)


@PRETEND_ONLY
@pytest.mark.parametrize(
    ("fault", "compiled", "path", "cause"),
    [
        ("wrong kernel", True, "graph", "differ from the plain step's"),
        ("no capture", False, "eager", "during capture"),
        ("wrong replay", False, "eager", "differ from the plain step's"),
    ],
)
def test_a_faulty_program_is_named_and_not_used(fault, compiled, path, cause, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("tests.pretend_gpu.device.options.fault", fault)
    sweep = small("single", epochs=2)
    stored = train(sweep, tmp_path / "cuda", device="cuda", compiled=compiled)
    assert set(stored["path"]) == {path}
    assert f"the slower `{path}` path" in caplog.text
    assert cause in caplog.text
    assert_matches_the_cpu(stored, sweep, tmp_path)


def test_a_graph_outlives_more_graphs_than_there_are_streams():
    matrices = torch.ones(2, 16, 16, device="cuda")
    lasting = CudaGraph(lambda x: [x @ x], [matrices], recurrent=False)
    for _ in range(70):
        CudaGraph(lambda x: [x @ x], [matrices], recurrent=False)
    gc.collect()
    assert (lasting(2 * matrices)[0] == 64).all()


def test_a_new_graph_takes_a_dead_ones_stream():
    streams = [CudaGraph(lambda x: [x + 1], [torch.ones(2, device="cuda")], recurrent=False).stream for _ in range(3)]
    assert streams[0] == streams[1] == streams[2]


def test_no_garbage_is_collected_during_a_capture():
    collecting = {}

    def program(x):
        collecting[torch.cuda.is_current_stream_capturing()] = gc.isenabled()
        return [x + 1]

    CudaGraph(program, [torch.ones(2, device="cuda")], recurrent=False)
    assert collecting == {False: True, True: False}
    assert gc.isenabled()


def test_a_dropped_shape_frees_its_graphs_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "KEPT", 1)
    gc.collect()
    gc.disable()
    try:
        live = []
        for units in (8, 9):
            train(small("single", hidden=(units,), epochs=1), tmp_path / str(units), device="cuda")
            live.append(len(cuda_graph._live))
    finally:
        gc.enable()
    assert live[0] == live[1] > 0


def test_convolutions_are_repeatable_and_in_full_precision_while_a_pack_trains(tmp_path):
    cudnn, seen = torch.backends.cudnn, set()
    folder, (group,) = prepare(small("single", epochs=1), tmp_path, device="cuda")

    def note():
        seen.add((cudnn.enabled, cudnn.deterministic, cudnn.allow_tf32))

    assert train_pack(folder, group.runs, device="cuda", compiled=False, should_stop=note)
    assert seen == {(True, True, False)}
    assert not cudnn.deterministic


def test_a_run_resumes_alone_from_a_packs_checkpoint(tmp_path):
    sweep = small("ensemble", seeds=4, epochs=8)
    folder, (group,) = prepare(sweep, tmp_path / "stopped", device="cuda")
    assert not train_pack(folder, group.runs, device="cuda", compiled=False, planned=4, should_stop=stop_after(5))
    assert train_pack(folder, group.runs[2:3], device="cuda", compiled=False, planned=400)
    assert [each.plan.width for each in programs._kept.values()] == [
        Workload.of_mlp(32, 2, (16,)).width("cuda", False, 20)
    ]
    assert_same_metrics(load_runs(folder.root), train(sweep, tmp_path / "whole", device="cuda"), rtol=1e-5)


def test_a_pack_that_overflows_the_gpu_is_halved(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(costs, "GPU_BLOCK_FLOATS", 2**25)
    gc.collect()
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + 2**28  # earlier tests' streams still hold their cuBLAS workspaces
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.get_device_properties(0).total_memory)
    try:
        runs = train(small("single", seeds=64, hidden=(256, 256), epochs=1), tmp_path, device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert list(runs["status"]) == ["ok"] * 64
    assert "ran out of memory" in caplog.text
