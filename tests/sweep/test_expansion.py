import math
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uqjobs.errors import InputError
from uqjobs.sweep.document import PRESETS
from uqjobs.sweep.load import load_sweep
from uqjobs.sweep.parsing import parse_yaml


def sweep_of(text="", *overrides):
    return load_sweep({"data": {"kind": "cubic"}, "methods": ["dropout"], **(parse_yaml(text) or {})}, overrides).sweep


def distinct(values):
    return st.lists(values, min_size=1, max_size=3, unique=True)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    distinct(st.floats(1e-5, 1)),
    distinct(st.integers(1, 99)),
    distinct(st.floats(0, 0.9)),
    distinct(st.integers(0, 99)),
)
def test_a_grid_is_the_product_of_its_axes(rates, widths, drops, seeds):
    sweep = load_sweep(
        {
            "seeds": seeds,
            "data": {"kind": "cubic"},
            "model": {"hidden": [{"grid": widths}, 7]},
            "train": {"lr": {"grid": rates}},
            "methods": {"dropout": {"p": {"grid": drops}}},
        }
    ).sweep
    runs = list(sweep.runs())
    found = [(run.setting.train.lr, run.setting.model.hidden, run.setting.method.p, run.seed) for run in runs]
    assert sorted(found) == sorted(product(rates, [(width, 7) for width in widths], drops, seeds))
    assert len({run.run_id for run in runs}) == len(runs)
    for each in sweep.settings:
        assert each.axes == {"model.hidden": list(each.model.hidden), "train.lr": each.train.lr, "p": each.method.p}


def test_a_plain_list_is_no_axis():
    (setting,) = sweep_of("model: {hidden: [8, 4]}").settings
    assert setting.model.hidden == (8, 4) and setting.axes == {}


def test_labels():
    sweep = sweep_of("methods: {ensemble: , no: {method: ensemble, members: 9}, 0.10: {method: dropout}}")
    assert [(each.label, each.method.method) for each in sweep.settings] == [
        ("ensemble", "ensemble"),
        ("no", "ensemble"),
        ("0.10", "dropout"),
    ]


def test_a_method_overrides_a_data_entry_which_overrides_the_top_level():
    sweep = sweep_of("""
        data: [{kind: cubic, name: a}, {kind: cubic, name: b, model: {hidden: [2]}, train: {lr: 0.2}}]
        model: {hidden: [1], activation: tanh}
        train: {lr: 0.1}
        methods: {dropout: , ensemble: {model: {hidden: [3]}}}
    """)
    assert {(each.dataset, each.label): (*each.model.hidden, each.train.lr) for each in sweep.settings} == {
        ("a", "dropout"): (1, 0.1),
        ("a", "ensemble"): (3, 0.1),
        ("b", "dropout"): (2, 0.2),
        ("b", "ensemble"): (3, 0.2),
    }
    assert {each.model.activation for each in sweep.settings} == {"tanh"}


def test_the_more_specific_of_epochs_and_steps_wins_and_takes_the_axis_with_it():
    (steps,) = sweep_of("{train: {epochs: {grid: [3, 4]}}, methods: {dropout: {train: {steps: 1e3}}}}").settings
    (epochs,) = sweep_of("{train: {steps: {grid: [3, 4]}}, methods: {dropout: {train: {epochs: 7}}}}").settings
    assert (steps.train.steps, steps.axes) == (1000, {})
    assert (epochs.train.steps, epochs.train.epochs, epochs.axes) == (None, 7, {})


def test_a_grid_over_a_section_links_its_values():
    sweep = sweep_of("train: {grid: [{lr: 0.1, epochs: 5}, {lr: 0.01, epochs: 50}]}")
    assert [each.axes for each in sweep.settings] == [
        {"train.lr": 0.1, "train.epochs": 5},
        {"train.lr": 0.01, "train.epochs": 50},
    ]


