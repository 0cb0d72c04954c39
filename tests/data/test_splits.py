from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from uqjobs.errors import InputError

PARTS = ("train", "validation", "calibration", "test")
SHIFTS = [{}, {"shift": "gap"}, {"shift": "tail"}, {"shift": "group", "by": "site"}, {"shift": "time", "by": "count"}]


def shifted_rows(problem):
    return sorted(problem.test.rows[problem.ood])


@pytest.mark.parametrize("shift", SHIFTS, ids=str)
def test_parts_divide_the_rows_and_calibration_takes_only_from_training(load, plant, shift):
    plant = plant.assign(site=np.arange(60) // 3)
    plain, calibrated = load(plant, **shift), load(plant, calibration=0.2, **shift)
    for split in range(len(plain.sizes)):
        before, after = plain.problem(split, seed=1), calibrated.problem(split, seed=2)
        assert sorted(np.concatenate([getattr(after, part).rows for part in PARTS])) == list(range(60))
        assert calibrated.sizes[split][1:] == tuple(len(getattr(after, part).rows) for part in PARTS)
        assert len(after.calibration.rows) > 0
        np.testing.assert_array_equal(before.test.rows, after.test.rows)
        np.testing.assert_array_equal(before.validation.rows, after.validation.rows)
        assert 0 < after.ood.mean() < 1 if shift else after.ood is None
    assert set(plain.problem(0).test.rows) != set(plain.problem(1).test.rows)


@pytest.mark.parametrize("shift", SHIFTS, ids=str)
def test_test_targets_change_nothing_else(load, plant, shift):
    before = load(plant, **shift).problem()
    plant.loc[before.test.rows, "power"] += 1000
    after, expected = asdict(load(plant, **shift).problem()), asdict(before)
    expected["test"]["y"] += 1000
    np.testing.assert_equal(after, expected)


def test_a_split_is_pinned(load, plant):
    assert load(plant).problem(1).test.rows.tolist() == [58, 47, 51, 57, 20, 5]


def test_a_gap_takes_the_middle_third_of_each_feature_in_turn(load, plant):
    data = load(plant.assign(fixed=1), shift="gap", features=["temp", "site", "fixed", "pressure"])
    assert len(data.sizes) == 2
    for split, name in enumerate(["temp", "pressure"]):
        assert shifted_rows(data.problem(split)) == sorted(plant[name].argsort()[20:40])


def test_a_tail_takes_both_extremes(load, plant):
    order = plant.temp.argsort().to_numpy()
    assert shifted_rows(load(plant, shift="tail", by="temp", shifted=0.1).problem()) == sorted(
        [*order[:3], *order[-3:]]
    )


def test_equal_values_stay_on_one_side(load, plant):
    plant = plant.assign(level=np.arange(60) % 5)
    assert shifted_rows(load(plant, shift="gap", by="level").problem()) == list(range(2, 60, 5))
    with pytest.raises(InputError, match="1 distinct values"):
        load(plant.assign(level=1), shift="gap", by="level")


def test_every_group_is_held_out_whole_in_turn(load, plant):
    data = load(plant, shift="group", by="site", splits=3)
    held = sorted(shifted_rows(data.problem(split)) for split in range(3))
    assert held == sorted(list(rows) for rows in plant.groupby("site").indices.values())
    assert "site" not in data.settings.features


def test_time_holds_out_the_latest_rows_however_dates_are_written(load, plant):
    days = pd.date_range("2023-12-01", periods=60)[::-1]
    iso = load(plant.assign(day=days), shift="time", by="day")
    assert shifted_rows(iso.problem()) == list(range(12))
    plant.assign(day=days).to_parquet("t.parquet")
    assert load("t.parquet", shift="time", by="day", date_format="%d/%m/%Y").digest == iso.digest
    written = plant.assign(day=days.strftime("%d/%m/%Y"))
    with pytest.raises(InputError, match="`date_format"):
        load(written[days.day <= 12], shift="time", by="day")
    assert load(written, shift="time", by="day").digest == iso.digest
    assert load(written, shift="time", by="day", date_format="%d/%m/%Y").digest == iso.digest


def test_index_files_choose_the_rows(load, plant):
    for split in range(2):
        np.savetxt(f"train_{split}.txt", range(20, 50 + split))
        np.savetxt(f"test_{split}.txt", [split, 5])
        np.savetxt(f"ood_{split}.txt", [10 + split])
    indices = {part: f"{part}_{{split}}.txt" for part in ("train", "test", "ood")}
    data = load(plant, indices=indices)
    problem = data.problem(1)
    assert len(data.sizes) == 2 and load(plant, indices=indices, splits=1).digest == data.digest
    assert sorted([*problem.train.rows, *problem.validation.rows]) == list(range(20, 51))
    assert (sorted(problem.test.rows), shifted_rows(problem)) == ([1, 5, 11], [11])
    with pytest.raises(InputError, match="has files for 2"):
        load(plant, indices=indices, splits=3)


def test_indices_count_the_rows_before_any_are_dropped(load, plant):
    plant.loc[0, "temp"] = None
    Path("test.txt").write_text("7")
    assert load(plant, missing="drop", indices={"test": "test.txt"}).problem().test.y.tolist() == [plant.power[7]]


@pytest.mark.parametrize(
    "text", ["3\n17\n", "\ufeff17\r\n\r\n3", "3, 17", "[3, 17]", "row\n3\n17\n", '# test\n"3"\n17.0']
)
def test_index_files_as_people_save_them(load, plant, text):
    Path("test.txt").write_text(text)
    assert sorted(load(plant, indices={"test": "test.txt"}).problem().test.rows) == [3, 17]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("60", "numbered 0 to 59"),
        ("-1", "names row -1"),
        ("2.5", "names row 2.5"),
        ("3\n3", "row 3 2 times"),
        ("30", "Row 30 is in both"),
        ("", "names no rows"),
        ("3\nfour", "must hold row numbers"),
        ("True\nFalse", "must hold row numbers"),
        (",0\n0,3\n1,17", "one row number a line"),
    ],
)
def test_a_bad_index_file_is_named(load, plant, text, message):
    np.savetxt("train.txt", range(30, 50))
    Path("test.txt").write_text(text)
    with pytest.raises(InputError, match=message) as caught:
        load(plant, indices={"train": "train.txt", "test": "test.txt"})
    assert "test.txt" in str(caught.value)
