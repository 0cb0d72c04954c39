from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from uqjobs.data.stored import load_plot_points, load_problem
from uqjobs.folder import Folder
from uqjobs.sweep.load import load_sweep


@pytest.fixture
def plant():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "temp": random.normal(5, 10, 60),
            "pressure": random.normal(1500, 300, 60).round(1),
            "count": random.integers(0, 5000, 60),
            "site": random.choice(["north", "south", "Zürich"], 60),
            "on": random.random(60) < 0.5,
            "power": random.normal(400, 50, 60).round(3),
        }
    )


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Load a data entry as a sweep would. A DataFrame is saved as CSV, and its target is `power`."""
    monkeypatch.chdir(tmp_path)

    def load(table=None, network="mlp", **entry):
        if isinstance(table, pd.DataFrame):
            table.to_csv("table.csv", index=False)
            table = "table.csv"
        if table:
            entry = {"kind": "table", "path": table, "target": "power", **entry}
        loaded = load_sweep({"data": entry, "model": {"kind": network}, "methods": "evidential"})
        folder = Folder(tmp_path / "results")
        loaded.save_inputs(folder)
        data = loaded.sweep.settings[0].data
        return SimpleNamespace(
            **vars(data),
            problem=lambda split=0, seed=0: load_problem(folder.data, data, split, seed),
            points=partial(load_plot_points, folder.data, data, 0, 0),
        )

    return load
