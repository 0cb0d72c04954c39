"""From the user's table to parsed data, for a sweep or for predictions."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqjobs.data.columns import Column
from uqjobs.data.names import Chosen, choose_columns, find_column
from uqjobs.data.parsed import Parsed
from uqjobs.data.readers import Sheet, read_sheet, sheet_of
from uqjobs.data.settings import Dialect, FrameSettings, RowSettings, TableSettings
from uqjobs.errors import InputError
from uqjobs.settings import Settings

log = logging.getLogger("uqjobs")


def read_table(path: Path, settings: TableSettings) -> Sheet:
    grouping = (settings.groups, settings.by if settings.shift == "group" else None)
    as_text = [*settings.categorical, *filter(None, grouping)]
    return read_sheet(path, settings, [settings.target, *(settings.features or ())], as_text)


def parse_sheet(sheet: Sheet, settings: FrameSettings) -> tuple[Parsed, Chosen, NDArray[np.bool_]]:
    """The data, the columns that it came from, and which of the sheet's rows it kept."""
    chosen = choose_columns(settings, [name for name in sheet.cells.columns if name])
    if settings.features is None and "" in sheet.cells.columns:
        unnamed = sheet.cells.loc[:, sheet.cells.columns == ""].iloc[:, 0].dropna()
        raise InputError(
            f"Row {unnamed.index[0]} has a value ({str(unnamed.iloc[0])[:40]!r}) in a column with no name. "
            "Name that column, or list the `features`."
        )
    kept = _complete_rows(sheet, chosen, settings)
    rows = None if kept.all() else kept
    y = Column(sheet, chosen.target, rows).numbers(": the target must be a number")
    if len(y) > 5 and abs(y[-1]) > np.abs(y[:-1]).max() and np.isclose(y[-1], y[:-1].sum(), rtol=1e-4, atol=0):
        raise InputError(f"Row {sheet.cells.index[kept][-1]} is the total of the rows above it. Remove it.")
    x = np.empty((len(chosen.features), len(y)))
    categories: list[list[str] | None] = []
    for position, name in enumerate(chosen.features):
        x[position], labels = _feature(Column(sheet, name, rows), chosen, is_listed=settings.features is not None)
        categories.append(labels)
    ranks = _ranks(Column(sheet, chosen.by, rows), settings) if chosen.by else None
    groups = Column(sheet, chosen.groups, rows).categories()[0] if chosen.groups else None
    return Parsed(x, y, categories, ranks, groups=groups), chosen, kept


def read_new_table(path: str | Path | pd.DataFrame, data_settings: Settings) -> pd.DataFrame:
    """A table to predict for: all its columns, with the features checked and named as they were in training."""
    features: tuple[str, ...] = ("x",)  # that of the cubic problem
    categorical: tuple[str, ...] = ()
    if isinstance(data_settings, RowSettings) and data_settings.features:
        features, categorical = data_settings.features, data_settings.categorical
    if isinstance(path, pd.DataFrame):
        return _with_features(sheet_of(path), features, categorical)
    # It is most likely written as the training table was, but need not be.
    dialects = [data_settings, Dialect()] if isinstance(data_settings, Dialect) else [Dialect()]
    for dialect in dialects:
        try:
            return _with_features(read_sheet(Path(path), dialect, features, categorical), features, categorical)
        except InputError as error:
            fault = error
    raise InputError(f"{path}: {fault}") from fault


def _with_features(sheet: Sheet, features: tuple[str, ...], categorical: tuple[str, ...]) -> pd.DataFrame:
    names = [name for name in sheet.cells.columns if name]
    found = {find_column(feature, names, "features"): feature for feature in features}
    frame = sheet.cells.drop(columns="", errors="ignore")
    for name, feature in found.items():
        column = Column(sheet, name)
        column.check_complete(feature in categorical, "Fill it in or remove the row.")
        frame[name] = column.texts() if feature in categorical else column.numbers()
    return frame.rename(columns=found).reset_index(drop=True).infer_objects()


def _complete_rows(sheet: Sheet, chosen: Chosen, settings: FrameSettings) -> NDArray[np.bool_]:
    kept = np.ones(len(sheet.cells), bool)
    for name in (chosen.target, *chosen.features, *filter(None, (chosen.by, chosen.groups))):
        column, as_text = Column(sheet, name), name in chosen.categorical
        if settings.missing == "error":
            column.check_complete(as_text, "Fill it in, `ignore` the column, or set `missing: drop` to drop such rows.")
        else:
            kept &= ~column.missing(as_text)
    if not kept.any():
        raise InputError("Every row has a missing value. Leave out the emptiest columns with `ignore`.")
    if not kept.all():
        log.warning("%s: dropped %d of %d rows for missing values.", settings.name, (~kept).sum(), len(kept))
    return kept


def _feature(column: Column, chosen: Chosen, is_listed: bool) -> tuple[NDArray, list[str] | None]:
    is_declared = column.name in chosen.categorical
    if is_declared or not column.is_number():
        positions, categories = column.categories()
        column.check_categories(categories, is_declared)
        return positions, categories
    values = column.numbers(", or list the column in `categorical` or `ignore`")
    if not is_listed and column.name != chosen.by:
        column.check_is_measurement(values, is_only_feature=len(chosen.features) == 1)
    return values, None


def _ranks(column: Column, settings: FrameSettings) -> NDArray[np.int64]:
    if settings.shift == "group":
        return column.categories()[0]
    is_time = settings.shift == "time"
    values = column.times(settings.date_format) if is_time else column.numbers(": a gap or tail needs numbers")
    return np.unique(values, return_inverse=True)[1]
