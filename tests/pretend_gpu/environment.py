"""The environment variables under which a command's processes see pretend GPUs."""

import json
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PRETEND_ONLY = pytest.mark.skipif("PRETEND_GPU" not in os.environ, reason="it needs the pretend GPU")

# Autograd asks these two in C++. torch's stand-in for a device guard, which the device uses, counts eight devices.
RUNTIME = """
#include <stdlib.h>
signed char _ZN3c104cuda12device_countEv(void) { return getenv("PRETEND_GPU_STARTED") ? 8 : 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *flags = 0; *active = 1; return 0; }
"""


def pretending(**options):
    """`options` are the fields of `device.Options`."""
    return {
        "PRETEND_GPU": json.dumps(options),
        "PYTHONPATH": os.pathsep.join(map(str, (HERE, HERE.parents[1]))),
        "LD_PRELOAD": library(RUNTIME),
    }


@cache
def library(source):
    path = Path(tempfile.mkdtemp(prefix="pretend-gpu-"), "libcuda.so.1")
    command = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return str(path)
