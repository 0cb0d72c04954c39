"""What a report leaves out, since it is made to be sent to others: comments, folders, addresses and secrets."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from uqjobs.data.settings import DATA_KINDS
from uqjobs.sweep.axes import KINDS
from uqjobs.sweep.runs import Sweep
from uqjobs.sweep.variants import OVERRIDABLE

HIDDEN = "HIDDEN"

type Keys = tuple[str, ...]  # those that lead to a value, less positions in lists and the words of axes

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_DATA_KEYS = {*OVERRIDABLE, *(key for kind in DATA_KINDS.values() for key in kind.model_fields)}
_SECRET = re.compile(r"passw(or)?d|passphrase|secret|credential|apikey|(^|_)(pass|pwd|pin|token|auth\w*|key|dsn)($|_)")
_NOT_TEXT = re.compile(r"[-+]?[\d._]{1,15}(e[-+]?\d+)?|true|false|null|~|", re.IGNORECASE)
_ADDRESS = re.compile(r"\b\w+://[^\s'\"]*[^\s'\".,;)]")
_FOLDERS = re.compile(r"(?<![^\s'\"(\[=:])/(?:[^\s/'\"]+/)+(?=[^\s/])")


class Private:
    """Of the sweeps in these results folders."""

    def __init__(self, sweeps: Sequence[Sweep], folders: Sequence[Path]) -> None:
        values = {pair for sweep in sweeps for pair in _resolved_values(sweep)}
        self._file_names = _file_names({text for _, text in values if _is_path(text)})
        secrets = {text: HIDDEN for keys, text in values if _is_secret(keys) and len(text) > 3}
        self._in_prose = {f"{folder}/": f"{folder.name}/" for folder in folders} | self._file_names | secrets
        longest_first = sorted(self._in_prose, key=len, reverse=True)
        self._known = re.compile("|".join(map(re.escape, longest_first)))
        self._datasets = {setting.base_dataset.partition(" (")[0] for sweep in sweeps for setting in sweep.settings}

    def prose(self, text: str) -> str:
        """Of the methods section, or an error's message."""
        text = self._known.sub(lambda found: self._in_prose[found[0]], _ADDRESS.sub(HIDDEN, text))
        return _FOLDERS.sub("", text)

    def sweep(self, text: str, keys: Keys = ()) -> str:
        """YAML with its layout as it was. `keys` lead to it, if it is only a part of a sweep."""
        # A value with an anchor is hidden where it is written if any use of it is private.
        changed: dict[int, str] = {}
        for path, node in _scalars(text, keys):
            if (shown := self._shown(path, node.value)) != node.value and changed.get(node.end_mark.index) != HIDDEN:
                changed[node.end_mark.index] = shown
        parts, done = [], 0
        for token in yaml.scan(text, _LOADER):
            if isinstance(token, yaml.ScalarToken):
                assert token.start_mark and token.end_mark
                start, end = token.start_mark.index, token.end_mark.index
                scalar = text[start:end]
                if end in changed:
                    scalar = _quoted(changed[end]) + scalar[len(scalar.rstrip()) :]
                elif token.style in ("|", ">"):
                    scalar = re.sub(r"\A(\S+)[ \t]+#.*", r"\1", scalar)
                parts += [_without_comments(text[done:start]), scalar]
                done = end
        return "".join([*parts, _without_comments(text[done:])]).lstrip("\r\n")

    def override(self, override: str) -> str:
        key, equals, value = override.partition("=")
        keys = [part for part in key.strip().split(".") if not part.isdecimal() and part not in KINDS]
        if keys[0] == "data" and len(keys) > 2 and keys[1] in self._datasets:
            del keys[1]
        return key + equals + self.sweep(value, tuple(keys)) if equals else override

    def _shown(self, keys: Keys, text: str) -> str:
        # Any text that the user's loader is given may be an account, a query or a way in.
        is_argument = len(keys) > 1 and keys[0] == "data" and keys[1] not in _DATA_KEYS
        if _is_secret(keys) or "://" in text or (is_argument and not _NOT_TEXT.fullmatch(text)):
            return HIDDEN
        return self.without_folders(text)

    def without_folders(self, text: str) -> str:
        return self._file_names.get(text, PurePosixPath(text).name) if _is_path(text) else text


def _is_secret(keys: Keys) -> bool:
    settings = keys[2:] if keys[:1] in (("methods",), ("metrics",)) else keys  # a label is no setting
    return any(_SECRET.search(re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", key).lower()) for key in settings)


def _is_path(text: str) -> bool:
    return text.startswith("/") and text.count("/") > 1


def _file_names(paths: set[str]) -> dict[str, str]:
    """Each path's last parts: as few as tell it from the others."""
    names: dict[str, str] = {}
    for depth in range(1, max((path.count("/") for path in paths), default=0) + 1):
        ends = {path: "/".join(path.split("/")[-depth:]) for path in paths}
        counts = Counter(ends.values())
        names = {path: end for path, end in ends.items() if counts[end] == 1} | names
    return names


def _resolved_values(sweep: Sweep) -> Iterator[tuple[Keys, str]]:
    """Settings share their sections, so each is looked at once."""
    sections = (part for each in sweep.settings for part in (each.data.settings, each.model, each.train, each.method))
    for section in {id(section): section for section in sections}.values():
        yield from _texts(section.model_dump(mode="json"), ())


def _texts(value: Any, keys: Keys) -> Iterator[tuple[Keys, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, keys)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        yield keys, str(value)


def _scalars(text: str, keys: Keys) -> Iterator[tuple[Keys, Any]]:
    """The event of each value, once for each place that has it. An alias has the events of its anchor."""
    events: Iterator[Any] = yaml.parse(text, _LOADER)
    anchors: dict[str, list[tuple[Keys, Any]]] = {}

    def below(event: Any) -> list[tuple[Keys, Any]]:
        if isinstance(event, yaml.AliasEvent):
            return anchors[event.anchor or ""]
        found: list[tuple[Keys, Any]] = [((), event)] if isinstance(event, yaml.ScalarEvent) and event.value else []
        while isinstance(event, yaml.CollectionStartEvent) and not isinstance(
            item := next(events), yaml.CollectionEndEvent
        ):
            if isinstance(event, yaml.SequenceStartEvent):
                found += below(item)
            else:
                step = () if item.value in (*KINDS, "<<") else (item.value,)
                found += [((*step, *path), scalar) for path, scalar in below(next(events))]
        anchors[event.anchor or ""] = found
        return found

    for event in events:
        if isinstance(event, yaml.NodeEvent):
            yield from (((*keys, *path), scalar) for path, scalar in below(event))


def _without_comments(between_scalars: str) -> str:
    """A line that held only a comment goes whole."""
    return re.sub(r"(\r?\n)?[ \t]*#[^\r\n]*", "", between_scalars)


def _quoted(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z][\w./-]*", text) else json.dumps(text, ensure_ascii=False)
