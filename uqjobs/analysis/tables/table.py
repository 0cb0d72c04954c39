"""What a table is made of."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from uqjobs.analysis.planned_runs import LOST

COUNTS_NOTE = f"Runs: those behind the row. Lost: {'/'.join(LOST)}, over all settings tried."


class Cell(NamedTuple):
    text: str
    bold: bool = False


class TableColumn(NamedTuple):
    title: str
    cells: Sequence[Cell]
    numeric: bool = True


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


def counts(title: str, values: Iterable[int]) -> TableColumn:
    return numbers(title, (f"{value:,}" for value in values))


def runs_and_lost(rows: Sequence[Mapping[str, int]]) -> list[TableColumn]:
    runs = [f"{row['n']:,}" + (f" of {row['planned']:,}" if row["n"] < row["planned"] else "") for row in rows]
    return [numbers("Runs", runs), numbers("Lost", ("/".join(str(row[status]) for status in LOST) for row in rows))]
