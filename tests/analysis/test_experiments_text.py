"""The methods section on transforms, training sizes and further test sets, and names without their compared values."""

import numpy as np
import pandas as pd
import pytest

import uqjobs
from tests.training.harness import table, train
from uqjobs.analysis.findings import Findings
from uqjobs.analysis.planned_runs import load_planned_runs
from uqjobs.analysis.text.methods_section import methods_paragraphs


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("experiments")
    data = table(root, 200, edit=lambda frame: frame.update({"y": np.exp(2 * frame["y"])}))
    pd.read_csv(data["path"])[:5].assign(b=[0.5, 1.5, 2, 3, 4], y=[1, 2, 7, 3, None]).to_csv(
        root / "w.csv", index=False
    )
    tests = {"noise": [0.1, 1], "lost": {"blank": 0.5, "features": "a"}, "winter": root / "w.csv"}
    data |= {"train_size": {"compare": [50, "all"]}, "calibration": 0.2, "tests": tests}
    methods = {"linear": {"calibrate": {"compare": ["none", "rescale"]}}, "forest": {"trees": 5}}
    train({"data": data, "methods": methods, "save_models": True}, root / "out")
    return root / "out"


@pytest.mark.parametrize(
    "phrase",
    [
        "Models learnt the target's logarithm, as the sign and skewness of each split's training targets decided",
        "130 of the 200 rows were not used",
        "noise of 0.1 or 1 training standard deviations added to every number feature (noise)",
        "each value of a made missing with probability 0.5",
        "w.csv, without 1 more that lacked a value (winter)",
    ],
)
def test_the_methods_section_says_what_was_done(folder, phrase):
    assert phrase in methods_paragraphs(Findings(load_planned_runs(folder)))[0]


def test_a_name_without_its_compared_values_stands_for_all_of_them(folder):
    runs = load_planned_runs(folder, {"method": "linear", "dataset": "table"}).runs
    assert sorted(zip(runs["calibrate"], runs["data.train_size"].map(str), strict=True)) == [
        (calibrate, size) for calibrate in ("none", "rescale") for size in ("50", "all")
    ]
    assert len(load_planned_runs(folder, {"method": "linear (calibrate=none)", "data.train_size": 50}).runs) == 1
    small = runs[runs["data.train_size"] == 50]
    model = uqjobs.load_model(folder, method="linear", dataset="table (train_size=50)")
    assert model.run["run_id"] == small.loc[small["val_nll"].idxmin(), "run_id"]
