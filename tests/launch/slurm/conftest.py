import os
import shutil

import pytest

from tests.launch.slurm.cluster import running_cluster


@pytest.fixture(scope="session")
def daemons():
    """A module may define its own, with other settings. Root sees every job, whatever PrivateData says."""
    with running_cluster(MAX_ARRAY_SIZE=3, EXTRA_CONF="PrivateData=jobs") as cluster:
        yield cluster


@pytest.fixture
def slurm(daemons, monkeypatch):
    """The cluster with an empty queue. Without SLURM_CONF, Slurm's commands would search the network for another."""
    monkeypatch.setenv("SLURM_CONF", daemons.conf)
    yield daemons
    daemons.clear()


@pytest.fixture
def wrap(slurm, tmp_path_factory, monkeypatch):
    """Puts shell lines before one of Slurm's commands, for this test.

    In them `real` runs the command, `first NAME` is true only once, and `time_out` fails as a busy controller does.
    """
    folder, path = tmp_path_factory.mktemp("bin"), os.environ["PATH"]

    def wrap(name, lines):
        (folder / name).write_text(
            f'#!/bin/bash\narguments=("$@")\nreal() {{ {shutil.which(name, path=path)} "${{arguments[@]}}"; }}\n'
            f'first() {{ mkdir "{folder}/{name}.$1" 2>/dev/null; }}\n'
            f'time_out() {{ echo "{name}: error: Socket timed out on send/recv operation" >&2; exit ${{1:-1}}; }}\n'
            f"{lines}\nreal\n"
        )
        (folder / name).chmod(0o755)

    monkeypatch.setenv("PATH", f"{folder}:{path}")
    yield wrap
    monkeypatch.setenv("PATH", path)
