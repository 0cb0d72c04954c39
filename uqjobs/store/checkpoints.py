"""Checkpoints: a pack's state, with a row for each run id, so that any other grouping of the runs can resume from it.

They are advisory. Losing one costs time, and changes no result.
"""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from uqjobs.files import atomically, if_present
from uqjobs.folder import Folder, files_in, unique_name

log = logging.getLogger("uqjobs")

LAYOUT = 2  # raise it when the state's tensors change; other checkpoints are then passed over

Arrays = Mapping[str, NDArray[Any]]


class Arithmetic(NamedTuple):
    """What decides how a run's steps round on its device."""

    compiled: bool
    planned: int | None  # the runs that its blocks were made wide enough for


def write_checkpoint(
    folder: Folder, run_ids: Sequence[str], arrays: Arrays, device: str, arithmetic: Arithmetic
) -> None:
    superseded = _holding_only(folder, run_ids)
    header = {"layout": LAYOUT, "run_ids": list(run_ids), "device": device, **arithmetic._asdict()}
    with atomically(folder.checkpoints / f"{unique_name()}.safetensors") as temporary:
        temporary.write_bytes(save(dict(arrays), {"uqjobs": json.dumps(header)}))
    for path in superseded:
        if_present(Path.unlink, path)


def begun_with(folder: Folder, device: str) -> dict[str, Arithmetic]:
    """For each run that has begun on this kind of device."""
    headers = _usable(folder, device).values()
    return {run_id: Arithmetic(each["compiled"], each.get("planned")) for each in headers for run_id in each["run_ids"]}


def read_checkpoints(folder: Folder, run_ids: Collection[str], device: str) -> dict[str, Arrays]:
    """The latest state of each run that has one. A run does not change devices part-way."""
    found: dict[str, Arrays] = {}
    wanted = set(run_ids)
    for path, header in _usable(folder, device).items():
        if not wanted.isdisjoint(header["run_ids"]) and (arrays := if_present(load_file, path)):
            for row, run_id in enumerate(header["run_ids"]):
                if run_id in wanted:
                    found[run_id] = {name: array[row] for name, array in arrays.items()}
    return found


def delete_finished(folder: Folder, finished_ids: Collection[str]) -> None:
    """Delete the checkpoints that hold only finished runs."""
    for path in _holding_only(folder, finished_ids):
        if_present(Path.unlink, path)


def _holding_only(folder: Folder, run_ids: Collection[str]) -> list[Path]:
    ids = set(run_ids)
    return [path for path, header in _headers(folder).items() if ids.issuperset(header["run_ids"])]


def _usable(folder: Folder, device: str) -> dict[Path, dict[str, Any]]:
    headers = _headers(folder).items()
    return {path: header for path, header in headers if (header["layout"], header["device"]) == (LAYOUT, device)}


def _headers(folder: Folder) -> dict[Path, dict[str, Any]]:
    """Oldest first. Other workers add and delete files meanwhile."""

    def read(path: Path) -> dict[str, Any] | None:
        try:
            with safe_open(path, "numpy") as file:
                return json.loads(file.metadata()["uqjobs"])
        except SafetensorError:
            folder.set_aside(path)
            log.warning("%s is damaged. It was moved to %s, and its runs start again.", path, folder.damaged)
            return None

    paths = files_in(folder.checkpoints, "*.safetensors")
    return {path: header for path in paths if (header := if_present(read, path))}
