"""A table as named columns of cells, less the titles, units, comments and repeated headers around its data.

Rows are numbered from 1, as a spreadsheet shows them. A row that could be data is never passed over.
"""

import logging
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from itertools import groupby, islice
from statistics import median_low
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from uqjobs.data.settings import MAX_ROWS, Dialect, folded, tidy
from uqjobs.data.tabular.spelling import ANY_NUMBER, MISSING, Marks, as_text, distinct_texts, is_typed, matching
from uqjobs.errors import InputError

TOP_ROWS = 200  # where the header usually is
FURTHEST_HEADER = 10_000
COMMENT = r"^#(?:[\s#]|$)"
MAX_COLUMNS = 5_000
MAX_CELLS = 200_000_000
LISTED = "in `skip_rows`"

_ROWS_COMPARED = 20
_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?)?")
_DIGIT_FIRST = re.compile(r"\s*[-+−]?[.,]?\d")
_UNIT = re.compile(r"1/|[^-+−<>~#.\d]")

type Skipped = dict[int, str]  # what each row that is not data is

log = logging.getLogger("uqjobs")


class Row(list[str]):
    """The cells of a row near the top of a file."""

    line = ""  # as a text file has it

    @cached_property
    def is_comment(self) -> bool:
        return bool(re.match(COMMENT, self.line))

    @cached_property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self)

    @property
    def numbers(self) -> int:
        return sum(map(_is_number, self))

    @property
    def words(self) -> int:
        return sum(any(map(str.isalpha, cell)) and cell.strip()[0] not in "+-.0123456789" for cell in self)


class Header(NamedTuple):
    names: list[str]  # "" for a column that has none
    written: Sequence[str]  # the header as the file has it
    above: Sequence[Row] = ()  # the file's rows up to and including the header, if it has one
    units: Sequence[Row] = ()

    @property
    def start(self) -> int:
        """How many rows come before the data."""
        return len(self.above) + len(self.units)

    def skipped(self) -> Skipped:
        rows = enumerate(self.above, 1)
        titles = {number: "above the header" for number, row in rows if row.filled and row is not self.written}
        return titles | dict.fromkeys(range(len(self.above) + 1, self.start + 1), "units")


class Request(NamedTuple):
    """What a reader must know of the columns before it has found them."""

    expected: Collection[str]  # folded names: the header is the row that holds them
    is_used: Callable[[str], bool]  # other columns have no say in how numbers are written
    is_text: Callable[[str], bool]  # such a column keeps its leading zeros
    is_filled: Callable[[str], bool]  # a gap in such a column neither stops the reading nor drops the row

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


def column_names(header: Sequence[object]) -> list[str]:
    return ["" if _UNNAMED.fullmatch(name := tidy(str(cell))) else name for cell in header]


def count_named(row: Sequence[str], expected: Collection[str]) -> int:
    return len({*map(folded, row)}.intersection(expected))


def _rows_below(rows: Sequence[Row], start: int) -> list[Row]:
    """The next few rows that could be data."""
    following = (rows[index] for index in range(start, len(rows)))
    return list(islice((row for row in following if row.filled and not row.is_comment), _ROWS_COMPARED))


def _is_as_wide(header: Row, below: Sequence[Row]) -> bool:
    """Whether most rows are as wide as the header. It may lack one name: pandas and R give their index none."""
    filled = header.filled
    return sum(filled <= len(row) and row.filled <= filled + 1 for row in below) > len(below) / 2


