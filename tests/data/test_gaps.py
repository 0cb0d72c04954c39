"""Missing values are filled from training rows and flagged, in a sweep's table and in new rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from uqjobs.data.encoding import encode
from uqjobs.data.tabular.new_rows import read_new_rows
from uqjobs.errors import InputError


def emptied(table, column, rows, spelling=None):
    return table.assign(**{column: table[column].astype(object).mask(table.index.isin(rows), spelling)})


def encoded(data, rows):
    encoding = data.problem().encoding
    return encode(read_new_rows(rows, data.settings, encoding).features, encoding)


@pytest.mark.parametrize("standardize", [True, False])
def test_a_number_gets_the_training_median_and_a_flag(load, plant, standardize):
    table = emptied(plant, "temp", range(0, 60, 3)).astype({"temp": float})
    problem = load(table, features="temp", standardize=standardize).problem()
    known = table["temp"][problem.train.rows].dropna()
    shift, scale = (known.mean(), known.std(ddof=0)) if standardize else (0, 1)
    for part in (problem.train, problem.validation, problem.test):
        values = table["temp"][part.rows]
        filled = values.fillna(known.quantile(0.5, interpolation="lower"))
        np.testing.assert_allclose(part.x, np.c_[(filled - shift) / scale, values.isna()], atol=1e-5)


def test_missing_text_is_a_category_of_its_own(load, plant):
    table = emptied(plant, "site", range(20))
    train = load(table, features="site").problem().train
    np.testing.assert_array_equal(train.x, pd.get_dummies(table["site"], dummy_na=True).loc[train.rows])


def test_gaps_are_the_same_in_any_spelling_and_format(load, plant):
    plant = plant.round(6)
    table = plant.mask(np.random.default_rng(0).random(plant.shape) < 0.1)
    table.convert_dtypes().to_parquet("t.parquet")
    table.to_excel("t.xlsx", index=False)
    table.to_csv("na.csv", index=False, na_rep="NA")
    table.to_csv("coded.csv", index=False, na_rep="-999")
    Path("load.py").write_text("import pandas as pd\ndef rows(): return pd.read_csv('na.csv')")
    data = load(table)
    assert {load(path).digest for path in ("t.parquet", "t.xlsx", "na.csv")} == {data.digest}
    assert load("coded.csv", missing_values=-999).digest == data.digest
    assert load(kind="loader", loader="load.py:rows", target="power").digest == data.digest
    kept = table.dropna(subset="power")
    assert data.filled == kept.drop(columns="power").isna().sum().to_dict()
    assert data.left_out == (("no target", 60 - len(kept)),)
    train = data.problem().train
    for source in ("t.parquet", "t.xlsx", "na.csv", table):
        np.testing.assert_array_equal(encoded(data, source)[kept.index[train.rows]], train.x)


def test_a_table_without_gaps_has_the_same_runs_under_every_setting(load, plant):
    assert len({load(plant, missing=missing).digest for missing in ("fill", "drop", "error")}) == 1


def test_a_gap_that_training_never_had_gets_the_usual_value_and_a_warning(load, plant, caplog):
    data = load(plant, features=["temp", "site"])
    train = plant.iloc[data.problem().train.rows]
    usual = {"temp": train["temp"].quantile(0.5, interpolation="lower"), "site": train["site"].mode()[0]}
    found = encoded(data, pd.DataFrame([usual, {"temp": None, "site": None}, {"temp": "?", "site": "NA"}]))
    assert (found == found[0]).all()
    assert [record.getMessage()[:37] for record in caplog.records] == [
        f"Column {name!r} has no value in 2 rows," for name in usual
    ]


def test_a_declared_category_is_no_gap(load, plant):
    data = load(plant.assign(site=np.resize(["EU", "NA", None], 60)), features="site", categorical="site")
    np.testing.assert_array_equal(encoded(data, pd.DataFrame({"site": ["EU", "NA", None]})), np.eye(3))


@pytest.mark.parametrize("column", ["temp", "site"])
def test_a_feature_that_no_training_row_has_gives_no_input(load, plant, column):
    without = load(plant, ignore=column, splits=1)
    problem = without.problem()
    for rows in (problem.train.rows, range(60)):
        data = load(table := emptied(plant, column, rows), splits=1)
        assert data.sizes == without.sizes
        np.testing.assert_array_equal(data.problem().test.x, problem.test.x)
        np.testing.assert_array_equal(encoded(data, plant.iloc[problem.test.rows]), problem.test.x)
        with pytest.raises(InputError, match="No feature has a value in the training rows of split 0"):
            load(table, features=column)


def test_each_split_is_planned_with_the_inputs_that_it_gets(load, plant):
    data = load(emptied(emptied(plant, "temp", [1]), "site", [2]), splits=12)
    widths = [data.problem(split).train.x.shape[1] for split in range(12)]
    assert [sizes.features for sizes in data.sizes] == widths and len(set(widths)) > 1


@pytest.mark.parametrize(("column", "spelling"), [("temp", None), ("power", "NaN"), ("site", "N/A")])
def test_gaps_are_refused_on_request(load, plant, column, spelling):
    with pytest.raises(InputError, match=f"Row 5 of column '{column}' .*has no value.*`missing: drop`"):
        load(emptied(plant, column, [3], spelling), missing="error")


@pytest.mark.parametrize("missing", ["error", "drop"])
def test_new_rows_are_filled_only_if_training_rows_would_be(load, plant, missing):
    with pytest.raises(InputError, match="Row 4 of column 'temp' has no value"):
        encoded(load(plant, missing=missing), emptied(plant, "temp", [3]))


def test_a_table_without_targets_or_groups_is_refused(load, plant):
    with pytest.raises(InputError, match="No row has a value of the target 'power'"):
        load(plant.assign(power=None))
    for entry in ({"groups": "temp"}, {"shift": "gap", "by": "temp"}):
        with pytest.raises(InputError, match="has a value of 'temp'"):
            load(plant.assign(temp=None), **entry)


@pytest.mark.parametrize("by", [{"by": "temp"}, {}], ids=str)
def test_a_row_without_a_value_is_not_shifted(load, plant, by):
    problem = load(emptied(plant, "temp", range(20)), shift="tail", **by).problem()
    order = plant["temp"][20:].sort_values().index
    assert set(problem.test.rows[problem.ood]) == {*order[:4], *order[-4:]}


def test_gaps_hide_no_wild_value_code_counter_or_total(load, plant, caplog):
    table = emptied(emptied(plant, "temp", range(5)), "pressure", range(5))
    load(emptied(emptied(table, "temp", [9], 1e9), "pressure", [9], -999))
    assert "'temp' (1 of 60 rows, such as 1e+09)" in caplog.text and "Row 11 of column 'pressure'" in caplog.text
    with pytest.raises(InputError, match="row counter"):
        load(emptied(table.assign(sample=range(60)), "power", [7]))
    with pytest.raises(InputError, match="Row 62 is the total"):
        load(pd.concat([table, pd.DataFrame({"power": [plant["power"].sum()]})]))


def test_a_row_without_a_target_hides_no_summary(load, plant):
    table = plant[["temp", "pressure", "site", "power"]].assign(power=plant["power"].mask(plant.index == 3))
    average = table[:20].mean(numeric_only=True).to_frame().T.assign(site="Average")
    with pytest.raises(InputError, match="Row 22 is labelled 'Average'"):
        load(pd.concat([table[:20], average, table[20:]]))


def test_a_column_that_is_mostly_gaps_is_no_identifier(load, plant):
    sparse = plant.assign(pool=pd.Series([*"abcdefgh", "a"]), floors=pd.Series([1, 2, 3]))
    assert load(sparse).filled == {"pool": 51, "floors": 57}


def test_a_short_row_is_not_taken_for_one_with_a_gap(load, plant):
    table = emptied(plant[["power", "temp", "pressure"]], "pressure", [3])
    Path("t.csv").write_text(table.to_csv(index=False).replace(",\n", "\n"))
    data = load(table)
    for read in (lambda: load("t.csv"), lambda: encoded(data, "t.csv")):
        with pytest.raises(InputError, match="Row 5 has 2 values for 3 columns"):
            read()
    assert load("t.csv", short_rows=True).digest == data.digest
    assert load("t.csv", missing="drop").rows == 59


def test_plots_have_no_training_point_without_a_value(load, plant):
    data = load(emptied(plant, "temp", range(0, 60, 2)), features="temp")
    points, rows = data.points(), data.problem().train.rows
    np.testing.assert_array_equal(points.train_x, plant["temp"][rows[rows % 2 == 1]])
    np.testing.assert_array_equal(points.test_rows, data.problem().test.rows)
