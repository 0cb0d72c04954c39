"""What makes two settings the same. Ids are a promise to users: a change here retrains all their runs."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from hashlib import blake2b
from importlib import metadata

from uqjobs.digests import digest_of, identifying
from uqjobs.errors import InputError
from uqjobs.methods.catalog import CATALOG, REVISIONS, EstimatorSettings, MethodSettings
from uqjobs.own_code import Snapshot, libraries_of, split_reference
from uqjobs.settings import Settings
from uqjobs.sweep.training import TrainSettings


def section_digest(settings: Settings, code: Mapping[str, Snapshot], without: Collection[str] = ()) -> str:
    """The identity of a model, a training recipe or a method. `code` maps references to their source."""
    values = {key: value for key, value in identifying(settings).items() if key not in without}
    if isinstance(settings, TrainSettings):
        values.pop("epochs" if settings.steps else "steps")
    for reference, snapshot in code.items():  # what the code says counts, not where it is kept
        key = next(key for key in ("method", "estimator", "factory") if values.get(key) == reference)
        values[key] = [snapshot.digest, split_reference(reference)[1]]
    if isinstance(settings, MethodSettings):
        if isinstance(settings, EstimatorSettings):
            modules = _estimator_modules(settings, code.values())
            values = {"settings": values, "libraries": library_versions(settings, code.values())}
        else:
            modules = _modules_used_by(code[settings.method]) if code else {settings.method}
        names = {"shared", *modules, *(base for module in modules & CATALOG.keys() for base in CATALOG[module].uses)}
        values = {"settings": values, "revisions": {name: REVISIONS[name] for name in names}}
    return digest_of(values)


def training_digest(method: MethodSettings, code: Mapping[str, Snapshot]) -> str:
    """The method's identity without the settings that only scoring reads.

    The user's code may read any of them while it trains, so one that it mentions stays.
    """
    unread = {"calibrate"} if isinstance(method, EstimatorSettings) else {"calibrate", "predictive", "passes"}
    for snapshot in code.values():
        words = _words_in(snapshot)
        read = set(re.findall(r"\.(\w+)", snapshot.dotted_names)) | ({"passes"} if "draws" in words else set())
        unread -= read if snapshot.modules and "getattr" not in words else {"predictive", "passes"}
    return section_digest(method, code, unread)


def rule_and_prior(method: MethodSettings, snapshots: Collection[Snapshot]) -> tuple[bool, bool]:
    """Whether it may have an update rule of its own, and a prior. Importing it would tell, but that needs torch."""
    records = [CATALOG[name] for name in {method.method}.union(*map(_modules_used_by, snapshots)) & CATALOG.keys()]
    has_hook = any("update_parameters" in _words_in(snapshot) for snapshot in snapshots)
    return has_hook or any(record.own_rule for record in records), any(record.has_prior for record in records)


def setting_digest(data: str, model: str, train: str, method: str) -> str:
    return blake2b(f"{data}/{model}/{train}/{method}/{_probly_minor_version()}".encode(), digest_size=16).hexdigest()


def library_versions(estimator: MethodSettings, snapshots: Collection[Snapshot]) -> dict[str, str]:
    """Of the installed libraries that compute an estimator's numbers."""
    records = (CATALOG[module] for module in _estimator_modules(estimator, snapshots) & CATALOG.keys())
    names = set().union(*(getattr(each.settings, "libraries", ()) for each in records), *map(libraries_of, snapshots))
    return {name: _version(name) for name in sorted(names)}


def _estimator_modules(estimator: MethodSettings, snapshots: Collection[Snapshot]) -> set[str]:
    return {estimator.method}.union(*map(_modules_named_in, snapshots))


def _modules_used_by(snapshot: Snapshot) -> set[str]:
    """The built-in methods that the user's code may derive from. Importing it would tell, but that needs torch."""
    # An installed library's source is not read, and `loading` can give any method.
    if not snapshot.modules or "training.loading" in snapshot.dotted_names:
        return set(REVISIONS)
    return _modules_named_in(snapshot)


def _words_in(snapshot: Snapshot) -> set[str]:
    return set(re.findall(r"\w+", " ".join(module.source for module in snapshot.modules.values())))


def _modules_named_in(snapshot: Snapshot) -> set[str]:
    return set(re.findall(r"\bmethods\.(\w+)", snapshot.dotted_names)) & set(REVISIONS)


@cache
def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        raise InputError(f"This sweep needs {library}, which is not installed. Install uqjobs again.") from None


@cache
def _probly_minor_version() -> str:
    return ".".join(metadata.version("probly").split(".")[:2])
