"""Numbers, values and lists as they read in tables and sentences."""

import math
from collections.abc import Iterable, Mapping
from statistics import median_low
from typing import Any

NO_VALUE = "–"


def number(value: float, decimals: int | None = None) -> str:
    """With three significant digits, or with a column's `decimals` as far as the value's size makes them useful."""
    if math.isnan(value):
        return NO_VALUE
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    magnitude = _magnitude(value)
    decimals = 2 - magnitude if decimals is None else min(decimals, 5 - magnitude)
    if magnitude >= 5 or (decimals > 6 and value != 0):
        return _scientific(value, 2)
    return f"{value:z.{min(max(decimals, 0), 6)}f}".replace("-", "−")


def plus_minus(value: float, error: float, decimals: int) -> str:
    text = number(value, decimals)
    if math.isnan(error):
        return text
    return f"{text} ± {_scientific(error, 1) if 'e' in text else number(error, decimals)}"


def column_decimals(values: Iterable[float], errors: Iterable[float]) -> int:
    """Enough for three digits of the smallest value, and up to two more to show a typical error."""
    values = list(values)
    spreads = [error for error in errors if 0 < error < math.inf]
    sizes = [abs(value) for value in values if 0 < abs(value) < math.inf]
    # An NLL that happens to lie near zero needs no more decimals than its error has.
    error = (median_low if any(value < 0 for value in values) else min)(spreads or [0.0])
    least = 2 - _magnitude(max(min(sizes, default=1.0), 10 * error))
    return max(least, min(-_magnitude(median_low(spreads or [1.0])), least + 2))


def interval(low: float, high: float, decimals: int | None = None) -> str:
    return "" if math.isnan(low) else f"[{number(low, decimals)}, {number(high, decimals)}]"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p, 3)


def p_equals(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p_value(p)}"


def value_text(value: Any) -> str:
    """A hyperparameter's value, much as it is written in a sweep file."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(value_text, value))}]"
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"
    return str(value)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def axes_text(axes: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value_text(value)}" for key, value in axes.items())


def listing(items: Iterable[str], conjunction: str = "and", limit: int = 12) -> str:
    names = list(items)
    if len(names) > limit:
        names = [*names[: limit - 1], f"{len(names) - limit + 1:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def span(counts: set[int]) -> str:
    return f"{min(counts):,}" + (f" to {max(counts):,}" if len(counts) > 1 else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _scientific(value: float, decimals: int) -> str:
    mantissa, exponent = f"{value:.{decimals}e}".split("e")
    return f"{mantissa}e{int(exponent)}".replace("-", "−")


def _magnitude(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value else 0
