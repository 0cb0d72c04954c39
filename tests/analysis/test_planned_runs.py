import pytest

from uqjobs.analysis.planned_runs import load_planned_runs
from uqjobs.errors import InputError


@pytest.fixture(scope="module")
def grid(results, table):
    methods = {"dropout": {"p": {"grid": [0.01, 0.1]}}, "ensemble": {}}
    model = {"hidden": {"grid": [[8], [8, 8]]}}
    return results(seeds=2, data=table | {"splits": 3}, model=model, train={"epochs": 7}, methods=methods)


@pytest.mark.parametrize(
    ("where", "dropout", "ensemble"),
    [
        ({}, 24, 12),
        ({"p": 0.01}, 12, 12),
        ({"p": "1e-2"}, 12, 12),
        ({"model.hidden": [8]}, 12, 6),
        ({"model.hidden": "[8,8]"}, 12, 6),
        ({"model.hidden": [[8], [8, 8]]}, 24, 12),
        ({"method": ["ensemble"], "train.epochs": "7"}, 0, 12),
        ({"split": [0, 2], "seed": "1"}, 8, 4),
    ],
)
def test_filters(grid, where, dropout, ensemble):
    methods = load_planned_runs(grid, where).runs["method"]
    assert ((methods == "dropout").sum(), (methods == "ensemble").sum()) == (dropout, ensemble)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"train.lrr": 1}, "Did you mean 'train.lr'"),
        ({"p": 0.5}, "No run has p=0.5.*0.01, 0.1"),
        ({"status": "ok"}, "not a setting"),
        ({"nll": 3}, "not a setting"),
        ({"seed": []}, "No run has seed"),
    ],
)
def test_a_filter_that_cannot_be_met_is_named(grid, where, message):
    with pytest.raises(InputError, match=message):
        load_planned_runs(grid, where)


def test_folders_pair_their_methods_and_count_shared_runs_once(results, table):
    first = results(lambda run, noise: "missing" if run.seed else 1, seeds=2, data=table, methods={"dropout": {}})
    methods = {"dropout": {}, "ensemble": {"calibrate": "rescale"}}
    planned = load_planned_runs([first, results(lambda run, noise: 2, seeds=3, data=table, methods=methods), first])
    assert list(planned.settings) == [("plant", "dropout"), ("plant", "ensemble")]
    assert planned.runs.query("method == 'dropout'")["nll"].value_counts().to_dict() == {1: 5, 2: 10}


def test_a_name_with_two_meanings_gains_its_folder(results, tmp_path):
    def folder(name, p, noise):
        return results(
            folder=tmp_path / name, data={"kind": "cubic", "noise_var": noise}, methods={"dropout": {"p": p}}
        )

    old, new, noisy = folder("old", 0.1, 3), folder("new", 0.2, 3), folder("noisy", 0.1, 9)
    assert list(load_planned_runs([old, new]).settings) == [("cubic", "dropout (old)"), ("cubic", "dropout (new)")]
    assert list(load_planned_runs([old, noisy]).settings) == [("cubic (old)", "dropout"), ("cubic (noisy)", "dropout")]


def test_two_labels_of_one_setting_both_have_its_runs(results):
    runs = load_planned_runs(results(seeds=2, methods={"dropout": {}, "twin": {"method": "dropout"}})).runs
    assert runs.groupby("method")["nll"].count().to_dict() == {"dropout": 2, "twin": 2}
