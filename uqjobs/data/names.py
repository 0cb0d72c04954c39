"""Which columns the settings mean. Letter case and stray spaces in names do not matter."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from uqjobs.data.settings import RowSettings
from uqjobs.errors import InputError, suggest


class Chosen(NamedTuple):
    target: str
    features: tuple[str, ...]
    categorical: tuple[str, ...]
    by: str | None
    groups: str | None


def tidy(text: str) -> str:
    # Each of several joined exports may start with a byte-order mark.
    return " ".join(unicodedata.normalize("NFC", text.lstrip("\ufeff")).split())


def folded(name: str) -> str:
    return tidy(name).casefold()


def find_column(name: str, columns: Sequence[str], key: str) -> str:
    """The column that the setting `key` names. An exact match wins over one in another letter case."""
    matches = [column for column in columns if column == tidy(name)]
    matches = matches or [column for column in columns if folded(column) == folded(name)]
    if not matches and not any(re.search("[^-+.,eE0-9]", column) for column in columns):
        raise InputError(f"There is no column {name!r}, as the table has no header. Add one, or set `columns`.")
    if not matches:
        raise InputError(f"There is no column {name!r} (from `{key}`). {suggest(name, columns)}")
    if len(matches) > 1:
        raise InputError(f"{len(matches)} columns are called {name!r}. Rename all but one.")
    return matches[0]


def choose_columns(settings: RowSettings, columns: Sequence[str]) -> Chosen:
    def find(key: str, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(find_column(name, columns, key) for name in names)

    target = find_column(settings.target or "y", columns, "target")
    by = find_column(settings.by, columns, "by") if settings.by else None
    groups = find_column(settings.groups, columns, "groups") if settings.groups else None
    if target in (by, groups):
        key = "by" if by == target else "groups"
        raise InputError(f"`{key}` names the target, but test targets must not decide which rows are trained on.")
    # A held-out group or time is a value that the network has never seen, so it is no feature unless asked for.
    left_out = {target, *find("ignore", settings.ignore), groups, by if settings.shift in ("group", "time") else None}
    if settings.features is None:
        features = tuple(column for column in columns if column not in left_out)
    else:
        features = find("features", settings.features)
        if target in features:
            raise InputError(f"The target {target!r} is also among the `features`.")
        if both := set(features) & set(find("ignore", settings.ignore)):
            raise InputError(f"The column {min(both)!r} is in both `features` and `ignore`.")
    if not features:
        raise InputError(f"No column is left as a feature beside the target {target!r}.")
    if len(set(features)) < len(features):
        repeated = next(name for name in features if features.count(name) > 1)
        raise InputError(f"The feature {repeated!r} occurs twice. Rename or remove one.")
    categorical = find("categorical", settings.categorical)
    if target in categorical:
        raise InputError(f"The target {target!r} cannot be `categorical`: these methods do regression.")
    return Chosen(target, features, categorical, by, groups)
