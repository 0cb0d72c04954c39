import os
import tempfile
from pathlib import Path

import pytest

SHARED_UCI = Path(__file__).parents[2] / "shared" / "uci"

if SHARED_UCI.is_dir():
    os.environ.setdefault("UQJOBS_DATA", str(SHARED_UCI))
if "PRETEND_GPU" in os.environ:
    from tests.pretend_gpu.device import install

    install()
# Compiled steps stay out of the home folder, and are still shared between tests and between runs of the suite.
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(Path(tempfile.gettempdir(), f"uqjobs-tests-{os.getuid()}")))
# A developer's own cluster must never receive the tests' sweeps.
os.environ.pop("UQJOBS_CLUSTER", None)
# The suite runs in several processes, and a worker has one thread anyway.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not os.environ.get("UQJOBS_REQUIRE_CUDA"):
        pytest.skip("`make test-cuda` runs it on a pretend GPU, and `make gpu` on a real one")


@pytest.fixture(scope="session")
def uci_data():
    folder = Path(os.environ.get("UQJOBS_DATA", SHARED_UCI))
    if not (folder / "concrete.txt").exists():
        pytest.skip("the UCI tables are absent: set UQJOBS_DATA to a folder that holds them")
    return folder


@pytest.fixture
def float64():
    import torch

    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)
