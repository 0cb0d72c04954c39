"""The time and memory of a whole command."""

import subprocess
import sys
from typing import NamedTuple

UQJOBS = [sys.executable, "-m", "uqjobs"]
# From a small process, since a child's peak memory starts at its parent's. It counts the workers and the compiler.
MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
if status := subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode:
    sys.exit(f"Its status was {status}.")
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    gigabytes: float  # the largest process's peak

    def __str__(self):
        return f"{self.wall:8.2f} s {self.cpu:8.2f} CPU s {self.gigabytes:6.2f} GB"


def cost_of(*command, env=None):
    measuring = [sys.executable, "-c", MEASURE, *map(str, command)]
    measured = subprocess.run(measuring, capture_output=True, text=True, env=env)
    if measured.returncode:
        raise ChildProcessError(measured.stderr.strip()[-600:])
    wall, cpu, kilobytes = map(float, measured.stdout.split())
    return Cost(wall, cpu, kilobytes / 2**20)


def empty_caches(root):
    """The environment in which the compilers keep everything under `root`, so that a new one is a cold start."""
    (root / "tmp").mkdir(parents=True)
    names = {"TMPDIR": "tmp", "TORCHINDUCTOR_CACHE_DIR": "tmp/inductor"}
    return {variable: str(root / name) for variable, name in names.items()}
