"""A table to predict for: its features as they were in training, and its other columns as they are."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from uqjobs.data.encoding import Input
from uqjobs.data.settings import ISO, Dialect, FrameSettings, MissingValues, Reading, fills_gaps, find_column, folded
from uqjobs.data.tabular.columns import Column, missing_codes, with_gaps
from uqjobs.data.tabular.readers import read_sheet
from uqjobs.data.tabular.sheet import Request, Sheet, sheet_of
from uqjobs.data.tabular.spelling import MISSING, Marks, is_typed, number_reader
from uqjobs.errors import InputError
from uqjobs.settings import Settings

type Features = Mapping[str, Input]


class NewRows(NamedTuple):
    features: pd.DataFrame  # what `encode` takes
    table: pd.DataFrame  # all the columns; those of a text file that are not features are text
    marks: Marks | None  # of a text file
    sheet: Sheet

    def typed(self) -> pd.DataFrame:
        """The table, with numbers for each text column that loses nothing by it, as `00123` would."""
        table = self.table.copy(deep=False)
        for at, name in enumerate(table.columns):
            if self.marks and name not in self.features:
                table.isetitem(at, _as_numbers(table.iloc[:, at], self.marks.decimal))
        return table

    def as_written(self, typed: pd.DataFrame) -> pd.DataFrame:
        """`typed` with its text back, but for numbers that a CSV file would quote, or escape for their minus."""
        written = typed.copy(deep=False)
        for at, name in enumerate(self.table.columns):
            cells = typed.iloc[:, at]
            if self.marks and name not in self.features and is_typed(cells):
                has_commas = self.marks.decimal == "," and cells.dtype.kind == "f"
                if not has_commas and not self.table.iloc[:, at].str.startswith("-", na=False).any():
                    written.isetitem(at, self.table.iloc[:, at])
        return written


def read_new_rows(
    source: str | Path | pd.DataFrame, trained: Settings, encoding: Mapping[str, Any], given: Reading | None = None
) -> NewRows:
    """`trained` are the data settings of the sweep, and `given` the user's settings for this table."""
    features = {spec["column"]: spec for spec in encoding["inputs"]}
    given = given or Reading()
    codes = given.missing_values or (trained.missing_values if isinstance(trained, FrameSettings) else ())
    if isinstance(codes, dict):  # the sweep's may name the target, which a new table lacks
        codes = {name: each for name, each in codes.items() if given.missing_values or folded(name) in _fold(features)}
    fills, date_format = fills_gaps(trained), given.date_format or getattr(trained, "date_format", ISO)
    if isinstance(source, pd.DataFrame):
        sheet = sheet_of(source, keeps_empty=True)  # so that the result lines up with the frame
        return _new_rows(sheet, _find(features, sheet), features, codes, fills, date_format)
    path, expected = Path(source), _fold(features)
    numbers = {folded(name) for name, spec in features.items() if _is_number(spec)}
    request = Request(
        expected,
        is_used=lambda name: folded(name) in expected,
        is_text=lambda name: folded(name) not in numbers,
        is_filled=lambda name: fills and folded(name) in expected,
    )
    faults = []  # the one to tell is from the attempt that came furthest, or else assumed least
    for dialect in _dialects(trained, given):
        found = None
        try:
            sheet = read_sheet(path, dialect, request)
            found = _find(features, sheet)
            rows = _new_rows(sheet, found, features, codes, fills, date_format)
        except InputError as error:
            is_decoded = not isinstance(error.__cause__, UnicodeError)
            faults.append(((bool(found), is_decoded, -len(dialect.model_fields_set)), error))
        else:
            sheet.log_skipped(path)
            return rows
    fault = max(faults, key=lambda each: each[0])[1]
    raise InputError(f"{path}: {fault}") from fault


def _dialects(trained: Settings, given: Reading) -> Iterator[Dialect]:
    """A new table is most likely written as the training table was, but need not be.

    An encoding or a `header_row` that does not apply garbles or loses rows with no error, so those are tried last.
    """
    own = given.model_dump(include=set(Dialect.model_fields), exclude_unset=True)
    inherited = trained.model_dump(include=set(Dialect.model_fields) - {"skip_rows"}, exclude_defaults=True)
    if own.keys() & {"decimal", "thousands"}:
        inherited = {key: value for key, value in inherited.items() if key not in ("decimal", "thousands")}
    safe = {key: value for key, value in inherited.items() if key not in ("encoding", "header_row")}
    return iter(dict.fromkeys(Dialect(**settings | own) for settings in (safe, {}, inherited)))


