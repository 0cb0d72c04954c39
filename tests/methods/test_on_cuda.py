"""What every method must do on a GPU: on each path, compute what a plain loop does on the CPU."""

import numpy as np
import pytest

from tests.training.harness import DISTRIBUTION_HEADS, METHODS, metrics_of, name_of, prepare, small, train
from tests.training.plain import assert_equals_plain_loop

pytestmark = pytest.mark.cuda
TESTED = [*({"method": name} for name in METHODS), *DISTRIBUTION_HEADS]


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("method", TESTED, ids=name_of)
def test_its_graph_equals_a_plain_loop_on_the_cpu(method, tmp_path):
    sweep = small({"tested": method}, epochs=4, keep="last") | {"save_models": True}
    stored = train(sweep, tmp_path, device="cuda")
    assert set(stored["path"]) == {"graph"}
    folder, (group,) = prepare(sweep, tmp_path)
    assert_equals_plain_loop(folder, group.runs, stored)


@pytest.mark.parametrize("method", TESTED, ids=name_of)
def test_its_generated_kernels_agree_with_the_cpu(method, tmp_path):
    sweep = small({"tested": method}, epochs=2)
    stored = train(sweep, tmp_path / "cuda", device="cuda", compiled=True)
    assert set(stored["path"]) == {"compiled+graph"}
    np.testing.assert_allclose(metrics_of(stored), metrics_of(train(sweep, tmp_path / "cpu")), rtol=1e-3)


@pytest.mark.parametrize("calibrate", ["rescale", "conformal"])
@pytest.mark.parametrize("method", DISTRIBUTION_HEADS, ids=name_of)
def test_its_calibration_agrees_with_the_cpu(method, calibrate, tmp_path):
    sweep = small({"tested": method | {"calibrate": calibrate}}, epochs=2, data={"n_train": 200})
    found, expected = (metrics_of(train(sweep, tmp_path / device, device=device)) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(found, expected, rtol=1e-3)
