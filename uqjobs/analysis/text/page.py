"""What the HTML page needs beyond the other documents: its downloads, and a size that can be mailed."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO
from itertools import accumulate
from typing import Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from uqjobs.analysis.figures.encoding import EncodedPlot
from uqjobs.analysis.metrics import Metric
from uqjobs.analysis.tables.table import Table
from uqjobs.analysis.text import escaping
from uqjobs.analysis.text.latex import latex_table

MOST_FIGURE_BYTES = 6_000_000  # of their images and vector files together
MOST_ARCHIVE_BYTES = 6_000_000  # before compression
MOST_FOLDED_CELLS = 25_000  # about 2.5 MB with their downloads
MOST_CHARACTERS = 140  # in a row of a table, which a laptop's window and a sheet of paper can hold
NAME_CHARACTERS = 18  # longer words and names are broken into lines


class Figures(NamedTuple):
    shared: list[EncodedPlot]
    by_dataset: dict[str, list[EncodedPlot]]
    left_out: list[EncodedPlot]


class Archive(NamedTuple):
    content: bytes
    left_out: list[str]


class Block(NamedTuple):
    columns: list[int]  # their positions
    characters: int


def arrange(figures: Sequence[EncodedPlot], datasets: Sequence[str]) -> Figures:
    """Where there are too many, the first of each kind come before the second of any."""
    kept, size = set(), 0
    for figure in sorted(figures, key=lambda figure: figure.number):
        size += len(figure.preview) + len(figure.pdf)
        if size <= MOST_FIGURE_BYTES:
            kept.add(figure.name)
    arranged = Figures([], {name: [] for name in datasets}, [])
    for figure in figures:
        place = arranged.by_dataset[figure.dataset] if figure.dataset and len(datasets) > 1 else arranged.shared
        (place if figure.name in kept else arranged.left_out).append(figure)
    return arranged


def with_room(folded: Mapping[str, Sequence[Table]]) -> set[str]:
    """The data sets, from the first, whose folded tables the page has room for."""
    cells = accumulate(sum(len(column.cells) for table in each for column in table.columns) for each in folded.values())
    return {dataset for dataset, total in zip(folded, cells, strict=True) if total <= MOST_FOLDED_CELLS}


def archive(files: Mapping[str, str]) -> Archive:
    """A ZIP file, which leaves out the largest files where they would be too much."""
    content, size, left_out = BytesIO(), 0, []
    with ZipFile(content, "w") as zipped:
        for name, text in sorted(files.items(), key=lambda file: len(file[1])):
            size += len(text)
            if size <= MOST_ARCHIVE_BYTES:
                entry = ZipInfo(name)  # it has no date, so that equal results give equal pages
                entry.external_attr = 0o644 << 16
                zipped.writestr(entry, text, ZIP_DEFLATED)
            else:
                left_out.append(name)
    return Archive(content.getvalue(), left_out)


def metrics_in(tables: Iterable[Table]) -> list[Metric]:
    return list(dict.fromkeys(metric for each in tables for metric in map(each.metric_of, each.columns) if metric))


def _blocks(table: Table) -> list[Block]:
    widths = []
    for column in table.columns:
        heading = max(map(len, column.title.split()), default=0) + 1  # it is bold
        cells = max((len(cell.text) for cell in column.cells), default=0)
        widths.append(2 + max(min(heading, NAME_CHARACTERS), cells if column.numeric else min(cells, NAME_CHARACTERS)))
    return [Block(block, sum(widths[at] for at in block)) for block in table.blocks(widths, MOST_CHARACTERS)]


def _classes(table: Table) -> list[str]:
    """Of each column's cells. Only long words may be broken, since a browser would otherwise break any to save room."""
    classes = []
    for at, column in enumerate(table.columns):
        texts = [column.title, *(cell.text for cell in column.cells if not column.numeric)]
        is_long = any(len(word) > NAME_CHARACTERS for text in texts for word in text.split())
        kinds = {"words": not column.numeric, "folded": 0 < at < table.naming, "long": is_long}
        classes.append(" ".join(kind for kind, holds in kinds.items() if holds))
    return classes


def _address(content: str | bytes, media_type: str) -> str:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return f"data:{media_type};base64,{b64encode(data).decode()}"


FILTERS: dict[str, Any] = {
    "address": _address,
    "blocks": _blocks,
    "classes": _classes,
    "csv": lambda table: escaping.csv(table.frame()),
    "latex": latex_table,
    "view": lambda box: " ".join(f"{100 * length:.1f}" for length in box),  # in hundredths of an inch
}
