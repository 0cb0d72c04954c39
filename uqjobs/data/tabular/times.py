"""How a column spells its dates. The order of day and month is taken from the user or the dates, never guessed."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from uqjobs.data.settings import ISO
from uqjobs.errors import InputError

_WHOLE = re.compile(r"\d+(?=\.0$)")  # pandas saves a column of 20141013 so if it has gaps
_NO_DATE = re.compile(r"\d+\.\d+|now|today")  # pandas would read 2014.5 as May, and the words by the clock


def parse_times(texts: list[str], date_format: str) -> pd.DatetimeIndex:
    """In UTC, which is also taken for a time without a zone. A text that does not fit gives NaT."""
    texts = [whole[0] if (whole := _WHOLE.match(text)) and "." not in date_format else text for text in texts]
    if date_format == ISO:
        texts = ["" if _NO_DATE.fullmatch(text) else text for text in texts]
    try:
        return pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"`date_format` is not usable: {error}") from error


def best_readings(texts: list[str], date_format: str) -> dict[str, pd.DatetimeIndex]:
    """The times under the format that fits most texts, or under two if both fit all and they disagree."""
    readings = {date_format: parse_times(texts, date_format)}
    if readings[date_format].hasnans:
        others = _formats_like(texts[0]) if date_format == ISO else [ISO]
        readings |= {other: parse_times(texts, other) for other in others}
    best = min(readings, key=lambda each: np.count_nonzero(readings[each].isna()))
    return {
        each: times
        for each, times in readings.items()
        if each == best or not (times.hasnans or times.equals(readings[best]))
    }


def _formats_like(text: str) -> list[str]:
    """Those with the whole year after the day and month, in either order. A short year could be a day too."""
    with warnings.catch_warnings(action="ignore"):  # that the day came first
        found = guess_datetime_format(text)
    if not found or "%Y" not in found[1:]:
        return []
    if "%d" in found and "%m" in found:
        return sorted([found, re.sub("%[dm]", lambda part: "%m" if part[0] == "%d" else "%d", found)])
    return [found, found.replace("%B", "%b")]  # May is both a month's name and its short form
