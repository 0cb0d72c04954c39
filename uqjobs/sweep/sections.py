"""One section of a sweep (data, model, train or method), merged from the levels that set it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from uqjobs.errors import InputError
from uqjobs.sweep import axes
from uqjobs.sweep.validation import shown


@dataclass(frozen=True)
class Section:
    """Values that may still hold axes. Each key remembers where it was written, for error messages."""

    path: str
    values: Mapping[str, Any] = field(default_factory=dict)
    origins: Mapping[str, str] = field(default_factory=dict)
    varied: frozenset[str] = frozenset()  # keys that an axis over the whole section sets
    contrasted: frozenset[str] = frozenset()  # those of them whose axis is a comparison

    def path_of(self, key: str) -> str:
        return f"{self.origins.get(key, self.path)}.{key}" if key else self.path

    def searched(self) -> list[str]:
        return [key for key, value in self.values.items() if key in self.varied or axes.has_axis(value)]

    def compared(self) -> list[str]:
        """The searched keys that are reported and not tuned."""
        keys = []
        for key, value in self.values.items():
            is_compared, is_tuned = axes.has_axis(value, ("compare",)), axes.has_axis(value, axes.TUNED)
            if is_compared and is_tuned:
                raise InputError(f"{self.path_of(key)}: one value cannot be both compared and tuned. Use one of them.")
            if is_compared or (key in self.contrasted and not is_tuned):
                keys.append(key)
        return keys

    def is_random(self) -> bool:
        return any(axes.has_axis(value, axes.RANDOM) for value in self.values.values())

    def count(self) -> int:
        return axes.count(list(self.values.values()))

    def points(self, name: str, sample: int) -> Iterator[dict[str, Any]]:
        options = (axes.expand(value, f"{name}.{key}", sample) for key, value in self.values.items())
        return (dict(zip(self.values, point, strict=True)) for point in product(*options))

    def without(self, *keys: str) -> "Section":
        values = {key: value for key, value in self.values.items() if key not in keys}
        return replace(self, values=values)

    def only(self, key: str) -> "Section":
        return self.without(*(self.values.keys() - {key}))

    def part(self, key: str) -> list["Section"]:
        """The `model` or `train` that a data entry or a method carries."""
        return alternatives(self.values.get(key), self.path_of(key), key in self.varied, key in self.contrasted)

    def overlaid(self, other: "Section") -> "Section":
        origins = {**self.origins, **dict.fromkeys(other.values, other.path)}
        varied = (self.varied - other.values.keys()) | other.varied
        contrasted = (self.contrasted - other.values.keys()) | other.contrasted
        path = other.path if other.values else self.path
        return Section(path, {**self.values, **other.values}, origins, varied, contrasted)


def alternatives(written: Any, path: str, is_varied: bool = False, is_compared: bool = False) -> list[Section]:
    """One section, or several where a grid or a comparison stands for the whole of it."""
    if options := axes.options_of(written):
        kind = axes.axis_kind(written)
        return [
            each
            for index, option in enumerate(options)
            for each in alternatives(option, f"{path}.{kind}.{index}", True, kind == "compare")
        ]
    if written is None:
        return [Section(path)]
    if not isinstance(written, dict):
        raise InputError(f"{path}: {shown(written)} is not valid: it should be a mapping, as in {{key: value}}.")
    varied = frozenset(written if is_varied else ())
    return [Section(path, written, varied=varied, contrasted=varied if is_compared else frozenset())]


def merge_model(levels: Sequence[Section]) -> Section:
    """A level that names a network starts afresh, since the settings of one network mean nothing to another.

    Below a factory, `kind` is one of its arguments.
    """
    merged = Section("model")
    for level in levels:
        names_network = "factory" in level.values or ("kind" in level.values and not merged.values.get("factory"))
        merged = (Section("model") if names_network else merged).overlaid(level)
    return merged if merged.values.get("factory") else merged.without("factory")


def merge_train(levels: Sequence[Section]) -> Section:
    """`epochs` and `steps` are alternatives: the last level that gives one of them decides."""
    merged = Section("train")
    for level in levels:
        given = [key for key in ("epochs", "steps") if level.values.get(key) is not None]
        if len(given) == 2:
            raise InputError(f"{level.path}: `epochs` and `steps` both set the length of training. Give one of them.")
        if given == ["epochs"]:
            merged = merged.overlaid(Section(level.path, {"steps": None}))
        merged = merged.overlaid(level)
    steps = merged.values.get("steps")
    may_use_epochs = steps is None or None in (axes.options_of(steps) or ())
    return merged if may_use_epochs else merged.without("epochs")
