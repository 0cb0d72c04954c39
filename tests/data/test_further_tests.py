"""The rows of further test sets."""

import numpy as np
import pandas as pd
import pytest

from uqjobs.data.encoding import encode
from uqjobs.data.stored import load_problem, with_further_test
from uqjobs.errors import InputError
from uqjobs.folder import Folder
from uqjobs.sweep.load import load_sweep


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    a, b, y = random.normal([[50], [0], [0]], [[10], [1], [1]], (3, 2000)).round(4)
    return pd.DataFrame({"a": a, "b": np.where(b > 2, np.nan, b), "site": random.choice(["n", "s"], 2000), "y": y})


@pytest.fixture
def problems(table, tmp_path, monkeypatch):
    """A split's own problem, and one for each test set."""
    monkeypatch.chdir(tmp_path)
    table.to_csv("t.csv", index=False)

    def problems(tests, **entry):
        data = {"kind": "table", "path": "t.csv", "target": "y", "test": 0.5, "splits": 1, "tests": tests} | entry
        loaded, folder = load_sweep({"data": data, "methods": "linear"}), Folder(tmp_path / "out")
        loaded.save_inputs(folder)
        problems.data = data = loaded.sweep.settings[0].data
        own = load_problem(folder.data, data, 0, 0)
        return own, *(with_further_test(folder.data, data, 0, own, test) for test in data.tests)

    return problems


def test_noise_is_in_training_deviations_and_severities_share_their_draws(problems):
    own, slight, strong = (each.test for each in problems({"noise": [1, 0.25]}))
    added = strong.x - own.x
    assert added[:, :2].std(0) == pytest.approx([1, 1], abs=0.06) and abs(np.corrcoef(added.T[:2])[0, 1]) < 0.1
    assert not added[:, 2:].any() and np.array_equal(strong.y, own.y)
    np.testing.assert_allclose(slight.x - own.x, added / 4, atol=1e-5)


@pytest.mark.parametrize("standardize", [True, False])
def test_scaling_moves_the_named_features_from_their_training_mean(problems, standardize):
    own, scaled = problems({"far": {"scale": 2, "features": "A"}}, standardize=standardize)
    centre = own.train.x[:, 0].mean()
    np.testing.assert_allclose(scaled.test.x[:, 0] - centre, 2 * (own.test.x[:, 0] - centre), atol=1e-4)
    np.testing.assert_array_equal(scaled.test.x[:, 1:], own.test.x[:, 1:])


def test_blanked_cells_are_nested_and_filled_as_in_predict(problems):
    own, some, more, every = problems({"blank": [0.1, 0.4, 1]})
    empty = encode(pd.DataFrame({"a": [np.nan], "b": [np.nan], "site": [None]}), own.encoding)
    assert (every.test.x == empty).all()
    few, many = (each.test.x[:, 0] != own.test.x[:, 0] for each in (some, more))
    assert (few.mean(), many.mean()) == pytest.approx((0.1, 0.4), abs=0.04) and many[few].all()


def test_a_file_is_encoded_as_in_predict_and_its_rows_are_accounted_for(problems, table):
    other = table[:6].assign(site=["s", "n", "w", None, *table["site"][4:6]], y=[1, 2, 3, 4, None, table["y"][5]])
    other.iloc[:, ::-1].rename(columns=str.upper).to_csv("w.csv", sep=";", index=False, encoding="utf-16")
    own, file = problems({"winter": {"path": "w.csv", "encoding": "utf-16"}}, shift="tail", by="a")
    kept, (test,) = other.dropna(subset="y"), problems.data.tests
    np.testing.assert_array_equal(file.test.x, encode(kept, own.encoding))
    assert file.test.y.tolist() == kept["y"].tolist() and file.ood is None
    assert (test.rows, test.left_out, test.repeats) == (5, 1, 1)


def test_a_file_loses_its_rows_with_gaps_where_the_table_does(problems, table):
    table[:4].assign(a=[1, None, 3, 4], b=0.5, y=[1, 2, None, 7]).to_csv("w.csv", index=False)
    assert (
        problems({"w": "w.csv"}, missing="drop")[1].test.y.tolist() == [1, 7] and problems.data.tests[0].left_out == 2
    )


def test_they_change_no_run_and_an_edited_file_is_another_test(problems, table):
    problems({})
    plain, ids = problems.data.digest, []
    for rows in (table[:5], table[:5], table[1:6]):
        rows.to_csv("w.csv", index=False)
        problems({f"name {len(ids)}": "w.csv"})
        ids.append(problems.data.test_ids)
        assert problems.data.digest == plain
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        ({"w": "absent.csv"}, "`tests.w`: .*no file"),
        ({"w": "no_target.csv"}, "no column 'y'"),
        ({"w": "empty_target.csv"}, "no row with a target"),
        ({"w": "total.csv"}, "Row 12 is labelled 'Total'"),
        ({"blank": [0.5, 2]}, "data.tests.blank.blank: .* less than or equal to 1"),
        ({"x": {"nosie": 1}}, "data.tests.x.nosie: unknown key. Did you mean 'noise'"),
        ({"x": {"noise": 1, "blank": 0.1}}, "data.tests.x: give one of"),
        ({"x": {"noise": 1, "encoding": "cp1252"}}, "needs `path`"),
        ({"x": {"noise": 1, "features": "site"}}, "'site' is not one"),
        ({"x": {"noise": 1, "features": "c"}}, "no column 'c'"),
        ({"noise": {"compare": [1, 2]}}, "give severities as a plain list"),
        ({"noise": list(range(1, 102))}, "The limit is 100"),
        (["w.csv"], "data.tests: .* is not valid"),
    ],
)
def test_what_is_refused(problems, table, tests, message):
    table[:3].drop(columns="y").to_csv("no_target.csv", index=False)
    table[:3].assign(y=None).to_csv("empty_target.csv", index=False)
    pd.concat([table[:10], table[:10].sum().to_frame().T.assign(site="Total")]).to_csv("total.csv", index=False)
    with pytest.raises(InputError, match=message):
        problems(tests)
