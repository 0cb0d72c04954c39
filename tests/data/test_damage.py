"""A clean table, damaged as real files are, gives the same runs or a refusal that names the cause."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest

from tests.training.harness import SOAK
from uqjobs.errors import InputError
from uqjobs.sweep.load import load_sweep

KINDS = [["1Fam", "2fmCon", "Duplex"], ["1st", "2nd", "3rd"], ["Poor", "Average", "Good"]]


@dataclass
class File:
    """Columns `a` and `b` hold fractions, `n` whole numbers and `kind` categories, `day` dates. `note` is ignored."""

    random: np.random.Generator
    names: list
    rows: list
    delimiter: str
    decimal: str = "."
    above: list = field(default_factory=list)
    units: list = field(default_factory=list)
    below: list = field(default_factory=list)
    extra: list = field(default_factory=list)  # (position, row or line) of what is put among the rows
    parts: int = 1
    row_names: bool = False
    gap: str = ""
    date_format: str = "%Y-%m-%d"

    def somewhere(self):
        return int(self.random.integers(1, len(self.rows)))

    def numbers(self):
        return [name for name in self.names if name in ("a", "b", "n", "y")]

    def line(self, row, number=None):
        if isinstance(row, str) or callable(row):
            return row() if callable(row) else row
        cells = [self.gap if (cell := row.get(name, "")) is None else cell for name in self.names]
        cells = [cell.strftime(self.date_format) if isinstance(cell, pd.Timestamp) else cell for cell in cells]
        cells = [f"{cell}".replace(".", self.decimal) if isinstance(cell, float) else str(cell) for cell in cells]
        cells = [f'"{cell}"' if self.delimiter in cell and cell[0] != '"' else cell for cell in cells]
        return self.delimiter.join([f'"{number}"'] * (self.row_names and number is not None) + cells)

    def text(self):
        header = {name: f'"{name}"' if self.row_names else name for name in self.names}
        head = [*self.above, self.line(header), *(self.line(row, "unit") for row in self.units)]
        starts = np.linspace(0, len(self.rows), self.parts + 1).astype(int)[:-1]
        lines = []
        for at, row in enumerate(self.rows):
            lines += head * (at in starts)
            lines += [self.line(extra, f"x{at}") for position, extra in self.extra if position == at]
            lines.append(self.line(row, at + 1))
        return "\n".join([*lines, *(self.line(row, "end") for row in self.below), ""])


def clean_file(random):
    count = int(random.choice([25, 60, 260]))
    columns = {
        "a": random.normal(random.choice([0, 20]), 3, count).round(2),
        "b": random.lognormal(0, 1, count).round(4),
        "n": np.sort(random.integers(100, 1150, count)),  # so only the last rows have four digits
        "kind": random.choice(KINDS[random.integers(3)], count),
        "note": random.choice(["ok", "checked"], count),
    }
    kept = [*random.choice(["a", "b", "n"], random.integers(1, 4), replace=False), *["kind"] * random.integers(2)]
    columns["y"] = random.normal(50, 5, count).round(2) if random.random() < 0.7 else random.integers(20, 90, count)
    names = random.permutation([*kept, "note", "y"]).tolist()
    rows = [{name: columns[name][at].item() for name in names} for at in range(count)]
    if random.random() < 0.3:
        names.insert(random.integers(len(names) + 1), "day")
        for row, day in zip(rows, pd.date_range("2023-12-20", periods=count), strict=True):
            row["day"] = day
    for name in [name for name in names if name not in ("y", "note")] * (random.random() < 0.4):
        for at in random.choice(count, count // 8):
            rows[at][name] = None
    return File(random, names, rows, delimiter=",")


def filled(rows, name):
    return [row for row in rows if row.get(name) is not None]


# Each damage returns what a refusal must say, or None if the file must be read.


def other_delimiter(file):
    file.delimiter = file.random.choice([";", "\t", "|"]).item()
    file.decimal = file.random.choice([".", ","]).item()


def title(file):
    file.above += ["Plant export", "Made on 2024-05-01", ""]


def comments(file):
    file.above += [f'# note {line} on y "as measured' for line in range(file.random.choice([2, 250]))]


def comment_among_rows(file):
    file.extra.append((file.somewhere(), "# sensor restarted"))


def empty_rows(file):
    file.extra += [(file.somewhere(), ""), (file.somewhere(), file.delimiter * (len(file.names) - 1))]


def closing_note(file):
    file.below += ["", "Source: the plant's own records"]


def units(file):
    file.units.append({"a": "degC", "b": "m/s", "n": "pieces", "y": "W/m2"})


def joined(file):
    file.parts = int(file.random.integers(2, 4))


def written_by_r(file):
    file.row_names = True


def spelt_gaps(file):
    file.gap = file.random.choice(["NA", "n/a", "NaN", "?", "-", "null", "#N/A"]).item()


def other_dates(file):
    file.date_format = file.random.choice(["%Y%m%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%Y-%m-%d 00:00"]).item()


def rows_without_a_target(file):
    file.extra += [(at, file.rows[at] | {"y": None}) for at in (file.somewhere(), file.somewhere())]


def short_row(file):
    """Its cells may have slipped, so it must never be filled and trained on."""
    row = file.rows[at := file.somewhere()]
    if file.names[-1] != "note":
        file.extra.append((at, lambda: file.line(row | {file.names[-1]: ""}, "short")[:-1]))
    return "values for . columns"


def joined_in_another_order(file):
    file.extra.append((file.somewhere(), dict(zip(file.names, file.names[1:] + file.names[:1], strict=True))))
    return "second header|looks like data"


def stray_quotes(file):
    for at in file.random.choice(len(file.rows), file.random.integers(1, 3), replace=False):
        file.rows[at]["note"] = '"open'
    return "quote"


def late_thousands(file):
    mark = "," if file.decimal == "." and (file.delimiter == "," or file.random.random() < 0.5) else "."
    if mark == "." and file.delimiter != ",":
        file.decimal = ","
    for row in filled(file.rows, "n"):
        row["n"] = f"{row['n']:,}".replace(",", mark)
    return "could be .* `thousands"


def units_in_cells(file):
    name, unit = file.random.choice(file.numbers()), file.random.choice([" m2", "kg", " kilowatt hours", "%", " m/s"])
    for row in filled(file.rows, name):
        row[name] = f"{row[name]}{unit}"
    return f"without '{unit.strip()}'"


def summary_rows(file):
    place = file.random.choice(["first", "last", "middle"])
    end = file.random.integers(10, 20) if place == "middle" else len(file.rows)
    kinds = [["Total"], ["Total", "Average"], ["Average"], [""]][file.random.integers(4)]
    for label in kinds:
        summarise = np.mean if label == "Average" else np.sum
        values = {name: [row[name] for row in filled(file.rows[:end], name)] for name in file.numbers()}
        row = {name: round(float(summarise(each)), 2) for name, each in values.items()}
        row |= {"note": label, "kind": file.rows[0].get("kind")}
        if place == "last":
            file.below.insert(0, row)
        else:
            file.extra.append((0 if place == "first" else end, row))
    return "summarises other rows|total of other rows"


def far_target(file):
    code = file.random.choice([-999, -9999, 99999, 1e20, 123456]).item()
    file.extra += [(file.somewhere(), file.rows[0] | {"y": code}) for _ in range(file.random.integers(1, 5))]
    return "is far from"


HARMLESS = [other_delimiter, title, comments, comment_among_rows, empty_rows, closing_note, units, joined, written_by_r]
HARMLESS += [spelt_gaps, other_dates, rows_without_a_target]
HARMFUL = [joined_in_another_order, stray_quotes, late_thousands, units_in_cells, summary_rows, far_target, short_row]


def run_ids(file, path):
    path.write_text(file.text())
    data = {"kind": "table", "path": str(path), "target": "y", "ignore": "note", "splits": 1}
    data["dates"] = [name for name in file.names if name == "day"]
    return [run.run_id for run in load_sweep({"data": data, "methods": "single"}).sweep.runs()]


@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 5_000), marks=SOAK)], ids=["quick", "soak"])
def test_a_damaged_table_gives_the_same_runs_or_names_the_cause(seeds, tmp_path):
    for seed in seeds:
        random = np.random.default_rng(seed)
        file = clean_file(random)
        expected = run_ids(file, tmp_path / "t.csv")
        damages = [damage for damage in HARMLESS if random.random() < 0.25]
        if random.random() < 0.6:
            damages.append(HARMFUL[seed % len(HARMFUL)])
        causes = [cause for damage in damages if (cause := damage(file))]
        case = f"seed {seed}: {', '.join(damage.__name__ for damage in damages)}"
        try:
            assert run_ids(file, tmp_path / "t.csv") == expected, case
        except InputError as error:
            assert causes and re.search(causes[0], str(error)), f"{case}: {error}"