def test_a_data_axis_gives_distinct_data_sets():
    sweep = sweep_of("data: {kind: cubic, n_train: {grid: [50, 100]}, validation: 0.2}")
    assert [(each.dataset, each.data.sizes[0].train) for each in sweep.settings] == [
        ("cubic (n_train=50)", 40),
        ("cubic (n_train=100)", 80),
    ]


def test_data_sets_are_named_after_the_part_of_a_mapping_that_differs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("plant.csv", np.random.default_rng(0).normal(size=(90, 2)), delimiter=",", header="x,y", comments="")
    for name, rows in {"test": range(20), "few": range(20, 60), "many": range(20, 90)}.items():
        np.savetxt(f"{name}.txt", rows, fmt="%d")
    indices = "{test: test.txt, train: {grid: [few.txt, many.txt]}}"
    sweep = sweep_of(f"data: {{kind: table, path: plant.csv, target: y, indices: {indices}}}")
    names = [each.dataset for each in sweep.settings]
    assert names == ["plant (indices.train=few.txt)", "plant (indices.train=many.txt)"]


RANDOM = "{train: {lr: {loguniform: [1e-4, 1]}}, methods: {dropout: {p: {uniform: [0.1, 0.5]}}}}"


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(1, 8), st.integers(0, 8))
def test_extending_a_search_keeps_its_draws(samples, more):
    def draws(*overrides):
        found = sweep_of(RANDOM, *overrides).settings
        return [(each.train.lr, each.method.p) for each in found if each.label == "dropout" and each.method.passes == 5]

    before = draws(f"samples={samples}", "methods.dropout.passes=5")
    after = draws(
        f"samples={samples + more}",
        "methods.ensemble={}",
        "train.weight_decay={uniform: [0, 1]}",
        "methods.dropout.passes={grid: [9, 5]}",
    )
    assert len(before) == samples and after[:samples] == before


def test_draws_follow_their_laws_independently():
    draws = np.array([(math.log10(each.train.lr), each.method.p) for each in sweep_of(RANDOM, "samples=1000").settings])
    quantiles = np.quantile((draws - [-4, 0.1]) / [4, 0.4], [0, 0.25, 0.5, 0.75, 1], axis=0)
    assert np.abs(quantiles.T - [0, 0.25, 0.5, 0.75, 1]).max() < 0.05
    assert abs(np.corrcoef(draws.T)[0, 1]) < 0.1


def test_draws_for_whole_numbers_are_rounded_and_not_repeated():
    sweep = sweep_of("{samples: 50, model: {hidden: [{uniform: [2, 4]}]}}")
    assert sorted(each.model.hidden for each in sweep.settings) == [(2,), (3,), (4,)]


def test_samples_do_not_multiply_a_method_with_nothing_random():
    sweep = sweep_of("{samples: 3, methods: {dropout: {p: {uniform: [0, 0.5]}}, ensemble: }}")
    assert [each.label for each in sweep.settings] == ["dropout"] * 3 + ["ensemble"]


def test_calibration_rows_are_held_out_only_where_they_are_used():
    plain, conformal = sweep_of("methods: {dropout: {calibrate: {grid: [none, conformal]}}}").settings
    assert plain.data.sizes[0] == (2, 230, 26, 0, 400)
    assert conformal.data.sizes[0] == (2, 192, 26, 38, 400)


def test_nineteen_calibration_rows_are_enough():
    sweep = sweep_of(
        "{data: {kind: cubic, n_train: 100, calibration: 0.19}, methods: {single: {calibrate: conformal}}}"
    )
    assert sweep.settings[0].data.sizes[0].calibration == 19


def test_without_validation_rows_the_last_weights_are_kept():
    (setting,) = sweep_of("{data: {kind: cubic, validation: 0}, train: {keep: {grid: [best, last]}}}").settings
    assert setting.train.keep == "last"


