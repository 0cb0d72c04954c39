"""Values that would give a wrong result: class labels, codes for a missing value, wild targets and summary rows."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqjobs.data.settings import FrameSettings
from uqjobs.data.tabular.columns import Column
from uqjobs.data.tabular.sheet import Sheet
from uqjobs.data.tabular.spelling import matching
from uqjobs.errors import InputError

type Values = NDArray[np.float64]
type Rows = NDArray[np.int64]

# A gap between values is measured in ranges of the values on its inner side.
NOTICED_GAP = 2
REFUSED_GAP, REFUSED_GAP_AMONG_FEW = 4, 10

_CODE = re.compile(r"-9+(\.9+)?|99+(\.9+)?|-3276[78]|32767|65535")
_FEWEST_JUDGED, _FEW = 8, 100  # distinct values

_WORD = (
    r"(?:(?:grand |sub-?)?totals?|sum|average|avg|mean|median"
    r"|summe|gesamt|mittelwert|totale|totaal|somme|moyenne|promedio)"
)
_LABEL = rf"^\s*{_WORD}\b|\b{_WORD}\W*$"
_COLUMNS_COMPARED = 10
_ROWS_COMPARED = 20
# In standard deviations of the column. With no label to go by, a match must be too close for chance.
_ROUNDING, _UNLABELLED_ROUNDING = 0.01, 0.001

log = logging.getLogger("uqjobs")


class _Far(NamedTuple):
    value: float  # the nearest of those beyond the gap
    gap: float
    spread: float  # the range of the values inside the gap, in ranges of their middle 80%


def check_target(column: Column, y: NDArray[np.float64], settings: FrameSettings) -> None:
    values = np.unique(y)
    if len(values) == 2 and len(y) > 3 and "two_valued_target" not in settings.allow:
        raise InputError(
            f"The target {column.name!r} has only two values, {values[0]:g} and {values[1]:g}. That is classification, "
            "and these methods do regression. To treat it as a number anyway, set `allow: [two_valued_target]`."
        )
    if "far_targets" in settings.allow:
        return
    remedy = "If it is a true value, set `allow: [far_targets]`."
    if (code := missing_code(y)) is not None:
        what = "is far from all other targets, like a code for a missing value"
        raise column.fault(y == code, what, f"If it is one, set `missing_values: [{code:.15g}]`. {remedy}")
    advice = f"If it is wrong, correct it or list it in `missing_values`. {remedy}"
    for far in _far_values(values):
        is_above = far.value > np.median(values)
        beyond = y >= far.value if is_above else y <= far.value
        if beyond.mean() >= 0.5:  # they are the usual values, as the zeros of a target that is mostly zero
            continue
        what = f"is far from the other targets, which lie between {y[~beyond].min():g} and {y[~beyond].max():g}"
        is_zero_inflated = far.value == 0 and beyond.mean() >= 0.05
        # The heavier the tail of the other values, and the fewer they are, the wider the gaps that chance leaves.
        limit = max(far.spread**2, REFUSED_GAP if len(values) >= _FEW else REFUSED_GAP_AMONG_FEW)
        if far.gap > limit and not is_zero_inflated:
            raise column.fault(beyond, what, advice)
        log.warning("%s: %s", settings.name, column.fault(beyond, what, f"It is used as it is. {advice}"))


def missing_code(values: NDArray[np.float64]) -> float | None:
    """A value such as -999 that is further from the others than they spread, or is their only negative one."""
    codes = [end for end in (values.min(), values.max()) if _CODE.fullmatch(f"{end:.15g}")]
    if not codes or (others := values[~np.isin(values, codes)]).size == 0:
        return None
    low, high = others.min(), others.max()
    for code in codes:
        if 0 < high - low < max(low - code, code - high) or (code <= -99 and low >= 0):
            return float(code)
    return None


def _far_values(values: NDArray[np.float64]) -> Iterator[_Far]:
    """The widest gap among the outermost of the sorted, distinct `values`, at each end where it is noticeable."""
    if len(values) < _FEWEST_JUDGED:
        return
    outer = min(max(3, len(values) // 100), len(values) // 5)
    middle = np.ptp(np.quantile(values[outer:-outer], [0.1, 0.9]))
    for sign in (1, -1):
        ordered = sign * values[::sign]
        ranges = ordered[-outer - 1 : -1] - ordered[outer]
        gaps = np.diff(ordered[-outer - 1 :]) / ranges
        if gaps[widest := gaps.argmax()] > NOTICED_GAP:
            yield _Far(sign * ordered[widest - outer], gaps[widest], ranges[widest] / middle)


def check_no_summary(
    sheet: Sheet, y: Values, features: Sequence[Values], dropped: Rows, settings: FrameSettings
) -> None:
    if "summary_rows" not in settings.allow and (summary := find_summary(sheet.cells, y, features, dropped)):
        skip = "" if sheet.source == "frame" else ", or list them in `skip_rows`"
        raise InputError(
            f"Row {sheet.cells.index[summary[0]]} {summary[1]}. Remove all such rows{skip}. "
            "If it is data, set `allow: [summary_rows]`."
        )


def find_summary(cells: pd.DataFrame, y: Values, features: Sequence[Values], dropped: Rows) -> tuple[int, str] | None:
    """The position of a row that totals or averages others, and what shows it. `features` are the number features.

    A gap counts for nothing in a sum or a mean, and a row is judged by the values that it has. `dropped` are the
    positions before which a row without a target stood.
    """
    columns = [y, *features[:_COLUMNS_COMPARED]]
    for at in range(cells.shape[1]):
        labels = cells.iloc[:, at]
        if (row := _labelled(labels, columns, dropped)) is not None:
            return row, f"is labelled {labels.iloc[row].strip()[:40]!r}, and summarises other rows"
    if len(y) > 5:
        for row in _totals(columns, dropped):
            return row, "is the total of other rows"
        for row, rest in ((0, slice(1, None)), (len(y) - 1, slice(-1))):
            means = (_is_mean(values[row], values[rest], _UNLABELLED_ROUNDING) for values in _filled(columns, row))
            if features and all(means):
                return row, "is the mean of the other rows"
    return None


def _labelled(labels: pd.Series, columns: Sequence[Values], dropped: Rows) -> int | None:
    """`Average` may be an ordinary category. A summary's label stands once at an end, or its numbers agree."""
    is_labelled = matching(labels, _LABEL)
    if not 0 < is_labelled.sum() < len(labels) - 1:
        return None
    rows, plain = np.flatnonzero(is_labelled), np.flatnonzero(~is_labelled)
    for row in rows[(rows < plain[0]) | (rows > plain[-1])][:_ROWS_COMPARED]:
        label = labels.iloc[row]
        if re.fullmatch(rf"\s*{_WORD}\W*", label, re.IGNORECASE) and (labels == label).sum() == 1:
            return int(row)
    blocks = np.split(plain, np.flatnonzero(np.diff(plain) > 1) + 1)
    starts = [block[0] for block in blocks]

    def summarises(row: int) -> bool:
        after = int(np.searchsorted(starts, row))
        return any(
            _agree(
                _is_sum(values[row], values[block]) or _is_mean(values[row], values[block])
                for values in _comparable(columns, row, block, dropped)
            )
            for block in (*blocks[max(after - 1, 0) : after + 1], plain)
        )

    summaries = [row for row in rows[:_ROWS_COMPARED].tolist() if summarises(row)]
    return summaries[0] if len(summaries) > len(rows[:_ROWS_COMPARED]) / 2 else None


