"""How a cell spells a number, or the lack of a value."""

import re
from collections.abc import Callable, Iterable
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from uqjobs.data.settings import Dialect, tidy
from uqjobs.errors import InputError

MISSING = {"", "na", "n/a", "nan", "null", "#n/a", "<na>", "nat", "?", "-", "--", "–", "—", "."}
ANY_NUMBER = re.compile(r"[-+−]?(\d+([' ]\d{3})*([.,]\d*)*|[.,]\d+)([eE][-+]?\d+)?")  # whatever its marks mean

_SPECIAL = {"true": 1.0, "false": 0.0, "inf": np.inf, "+inf": np.inf, "-inf": -np.inf, "infinity": np.inf}
_DECIMAL = re.compile(r"[-+−]?(?:[1-9]\d{0,2}(?P<thousands>[.,' ])(?:\d{3}\1)*\d{3}|\d*)(?P<decimal>[.,])\d+([eE].*)?")
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}(?P<thousands>[.,' ])(?:\d{3}\1)*\d{3}")
_HUNDREDS = re.compile(r"[-+−]?\d{3}")


class Marks(NamedTuple):
    decimal: str = "."
    thousands: str | None = None


class Evidence:
    """What columns of text show of their marks. `1.234,5` and `0,25` settle what they mean; `1,234` alone does not."""

    def __init__(self, columns: Iterable[Iterable[str]]) -> None:
        self.decimals: list[str] = []
        self.groupings: list[str] = []
        self.doubtful: list[tuple[str, str, bool]] = []  # a cell, its mark, and whether it stands among bare hundreds
        self.unmixed: list[str] = []  # the marks of doubtful cells, in columns that have no other mark
        for column in columns:
            self._add([text for cell in column if (text := tidy(cell)).casefold() not in MISSING])

    def decimal(self, dialect: Dialect) -> str | None:
        thousands = dialect.thousands or _commonest(self.groupings)
        implied = {",": ".", ".": ","}.get(thousands or "")
        return dialect.decimal or (dialect.thousands and implied) or _commonest(self.decimals) or implied

    def marks(self, dialect: Dialect, delimiter: str | None = None) -> Marks:
        decimal = self.decimal(dialect)
        for cell, mark, among_hundreds in () if decimal else self.doubtful:
            # A point is in doubt beside semicolons, which come from countries that group digits with it, and in a
            # column that runs 998, 999, 1.000.
            if mark == "," or delimiter == ";" or (among_hundreds and delimiter != ","):
                raise InputError(
                    f"The value {cell!r} could be {cell.replace(',', '.')} or {cell.replace(mark, '')}. "
                    f'Set `decimal: "{mark}"` for the first or `thousands: "{mark}"` for the second.'
                )
        decimal = decimal or "."
        groupings = [mark for mark in self.groupings or self.unmixed if mark != decimal]
        return Marks(decimal, dialect.thousands or _commonest(groupings))

    def _add(self, texts: list[str]) -> None:
        numbers = list(filter(ANY_NUMBER.fullmatch, texts))
        if len(numbers) < len(texts) / 2:
            return
        decimals: list[str] = []
        doubtful: dict[str, str] = {}
        for cell in numbers:
            grouped, fractional = _GROUPED.fullmatch(cell), _DECIMAL.fullmatch(cell)
            if grouped and fractional and not fractional["thousands"]:
                doubtful.setdefault(grouped["thousands"], cell)
            elif grouped:
                self.groupings.append(grouped["thousands"])
            elif fractional and fractional["decimal"] != fractional["thousands"]:
                decimals.append(fractional["decimal"])
                self.groupings.extend(filter(None, [fractional["thousands"]]))
        self.decimals += decimals
        self.doubtful += [(cell, mark, any(map(_HUNDREDS.fullmatch, numbers))) for mark, cell in doubtful.items()]
        if len(doubtful) == 1 and not decimals:
            self.unmixed += doubtful


def number_reader(marks: Marks) -> Callable[[str], float]:
    """A function from tidy text to its number, or to NaN."""
    decimal, thousands = marks
    whole = rf"(\d+|[1-9]\d{{0,2}}({re.escape(thousands)}\d{{3}})+)" if thousands else r"\d+"
    pattern = re.compile(rf"[-+−]?({whole}(\{decimal}\d*)?|\{decimal}\d+)([eE][-+]?\d+)?")
    plain = str.maketrans({"−": "-", decimal: ".", **({thousands: ""} if thousands else {})})
    return lambda text: (
        float(text.translate(plain)) if pattern.fullmatch(text) else _SPECIAL.get(text.casefold(), np.nan)
    )


def as_text(value: Any) -> str:
    """The same for a cell whichever format stored it: 3.0 is `3`."""
    if isinstance(value, str):
        return tidy(value)
    if pd.isna(value):
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def is_typed(cells: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(cells)


def is_mixed(cells: pd.Series) -> bool:
    """Whether text stands among values of another type."""
    return pd.api.types.infer_dtype(cells) in ("mixed", "mixed-integer") and bool(distinct_texts(cells))


def distinct_texts(cells: pd.Series) -> list[str]:
    """The cells that are stored as text, each once."""
    if cells.dtype.kind not in "OU":
        return []
    try:
        return [value for value in cells.unique().tolist() if isinstance(value, str)]
    except (TypeError, NotImplementedError):  # lists or records
        return []


def matching(cells: pd.Series, pattern: str) -> NDArray[np.bool_]:
    """Which cells are text in which `pattern` occurs, in any letter case. Arrow's search is the quick one."""
    if cells.dtype.kind not in "OU":
        return np.zeros(len(cells), bool)
    # Searching each text once saves time for categories, but would cost time and memory for identifiers.
    if pd.api.types.is_string_dtype(cells) and cells.head(1000).nunique() > 500:
        found = pc.match_substring_regex(pa.array(cells, pa.large_string()), pattern, ignore_case=True)
        return np.asarray(found.fill_null(False))
    texts = pa.array(distinct_texts(cells), pa.large_string())
    found = texts.filter(pc.match_substring_regex(texts, pattern, ignore_case=True)).to_pylist()
    return cells.isin(found).to_numpy() if found else np.zeros(len(cells), bool)


def _commonest(marks: list[str]) -> str | None:
    return mode(marks) if marks else None
