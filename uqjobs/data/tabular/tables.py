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
from uqjobs.data.settings import Chosen, FrameSettings, LoaderSettings, TableSettings, choose_columns, folded
from uqjobs.data.tabular.checks import check_target, find_summary, missing_code
from uqjobs.data.tabular.columns import Column, missing_codes
from uqjobs.data.tabular.readers import read_sheet
from uqjobs.data.tabular.sheet import Request, Sheet, sheet_of
from uqjobs.errors import InputError, suggest
from uqjobs.files import located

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
    kept = _complete_rows(columns, codes, chosen, settings)
    left_out = Counter(why for _, why in sorted(sheet.skipped.items()))
    if not kept.all():
        is_empty = np.any([column.missing(name in chosen.categorical, ()) for name, column in columns.items()], axis=0)
        dropped = {"missing value": is_empty, "code in `missing_values`": ~kept & ~is_empty}
        left_out.update({why: int(rows.sum()) for why, rows in dropped.items() if rows.any()})
        sheet = sheet._replace(cells=sheet.cells[kept])
        columns = {name: Column(sheet, name) for name in used}
    y = columns[chosen.target].numbers(": the target must be a number")
    ranks = _ranks(columns[chosen.by], settings) if chosen.by else None
    groups = columns[chosen.groups].categories()[0] if chosen.groups else None
    x = np.empty((len(chosen.features), len(y)))
    categories: list[list[str] | None] = []
    likely_codes = {}
    for position, name in enumerate(chosen.features):
        column = columns.pop(name)
        x[position], labels = _feature(column, chosen, settings)
        categories.append(labels)
        if labels is None and (code := missing_code(x[position])) is not None:
            likely_codes[name] = code
            remedy = f"It is used as a number, unless you set `missing_values: [{code:.15g}]`."
            fault = column.fault(x[position] == code, "looks like a missing value's code", remedy)
            log.warning("%s: %s", settings.name, fault)
    numbers = [values for values, labels in zip(x, categories, strict=True) if labels is None]
    if "summary_rows" not in settings.allow and (summary := find_summary(sheet.cells, y, numbers)):
        skip = "" if sheet.source == "frame" else ", or list them in `skip_rows`"
        raise InputError(
            f"Row {sheet.cells.index[summary[0]]} {summary[1]}. Remove all such rows{skip}. "
            "If it is data, set `allow: [summary_rows]`."
        )
    check_target(columns[chosen.target], y, settings)
    return SourceTable(Parsed(x, y, categories, ranks, groups=groups), chosen, kept, left_out, likely_codes)


def _check_all_named(sheet: Sheet) -> None:
    for at, name in enumerate(sheet.cells.columns):
        if not name and at >= sheet.labels:
            unnamed = sheet.cells.iloc[:, at].dropna()
            raise InputError(
                f"Row {unnamed.index[0]} has a value ({str(unnamed.iloc[0])[:40]!r}) in a column with no name. "
                "Name that column, or list the `features`."
            )


def _complete_rows(
    columns: dict[str, Column], codes: dict[str, tuple[str, ...]], chosen: Chosen, settings: FrameSettings
) -> NDArray[np.bool_]:
    kept = np.ones(len(columns[chosen.target].cells), bool)
    for name, column in columns.items():
        missing = column.missing(name in chosen.categorical, codes[name])
        if settings.missing == "error" and missing.any():
            remedy = "Fill it in, `ignore` the column, or set `missing: drop` to drop such rows."
            raise column.fault(missing, "has no value", remedy, may_be_no_data=True)
        kept &= ~missing
    if not kept.any():
        raise InputError("Every row has a missing value. Leave out the emptiest columns with `ignore`.")
    if not kept.all():
        log.warning("%s: dropped %d of %d rows for missing values.", settings.name, (~kept).sum(), len(kept))
    return kept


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


def _ranks(column: Column, settings: FrameSettings) -> NDArray[np.int64]:
    if settings.shift == "group":
        return column.categories()[0]
    is_time = settings.shift == "time"
    values = column.times(settings.date_format) if is_time else column.numbers(": a gap or tail needs numbers")
    return np.unique(values, return_inverse=True)[1]


def _read_table(settings: TableSettings, base: Path) -> Sheet:
    def fold(*names: str | None) -> set[str]:
        return {folded(name) for name in names if name}

    expected, ignored = fold(settings.target, *settings.features or ()), fold(*settings.ignore)
    needed = expected | fold(settings.by, settings.groups)
    as_text = fold(*settings.categorical, settings.groups, settings.by if settings.shift == "group" else None)

    def is_used(name: str) -> bool:
        return folded(name) in needed or (settings.features is None and folded(name) not in {"", *ignored})

    request = Request(expected, is_used, lambda name: folded(name) in as_text)
    return read_sheet(located(base, settings.path), settings, request)


def _run_loader(settings: LoaderSettings, base: Path) -> Sheet:
    """Call the loader in the sweep file's folder, so that its paths mean what the file's do."""
    arguments = settings.model_extra or {}
    with chdir(base):
        loader = own_code.load(own_code.snapshot(settings.loader, base), settings.loader)
        _check_arguments(loader, arguments)
        try:
            loaded = loader(**arguments)
        except Exception as error:
            raise InputError(f"The loader failed: {own_code.describe(error)}") from error
    return sheet_of(_as_frame(loaded, settings.target or "y"))


def _check_arguments(loader: Any, arguments: dict[str, Any]) -> None:
    if not callable(loader):
        raise InputError("The loader is not a function.")
    parameters = inspect.signature(loader).parameters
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
