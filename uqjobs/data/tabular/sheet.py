"""A table as named columns of cells, whatever it came from."""

import logging
from collections.abc import Callable, Collection, Mapping
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from uqjobs.data.settings import MAX_ROWS
from uqjobs.data.tabular.layout import Header, Skipped, column_names
from uqjobs.data.tabular.spelling import Marks, distinct_texts
from uqjobs.errors import InputError

MAX_COLUMNS = 5_000
MAX_CELLS = 200_000_000
LISTED = "in `skip_rows`"

log = logging.getLogger("uqjobs")


class Request(NamedTuple):
    """What a reader must know of the columns before it has found them."""

    expected: Collection[str]  # folded names: the header is the row that holds them
    is_used: Callable[[str], bool]  # other columns have no say in how numbers are written
    is_text: Callable[[str], bool]  # such a column keeps its leading zeros

    def holds_values(self, name: str) -> bool:
        return self.is_used(name) and not self.is_text(name)


class Sheet(NamedTuple):
    cells: pd.DataFrame  # indexed by the row numbers that the user sees; columns that have no name are called ""
    marks: Marks
    skipped: Mapping[int, str]  # what each row that is not data is
    labels: int  # how many of the first columns only label the rows, as the index that pandas or R saves
    source: Literal["text", "file", "frame"]  # delimited text, another kind of file, or the user's DataFrame

    def log_skipped(self, name: object) -> None:
        spans = []
        for (what, _), run in groupby(enumerate(sorted(self.skipped.items())), lambda at: (at[1][1], at[1][0] - at[0])):
            first, *rest = (number for _, (number, _) in run)
            spans.append(f"{first}–{rest[-1]} ({what})" if rest else f"{first} ({what})")
        if spans:
            more = f", and more: {len(self.skipped):,} in all" if len(spans) > 8 else ""
            log.info("%s: %d rows are data. These are not: %s%s.", name, len(self.cells), ", ".join(spans[:8]), more)


def sheet_of(frame: pd.DataFrame, skip_rows: Collection[int] | None = None) -> Sheet:
    """`skip_rows` is given for a frame that was read from a file."""
    check_size(*frame.shape)
    frame = frame.reset_index(drop=not any(frame.index.names))
    cells = frame.set_axis(pd.RangeIndex(1, len(frame) + 1)).set_axis(range(frame.shape[1]), axis="columns")
    header = Header(column_names(frame.columns), ())
    skipped = dict.fromkeys(skip_rows or (), LISTED)
    return make_sheet(cells, header, Marks(), skipped)._replace(source="frame" if skip_rows is None else "file")


def make_sheet(cells: pd.DataFrame, header: Header, marks: Marks, skipped: Skipped) -> Sheet:
    """Name the columns of `cells`, and drop skipped rows, empty rows and unnamed empty columns."""
    named = len(header.names)
    if named > cells.shape[1]:
        raise InputError(f"`columns` has {named} names, but the table has {cells.shape[1]} columns.")
    if (is_skipped := cells.index.isin(skipped)).any():
        cells = cells[~is_skipped]
    is_filled = cells.notna()
    if (beyond := is_filled.iloc[:, named:].any(axis="columns")).any():
        raise too_many_values(beyond.idxmax(), header, is_general=beyond.mean() > 0.5)
    kept = [at for at, name in enumerate(header.names) if name or is_filled[at].any()]
    has_cells = is_filled.any(axis="columns").to_numpy()
    if not has_cells.any():
        raise InputError("The table has no rows.")
    is_inside = np.maximum.accumulate(has_cells[::-1])[::-1]
    skipped = header.skipped() | dict.fromkeys(cells.index[is_inside & ~has_cells], "empty") | skipped
    if len(kept) < cells.shape[1]:
        cells = cells[kept]
    if not has_cells.all():
        cells = cells[has_cells]
    cells.columns = pd.Index([header.names[at] for at in kept])
    labels = 0
    while labels < len(kept) and not cells.columns[labels] and _labels_rows(cells.iloc[:, labels]):
        labels += 1
    return Sheet(cells, marks, skipped, labels, source="file")


def check_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"The table is past the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells."
        )


def too_many_values(row: int, header: Header, is_general: bool = False) -> InputError:
    remedy = (
        "Name every column, or set `row_names: true` if each row starts with a label, as R writes it."
        if is_general
        else "Correct it, or list it in `skip_rows` if it is not data."
    )
    return InputError(f"Row {row} has more values than the {len(header.names)} that the header names. {remedy}")


def _labels_rows(cells: pd.Series) -> bool:
    """Whole numbers or mostly distinct names, which would not do as a feature."""
    numbers = pd.to_numeric(cells, errors="coerce")
    return bool(
        (numbers % 1 == 0).all() or (numbers.isna().any() and len(distinct_texts(cells)) > max(len(cells) / 2, 1))
    )
