"""Drive the engine in this process, so that a test chooses the packs and the path."""

import os

import pandas as pd
import pytest
import torch

from uqjobs.folder import Folder
from uqjobs.methods.catalog import network_methods
from uqjobs.planning.packs import group_runs
from uqjobs.store.results import load_runs
from uqjobs.store.schema import METRICS
from uqjobs.sweep.load import load_sweep
from uqjobs.sweep.manifest import write_manifest
from uqjobs.training.trainers import train_runs

SOAK = pytest.mark.skipif(not os.environ.get("UQJOBS_SOAK"), reason="it is slow; `make soak` runs it")
METHODS = network_methods()
DISTRIBUTION_HEADS = [{"method": "ensemble", "head": "mixture"}, {"method": "dropout", "head": "quantile", "passes": 8}]
FIVE = ["dropout", "dropconnect", "ensemble", "bayesian", "evidential"]


def name_of(method):
    return "-".join(method[key] for key in ("method", "head") if key in method)


def small(methods, *, seeds=2, data=None, hidden=(16,), **train):
    return {
        "name": "test",
        "seeds": seeds,
        "data": {"kind": "cubic", "n_train": 100, "n_test": 50, "known_noise": False} | (data or {}),
        "model": {"hidden": list(hidden)},
        "train": {"epochs": 20} | train,
        "methods": {methods: {}} if isinstance(methods, str) else methods,
    }


def prepare(source, root, *overrides, device="cpu"):
    """The folder, and the groups of all the sweep's runs."""
    loaded, folder = load_sweep(source, overrides), Folder(root)
    loaded.save_inputs(folder)
    write_manifest(folder, loaded.sweep)
    return folder, group_runs(loaded.sweep, {run.run_id for run in loaded.sweep.runs()}, device)


def train(source, root, *overrides, compiled=False, device="cpu"):
    folder, groups = prepare(source, root, *overrides, device=device)
    for group in groups:
        assert train_runs(folder, group.runs, device=device, compiled=compiled, planned=group.planned)
    return load_runs(root)


def metrics_of(runs):
    return runs.set_index("run_id")[list(METRICS)].sort_index()


def assert_same_metrics(found, expected, rtol=1e-9):
    assert (found["status"] == "ok").all()
    pd.testing.assert_frame_equal(
        metrics_of(found), metrics_of(expected).loc[sorted(found["run_id"])], rtol=rtol, atol=0
    )


def stop_after(polls):
    calls = iter(range(polls))
    return lambda: next(calls, None) is None


def table(root, rows=400, *, scale=1.0, seed=0, name="table.csv", edit=None):
    """A table with the known law y = sin(2a) + b/2 + N(0, 0.3²), as a data entry."""
    generator = torch.Generator().manual_seed(seed)
    a, b, noise = torch.randn(3, rows, generator=generator, dtype=torch.float64).numpy()
    frame = pd.DataFrame({"a": a.clip(-2, 2), "b": b})
    frame["y"] = scale * (torch.tensor(2 * frame["a"].to_numpy()).sin().numpy() + b / 2 + 0.3 * noise)
    if edit:
        edit(frame)
    frame.to_csv(root / name, index=False)
    return {"kind": "table", "path": str(root / name), "target": "y", "splits": 1, "allow": "far_targets"}
