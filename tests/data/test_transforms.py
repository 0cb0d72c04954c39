"""Which transform a target gets."""

import numpy as np
import pytest

from uqjobs.errors import InputError

SKEWED = np.exp(np.random.default_rng(0).normal(size=60))


@pytest.mark.parametrize(
    ("power", "name"),
    [(SKEWED, "log"), (np.floor(SKEWED**2), "nonnegative"), (np.log(SKEWED) + 9, "nonnegative"), (SKEWED - 1, "none")],
)
def test_the_training_targets_choose_the_transform(load, plant, power, name):
    data = load(plant.assign(power=power), splits=1, allow="far_targets")
    problem = data.problem()
    learnt = problem.standardised(problem.train.y)
    assert problem.transform.name == name and (learnt.mean(), learnt.std()) == pytest.approx((0, 1))


def test_a_named_log_is_the_log_of_every_training_target(load, plant):
    problem = load(plant, transform="log").problem()
    logs = np.log(problem.train.y)
    np.testing.assert_allclose(problem.standardised(problem.train.y), (logs - logs.mean()) / logs.std())


def test_without_scaling_a_model_sees_the_target_as_it_is(load, plant):
    problem = load(plant.assign(power=SKEWED), standardize=False).problem()
    np.testing.assert_array_equal(problem.standardised(problem.train.y), problem.train.y)


def test_a_named_transform_refuses_a_negative_training_target(load, plant):
    with pytest.raises(InputError, match="never negative, but a training row has -"):
        load(plant.assign(power=SKEWED - 1), transform="sqrt")


def test_each_transform_has_ids_of_its_own_which_more_splits_keep(load, plant):
    digests = {name: load(plant, transform=name, splits=1).digest for name in ("auto", "none", "log", "sqrt")}
    assert len(set(digests.values())) == 4 and load(plant, splits=9).digest == digests["auto"]


def test_uci_has_none_unless_it_is_named(load, uci_data):
    assert load(kind="uci", name="yacht", splits=1).problem().transform.name == "none"
    assert load(kind="uci", name="yacht", splits=1, transform="auto").problem().transform.name == "log"


def test_a_loader_does_not_silently_lose_an_argument_that_is_a_setting(load, tmp_path):
    (tmp_path / "own.py").write_text("def rows(transform='raw'): return [[1], [2], [4]], [1, 2, 3]\n")
    with pytest.raises(InputError, match="`transform` is a data setting"):
        load(kind="loader", loader="own.py:rows", transform="log")
