"""What makes two settings the same. Ids are a promise to users: a change here retrains all their runs."""

import re
from collections.abc import Mapping
from functools import cache
from hashlib import blake2b
from importlib import metadata

from uqjobs.digests import digest_of, identifying
from uqjobs.methods.catalog import CATALOG, REVISIONS, MethodSettings
from uqjobs.own_code import Snapshot, split_reference
from uqjobs.settings import Settings
from uqjobs.sweep.training import TrainSettings


def section_digest(settings: Settings, code: Mapping[str, Snapshot]) -> str:
    """The identity of a model, a training recipe or a method. `code` maps references to their source."""
    values = identifying(settings)
    if isinstance(settings, TrainSettings):
        values.pop("epochs" if settings.steps else "steps")
    for reference, snapshot in code.items():  # what the code says counts, not where it is kept
        values["method" if isinstance(settings, MethodSettings) else "factory"] = [
            snapshot.digest,
            split_reference(reference)[1],
        ]
    if isinstance(settings, MethodSettings):
        modules = _modules_used_by(code[settings.method]) if code else {settings.method}
        names = {"shared", *modules, *(base for module in modules & CATALOG.keys() for base in CATALOG[module].uses)}
        values = {"settings": values, "revisions": {name: REVISIONS[name] for name in names}}
    return digest_of(values)


def setting_digest(data: str, model: str, train: str, method: str) -> str:
    return blake2b(f"{data}/{model}/{train}/{method}/{_probly_minor_version()}".encode(), digest_size=16).hexdigest()


def _modules_used_by(snapshot: Snapshot) -> set[str]:
    """The built-in methods that the user's code may derive from. Importing it would tell, but that needs torch."""
    named = set(re.findall(r"\bmethods\.(\w+)", snapshot.dotted_names))
    # An installed library's source is not read, and `loading` can give any method.
    return (
        set(REVISIONS)
        if not snapshot.modules or "training.loading" in snapshot.dotted_names
        else named & set(REVISIONS)
    )


@cache
def _probly_minor_version() -> str:
    return ".".join(metadata.version("probly").split(".")[:2])
