"""Data sets in a results folder, and the problems that workers make of them."""

import json
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from uqjobs.data.cubic import cubic_columns, cubic_plot_points, cubic_problem, draw_cubic
from uqjobs.data.dates import as_datetimes, as_years
from uqjobs.data.encoding import Input, Scaling, encoded_problem, feature_inputs, pulled_in, rank_knots, to_inputs
from uqjobs.data.further_tests import altered
from uqjobs.data.problem import DataRef, FurtherTest, Parsed, Part, PlotPoints, Problem
from uqjobs.data.settings import CubicSettings, RowSettings
from uqjobs.data.splits import kept_together, split_rows
from uqjobs.errors import InputError
from uqjobs.files import atomically, if_present


def store(data_dir: Path, parsed: Parsed) -> None:
    """Write the table, unless a sound copy is there: running jobs may be reading that one."""
    try:
        _read(data_dir, parsed.digest)
    except InputError:
        with atomically(_path(data_dir, parsed.digest)) as temporary, temporary.open("wb") as file:
            np.savez(file, allow_pickle=False, categories=json.dumps(parsed.categories), **parsed.arrays())


def load_problem(data_dir: Path, data: DataRef, split: int, seed: int) -> Problem:
    settings = data.settings
    if isinstance(settings, CubicSettings):
        return cubic_problem(settings, draw_cubic(settings, seed))
    assert isinstance(settings, RowSettings) and settings.features and settings.target
    parsed = _read_once(data_dir, data.table)
    rows = split_rows(parsed, settings, split, data.recipe)
    scaling: Scaling = "none" if not settings.standardize else "robust" if data.recipe > 1 else "plain"
    inputs, columns = feature_inputs(parsed, settings.features, rows.train, scaling), []
    for at, spec in inputs.items():
        values = _as_encoded(parsed.x[at], parsed.categories[at], spec)
        if data.by_rank and "categories" not in spec:
            spec["knots"] = rank_knots(parsed.known(at, rows.train))
        if "linear" in spec:
            # One wild cell among these rows would otherwise decide the stopping, the noise level or the calibration.
            values = pulled_in(values, np.concatenate([rows.validation, rows.calibration]), rows.train, spec)
        columns.append(values)
    specs, transform = list(inputs.values()), data.transform(split)
    return encoded_problem(columns, specs, settings.target, parsed.y, rows, settings.standardize, transform)


def with_further_test(data_dir: Path, data: DataRef, split: int, problem: Problem, test: FurtherTest) -> Problem:
    """A split's problem with these rows in place of its test rows. Altered rows keep their targets and `ood` marks."""
    assert isinstance(data.settings, RowSettings) and data.settings.features
    parsed, inputs, columns = _read_once(data_dir, test.table or data.table), problem.encoding["inputs"], []
    rows = np.arange(len(parsed.y)) if test.table else problem.test.rows
    position = {name: at for at, name in enumerate(data.settings.features)}
    for spec in inputs:
        values = parsed.x[at := position[spec["column"]]][rows]
        if at in test.features:
            values = altered(values, parsed.known(at, problem.train.rows), spec, test, (split, at))
        columns.append(_as_encoded(values, parsed.categories[at], spec))
    part = Part(to_inputs(columns, inputs), parsed.y[rows], rows)
    return replace(problem, test=part, ood=None if test.table else problem.ood)


def load_columns(data_dir: Path, data: DataRef, seed: int) -> dict[str, NDArray]:
    """The features and the target of every row, in original units and with their gaps."""
    settings = data.settings
    if isinstance(settings, CubicSettings):
        return cubic_columns(settings, draw_cubic(settings, seed))
    assert isinstance(settings, RowSettings) and settings.features and settings.target
    parsed = _read_once(data_dir, data.table)
    columns = {}
    for at, (name, values, categories) in enumerate(zip(settings.features, parsed.x, parsed.categories, strict=True)):
        if categories is not None:
            values = _looked_up(values, np.array(categories, object))
        columns[name] = as_datetimes(values) if parsed.is_date(at) else values
    return columns | {settings.target: parsed.y}


def load_groups(data_dir: Path, data: DataRef) -> NDArray[np.int64] | None:
    """A label for each row of the table, equal for rows that err alike. None if every row is on its own."""
    if not isinstance(data.settings, RowSettings):
        return None
    parsed = _read_once(data_dir, data.table)
    by_shift = parsed.groups is None and data.settings.shift == "group"
    return parsed.ranks if by_shift else kept_together(parsed, data.recipe)


def load_plot_points(data_dir: Path, data: DataRef, split: int, seed: int) -> PlotPoints | None:
    """None unless the data has one input, and that is a number or a date. A test row without a value has NaN."""
    settings = data.settings
    if isinstance(settings, CubicSettings):
        return cubic_plot_points(settings, draw_cubic(settings, seed))
    assert isinstance(settings, RowSettings) and settings.features and settings.target
    if len(settings.features) > 1 or settings.categorical:
        return None
    parsed = _read_once(data_dir, data.table)
    train, _, _, test, _ = split_rows(parsed, settings, split, data.recipe)
    name, x, y = settings.features[0], parsed.x[0], parsed.y
    if parsed.is_date(0):
        name, x = f"{name} (year)", as_years(x)
    train = train[~np.isnan(x[train])]
    return PlotPoints(name, settings.target, x[train], y[train], x[test], y[test], test, None)


def _as_encoded(values: NDArray[np.float64], categories: list[str] | None, spec: Input) -> NDArray[np.float64]:
    """From positions among a table's categories to positions among those that the training rows have."""
    if categories is None:
        return values
    seen = {category: position for position, category in enumerate(spec["categories"])}
    return _looked_up(values, np.array([seen.get(category, -1) for category in categories]))


def _looked_up(positions: NDArray[np.float64], entries: NDArray) -> NDArray:
    """The entry at each position, and NaN at a gap."""
    return np.append(entries, np.nan)[np.where(np.isnan(positions), -1, positions).astype(int)]


def _path(data_dir: Path, digest: str) -> Path:
    return data_dir / f"{digest}.npz"


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
        return dict(stored)


def _read(data_dir: Path, digest: str) -> Parsed:
    path = _path(data_dir, digest)
    try:
        if arrays := if_present(_read_arrays, path):
            return Parsed(categories=json.loads(arrays.pop("categories").item()), **arrays)
    except (OSError, ValueError, EOFError, BadZipFile) as error:  # the archive's checksums catch altered bytes
        raise InputError(f"The stored table {path} cannot be read ({error}). Run the sweep to restore it.") from error
    raise InputError(f"The stored table {path} is missing. Run the sweep to restore it.")


_read_once = lru_cache(maxsize=16)(_read)
