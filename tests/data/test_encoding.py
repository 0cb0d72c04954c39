import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, zscore

from uqjobs.data.encoding import encode, number_input, robust_input, to_inputs
from uqjobs.errors import InputError

RANDOM = np.random.default_rng(0)
NORMAL = RANDOM.normal(5, 2, 200)
USUAL = {
    "normal": NORMAL,
    "eight rows": NORMAL[:8],
    "skewed": RANDOM.lognormal(0, 1, 200),
    "a rare flag": (np.arange(200) < 3).astype(float),
    "mostly zeros": np.where(np.arange(200) < 12, NORMAL, 0),
    "levels": np.repeat([-5, -2.4, -2.3, -2.2, 0], [10, 20, 110, 50, 10]),
    "timestamps": 1.7e9 + NORMAL,
}


def scaled(training, values):
    return to_inputs([np.array(values, float)], [robust_input("x", np.array(training, float))])[:, 0]


@pytest.mark.parametrize("name", [*USUAL, "quarters"])
def test_without_a_wild_value_a_feature_is_plainly_standardised(name):
    values = USUAL.get(name, np.sin(np.arange(200) % 4 * np.pi / 2))
    plain = to_inputs([values], [number_input("x", values, standardize=True)])[:, 0]
    np.testing.assert_array_equal(scaled(values, values), plain)


@pytest.mark.parametrize("name", USUAL)
@pytest.mark.parametrize("wild", [1e13, -1e30])
def test_a_wild_cell_leaves_the_other_rows_as_they_were(name, wild):
    values = USUAL[name]
    np.testing.assert_array_equal(scaled([*values, wild], values), scaled(values, values))


@pytest.mark.parametrize("wild", [[-999] * 30, [1e6, -1e6], [1e3, 1e6, 1e9, 1e12]])
def test_so_do_several(wild):
    np.testing.assert_array_equal(scaled([*NORMAL, *wild], NORMAL), scaled(NORMAL, NORMAL))


def test_shifted_values_are_linear_for_two_ranges_and_keep_their_order_beyond():
    training = np.linspace(-1, 1, 101)
    found = scaled(training, [1, 3, 5, 10, 1e3, 1e6, 1e30])
    np.testing.assert_allclose(found[:3], np.array([1, 3, 5]) / training.std(), rtol=1e-6)
    assert (np.diff(found) > 0).all() and found[-1] < 13


@pytest.mark.parametrize("rounded", [0.1 + 0.2, float(np.float32(0.3))])
@pytest.mark.parametrize("size", [1, 1e-9, 1e3])
def test_a_feature_that_is_constant_but_for_rounding_is_constant(rounded, size):
    training = np.array([0.3, rounded] * 20) * size
    assert abs(scaled(training, training)).max() < 1e-6
    assert 0 < scaled(training, [0.31 * size])[0] < 0.04


def test_a_target_that_is_constant_but_for_rounding_is_refused(load, plant):
    with pytest.raises(InputError, match="target is constant"):
        load(plant.assign(power=0.3 + np.arange(60) % 3 * 6e-17))


@pytest.mark.parametrize("entry", [{}, {"standardize": False}, {"kind": "cubic", "powers": [1, 10]}], ids=str)
def test_huge_values_give_finite_inputs(load, plant, entry):
    table = None if "kind" in entry else plant.assign(x=plant.temp * 1e-20)[["x", "power"]]
    assert np.isfinite(encode(pd.DataFrame({"x": [1e30, -1e30]}), load(table, **entry).problem().encoding)).all()


@pytest.mark.parametrize("part", ["train", "validation", "calibration"])
def test_a_wild_cell_is_named_and_sways_no_part(load, plant, caplog, part):
    entry = {"features": ["temp"], "calibration": 0.2}
    clean = load(plant, **entry).problem()
    assert not caplog.text
    plant.loc[getattr(clean, part).rows[0], "temp"] = 1e6
    problem = load(plant, **entry).problem()
    assert "'temp' (1 of 60 rows, such as 1e+06)" in caplog.text
    np.testing.assert_allclose(problem.test.x, clean.test.x, atol=0.2)
    assert max(problem.validation.x.max(), problem.calibration.x.max()) < 3
    encode(plant, problem.encoding)
    assert "'temp' has values far outside" in caplog.text


@pytest.mark.parametrize("rows", [40, 20_000])
def test_the_tabular_network_reads_numbers_spread_by_rank(rows, load):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"skewed": random.lognormal(0, 1, rows), "levels": random.poisson(0.5, rows), "fixed": 3.0})
    table["power"] = random.normal(size=rows)
    plain, ranked = load(table).problem(), load(table, network="tabular").problem()
    scores = norm.ppf(table.iloc[plain.train.rows, :2].rank() / (len(plain.train.y) + 1))
    expected = (zscore(scores) + 1.2 * np.arcsinh(plain.train.x[:, :2])) / 2
    assert np.abs(ranked.train.x[:, :2] - expected).mean() < 2e-3
    assert not ranked.train.x[:, 2].any()
    beyond = table[:3].assign(skewed=table["skewed"].max() * np.array([1, 2, 1e6]))
    assert (np.diff(encode(beyond, ranked.encoding)[:, 0]) > 0.1).all()
    assert np.array_equal(
        load(table, network="tabular", standardize=False).problem().train.x[:, 2], 3 + 0 * scores[:, 0]
    )
