import errno
import os
import subprocess
import time
from pathlib import Path

import pytest

from uqjobs.folder import Folder
from uqjobs.launch.launchers import SILENT_SECONDS, Launcher, as_sole_launcher, live_launcher


def test_a_turn_is_visible_only_while_it_lasts(tmp_path):
    folder = Folder(tmp_path)
    with as_sole_launcher(folder):
        assert live_launcher(folder).pid == os.getpid()
    assert not list(tmp_path.iterdir())


def test_a_launcher_on_another_host_is_alive_while_its_heart_beats(tmp_path):
    folder = Folder(tmp_path)
    folder.launcher.write_text(Launcher(host="elsewhere", pid=2**22 + 1).model_dump_json())
    assert live_launcher(folder).host == "elsewhere"


def test_a_launcher_is_seen_through_a_stale_handle_and_a_file_servers_slow_clock(tmp_path, monkeypatch):
    def stale_once(_path):
        monkeypatch.undo()
        raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))

    folder = Folder(tmp_path)
    folder.launcher.write_text(Launcher(heartbeat=time.time()).model_dump_json())
    os.utime(folder.launcher, (0, time.time() - 3600))
    monkeypatch.setattr(Path, "read_bytes", stale_once)
    assert live_launcher(folder).pid == os.getpid()


@pytest.mark.parametrize("fate", ["died here", "fell silent", "died before writing"])
def test_a_dead_launchers_turn_is_taken_over(tmp_path, fate):
    folder = Folder(tmp_path)
    with subprocess.Popen(["true"]) as ended:
        records = {"died here": Launcher(pid=ended.pid), "fell silent": Launcher(host="elsewhere")}
    folder.launcher.write_text(records[fate].model_dump_json() if fate in records else "")
    if fate != "died here":
        os.utime(folder.launcher, (0, time.time() - SILENT_SECONDS - 1))
    assert live_launcher(folder) is None
    with as_sole_launcher(folder) as launcher:
        assert live_launcher(folder) == launcher
