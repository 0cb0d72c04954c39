"""What a column holds: numbers, categories or times. A doubtful column is refused, never guessed at."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqjobs.data.settings import ISO, MissingValues, find_column, folded
from uqjobs.data.tabular.sheet import Sheet
from uqjobs.data.tabular.spelling import ANY_NUMBER, MISSING, Marks, as_text, is_typed, number_reader
from uqjobs.data.tabular.times import best_readings, parse_times
from uqjobs.errors import InputError

MAX_CATEGORIES = 1_000
MAX_MAGNITUDE = 1e30  # its square fits float64, and it fits float32

_QUANTITY = re.compile(
    r"(?P<before>[-+−(<>≤≥~≈'=\"]*\s?(?:[A-Z]{0,2}[$€£¥₹₩₽]|[A-Z]{3} |(?i:kr|rs|fr|ca|approx)\.? )?\s?[-+−]?)"
    r"[.,]?\d+(?:[.,' ]\d+)*(?:[eE][-+]?\d+)?\s?(?P<after>.{0,24})",
    re.ASCII,
)
_RANK_OR_BAND = re.compile(r"\d+(st|nd|rd|th)\b|[\d.,]+ ?(-|–|to) ?\d", re.IGNORECASE)
_ZEROS = re.compile(r"(?<=\d)[.,]00?$")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"\d{1,4}([-/.])\d\d?\1\d{1,4}|\d{4}-\d\d$|(-?\d+ days )?\d\d?:\d\d"
    rf"|(\w+,? )?(\d\d?\w*[-. ]+{_MONTH}[-, ]+|{_MONTH}[- ])\d",
    re.IGNORECASE,
)
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|idx|index|key|no|nr|row)\.?$|^id[\W_])|[a-z](Id|ID)$")


class Column:
    """Text is examined once for each distinct value, and a column that pandas read as numbers not at all."""

    def __init__(self, sheet: Sheet, name: str, gaps: NDArray[np.bool_] | None = None) -> None:
        """The rows that are marked in `gaps` are left out."""
        self.name, self.rows = name, len(sheet.cells)
        self.marks, self.source = sheet.marks, sheet.source
        self.cells = sheet.cells[name] if gaps is None else sheet.cells[name][~gaps]
        self.is_typed = is_typed(self.cells)

    def missing(self, categories: Collection[str], codes: Sequence[str]) -> NDArray[np.bool_]:
        """`categories` are those of the usual markers, such as `NA`, that this column has as values."""
        if self.cells.dtype.kind == "M" and not codes:
            return self.cells.isna().to_numpy()
        numbers = [number for code in codes if not np.isnan(number := number_reader(Marks())(code))]
        if self.is_typed:
            # In 32 bits, -999.9 is another number.
            dtype = np.float32 if str(self.cells.dtype).lower() == "float32" else np.float64
            is_code = np.isin(self.cells.to_numpy(dtype, na_value=np.nan), np.array(numbers, dtype)) if codes else False
            return self.cells.isna().to_numpy() | is_code
        markers = {"", *MISSING.difference(categories), *map(folded, codes)}
        markers |= {f"{code} 00:00:00" for code in codes}  # as a spreadsheet's date is spelt
        missing = np.array([text.casefold() in markers for text in self._texts])
        return (missing | np.isin(self._numbers, numbers) if numbers else missing)[self._codes]

    def is_number(self) -> bool:
        """Whether the column is meant to hold numbers, though some cells may not."""
        if self.is_typed or self._mostly(~np.isnan(self._numbers)):
            return True
        if self._mostly([_DATE.match(text) for text in self._texts]):
            raise InputError(
                f"Column {self.name!r} holds dates or times, such as {self._texts[0]!r}. List it in `dates` to use "
                "it, leave it out with `ignore`, or split on it with `shift: time` and `by`."
            )
        if self._mostly([ANY_NUMBER.fullmatch(text) for text in self._texts]):
            return True
        # Many numbers share a unit, whereas categories such as `1Fam` and `2fmCon` each have their own letters.
        units = [_unit(text) for text in self._texts]
        counts = Counter(re.sub(r"\d+", "0", unit) for unit in units if unit is not None)
        shared = max(counts.values(), default=0)
        return self._mostly([unit is not None for unit in units]) and shared > (2 if len(counts) == 1 else 8)

    def numbers(self, remedy: str = "") -> NDArray[np.float64]:
        values = self.cells.to_numpy(np.float64) if self.is_typed else self._numbers[self._codes]
        if (wrong := np.isnan(values)).any():
            text = self._texts[self._codes[wrong.argmax()]]
            if ANY_NUMBER.fullmatch(text):
                raise self.fault(
                    wrong, "is not a plain number", "Set `decimal` or `thousands` to say how it is written."
                )
            unit = _unit(text)
            action = "Write it with a leading minus" if unit in ("()", "-") else f"Write its value without {unit!r}"
            remedy = f"{action if unit else 'Correct it'}{remedy}."
            raise self.fault(wrong, "is not a plain number", remedy, may_be_no_data=not unit)
        if (wrong := np.abs(values) > MAX_MAGNITUDE).any():
            raise self.fault(wrong, f"is infinite or beyond ±{MAX_MAGNITUDE:g}", "Correct or remove it.")
        return values + 0.0  # turns -0.0 into 0.0, which not every format tells apart

    def categories(self) -> tuple[NDArray[np.int64], list[str]]:
        """Each row's position in the sorted categories, and those."""
        known = set(self._texts)
        # Of two joined exports, one may have written 3 as `3.0`.
        texts = [whole if (whole := _ZEROS.sub("", text)) in known else text for text in self._texts]
        positions, categories = pd.factorize(np.array(texts, object), sort=True)
        return positions.astype(np.int64)[self._codes], list(categories)

    def times(self, date_format: str) -> NDArray:
        """Values that sort as the times do."""
        if date_format == ISO and (self.is_typed or not np.isnan(self._numbers).any()):
            return self.numbers()
        return self._dates(date_format)[0].asi8

    def seconds(self, date_format: str) -> tuple[NDArray[np.float64], str]:
        """Each date in seconds since 1970, and the format that they were read in."""
        times, date_format = self._dates(date_format)
        return times.as_unit("us").asi8 / 1e6, date_format

    def _dates(self, date_format: str) -> tuple[pd.DatetimeIndex, str]:
        if self.cells.dtype.kind == "M":
            return pd.DatetimeIndex(pd.to_datetime(self.cells, utc=True)), ISO
        # A spreadsheet may have its own dates among text.
        is_text = np.array([not isinstance(value, date) for value in self._distinct[1]])
        texts = np.array(self._texts, object)
        readings = best_readings(texts[is_text].tolist(), date_format)
        (date_format, times), *others = readings.items()
        positions = np.argsort(np.argsort(~is_text, kind="stable"))[self._codes]
        if others:
            differs = np.append(times != others[0][1], np.zeros((~is_text).sum(), bool))[positions]
            choices = " or ".join(f'`date_format: "{each}"`' for each in readings)
            raise self.fault(differs, "could have the day or the month first", f"Set {choices}.")
        if not is_text.all():
            own = parse_times(texts[~is_text].tolist(), ISO)
            is_half_converted = len(times) and (times.day > 12).all() and (own.day <= 12).all()
            if is_half_converted and re.match(r"%d.%m|%m.%d", date_format) and (own.day != own.month).any():
                remedy = "A spreadsheet may have swapped the others' day and month. Import the column into it as text."
                raise self.fault(is_text[self._codes], "is text, unlike the dates with a day up to 12", remedy)
            times = times.as_unit("us").append(own.as_unit("us"))
        if (wrong := times.isna()[positions]).any():
            example = 'Correct it, or say how dates are written, as in `date_format: "%d/%m/%Y"`.'
            raise self.fault(wrong, f"is not a date in the format {date_format}", example, may_be_no_data=True)
        return times[positions], date_format

    def check_is_measurement(self, values: NDArray[np.float64], is_only_feature: bool) -> None:
        """A few values among many gaps are too little to go by."""
        if len(values) < np.clip(self.rows, 3, 10) or values[0] % 1 or (values != np.floor(values)).any():
            return
        is_named_so = _IDENTIFIER_NAME.search(self.name) and len(np.unique(values)) > 0.9 * len(values)
        steps = np.diff(values)  # a counter jumps where rows were left out
        is_counter = ((steps >= 1) & (steps <= np.diff(self.cells.index))).all() and np.median(steps) == 1
        is_identifier = is_named_so or (not is_only_feature and is_counter)
        is_date = values.min() > 1900_00_00 and values.max() < 2100_00_00
        is_date = is_date and ((values % 10_000 < 1232) & (values % 100 < 32)).all()
        if is_identifier or is_date:
            raise InputError(
                f"Column {self.name!r} looks like {'a date' if is_date else 'an identifier or a row counter'}. "
                f"Leave it out with `ignore`, or list it in {'`dates`' if is_date else '`features`'} to use it."
            )

    def check_categories(self, categories: list[str], is_declared: bool) -> None:
        count = len(categories)
        most = max(len(self.cells) / 2, min(self.rows / 2, 20), 5)  # a column that is mostly gaps repeats little
        if count > MAX_CATEGORIES or (not is_declared and count > most):
            choice = f"the limit is {MAX_CATEGORIES:,}" if count > MAX_CATEGORIES else "or list it in `categorical`"
            raise InputError(
                f"Column {self.name!r} has {count:,} different texts in {len(self.cells):,} rows, like an identifier. "
                f"Leave it out with `ignore` ({choice})."
            )
        spellings: dict[str, str] = {}
        for category in () if is_declared else categories:
            if (other := spellings.setdefault(category.casefold(), category)) != category:
                raise InputError(
                    f"Column {self.name!r} has both {other!r} and {category!r}. "
                    "Spell them alike, or list the column in `categorical` if they differ."
                )

    def fault(self, wrong: NDArray[np.bool_], what: str, remedy: str, may_be_no_data: bool = False) -> InputError:
        first, others = int(wrong.argmax()), int(wrong.sum()) - 1
        cell = self.cells.iloc[first]
        text = f"{cell:.15g}" if isinstance(cell, float) and not np.isnan(cell) else as_text(cell)
        shown = f" ({text[:40]!r})" if text else ""
        more = f"; the same is true of {others:,} more row{'s' * (others > 1)}" if others else ""
        if may_be_no_data and others < 3 and self.source != "frame":
            remedy += f" If the row is not data, set `skip_rows: [{self.cells.index[first]}]`."
        return InputError(f"Row {self.cells.index[first]} of column {self.name!r}{shown} {what}{more}. {remedy}")

    @cached_property
    def _distinct(self) -> tuple[NDArray[np.unsignedinteger], list[Any]]:
        try:
            codes, values = pd.factorize(self.cells, use_na_sentinel=False)
        except TypeError:
            raise InputError(f"Column {self.name!r} holds lists or records. Leave it out with `ignore`.") from None
        return codes.astype(np.min_scalar_type(len(values))), values.tolist()

    @property
    def _codes(self) -> NDArray[np.unsignedinteger]:
        return self._distinct[0]

    @cached_property
    def _texts(self) -> list[str]:
        return [as_text(value) for value in self._distinct[1]]

    @cached_property
    def _numbers(self) -> NDArray[np.float64]:
        """For each distinct value; NaN if it is not a number. A spreadsheet may have its own numbers among text."""
        read, pairs = number_reader(self.marks), zip(self._distinct[1], self._texts, strict=True)
        return np.array([float(value) if isinstance(value, int | float) else read(text) for value, text in pairs])

    def _mostly(self, passes: Any) -> bool:
        """Of the rows or of the distinct values, so that measurements among many `ND` still count as numbers."""
        passes = np.array(passes, bool)
        return bool(passes.mean() > 0.5 or passes[self._codes].mean() >= 0.5)


def with_gaps(values: NDArray, gaps: NDArray[np.bool_]) -> NDArray:
    """`values` in the rows that are not `gaps`, and NaN in those."""
    if not gaps.any():
        return values
    spread = np.full(len(gaps), np.nan, object if values.dtype == object else float)
    spread[~gaps] = values
    return spread


def missing_codes(declared: MissingValues, columns: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The user's codes for a missing value in each column."""
    if not isinstance(declared, dict):
        return dict.fromkeys(columns, declared)
    named = {find_column(name, columns, "missing_values"): codes for name, codes in declared.items()}
    return dict.fromkeys(columns, ()) | named


def _unit(text: str) -> str | None:
    """What stands around the number in `12 kg`, `$5` or `<0.1`. None if the text is no quantity."""
    found = None if _RANK_OR_BAND.match(text) else _QUANTITY.fullmatch(text)
    return None if found is None else found["before"].replace("-", "").replace("−", "").strip() + found["after"]