def _locate_header(rows: Sequence[Row], dialect: Dialect, expected: Collection[str]) -> tuple[Row, int]:
    """The row that holds the `expected` names, or else looks most like a header, and how many rows end with it."""
    if dialect.header_row and dialect.header_row > len(rows):
        raise InputError(f"`header_row` is {dialect.header_row}, but must be within the first {len(rows):,} rows.")
    if dialect.columns:
        comments = next((index for index, row in enumerate(rows) if row.filled and not row.is_comment), 0)
        return Row(dialect.columns), dialect.header_row or comments
    if dialect.header_row:
        return rows[dialect.header_row - 1], dialect.header_row
    named = [count_named(row, expected) for row in rows]
    most = max(named)

    def likeness(index: int) -> tuple[int, ...]:
        row, following = rows[index], next((row for row in islice(rows, index + 1, None) if row.filled), Row())
        is_plain = not row.is_comment and not row.numbers
        # A title may hold the names too, but has fewer words, or no data straight below it.
        return _is_as_wide(row, _rows_below(rows, index + 1)), is_plain, row.words, following.numbers > 0

    holding = [at for at, row in enumerate(rows) if named[at] == most and row.filled]
    if not most:  # a misspelt name: the message should offer those of the header, not the words of a title
        usual = median_low(rows[at].filled for at in holding)
        holding = [at for at in holding if rows[at].filled >= usual - 1]
    # numpy's header is a comment, but one of the last before the data.
    near_data = [at for at in holding if not all(row.is_comment for row in rows[at : at + 3])] or holding
    index = max(near_data[: _ROWS_COMPARED if most else 5], key=likeness)
    if not rows[index].is_comment:  # of joined exports, only the first may have units below its header
        names = column_names(rows[index])
        index = next(at for at in holding if not rows[at].is_comment and column_names(rows[at]) == names)
    return rows[index], index + 1


def header_fit(rows: Sequence[Row], dialect: Dialect, expected: Collection[str]) -> tuple[bool, int, bool]:
    """Greater where the rows look more like a table under a header with the `expected` names."""
    if not any(row.filled for row in rows) or len(rows) < (dialect.header_row or 0):
        return False, -1, False
    header, end = _locate_header(rows, dialect, expected)
    below = _rows_below(rows, end)
    is_exact = len(header) > 1 and sum(row.filled <= len(header) for row in below) > len(below) / 2
    named, fits = count_named(header, expected), _is_as_wide(header, below)
    return named > 0 and fits, named, fits and is_exact


def find_header(rows: Sequence[Row], dialect: Dialect, expected: Collection[str]) -> Header:
    if not any(row.filled for row in rows):
        raise InputError("The file has no table: it is empty, or not made of rows.")
    header, end = _locate_header(rows, dialect, expected)
    start = end
    while end and start < len(rows) and _holds_units(rows[start], _rows_below(rows, start + 1)):
        start += 1
    below = _rows_below(rows, start)
    if not dialect.header_row and count_named(header, expected):
        _check_no_data_above(rows[: max(end - 1, 0)], below, end)
    names = column_names(header)
    if not dialect.columns and (dialect.row_names or _has_row_names(header, below)):
        names.insert(0, "")
    return Header(names, rows[end - 1] if dialect.header_row else header, rows[:end], rows[end:start])


def other_rows(cells: pd.DataFrame, header: Header) -> Skipped:
    """The comments, closing notes and repeated headers among `cells`, whose columns are known by position."""
    numbered = {at for at, name in enumerate(header.names) if _is_number(name)}
    has_number = np.zeros(len(cells), bool)
    for at in set(cells) - numbered:
        if is_typed(cells[at]):
            has_number |= cells[at].notna().to_numpy()
        if has_number.all():
            return {}
    skipped: Skipped = {}
    wordy = cells[~has_number]
    for number, *row in wordy[matching(wordy[0], COMMENT)].itertuples():
        if not Row(map(as_text, row)).numbers:
            skipped[number] = "comment"
    for number in reversed(cells.index if len(header.names) > 1 else ()):
        if number in skipped or not (row := _row(cells, number)).filled:
            continue
        if row.filled > 1 or Row(row[0].split()).words < 2:
            break
        skipped[number] = "closing note"
    for number in _repeated_headers(wordy, header):
        # Each of several joined exports may have the title and the units that the first has.
        skipped[number] = "repeated header"
        titles = enumerate(header.above[:-1], number - len(header.above[:-1]))
        for place, original in (*titles, *enumerate(header.units, number + 1)):
            if place in cells.index and original.filled and _is_like(_row(cells, place), original):
                skipped[place] = "repeated header"
    return skipped


