"""Which rows of a file are data: its header, and the titles, units, comments and repeated headers around the data.

Rows are numbered from 1, as a spreadsheet shows them. A row that could be data is never passed over.
"""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import islice
from statistics import median_low
from typing import NamedTuple

import numpy as np
import pandas as pd

from uqjobs.data.names import folded, tidy
from uqjobs.data.settings import Dialect
from uqjobs.data.tabular.spelling import ANY_NUMBER, MISSING, as_text, distinct_texts, is_typed, matching
from uqjobs.errors import InputError

TOP_ROWS = 200  # where the header usually is
FURTHEST_HEADER = 10_000
COMMENT = r"^#(?:[\s#]|$)"

_ROWS_COMPARED = 20
_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?)?")
_DIGIT_FIRST = re.compile(r"\s*[-+−]?[.,]?\d")
_UNIT = re.compile(r"1/|[^-+−<>~#.\d]")

type Skipped = dict[int, str]  # what each row that is not data is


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


def column_names(header: Sequence[object]) -> list[str]:
    return ["" if _UNNAMED.fullmatch(name := tidy(str(cell))) else name for cell in header]


def count_named(row: Sequence[str], expected: Collection[str]) -> int:
    return len({*map(folded, row)}.intersection(expected))


def rows_below(rows: Sequence[Row], start: int) -> list[Row]:
    """The next few rows that could be data."""
    following = (rows[index] for index in range(start, len(rows)))
    return list(islice((row for row in following if row.filled and not row.is_comment), _ROWS_COMPARED))


def heads(header: Row, below: Sequence[Row]) -> bool:
    """Whether most rows are as wide as the header. It may lack one name: pandas and R give their index none."""
    filled = header.filled
    return sum(filled <= len(row) and row.filled <= filled + 1 for row in below) > len(below) / 2


def locate_header(rows: Sequence[Row], dialect: Dialect, expected: Collection[str]) -> tuple[Row, int]:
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
        return heads(row, rows_below(rows, index + 1)), is_plain, row.words, following.numbers > 0

    holding = [at for at, row in enumerate(rows) if named[at] == most and row.filled]
    if not most:  # a misspelt name: the message should offer those of the header, not the words of a title
        usual = median_low(rows[at].filled for at in holding)
        holding = [at for at in holding if rows[at].filled >= usual - 1]
    # numpy's header is a comment, but one of the last before the data.
    near_data = [at for at in holding if not all(row.is_comment for row in rows[at : at + 3])] or holding
    index = max(near_data[: _ROWS_COMPARED if most else 5], key=likeness)
    return rows[index], index + 1


def find_header(rows: Sequence[Row], dialect: Dialect, expected: Collection[str]) -> Header:
    if not any(row.filled for row in rows):
        raise InputError("The file has no table: it is empty, or not made of rows.")
    header, end = locate_header(rows, dialect, expected)
    start = end
    while end and start < len(rows) and _holds_units(rows[start], rows_below(rows, start + 1)):
        start += 1
    below = rows_below(rows, start)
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
