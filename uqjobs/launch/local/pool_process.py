"""Starting a pool's process: as a new interpreter, or from the command line as a fork that was made in good time.

Either way it leads a process group of its own, and its standard input is a pipe that only the launcher holds open.
"""

import atexit
import os
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import NoReturn

# Each worker is one thread, and threads started before a fork would be lost in it.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# From torch 2.14, some ordinary CUDA operators are otherwise built at their first call, which needs a C compiler.
PREBUILT_KERNELS = {"TORCH_DISABLE_NATIVE_JIT": "1"}
SHARED_MODULES = ("pandas", "uqjobs.launch.local.messages", "uqjobs.planning.schedule")  # both processes need them


class PoolProcess:
    """A pool that waits for its request on `connection`."""

    def __init__(self, *, forked: bool = False) -> None:
        (self.connection, theirs), (watched, self._held_open) = Pipe(), os.pipe()
        self.status: int | None = None  # once it has ended; negative for a signal
        self._spawned = None
        if not forked:
            self._spawned = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "uqjobs.launch.local.pool_main", str(theirs.fileno())],
                stdin=watched,
                pass_fds=[theirs.fileno()],
                env=os.environ | ONE_THREAD | PREBUILT_KERNELS | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                start_new_session=True,
            )
        self.pid = self._spawned.pid if self._spawned else os.fork()
        if not self.pid:
            self._become_the_pool(theirs, watched)
        theirs.close()
        os.close(watched)

    def has_ended(self, *, wait: bool = False) -> bool:
        if self._spawned:
            self.status = self._spawned.wait() if wait else self._spawned.poll()
        elif self.status is None:
            pid, status = os.waitpid(self.pid, 0 if wait else os.WNOHANG)
            self.status = os.waitstatus_to_exitcode(status) if pid else None
        return self.status is not None

    def ask_to_stop(self) -> None:
        if not self.has_ended():
            os.kill(self.pid, signal.SIGTERM)

    def end(self) -> int:
        """Kill whatever is left of it and of its children, and return its status."""
        if not self.has_ended():
            os.kill(self.pid, signal.SIGKILL)  # a fork may not have its own group yet
        with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of an ended group
            os.killpg(self.pid, signal.SIGKILL)
        self.has_ended(wait=True)
        self.connection.close()
        os.close(self._held_open)
        assert self.status is not None
        return self.status

    def _become_the_pool(self, launcher: Connection, watched: int) -> NoReturn:
        try:
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self.connection.close()
            os.close(self._held_open)
            os.dup2(watched, 0)
            os.environ.update(ONE_THREAD | PREBUILT_KERNELS)
            # Workers end without flushing, and the user's code may print.
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
            import_module("uqjobs.launch.local.pool_main").main(launcher)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)


_forked: list[PoolProcess] = []


def fork_pool_early() -> None:
    """Import what a launcher and its pool both need, and fork, which spares the pool a quarter of its start-up.

    That is safe only in a process that has no other thread yet, and has run none of the user's code.
    """
    if sys.platform == "linux" and "numpy" not in sys.modules and threading.active_count() == 1:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # it is read as numpy loads
        for name in SHARED_MODULES:
            import_module(name)
        _forked.append(PoolProcess(forked=True))
        atexit.register(lambda: _forked and _forked.pop().end())


def start_pool() -> PoolProcess:
    return _forked.pop() if _forked else PoolProcess()
