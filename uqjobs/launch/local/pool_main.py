"""The start of a pool process: `python -m uqjobs.launch.local.pool_main DESCRIPTOR`, or a fork that calls `main`.

It has none of the launcher's threads or user's code, so it can fork safely, and the user's script is not run again.
"""

import gc
import os
import signal
import sys
from importlib import import_module
from multiprocessing.connection import Connection

from uqjobs.launch.local.probly_layers import import_probly_layers

ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000  # imports, tracing and compiling make many objects that live long


def main(launcher: Connection) -> None:
    watchdog = _start_watchdog()
    gc.disable()  # importing torch makes many objects and no garbage
    try:
        request = launcher.recv()
    except EOFError:  # the launcher has died
        return

    try:
        # Once for all workers. The user's code may want any part of probly.
        if any(setting.code and not setting.is_estimator for setting in request.sweep.settings):
            import_module("probly.method")
        import_probly_layers()
        from uqjobs.launch.local.pool import serve

        gc.freeze()  # or each worker's collector would touch, and so copy, all that it inherited
        gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
        gc.enable()
        serve(launcher, request)
    except Exception as error:  # such as a torch that cannot load on this node
        from uqjobs.launch.local.messages import Failed

        launcher.send(Failed.by(error, request.run_ids))
    os.kill(watchdog, signal.SIGKILL)
    os.waitpid(watchdog, 0)
    os._exit(0)  # unloading torch takes most of a second


def _start_watchdog() -> int:
    """Fork a process that ends the whole group, compilers included, when the launcher is gone."""
    if pid := os.fork():
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a user's stray `input()` must fail, not hang
        return pid
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)
    raise AssertionError("unreachable")


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
