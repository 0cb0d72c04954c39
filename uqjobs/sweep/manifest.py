"""The expanded sweep as JSON. Reading it needs neither the sweep file, the data nor the user's code."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

from uqjobs.data.layout import Span
from uqjobs.data.problem import RECIPE, DataRef, FurtherTest, Sizes
from uqjobs.data.settings import DATA_KINDS
from uqjobs.data.transforms import Transform
from uqjobs.digests import as_stored
from uqjobs.errors import InputError
from uqjobs.files import if_present, write_atomically
from uqjobs.folder import Folder
from uqjobs.methods.catalog import method_settings
from uqjobs.methods.networks.settings import model_settings
from uqjobs.sweep.runs import Setting, Sweep
from uqjobs.sweep.training import TrainSettings

MANIFEST_VERSION = 3
_SECTIONS = ("data", "model", "train", "method")
# Data settings, by the format that brought them. Before it, such a key was an argument of the user's loader.
_NEW_DATA_SETTINGS = {2: ("groups", "dates", "missing_values", "allow"), 3: ("transform", "train_size", "tests")}


def write_manifest(folder: Folder, sweep: Sweep) -> None:
    write_atomically(folder.manifest, sweep_to_json(sweep).encode())


def read_manifest(folder: Folder) -> Sweep:
    try:
        if not folder.root.is_file() and (text := if_present(Path.read_bytes, folder.manifest)) is not None:
            return sweep_from_json(text)
    except (InputError, OSError) as error:
        raise InputError(f"{folder.manifest}: {error}") from error
    raise InputError(f"{folder.root} is not a results folder: it has no {folder.manifest.name}.")


def sweep_to_json(sweep: Sweep) -> str:
    """Settings share their sections, so each is written once and referred to by its position."""
    sections: dict[str, list[Any]] = {name: [] for name in _SECTIONS}
    positions: dict[int, int] = {}

    def position(name: str, section: Any) -> int:
        if id(section) not in positions:
            positions[id(section)] = len(sections[name])
            sections[name].append(_data_to_json(section) if name == "data" else section.model_dump(mode="json"))
        return positions[id(section)]

    settings = [
        {
            "digest": setting.digest,
            "dataset": setting.dataset,
            "label": setting.label,
            **{name: position(name, getattr(setting, name)) for name in _SECTIONS},
            "code": dict(setting.code),
            "axes": dict(setting.axes),
            "save_model": setting.save_model,
            "revision": setting.revision,
            "training_digest": setting.training_digest,
            "compared": dict(setting.compared),
            "dataset_ending": setting.dataset_ending,
            "label_ending": setting.label_ending,
        }
        for setting in sweep.settings
    ]
    seeds = len(sweep.seeds) if sweep.seeds == range(len(sweep.seeds)) else list(sweep.seeds)
    head = {"name": sweep.name, "seeds": seeds, "metrics": dict(sweep.metrics), "written": sweep.written}
    return json.dumps({"format_version": MANIFEST_VERSION, **head, **sections, "settings": settings})


def sweep_from_json(text: str | bytes) -> Sweep:
    try:
        stored = json.loads(text)
        if stored["format_version"] > MANIFEST_VERSION:
            raise InputError(
                f"It has format {stored['format_version']}, from a newer uqjobs; this one reads up to "
                f"{MANIFEST_VERSION}. Upgrade uqjobs."
            )
        return _sweep(stored)
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"It is damaged, or was not written by uqjobs ({type(error).__name__}: {error}).") from error


def _sweep(stored: dict[str, Any]) -> Sweep:
    sections: dict[str, list[Any]] = {
        "data": [_data_from_json(data, stored["format_version"]) for data in stored["data"]],
        "model": [model_settings(model)(**model) for model in stored["model"]],
        "train": [as_stored(TrainSettings, train) for train in stored["train"]],
        "method": [method_settings(method["method"])(**method) for method in stored["method"]],
    }
    settings = [
        Setting(**setting | {name: sections[name][setting[name]] for name in _SECTIONS})
        for setting in stored["settings"]
    ]
    seeds = range(stored["seeds"]) if isinstance(stored["seeds"], int) else stored["seeds"]
    return Sweep(stored["name"], seeds, settings, stored.get("metrics", {}), stored.get("written"))


def _data_to_json(data: DataRef) -> dict[str, Any]:
    stored = {field.name: getattr(data, field.name) for field in fields(data)}
    records = {name: list(map(vars, stored[name])) for name in ("transforms", "tests")}
    return stored | records | {"settings": data.settings.model_dump(mode="json")}


def _data_from_json(data: dict[str, Any], version: int) -> DataRef:
    """What an earlier format lacks is described by its default."""
    arguments = [key for since, keys in _NEW_DATA_SETTINGS.items() if version < since for key in keys]
    written = {key: value for key, value in data["settings"].items() if key not in arguments}
    rebuilt: dict[str, Any] = {
        "settings": as_stored(DATA_KINDS[written["kind"]], written),
        "sizes": tuple(Sizes(*each) for each in data["sizes"]),
        "overlap": tuple(data.get("overlap", ())),
        "left_out": tuple(map(tuple, data.get("left_out", ()))),
        "layouts": tuple(tuple(Span(*span) for span in layout) for layout in data.get("layouts", ())),
        "transforms": tuple(Transform(**transform) for transform in data.get("transforms", ())),
        "tests": tuple(FurtherTest(**test | {"features": tuple(test["features"])}) for test in data.get("tests", ())),
    }
    reference = DataRef(**data | rebuilt)
    if reference.recipe > RECIPE:
        raise InputError("Its data was split and scaled by a newer uqjobs. Upgrade uqjobs.")
    return reference
