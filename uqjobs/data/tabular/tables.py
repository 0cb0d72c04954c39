"""From the user's table or loader to the parsed data of a sweep."""

import inspect
import logging
from collections import Counter
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqjobs import own_code
from uqjobs.data.problem import Parsed, SourceTable
from uqjobs.data.settings import (
    ISO,
    Chosen,
    FrameSettings,
    LoaderSettings,
    TableSettings,
    choose_columns,
    fills_gaps,
    folded,
)
from uqjobs.data.tabular.checks import check_no_summary, check_target, missing_code
from uqjobs.data.tabular.columns import Column, missing_codes, with_gaps
from uqjobs.data.tabular.readers import read_sheet
from uqjobs.data.tabular.sheet import Request, Sheet, sheet_of
from uqjobs.data.tabular.spelling import MISSING
from uqjobs.errors import InputError, suggest
from uqjobs.files import located

type Masks = dict[str, NDArray[np.bool_]]

NO_TARGET = "no target"

log = logging.getLogger("uqjobs")


def parse_table(settings: TableSettings | LoaderSettings, base: Path) -> SourceTable:
    sheet = _read_table(settings, base) if isinstance(settings, TableSettings) else _run_loader(settings, base)
    names = [name for name in sheet.cells.columns if name]
    chosen = choose_columns(settings, names)
    if settings.features is None:
        _check_all_named(sheet)
    sheet.log_skipped(settings.name)
    used = (chosen.target, *chosen.features, *filter(None, (chosen.by, chosen.groups)))
    codes = missing_codes(settings.missing_values, names)
    columns = {name: Column(sheet, name) for name in used}
    gaps = {name: column.missing(_markers_kept(name, chosen), codes[name]) for name, column in columns.items()}
    dropped = _rows_to_drop(columns, gaps, chosen, settings)
    kept = ~np.any(list(dropped.values()), axis=0)
    left_out = Counter(why for _, why in sorted(sheet.skipped.items()))
    if not kept.all():
        left_out.update(counts := {why: int(rows.sum()) for why, rows in dropped.items() if rows.any()})
        reasons = ", ".join(f"{why} ({count:,})" for why, count in counts.items())
        log.warning("%s: dropped %d of %d rows: %s.", settings.name, (~kept).sum(), len(kept), reasons)
        sheet, gaps = sheet._replace(cells=sheet.cells[kept]), {name: rows[kept] for name, rows in gaps.items()}
    columns |= {name: Column(sheet, name, rows) for name, rows in gaps.items() if rows.any() or not kept.all()}
    y = columns[chosen.target].numbers(": the target must be a number")
    ranks = _ranks(columns[chosen.by], gaps[chosen.by], chosen, settings) if chosen.by else None
    groups = columns[chosen.groups].categories()[0] if chosen.groups else None
    x = np.empty((len(chosen.features), len(y)))
    categories: list[list[str] | None] = []
    likely_codes: dict[str, float] = {}
    formats, numbers = set(), []
    for position, name in enumerate(chosen.features):
        column, labels = columns.pop(name), None
        if gaps[name].all():
            values = np.empty(0)
        elif name in chosen.dates:
            values, date_format = column.seconds(settings.date_format)
            formats |= {date_format} - {ISO}
        else:
            values, labels = _feature(column, chosen, settings)
            if labels is None:
                numbers.append(x[position])
                likely_codes |= _name_likely_code(column, values, settings)
        x[position] = with_gaps(values, gaps[name])
        categories.append(labels)
    check_no_summary(sheet, y, numbers, np.cumsum(kept)[dropped.get(NO_TARGET, [])], settings)
    check_target(columns[chosen.target], y, settings)
    dates = np.flatnonzero([name in chosen.dates for name in chosen.features]) if chosen.dates else None
    parsed = Parsed(x, y, categories, ranks, groups=groups, dates=dates)
    _name_gaps(parsed, chosen, settings)
    return SourceTable(parsed, chosen, kept, left_out, likely_codes, formats.pop() if len(formats) == 1 else None)


def _check_all_named(sheet: Sheet) -> None:
    for at, name in enumerate(sheet.cells.columns):
        if not name and at >= sheet.labels:
            unnamed = sheet.cells.iloc[:, at].dropna()
            raise InputError(
                f"Row {unnamed.index[0]} has a value ({str(unnamed.iloc[0])[:40]!r}) in a column with no name. "
                "Name that column, or list the `features`."
            )


def _markers_kept(name: str, chosen: Chosen) -> set[str]:
    """In a column that the user declared to be text, `NA` is a category like any other."""
    return MISSING if name in chosen.categorical else set()


def _rows_to_drop(columns: dict[str, Column], gaps: Masks, chosen: Chosen, settings: FrameSettings) -> Masks:
    """The rows for each reason. No row is under two."""
    if fills_gaps(settings):
        dropped = {NO_TARGET: (lost := gaps[chosen.target])}
        # A row of unknown group or time may belong with the test rows, so training on it could leak.
        for name in filter(None, (chosen.groups, chosen.by if settings.shift in ("group", "time") else None)):
            dropped.setdefault(f"no value of {name}", gaps[name] & ~lost)
            if (lost := lost | gaps[name]).all() and not gaps[chosen.target].all():
                raise InputError(f"No row with a target has a value of {name!r}, by which the rows are split.")
        if lost.all():
            raise InputError(f"No row has a value of the target {chosen.target!r}.")
        return dropped
    for name, column in columns.items():
        if settings.missing == "error" and gaps[name].any():
            remedy = "Fill it in, `ignore` the column, or set `missing: fill` or `missing: drop`."
            raise column.fault(gaps[name], "has no value", remedy, may_be_no_data=True)
    if (lost := np.any(list(gaps.values()), axis=0)).all():
        raise InputError("Every row has a missing value. Set `missing: fill`, or `ignore` the emptiest columns.")
    is_empty = np.any([column.missing(_markers_kept(name, chosen), ()) for name, column in columns.items()], axis=0)
    return {"missing value": is_empty, "code in `missing_values`": lost & ~is_empty}


