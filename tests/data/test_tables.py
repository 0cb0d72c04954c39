from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from uqjobs.data.encoding import encode
from uqjobs.data.tabular.new_rows import read_new_rows
from uqjobs.errors import InputError

ROWS = np.arange(60)


def with_cell(frame, column, value, row=3):
    return frame.assign(**{column: frame[column].astype(object).mask(row == ROWS, value)})


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("temp", "broken", r"Row 5 of column 'temp' \('broken'\) is not a plain number"),
        ("count", "<5", r"Row 5 of column 'count' \('<5'\) is not a plain number"),
        ("temp", "(2.5)", "with a leading minus"),
        ("power", "high", "the target must be a number"),
        ("site", "North", "both 'North' and 'north'"),
        ("temp", np.inf, "is infinite"),
        ("power", -1e200, "is infinite or beyond"),
    ],
)
def test_one_bad_cell_is_named(load, plant, column, value, message):
    with pytest.raises(InputError, match=message):
        load(with_cell(plant, column, value))


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("sample", [f"S{row}" for row in ROWS], "like an identifier"),
        ("sample", ROWS + 1, "looks like an identifier"),
        ("patient_id", ROWS * 37 % 101, "looks like an identifier"),
        ("day", [f"2024-01-0{row % 3 + 1}" for row in ROWS], "holds dates"),
        ("day", [f"0{row % 3 + 1}.02.2024" for row in ROWS], "holds dates"),
        ("day", [f"{row % 3 + 1} Jan 2024" for row in ROWS], "holds dates"),
        ("at", [f"1{row % 3}:30" for row in ROWS], "holds dates or times"),
        ("share", [f"{row % 3}%" for row in ROWS], "not a plain number"),
        ("price", [f"${row % 3}.50" for row in ROWS], "not a plain number"),
        ("mass", [f"{row % 3} kg" for row in ROWS], "not a plain number"),
        ("area", [f"{row % 9} m2" for row in ROWS], "without 'm2'"),
        ("mass", [f"{row} {('grams', 'kilograms')[row % 2]}" for row in ROWS % 24], "without 'grams'"),
        ("price", [f"R$ {row % 4}" for row in ROWS], "not a plain number"),
        ("height", [f"{row % 2 + 5} ft {row % 11} in" for row in ROWS], "not a plain number"),
        ("lead", [f"0.{row}" if row % 4 == 0 else "ND" for row in ROWS], "not a plain number"),
        ("day", 20240101 + ROWS % 3 * 100, "looks like a date"),
    ],
)
def test_a_doubtful_column_is_neither_encoded_nor_dropped_unasked(load, plant, name, values, message):
    with pytest.raises(InputError, match=f"'{name}'.*{message}.*`ignore`"):
        load(plant.assign(**{name: values}))
    assert load(plant.assign(**{name: values}), ignore=name).digest == load(plant).digest


@pytest.mark.parametrize(
    "categories",
    [
        ["1Fam", "2fmCon", "Duplex"],
        ["1.5Fin", "1Story", "2.5Fin", "2Story"],
        ["1st", "2nd", "4th", "5th", "6th"],
        ["18-24", "25-34", "35-44", "45+"],
        ["36 months", "60 months"],
        ["Average", "Good", "Total loss"],
    ],
)
def test_categories_may_look_like_numbers_or_summaries(load, plant, categories):
    inputs = load(plant.assign(site=np.resize(categories, 60))).problem().encoding["inputs"]
    assert inputs[3]["categories"] == categories


def test_one_number_is_one_category(load, plant):
    joined = plant.assign(gear=np.r_[np.resize(["3", "4"], 30), np.resize(["3.0", "4.0"], 30)])
    assert load(joined, categorical="gear").digest == load(plant.assign(gear=ROWS % 2 + 3), categorical="gear").digest


def test_typed_dates_and_nested_values_are_refused(load, plant):
    plant.assign(day=pd.Timestamp("2024-01-01"), tags=[[1]] * 60).to_parquet("t.parquet")
    with pytest.raises(InputError, match="'day' holds dates"):
        load("t.parquet", ignore="tags")
    with pytest.raises(InputError, match="'tags' holds lists"):
        load("t.parquet", ignore="day")


