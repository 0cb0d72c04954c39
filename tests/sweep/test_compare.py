"""`{compare: [...]}` gives each value a label, within which other axes are still tuned."""

from collections import Counter

import pytest

from uqjobs.errors import InputError
from uqjobs.sweep.load import load_sweep


def settings(*overrides):
    return load_sweep({"data": {"kind": "cubic"}, "methods": ["ensemble"]}, overrides).sweep.settings


def labels(*overrides):
    return Counter(setting.label for setting in settings(*overrides))


def test_each_value_has_a_label_and_the_runs_that_a_grid_would_have():
    grid = "train.lr={grid: [0.1, 0.01]}"
    compared = settings(grid, "methods.ensemble.members={compare: [1, 5]}")
    assert Counter(each.label for each in compared) == {"ensemble (members=1)": 2, "ensemble (members=5)": 2}
    assert {(each.base_label, *each.compared, *each.axes) for each in compared} == {("ensemble", "members", "train.lr")}
    tuned = settings(grid, "methods.ensemble.members={grid: [1, 5]}")
    assert [each.digest for each in compared] == [each.digest for each in tuned]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["model.hidden=[{compare: [4, 8]}, 2]"], ["ensemble (model.hidden=[4, 2])", "ensemble (model.hidden=[8, 2])"]),
        (["train.steps={compare: [null, 9]}"], ["ensemble (train.steps=null)", "ensemble (train.steps=9)"]),
        (["train.lr={compare: [0.1, 1]}", "methods.ensemble.train.lr=0.5"], ["ensemble"]),
        (["train.lr={compare: [0.1]}", "methods=[single, linear]"], ["single (train.lr=0.1)", "linear"]),
        (["methods={m: {method: {compare: [single, linear]}}}"], ["m (method=single)", "m (method=linear)"]),
        (
            ["train={compare: [{}, {optimizer: sgd, lr: {grid: [0.1, 0.2]}}]}"],
            ["ensemble", "ensemble (train.optimizer=sgd)", "ensemble (train.optimizer=sgd)"],
        ),
        (
            ["methods.ensemble={compare: [{members: 2}, {train: {epochs: 3}}]}"],
            ["ensemble (members=2)", "ensemble (train.epochs=3)"],
        ),
    ],
)
def test_it_stands_wherever_a_grid_may(overrides, expected):
    assert labels(*overrides) == Counter(expected)


@pytest.mark.parametrize("axis", ["compare", "grid"])
def test_an_axis_of_the_data_gives_data_sets(axis):
    found = [(each.dataset, each.base_dataset, each.compared) for each in settings(f"data.n_train={{{axis}: [9, 20]}}")]
    assert found == [(f"cubic (n_train={rows})", "cubic", {"data.n_train": rows}) for rows in (9, 20)]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.lr={compare: []}", "train.lr: a comparison needs a list"),
        ("train.lr={compare: [1, 1.0]}", "the comparison has the value 1.0 twice"),
        ("model.hidden=[{compare: [4, 8]}, {grid: [1, 2]}]", "model.hidden: one value cannot be both"),
        ("methods={single: {head: {compare: [mixture]}}, single (head=mixture): {method: single}}", "two would be"),
        ("methods.ensemble.members={comprae: [1, 2]}", "Did you mean 'compare'"),
    ],
)
def test_what_is_refused(override, message):
    with pytest.raises(InputError, match=message):
        settings(override)
