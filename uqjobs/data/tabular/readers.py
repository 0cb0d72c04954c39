"""Table files as people save them: delimited text, workbooks and Parquet."""

import csv
import gzip
import io
import re
import warnings
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TextIO
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from uqjobs.data.settings import MAX_ROWS, Dialect
from uqjobs.data.tabular.sheet import (
    FURTHEST_HEADER,
    LISTED,
    MAX_CELLS,
    TOP_ROWS,
    Request,
    Row,
    Sheet,
    check_size,
    count_named,
    find_header,
    header_fit,
    make_sheet,
    other_rows,
    sheet_of,
    too_many_values,
)
from uqjobs.data.tabular.spelling import Evidence, Marks, distinct_texts, is_mixed, matching
from uqjobs.errors import InputError, suggest
from uqjobs.files import require_file

MAX_FILE_BYTES = 2 * 2**30
MAX_WORKBOOK_BYTES = 50 * 2**20

_DELIMITERS = ("\t", ";", ",", "|", " ")
_SAMPLE_CHARACTERS = 2**20
# Before 3.1, pandas rounds exactly only on request. Run ids hash the values, so every version must.
_EXACT = {"float_precision": "round_trip"} if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1) else {}


def read_sheet(path: Path, dialect: Dialect, request: Request) -> Sheet:
    require_file(path)
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".json", ".zip", ".pkl", ".npy", ".npz"):
        raise InputError(f"{suffix} files are not read. Save it as CSV, Parquet or .xlsx, or write a loader.")
    is_workbook = suffix in (".xlsx", ".xlsm")
    if path.stat().st_size > (limit := MAX_WORKBOOK_BYTES if is_workbook else MAX_FILE_BYTES):
        raise InputError(f"The file is larger than the limit of {limit // 2**20:,} MB.")
    try:
        if suffix in (".parquet", ".pq"):
            metadata = pq.read_metadata(path)
            check_size(metadata.num_rows, metadata.num_columns)
            return sheet_of(pd.read_parquet(path), dialect.skip_rows)
        return (_read_workbook if is_workbook else _read_delimited)(path, dialect, request)
    except UnicodeError as error:
        raise InputError(
            f"The file is not {dialect.encoding} text ({error}). Save it as UTF-8, or set `encoding`: "
            "cp1252 for Excel's CSV, utf-16 for its Unicode text."
        ) from error
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error, csv.Error) as error:
        raise InputError(f"The file cannot be read as a table: {str(error).strip()}") from error


def _read_workbook(path: Path, dialect: Dialect, request: Request) -> Sheet:
    sheets = pd.read_excel(path, None, header=None, dtype=object, engine="openpyxl", keep_default_na=False)
    if dialect.sheet and dialect.sheet not in sheets:
        raise InputError(f"There is no sheet {dialect.sheet!r}. {suggest(dialect.sheet, sheets)}")
    for count in (TOP_ROWS, FURTHEST_HEADER):
        tops = {
            name: _top_rows(sheets[name], count, dialect) for name in ([dialect.sheet] if dialect.sheet else sheets)
        }
        if holding := [name for name, top in tops.items() if any(count_named(row, request.expected) for row in top)]:
            break
    if len(holding) > 1:
        raise InputError(f"Several sheets could be the table: {', '.join(holding)}. Name one with `sheet`.")
    name = next(iter(holding or tops))
    header = find_header(tops[name], dialect, request.expected)
    cells = sheets[name].set_axis(sheets[name].index + 1).iloc[header.start :]
    cells = cells.mask(cells == "")
    skipped = {number: LISTED for number in dialect.skip_rows if number <= len(sheets[name])}
    skipped |= other_rows(cells[~cells.index.isin(skipped)].infer_objects(), header)
    # Marks matter only for numbers that are stored as text.
    values = [at for at in cells if at < len(header.names) and request.holds_values(header.names[at])]
    evidence = Evidence(distinct_texts(cells[at][~cells.index.isin(skipped)]) for at in values)
    return make_sheet(cells, header, evidence.marks(dialect), skipped)


def _top_rows(cells: pd.DataFrame, count: int, dialect: Dialect) -> list[Row]:
    rows = enumerate(cells.head(count + (dialect.header_row or 0)).to_numpy(), 1)
    return [Row(() if number in dialect.skip_rows else map(str, row)) for number, row in rows]


def _read_delimited(path: Path, dialect: Dialect, request: Request) -> Sheet:
    encoding = "utf-8-sig" if dialect.encoding == "utf-8" else dialect.encoding
    is_compressed = path.suffix.lower() == ".gz"
    with gzip.open(path, "rt", encoding=encoding) if is_compressed else path.open(encoding=encoding) as file:
        return _DelimitedReader(file, dialect, request).sheet()


