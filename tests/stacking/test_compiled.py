"""The compiled path in float32, where its own kernels and rewrites are in use."""

import os
import subprocess
import sys

import pytest
import torch

from tests.training.harness import FIVE, SOAK, assert_same_metrics, prepare, small, stop_after, train
from uqjobs.stacking.compiler import compile_graph
from uqjobs.stacking.rewrites import COMPILED_REWRITES, REWRITES, compiled_cpu_rewrites
from uqjobs.stacking.tracing import trace
from uqjobs.store.results import load_runs
from uqjobs.training.packs import train_pack
from uqjobs.training.programs import Options, Programs
from uqjobs.training.screening import examples_for


@pytest.mark.slow
@pytest.mark.parametrize("method", [name if name == "bayesian" else pytest.param(name, marks=SOAK) for name in FIVE])
def test_a_seed_is_the_same_in_any_lane_and_close_to_eager(method, tmp_path, monkeypatch):
    monkeypatch.setattr("uqjobs.planning.costs.PREDICTIONS_WORTH_COMPILING", 0)
    sweep = small(method, seeds=70, hidden=(50,))
    packed = train(sweep, tmp_path / "packed", compiled=True)
    assert set(packed["path"]) == {"compiled"}
    folder, (group,) = prepare(sweep, tmp_path / "regrouped")
    assert not train_pack(folder, group.runs[60:], device="cpu", compiled=True, should_stop=stop_after(4))
    assert train_pack(folder, group.runs[67:68], device="cpu", compiled=True)
    assert_same_metrics(load_runs(folder.root), packed)
    assert_same_metrics(train(sweep, tmp_path / "alone", "seeds=[3]"), packed, rtol=1e-3)


@pytest.mark.parametrize(("planned", "path"), [(10, "eager"), (10_000, "compiled")])
def test_only_a_large_sweep_compiles_its_predictions(planned, path, tmp_path):
    folder, (group,) = prepare(small("dropout", hidden=(50,)), tmp_path)
    programs = Programs(group.runs[0], folder.code, Options("cpu", "compiled", planned=planned))
    assert (programs.step.plan.path, programs.predictor(128).plan.path) == ("compiled", path)


def start_training(out, **environment):
    script = "import sys, pathlib; from tests.training.harness import *"
    script += "; train(small('single'), pathlib.Path(sys.argv[1]), compiled=True)"
    return subprocess.Popen(
        [sys.executable, "-c", script, out],
        env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(out.parent / "cache")} | environment,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_training_is_eager_where_there_is_no_compiler(tmp_path):
    assert "the slower `eager` path" in start_training(tmp_path / "out", CXX=str(tmp_path / "absent")).communicate()[1]
    assert set(load_runs(tmp_path / "out")["path"]) == {"eager"}
    assert_same_metrics(load_runs(tmp_path / "out"), train(small("single"), tmp_path / "eager"))


def test_erfinv_is_accurate_over_every_value_that_noise_can_take():
    x = torch.arange(1, 2**24, 2) * 2.0**-24
    torch.testing.assert_close(
        COMPILED_REWRITES[torch.ops.aten.erfinv.default](x), x.double().erfinv().float(), rtol=1e-6, atol=0
    )


@pytest.mark.parametrize("name", ["cos", "sin"])
def test_waves_are_accurate_and_stay_waves_at_any_angle(name):
    def wave(x):
        return [getattr(x, name)()]

    usual = torch.cat([torch.linspace(-limit, limit, 2**18) for limit in (1e-3, 10, 10_000)])
    x = torch.cat([usual, torch.logspace(4, 38, 1000), torch.tensor([torch.inf, torch.nan])])
    graph = trace(wave, [x], COMPILED_REWRITES)
    assert f"aten.{name}" not in graph.code
    (found,) = compile_graph(graph, [x])(x)
    torch.testing.assert_close(found[: len(usual)], wave(usual.double())[0].float(), rtol=0, atol=1e-6)
    assert (found[:-2].abs() < 1 + 1e-6).all()
    assert found[-2:].isnan().all()


def test_logarithms_are_accurate_for_any_number():
    def logarithms(x):
        return [x.log(), x.log1p()]

    sizes = torch.cat([torch.logspace(-37, 38, 2**18), torch.linspace(0, 3, 2**18), torch.tensor([1, torch.inf])])
    x = torch.cat([sizes, -sizes, torch.tensor([torch.finfo().max, torch.finfo().tiny, torch.nan])])
    graph = trace(logarithms, [x], compiled_cpu_rewrites(1))
    assert "aten.log" not in graph.code
    found = [each.double() for each in compile_graph(graph, [x])(x)]
    torch.testing.assert_close(found, logarithms(x.double()), rtol=4e-7, atol=0, equal_nan=True)


def test_vectors_are_loaded_and_read_as_integers_directly(sources):
    """The replacements go by Inductor's spelling, so a new one would silently bring back the slow copies."""
    x = torch.arange(103, dtype=torch.int32)  # its last vector is not whole
    y = torch.linspace(1, 2, 103)
    graph = trace(lambda x, y: [x * 3 + (y * 2).view(torch.int32)], [x, y])
    assert torch.equal(compile_graph(graph, [x, y])(x, y)[0], x * 3 + (y * 2).view(torch.int32))
    assert sources[0].count("= load_integers(") == 2
    assert "bit_cast" not in sources[0]


def test_a_step_does_not_compute_the_value_of_its_loss(tmp_path):
    folder, (group,) = prepare(small("single"), tmp_path)
    programs = Programs(group.runs[0], folder.code, Options("cpu"))
    models = [programs.flat.model]
    example = examples_for(programs.one_step, models, programs.trial_scalars())[programs.one_step]
    assert "aten.mean" not in trace(programs.one_step, [tensor[0] for tensor in example], REWRITES).code


def test_a_column_times_ones_is_read_with_its_own_stride():
    """A loss's gradient starts as ones, and a run's settings are columns. Evidential's penalty has both."""

    def penalties(settings, rows):
        return [(torch.ones(4) * settings[:, 3])[:, None] * rows]

    example = [torch.arange(20.0).view(4, 5), torch.ones(4, 64)]
    torch.testing.assert_close(compile_graph(trace(penalties, example), example)(*example)[0], penalties(*example)[0])


@pytest.mark.parametrize("hidden", [(4,), (40, 40)], ids=["lanes", "rows"])
def test_a_wrongly_compiled_step_is_named_and_not_used(hidden, tmp_path, monkeypatch, caplog):
    def swapping_networks(graph, example):
        return lambda *tensors: [output.flip(-1 if len(hidden) == 1 else 0) for output in graph(*tensors)]

    monkeypatch.setattr("uqjobs.stacking.programs.compile_graph", swapping_networks)
    monkeypatch.setattr("uqjobs.training.packs._instead", {})
    monkeypatch.setattr("uqjobs.training.programs._kept", {})
    assert set(train(small("single", hidden=hidden, epochs=1), tmp_path, compiled=True)["path"]) == {"eager"}
    assert "differ from the plain step's" in caplog.text
