"""Table files as people save them: delimited text, workbooks and Parquet."""

import csv
import zlib
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd
import pyarrow.parquet as pq

from uqjobs.data.settings import Dialect
from uqjobs.data.tabular.delimited import read_delimited
from uqjobs.data.tabular.layout import FURTHEST_HEADER, TOP_ROWS, Row, count_named, find_header, other_rows
from uqjobs.data.tabular.sheet import LISTED, Request, Sheet, check_size, make_sheet, sheet_of
from uqjobs.data.tabular.spelling import Evidence, distinct_texts
from uqjobs.errors import InputError, suggest
from uqjobs.paths import require_file

MAX_FILE_BYTES = 2 * 2**30
MAX_WORKBOOK_BYTES = 50 * 2**20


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
        return (_read_workbook if is_workbook else read_delimited)(path, dialect, request)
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
        tops = {name: _top(sheets[name], count, dialect) for name in ([dialect.sheet] if dialect.sheet else sheets)}
        if holding := [name for name, top in tops.items() if any(count_named(row, request.expected) for row in top)]:
            break
    if len(holding) > 1:
        raise InputError(f"Several sheets could be the table: {', '.join(holding)}. Name one with `sheet`.")
    name = next(iter(holding or tops))
    header = find_header(tops[name], dialect, request.expected)
    cells = sheets[name].set_axis(sheets[name].index + 1).iloc[header.start :]
    cells = cells.mask(cells == "")
    skipped = dict.fromkeys(dialect.skip_rows, LISTED)
    skipped |= other_rows(cells[~cells.index.isin(skipped)].infer_objects(), header)
    # Marks matter only for numbers that are stored as text.
    values = [at for at in cells if at < len(header.names) and request.holds_values(header.names[at])]
    evidence = Evidence(distinct_texts(cells[at][~cells.index.isin(skipped)]) for at in values)
    return make_sheet(cells, header, evidence.marks(dialect), skipped)


def _top(cells: pd.DataFrame, count: int, dialect: Dialect) -> list[Row]:
    rows = enumerate(cells.head(count + (dialect.header_row or 0)).to_numpy(), 1)
    return [Row(() if number in dialect.skip_rows else map(str, row)) for number, row in rows]
