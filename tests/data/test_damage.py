"""A clean table, damaged as real files are, gives the same runs or a refusal that names the cause."""

import re
from dataclasses import dataclass, field

import numpy as np
import pytest

from tests.training.harness import SOAK
from uqjobs.errors import InputError
from uqjobs.sweep.load import load_sweep

KINDS = [["1Fam", "2fmCon", "Duplex"], ["1st", "2nd", "3rd"], ["Poor", "Average", "Good"]]


@dataclass
class File:
    """Columns `a` and `b` hold fractions, `n` whole numbers and `kind` categories. `note` is ignored."""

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

    def somewhere(self):
        return int(self.random.integers(1, len(self.rows)))

    def numbers(self):
        return [name for name in self.names if name in ("a", "b", "n", "y")]

    def line(self, row, number=None):
        if isinstance(row, str):
            return row
        cells = [row.get(name, "") for name in self.names]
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
    return File(random, names, rows, delimiter=",")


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
    for row in file.rows if "n" in file.names else ():
        row["n"] = f"{row['n']:,}".replace(",", mark)
    return "could be .* `thousands"


def units_in_cells(file):
    name, unit = file.random.choice(file.numbers()), file.random.choice([" m2", "kg", " kilowatt hours", "%", " m/s"])
    for row in file.rows:
        row[name] = f"{row[name]}{unit}"
    return f"without '{unit.strip()}'"


def summary_rows(file):
    place = file.random.choice(["first", "last", "middle"])
    end = file.random.integers(10, 20) if place == "middle" else len(file.rows)
    kinds = [["Total"], ["Total", "Average"], ["Average"], [""]][file.random.integers(4)]
    for label in kinds:
        summarise = np.mean if label == "Average" else np.sum
        row = {name: round(float(summarise([row[name] for row in file.rows[:end]])), 2) for name in file.numbers()}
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
HARMFUL = [joined_in_another_order, stray_quotes, late_thousands, units_in_cells, summary_rows, far_target]


def run_ids(file, path):
    path.write_text(file.text())
    data = {"kind": "table", "path": str(path), "target": "y", "ignore": "note", "splits": 1}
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