NO_VALIDATION = "data: {kind: cubic, validation: 0}"
HUNDRED = f"{{grid: {list(range(1, 101))}}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 3", "seed: unknown key. Did you mean 'seeds'?"),
        ("train: {epoch: 3}", "train.epoch: unknown key. Did you mean 'epochs'?"),
        ("methods: {dropout: {train: {lr: -1}}}", "methods.dropout.train.lr: -1 is not valid: it should be greater"),
        ("data: [{kind: cubic, model: {hiden: [3]}}]", "data.0.model.hiden: unknown key. Did you mean 'hidden'?"),
        ("methods: {dropuot: }", "methods.dropuot: 'dropuot' is not a method. Did you mean 'dropout'?"),
        ("methods: {a: {method: ensembel}}", "methods.a.method: 'ensembel' is not a method. Did you mean 'ensemble'?"),
        ("methods: {dropout: {lr: 1}}", "methods.dropout.lr: unknown key. Did you mean 'train: {lr: ...}'?"),
        ("methods: {evidential: {head: gaussian}}", "methods.evidential.head: evidential has no `head`"),
        ("methods: {dropout: 0.1}", "methods.dropout: 0.1 is not valid: it should be a mapping"),
        ("methods: {dropout: {p: 1}}", "methods.dropout.p: 1 is not valid: it should be less than 1."),
        ("methods: {}", "methods: {} is not valid"),
        ("model: {activation: rellu}", "model.activation: 'rellu' is not valid. Did you mean 'relu'?"),
        ("model: {hidden: 50}", "model.hidden: 50 is not valid: it should be a list. Write [50]."),
        ("model: {hidden: [true]}", "model.hidden: [true] is not valid: a number is needed"),
        ("train: {epochs: true}", "train.epochs: true is not valid: a number is needed"),
        ("train: {epochs: 2.5}", "train.epochs: 2.5 is not valid"),
        ("train: {lr: nan}", "train.lr: 'nan' is not valid"),
        ("train: {batch_size: ful}", "or it should be 'full'"),
        ("train: {clip_norm: none}", "Write null for none."),
        ("train: {lr: [0.1, 0.2]}", "write {grid: [0.1, 0.2]}"),
        ("train: {lr: {gird: [0.1]}}", "Did you mean 'grid'?"),
        ("train: {lr: {grid: []}}", "train.lr: a grid needs a list of one or more values"),
        ("train: {lr: {grid: [1e-3, 0.001]}}", "train.lr: the grid has the value 0.001 twice."),
        ("train: {lr: {grid: [1, 1.0]}}", "twice"),
        ("train: {lr: {grid: [0.1, -1]}}", "train.lr: -1 is not valid"),
        ("train: {lr: {uniform: [1, 2], samples: 3}}", "`uniform` must stand alone"),
        ("train: {lr: {uniform: [2, 1]}}", "needs two numbers, [low, high]"),
        ("train: {lr: {loguniform: [0, 1]}}", "needs ends above 0"),
        ("train: {epochs: 3, steps: 4}", "train: `epochs` and `steps`"),
        ("seeds: 0", "seeds: 0 is not valid"),
        ("seeds: true", "seeds: true is not valid"),
        ("seeds: [1, -1]", "seeds: -1 is not valid"),
        ("seeds: [1, 1]", "seeds: 1 is listed twice."),
        ("name: ../up", "name: '../up' is not valid"),
        ("data: {kind: cubik}", "data.kind: 'cubik' is not valid. Did you mean 'cubic'?"),
        ("data: {name: x}", "data.kind is required"),
        ("data: {kind: uci, name: concret}", "data.name: 'concret' is not a UCI data set. Did you mean 'concrete'?"),
        ("data: {kind: table, path: a.csv}", "data.target is required."),
        ("data: {kind: table, path: a.csv, targte: y}", "data.targte: unknown key. Did you mean 'target'?"),
        ("data: {kind: table, path: a, target: y, indices: {tset: a}}", "data.indices.tset: unknown key. Did you mean"),
        ("data: {kind: table, path: a, target: y, shift: time}", "data: `shift: time` needs `by`"),
        ("data: {kind: cubic, train_range: [4, -4]}", "data.train_range: [4, -4] is not valid: the first end"),
        ("data: {kind: cubic, validation: 0.6, calibration: 0.6}", "leave 0 to train on"),
        ("data: [{kind: cubic}, {kind: cubic, degree: 2}]", "data.1: two data sets are called 'cubic'"),
        (f"{NO_VALIDATION}\ntrain: {{patience: 5}}", "train.patience needs validation rows, but data.validation is 0."),
        (f"{NO_VALIDATION}\ntrain: {{refit: true}}", "train.refit needs validation rows"),
        (
            "data: {kind: cubic, validation: 0, known_noise: false}\nmethods: {dropout: {head: constant}}",
            "methods.dropout: fitting the noise level of `head: constant` needs validation rows",
        ),
        (
            "data: {kind: cubic, n_train: 100, calibration: 0.18}\nmethods: {single: {calibrate: conformal}}",
            "conformal needs 19 or more calibration rows for a 95% interval, but cubic has 18. Raise data.calibration.",
        ),
        ("data: {kind: cubic, calibration: 0}\nmethods: {single: {calibrate: rescale}}", "but cubic has 0"),
        (f"model: {{hidden: [{', '.join([HUNDRED] * 6)}]}}", "1,000,000,000,000 settings, and the limit is 100,000"),
        ("{samples: 1000000000000, train: {lr: {uniform: [1, 2]}}}", "the limit is 100,000"),
        ("seeds: 1000001", "1,000,001 runs, and the limit is 1,000,000"),
        (f"data: {{kind: cubic, noise_var: {HUNDRED}, n_test: {HUNDRED}}}", "10,000 data sets, and the limit is 1,000"),
    ],
    ids=lambda value: value[:40],
)
def test_a_fault_is_named_with_its_place(text, message):
    with pytest.raises(InputError) as caught:
        sweep_of(text)
    assert message in str(caught.value)


