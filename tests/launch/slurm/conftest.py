import pytest

from tests.launch.slurm.cluster import running_cluster


@pytest.fixture(scope="session")
def daemons():
    """A module may define its own, with other settings."""
    with running_cluster(MAX_ARRAY_SIZE=3) as cluster:
        yield cluster


@pytest.fixture
def slurm(daemons, monkeypatch):
    """The cluster with an empty queue. Without SLURM_CONF, Slurm's commands would search the network for another."""
    monkeypatch.setenv("SLURM_CONF", daemons.conf)
    yield daemons
    daemons.clear()