def _fold(features: Features) -> set[str]:
    return {*map(folded, features)}


def _is_number(spec: Input) -> bool:
    return "categories" not in spec and "cycles" not in spec


def _find(features: Features, sheet: Sheet) -> dict[str, str]:
    """The feature that each column is."""
    names = [name for name in sheet.cells.columns if name]
    return {find_column(feature, names, "features"): feature for feature in features}


def _new_rows(
    sheet: Sheet, found: dict[str, str], features: Features, declared: MissingValues, fills: bool, date_format: str
) -> NewRows:
    codes = missing_codes(declared, [name for name in sheet.cells.columns if name])
    values = {}
    for name, feature in found.items():
        column, spec = Column(sheet, name), features[feature]
        # A marker such as `NA` is a gap unless training had it as a category, or gaps cannot be filled.
        categories = spec.get("categories", ())
        gaps = column.missing(MISSING if categories and not fills else {*map(folded, categories)}, codes[name])
        if gaps.any():
            if not fills:
                raise column.fault(gaps, "has no value", "Fill it in or remove the row.", may_be_no_data=True)
            column = Column(sheet, name, gaps)
        values[feature] = with_gaps(np.empty(0) if gaps.all() else _values(column, spec, date_format), gaps)
    table = sheet.cells.reset_index(drop=True).infer_objects()
    table.columns = pd.Index([found.get(name, name or f"Unnamed: {at}") for at, name in enumerate(table.columns)])
    for feature, spec in features.items():
        if _is_number(spec) and not is_typed(table[feature]):
            table[feature] = values[feature]
    return NewRows(pd.DataFrame(values, copy=False), table, sheet.marks if sheet.source == "text" else None, sheet)


def _values(column: Column, spec: Input, date_format: str) -> NDArray:
    if "categories" in spec:
        return _known_spellings(column, spec["categories"])
    return column.seconds(date_format)[0] if "cycles" in spec else column.numbers()


def _known_spellings(column: Column, categories: Sequence[str]) -> NDArray[np.object_]:
    """The cells, with `1.0` or `North` spelt as the training table's `1` or `north`."""
    spellings: dict[object, list[str]] = {}
    for category in categories:
        spellings.setdefault(_meaning(category), []).append(category)
    positions, texts = column.categories()
    for at, text in enumerate(texts):
        alike = [text] if text in categories else spellings.get(_meaning(text), [text])
        if len(alike) > 1:
            raise column.fault(positions == at, f"could be {alike[0]!r} or {alike[1]!r}", "Spell it as one of them.")
        texts[at] = alike[0]
    return np.array(texts, object)[positions]


def _meaning(text: str) -> object:
    """Exact, so that long codes stay apart. A comma before three digits could be either mark, and stays text."""
    plain = text if "," in text[-4:-3] else text.replace(",", ".")
    if not np.isfinite(number := number_reader(Marks())(plain)):
        return text.casefold()
    try:
        return Decimal(plain.replace("−", "-"))
    except InvalidOperation:  # true or false
        return Decimal(number)


def _as_numbers(cells: pd.Series, decimal: str) -> pd.Series:
    # `12E3` and a whole number of many digits are codes.
    fraction = rf"(0|[1-9]\d{{0,14}})(\{decimal}\d+([eE][-+]?\d+)?|[eE][-+]\d+)?"
    kinds = ((r"0|-?[1-9]\d{0,17}", pa.int64()), (f"-?{fraction}", pa.float64()), ("(?i)true|false", pa.bool_()))
    texts = pc.utf8_trim_whitespace(pa.array(cells, pa.large_string(), from_pandas=True))
    texts = pc.if_else(pc.is_in(pc.ascii_lower(texts), pa.array(MISSING)), None, texts)
    for pattern, kind in kinds:
        matches = (pc.match_substring_regex(part, f"^({pattern})$") for part in (texts[:100], texts))
        if all(pc.all(each, min_count=0).as_py() for each in matches):
            values = (pc.replace_substring(texts, ",", ".") if decimal == "," else texts).cast(kind)
            nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()} if values.null_count else {}
            return values.to_pandas(types_mapper=nullable.get) if values.null_count < len(values) else cells
    return cells
