"""Whole commands, from start-up to the last file, beside a JAX script that does the same work with its compiling.

Both read a CSV file, train for 200 epochs, predict the test rows and write scores. The script's best tuning is found
first, and not charged to it. `cold` has empty caches; `warm` and `jax cached` repeat a command in a new results folder.
"""

import argparse
import os
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import yaml

from tests.benchmarks.cases import EPOCHS, FIXED_SHAPES, TABULAR_SHAPE, Case, write_table
from tests.benchmarks.processes import UQJOBS, cost_of, empty_caches
from tests.benchmarks.sides import PRECISION, set_environment
from tests.benchmarks.steady import UNLEARNT, add_case_options, drawn_shapes, measure, print_ratios
from uqjobs import load_runs


def run_uqjobs(case, table, out, caches):
    """The cost, and the runs' mean test NLL in standard units."""
    sweep = out.with_suffix(".yaml")
    sweep.write_text(yaml.safe_dump(case.sweep(table)))
    cost = cost_of(*UQJOBS, "run", sweep, "--no-report", "--device", case.device, "--out", out, env=os.environ | caches)
    runs = load_runs(out)
    assert len(runs) == case.runs
    return cost, runs["nll"].mean() - np.log(pd.read_csv(table, usecols=["y"])["y"].std()), *set(runs["path"])


def run_jax(case, table, out, tuning, cache=None):
    script = sys.executable, "-m", "tests.benchmarks.jax_peer"
    caching = {"JAX_COMPILATION_CACHE_DIR": str(cache), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    arguments = table, out, case.shape, case.method, case.runs, case.epochs, *tuning.split()
    cost = cost_of(*script, *arguments, env=os.environ | (caching if cache else {}))
    scores = pd.read_csv(out)
    assert len(scores) == case.runs
    return cost, scores["nll"].mean(), tuning


def compare(case, tuning, root, given):
    """Prints each command as it ends, and returns the best wall time of each side."""
    table, best = write_table(case.shape, root / "table.csv"), {}
    for number in range(given.rounds):
        here = root / str(number)
        caches = empty_caches(here)
        commands = [
            ("cold", run_uqjobs, caches),
            ("jax", run_jax, tuning, here / "jax-cache" if given.cached_jax else None),
            ("warm", run_uqjobs, caches),
            *[("jax cached", run_jax, tuning, here / "jax-cache")] * given.cached_jax,
        ]
        for name, run, *arguments in commands:
            try:
                cost, nll, *how = run(case, table, here / f"{name}.out", *arguments)
            except ChildProcessError as error:
                print(f"  {name:<10} FAILED: {error}", flush=True)
                continue
            remark = "" if nll < UNLEARNT else " DID NOT LEARN"
            print(f"  {name:<10}{cost}  NLL {nll:5.2f}{remark}  {', '.join(how)}", flush=True)
            best[name] = min(cost.wall, best.get(name, np.inf))
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_options(parser, [*FIXED_SHAPES[1:3], TABULAR_SHAPE], 1, [1, 10, 100, 1000])
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="a multiple of ten")
    parser.add_argument("--rounds", type=int, default=1, help="each side's best counts")
    parser.add_argument("--most", type=float, default=60, help="skip a case that JAX would train for more seconds")
    parser.add_argument("--cached-jax", action="store_true", help="also time JAX with its own cache of compiled code")
    given = parser.parse_args()
    set_environment(given.device)
    print(PRECISION, f"A test NLL of {UNLEARNT:.2f} ignores the features.", flush=True)
    each_case = product([*given.shapes, *drawn_shapes(given)], given.methods, given.runs)
    rows = {}
    for short, timings, _, failures in measure(
        [Case.short(*each, given.device) for each in each_case], ["jax"], rounds=1
    ):
        case = Case(short.shape, short.method, short.runs, given.epochs, given.device)
        title = f"{case.shape} {case.method}, {case.runs:,} runs"
        if failures:
            print(f"{title}: JAX FAILED: {failures['jax']}", flush=True)
        elif (seconds := timings["jax"].seconds * case.epochs / short.epochs) > given.most:
            print(f"{title}: skipped, since JAX would train for {seconds:.0f} s", flush=True)
        else:
            print(title, flush=True)
            with TemporaryDirectory() as root:
                rows[title] = case.runs, compare(case, timings["jax"].label, Path(root), given)
    for sizes in [*([runs] for runs in given.runs), *[given.runs] * (len(given.runs) > 1)]:
        print(f"With {', '.join(map(str, sizes))} runs, uqjobs's speed in wall time as a geometric mean:")
        for ours, peer in (("warm", "jax"), ("cold", "jax"), ("warm", "jax cached")):
            chosen = {
                title: best for title, (runs, best) in rows.items() if runs in sizes and {ours, peer} <= set(best)
            }
            print_ratios(
                f"{ours} cache against {peer}", {title: best[peer] / best[ours] for title, best in chosen.items()}
            )


if __name__ == "__main__":
    main()