def _name_gaps(parsed: Parsed, chosen: Chosen, settings: FrameSettings) -> None:
    counts = dict(zip(chosen.features, parsed.gaps, strict=True))
    if empty := [repr(name) for name, count in counts.items() if count == len(parsed.y)]:
        log.warning("%s: no row has a value of %s, so no model uses it.", settings.name, " or ".join(empty))
    if filled := [count for count in counts.values() if 0 < count < len(parsed.y)]:
        log.info(
            "%s: missing values (%d, in %d of %d features) are filled from training rows and flagged.",
            *(settings.name, sum(filled), len(filled), len(counts)),
        )


def _name_likely_code(column: Column, values: NDArray[np.float64], settings: FrameSettings) -> dict[str, float]:
    if (code := missing_code(values)) is None:
        return {}
    remedy = f"It is used as a number, unless you set `missing_values: [{code:.15g}]`."
    log.warning("%s: %s", settings.name, column.fault(values == code, "looks like a missing value's code", remedy))
    return {column.name: code}


def _feature(column: Column, chosen: Chosen, settings: FrameSettings) -> tuple[NDArray, list[str] | None]:
    is_declared = column.name in chosen.categorical
    if is_declared or not column.is_number():
        positions, categories = column.categories()
        column.check_categories(categories, is_declared)
        return positions, categories
    values = column.numbers(", or list the column in `categorical` or `ignore`")
    if settings.features is None and column.name != chosen.by:
        column.check_is_measurement(values, is_only_feature=len(chosen.features) == 1)
    return values, None


def _ranks(column: Column, gaps: NDArray[np.bool_], chosen: Chosen, settings: FrameSettings) -> NDArray[np.int64]:
    if settings.shift == "group":
        return column.categories()[0]
    if gaps.all():
        raise InputError(f"No row has a value of {column.name!r}, which `by` names.")
    if settings.shift == "time" or column.name in chosen.dates:
        values = column.times(settings.date_format)
    else:
        values = column.numbers(": a gap or tail needs numbers, or a column that is in `dates`")
    ranks = np.full(len(gaps), -1)
    ranks[~gaps] = np.unique(values, return_inverse=True)[1]
    return ranks


def _read_table(settings: TableSettings, base: Path) -> Sheet:
    def fold(*names: str | None) -> set[str]:
        return {folded(name) for name in names if name}

    expected, ignored = fold(settings.target, *settings.features or ()), fold(*settings.ignore)
    needed = expected | fold(settings.by, settings.groups, *settings.dates)
    grouped = fold(settings.groups, settings.by if settings.shift == "group" else None)
    as_text = grouped | fold(*settings.categorical, *settings.dates)

    def is_used(name: str) -> bool:
        return folded(name) in needed or (settings.features is None and folded(name) not in {"", *ignored})

    def is_filled(name: str) -> bool:
        return fills_gaps(settings) and is_used(name) and folded(name) != folded(settings.target)

    request = Request(expected, is_used, lambda name: folded(name) in as_text, is_filled)
    return read_sheet(located(base, settings.path), settings, request)


def _run_loader(settings: LoaderSettings, base: Path) -> Sheet:
    """Call the loader in the sweep file's folder, so that its paths mean what the file's do."""
    arguments = settings.model_extra or {}
    with chdir(base):
        loader = own_code.load(own_code.snapshot(settings.loader, base), settings.loader)
        _check_arguments(loader, settings)
        try:
            loaded = loader(**arguments)
        except Exception as error:
            raise InputError(f"The loader failed: {own_code.describe(error)}") from error
    return sheet_of(_as_frame(loaded, settings.target or "y"))


def _check_arguments(loader: Any, settings: LoaderSettings) -> None:
    if not callable(loader):
        raise InputError("The loader is not a function.")
    parameters, arguments = inspect.signature(loader).parameters, settings.model_extra or {}
    for key in sorted(parameters.keys() & settings.model_fields_set & {"transform", "train_size", "tests"}):
        raise InputError(f"`{key}` is a data setting, so it is not passed to the loader. Rename the loader's argument.")
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in arguments.keys() - parameters.keys():
            choices = [*parameters, *LoaderSettings.model_fields]
            raise InputError(f"{key!r} is neither a setting nor an argument of the loader. {suggest(key, choices)}")


def _as_frame(loaded: Any, target: str) -> pd.DataFrame:
    try:
        if isinstance(loaded, pd.DataFrame | dict):
            return pd.DataFrame(loaded)
        if isinstance(loaded, tuple) and len(loaded) == 2:
            x, y = loaded
            features = x if isinstance(x, pd.DataFrame) else pd.DataFrame(np.asarray(x)).add_prefix("x")
            if target in features.columns:
                raise ValueError(f"x already has a column {target!r}; set `target` to another name")
            return features.assign(**{target: np.asarray(y).squeeze()})
    except ValueError as error:
        raise InputError(f"The loader's result is not a table with one target a row: {error}") from error
    raise InputError(f"The loader returned a {type(loaded).__name__}, not a DataFrame, a dict of columns or (x, y).")