def test_naming_a_column_settles_what_it_is(load, plant):
    plant = plant.assign(step=ROWS, zone=np.tile(["01", "1", "NA"], 20))
    inputs = load(plant, features=["Step", "zone"], categorical="zone").problem().encoding["inputs"]
    assert [spec.get("categories") for spec in inputs] == [None, ["01", "1", "NA"]]


def test_number_categories_are_the_same_in_every_format(load, plant):
    plant = plant.assign(gear=ROWS % 3 + 9)
    plant.astype({"gear": float}).to_parquet("t.parquet")
    assert load("t.parquet", categorical="gear").digest == load(plant, categorical="gear").digest


def test_rows_are_dropped_on_request_and_counted(load, plant, caplog):
    holed = with_cell(with_cell(plant, "temp", "n/a"), "site", None, row=8)
    assert load(holed, missing="drop").digest == load(plant.drop([3, 8])).digest
    assert "dropped 2 of 60 rows" in caplog.text


def test_a_totals_row_is_refused(load, plant):
    numbers = plant.select_dtypes("number")
    with pytest.raises(InputError, match="Row 62 is the total"):
        load(pd.concat([numbers, numbers.sum().to_frame().T]))


def test_subtotals_are_refused_unless_skipped_or_allowed(load, plant):
    plant = plant.drop(columns="on").sort_values("site")
    parts = [
        pd.concat([rows, rows.select_dtypes("number").mean().round(2).to_frame().T.assign(site=f"{site} average")])
        for site, rows in plant.groupby("site")
    ]
    ends = np.cumsum([len(part) for part in parts]) + 1
    with pytest.raises(InputError, match=f"Row {ends[0]} is labelled 'Zürich average'"):
        load(pd.concat(parts))
    assert load(pd.concat(parts), skip_rows=ends.tolist()).digest == load(plant).digest
    assert sum(load(pd.concat(parts), allow="summary_rows").sizes[0][1:]) == 63


@pytest.mark.parametrize(("code", "count"), [(-999, 4), (9999, 1), (-999.9, 20), (0, 2), (40_000, 1), (9.97e20, 3)])
def test_a_far_target_is_refused_unless_declared_or_allowed(load, plant, code, count):
    plant = plant.drop(columns="on").assign(power=400 + plant.temp / 4)
    coded = plant.assign(power=plant.power.mask(count > ROWS, code))
    with pytest.raises(InputError, match=r"Row 2 of column 'power' .* is far from .*`missing_values"):
        load(coded)
    with pytest.raises(InputError, match=r"Row 2 of column 'power' .* has no value"):
        load(coded, missing_values=code, missing="error")
    assert load(coded, missing_values=code).digest == load(plant[count:]).digest
    assert load(coded, missing_values=code, missing="drop").digest == load(plant[count:]).digest
    assert sum(load(coded, allow="far_targets").sizes[0][1:]) == 60


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.lognormal(0, 2, 1000),
        lambda random: random.pareto(1.5, 1000),
        lambda random: random.standard_t(2, 1000),
        lambda random: random.normal(500, 200, 1000).clip(0, 999).round(),
        lambda random: random.normal(400, 5, 1000) * (random.random(1000) < 0.7),
        lambda random: random.lognormal(7, 1, 1000) * (random.random(1000) < 0.1),
        lambda random: random.poisson(1, 1000),
    ],
    ids=["log-normal", "Pareto", "Student's t", "capped", "on or off", "mostly zero", "counts"],
)
def test_heavy_tails_caps_and_zeros_are_ordinary_targets(load, draw):
    for random in map(np.random.default_rng, range(5)):
        assert sum(load(pd.DataFrame({"a": random.random(1000), "power": draw(random)})).sizes[0][1:]) == 1000


def test_what_is_only_suspect_gets_a_notice(load, plant, caplog):
    load(with_cell(with_cell(plant, "power", 1300), "temp", -999, row=4))
    assert "Row 5 of column 'power' ('1300') is far from the other targets" in caplog.text
    assert "Row 6 of column 'temp' ('-999') looks like a missing value's code" in caplog.text


