"""Python imports this at start-up when its folder is on PYTHONPATH, which is how a pool gets the pretend device."""

import os
import sys

# The launcher needs no torch, and should not pay for it.
if {"uqjobs.launch.local.pool_main", "--multiprocessing-fork"} & set(sys.orig_argv) and "PRETEND_GPU" in os.environ:
    from tests.pretend_gpu.device import install

    install()
