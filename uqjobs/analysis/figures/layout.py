"""Laying panels out on figures.

Each panel has a tile of its own, with its title and both labels, so that a phone can show the tiles one by one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from uqjobs.analysis.figures.scales import scale_note, use_plain_ticks
from uqjobs.analysis.figures.style import FONT_SIZE, TICK_SIZE, styled, text_width
from uqjobs.analysis.text.escaping import figure_text, file_stem, printable
from uqjobs.analysis.text.wrapping import wrap_apart

MOST_PANELS = 12
# Lengths are in inches.
WIDTH = 7.0  # the text width of a two-column paper
COLUMN_WIDTH = 3.3
NAME_WIDTH = 1.45  # of a name on the y axis
LINE = 0.15
SPACING: dict[str, Any] = {"linespacing": 1.1}  # which keeps lines within that height
MARGIN = 0.04  # between a tile's edge and its text
OVERHANG = 0.17  # on the right, for half of the last tick's number
LEGEND_HANDLE = 0.35  # a legend's line, and the gap after it


class Box(NamedTuple):
    """In inches, from the figure's top left corner."""

    left: float
    top: float
    width: float
    height: float


class Plot(NamedTuple):
    name: str  # of its files
    title: str
    caption: str
    figure: Figure
    tiles: Sequence[Box] = ()  # one for each panel
    dataset: str = ""  # if it shows only one
    by_dataset: bool = False  # whether each data set has a figure of this kind
    number: int = 1  # among the figures of its kind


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
    words_on_top: bool = False  # `draw` writes a line just above the axes, so the title makes way


def lay_out(
    name: str, title: str, caption: str, panels: Sequence[Panel], *, by_dataset: bool = False, in_pairs: bool = False
) -> Iterator[Plot]:
    """One figure if the panels fit; otherwise figures for each topic, or for each data set.

    With `in_pairs`, each two panels belong together and share a row.
    """
    name_datasets = len({panel.dataset for panel in panels}) > 1
    groups: dict[str, list[Panel]] = {}
    topics = list(dict.fromkeys(panel.topic for panel in panels))
    for panel in sorted(panels, key=lambda panel: topics.index(panel.topic)):
        key = panel.dataset if by_dataset else panel.topic
        groups.setdefault(key if name_datasets and (by_dataset or len(panels) > 6) else "", []).append(panel)
    pages = []
    for key, group in groups.items():
        parts = list(batched(group, 6 if in_pairs else _most_panels(group)))
        for number, page in enumerate(parts, start=1):
            heading = (f"{title}: {key}" if key else title) + (f" ({number} of {len(parts)})" * (len(parts) > 1))
            pages.append((key, heading, page))
    for number, (key, heading, page) in enumerate(pages, start=1):
        with styled():
            figure, tiles = _figure(page, name_datasets and not by_dataset, in_pairs)
        # The number keeps names apart where two labels differ only in characters that a file name cannot have.
        stem = file_stem(f"{name} {number} {key}") if len(pages) > 1 else name
        dataset = page[0].dataset if len({panel.dataset for panel in page}) == 1 else ""
        yield Plot(stem, heading, caption.strip(), figure, tiles, dataset, by_dataset, number)


def _most_panels(panels: Sequence[Panel]) -> int:
    """Tall panels are fewer, so that their figure still fits on a sheet of paper."""
    names = _row_names(panels)
    return min(MOST_PANELS, 2 * max(1, int(9.5 / (_rows_height(panels, names) + 0.7)))) if names else MOST_PANELS