def test_a_code_in_a_feature_gets_one_notice_and_hides_no_other_wild_value(load, plant, caplog):
    coded = with_cell(plant, "temp", -9999)
    load(coded)
    assert len(caplog.records) == 1 and "looks like a missing value's code" in caplog.text
    load(with_cell(with_cell(coded, "temp", 3000, row=9), "pressure", 1e9))
    assert "'temp' (1 of 60 rows, such as 3000), 'pressure' (1 of 60 rows, such as 1e+09)" in caplog.text


def test_codes_may_be_declared_for_one_column_and_in_words(load, plant):
    plant = with_cell(plant, "count", 0, row=9)
    coded = with_cell(with_cell(plant, "pressure", "0.0"), "site", "Unknown", row=8)
    declared = load(coded, missing="drop", missing_values={"Pressure": 0, "site": ["unknown"]})
    assert declared.digest == load(plant.drop([3, 8])).digest


def test_a_target_with_two_values_is_refused_unless_allowed(load, plant):
    with pytest.raises(InputError, match=r"only two values, 0 and 1\. That is classification"):
        load(plant, target="on")
    assert set(load(plant, target="on", allow=["two_valued_target"]).problem().train.y) == {0, 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "powr"}, r"no column 'powr' \(from `target`\). Did you mean 'power'"),
        ({"features": ["tmp"]}, "Did you mean 'temp'"),
        ({"features": ["temp", "power"]}, "also among the `features`"),
        ({"features": ["temp"], "ignore": ["temp"]}, "in both"),
        ({"features": []}, "No column is left"),
        ({"shift": "tail", "by": "power"}, "`by` names the target"),
    ],
)
def test_bad_column_choices(load, plant, settings, message):
    with pytest.raises(InputError, match=message):
        load(plant, **settings)


def test_a_constant_target_and_too_few_rows_are_refused(load, plant):
    with pytest.raises(InputError, match="target is constant"):
        load(plant.assign(power=0.1))
    with pytest.raises(InputError, match="At least 2"):
        load(plant.head(3))


def test_ten_rows_are_enough(load, plant):
    assert load(plant.head(10)).sizes[0][1:] == (8, 1, 0, 1)


def test_scaling_comes_from_training_rows_and_survives_offsets_and_constants(load, plant):
    plant = plant.assign(stamp=1.7e9 + plant.temp, fixed=0.998)
    problem = load(plant, features=["temp", "stamp", "fixed"]).problem()
    train = plant.iloc[problem.train.rows]
    expected = (plant.temp[problem.test.rows] - train.temp.mean()) / train.temp.std(ddof=0)
    np.testing.assert_allclose(problem.test.x, np.c_[expected, expected, 0 * expected], atol=1e-6)
    assert (problem.y_shift, problem.y_scale) == pytest.approx((train.power.mean(), train.power.std(ddof=0)))
    with pytest.raises(InputError, match=r"'stamp'.*cannot resolve"):
        load(plant, standardize=False)


def test_categories_come_from_training_rows(load, plant):
    row = load(plant).problem().test.rows[0]
    data = load(with_cell(plant, "site", "east", row), features=["site"])
    problem = data.problem()
    assert problem.encoding["inputs"][0]["categories"] == ["Zürich", "north", "south"]
    assert problem.test.x.sum(axis=1).tolist() == [0, 1, 1, 1, 1, 1]
    assert [sizes.features for sizes in data.sizes] == [data.problem(split).train.x.shape[1] for split in range(5)]
    assert {sizes.features for sizes in data.sizes} == {3, 4}


def test_a_new_table_is_encoded_as_the_training_table_was(load, plant, caplog):
    Path("t.csv").write_text(plant.to_csv(sep=";", decimal=",", index=False))
    data = load("t.csv", decimal=",")
    problem = data.problem()
    new = plant.iloc[problem.test.rows, ::-1].drop(columns="power").rename(columns=str.upper).assign(note="x")
    new.to_csv("new.csv")
    for source in ("new.csv", new):
        frame, table, *_ = read_new_rows(source, data.settings, problem.encoding)
        np.testing.assert_array_equal(encode(frame, problem.encoding), problem.test.x)
        assert "note" in table
    assert not encode(frame.assign(site="east"), problem.encoding)[:, 3:6].any()
    assert "'east'" in caplog.text
    new.drop(columns="TEMP").to_csv("new.csv")
    with pytest.raises(InputError, match=r"new\.csv: There is no column 'temp'"):
        read_new_rows("new.csv", data.settings, problem.encoding)


