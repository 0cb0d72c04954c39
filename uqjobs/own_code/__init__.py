"""The user's own networks, methods and loaders, frozen when a sweep is loaded and imported from that copy."""

from uqjobs.own_code.discovery import libraries_of, snapshot
from uqjobs.own_code.importing import from_original_files, load, relinked, resolve
from uqjobs.own_code.places import describe, place_of, place_of_change, place_of_result
from uqjobs.own_code.snapshots import Snapshot, split_reference

__all__ = [
    "Snapshot",
    "describe",
    "from_original_files",
    "libraries_of",
    "load",
    "place_of",
    "place_of_change",
    "place_of_result",
    "relinked",
    "resolve",
    "snapshot",
    "split_reference",
]
