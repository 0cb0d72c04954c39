"""The cycles of a date feature. A date is held as seconds since 1970, in UTC."""

import numpy as np
from numpy.typing import NDArray

DAY = 86_400.0
PERIODS = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}
FEWEST_PERIODS = 1.5  # in a shorter span a cycle cannot be told from the trend
LEAST_SPREAD = 0.05  # the circular variance of the phases; a change to summer time gives under 0.01


def supported_cycles(training_times: NDArray[np.float64]) -> list[str]:
    """The cycles that these times go through more than once, and at different points."""
    times = np.unique(training_times)
    return [
        cycle
        for cycle, period in PERIODS.items()
        if times[-1] - times[0] >= FEWEST_PERIODS * period
        and np.diff(times).min() < period  # the first of each month falls on any weekday, which says nothing
        and 1 - np.hypot(*on_circle(times, cycle).mean(axis=0)) > LEAST_SPREAD
    ]


def on_circle(times: NDArray[np.float64], cycle: str) -> NDArray[np.float64]:
    """(rows, 2): the sine and cosine of each time's phase, so that a cycle's end lies beside its start."""
    angles = 2 * np.pi * (times / PERIODS[cycle] % 1)
    return np.stack([np.sin(angles), np.cos(angles)], axis=1)


def as_datetimes(times: NDArray[np.float64]) -> NDArray[np.datetime64]:
    return np.round(times * 1e6).astype("datetime64[us]")


def as_years(times: NDArray[np.float64]) -> NDArray[np.float64]:
    return 1970 + times / PERIODS["year"]


def shown(value: float, is_date: bool) -> str:
    """A feature's value, for a message."""
    return str(np.datetime64(int(value), "s").astype("datetime64[D]")) if is_date else f"{value:g}"
