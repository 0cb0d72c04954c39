"""Steady-state training speed on one core or one GPU, side by side: a plain loop, hand-written vmap, and uqjobs."""

import argparse
import random
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch

from tests.benchmarks.baselines import Work, plain_loop, vmapped_loop
from tests.training.harness import FIVE, prepare
from uqjobs.stacking.devices import PATHS
from uqjobs.stacking.rewrites import CPU_PRODUCTS
from uqjobs.training.inputs import PackInputs
from uqjobs.training.loop import evaluated_rows, train
from uqjobs.training.packs import small_tensor_arithmetic, starting_state
from uqjobs.training.programs import Options

REPEATS = 3  # each side's best counts
# Steady state is what a long sweep reaches, so the path is the one planned for this many seeds and epochs.
LONG_SWEEP_SEEDS, LONG_SWEEP_EPOCHS = 10_000, 2000
GPU_RUNS = 4096
AS_THE_BASELINES = {name: {} if name == "evidential" else {"head": "constant"} for name in FIVE}  # with their losses


@dataclass(frozen=True)
class Shape:
    layers: tuple
    batch: int
    steps_per_epoch: int
    epochs: int
    evaluations: int

    def __str__(self):
        return f"{'-'.join(map(str, self.layers))}, {self.batch}"


# Evaluations come every ten epochs, as by default; the tutorial's full-batch recipe has one every fifty.
SHAPES = [
    Shape((2, 2, 1), 256, 1, 200, 4),
    Shape((8, 50, 1), 32, 26, 10, 1),
    Shape((8, 64, 64, 1), 128, 16, 10, 1),
    Shape((9, 256, 256, 1), 256, 8, 10, 1),
]


def random_shape(rng):
    hidden = [round(2 ** rng.uniform(2, 7.5)) for _ in range(rng.randint(1, 3))]
    return Shape((round(2 ** rng.uniform(0, 6)), *hidden, 1), round(2 ** rng.uniform(3, 8)), rng.randint(5, 30), 10, 1)


def seconds(function, device):
    began = time.perf_counter()
    function()
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began


