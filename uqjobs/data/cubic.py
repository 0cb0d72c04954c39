"""The one-dimensional toy problem of probly's tutorial. Each seed draws its own data."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqjobs.data.encoding import encoded_problem, number_input
from uqjobs.data.layout import Layout, Span
from uqjobs.data.problem import PlotPoints, Problem, Sizes
from uqjobs.data.settings import CubicSettings
from uqjobs.data.splits import split_drawn_rows
from uqjobs.data.transforms import Transform

_TRAIN_X_STREAM = 3


class Draw(NamedTuple):
    """What is random in the problem. Noise is in the target's units."""

    train_x: NDArray  # (n_train,)
    train_noise: NDArray  # (n_train,)
    test_noise: NDArray  # (n_test,)


def draw_cubic(settings: CubicSettings, seed: int) -> Draw:
    stream = np.random.RandomState([_TRAIN_X_STREAM, seed])
    std = math.sqrt(settings.noise_var)
    train_x = stream.uniform(*settings.train_range, settings.n_train)
    return Draw(train_x, stream.normal(0, std, settings.n_train), stream.normal(0, std, settings.n_test))


def cubic_sizes(settings: CubicSettings) -> Sizes:
    return Sizes(len(settings.powers), *map(len, split_drawn_rows(settings)[:4]))


def cubic_layout(settings: CubicSettings) -> Layout:
    return (Span("number", len(settings.powers)),)


def cubic_problem(settings: CubicSettings, draw: Draw) -> Problem:
    """Targets are computed in the draw's own precision, so a float32 draw replays a float32 recipe exactly."""
    x, y, truth = _points(settings, draw)
    rows = split_drawn_rows(settings)
    rows = rows._replace(ood=(x[rows.test] < draw.train_x.min()) | (x[rows.test] > draw.train_x.max()))
    inputs = [number_input("x", x[rows.train], settings.standardize, power) for power in settings.powers]
    problem = encoded_problem([x] * len(inputs), inputs, "y", y, rows, settings.standardize, Transform())
    return replace(problem, truth=truth[rows.test], noise_var=settings.noise_var if settings.known_noise else None)


def cubic_plot_points(settings: CubicSettings, draw: Draw) -> PlotPoints:
    x, y, truth = _points(settings, draw)
    train, _, _, test, _ = split_drawn_rows(settings)
    return PlotPoints("x", "y", x[train], y[train], x[test], y[test], test, truth[test])


def cubic_columns(settings: CubicSettings, draw: Draw) -> dict[str, NDArray[np.float64]]:
    x, y, _ = _points(settings, draw)
    return {"x": x, "y": y}


def _points(settings: CubicSettings, draw: Draw) -> tuple[NDArray[np.float64], ...]:
    """x, y and the noise-free y: the drawn rows first, then the evenly spaced test rows."""
    x = np.concatenate([draw.train_x, np.linspace(*settings.test_range, settings.n_test, dtype=draw.train_x.dtype)])
    truth = np.prod([x] * settings.degree, axis=0)
    y = truth + np.concatenate([draw.train_noise, draw.test_noise])
    return tuple(values.astype(np.float64) for values in (x, y, truth))
