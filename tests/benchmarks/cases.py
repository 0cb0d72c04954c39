"""What the benchmarks train: shapes, their data, and the settings that every side shares. No torch and no JAX.

A shape is written `8-50-1:32x26`: the layers' widths, the batch, and the steps in an epoch. One step is a full batch.
`tabular:8-96-96-1:256x8` is the tabular network, with its own heads and training.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

METHODS = ["dropout", "dropconnect", "ensemble", "bayesian", "evidential"]
RANDOM_METHODS = ("dropout", "dropconnect", "bayesian")

# uqjobs's defaults. Its side is given none of them, and a test checks that they still agree.
MEMBERS, RATE, PASSES, BETA, MIN_STD, POSTERIOR_STD, LAM = 5, 0.02, 50, 0.5, 1e-3, 0.01, 0.01
EPOCHS, EPOCHS_PER_EVALUATION, EVALUATION_PASSES, CURVE_ROWS = 200, 10, 4, 32
COMPONENTS, FREQUENCIES, FREQUENCY_SCALE, NUMBER_EMBEDDING = 3, 8, 0.35, 3
TABULAR_MEMBERS, TABULAR_POSTERIOR_STD, WEIGHT_DECAY = 10, 0.003, 0.35
WARMUP, AVERAGED = 0.04, 0.03  # the tabular network's, as shares of the steps; both sides are given these

# A timing aims at so many steps, within so much work for one network: about a second of a core.
TIMED_STEPS, TIMED_WORK = 400, 3e10
NARROW = 8  # inputs or outputs of a layer
BLOCK_FLOATS = {"cpu": 2**22, "cuda": 2**27}  # the most that a peer's block keeps live


@dataclass(frozen=True)
class Shape:
    layers: tuple  # inputs, hidden units, and 1 for the target
    batch: int
    steps_per_epoch: int
    tabular: bool = False

    @classmethod
    def parse(cls, text):
        if not (match := re.fullmatch(r"(tabular:)?(\d+(?:-\d+)+-1):(\d+)x(\d+)", text)):
            raise ValueError(f"A shape is like 8-50-1:32x26, not '{text}'.")
        return cls(tuple(map(int, match[2].split("-"))), int(match[3]), int(match[4]), bool(match[1]))

    def __str__(self):
        return f"{'tabular:' * self.tabular}{'-'.join(map(str, self.layers))}:{self.batch}x{self.steps_per_epoch}"

    @property
    def rows(self):
        return self.batch * self.steps_per_epoch

    @property
    def held_out(self):
        """The number of validation rows, and of test rows."""
        return max(self.rows // 9, 16)

    @property
    def widths(self):
        """Of the dense layers, which in the tabular network start after the embedding."""
        return self.layers[0] * (1 + NUMBER_EMBEDDING * self.tabular), *self.layers[1:]

    @property
    def weights(self):
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.widths))

    @property
    def work(self):
        """Of one step, in multiplications. A weight's update and noise take about as long as a hundred."""
        return self.weights * (3 * self.batch + 100)

    @property
    def lr(self):
        """The default, or less where a layer is so wide that it would not learn at that."""
        return 1e-2 if self.tabular else min(1e-2, 0.64 / max(self.layers))


FIXED_SHAPES = [*map(Shape.parse, ["2-2-1:256x1", "8-50-1:32x26", "8-64-64-1:128x16", "9-256-256-1:256x8"])]
TABULAR_SHAPE = Shape.parse("tabular:8-96-96-1:256x5")  # its default, on a table of some 1,500 rows


def draw_shape(rng):
    """1 to 2,000 features, one to three layers of 4 to 1,024 units, and batches from 8 rows to the whole table."""

    def between(least, most):
        return round(math.exp(rng.uniform(math.log(least), math.log(most))))

    layers = between(1, 2000), *(between(4, 1024) for _ in range(rng.randint(1, 3))), 1
    if rng.random() < 0.2:
        return Shape(layers, between(100, 2000), 1)
    batch = between(8, 512)
    affordable = int(TIMED_WORK / EPOCHS_PER_EVALUATION / Shape(layers, batch, 1).work)
    return Shape(layers, batch, max(2, math.ceil(100 / batch), min(rng.randint(4, 30), affordable)))


