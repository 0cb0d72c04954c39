"""Axes that stay readable when one score is 3 and the next 1e6."""

from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.scale import SymmetricalLogTransform
from matplotlib.ticker import Formatter, MaxNLocator
from numpy.typing import ArrayLike

LARGEST_DRAWN = 1e100  # matplotlib's own arithmetic overflows long before a float does


def drawable(values: ArrayLike) -> np.ndarray:
    return np.clip(np.asarray(values, float), -LARGEST_DRAWN, LARGEST_DRAWN)


def thinned(rows: Any, most: int) -> Any:
    """At most so many rows of an array or a frame, evenly spaced, with the first and the last."""
    return rows.take(np.linspace(0, len(rows) - 1, min(len(rows), most)).round().astype(int))


def fit_scale(axes: Axes, which: Literal["x", "y"], values: ArrayLike, span: float = 50, far: float = 100) -> None:
    """Leave the linear scale where the values' sizes differ `span`-fold, or where a few are `far` times the rest."""
    values = np.asarray(values, float)
    values = np.sort(drawable(values[np.isfinite(values)]))
    sizes = np.abs(values[values != 0])
    if not len(sizes):
        return
    low, high = values[0], values[-1]
    typical = sizes.min() if low > 0 else np.quantile(sizes, 0.25, method="lower")
    # A close group and a few values far above it, which would flatten the group even on a logarithmic scale.
    below, above = values[:-1], values[1:]
    is_far = (above > far * np.maximum(abs(low), np.abs(below))) & (below > low) & (low <= 0 or below < span * low)
    if len(edges := np.flatnonzero(is_far)) and edges[0] >= len(values) / 4 - 1:
        _use_broken(axes, which, low, values[edges[0]], high)
    elif low > 0 and high >= span * typical:
        _use_log(axes, which, low, high)
    elif sizes.max() >= 20 * span * typical:
        use_symmetric_log(axes, which, low, high, 10 ** np.ceil(np.log10(typical)))


def scale_note(axis: Axis) -> str:
    """What an axis's label must add about its scale."""
    if isinstance(transform := axis.get_transform(), SymmetricalLogTransform):
        return f"log scale beyond ±{tick_text(transform.linthresh)}"
    return {"log": "log scale", "function": "log scale where shaded"}.get(axis.get_scale(), "")


def use_plain_ticks(axis: Axis, bins: int) -> None:
    axis.set_major_locator(MaxNLocator(bins, steps=[1, 2, 5, 10], min_n_ticks=3))
    axis.set_major_formatter(_WholeValues())


class _WholeValues(Formatter):
    """Each tick shows its whole value: an offset or a power of ten in a corner is easily missed."""

    def __call__(self, value: float, pos: int | None = None) -> str:
        return tick_text(value)

    def format_ticks(self, values: list[float]) -> list[str]:
        step = abs(values[1] - values[0]) if len(values) > 1 else 0
        texts = [tick_text(round(value / step) * step if step else value) for value in values]
        if any("e" in text for text in texts):
            return texts
        decimals = max((len(text.partition(".")[2]) for text in texts), default=0)
        return [f"{value:z.{decimals}f}".replace("-", "−") for value in values]


def tick_text(value: float) -> str:
    plain = np.format_float_positional(value + 0.0, 10, fractional=False, trim="-")
    scientific = np.format_float_scientific(float(plain), trim="-", exp_digits=1).replace("+", "")
    return (scientific if len(plain.lstrip("-")) > max(5, len(scientific)) else plain).replace("-", "−")


def _use_broken(axes: Axes, which: str, low: float, edge: float, high: float) -> None:
    """Linear from `low` to `edge`, and logarithmic in a shaded strip beyond."""
    width = edge - low
    start, knee, end = low - 0.1 * width, edge + 0.1 * width, 10 * high
    stretch = 0.4 * width / np.log1p((end - knee) / width)

    def forward(value: np.ndarray) -> np.ndarray:
        return np.minimum(value, knee) + stretch * np.log1p(np.maximum(value - knee, 0) / width)

    def inverse(place: np.ndarray) -> np.ndarray:
        return np.minimum(place, knee) + width * np.expm1(np.clip((place - knee) / stretch, 0, 300))

    getattr(axes, f"set_{which}scale")("function", functions=(forward, inverse))
    (axes.axvspan if which == "x" else axes.axhspan)(knee, end, color="#f4f1e8", linewidth=0, zorder=0)
    ticks = np.asarray(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(start, knee))
    ticks = np.append(ticks[(ticks >= start) & (ticks <= knee)], float(f"{high:.1g}"))
    _fix_ticks(axes, which, ticks, start, end)


def _use_log(axes: Axes, which: str, low: float, high: float) -> None:
    margin = (high / low) ** 0.06
    powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high) + 1)
    ticks = np.outer(powers, [1, 3]).ravel() if high < 300 * low else powers
    axes.set(**{f"{which}scale": "log"})
    _fix_ticks(
        axes, which, _few(ticks[(ticks >= low / margin) & (ticks <= high * margin)]), low / margin, high * margin
    )


def use_symmetric_log(axes: Axes, which: str, low: float, high: float, linear: float) -> None:
    decades = np.log10(max(-low, high) / linear)
    getattr(axes, f"set_{which}scale")("symlog", linthresh=linear, linscale=max(1.0, decades / 4))
    low, high = min(2 * low, -linear / 2), max(2 * high, linear / 2)
    powers = _few(linear * 10.0 ** np.arange(decades + 1), 3 if low < -10 * linear else 4)
    ticks = np.concatenate([-powers[::-1], [0], powers])
    _fix_ticks(axes, which, ticks[(ticks >= low) & (ticks <= high)], low, high)


def _fix_ticks(axes: Axes, which: str, ticks: np.ndarray, low: float, high: float) -> None:
    axis = getattr(axes, f"{which}axis")
    axis.set_ticks(ticks, list(map(tick_text, ticks)))
    axis.minorticks_off()
    axes.set(**{f"{which}lim": (low, high)})


def _few(ticks: np.ndarray, most: int = 5) -> np.ndarray:
    return ticks[:: max(1, -(-len(ticks) // most))]
