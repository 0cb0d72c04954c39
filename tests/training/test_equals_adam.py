"""A packed run is the run that torch.optim.Adam would have made of the same noise."""

import pytest

from tests.training.harness import METHODS, SOAK, prepare, small, train
from tests.training.plain import assert_equals_plain_loop

pytestmark = pytest.mark.usefixtures("float64")

GRID = {"lr": {"grid": [3e-3, 2e-2]}, "weight_decay": 1e-3, "epochs": 8, "keep": "last"}
RATES = {"dropout": {"p": {"grid": [0.1, 0.4]}}, "dropconnect": {"p": {"grid": [0.1, 0.4]}}, "ensemble": {"members": 2}}
RATES |= {"evidential": {"lam": {"grid": [0.0, 0.1]}}, "bayesian": {"prior_std": {"grid": [0.5, 2.0]}}}


def check(sweep, root, *, compiled=False, refit=False):
    sweep |= {"save_models": True}
    stored = train(sweep, root, compiled=compiled)
    folder, (group,) = prepare(sweep, root)
    assert set(stored["path"]) == {"compiled" if compiled else "eager"}
    assert_equals_plain_loop(folder, group.runs, stored, refit=refit)
    return stored


@pytest.mark.parametrize("hidden", [(3,), (20, 20)], ids=["lanes", "rows"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method(method, hidden, tmp_path):
    check(small({method: RATES.get(method, {})}, hidden=hidden, **GRID), tmp_path)


@pytest.mark.parametrize("hidden", [(3,), (20,)], ids=["lanes", "rows"])
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ({"dropout": {"beta": {"grid": [0.0, 1.0]}}}, {"schedule": "linear"}),
        ({"bayesian": {"head": "student_t"}}, {"clip_norm": {"grid": [0.01, 10.0]}}),
        ({"batchensemble": {"head": "student_t"}}, {"batch_size": "full", "schedule": "constant"}),
        ({"bayesian": {"head": "constant"}}, {}),
        ({"vbll": {"head": "constant", "parameterization": "dense"}}, {"batch_size": 7}),
    ],
)
def test_heads_schedules_and_clipping(method, options, hidden, tmp_path):
    check(small(method, seeds=1, hidden=hidden, **GRID | options), tmp_path)


def test_a_refit_repeats_the_chosen_epochs_on_training_and_validation_rows(tmp_path):
    sweep = small("dropout", seeds=6, lr=0.3, refit=True, schedule="constant", data={"calibration": 0.2})
    assert check(sweep, tmp_path, refit=True)["best_epoch"].nunique() > 1


@pytest.mark.parametrize(
    ("method", "hidden"),
    [
        pytest.param(method, hidden, marks=() if (method, hidden) == ("dropout", (30,)) else SOAK)
        for method in METHODS
        for hidden in [(30,), (40, 40)]
    ],
    ids=str,
)
def test_compiled(method, hidden, tmp_path):
    check(small({method: RATES.get(method, {})}, hidden=hidden, **GRID), tmp_path, compiled=True)
