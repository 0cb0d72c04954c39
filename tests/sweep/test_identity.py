import re
from importlib import metadata
from pathlib import Path
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uqjobs.digests import AddedLater
from uqjobs.methods.catalog import CATALOG
from uqjobs.sweep import identity
from uqjobs.sweep.load import load_sweep
from uqjobs.sweep.parsing import parse_yaml
from uqjobs.sweep.training import TrainSettings

# Every setting is spelt out, so that a change of defaults leaves these ids alone.
SPELT_OUT = """
seeds: [7]
data:
  - {kind: cubic, standardize: true, validation: 0.1, calibration: 0.1, n_train: 256, n_test: 400, train_range: [-4, 4],
     test_range: [-6, 6], noise_var: 3, known_noise: true, powers: [1, 2], degree: 3}
model: {hidden: [50], activation: relu}
train: {epochs: 100, batch_size: 32, lr: 0.01, weight_decay: 0, schedule: cosine, clip_norm: null, evaluations: 20,
        keep: best, patience: null, refit: false}
methods:
  dropout: {calibrate: none, head: constant, beta: 0.5, min_std: 0.001, predictive: mixture, p: 0.05, passes: 50}
"""


def ids(*overrides, source=None):
    return [run.run_id for run in load_sweep(source or parse_yaml(SPELT_OUT), overrides).sweep.runs()]


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "plant.csv"
    path.write_text("a,kind,y\n" + "".join(f"{row * 0.37:.2f},{'uv'[row % 2]},{row % 7}.5\n" for row in range(30)))
    return f"data={{kind: table, path: '{path}', target: y, splits: 2, test: 0.1, validation: 0.1, standardize: true}}"


def test_ids_are_pinned(table):
    """If this fails, users' finished runs would be trained again. A new option needs `AddedLater`."""
    untransformed = ids(table, "data.transform=none")
    assert ids() + untransformed == ["1f1ebc866a8c1a0e2cf0", "09e227a87a7272b060aa", "16c2f5933dc37b275434"]


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.randoms(use_true_random=False))
def test_key_order_does_not_matter(random):
    def shuffled(value):
        if isinstance(value, dict):
            return {key: shuffled(value[key]) for key in random.sample(list(value), len(value))}
        return [shuffled(item) for item in value] if isinstance(value, list) else value

    assert ids(source=shuffled(parse_yaml(SPELT_OUT))) == ids()


NEUTRAL = [
    "name=other",
    "data.0.name=other",
    "save_models=true",
    "samples=3",
    "train.lr={grid: [1e-2]}",
    "train.epochs=1e2",
]
DECISIVE = [
    "seeds=[8]",
    "data.0.noise_var=2",
    "data.0.known_noise=false",
    "data.0.standardize=false",
    "data.0.validation=0.2",
    "model.hidden=[50, 50]",
    "model.activation=tanh",
    "train.lr=0.010000001",
    "train.batch_size=full",
    "train.steps=100",
    "train.precision=bfloat16",
    "methods.dropout.p=0.1",
    "methods.dropout.method=dropconnect",
    "methods.dropout.calibrate=rescale",
]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.sampled_from(DECISIVE), unique=True), st.lists(st.sampled_from(NEUTRAL)), st.sampled_from(DECISIVE))
def test_an_id_changes_exactly_when_a_decisive_setting_does(decisive, neutral, another):
    before = ids(*decisive)
    assert ids(*neutral, *decisive) == before
    assert (ids(*decisive, another) == before) == (another in decisive)


def test_labels_and_the_level_of_a_setting_do_not_matter():
    moved = ids("methods={other: {method: dropout, train: {lr: 0.5}}}")
    assert moved == ids("methods=dropout", "train.lr=0.5") == ids("methods=dropout", "data.0.train.lr=0.5")


def test_unused_epochs_do_not_matter():
    assert ids("train.epochs=3", "methods.dropout.train.steps=9") == ids("train.steps=9")


