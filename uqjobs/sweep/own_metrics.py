"""The user's own metrics: functions of a run's stored predictions. They are no part of any run's identity."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from uqjobs import own_code
from uqjobs.errors import InputError
from uqjobs.own_code import Snapshot
from uqjobs.settings import Settings
from uqjobs.sweep.validation import shown, validate

MOST_METRICS = 20


class MetricSettings(Settings):
    function: Any  # a reference to the user's code or, from Python, the function itself
    better: Literal["lower", "higher"] = "lower"
    by_region: bool = True  # on shifted data it is given for unshifted and shifted rows apart


def read_metrics(written: Any) -> dict[str, MetricSettings]:
    """A mapping of names to entries, or a list of entries that take their functions' names."""
    entries: list[tuple[Any, Any]]
    if isinstance(written, Mapping):
        entries = list(written.items())
    else:
        listed = written if isinstance(written, list | tuple) else [] if written is None else [written]
        entries = [(None, entry) for entry in listed]
    if len(entries) > MOST_METRICS:
        raise InputError(f"metrics: there are {len(entries):,}, and the limit is {MOST_METRICS}.")
    metrics = {}
    for position, (name, entry) in enumerate(entries):
        settings = _settings(entry, f"metrics.{position if name is None else name}")
        function = settings.function
        own_name = own_code.split_reference(function)[1] if isinstance(function, str) else None
        name = (own_name or getattr(function, "__name__", "")) if name is None else name
        if not isinstance(name, str) or not re.fullmatch(r"[^\W\d_]\w{0,59}", name):
            raise InputError(
                f"metrics: {shown(name)} cannot name a column. Give a name of letters, digits and underscores, "
                "as in {pinball_90: 'scores.py:pinball'}."
            )
        if name in metrics:
            raise InputError(f"metrics: two are called {name!r}.")
        metrics[name] = settings
    return metrics


def freeze_metrics(written: Any, base: Path) -> tuple[dict[str, dict[str, Any]], list[Snapshot]]:
    """What a manifest keeps of each metric, with the digest of its `code`, and the copies of that code."""
    stored, snapshots = {}, []
    for name, settings in read_metrics(written).items():
        try:
            snapshots.append(own_code.snapshot(settings.function, base))
        except InputError as error:
            raise InputError(f"metrics.{name}: {error}") from error
        stored[name] = settings.model_dump() | {"code": snapshots[-1].digest}
    return stored, snapshots


def _settings(entry: Any, path: str) -> MetricSettings:
    values = dict(entry) if isinstance(entry, Mapping) else {"function": entry}
    settings = validate(MetricSettings, values, lambda key: f"{path}.{key}" if key else path)
    if not isinstance(settings.function, str) and not callable(settings.function):
        raise InputError(f"{path}: {shown(settings.function)} is not valid: name a function, as in scores.py:pinball.")
    return settings
