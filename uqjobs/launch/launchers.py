"""One launcher works on a folder at a time, so that two of them do not train or submit the same runs.

This is advisory, and needs no file locks. If two do work at once, time is lost and nothing else.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from uqjobs.files import atomically, if_present
from uqjobs.folder import Folder
from uqjobs.launch.progress import Progress

log = logging.getLogger("uqjobs")

HEARTBEAT_SECONDS = 1.0
SILENT_SECONDS = 90.0  # NFS may show another host's file a minute late
SILENT_HERE_SECONDS = 10.0  # its pid may be a zombie's, or in use again
UNWRITTEN_SECONDS = 2.0  # between creating the file and filling it


class Launcher(BaseModel):
    host: str = Field(default_factory=socket.gethostname)
    pid: int = Field(default_factory=os.getpid)
    since: datetime = Field(default_factory=lambda: datetime.now(UTC))
    heartbeat: float = 0  # by its own clock, as a file server's may be minutes behind
    running: list[str] | None = None  # None unless it trains here
    progress: Progress | None = None


def live_launcher(folder: Folder) -> Launcher | None:
    """The launcher that is at work here, unless it has died."""
    if not (found := if_present(lambda path: (path.stat().st_mtime, path.read_bytes()), folder.launcher)):
        return None
    modified, record = found
    try:
        launcher = Launcher.model_validate_json(record)
        if here := launcher.host == socket.gethostname():
            with suppress(PermissionError):  # a colleague's process
                os.kill(launcher.pid, 0)
    except ValidationError:
        return Launcher(host="another process", pid=0) if time.time() - modified < UNWRITTEN_SECONDS else None
    except ProcessLookupError:
        return None
    silent = time.time() - (launcher.heartbeat or modified)
    return launcher if silent < (SILENT_HERE_SECONDS if here else SILENT_SECONDS) else None


@contextmanager
def as_sole_launcher(folder: Folder) -> Iterator[Launcher]:
    """Wait for any other launcher to finish. Changes to the yielded record reach `status` within a heartbeat."""
    launcher = _wait_for_others(folder)
    done = threading.Event()

    def beat() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            launcher.heartbeat = time.time()
            with suppress(OSError), atomically(folder.launcher) as temporary:  # the disk may be full
                temporary.write_text(launcher.model_dump_json())

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield launcher
    finally:
        done.set()
        heart.join()
        if_present(Path.unlink, folder.launcher)


def _wait_for_others(folder: Folder) -> Launcher:
    told = False
    while True:
        with suppress(FileExistsError), folder.launcher.open("x") as record:
            launcher = Launcher(heartbeat=time.time())
            record.write(launcher.model_dump_json())
            return launcher
        if other := live_launcher(folder):
            if other.pid and not told:
                log.warning(
                    "Waiting for the uqjobs run that is using %s (pid %d on %s).", folder.root, other.pid, other.host
                )
                told = True
            time.sleep(0.2)
        else:
            if_present(Path.unlink, folder.launcher)
