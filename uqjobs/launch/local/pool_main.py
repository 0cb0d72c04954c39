"""The start of a pool process: `python -m uqjobs.launch.local.pool_main DESCRIPTOR`.

It is a fresh interpreter, so forking is safe whatever the launcher has loaded, and the user's script is not run again.
It leads a process group of its own, and its standard input is a pipe that only the launcher holds open.
"""

import gc
import os
import signal
import sys
from multiprocessing.connection import Connection


def main() -> None:
    watchdog = _start_watchdog()
    gc.disable()  # importing torch makes many objects and no garbage
    launcher = Connection(int(sys.argv[1]))
    request = launcher.recv()

    try:
        from uqjobs.launch.local.pool import serve

        gc.freeze()  # or each worker's collector would touch, and so copy, all that it inherited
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
    main()
