"""The sweep of `uqjobs run plant.csv --target power`, and the file that gives it to the user to edit.

The file goes in the working directory. Every path on the command line then means the same in it, and edits
outlive the results folder.
"""

import logging
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from uqjobs.data.settings import Dialect, TableSettings, folded, tidy
from uqjobs.data.sources import DEFAULT_SPLITS
from uqjobs.errors import InputError
from uqjobs.files import located, require_file
from uqjobs.sweep.document import apply_overrides, check_document, is_preset, read_values
from uqjobs.sweep.load import LoadedSweep, load_document
from uqjobs.sweep.parsing import parse_yaml
from uqjobs.sweep.validation import validate

log = logging.getLogger("uqjobs")

METHODS = ("dropout", "dropconnect", "ensemble", "bayesian", "evidential", "linear", "gp", "forest", "boosting")
MOST_COLUMNS_SHOWN = 60

# These only decide what is said when the target is missing. With one, any file but a sweep is read as a table.
_TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".gz", ".parquet", ".pq", ".xlsx", ".xlsm", ".xls"}
_HEADING = """\
# Edit this sweep, and give it to `uqjobs run`. Only what is new is trained.
# Paths are relative to this file. Add `model` or `train` to change the networks.
"""
_COMMENTS = {
    "name": "Results go to results/NAME, unless --out is given.",
    "data": "More splits make the verdict surer. `ignore: [a, b]` leaves columns out.",
    "seeds": "Runs of each method on each split.",
    "methods": "Remove a line, or give settings, as in `dropout: {p: {grid: [0.01, 0.1]}}`.",
    "save_models": "`uqjobs predict` needs the saved models.",
}


@dataclass(frozen=True)
class TableSweep:
    text: str
    loaded: LoadedSweep

    def write(self) -> Path | None:
        """A file that holds this sweep: one that already does, or else a new one. No file is ever changed."""
        name, values = self.loaded.sweep.name, parse_yaml(self.text)
        first = path = Path(f"{name}.yaml")
        numbers = count(2)
        while _mapping_in(path) != values:
            try:
                with path.open("x", encoding="utf-8") as file:
                    file.write(self.text)
                break
            except FileExistsError:
                path = Path(f"{name}-{next(numbers)}.yaml")
            except OSError as error:  # the results may be going to a place that can be written
                log.warning("%s cannot be written: %s. The sweep is:\n%s", path, error.strerror, self.text)
                return None
        if path != first:
            log.warning("%s differs from this sweep, so it is neither used nor changed. This one is %s.", first, path)
        return path


def is_table(source: object) -> bool:
    """Whether what was given with no target is a table. A sweep file may be called anything, even `sweep.txt`."""
    if not isinstance(source, str | Path) or Path(source).suffix.lower() not in _TABLE_SUFFIXES:
        return False
    return not _mapping_in(located(Path(), str(source))).keys() & {"data", "methods"}


def load_table_sweep(table: object, target: str | None, overrides: Sequence[str]) -> TableSweep:
    if not isinstance(table, str | Path | Mapping):
        raise InputError(f"A table is given as a file, not as a {type(table).__name__}. Save it as Parquet or CSV.")
    if isinstance(table, Mapping) or is_preset(table) or Path(table).suffix.lower() in (".yaml", ".yml"):
        raise InputError(
            "--target goes with a table, as in `uqjobs run plant.csv --target power`. A sweep names its own target; "
            f"to change that, give the override {shlex.quote(f'data.target={target}')}."
        )
    require_file(path := located(Path(), str(table)))
    column = "" if target is None else str(target)
    name = _sweep_name(path, column)
    values: dict[str, Any] = {
        "data": {"kind": "table", "path": str(table), "target": column, "splits": DEFAULT_SPLITS},
        "seeds": 1,  # another split costs as much as another seed, and varies the rows too
        "methods": {method: {} for method in METHODS},
        "save_models": True,
    }
    apply_overrides(values, overrides)
    if isinstance(entries := values.get("data"), list) and len(entries) == 1:
        values["data"] = entries[0]
    try:
        if not column.strip():
            raise InputError(
                f"Name the column to predict, with --target. {_describe_columns(path, values.get('data'))}"
            )
        text = _as_text({"name": name, **values})
        # The runs come from the text itself, so that the file cannot give others.
        return TableSweep(text, load_document(check_document(parse_yaml(text), name), Path.cwd()))
    except InputError as error:
        raise InputError(f"{error}{_as_overrides(str(error))}") from error


def _mapping_in(path: Path) -> dict[str, Any]:
    """What a sweep file holds. Any other file holds nothing."""
    with suppress(InputError, OSError):
        if path.is_file():
            return read_values(path)
    return {}


def _sweep_name(table: Path, target: str) -> str:
    """Each target has a folder of its own, or a second one would replace the models that `predict` uses."""
    parts = tidy(Path(table.name.removesuffix(".gz")).stem), folded(target)
    shortened = (part.encode(errors="ignore")[:90].decode(errors="ignore") for part in parts)
    return "-".join(re.findall(r"\w+", " ".join(shortened))) or "table"


def _describe_columns(table: Path, entry: Any) -> str:
    from uqjobs.data.tabular.readers import read_sheet  # it imports pandas
    from uqjobs.data.tabular.sheet import Request

    given = {key: entry[key] for key in Dialect.model_fields if isinstance(entry, dict) and key in entry}
    dialect = validate(Dialect, given, lambda key: f"data.{key}".rstrip("."))
    names_only = Request((), is_used=lambda _: False, is_text=lambda _: False, is_filled=lambda _: False)
    try:
        sheet = read_sheet(table, dialect, names_only)
    except InputError as error:
        return f"The columns of {table} cannot be listed. {error}"
    names, half = [repr(name) for name in sheet.cells.columns if name], MOST_COLUMNS_SHOWN // 2
    if len(names) > MOST_COLUMNS_SHOWN:
        names[half:-half] = [f"... ({len(names) - 2 * half:,} more)"]
    return f"The columns of {table} are {', '.join(names)}."


def _as_overrides(message: str) -> str:
    """Messages name a setting as a sweep file has it, such as `skip_rows: [2]`, but there is no file yet."""
    keys = "|".join(TableSettings.model_fields.keys() - {"target", "path", "kind"})
    named = re.findall(rf"(?<!from )`({keys})(?:: (.*?))?`", message)  # "from" names one that is already given
    overrides = dict.fromkeys(shlex.quote(f"data.{key}={value or '...'}") for key, value in named)
    return f"\nAdd a setting to the command like this: {' or '.join(overrides)}" if overrides else ""


class _Dumper(yaml.SafeDumper):
    """PyYAML writes YAML 1.1, and would leave a column called `1e3` bare, which we read as a number."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_plain = re.fullmatch(r"[\w./-]+", text) and text[0].isalpha() and parse_yaml(text) == text
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_plain else '"')

    def represent_items(self, items: list[Any]) -> yaml.SequenceNode:
        has_entries = any(isinstance(item, dict) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=not has_entries)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)


def _as_text(values: dict[str, Any]) -> str:
    """The comments are fixed, so no text of the user's can break out of one."""
    parts = [_HEADING]
    for key, value in values.items():
        comment = f"# {_COMMENTS[key]}\n" if key in _COMMENTS else ""
        setting = yaml.dump({key: value}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)
        parts.append(comment + setting)
    return "\n".join(parts)