def _totals(columns: Sequence[Values], dropped: Rows) -> Iterator[int]:
    """Rows with no label that add up the rows above them, those below them, or both."""
    y = columns[0]
    for side in ("both", "above", "below"):
        # A total is half of the sum that includes it.
        sums = np.full(len(y), y.sum()) if side == "both" else y.cumsum() if side == "above" else y[::-1].cumsum()[::-1]
        with np.errstate(all="ignore"):
            sums /= y
        for row in np.flatnonzero((sums > 2 - 1e-4) & (sums < 2 + 1e-4))[:_ROWS_COMPARED]:
            summed = np.r_[: row if side != "below" else 0, row + 1 if side != "above" else len(y) : len(y)]
            if np.count_nonzero(y[summed]) < (5 if side == "both" else 10):
                continue
            filled = _comparable(columns, int(row), summed, dropped)
            is_sum = [_is_sum(values[row], values[summed]) for values in filled]
            # Small whole numbers add up by chance, but then not to more than each of them.
            is_beyond = [abs(values[row]) > np.abs(_known(values[summed])).max(initial=0) for values in filled]
            if (row in (0, len(y) - 1) and is_beyond[0]) or (
                len(columns) > 1 and _agree(iter(is_sum)) and np.logical_and(is_sum, is_beyond).any()
            ):
                yield int(row)


def _filled(columns: Sequence[Values], row: int) -> list[Values]:
    return [values for values in columns if not np.isnan(values[row])]


def _comparable(columns: Sequence[Values], row: int, others: Rows, dropped: Rows) -> Sequence[Values]:
    """A summary takes in the features of a row without a target, so beside such a row only the target can agree."""
    is_beside = ((dropped >= others[0]) & (dropped <= others[-1] + 1)).any()
    return columns[:1] if is_beside else _filled(columns, row)


def _known(values: Values) -> Values:
    return values[~np.isnan(values)]


def _agree(matches: Iterator[bool]) -> bool:
    """The target's comes first, and must hold. So must that of some feature, if there is any."""
    return next(matches) and any(list(matches) or [True])


def _is_sum(value: float, others: Values) -> bool:
    return _is_near(value, np.sum, others, _ROUNDING, slack=1e-4 * abs(value))


def _is_mean(value: float, others: Values, rounding: float = _ROUNDING) -> bool:
    return _is_near(value, np.mean, others, rounding)


def _is_near(value: float, statistic: Callable, others: Values, rounding: float, slack: float = 0.0) -> bool:
    """Equal values say nothing, since any row matches their mean."""
    others = _known(others)
    return bool(others.size and np.ptp(others) and abs(value - statistic(others)) <= slack + rounding * others.std())
