"""Edits to a sweep from the command line: `train.lr=1e-3` sets a value, and `~methods.dropout` removes one."""

import logging
from pathlib import Path
from typing import Any

from uqjobs.errors import InputError, suggest
from uqjobs.sweep.parsing import MAX_DEPTH, parse_yaml

log = logging.getLogger("uqjobs")

_REMOVE = object()
_ALTERNATIVES = {"epochs": "steps", "steps": "epochs"}


def apply_override(document: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    is_removal = key.startswith("~")
    parts = key.removeprefix("~").strip().split(".")
    try:
        if is_removal == bool(equals) or not all(parts) or len(parts) > MAX_DEPTH:
            raise InputError("Write key=value to set a value, as in train.lr=1e-3, or ~key to remove one.")
        if equals and not text.strip():
            raise InputError("It has no value. Write null for none.")
        if parts[0] == "data" and isinstance(entry := document.get("data"), dict):
            document["data"] = entry["grid"] if entry.keys() == {"grid"} else [entry]
        _edit(document, parts, _REMOVE if is_removal else text, "")
    except InputError as error:
        raise InputError(f"Override {override!r}: {error}") from error
    if len(parts) == 2 and not is_removal and (places := _more_specific(document, *parts)):
        log.warning("The override %s does not reach %s, where the sweep sets its own.", override, ", ".join(places))


def _more_specific(document: dict[str, Any], section: str, key: str) -> list[str]:
    """The data entries and methods whose own `model` or `train` wins over the top level's `key`."""
    data, methods = document.get("data"), document.get("methods")
    entries = {f"data.{index}": entry for index, entry in enumerate(data if isinstance(data, list) else [data])}
    if isinstance(methods, dict):
        entries |= {f"methods.{label}": entry for label, entry in methods.items()}
    owns = {place: entry.get(section) for place, entry in entries.items() if isinstance(entry, dict)}
    return [place for place, own in owns.items() if isinstance(own, dict) and {key, _ALTERNATIVES.get(key)} & set(own)]


def _edit(node: Any, parts: list[str], text: Any, parent: str) -> None:
    """`text` is parsed at each place that it goes to, so that those places share nothing."""
    if isinstance(node, dict):
        # A label may hold dots, so the longest key that exists wins.
        length = next((n for n in range(len(parts), 1, -1) if ".".join(parts[:n]) in node), 1)
        key: Any = ".".join(parts[:length])
        if text is _REMOVE and key not in node:
            raise InputError(f"There is no {key!r} to remove. {suggest(key, node)}")
    elif isinstance(node, list):
        length, key = 1, _position(node, parts, parent, text is _REMOVE)
        if key is None:  # `data.splits=2` goes to every entry
            for entry in node:
                _edit(entry, parts, text, "")
            return
    else:
        raise InputError(f"{parent!r} is {node!r}, which has no part {parts[0]!r}.")
    if rest := parts[length:]:
        if isinstance(node, dict) and node.get(key) is None:
            node[key] = {}
        _edit(node[key], rest, text, str(key))
    elif text is _REMOVE:
        del node[key]
    else:
        if parent == "model" and key == "factory" and key not in node:
            node.clear()  # the built-in network's settings mean nothing to the user's
        node[key] = parse_yaml(text)
        if parent == "train" and key in _ALTERNATIVES and node[key] is not None:
            node.pop(_ALTERNATIVES[key], None)


def _position(items: list[Any], parts: list[str], parent: str, is_removal: bool) -> int | None:
    """A data entry is picked by its position or its name. None stands for every entry."""
    part = parts[0]
    if part.isdecimal() and int(part) < len(items):
        return int(part)
    if part.isdecimal() or parent != "data":
        raise InputError(f"{parent!r} is a list of {len(items)}, numbered from 0, so it has no part {part!r}.")
    names = [_name(entry) for entry in items]
    if part in names and (len(parts) > 1 or is_removal):
        return names.index(part)
    is_key = part in ("model", "train", "indices", "tests") or any(
        isinstance(entry, dict) and part in entry for entry in items
    )
    if not is_key and (len(parts) > 1 or is_removal):
        raise InputError(f"No data entry is called {part!r}. {suggest(part, names)}")
    return None


def _name(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return None
    return entry.get("name") or Path(str(entry.get("path", entry.get("kind")))).name.partition(".")[0]
