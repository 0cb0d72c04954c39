from pathlib import Path

import numpy as np
import pytest

from uqjobs.data.cubic import Draw, cubic_problem
from uqjobs.data.encoding import encode
from uqjobs.data.settings import CubicSettings
from uqjobs.data.tabular.new_rows import read_new_rows


def test_a_supplied_draw_gives_the_reference_problem():
    settings = CubicSettings(n_train=3, n_test=5, standardize=False, validation=0)
    problem = cubic_problem(settings, Draw(np.float32([-3, 1, 2]), np.float32([0.5, 0, -1]), np.ones(5, np.float32)))
    assert problem.train.x.tolist() == [[-3, 9], [1, 1], [2, 4]]
    assert problem.train.y.tolist() == [-26.5, 1, 7]
    assert problem.truth.tolist() == [-216, -27, 0, 27, 216]
    assert problem.test.y.tolist() == [-215, -26, 1, 28, 217]
    assert problem.ood.tolist() == [True, False, False, True, True]
    assert (problem.noise_var, problem.y_shift, problem.y_scale) == (3, 0, 1)


def test_draws_follow_the_settings(load):
    data = load(
        kind="cubic", n_train=20_000, n_test=20_000, train_range=[1, 3], noise_var=4, degree=2, known_noise=False
    )
    points = data.points()
    assert np.quantile(points.train_x, [0, 0.5, 1]) == pytest.approx([1, 2, 3], abs=0.02)
    assert np.var(points.train_y - points.train_x**2) == pytest.approx(4, rel=0.05)
    assert np.var(points.test_y - points.truth) == pytest.approx(4, rel=0.05)
    assert data.problem().noise_var is None


def test_each_seed_has_its_own_data_whatever_is_held_out(load):
    plain, calibrated = load(kind="cubic"), load(kind="cubic", calibration=0.2)
    assert not np.isin(plain.problem(seed=0).train.y, plain.problem(seed=1).train.y).any()
    np.testing.assert_array_equal(plain.problem().validation.y, calibrated.problem().validation.y)
    np.testing.assert_array_equal(plain.problem().test.y, calibrated.problem().test.y)
    np.testing.assert_array_equal(plain.problem().ood, calibrated.problem().ood)


def test_a_draw_is_pinned(load):
    assert load(kind="cubic").problem(seed=1).train.y[:2] == pytest.approx([48.540449, -50.525184])


def test_a_new_table_needs_only_x(load):
    data = load(kind="cubic", powers=[1, 3])
    problem = data.problem()
    Path("new.csv").write_text("X\n-6\n6.0\n")
    rows = read_new_rows("new.csv", data.settings, problem.encoding)
    np.testing.assert_array_equal(encode(rows.features, problem.encoding), problem.test.x[[0, -1]])
    np.testing.assert_allclose([problem.train.x.mean(axis=0), problem.train.x.std(axis=0)], [[0, 0], [1, 1]], atol=1e-5)