def test_a_new_table_may_spell_a_category_another_way(load, plant):
    def read(data, *zones):
        Path("new.csv").write_text("zone;note\n" + "".join(f"{zone};x\n" for zone in zones))
        return read_new_rows("new.csv", data.settings, data.problem().encoding).features["zone"].tolist()

    long = "1234567890123456789"
    data = load(plant.assign(zone=np.tile(["007", "2.5", "east", long], 15)), features="zone", categorical="zone")
    assert read(data, "7", "7.0", "2,50", "East", "8", long[:-1] + "0") == [
        *["007"] * 2,
        "2.5",
        "east",
        "8",
        long[:-1] + "0",
    ]
    data = load(plant.assign(zone=np.tile(["01", "1"], 30)), features="zone", categorical="zone")
    assert read(data, "01", "1") == ["01", "1"]
    with pytest.raises(InputError, match="could be '01' or '1'"):
        read(data, "1.0")


def test_a_new_table_inherits_only_the_settings_that_fit(load, plant):
    Path("t.csv").write_bytes(("\n" + plant.to_csv(index=False) + "note\n").encode("cp1252"))
    data = load("t.csv", encoding="cp1252", columns=list(plant), header_row=2, skip_rows=63, missing_values=-999)
    encoding = data.problem().encoding
    longer = pd.concat([plant, plant])
    for options in ({"header": False}, {"encoding": "cp1252"}, {"columns": list(plant)[::-1]}):
        text = longer.to_csv(index=False, **options | {"encoding": None})
        Path("new.csv").write_bytes(("\n" * ("encoding" in options) + text).encode(options.get("encoding", "utf-8")))
        features = read_new_rows("new.csv", data.settings, encoding).features
        assert features["site"].tolist() == longer.site.tolist()
    features = read_new_rows(with_cell(plant, "temp", -999), data.settings, encoding).features
    assert np.flatnonzero(features["temp"].isna()).tolist() == [3]


def test_plot_points_exist_for_one_number_feature(load, plant):
    data = load(plant, features=["temp"])
    points = data.points()
    assert (points.x_name, points.y_name, points.truth) == ("temp", "power", None)
    np.testing.assert_array_equal(points.test_rows, data.problem().test.rows)
    np.testing.assert_array_equal(points.test_x, plant.temp[points.test_rows])
    assert load(plant, features=["site"]).points() is None and load(plant).points() is None


LOADERS = """
from pathlib import Path
import pandas as pd

def frame(file):
    return pd.read_csv(Path(__file__).with_name(file))

def pair():
    table = pd.read_csv("table.csv")
    return table.iloc[:, :3].to_numpy(), table[["power"]].to_numpy()

def wrong():
    return [1, 2]
"""


def test_a_loader_gives_the_same_runs_as_its_table(load, plant):
    Path("load.py").write_text(LOADERS)
    plant = plant.round(6)  # the loader's own `read_csv` rounds longer numbers inexactly before pandas 3.1
    whole, numbers = load(plant), load(plant, ignore=["site", "on"])
    assert load(kind="loader", loader="load.py:frame", file="table.csv", target="power").digest == whole.digest
    assert load(kind="loader", loader="load.py:pair").digest == numbers.digest


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"loader": "load.py:frame", "file": "absent.csv"}, r"FileNotFoundError.*load\.py, line 6"),
        ({"loader": "load.py:pair", "validaton": 0.2}, "Did you mean 'validation'"),
        ({"loader": "load.py:wrong"}, "returned a list"),
    ],
)
def test_a_failing_loader_is_explained(load, entry, message):
    Path("load.py").write_text(LOADERS)
    with pytest.raises(InputError, match=message):
        load(kind="loader", **entry)
