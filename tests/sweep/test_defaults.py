"""Which network a sweep gets, and the training that follows from it and from the table's size."""

import numpy as np
import pandas as pd
import pytest

from uqjobs.errors import InputError
from uqjobs.folder import Folder
from uqjobs.sweep.defaults import TabularTraining
from uqjobs.sweep.load import load_sweep
from uqjobs.sweep.training import TrainSettings
from uqjobs.training.loading import load_method

OWN = """
from uqjobs.methods.dropout import Dropout

class Same(Dropout):
    pass

class OwnLoss(Dropout):
    def loss(self, model, batch): return super().loss(model, batch)
"""
RULE = "from uqjobs.methods.single import Single\nclass Rule(Single):\n    def update_parameters(self, *_): pass\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["a", "b", "y"]).to_csv("t.csv", index=False)
    sweep = {"data": {"kind": "table", "path": "t.csv", "target": "y"}, "methods": {"ensemble": {}}}
    return lambda *overrides: load_sweep(sweep, overrides)


@pytest.mark.parametrize(
    ("overrides", "kind"),
    [
        ([], "tabular"),
        (["model.activation=tanh"], "tabular"),
        (["model.kind=tabular", "methods.ensemble.model.hidden=[8]"], "tabular"),
        (["data={kind: cubic}", "model.kind=tabular"], "tabular"),
        (["model.hidden=[50]"], "mlp"),
        (["model={kind: tabular, frequencies: 4}", "methods.ensemble.model.kind=mlp"], "mlp"),
        (["data={kind: cubic, known_noise: false}"], "mlp"),
        (["data.validation=0"], "mlp"),
    ],
)
def test_the_network_brings_its_own_head_and_training(overrides, kind, load):
    (setting,) = load(*overrides).sweep.settings
    assert setting.model.kind == kind
    assert setting.train.optimizer == {"tabular": "muon", "mlp": "adam"}[kind]
    if kind == "mlp":
        assert (setting.method.head, setting.train.epochs, setting.train.steps) == ("gaussian", 200, None)
        assert not setting.data.by_rank


def test_the_kind_is_an_axis_like_any_other(load):
    settings = load("model.kind={compare: [mlp, tabular]}", "methods.forest={}").sweep.settings
    found = {each.label: (getattr(each.method, "head", None), each.data.by_rank) for each in settings}
    assert found == {
        "ensemble (model.kind=mlp)": ("gaussian", False),
        "ensemble (model.kind=tabular)": ("crps", True),
        "forest": (None, False),
    }


def test_written_defaults_and_further_splits_change_no_id(load):
    (setting,) = load().sweep.settings
    written = setting.train.model_dump_json(exclude={"epochs"}, exclude_none=True)
    assert load(f"train={written}", "data.splits=9", "model.kind=tabular").sweep.settings[0].digest == setting.digest


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.kind=tabluar", "model.kind: 'tabluar' is not valid. Did you mean 'tabular'"),
        ("model={hidden: [8], frequencies: 4}", "model.frequencies: only the tabular network has it"),
        ("methods.bayesian.head=crps", "the ELBO needs a likelihood"),
    ],
)
def test_what_is_refused(override, message, load):
    with pytest.raises(InputError, match=message):
        load(override)


@pytest.mark.parametrize(
    ("rows", "steps", "batch"), [(20, 1000, 256), (7200, 1700, 256), (100_000, 6300, 512), (10**6, 20_000, 1024)]
)
def test_the_budget_follows_the_rows(rows, steps, batch):
    train = TabularTraining(rows).fill(TrainSettings())
    assert (train.steps, train.batch_size) == (steps, batch)
    assert train.patience * train.steps_per_epoch(rows) == pytest.approx(0.3 * steps, rel=0.2)
    assert TrainSettings(**train.model_dump()) == train


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"epochs": 2}, {"steps": None, "warmup_steps": 0, "ema_decay": None, "patience": None}),
        ({"epochs": 250}, {"steps": None, "warmup_steps": 40, "ema_decay": 0.967, "patience": None}),
        ({"optimizer": "adam"}, {"weight_decay": 0}),
        ({"optimizer": "adamw"}, {"weight_decay": 0.35}),
        ({"swa_from": 0.5}, {"ema_decay": None}),
        ({"keep": "last"}, {"patience": None}),
        ({"ema_decay": None, "weight_decay": 0.0}, {"steps": 1000}),
    ],
)
def test_the_other_defaults_suit_what_is_given(given, expected):
    train = TabularTraining(1000).fill(TrainSettings(**given))
    assert {key: getattr(train, key) for key in given | expected} == given | expected


def test_a_users_method_gets_what_it_can_take(load, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    (tmp_path / "rule.py").write_text(RULE)
    names = {"same": "own.py:Same", "loss": "own.py:OwnLoss", "rule": "rule.py:Rule", "sghmc": "sghmc"}
    loaded = load("~methods.ensemble", *(f"methods.{label}.method={name}" for label, name in names.items()))
    loaded.save_inputs(folder := Folder(tmp_path / "out"))
    found = {
        each.label: (load_method(each, folder.code).head, each.train.weight_decay) for each in loaded.sweep.settings
    }
    assert found == {"same": ("crps", 0.35), "loss": ("gaussian", 0.35), "rule": ("crps", 0), "sghmc": ("student_t", 0)}


def test_a_methods_own_defaults_follow_the_network(load):
    def found(*overrides):
        ensemble, bayesian = load("methods.bayesian={}", *overrides).sweep.settings
        return ensemble.method.members, bayesian.method.posterior_std, bayesian.train.weight_decay

    assert found() == (10, 0.003, 0)
    assert found("methods.ensemble.members=5", "train.weight_decay=0.1") == (5, 0.003, 0.1)
    assert found("model.kind=mlp") == (5, 0.01, 0)


def test_beta_asks_for_the_head_that_has_it(load):
    assert load("methods.ensemble.beta=0").sweep.settings[0].method.head == "gaussian"