def test_more_splits_and_seeds_extend_a_sweep(table):
    assert set(ids(table)) < set(ids(table, "data.splits=3", "seeds=9"))


def test_a_table_counts_by_its_values_not_its_place_or_column_names(table, tmp_path):
    before, text = ids(table), (tmp_path / "plant.csv").read_text()
    (tmp_path / "moved.csv").write_text(text.replace("a,kind,y", "b,sort,Y"))
    (tmp_path / "plant.csv").write_text(text.replace("0.37", "0.38"))
    assert ids(table.replace("plant.csv", "moved.csv")) == before
    assert not set(ids(table)) & set(before)


@pytest.mark.parametrize("change", ["test=0.2", "validation=0.2", "standardize=false", "shift=gap", "features=[a]"])
def test_how_a_table_is_split_matters(table, change):
    assert not set(ids(table)) & set(ids(table, f"data.{change}"))


OWN = {
    "plain": "from uqjobs import Method\nfrom probly.method import dropout\nclass Mine(Method): ...",
    "head": "from uqjobs.methods.heads import HeadMethod\nclass Mine(HeadMethod): ...",
    "derived": "from uqjobs.methods.dropout import Dropout\nclass Mine(Dropout): ...",
    "by_module": "from uqjobs.methods import dropout as base\nclass Mine(base.Dropout): ...",
    "by_attribute": "import uqjobs as uq\nclass Mine(uq.methods.dropout.Dropout): ...",
    "by_helper": "from derived import Mine as Base\nclass Mine(Base): ...",
    "by_table": "from uqjobs.training.loading import built_in_class\nclass Mine(built_in_class('dropout')): ...",
}
FROM_DROPOUT = {"dropout", *OWN} - {"plain", "head"}


@pytest.mark.parametrize(
    ("revised", "retrained"),
    [
        ("dropout", FROM_DROPOUT),
        ("evidential", {"evidential", "by_table"}),
        ("heads", {*FROM_DROPOUT, "head", "ensemble"}),
        ("shared", {*OWN, "dropout", "ensemble", "evidential"}),
    ],
)
def test_a_revision_retrains_what_derives_from_it(revised, retrained, monkeypatch, tmp_path):
    methods = {"dropout": {}, "ensemble": {}, "evidential": {}}
    for name, source in OWN.items():
        (tmp_path / f"{name}.py").write_text(source)
        methods[name] = {"method": f"{tmp_path / name}.py:Mine"}
    sweep = parse_yaml(SPELT_OUT) | {"methods": methods}
    before = ids(source=sweep)
    monkeypatch.setitem(identity.REVISIONS, revised, 99)
    assert {
        label for label, old, new in zip(methods, before, ids(source=sweep), strict=True) if old != new
    } == retrained


@pytest.mark.parametrize("name", CATALOG)
def test_every_method_lists_the_revised_modules_that_it_imports(name):
    source = (Path(identity.__file__).parents[1] / "methods" / f"{name}.py").read_text()
    imported = set(re.findall(r"from uqjobs\.methods\.(\w+)", source)) & set(identity.REVISIONS)
    assert name in identity.REVISIONS
    assert imported <= set(CATALOG[name].uses)


def test_only_the_minor_version_of_probly_matters(monkeypatch, request):
    def ids_under(version):
        monkeypatch.setattr(metadata, "version", lambda _: version)
        identity._probly_minor_version.cache_clear()
        return ids()

    request.addfinalizer(identity._probly_minor_version.cache_clear)
    assert ids_under("0.9.1") == ids_under("0.9.7") != ids_under("0.10.0")


def test_a_later_option_counts_only_where_it_changes_behaviour():
    class Later(TrainSettings):
        momentum: Annotated[float, AddedLater(0.9)] = 0.95

    earlier = identity.section_digest(TrainSettings(), {})
    assert identity.section_digest(Later(momentum=0.9), {}) == earlier != identity.section_digest(Later(), {})