def _repeated_headers(cells: pd.DataFrame, header: Header) -> list[int]:
    names = _nonempty(header.written)
    holds_name = np.zeros(len(cells), bool)
    for at in [at for at in cells if not is_typed(cells[at])][:2]:
        holds_name |= cells[at].isin([text for text in distinct_texts(cells[at]) if folded(text) in names]).to_numpy()
    repeats = []
    for number in cells.index[holds_name]:
        found = _nonempty(_row(cells, number))
        if found == names:
            repeats.append(number)
        elif count_named(found, names) > max(len(found) / 2, 1):
            raise InputError(
                f"Row {number} is a second header, with other columns or another order ({', '.join(found[:8])}). "
                "Give all parts of the file the same columns."
            )
    return repeats


def _check_no_data_above(above: Sequence[Row], below: Sequence[Row], header_row: int) -> None:
    if not above or not below:
        return
    numbers, words = median_low(row.numbers for row in below), max(row.words for row in below)
    like_data = {
        number: row.numbers
        for number, row in enumerate(above, 1)
        if not row.is_comment and row.numbers >= max(0.6 * numbers, 1) and row.words <= words
    }
    if sum(like_data.values()) > 1:
        raise InputError(
            f"Row {min(like_data)} looks like data, but stands above the header in row {header_row}. Put one header "
            f"at the top, or set `header_row: {header_row}` to leave out all rows above it."
        )


def _holds_units(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row has words where the rows below have numbers. One word alone, such as `ND`, could be data."""
    if row.is_comment or row.numbers > row.words:
        return False
    texts = {
        tidy(cell)
        for at, cell in enumerate(row)
        if folded(cell) not in MISSING
        and sum(bool(_DIGIT_FIRST.match(other[at])) for other in below if at < len(other)) > len(below) / 2
    }
    is_plain = len(texts) > 1 or any(not text[0].isalpha() for text in texts)  # such as `%` or `[m]`
    is_above_numbers = any(other.numbers for other in below)
    return is_plain and is_above_numbers and all(_UNIT.match(text.lstrip("[(")) for text in texts)


def _has_row_names(header: Row, below: Sequence[Row]) -> bool:
    """R's write.table quotes the header, and a name before each row that the header has no cell for."""
    named = {
        row[0]
        for row in below
        if row.line.startswith('"') and len(row) == len(header) + 1 and row.line.count('"') < 2 * len(row)
    }
    is_longer = any(row[-1] for row in below if len(row) > len(header))  # not just a delimiter at each line's end
    return header.line.startswith('"') and is_longer and len(named) > len(below) / 2


def _is_like(row: Row, original: Row) -> bool:
    if original.is_comment:
        return bool(re.match(COMMENT, row[0]))
    return (row.filled, row.numbers) == (original.filled, original.numbers) and _letters(row) == _letters(original)


def _letters(row: Row) -> str:
    """Titles of joined exports differ in their dates and numbers."""
    return "".join(filter(str.isalpha, "".join(row)))


def _row(cells: pd.DataFrame, number: int) -> Row:
    return Row(map(as_text, cells.loc[number]))


def _nonempty(header: Sequence[str]) -> list[str]:
    return [name.casefold() for name in column_names(header) if name]


def _is_number(cell: str) -> bool:
    return bool(ANY_NUMBER.fullmatch(tidy(cell)))


def sheet_of(frame: pd.DataFrame, skip_rows: Collection[int] | None = None, keeps_empty: bool = False) -> Sheet:
    """`skip_rows` is given for a frame that was read from a file."""
    check_size(*frame.shape)
    frame = frame.reset_index(drop=not any(frame.index.names))
    cells = frame.set_axis(pd.RangeIndex(1, len(frame) + 1)).set_axis(range(frame.shape[1]), axis="columns")
    header = Header(column_names(frame.columns), ())
    skipped = {number: LISTED for number in skip_rows or () if number in cells.index}
    sheet = make_sheet(cells, header, Marks(), skipped, keeps_empty)
    return sheet._replace(source="frame" if skip_rows is None else "file")


def make_sheet(cells: pd.DataFrame, header: Header, marks: Marks, skipped: Skipped, keeps_empty: bool = False) -> Sheet:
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
    has_cells = is_filled.any(axis="columns").to_numpy() | keeps_empty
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
