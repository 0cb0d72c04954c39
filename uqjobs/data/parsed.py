"""A data set as parsed: values only, so that it is the same whatever file it came from."""

import json
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from uqjobs.digests import digest_of
from uqjobs.files import atomically


class Role(IntEnum):
    """What the user's index files make of a row."""

    UNUSED = 0
    TRAIN = 1
    TEST = 2
    OOD = 3


@dataclass(frozen=True, eq=False)
class Parsed:
    x: NDArray[np.float64]  # (features, rows); a text feature holds positions in its categories
    y: NDArray[np.float64]  # (rows,)
    categories: list[list[str] | None]  # for each feature; None for a number
    ranks: NDArray[np.int64] | None = None  # (rows,): the rank of each row's value in the column `by`
    roles: NDArray[np.int8] | None = None  # (splits, rows): from index files
    groups: NDArray[np.int64] | None = None  # (rows,): the rank of each row's value in the column `groups`

    @cached_property
    def digest(self) -> str:
        arrays = {name: sha256(np.ascontiguousarray(array).data).hexdigest() for name, array in self._arrays().items()}
        return digest_of([arrays, self.categories])

    def write(self, path: Path) -> None:
        with atomically(path) as temporary, temporary.open("wb") as file:
            np.savez(file, allow_pickle=False, categories=json.dumps(self.categories), **self._arrays())

    @classmethod
    def read(cls, path: Path) -> Self:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            arrays = dict(stored)
        return cls(categories=json.loads(arrays.pop("categories").item()), **arrays)

    def _arrays(self) -> dict[str, NDArray]:
        arrays = {"x": self.x, "y": self.y, "ranks": self.ranks, "roles": self.roles, "groups": self.groups}
        return {name: array for name, array in arrays.items() if array is not None}
