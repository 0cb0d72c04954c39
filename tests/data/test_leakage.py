"""Rows that belong together stay on one side of a split."""

from dataclasses import asdict, replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from uqjobs.errors import InputError

PARTS = ("train", "validation", "calibration", "test")


def measurements(rows, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 3)), columns=["a", "b", "power"])


def copied(table, copies):
    return table.loc[table.index.repeat(copies)].sample(frac=1, random_state=0).reset_index(drop=True)


def problems(data):
    return [data.problem(split) for split in range(len(data.sizes))]


def values_by_part(problem, column):
    return {part: set(column[getattr(problem, part).rows]) for part in PARTS}


def assert_apart(data, column):
    for problem in problems(data):
        assert sorted(np.concatenate([getattr(problem, part).rows for part in PARTS])) == list(range(len(column)))
        for first, second in combinations(values_by_part(problem, column).values(), 2):
            assert first and second and not first & second


@pytest.mark.parametrize("shift", [{}, {"shift": "gap", "by": "a"}], ids=str)
@pytest.mark.parametrize("copies", [3, np.arange(100) % 4 + 1, np.where(np.arange(100) < 10, 2, 1)])
def test_repeated_rows_stay_together_in_splits_of_one_size(load, copies, shift):
    table = copied(measurements(100), copies)
    data = load(table, calibration=0.15, splits=10, **shift)
    assert_apart(data, table["a"])
    assert len(set(data.sizes)) == 1 and set(data.overlap) == {0} and data.repeats == len(table) - 100


def test_a_subject_that_was_measured_again_is_a_repeat(load):
    table = copied(measurements(100), np.arange(100) % 2 + 1).assign(power=measurements(150, seed=1)["power"])
    assert_apart(load(table, calibration=0.15), table["a"])


def test_repeated_rows_are_tested_as_often_as_others(load):
    table = copied(measurements(400), np.where(np.arange(400) < 100, 3, 1))
    tested = np.concatenate([problem.test.rows for problem in problems(load(table, splits=100))])
    assert table.duplicated(keep=False)[tested].mean() == pytest.approx(0.5, abs=0.04)


def test_levels_of_a_design_are_not_held_out_but_copies_of_its_rows_are(load):
    table = copied(measurements(120).assign(a=np.arange(120) % 6, b=0.0), 2)
    data = load(table, calibration=0.15)
    assert_apart(data, table["power"])
    assert all(len(values_by_part(problem, table["a"])["train"]) == 6 for problem in problems(data))


def test_rows_that_repeat_by_chance_are_drawn_like_any_others(load):
    answers = pd.DataFrame(np.random.default_rng(0).integers(0, 5, (1000, 3)), columns=["a", "b", "power"])
    data = load(answers)
    assert data.problem().test.rows.tolist() == load(measurements(1000)).problem().test.rows.tolist()
    assert data.repeats == 0 and min(data.overlap) > 90


def test_a_common_case_is_in_every_part(load):
    table = measurements(300)
    table[:90] = 0.0
    assert all(0 in values for values in values_by_part(load(table, calibration=0.15).problem(), table["a"]).values())


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("edit", [lambda rows: rows * 1e6 + 1, lambda rows: rows * 0 + 1e29], ids=["moved", "equal"])
def test_test_inputs_and_targets_change_no_other_part(load, copies, edit):
    table = copied(measurements(100), copies)
    before = load(table, calibration=0.15, splits=1).problem()
    table.loc[before.test.rows] = edit(table.loc[before.test.rows])
    after = load(table, calibration=0.15, splits=1, allow="far_targets").problem()
    np.testing.assert_equal(asdict(replace(after, test=before.test)), asdict(before))


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("column", ["a", "b", "site", "day", ["a", "b", "site", "day"]], ids=str)
@pytest.mark.parametrize("is_emptied", [True, False], ids=["emptied", "filled"])
def test_the_gaps_and_dates_of_test_rows_change_no_other_part(load, copies, column, is_emptied):
    table = measurements(100).assign(site=np.resize(["x", "y"], 100), day=pd.date_range("2024-01-01", periods=100))
    table.loc[::6, "b"] = np.nan
    table = copied(table, copies)
    before = load(table, dates="day", calibration=0.15, splits=1)
    test = before.problem().test
    others = pd.Series({"a": 1e6, "b": 1e6, "site": "a", "day": pd.Timestamp("2031-05-05 13:00")})
    table.loc[test.rows, column] = None if is_emptied else np.array(others[column]).tolist()
    after = load(table, dates="day", calibration=0.15, splits=1)
    assert after.sizes == before.sizes and after.table != before.table
    np.testing.assert_equal(asdict(replace(after.problem(), test=test)), asdict(before.problem()))


def test_copies_with_gaps_stay_together_but_a_shared_gap_makes_no_copy(load):
    table = measurements(200).assign(b=np.arange(200) % 3)
    table.loc[:39, "a"] = np.nan
    assert load(table).repeats == 0
    assert_apart(load(twice := copied(table, np.arange(200) % 2 + 1), calibration=0.15), twice["power"])
    again = copied(table.assign(b=measurements(200, seed=1)["b"]), np.arange(200) % 2 + 1)
    assert_apart(load(again.assign(power=measurements(300)["power"]), calibration=0.15), again["b"])