class _DelimitedReader:
    """Accounts for every line. It reads a clean file once, and again where whole columns contradict the first rows."""

    def __init__(self, file: TextIO, dialect: Dialect, request: Request) -> None:
        self.file, self.dialect = file, dialect
        sample = file.read(_SAMPLE_CHARACTERS)
        if "\0" in sample:
            raise UnicodeError("it holds null bytes")
        self.delimiter, top = _split_top(sample, dialect, request.expected)
        self.header = find_header(top, dialect, request.expected)
        self.top = [row for row in top[self.header.start :][:TOP_ROWS] if not row.is_comment]
        self.width = max([1, *map(len, top[self.header.start :]), 0 if dialect.columns else len(self.header.names)])
        check_size(0, self.width)
        names = self.header.names[: self.width]
        self.as_text = {at for at, name in enumerate(names) if request.is_text(name)}
        self.used = [at for at, name in enumerate(names) if request.is_used(name)]
        self.values = [at for at, name in enumerate(names) if request.holds_values(name)]
        self.filled = {at for at, name in enumerate(names) if request.is_filled(name)}
        self.skipped = dict.fromkeys(dialect.skip_rows, LISTED)
        self.rows_are_lines = False  # until no cell is seen to span lines
        self.decimal = Evidence(map(self._top_cells, self.values)).decimal(dialect)  # None until something shows it

    def sheet(self) -> Sheet:
        cells = self._read()
        self._check_quotes(cells)
        if others := other_rows(cells, self.header):
            self.skipped |= others
            del cells
            cells = self._read()  # their words had made text of the number columns
        self._check_short_rows(cells)
        if unsure := self._unsure_columns(cells):
            self.as_text |= unsure
            del cells
            cells = self._read()
        # `skip_rows` may list rows past the end of the file.
        last = cells.index[-1] if len(cells) else self.header.start
        if beyond := sorted(number for number in {*self.dialect.skip_rows} if number > last):
            for number in [number for number, row in self._rows(beyond) if not row]:
                del self.skipped[number]
        return make_sheet(cells, self.header, self._marks(cells), self.skipped)._replace(source="text")

    def _read(self) -> pd.DataFrame:
        """Columns are known by position, and rows by their number in the file."""
        first = self.header.start + 1
        skipped = sorted(number - first for number in self.skipped if number >= first)
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):  # mixed columns are judged
                cells = pd.read_csv(
                    self._at_data(),
                    sep=r"\s+" if self.delimiter == " " else self.delimiter,
                    names=range(self.width),
                    skiprows=skipped or None,
                    nrows=min(MAX_ROWS, MAX_CELLS // self.width) + 1,
                    dtype=dict.fromkeys(self.as_text, str),
                    decimal=self.decimal or ".",  # `thousands` is not passed: pandas would read 1,5 as 15
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    keep_default_na=False,
                    na_values=[""],
                    **_EXACT,
                )
        except pd.errors.ParserError as error:
            if found := re.search(r"fields in line (\d+)", str(error)):
                number, row = next(self._rows([first + int(found[1]) - 1]))
                spanning = next((cell for cell in row if "\n" in cell), None)
                raise _stray_quote(number, spanning) if spanning else too_many_values(number, self.header) from error
            if found := re.search(r"EOF inside string starting at row (\d+)", str(error)):
                raise InputError(f'Row {first + int(found[1])} opens a quote (") that is never closed.') from error
            raise
        check_size(*cells.shape)
        numbers = pd.RangeIndex(first, first + len(cells) + len(skipped))
        cells.index = numbers.difference(list(self.skipped))[: len(cells)]
        return cells

    def _at_data(self) -> TextIO:
        self.file.seek(0)
        list(islice(_split(self.file, self.delimiter), self.header.start))
        return self.file

    def _rows(self, numbers: Iterable[int]) -> Iterator[tuple[int, list[str]]]:
        """Some rows as the file has them, by their rising numbers. Where each row is a line, the rest stay unsplit."""
        file, at = self._at_data(), self.header.start
        rows = _records(file, self.delimiter)
        for number in numbers:
            deque(islice(file if self.rows_are_lines else rows, number - at - 1), maxlen=0)
            at = number
            yield number, next(rows, [])

    def _top_cells(self, at: int) -> list[str]:
        return [row[at] for row in self.top if at < len(row)]

    def _check_quotes(self, cells: pd.DataFrame) -> None:
        """Two stray quotes make one cell of all the lines between them. A note of several lines is not like rows."""
        between = re.compile(r"\s+" if self.delimiter == " " else f"[\n{re.escape(self.delimiter)}]")
        untyped = _untyped(cells, cells.columns)
        named, numbers = len(self.header.names), max((self.width - len(untyped)) / 2, 1)
        self.rows_are_lines = True
        for at in untyped:
            for number, cell in cells[at][matching(cells[at], "\n")].items():
                self.rows_are_lines = False
                parts = [part.strip() for part in between.split(cell)]
                is_like_rows = len(parts) >= named and Row(parts).numbers >= numbers
                if is_like_rows or (self.width > named and cells.loc[number].iloc[named:].notna().any()):
                    raise _stray_quote(number, cell)

    def _check_short_rows(self, cells: pd.DataFrame) -> None:
        """In a row that lacks a cell, later values slip one column. Only a last cell that is needed would show it."""
        last = min(len(self.header.names), self.width) - 1
        if self.dialect.short_rows or not self.header.names[last]:
            return
        has_words = Row(self._top_cells(last)).numbers == 0  # a word would not pass for a number
        if last not in self.filled and (last in self.used or not self.values or has_words):
            return
        lacking = cells[cells[last].isna()].notna()
        needed = [at for at in self.values if at not in self.filled]
        suspects = lacking.index[lacking[needed].all(axis="columns") & lacking[self.used].any(axis="columns")]
        for number, row in self._rows(suspects):
            if len(row) <= last:
                raise InputError(
                    f"Row {number} has {len(row)} values for {last + 1} columns, so some may stand in the wrong one. "
                    "Correct it, or set `short_rows: true` if rows leave out their last cells."
                )

    def _unsure_columns(self, cells: pd.DataFrame) -> set[int]:
        """The columns whose text is needed, since pandas may have taken it for the wrong numbers."""
        floats = {at: cells[at].to_numpy() for at in self.values if cells[at].dtype.kind == "f"}
        # pandas types a large file in pieces, so one piece of a text column may have turned `01` into 1.
        mixed = {at for at in _untyped(cells, self.values) if is_mixed(cells[at])}
        mostly_text = {at for at in mixed if cells[at].isin(distinct_texts(cells[at])).mean() > 0.5}
        if not self.decimal and any(map(_has_decimal_points, floats.values())):
            self.decimal = "."
        if self.decimal:
            return mostly_text
        evidence = Evidence(distinct_texts(cells[at]) for at in _untyped(cells, self.values))
        if self.delimiter == ";" or evidence.decimal(self.dialect) == "," or evidence.doubtful:
            return mixed | floats.keys()
        # A column that runs 998, 999, 1.000 is in doubt by itself.
        partly_whole = {at for at, values in floats.items() if 0.01 < np.mean(values == np.floor(values)) < 1}
        return mixed if self.delimiter == "," else mixed | partly_whole

    def _marks(self, cells: pd.DataFrame) -> Marks:
        dialect = self.dialect.model_copy(update={"decimal": self.decimal})
        return Evidence(distinct_texts(cells[at]) for at in _untyped(cells, self.values)).marks(dialect, self.delimiter)


def _untyped(cells: pd.DataFrame, columns: Iterable[int]) -> list[int]:
    """Those that pandas did not read as numbers. Taking each out to ask would slow a wide table."""
    dtypes = cells.dtypes.tolist()
    return [at for at in columns if dtypes[at].kind not in "biuf"]


def _stray_quote(row: int, cell: str) -> InputError:
    return InputError(
        f'Row {row} opens a quote (") that makes one cell of {cell.count("\n") + 1} lines, which look like rows. '
        "Close or remove the quote. If it is one cell, save the table as Parquet or .xlsx."
    )


def _has_decimal_points(values: np.ndarray) -> bool:
    """Whether some fraction cannot have been a whole number with a point between its thousands."""
    fractions = np.abs(values[np.isfinite(values) & (values != np.floor(values))])
    return bool(((fractions < 1) | (fractions >= 1000) | (fractions != fractions.round(3))).any())


def _split_top(sample: str, dialect: Dialect, expected: Collection[str]) -> tuple[str, list[Row]]:
    """The delimiter that makes rows as wide as a header that holds the `expected` names, and the first rows.

    General sniffers go by the rows alone, so decimal commas and runs of spaces mislead them.
    """

    def top(delimiter: str, count: int) -> list[Row]:
        rows: list[Row] = []
        with suppress(csv.Error):  # a cell that is too long: the wrong delimiter, or a quote that is never closed
            for row in islice(_split(io.StringIO(sample), delimiter), count + (dialect.header_row or 0)):
                rows.append(Row() if len(rows) + 1 in dialect.skip_rows else row)
        return rows

    for count in (TOP_ROWS, FURTHEST_HEADER):
        tops = {delimiter: top(delimiter, count) for delimiter in dialect.delimiter or _DELIMITERS}
        fits = {delimiter: header_fit(rows, dialect, expected) for delimiter, rows in tops.items()}
        best = max(fits, key=fits.__getitem__)
        if fits[best][0]:
            break
    return best, tops[best]


def _split(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Takes no line beyond the row that it gives."""
    lines = iter(lines)
    for line in lines:
        row = Row()
        row.line = line
        # numpy saves its header as a comment. A quote in a comment ends with its line.
        row += next(_records([line.removeprefix("# ")] if row.is_comment else chain([line], lines), delimiter), [])
        yield row


def _records(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