def test_python_values_are_accepted():
    sweep = load_sweep(
        {
            "seeds": range(2, 4),
            "data": {"kind": "cubic"},
            "train": {"lr": {"grid": np.logspace(-5, -4, 2)}},
            "methods": "vbll",
        }
    ).sweep
    assert list(sweep.seeds) == [2, 3]
    assert [each.train.lr for each in sweep.settings] == np.logspace(-5, -4, 2).tolist()


def test_a_missing_sweep_offers_its_neighbour(tmp_path):
    (tmp_path / "plant.yaml").touch()
    with pytest.raises(InputError, match=r"Did you mean '.*plant\.yaml'"):
        load_sweep(tmp_path / "plnat.yaml")
    with pytest.raises(InputError, match=r"plant\.yaml: It is empty"):
        load_sweep(tmp_path / "plant.yaml")


def test_a_preset_is_found_by_name_even_beside_a_folder_of_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cubic").mkdir()
    by_name, by_path = load_sweep("cubic").sweep, load_sweep(PRESETS / "cubic.yaml").sweep
    assert [each.digest for each in by_name.settings] == [each.digest for each in by_path.settings]


def test_loading_drawn_data_and_own_code_imports_nothing_heavy(tmp_path):
    (tmp_path / "nets.py").write_text("import torch, pandas\nmake = torch.nn.Linear\n")
    script = """
import sys
from uqjobs.sweep import load, manifest
sweep = load.load_sweep({"data": {"kind": "cubic"}, "model": {"factory": "nets.py:make"}, "methods": "dropout"}).sweep
manifest.sweep_from_json(manifest.sweep_to_json(sweep))
print(*sorted({"pandas", "scipy", "torch", "probly"} & set(sys.modules)))
"""
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert printed.stdout.strip() == ""
