"""Hashing what decides a run's numbers."""

import json
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b
from typing import Any

from pydantic import BaseModel


@dataclass(frozen=True)
class AddedLater:
    """Marks an option that earlier versions lacked, so that adding it changes no run id.

    `momentum: Annotated[float, AddedLater(0.9)]` enters the id at any value but 0.9, which must behave as before.
    """

    earlier_behaviour: Any


def identifying(settings: BaseModel) -> dict[str, Any]:
    """The settings as JSON, less the later options that keep the earlier behaviour."""
    unchanged = {name for name, earlier in _later_options(type(settings)) if getattr(settings, name) == earlier}
    return settings.model_dump(mode="json", exclude=unchanged)


def as_stored[S: BaseModel](schema: type[S], values: dict[str, Any]) -> S:
    """Settings from a results folder. An option that was added since then had its earlier behaviour."""
    return schema(**dict(_later_options(schema)) | values)


def digest_of(value: Any) -> str:
    """The hash of a JSON value, whatever the order of its keys."""
    return blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=16).hexdigest()


@cache
def _later_options(schema: type[BaseModel]) -> list[tuple[str, Any]]:
    return [
        (name, mark.earlier_behaviour)
        for name, field in schema.model_fields.items()
        for mark in field.metadata
        if isinstance(mark, AddedLater)
    ]
