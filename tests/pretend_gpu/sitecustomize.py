"""Python imports this at start-up when its folder is on PYTHONPATH, which is how a pool gets the pretend device."""

import os
import sys


def install():
    from tests.pretend_gpu.device import install

    install()


def install_in_forked_pool():
    if "uqjobs.launch.local.pool_process" in sys.modules and "torch" not in sys.modules:
        install()


# The launcher needs no torch, and should not pay for it.
if "PRETEND_GPU" in os.environ:
    if {"uqjobs.launch.local.pool_main", "--multiprocessing-fork"} & set(sys.orig_argv):
        install()
    else:
        os.register_at_fork(after_in_child=install_in_forked_pool)