def _figure(panels: Sequence[Panel], name_datasets: bool, in_pairs: bool) -> tuple[Figure, list[Box]]:
    """Every position is set here: matplotlib's layout engines would triple the drawing time."""
    names = _row_names(panels)
    columns = min(len(panels), 2 if names or in_pairs or len(panels) == 4 else 3)
    tile_width = WIDTH / columns if columns > 1 else COLUMN_WIDTH
    height = _rows_height(panels, names) if names else 1.4 if columns == 3 else 2.0
    figure = Figure()
    for panel in panels:
        _draw(panel, figure.add_axes((0, 0, 1, 1)), names, 4 if columns == 3 or names else 5)

    # The labels wait for the drawing, which chooses the scales.
    drawn = list(zip(panels, figure.axes, strict=True))
    room = tile_width - 2 * MARGIN
    headings = [list(filter(None, [panel.dataset if name_datasets else "", *panel.title])) for panel in panels]
    lines = wrapped((line for heading in headings for line in heading), room, 4)
    titles = ["\n".join(lines[line] for line in heading) for heading in headings]
    x_labels = _labels([(panel.x_label, axes.xaxis) for panel, axes in drawn], room)
    y_labels = _labels([(panel.y_label, axes.yaxis) for panel, axes in drawn], height + 0.2)
    ticks = max((_width(text, TICK_SIZE) for axes in figure.axes for text in _tick_texts(axes.yaxis)), default=0) + 0.1
    x_ticks = 0.07 + _height(text for axes in figure.axes for text in _tick_texts(axes.xaxis))

    left = MARGIN + _height(y_labels) + ticks
    width = tile_width - left - OVERHANG
    raised = 0.14 * any(panel.words_on_top for panel in panels)
    above = 0.12 + raised + _height(titles)
    tile_height = above + height + x_ticks + _height(x_labels) + 2 * MARGIN
    total_width = columns * tile_width
    total_height = ceil(len(panels) / columns) * tile_height + _add_legend(figure, panels, total_width)
    figure.set_size_inches(total_width, total_height)

    def centre(text: str) -> float:
        """Over the axes, unless the text would then leave the tile."""
        return min(0.5, (width + OVERHANG - MARGIN - _width(text) / 2) / width)

    tiles = []
    for index, (axes, title, x_label, y_label) in enumerate(zip(figure.axes, titles, x_labels, y_labels, strict=True)):
        row, column = divmod(index, columns)
        tiles.append(tile := Box(column * tile_width, row * tile_height, tile_width, tile_height))
        x, y = tile.left + left, total_height - tile.top - above - height
        axes.set_position((x / total_width, y / total_height, width / total_width, height / total_height))
        # Given its position, a title or a label does not measure the ticks again each time it is drawn.
        axes.set_title(figure_text(title), x=centre(title), y=1, pad=4 + 72 * raised, **SPACING)
        axes.set_xlabel(figure_text(x_label), **SPACING)
        axes.set_ylabel(figure_text(y_label), **SPACING)
        axes.xaxis.set_label_coords(centre(x_label), -x_ticks / height)
        axes.yaxis.set_label_coords(-ticks / width, 0.5)
    return figure, tiles


def _draw(panel: Panel, axes: Axes, names: Mapping[str, str], bins: int) -> None:
    for axis in (axes.xaxis, axes.yaxis):
        use_plain_ticks(axis, bins)
    panel.draw(axes)
    if panel.rows:
        axes.set_yticks(range(len(panel.rows)), [figure_text(names[row]) for row in panel.rows], linespacing=1.0)
        axes.set_ylim(len(panel.rows) - 0.4, -0.6)


def _add_legend(figure: Figure, panels: Sequence[Panel], width: float) -> float:
    """Returns its height."""
    legend = {text: handle for panel in panels for text, handle in panel.legend.items()}
    if not legend:
        return 0
    texts = list(wrapped(legend, COLUMN_WIDTH - LEGEND_HANDLE - 0.3, 3).values())

    def in_columns(count: int) -> list[np.ndarray]:
        return np.array_split(texts, count)  # as matplotlib fills them

    def fits(count: int) -> bool:
        return sum(max(map(_width, column)) + LEGEND_HANDLE + 0.15 for column in in_columns(count)) <= width

    count = max(filter(fits, range(1, len(texts) + 1)), default=1)
    count = ceil(len(texts) / ceil(len(texts) / count))  # the fewest columns that need no more rows
    drawn = figure.legend(legend.values(), map(figure_text, texts), loc="lower center", ncols=count, columnspacing=1.2)
    for text in drawn.get_texts():
        text.set(**SPACING)
    return 0.15 + max(sum(_height([text]) + 0.04 for text in column) for column in in_columns(count))


def _row_names(panels: Sequence[Panel]) -> dict[str, str]:
    return wrapped((row for panel in panels for row in panel.rows), NAME_WIDTH, 3, TICK_SIZE)


def _rows_height(panels: Sequence[Panel], names: Mapping[str, str]) -> float:
    return max(0.6, 0.15 + (0.04 + 0.8 * _height(names.values())) * max(len(panel.rows) for panel in panels))


def _labels(labelled: Sequence[tuple[str, Axis]], width: float) -> list[str]:
    """Each with a note on its scale, on the same line if there is room."""
    lines, texts = wrapped((label for label, _ in labelled), width, 3), []
    for label, axis in labelled:
        text, note = lines[label], scale_note(axis)
        joined = ", ".join(filter(None, [text, note]))
        texts.append(joined if not note or _width(joined) <= width else f"{text}\n{note}")
    return texts


def wrapped(texts: Iterable[str], width: float, most: int, size: float = FONT_SIZE) -> dict[str, str]:
    shown = {text: printable(text) for text in texts}
    lines = wrap_apart(shown.values(), width, partial(text_width, size=size), most)
    return {text: "\n".join(lines[each]) for text, each in shown.items()}


def _tick_texts(axis: Axis) -> list[str]:
    return axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs()))


def _width(text: str, size: float = FONT_SIZE) -> float:
    return max(text_width(line, size) for line in text.split("\n"))


def _height(texts: Iterable[str]) -> float:
    """Of the tallest."""
    return LINE * max((text.count("\n") + 1 for text in texts if text), default=0)