@dataclass(frozen=True)
class Case:
    shape: Shape
    method: str
    runs: int
    epochs: int  # a multiple of EPOCHS_PER_EVALUATION
    device: str = "cpu"

    @classmethod
    def short(cls, shape, method, runs, device):
        """With just enough epochs to time a step."""
        steps = min(TIMED_STEPS, TIMED_WORK / shape.work)
        evaluations = max(1, round(steps / (EPOCHS_PER_EVALUATION * shape.steps_per_epoch)))
        return cls(shape, method, runs, min(evaluations * EPOCHS_PER_EVALUATION, EPOCHS), device)

    @property
    def members(self):
        return (TABULAR_MEMBERS if self.shape.tabular else MEMBERS) if self.method == "ensemble" else 1

    @property
    def posterior_std(self):
        return TABULAR_POSTERIOR_STD if self.shape.tabular else POSTERIOR_STD

    @property
    def weight_decay(self):
        return WEIGHT_DECAY if self.shape.tabular and self.method != "bayesian" else 0.0

    @property
    def head(self):
        if self.method == "evidential":
            return "evidential"
        return ("student_t" if self.method == "bayesian" else "crps") if self.shape.tabular else "gaussian"

    @property
    def outputs(self):
        return {"gaussian": 2, "student_t": 3, "evidential": 4, "crps": 3 * COMPONENTS}[self.head]

    @property
    def wide_layers(self):
        """The number, inputs and outputs of each layer whose products are not narrow."""
        layers = enumerate(pairwise((*self.shape.widths[:-1], self.outputs)))
        return [(number, *sizes) for number, sizes in layers if min(sizes) > NARROW]

    @property
    def warmup_steps(self):
        return math.ceil(WARMUP * self.steps) if self.shape.tabular else 0

    @property
    def ema_decay(self):
        return 1 - 1 / max(AVERAGED * self.steps, 2) if self.shape.tabular else None

    @property
    def evaluations(self):
        return self.epochs // EPOCHS_PER_EVALUATION

    @property
    def evaluation_passes(self):
        return EVALUATION_PASSES if self.method in RANDOM_METHODS else 1

    @property
    def steps(self):
        return self.epochs * self.shape.steps_per_epoch

    def block_sizes(self, networks=(1, 4, 16, 64, 256)):
        """The numbers of runs worth trying as a peer's block: on a GPU the most that fit, else about so many networks.

        Each divides the case's runs about evenly, so that no peer pays for much padding.
        """
        shape = self.shape
        floats = shape.batch * (2 * sum(shape.layers[1:]) + shape.layers[0]) + 4 * shape.weights
        floats += 2 * shape.batch * shape.layers[0] * FREQUENCIES * shape.tabular
        fit = BLOCK_FLOATS[self.device] // floats
        wanted = [fit] if self.device == "cuda" else [min(count, fit) for count in networks]
        blocks = (math.ceil(self.runs / max(count // self.members, 1)) for count in wanted)
        return sorted({math.ceil(self.runs / count) for count in blocks})

    def sweep(self, table):
        """The same work for uqjobs, on the file `table`."""
        rows, held_out = self.shape.rows, self.shape.held_out
        shares = {"test": held_out / (rows + 2 * held_out), "validation": held_out / (rows + held_out)}
        schedule = {"epochs": self.epochs, "evaluations": self.evaluations, "early_evaluations": 0}
        if self.shape.tabular:
            schedule |= {"warmup_steps": self.warmup_steps, "ema_decay": self.ema_decay}
        return {
            "name": "bench",
            "seeds": self.runs,
            "data": {"kind": "table", "path": str(table), "target": "y", "splits": 1, **shares},
            "model": {"kind": "tabular" if self.shape.tabular else "mlp", "hidden": list(self.shape.layers[1:-1])},
            "train": {"batch_size": self.shape.batch, "lr": self.shape.lr, **schedule},
            "methods": [self.method],
        }


class Trainer(NamedTuple):
    """One way to train `runs` runs of a case, compiled and ready. A case with more runs would call it again."""

    label: str
    runs: int
    train: Callable[[], float]  # from the initial weights to the runs' mean best validation NLL, in standard units


def make_table(shape):
    """Features that mix a few causes, so that even 2,000 can be learnt from few rows, and the target last."""
    rng, features, rows = np.random.default_rng(0), shape.layers[0], shape.rows + 2 * shape.held_out
    causes = rng.uniform(-2, 2, (rows, min(features, 3)))
    mixing = np.linalg.qr(rng.normal(size=(features, causes.shape[1])))[0].T * math.sqrt(features)
    x = causes @ mixing + 0.1 * rng.normal(size=(rows, features))
    return np.column_stack([x, np.sin(causes).sum(1) + 0.2 * rng.normal(size=rows)]).round(4)


def write_table(shape, path):
    header = ",".join([*(f"x{index}" for index in range(shape.layers[0])), "y"])
    np.savetxt(path, make_table(shape), "%.4f", ",", header=header, comments="")
    return path


def split(table, shape):
    """Standardised `(x, y)` for training, for evaluations (validation rows, then some training rows) and for tests."""
    train = table[: shape.rows]
    table = ((table - train.mean(0)) / train.std(0)).astype(np.float32)
    train, validation, test = np.split(table, [shape.rows, shape.rows + shape.held_out])
    parts = train, np.concatenate([validation, train[:CURVE_ROWS]]), test
    return [(np.ascontiguousarray(part[:, :-1]), np.ascontiguousarray(part[:, -1])) for part in parts]
