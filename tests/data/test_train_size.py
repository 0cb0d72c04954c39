"""Smaller training sets are nested, and leave the test rows alone."""

import numpy as np
import pandas as pd
import pytest

from uqjobs.errors import InputError

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": RANDOM.normal(size=400), "site": np.arange(400) // 8, "power": RANDOM.normal(size=400)})
SPLITS = [{}, {"groups": "site"}, {"shift": "gap", "by": "a"}, {"shift": "time", "by": "site"}]


@pytest.mark.parametrize("entry", SPLITS, ids=str)
def test_subsets_are_nested_and_have_their_size(load, entry):
    larger = whole = load(TABLE, splits=2, **entry).problem(1)
    for size in (200, 61, 60, 7):
        problem = load(TABLE, splits=2, train_size=size, **entry).problem(1)
        assert len(problem.train.y) + len(problem.validation.y) == size and len(problem.validation.y) > 0
        assert set(problem.train.rows) <= set(larger.train.rows)
        assert set(problem.validation.rows) <= set(larger.validation.rows)
        np.testing.assert_array_equal(problem.test.rows, whole.test.rows)
        assert problem.y_shift == pytest.approx(TABLE["power"][problem.train.rows].mean())
        larger = problem


def test_a_method_that_calibrates_divides_the_same_rows(load):
    plain, calibrated = (load(TABLE, train_size=100, calibration=share).problem() for share in (0, 0.2))
    assert (len(calibrated.train.y), len(calibrated.validation.y), len(calibrated.calibration.y)) == (70, 10, 20)
    assert {*calibrated.train.rows, *calibrated.calibration.rows} == set(plain.train.rows)


def test_a_share_and_all(load):
    whole = load(TABLE)
    assert load(TABLE, train_size=0.25).sizes[0][1:] == (81, 9, 0, 40)
    assert load(TABLE, train_size=1).sizes == load(TABLE, train_size=360).sizes == whole.sizes
    assert load(TABLE, train_size="all").digest == whole.digest != load(TABLE, train_size=100).digest


@pytest.mark.parametrize(
    ("size", "message"),
    [(361, "only 360 rows that are not test rows"), (2, "leaves 1 to train on"), (2.5, "2.5 is not"), ([9], "To try")],
)
def test_what_is_refused(load, size, message):
    with pytest.raises(InputError, match=message):
        load(TABLE, train_size=size)
