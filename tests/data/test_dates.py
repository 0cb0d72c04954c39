"""Dates become a trend and cycles, however they are written."""

import numpy as np
import pandas as pd
import pytest

from uqjobs.data.dates import supported_cycles
from uqjobs.data.encoding import encode
from uqjobs.data.settings import Reading
from uqjobs.data.tabular.new_rows import read_new_rows
from uqjobs.errors import InputError

DAYS = pd.Series(pd.date_range("2014-05-01", periods=60)).mask(np.arange(60) % 9 == 4)


@pytest.mark.parametrize(
    ("step", "count", "cycles"),
    [
        ("h", 30, []),
        ("h", 100, ["day"]),
        ("12h", 60, ["day", "week"]),
        ("D", 390, ["week"]),
        ("B", 520, ["week", "year"]),
        ("W", 150, ["year"]),
        ("MS", 36, ["year"]),
        ("YS", 30, []),
        ("D", 1, []),
    ],
)
def test_cycles_are_those_that_the_times_support(step, count, cycles):
    times = pd.date_range("2020-01-01", periods=count, freq=step, tz="Europe/Berlin")
    assert supported_cycles(times.as_unit("s").asi8.astype(float)) == cycles


@pytest.mark.parametrize("standardize", [True, False])
def test_a_date_gives_a_trend_a_circle_and_a_flag(load, plant, standardize):
    data = load(plant.assign(day=DAYS), features="day", dates="day", standardize=standardize)
    train = data.problem().train
    days = (DAYS[train.rows] - pd.Timestamp("1970-01-01")).dt.days
    known, angles = days.notna().to_numpy(), 2 * np.pi * days / 7
    expected = np.c_[(days - days.mean()) / days.std(ddof=0), np.sin(angles), np.cos(angles)]
    np.testing.assert_allclose(train.x[known, :3], expected[known], atol=1e-6)
    assert train.x[:, 3].tolist() == (~known).tolist() and data.cycles == {"day": ["week"]}
    assert ((data.points().train_x > 2014.3) & (data.points().train_x < 2014.5)).all()


def test_dates_are_the_same_however_they_are_saved(load, plant):
    plant = plant.round(6)
    data = load(plant.assign(day=DAYS), dates="Day")
    problem, numbers = data.problem(), DAYS.dt.strftime("%Y%m%d").astype(float)
    zoned = DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    texts = [DAYS.dt.strftime(each) for each in ("%d/%m/%Y", "%m/%d/%Y %H:%M", "%b %d, %Y", "%d %B %Y", "%Y/%m/%d")]
    mixed = DAYS.astype(object).mask(DAYS.index < 20, texts[0])
    saved = [("csv", each) for each in (numbers, numbers.astype("Int64"), zoned, *texts)]
    saved += [("parquet", each) for each in (DAYS, DAYS.dt.date, zoned, numbers)]
    for suffix, days in [*saved, ("xlsx", DAYS), ("xlsx", numbers), ("xlsx", mixed)]:
        path = f"t.{suffix}"
        getattr(plant.assign(day=days), f"to_{suffix.replace('xlsx', 'excel')}")(path, index=False)
        assert load(path, dates="day").digest == data.digest, (suffix, days[0])
        features = read_new_rows(path, data.settings, problem.encoding).features
        np.testing.assert_array_equal(encode(features, problem.encoding)[problem.train.rows], problem.train.x)


def test_a_format_is_for_the_columns_that_need_one(load, plant):
    both = {"dates": ["day", "due"]}
    written = load(plant.assign(day=DAYS.dt.strftime("%d%m%y"), due=DAYS), date_format="%d%m%y", **both)
    assert written.digest == load(plant.assign(day=DAYS, due=DAYS), **both).digest


def test_a_date_may_be_a_code_for_a_missing_one(load, plant):
    plant.assign(day=DAYS.fillna(pd.Timestamp("1900-01-01"))).to_parquet("t.parquet")
    coded = load("t.parquet", dates="day", missing_values={"day": "1900-01-01"})
    assert coded.digest == load(plant.assign(day=DAYS), dates="day").digest


def test_the_order_of_day_and_month_is_never_guessed(load, plant):
    early = plant.assign(day=[f"0{row % 9 + 1}/02/2014" for row in range(60)])
    with pytest.raises(InputError, match=r"Row 2 .*'01/02/2014'.*\"%d/%m/%Y\"` or `date_format: \"%m/%d/%Y\""):
        load(early, dates="day")
    day_first = load(plant.assign(day=DAYS.dt.strftime("%d/%m/%Y")), dates="day")
    iso = load(plant.assign(day=DAYS), dates="day")

    def first_day(data, **reading):
        seconds = read_new_rows(early, data.settings, data.problem().encoding, Reading(**reading)).features["day"][0]
        return str(pd.Timestamp(seconds, unit="s").date())

    assert first_day(day_first) == "2014-02-01" and first_day(iso, date_format="%m/%d/%Y") == "2014-01-02"
    with pytest.raises(InputError, match="day or the month first"):
        first_day(iso)


def test_dates_that_a_spreadsheet_half_converted_are_refused(load, plant):
    cells = [day.strftime("%d/%m/%Y") if day.day > 12 else day.replace(month=day.day, day=5) for day in DAYS.ffill()]
    plant.assign(day=cells).to_excel("t.xlsx", index=False)
    with pytest.raises(InputError, match=r"Row 14 .* may have swapped"):
        load("t.xlsx", dates="day")


@pytest.mark.parametrize("cell", ["2014-02-30", "soon", "today", "2014.5", "41925", "13/10/2014"])
def test_a_cell_that_is_no_date_is_named(load, plant, cell):
    with pytest.raises(InputError, match=f"Row 5 of column 'day' .'{cell}'. is not a date.*`date_format"):
        load(plant.assign(day=DAYS.dt.strftime("%Y-%m-%d").mask(DAYS.index == 3, cell)), dates="day")


@pytest.mark.parametrize("key", ["target", "ignore", "categorical"])
def test_a_date_has_no_second_role(load, plant, key):
    with pytest.raises(InputError, match=f"in both `dates` and `{key}`"):
        load(plant.assign(day=DAYS), dates="day", **{key: "day"})


@pytest.mark.parametrize(("shift", "shifted"), [("time", range(48, 60)), ("gap", range(20, 40))])
def test_a_date_may_be_a_feature_and_define_the_shift(load, plant, shift, shifted):
    data = load(plant.assign(day=pd.date_range("2014-05-01", periods=60)), dates="day", shift=shift, by="day")
    problem = data.problem()
    assert "day" in data.settings.features and sorted(problem.test.rows[problem.ood]) == list(shifted)
