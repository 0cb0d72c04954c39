"""Values that stand for many, at any depth.

`{grid: [...]}`, `{uniform: [a, b]}` and `{loguniform: [a, b]}` are tuned. `{compare: [...]}` expands like a grid, and
each of its values is reported.
"""

import json
import math
from collections.abc import Iterator
from itertools import product
from typing import Any

from uqjobs.digests import digest_of
from uqjobs.errors import InputError

RANDOM = ("uniform", "loguniform")
LISTED, TUNED = ("grid", "compare"), ("grid", *RANDOM)
KINDS = (*LISTED, *RANDOM)


class Drawn(float):
    """A random draw. It is rounded where the setting is a whole number."""


def axis_kind(value: Any) -> str | None:
    return next((kind for kind in KINDS if kind in value), None) if isinstance(value, dict) else None


def options_of(value: Any) -> list[Any] | None:
    """The values of a grid or a comparison."""
    return value[kind] if (kind := axis_kind(value)) in LISTED else None


def check_axes(value: Any, path: str) -> None:
    kind = axis_kind(value)
    if kind and len(value) > 1:
        other = next(key for key in value if key != kind)
        raise InputError(f"{path}: `{kind}` must stand alone, but has {other!r} beside it.")
    if kind == "compare" and path == "data":
        raise InputError("data: data sets are always reported apart, so give them as a list, without `compare`.")
    if kind in LISTED:
        _check_options(value[kind], "grid" if kind == "grid" else "comparison", path)
    elif kind:
        _check_range(value[kind], kind, path)
    for key, child in _children(value):
        check_axes(child, f"{path}.{key}")


def has_axis(value: Any, kinds: tuple[str, ...] = KINDS) -> bool:
    return axis_kind(value) in kinds or any(has_axis(child, kinds) for _, child in _children(value))


def count(value: Any) -> int:
    """How many values `expand` gives, without making them."""
    if options := options_of(value):
        return sum(map(count, options))
    return math.prod(count(child) for _, child in _children(value))


def expand(value: Any, key: str, sample: int) -> list[Any]:
    """Every combination of the grids in `value`, with the draws of one sample. `key` names it, as in `train.lr`."""
    if options := options_of(value):
        return [each for option in options for each in expand(option, key, sample)]
    if kind := axis_kind(value):
        return [_draw(kind, value[kind], key, sample)]
    if not isinstance(value, dict | list):
        return [value]
    combinations = product(*(expand(child, f"{key}.{name}", sample) for name, child in _children(value)))
    return [dict(zip(value, each, strict=True)) if isinstance(value, dict) else list(each) for each in combinations]


def _draw(kind: str, ends: list[float], key: str, sample: int) -> Drawn:
    """A draw depends on its key and its number alone, so nothing else in the sweep can change it."""
    low, high = ends
    position = int(digest_of([key, sample])[:13], 16) / 16**13
    value = low + (high - low) * position if kind == "uniform" else low * (high / low) ** position
    # Six digits read well, and hide the last bit in which maths libraries differ.
    return Drawn(min(max(float(f"{value:.6g}"), low), high))


def _children(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list):
        yield from enumerate(value)


def _check_options(options: Any, what: str, path: str) -> None:
    if not isinstance(options, list) or not options:
        raise InputError(f"{path}: a {what} needs a list of one or more values, not {json.dumps(options)}.")
    seen = set()
    for option in options:
        text = json.dumps(float(option) if type(option) is int else option, sort_keys=True)
        if text in seen:
            raise InputError(f"{path}: the {what} has the value {json.dumps(option)} twice.")
        seen.add(text)


def _check_range(ends: Any, kind: str, path: str) -> None:
    are_numbers = isinstance(ends, list) and all(type(end) in (int, float) and math.isfinite(end) for end in ends)
    if not are_numbers or len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(f"{path}: `{kind}` needs two numbers, [low, high], not {json.dumps(ends)}.")
    if kind == "loguniform" and ends[0] <= 0:
        raise InputError(f"{path}: `loguniform` needs ends above 0, not {json.dumps(ends)}.")
