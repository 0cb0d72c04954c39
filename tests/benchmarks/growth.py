"""Time and memory of each method and command at a usual size and at ten times that, on one core."""

import argparse
import os
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from tests.benchmarks.cases import Shape, write_table
from tests.benchmarks.processes import UQJOBS, cost_of, empty_caches
from tests.benchmarks.sides import set_environment

ROWS = 2000
METHODS = {
    **{name: {} for name in ("linear", "gp", "forest", "boosting", "laplace", "swag", "sghmc")},
    **{head: {"method": "dropout", "head": head} for head in ("crps", "mixture", "quantile")},
}
LOADING = "import sys, uqjobs; uqjobs.load_model(sys.argv[1]).predict(uqjobs.load_split(sys.argv[1]).train)"
METRIC = "def miss(points):\n    return (points['y'] - points['mean']).abs().mean()\n"


def table(rows):
    if not (path := Path(f"{rows}.csv")).exists():
        write_table(Shape((10, 1), rows * 9 // 11, 1), path)
    return str(path)


def run(name, methods, rows=ROWS, data=None, **others):
    data = {"kind": "table", "path": table(rows), "target": "y", "splits": 1} | (data or {})
    sweep = {"name": name, "seeds": 1, "save_models": True, "data": data, "methods": methods} | others
    Path(f"{name}.yaml").write_text(yaml.safe_dump(sweep))
    return *UQJOBS, "run", f"{name}.yaml", "--no-report"


def methods(factor):
    for name, settings in METHODS.items():
        yield f"`{name}`, rows", run(name, {name: settings}, ROWS * factor)
        yield (
            f"`predict` with `{name}`, rows",
            (*UQJOBS, "predict", f"results/{name}", table(ROWS * factor), "--out", "p.parquet"),
        )


def commands(factor):
    rows, short = ROWS * factor, {"train": {"steps": 100}}
    yield "`run TABLE`, rows", (*UQJOBS, "run", table(rows), "--target", "y", "data.splits=1")
    cost_of(*run("again", ["dropout"], rows, **short))
    yield "Scoring again, rows", run("again", {"dropout": {"passes": 60}}, rows, **short)
    yield "`load_model` and `load_split`, rows", (sys.executable, "-c", LOADING, "results/again")
    cost_of(*run("passes", ["dropout"], **short))
    yield "Scoring again, passes", run("passes", {"dropout": {"passes": 100 * factor}}, **short)


def experiments(factor):
    Path("own.py").write_text(METRIC)
    values, short = range(1, 3 * factor + 1), {"train": {"steps": 100}}
    sweeps = {
        "compare": run("compare", {"dropout": {"p": {"compare": [each / 100 for each in values]}}}, **short),
        "train_size": run(
            "train_size", ["single"], data={"train_size": {"compare": [500 + 30 * each for each in values]}}, **short
        ),
        "tests": run("tests", ["single"], data={"tests": {"noise": [each / 10 for each in values]}}, **short),
    }
    for name, command in sweeps.items():
        yield f"`{name}`, values", command
        yield f"`report` of `{name}`, values", (*UQJOBS, "report", f"results/{name}", "--metric", "own.py:miss")


def costs(part, factor):
    with TemporaryDirectory() as root, chdir(root):
        environment = os.environ | empty_caches(Path(root))
        return {label: cost_of(*command, env=environment) for label, command in part(factor)}


def main():
    parts = {part.__name__: part for part in (methods, commands, experiments)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="|".join(parts))
    names = parser.parse_args().parts
    set_environment("cpu")
    for name in names:
        usual, large = (costs(parts[name], factor) for factor in (1, 10))
        for label, cost in usual.items():
            growth = large[label].cpu / cost.cpu, large[label].gigabytes / cost.gigabytes
            print(
                f"{label:<40}{cost}{large[label]}  {growth[0]:4.1f}× the time, {growth[1]:4.1f}× the memory", flush=True
            )


if __name__ == "__main__":
    main()
