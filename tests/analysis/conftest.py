"""Results folders with scores of the test's choosing: a real sweep, manifest and shards, but no training."""

import json
import os
import shutil
from itertools import batched, count

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import ndtr, ndtri

from uqjobs.data.stored import load_problem
from uqjobs.folder import Folder
from uqjobs.store import schema
from uqjobs.store.failures import Failure, record_failure
from uqjobs.store.shards import write_shard
from uqjobs.sweep.load import load_sweep
from uqjobs.sweep.manifest import write_manifest


def write_results(root, sweep, outcome, *, points=True):
    """`outcome(run, noise)` gives a run's NLL, a mapping of its metrics, or "diverged", "failed" or "missing"."""
    folder, loaded = Folder(root), load_sweep(sweep)
    root.mkdir(parents=True, exist_ok=True)
    loaded.save_inputs(folder)
    write_manifest(folder, loaded.sweep)
    rng, failed = np.random.default_rng(0), []
    for runs in batched(loaded.sweep.runs(), 500):
        rows, predictions, curves = [], [schema.PREDICTIONS.empty_table()], [schema.CURVES.empty_table()]
        for run in runs:
            result = outcome(run, rng.normal())
            row = {"run_id": run.run_id, "split": run.split, "seed": run.seed, "status": "diverged"}
            row["config"] = json.dumps(run.setting.config)
            if result == "failed":
                failed.append(run.run_id)
            elif result == "diverged":
                rows.append(row)
            elif result != "missing":
                rows.append(row | _metrics(run, result if isinstance(result, dict) else {"nll": result}, rng))
                if points:
                    predictions.append(_predictions(folder, run, rng))
                    curves.append(_curve(run, rows[-1]))
        if rows:
            write_shard(folder, rows, pa.concat_tables(predictions), pa.concat_tables(curves))
    if failed:
        record_failure(folder, Failure(run_ids=failed, cause="exception", message="ValueError: <b>no</b>"), "trace")
    return root


def _metrics(run, given, rng):
    """Those of a method that has skill and whose intervals hold, unless `given` says otherwise."""
    nll, sizes = given["nll"], run.sizes
    usual = {"rmse": 2 * abs(nll), "crps": abs(nll), "baseline_crps": 30.0, "coverage_95": rng.uniform(0.93, 0.97)}
    usual |= {"aleatoric_var": 3.0, "epistemic_var": abs(nll) / 3}
    metrics = usual | {"status": "ok", "seconds": 1.0, "tied_share": 0.0}
    if sizes.validation:
        metrics |= {"val_nll": nll, "val_rmse": 2 * abs(nll), "val_crps": abs(nll)}
    if run.setting.data.drawn_per_seed or run.setting.data.settings.shift != "none":
        metrics |= {f"{name}_{region}": value for name, value in usual.items() for region in ("in", "ood")}
        metrics |= {"nll_in": nll, "nll_ood": abs(nll) * rng.lognormal(1), "auroc_ood": rng.uniform(0.8, 1)}
        metrics["shifted_rows"] = sizes.test // 3
    return metrics | given


def _predictions(folder, run, rng):
    problem = load_problem(folder.data, run.setting.data, run.split, run.seed)
    y, x, scale = problem.test.y, problem.test.x[:, 0].astype(float), 0.1 * problem.test.y.std()
    epistemic = (scale * (0.2 + 0.3 * x**2)) ** 2
    std = np.sqrt(scale**2 + epistemic)
    mean = y + std * rng.normal(size=len(y)) if problem.truth is None else problem.truth + rng.normal() * epistemic**0.5
    columns = {"run_id": run.run_id, "point": problem.test.rows, "y": y, "ood": problem.ood, "mean": mean}
    columns |= {"aleatoric_var": scale**2, "epistemic_var": epistemic, "pit": ndtr((y - mean) / std), "nll": 0.0}
    columns |= {name: mean + std * ndtri(level) for name, level in schema.QUANTILES.items()}
    return pa.Table.from_pandas(pd.DataFrame(columns), schema.PREDICTIONS).replace_schema_metadata()


def _curve(run, row):
    epochs = np.arange(1.0, 11)
    columns = {"run_id": [run.run_id] * 10, "epoch": epochs, "train_nll": row["nll"] - 0.2 + 2 / epochs}
    columns |= {"loss": 1 / epochs}
    return pa.table(columns | {"val_nll": row.get("val_nll", np.nan) + 2 / epochs}, schema.CURVES)


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    """Makes a results folder from a sweep's keys. The data is a small cubic problem unless `data` says otherwise."""
    base, numbers = tmp_path_factory.mktemp("results"), count()

    def make(outcome=lambda run, noise: 3 + 0.1 * noise, *, folder=None, points=False, **sweep):
        sweep = {"name": "planned", "data": {"kind": "cubic", "n_train": 40, "n_test": 30}} | sweep
        return write_results(folder or base / str(next(numbers)), sweep, outcome, points=points)

    return make


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """A data entry for a table of 100 rows and two features."""
    path = tmp_path_factory.mktemp("table") / "plant.csv"
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["heat", "flow"])
    frame.assign(power=frame["heat"] + frame["flow"] ** 2).to_csv(path, index=False)
    return {"kind": "table", "path": str(path), "target": "power"}


@pytest.fixture(scope="session")
def tool():
    """Finds a program. Without it the test is skipped, or fails where every tool is required."""

    def find(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("UQJOBS_REQUIRE_TOOLS") == "1" else pytest.skip)(f"{name} is not installed")
        return path

    return find
