"""Ticks for an x axis that holds the values of a setting."""

from math import ceil

import numpy as np
from matplotlib.axes import Axes

from uqjobs.analysis.figures.layout import wrapped
from uqjobs.analysis.figures.scales import fit_scale, tick_text
from uqjobs.analysis.figures.style import TICK_SIZE, text_width
from uqjobs.analysis.text.escaping import figure_text

MOST_NAMES = 6
NARROWEST = 1.4  # inches of a panel's x axis


def mark_values(axes: Axes, values: np.ndarray, span: float = 10) -> None:
    """A grid's own values make the best ticks, where they are far enough apart."""
    fit_scale(axes, "x", values, span)
    places = axes.xaxis.get_transform().transform(values)
    texts = [tick_text(value if value % 1 == 0 else float(f"{value:.3g}")) for value in values]
    if np.diff(places).min() / np.ptp(places) * NARROWEST > max(text_width(text, TICK_SIZE) for text in texts) + 0.03:
        axes.set_xticks(values, texts)


def mark_names(axes: Axes, names: list[str]) -> None:
    """For values that are no numbers, and are drawn at 0, 1, 2 and so on."""
    step = ceil(len(names) / MOST_NAMES)
    lines = wrapped(names[::step], NARROWEST / len(names[::step]), 4, TICK_SIZE)
    axes.set_xticks(range(0, len(names), step), map(figure_text, lines.values()))
    axes.set_xlim(-0.5, len(names) - 0.5)
