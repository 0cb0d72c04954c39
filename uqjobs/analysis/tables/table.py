"""What a table is made of."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, takewhile
from math import ceil
from typing import Any, NamedTuple

import pandas as pd

from uqjobs.analysis.metrics import Metric
from uqjobs.analysis.planned_runs import LOST
from uqjobs.analysis.text.wording import NO_VALUE, capitalised

COUNTS_NOTE = f"Runs: those behind the row. Lost: {'/'.join(LOST)}, over all settings tried."
REGIONS_NOTE = "In: unshifted rows. Ood: shifted rows."
ARROWS = {1: "↓", -1: "↑"}
MOST_SPELT_OUT = 10


class Cell(NamedTuple):
    text: str
    bold: bool = False
    values: Mapping[str, float] = {}  # the unrounded numbers in the text, for CSV: "" is the main one, or "se", "low"


class TableColumn(NamedTuple):
    title: str
    cells: Sequence[Cell]
    numeric: bool = True
    metric: str = ""  # its name, if the column holds one, so that the page can spell it out


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[TableColumn]
    note: str
    groups: Sequence[object] = ()  # a key for each row; a rule is drawn where it changes
    metrics: Mapping[str, Metric] = field(default_factory=dict)  # by name, for the columns that name one
    name: str = ""  # of its files
    label: str = ""  # in LaTeX

    @property
    def rows(self) -> list[tuple[Cell, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))

    @property
    def rules(self) -> set[int]:
        return {row for row in range(1, len(self.groups)) if self.groups[row] != self.groups[row - 1]}

    @property
    def naming(self) -> int:
        """How many columns, from the first, say what a row is about."""
        return max(1, len(list(takewhile(lambda column: not column.numeric, self.columns))))

    def metric_of(self, column: TableColumn) -> Metric | None:
        return self.metrics.get(column.metric)

    def heading(self, column: TableColumn) -> str:
        """Its title, with an arrow that points the way that is better."""
        metric = self.metric_of(column)
        if not metric or not metric.sign:
            return column.title
        named = re.search(re.escape(metric.title), column.title, re.IGNORECASE)
        end = named.end() if named else len(column.title)
        return column.title[:end] + ARROWS[metric.sign] + column.title[end:]

    @property
    def key(self) -> str:
        """Its metrics spelt out, unless they are so many that this would bury the note."""
        metrics = list(filter(None, map(self.metric_of, self.columns)))
        bases = list(dict.fromkeys(self.metrics[metric.base] for metric in metrics))
        key = spelt_out(bases) if len(bases) <= MOST_SPELT_OUT else "Arrows point the way that is better."
        has_regions = any(metric.region for metric in metrics) and REGIONS_NOTE not in self.note
        return f"{REGIONS_NOTE} {key}" if has_regions else key

    def blocks(self, widths: Sequence[float], room: float) -> list[list[int]]:
        """The columns' positions, in blocks of about equal width that fit `room`. Each starts with the rows' names."""
        names, rest = list(range(self.naming)), widths[self.naming :]
        room = max(room - sum(widths[: self.naming]), room / 3)
        for count in range(max(1, ceil(sum(rest) / room)), len(rest)):
            blocks: list[list[int]] = [[] for _ in range(count)]
            for at, (width, end) in enumerate(zip(rest, accumulate(rest), strict=True), start=self.naming):
                blocks[int((end - width / 2) / sum(rest) * count)].append(at)
            if all(len(block) == 1 or sum(widths[at] for at in block) <= room for block in blocks):
                return [names + block for block in blocks if block]
        return [[*names, at] for at in range(self.naming, len(widths))] or [names]

    def with_texts(self, change: Callable[[str], str]) -> "Table":
        columns = [
            each._replace(cells=[cell._replace(text=change(cell.text)) for cell in each.cells]) for each in self.columns
        ]
        return replace(self, columns=columns)

    def frame(self) -> pd.DataFrame:
        """With unrounded numbers, and a column for each number in a cell."""
        parts: list[tuple[str, list[Any]]] = []
        for column in self.columns:
            if keys := list(dict.fromkeys(key for cell in column.cells for key in cell.values)):
                parts += [
                    (f"{column.title} {key}".strip(), [cell.values.get(key) for cell in column.cells]) for key in keys
                ]
            else:
                parts.append((column.title, ["" if cell.text == NO_VALUE else cell.text for cell in column.cells]))
        return pd.DataFrame(dict(enumerate(values for _, values in parts))).set_axis(
            [name for name, _ in parts], axis=1
        )


def spelt_out(metrics: Iterable[Metric]) -> str:
    """For a caption, which must stand alone in a paper."""
    meanings = {metric.title: ", ".join(filter(None, [metric.meaning, metric.better])) for metric in metrics}
    return " ".join(f"{capitalised(title)}: {meaning}." for title, meaning in meanings.items() if meaning)


def words(title: str, texts: Iterable[str]) -> TableColumn:
    return TableColumn(title, [Cell(text) for text in texts], numeric=False)


def numbers(title: str, texts: Iterable[str]) -> TableColumn:
    return TableColumn(title, [Cell(text) for text in texts])


def quantities(title: str, values: Iterable[float], text: Callable[[float], str]) -> TableColumn:
    return TableColumn(title, [Cell(text(value), values={"": value}) for value in values])


def counts(title: str, values: Iterable[int]) -> TableColumn:
    return quantities(title, values, "{:,}".format)


def runs_and_lost(rows: Sequence[Mapping[str, int]]) -> list[TableColumn]:
    runs, lost = [], []
    for row in rows:
        text = f"{row['n']:,}" + (f" of {row['planned']:,}" if row["n"] < row["planned"] else "")
        runs.append(Cell(text, values={"": row["n"], "planned": row["planned"]}))
        by_status = {status: row[status] for status in LOST}
        lost.append(Cell("/".join(map(str, by_status.values())), values=by_status))
    return [TableColumn("Runs", runs), TableColumn("Lost", lost)]
