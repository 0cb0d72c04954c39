"""What makes two settings the same. Ids are a promise to users: a change here retrains all their runs."""

import re
from collections.abc import Mapping
from functools import cache
from hashlib import blake2b
from importlib import metadata

from uqjobs.digests import digest_of, identifying
from uqjobs.own_code import Snapshot, split_reference
from uqjobs.settings import Settings
from uqjobs.sweep.training import MethodSettings, TrainSettings

# Raise a number when a change alters results. `shared` is for training, scoring and the building of networks; every
# other key is a module of `uqjobs.methods`.
REVISIONS = {
    "shared": 2,
    "heads": 1,
    "batchensemble": 1,
    "bayesian": 1,
    "dropconnect": 1,
    "dropout": 1,
    "ensemble": 1,
    "evidential": 1,
    "single": 1,
    "vbll": 1,
}
# The modules whose code each module's class inherits or calls.
BASES = {
    "batchensemble": ("heads",),
    "bayesian": ("heads",),
    "dropconnect": ("heads",),
    "dropout": ("heads",),
    "ensemble": ("heads",),
    "single": ("heads",),
    "vbll": ("heads", "bayesian"),
}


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
        names = {"shared", *modules, *(base for module in modules for base in BASES.get(module, ()))}
        values = {"settings": values, "revisions": {name: REVISIONS[name] for name in names}}
    return digest_of(values)


def setting_digest(data: str, model: str, train: str, method: str) -> str:
    return blake2b(f"{data}/{model}/{train}/{method}/{_probly_minor_version()}".encode(), digest_size=16).hexdigest()


def _modules_used_by(snapshot: Snapshot) -> set[str]:
    """The built-in methods that the user's code may derive from. Importing it would tell, but that needs torch."""
    named = set(re.findall(r"\bmethods\.(\w+)", snapshot.dotted_names))
    # An installed library's source is not read, and `load` holds every method.
    return set(REVISIONS) if not snapshot.modules or "load" in named else named & set(REVISIONS)


@cache
def _probly_minor_version() -> str:
    return ".".join(metadata.version("probly").split(".")[:2])
