import pytest
from scipy.stats import ks_2samp

from tests.methods.reference import replay
from tests.training.harness import train

COLUMNS = ("rmse", "nll_in", "nll_ood")
TUTORIAL = {
    "dropout": (66.8818, 40.2153, 322.4716),
    "dropconnect": (66.4557, 37.0975, 437.0320),
    "ensemble": (54.4975, 2.9756, 6.6655),
    "bayesian": (65.4317, 37.1183, 1430.4635),
    "evidential": (79.9605, 4.8924, 11.6151),
}


def test_the_tutorials_table_is_reproduced():
    found = replay(0)
    for method, expected in TUTORIAL.items():
        assert [found[method][name] for name in COLUMNS] == pytest.approx(expected, rel=1e-3), method
    gaussian = found["evidential"]["nll_gaussian_in"], found["evidential"]["nll_gaussian_ood"]
    assert gaussian == pytest.approx((19.5195, 612.5783), rel=1e-3)


@pytest.mark.slow
def test_the_notebook_preset_is_distributed_as_the_plain_loop(tmp_path):
    plain = [replay(seed) for seed in range(100)]
    packed = train("notebook", tmp_path, "seeds=500")
    for method, runs in packed.groupby("method"):
        for name in COLUMNS:
            test = ks_2samp([found[method][name] for found in plain], runs[name])
            assert test.pvalue > 0.05 / 15, (method, name)
