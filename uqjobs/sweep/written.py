"""A sweep as the user gave it. The manifest keeps this, so that a report can say how to run the sweep again."""

from typing import Literal, TypedDict


class Written(TypedDict):
    kind: Literal["file", "preset", "mapping"]
    name: str  # the preset's, or the file's without its folder
    text: str  # of a mapping, its JSON
    overrides: list[str]
