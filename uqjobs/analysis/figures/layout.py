"""Laying panels out on figures, in one style, with axes that stay readable when one score is 3 and the next 1e6."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from itertools import batched
from math import ceil
from threading import RLock
from typing import Any, Literal, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, MaxNLocator
from numpy.typing import ArrayLike

from uqjobs.analysis.text.escaping import figure_text, file_stem

WIDTH = 7.0  # inches: the text width of a two-column paper
MOST_PANELS = 12
CHARACTER = 0.06  # inches
LARGEST_DRAWN = 1e100  # matplotlib's own arithmetic overflows long before a float does
STYLE: dict[Any, Any] = {
    # STIX matches the Times of most papers, and takes a third of DejaVu's time to embed. Both come with matplotlib.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
}
_style_in_use = RLock()


class Plot(NamedTuple):
    name: str  # of its files
    title: str
    caption: str
    figure: Figure


@dataclass(frozen=True)
class Panel:
    dataset: str
    topic: str  # panels on one topic stay together where they need several figures
    draw: Callable[[Axes], None]
    x_label: str
    y_label: str = ""
    title: Sequence[str] = ()  # its lines
    rows: Sequence[str] = ()  # names down the y axis, in place of numbers
    legend: Mapping[str, Artist] = field(default_factory=dict)


@contextmanager
def styled() -> Iterator[None]:
    """Matplotlib's settings are global, so ours hold only for a moment, and for one thread at a time."""
    defaults = {key: value for key, value in mpl.rcParamsDefault.items() if "backend" not in key}
    with _style_in_use, mpl.rc_context(defaults | STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def lay_out(
    name: str, title: str, caption: str, panels: Sequence[Panel], *, by_dataset: bool = False
) -> Iterator[Plot]:
    """One figure if the panels fit; otherwise figures for each topic, or for each data set."""
    name_datasets = len({panel.dataset for panel in panels}) > 1
    groups: dict[str, list[Panel]] = {}
    topics = list(dict.fromkeys(panel.topic for panel in panels))
    for panel in sorted(panels, key=lambda panel: topics.index(panel.topic)):
        key = panel.dataset if by_dataset else panel.topic
        groups.setdefault(key if name_datasets and (by_dataset or len(panels) > 6) else "", []).append(panel)
    pages = [(key, page) for key, group in groups.items() for page in batched(group, MOST_PANELS)]
    for number, (key, page) in enumerate(pages, start=1):
        with styled():
            figure = _figure(page, name_datasets and not by_dataset)
        broken = any("function" in (axes.get_xscale(), axes.get_yscale()) for axes in figure.axes)
        note = " The shaded end of an axis is logarithmic." if broken else ""
        # The number keeps names apart where two labels differ only in characters that a file name cannot have.
        stem = file_stem(f"{name} {number} {key}") if len(pages) > 1 else name
        yield Plot(stem, f"{title}: {key}" if key else title, caption.strip() + note, figure)


def encode(figure: Figure) -> tuple[bytes, bytes]:
    """As PNG and PDF."""
    png, pdf = BytesIO(), BytesIO()
    with styled():
        figure.savefig(png, format="png", dpi=200, pil_kwargs={"compress_level": 3})
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()


def _figure(panels: Sequence[Panel], name_datasets: bool) -> Figure:
    """Every position is set here, in inches: matplotlib's layout engines would triple the drawing time."""
    names = [[figure_text(row, 48) for row in panel.rows] for panel in panels]
    titles = [list(filter(None, [panel.dataset if name_datasets else "", *panel.title])) for panel in panels]
    one_x_label, one_y_label = (len({getattr(each, label) for each in panels}) == 1 for label in ("x_label", "y_label"))
    longest = max((len(row) for rows in names for row in rows), default=0)

    columns = min(len(panels), 1 if longest > 26 else 2 if longest or len(panels) == 4 else 3)
    left = 0.2 + CHARACTER * longest if longest else 0.66
    gap = 0.1 + (0.4 if one_y_label and not longest else left)
    right = 0.22
    width = (WIDTH - left - right - gap * (columns - 1)) / columns if columns > 1 else 3.2
    height = max(0.2 + 0.17 * max(map(len, names)), 0.6) if longest else min(0.8 * width, 2.1)
    above, below = 0.1 + 0.16 * max(map(len, titles)), 0.42
    step = above + height + (0.24 if one_x_label else below)
    total_width = left + columns * (width + gap) - gap + right

    legend = {text: handle for panel in panels for text, handle in panel.legend.items()}
    texts = [figure_text(text) for text in legend]
    entry_width = 0.45 + CHARACTER * max(map(len, texts), default=0)
    legend_columns = max(1, min(len(legend), int(total_width / entry_width)))
    legend_height = 0.1 + 0.185 * ceil(len(legend) / legend_columns) if legend else 0
    total_height = step * (ceil(len(panels) / columns) - 1) + above + height + below + legend_height

    figure = Figure(figsize=(total_width, total_height))
    for index, (panel, rows, title) in enumerate(zip(panels, names, titles, strict=True)):
        row, column = divmod(index, columns)
        x, y = left + column * (width + gap), total_height - row * step - above - height
        axes = figure.add_axes((x / total_width, y / total_height, width / total_width, height / total_height))
        for axis in (axes.xaxis, axes.yaxis):
            _use_plain_ticks(axis, 5 if width > 2 else 4)
        panel.draw(axes)
        if rows:
            axes.set_yticks(range(len(rows)), rows)
            axes.set_ylim(len(rows) - 0.4, -0.6)
        # Given its position, a title or a label does not measure the ticks again each time it is drawn.
        lines = [figure_text(line, int((width + 0.4) / CHARACTER)) for line in title]
        axes.set_title("\n".join(lines), y=1, pad=4)
        axes.xaxis.set_label_coords(0.5, -0.21 / height)
        if not one_x_label or index + columns >= len(panels):
            axes.set_xlabel(figure_text(panel.x_label, int((width + 0.4) / CHARACTER)))
        if not one_y_label or column == 0:
            axes.set_ylabel(figure_text(panel.y_label, int((height + 0.4) / CHARACTER)))
    labelled = [axes.yaxis for axes in figure.axes if axes.get_ylabel()]
    ticks = [label.get_text() for axis in labelled for label in axis.get_majorticklabels()]
    for axes in figure.axes:
        axes.yaxis.set_label_coords(-min(0.14 + CHARACTER * max(map(len, ticks), default=0), 0.5) / width, 0.5)
    if legend:
        figure.legend(legend.values(), texts, loc="lower center", ncols=legend_columns, columnspacing=1.2)
    return figure


def drawable(values: ArrayLike) -> np.ndarray:
    return np.clip(np.asarray(values, float), -LARGEST_DRAWN, LARGEST_DRAWN)


def thinned(rows: Any, most: int) -> Any:
    """At most so many rows of an array or a frame, evenly spaced, with the first and the last."""
    return rows.take(np.linspace(0, len(rows) - 1, min(len(rows), most)).round().astype(int))


def fit_scale(axes: Axes, which: Literal["x", "y"], values: ArrayLike, span: float = 50) -> None:
    """Leave the linear scale where the values' sizes differ `span`-fold or more."""
    values = np.asarray(values, float)
    values = np.sort(drawable(values[np.isfinite(values)]))
    sizes = np.abs(values[values != 0])
    if not len(sizes):
        return
    low, high = values[0], values[-1]
    typical = sizes.min() if low > 0 else np.quantile(sizes, 0.25, method="lower")
    # A close group and a few values far above it, which would flatten the group even on a logarithmic scale.
    below, above = values[:-1], values[1:]
    far = (above > 100 * np.maximum(abs(low), np.abs(below))) & (below > low) & (low <= 0 or below < span * low)
    if len(edges := np.flatnonzero(far)) and edges[0] >= len(values) / 4 - 1:
        _use_broken(axes, which, low, values[edges[0]], high)
    elif low > 0 and high >= span * typical:
        _use_log(axes, which, low, high)
    elif sizes.max() >= 20 * span * typical:
        _use_symmetric_log(axes, which, low, high, 10 ** np.ceil(np.log10(typical)))


def _use_plain_ticks(axis: Axis, bins: int) -> None:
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
    ticks = np.append(ticks[(ticks >= start) & (ticks <= knee)], 10 ** np.round(np.log10(high)))
    _fix_ticks(axes, which, ticks, start, end)


def _use_log(axes: Axes, which: str, low: float, high: float) -> None:
    margin = (high / low) ** 0.06
    powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high) + 1)
    ticks = np.outer(powers, [1, 3]).ravel() if high < 300 * low else powers
    axes.set(**{f"{which}scale": "log"})
    _fix_ticks(
        axes, which, _few(ticks[(ticks >= low / margin) & (ticks <= high * margin)]), low / margin, high * margin
    )


def _use_symmetric_log(axes: Axes, which: str, low: float, high: float, linear: float) -> None:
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
