"""The top level of a sweep file: finding it, applying overrides, and checking its outline."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field, field_validator

from uqjobs.errors import InputError, suggest
from uqjobs.files import located
from uqjobs.settings import Settings
from uqjobs.sweep.axes import axis_kind, check_axes
from uqjobs.sweep.overrides import apply_override
from uqjobs.sweep.parsing import MAX_BYTES, parse_yaml
from uqjobs.sweep.validation import is_one_line, shown, validate
from uqjobs.sweep.written import Written

PRESETS = Path(__file__).with_name("presets")
MAX_SEED = 2**32 - 1


class Document(Settings):
    """A sweep as written. Its sections may still hold axes, so they are checked when those are expanded."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str
    seeds: Any = 1
    data: Any
    model: Any = None
    train: Any = None
    methods: Any
    metrics: Any = None
    samples: Annotated[int, Field(ge=1)] = 10
    save_models: bool = False

    @field_validator("name")
    @classmethod
    def _names_a_folder(cls, name: str) -> str:
        if not is_one_line(name) or name in (".", "..") or "/" in name or len(name.encode()) > 200:
            raise ValueError("it names the results folder, so it must be one short line without a slash")
        return name

    def seed_list(self) -> Sequence[int]:
        seeds = int(self.seeds) if isinstance(self.seeds, str) and self.seeds.isdecimal() else self.seeds
        if _is_whole(seeds) and 1 <= seeds <= MAX_SEED:
            return range(int(seeds))
        if not isinstance(seeds, list) or not seeds:
            raise InputError(f"seeds: {shown(seeds)} is not valid: give a count, such as 5, or a list, such as [0, 7].")
        for seed, times in Counter(seed if _is_whole(seed) else shown(seed) for seed in seeds).items():
            if isinstance(seed, str) or not 0 <= seed <= MAX_SEED:
                raise InputError(f"seeds: {seed} is not valid: a seed is a whole number from 0 to {MAX_SEED}.")
            if times > 1:
                raise InputError(f"seeds: {seed} is listed twice.")
        return [int(seed) for seed in seeds]

    def data_entries(self) -> dict[str, Any]:
        """Each entry under its place in the file."""
        entries = self.data["grid"] if axis_kind(self.data) == "grid" else self.data
        if isinstance(entries, dict):
            return {"data": entries}
        if not isinstance(entries, list) or not entries:
            raise InputError(f"data: {shown(entries)} is not valid: give an entry such as {{kind: cubic}}, or a list.")
        return {f"data.{position}": entry for position, entry in enumerate(entries)}

    def method_entries(self) -> dict[str, Any]:
        """Each entry under its label."""
        methods = self.methods
        if not isinstance(methods, dict) or not methods:
            raise InputError(f"methods: {shown(methods)} is not valid: give one or more, as in {{ensemble: {{}}}}.")
        for label in methods:
            if not is_one_line(label):
                raise InputError(f"methods: the label {label!r} must be one line of visible text.")
        return methods


def read_document(source: str | Path | Mapping[str, Any], overrides: Sequence[str]) -> tuple[Document, Path, Written]:
    """The sweep, the folder that its paths are relative to, and the sweep as it was given."""
    path = None if isinstance(source, Mapping) else _find(source)
    values, text = _read_with_text(path or source)
    apply_overrides(values, overrides)
    document = check_document(values, path.stem if path else "sweep")
    written = Written(kind="mapping", name="sweep.yaml", text=text, overrides=list(overrides))
    if path and path.parent != PRESETS:
        return document, path.absolute().parent, written | {"kind": "file", "name": path.name}
    return document, Path.cwd(), written | {"kind": "preset", "name": path.stem} if path else written


def read_values(source: str | Path | Mapping[str, Any]) -> dict[str, Any]:
    return _read_with_text(source)[0]


def _read_with_text(source: str | Path | Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    path = None if isinstance(source, Mapping) else Path(source)
    try:
        text = _read(path) if path else json.dumps(source, default=_plain, ensure_ascii=False)
        values = parse_yaml(text)
        if not isinstance(values, dict):
            needs = "It must be a mapping with `data` and `methods`. If it is a table, give --target."
            raise InputError("It is empty." if values is None else needs)
    except (InputError, OSError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path or 'The sweep'}: {error}") from error
    return values, text if isinstance(text, str) else text.decode(json.detect_encoding(text), errors="replace")


def apply_overrides(values: dict[str, Any], overrides: Sequence[str]) -> None:
    _label_listed_methods(values)
    for override in overrides:
        apply_override(values, override)
        _label_listed_methods(values)


def check_document(values: dict[str, Any], default_name: str) -> Document:
    document = validate(Document, {"name": default_name, **values}, lambda key: key)
    for section in ("data", "model", "train"):
        check_axes(values.get(section), section)
    for label, entry in document.method_entries().items():
        check_axes(entry, f"methods.{label}")
    return document


def is_preset(source: str | Path) -> bool:
    return str(source) in _presets() and not Path(source).is_file()


def _presets() -> dict[str, Path]:
    return {preset.stem: preset for preset in sorted(PRESETS.glob("*.yaml"))}


def _find(source: str | Path) -> Path:
    path = located(Path(), str(source))
    if is_preset(source):
        return _presets()[str(source)]
    if not path.exists() or path.is_dir():
        neighbours = sorted(str(file) for file in path.parent.glob("*.y*ml"))
        raise InputError(
            f"There is no sweep file or preset {str(source)!r}. {suggest(source, [*_presets(), *neighbours])}"
        )
    return path


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def _plain(value: Any) -> Any:
    """The JSON form of what Python callers put in a mapping."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, range):
        return list(value[:MAX_BYTES])
    raise TypeError(f"{value!r} is not a plain value. Name your own code as text, such as 'nets.py:make'.")


def _label_listed_methods(values: dict[str, Any]) -> None:
    """`methods: [dropout, ensemble]` and `methods: dropout` stand for methods with no settings."""
    methods = values.get("methods")
    names = [methods] if isinstance(methods, str) else methods
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        if len(set(names)) < len(names):
            raise InputError(f"methods: {shown(names)} lists a method twice.")
        values["methods"] = dict.fromkeys(names)


def _is_whole(value: Any) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer())