def ours(shape, method, root, device):
    """A function that trains a full pack, the pack's inputs, and the same work for the baselines."""
    rows = shape.batch * shape.steps_per_epoch
    held_out, rng = max(rows // 9, 2), np.random.default_rng(0)
    x = rng.normal(size=(rows + 2 * held_out, shape.layers[0]))
    pd.DataFrame(x).add_prefix("x").assign(y=np.sin(x).sum(1) + rng.normal(size=len(x))).to_parquet(root / "t.parquet")
    data = {"kind": "table", "path": str(root / "t.parquet"), "target": "y", "splits": 1}
    sweep = {
        "name": "bench",
        "seeds": LONG_SWEEP_SEEDS,
        "data": data | {"test": held_out / len(x), "validation": held_out / (rows + held_out)},
        "model": {"hidden": shape.layers[1:-1]},
        "train": {"batch_size": shape.batch, "early_evaluations": 0},
        "methods": {method: AS_THE_BASELINES[method]},
    }
    compiled = prepare(sweep, root, f"train.epochs={LONG_SWEEP_EPOCHS}", device=device)[1][0].compiled
    folder, (group,) = prepare(
        sweep, root, f"train.epochs={shape.epochs}", f"train.evaluations={shape.evaluations}", device=device
    )
    options = Options(device, PATHS[device][0 if compiled else 1])
    width = PackInputs(folder, group.runs[:1], options).programs.plan.width
    small = device == "cuda" and width >= GPU_RUNS // 4
    inputs = PackInputs(folder, group.runs[: max(width, GPU_RUNS if small else 2)], options)
    assert inputs.sizes.train == rows

    def run():
        state = starting_state(inputs)
        assert train(inputs, state, lambda: False)
        assert state.best_score.isfinite().all()

    table = inputs.rows.table[0]
    parts = table[:rows], table[evaluated_rows(inputs)[0]]
    tensors = [half.contiguous() for part in parts for half in (part[:, :-1], part[:, -1:])]
    return run, inputs, Work(method, shape.layers, shape.batch, shape.epochs, shape.evaluations, *tensors)


def best_pack_size(work, device):
    """Doubles the pack until two doublings have gained under 3% on what came before."""
    short = replace(work, epochs=max(1, 10 // work.steps_per_epoch), evaluations=1)
    short = replace(short, x_evaluated=work.x_evaluated[:2], y_evaluated=work.y_evaluated[:2])
    costs = []
    while len(costs) < 3 or min(costs[-2:]) < 0.97 * min(costs[:-2]):
        try:
            loop = vmapped_loop(short, 2 ** len(costs))
            costs.append(min(seconds(loop, device) for _ in range(2)) / 2 ** len(costs))
        except torch.OutOfMemoryError:
            break
    return 2 ** int(np.argmin(costs))


def matmul_rate(device):
    """Multiplications a second in float32, by the faster of torch's libraries."""
    size = 8192 if device == "cuda" else 1024
    matrix = torch.randn(size, size, device=device)
    onednn = device == "cpu" and torch.backends.mkldnn.is_available()
    products = [torch.mm, CPU_PRODUCTS[torch.ops.aten.mm.default]] if onednn else [torch.mm]
    return size**3 / min(seconds(partial(product, matrix, matrix), device) for product in products for _ in range(20))


def compare(shape, method, device, peak):
    with TemporaryDirectory() as root:
        run, inputs, work = ours(shape, method, Path(root), device)
        run()  # traces and compiles
    pack = best_pack_size(work, device)
    sides = {
        "plain": (plain_loop(work), 1),
        "vmap": (vmapped_loop(work, pack), pack),
        "uqjobs": (run, len(inputs.runs)),
    }
    # In turns, so that a busy moment of the machine does not fall on one side.
    rounds = [{name: seconds(loop, device) / runs for name, (loop, runs) in sides.items()} for _ in range(REPEATS)]
    step = pd.DataFrame(rounds).min() / (shape.epochs * shape.steps_per_epoch * work.networks)
    products = [inputs * outputs for inputs, outputs in pairwise(shape.layers)]
    needed = shape.batch * (3 * sum(products) - products[0])  # the inputs need no gradient
    return {
        "shape": str(shape),
        "method": method,
        "path": inputs.programs.plan.path,
        **{f"{name} µs": 1e6 * value for name, value in step.items()},
        "vmap pack": pack,
        "× plain": step["plain"] / step["uqjobs"],
        "× vmap": step["vmap"] / step["uqjobs"],
        "% of matmul rate": 100 * needed / step["uqjobs"] / peak,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--fixed", type=int, default=len(SHAPES), help="how many of the fixed shapes to time")
    parser.add_argument("--random", type=int, default=3, help="how many shapes to draw at random")
    parser.add_argument("--seed", type=int, default=random.randrange(10_000), help="of the drawn shapes")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    rng, rows = random.Random(arguments.seed), []
    peak = matmul_rate(arguments.device)
    print(f"Matrix multiply: {2 * peak / 1e9:.0f} GFLOP/s. Shapes drawn with --seed {arguments.seed}.")
    with small_tensor_arithmetic():  # the baselines get these settings too
        for shape in [*SHAPES[: arguments.fixed], *(random_shape(rng) for _ in range(arguments.random))]:
            rows += [compare(shape, method, arguments.device, peak) for method in FIVE]
            print(pd.DataFrame(rows[-len(FIVE) :]).round(2).to_string(index=False), flush=True)
    means = pd.DataFrame(rows).drop(columns=["method", "path", "vmap pack"]).groupby("shape", sort=False)
    print("Geometric means over methods; times are for one step of one network.")
    print(means.agg(geometric_mean).round(2).to_string())


if __name__ == "__main__":
    main()
