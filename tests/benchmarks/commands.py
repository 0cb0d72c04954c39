"""Whole commands, from start-up to the last file, beside a plain loop over the same runs."""

import argparse
import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import yaml

from tests.benchmarks.baselines import Work, notebook_seed, plain_loop, vmapped_loop
from tests.benchmarks.steady import AS_THE_BASELINES, best_pack_size, seconds
from tests.training.harness import FIVE
from uqjobs.training.packs import small_tensor_arithmetic

UQJOBS = [sys.executable, "-m", "uqjobs"]
# From a small process, since a child's peak memory starts at its parent's. It counts the workers and the compiler.
MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class Cost(NamedTuple):
    wall: float
    cpu: float


def timed(label, *command):
    measured = subprocess.run([sys.executable, "-c", MEASURE, *command], stdout=subprocess.PIPE, check=True)
    wall, cpu, kilobytes = map(float, measured.stdout.split())
    print(f"{label:<58}{wall:8.2f} s {cpu:8.2f} CPU s {kilobytes / 2**20:6.2f} GB", flush=True)
    return Cost(wall, cpu)


def table_sweep(rows, features, data=None, **sweep):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, features)).round(4)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=np.sin(x).sum(1) + rng.normal(size=rows))
    frame.to_csv(f"{rows}.csv", index=False)
    data = {"kind": "table", "path": f"{rows}.csv", "target": "y"} | (data or {})
    Path(f"{rows}.yaml").write_text(yaml.safe_dump({"data": data, "methods": AS_THE_BASELINES} | sweep))
    return f"{rows}.yaml"


def notebook():
    notebook_seed(0)
    sampled = range(1, 11)
    plain = 1000 / len(sampled) * seconds(lambda: [notebook_seed(seed) for seed in sampled], "cpu")
    print(f"The plain loop over 1,000 seeds, from {len(sampled)} of them: {plain:.0f} s")
    for cache in ("cold", "warm"):
        command = "run", "notebook", "seeds=1000", "--no-report", "--out", f"notebook-{cache}"
        cost = timed(f"run notebook seeds=1000, {cache} cache", *UQJOBS, *command)
        print(f"  {plain / cost.cpu:.1f} × the plain loop")


def default_sweep():
    """A table of concrete's size, with default training: 832 training rows, 26 steps an epoch."""
    seeds, splits = 16, 20
    sweep = table_sweep(1027, 8, {"splits": splits}, seeds=seeds)
    plain = stacked = 0
    for method in FIVE:  # a tenth of the epochs; the baselines are charged nothing for starting, scoring or writing
        x, y = torch.randn(832, 8), torch.randn(832, 1)
        work = Work(method, (8, 50, 1), 32, 20, 2, x, y, x[:128], y[:128])
        pack = best_pack_size(work, "cpu")
        plain += 10 * seeds * splits * seconds(plain_loop(work), "cpu")
        stacked += 10 * seeds * splits * seconds(vmapped_loop(work, pack), "cpu") / pack
    print(f"Training 1,600 runs of 8-50-1, scaled from samples: plain loop {plain:.0f} s, vmap {stacked:.0f} s")
    costs = []
    for cache, workers in (("cold", 1), ("warm", 1), ("warm", 2)):
        command = "run", sweep, "--no-report", "--workers", str(workers), "--out", f"default-{len(costs)}"
        costs.append(timed(f"run 1,600 runs of 8-50-1, {cache} cache, --workers {workers}", *UQJOBS, *command))
        print(f"  {plain / costs[-1].cpu:.1f} × the plain loop, {stacked / costs[-1].cpu:.1f} × vmap")
    print(f"  Two workers: {costs[1].wall / costs[2].wall:.2f} × one")


def waits():
    timed("--help", *UQJOBS, "--help")
    timed("run cubic (the demo)", *UQJOBS, "run", "cubic")
    timed("uqjobs.run('cubic')", sys.executable, "-c", "import uqjobs; uqjobs.run('cubic', out='from-python')")
    for runs in (10_000, 100_000):
        sweep = "run", "cubic", f"seeds={runs // 5}", "train.epochs=2", "data.n_test=50", "methods.dropout.passes=50"
        out = f"many-{runs}"
        timed(f"run {runs:,} short runs", *UQJOBS, *sweep, "--out", out, "--no-report")
        timed(f"--dry-run, {runs:,} runs done", *UQJOBS, *sweep, "--out", out, "--dry-run")
        timed(f"--dry-run, {runs:,} runs to do", *UQJOBS, *sweep, "--out", "nowhere", "--dry-run")
        timed(f"status, {runs:,} runs", *UQJOBS, "status", out)
        timed(f"report, {runs:,} runs", *UQJOBS, "report", out)
        timed(f"uqjobs.load_runs, {runs:,} runs", sys.executable, "-c", f"import uqjobs; uqjobs.load_runs('{out}')")
    for rows in (100_000, 1_000_000):
        sweep = table_sweep(rows, 20, {"splits": 1}, train={"epochs": 2, "batch_size": 256}, save_models=True)
        timed(f"run five methods on {rows:,} rows of CSV", *UQJOBS, "run", sweep, "--out", f"rows-{rows}")
        command = "predict", f"rows-{rows}", f"{rows}.csv", "--method", "dropout", "--out", f"{rows}.parquet"
        timed(f"predict {rows:,} rows, 50 passes", *UQJOBS, *command)


def main():
    parts = {part.__name__: part for part in (notebook, default_sweep, waits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="|".join(parts))
    torch.set_num_threads(1)
    for name in parser.parse_args().parts:
        with TemporaryDirectory() as root, chdir(root), small_tensor_arithmetic():  # the baselines get it too
            os.environ["TMPDIR"] = root  # the compiler keeps its caches there, so each part starts cold
            os.environ.pop("TORCHINDUCTOR_CACHE_DIR", None)
            parts[name]()


if __name__ == "__main__":
    main()