@pytest.mark.parametrize(
    "entry", [{"groups": "patient"}, {"shift": "group", "by": "patient"}, {"shift": "time", "by": "patient"}], ids=str
)
def test_a_row_of_unknown_group_or_time_is_dropped_and_counted(load, visits, entry):
    data = load(visits.assign(patient=visits["patient"].mask(visits.index < 4)), **entry)
    assert data.digest == load(visits[4:], **entry).digest and data.left_out == (("no value of patient", 4),)


def test_given_splits_stay_as_they_are_and_their_overlap_is_counted(load):
    table = pd.concat([measurements(50)] * 2, ignore_index=True)
    np.savetxt("test.txt", [0, 1, 2, 52])
    data = load(table, indices={"test": "test.txt"})
    parts = values_by_part(data.problem(), table["a"])
    assert sorted(data.problem().test.rows) == [0, 1, 2, 52] and data.overlap == (2,)
    assert not parts["train"] & parts["validation"]


def test_published_splits_stay_as_they_are_and_their_overlap_is_counted(load, uci_data):
    wine = pd.DataFrame(np.loadtxt(uci_data / "wine.txt"))
    data = load(kind="uci", name="wine", splits=1)
    test = np.random.RandomState(1).permutation(len(wine))[-160:]
    assert data.problem().test.rows.tolist() == test.tolist()
    assert data.overlap == (len(wine.loc[test].merge(wine.drop(test).drop_duplicates())),)
    assert load(kind="uci", name="wine", splits=1, test=0.2).overlap == (0,)


@pytest.fixture
def visits():
    """Forty patients at ten sites, each seen on up to nine days in a row."""
    patient = np.repeat(np.arange(40), np.arange(40) % 9 + 1)
    day = 3 * patient + pd.Series(patient).groupby(patient).cumcount()
    return measurements(len(patient)).assign(patient=patient, site=patient % 10, day=day)


@pytest.mark.parametrize(
    "shift",
    [{}, {"shift": "time", "by": "day"}, {"shift": "group", "by": "site"}, {"shift": "tail", "by": "day"}],
    ids=str,
)
def test_groups_stay_whole_in_any_split(load, visits, shift):
    data = load(visits, groups="patient", ignore=["site", "day"], calibration=0.15, **shift)
    assert_apart(data, visits["patient"])
    assert data.settings.features == ("a", "b") and set(data.overlap) == {0}


def test_groups_that_cross_the_shifted_groups_are_not_cut_either(load, visits):
    visits.loc[visits.index % 40 == 39, "site"] += 1
    assert_apart(load(visits, groups="patient", shift="group", by="site", calibration=0.1), visits["patient"])


def test_a_group_that_is_most_of_the_table_is_trained_on(load):
    table = measurements(100).assign(site=np.maximum(np.arange(100) // 10, 6))
    assert min(sizes.train for sizes in load(table, groups="site", validation=0.1, splits=20).sizes) == 80


def test_a_shift_by_group_holds_out_whole_groups_for_validation_and_calibration(load, visits):
    for problem in problems(load(visits, shift="group", by="patient", calibration=0.15)):
        parts = values_by_part(problem, visits["patient"])
        assert parts["validation"] and not parts["validation"] & (parts["train"] | parts["calibration"] | parts["test"])
        assert parts["calibration"] and not parts["calibration"] & parts["train"]


def test_a_shift_by_time_holds_out_the_latest_rows_for_validation_and_calibration(load, visits):
    problem = load(visits, shift="time", by="day", calibration=0.15).problem()
    days = values_by_part(problem, visits["day"])
    in_order = [days["train"], days["calibration"], days["validation"], visits["day"][problem.test.rows[problem.ood]]]
    assert all(max(earlier) < min(later) for earlier, later in combinations(in_order, 2))
    assert abs(len(problem.validation.rows) - 14) <= 2


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"shift": "group", "by": "half"}, "one value of 'half' stay together"),
        ({"groups": "half"}, "one value of 'half' stay together"),
        ({"groups": "site", "shift": "time", "by": "day"}, "share a group of 'site'"),
        ({"groups": "power"}, "`groups` names the target"),
    ],
)
def test_groups_that_leave_nothing_to_train_on_are_refused(load, visits, entry, message):
    with pytest.raises(InputError, match=message):
        load(visits.assign(half=visits["site"] % 2), **entry)


@pytest.mark.parametrize(
    ("sites", "entry", "held"), [(20, {}, 4), (100, {}, 15), (400, {}, 32), (100, {"validation": 0.1}, 8)]
)
def test_by_default_validation_has_enough_groups_for_a_noise_level(load, sites, entry, held):
    table = measurements(2 * sites).assign(site=np.arange(2 * sites) // 2)
    assert load(table, shift="group", by="site", test=0, **entry).sizes[0].validation == 2 * held
