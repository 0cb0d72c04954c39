"""Targets that would give a wrong result: classes, codes for a missing value, and wild values."""

import logging
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqjobs.data.settings import FrameSettings
from uqjobs.data.tabular.columns import Column
from uqjobs.errors import InputError

# A gap between values is measured in ranges of the values on its inner side.
NOTICED_GAP = 2
REFUSED_GAP, REFUSED_GAP_AMONG_FEW = 4, 10

_CODE = re.compile(r"-9+(\.9+)?|99+(\.9+)?|-3276[78]|32767|65535")
_FEWEST_JUDGED, _FEW = 8, 100  # distinct values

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
