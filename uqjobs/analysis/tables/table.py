"""What a table is made of."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from uqjobs.analysis.planned_runs import LOST

COUNTS_NOTE = f"Runs: those behind the row. Lost: {'/'.join(LOST)}, over all settings tried."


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

    @property
    def rows(self) -> list[tuple[Cell, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))

    @property
    def rules(self) -> set[int]:
        return {row for row in range(1, len(self.groups)) if self.groups[row] != self.groups[row - 1]}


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
