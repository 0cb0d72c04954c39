"""A data set: as parsed, as a results folder names it, and as one split for a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqjobs.data.layout import Layout, Span, layout_of
from uqjobs.data.settings import Chosen, RowSettings
from uqjobs.data.transforms import Transform
from uqjobs.digests import digest_of
from uqjobs.settings import Settings

# How a table is split and scaled. A folder stores the table and this number, and its splits and inputs are computed
# from them whenever they are needed. So every recipe stays as it is for good, and any change makes a new one.
#   1: Every row is drawn on its own, and features are standardised as they are. The UCI papers do the same.
#   2: Repeated rows stay together, validation and calibration follow a shift by group or time, and far-off feature
#      values are compressed.
RECIPE = 2

FEW_ROWS = 30  # fewer held-out rows cannot vouch for a model's own spread


class Role(IntEnum):
    """What the user's index files make of a row."""

    UNUSED = 0
    TRAIN = 1
    TEST = 2
    OOD = 3


@dataclass(frozen=True, eq=False)
class Parsed:
    """Values only, so that a data set is the same whatever file it came from."""

    x: NDArray[np.float64]  # (features, rows); a text feature holds positions in its categories, and a gap is NaN
    y: NDArray[np.float64]  # (rows,)
    categories: list[list[str] | None]  # for each feature; None for a number
    ranks: NDArray[np.int64] | None = (
        None  # (rows,): the rank of each row's value in the column `by`; -1 if it has none
    )
    roles: NDArray[np.int8] | None = None  # (splits, rows): from index files
    groups: NDArray[np.int64] | None = None  # (rows,): the rank of each row's value in the column `groups`
    dates: NDArray[np.int64] | None = None  # the positions of the features that are dates, in seconds since 1970

    @cached_property
    def gaps(self) -> list[int]:
        """For each feature, how many rows have no value."""
        return [int(np.count_nonzero(np.isnan(values))) for values in self.x]

    def is_date(self, feature: int) -> bool:
        return self.dates is not None and feature in self.dates

    def known(self, feature: int, rows: NDArray[np.int64] | slice = slice(None)) -> NDArray[np.float64]:
        """A feature's values in `rows`, less the gaps."""
        values = self.x[feature][rows]
        return values[~np.isnan(values)] if self.gaps[feature] else values

    @cached_property
    def digest(self) -> str:
        arrays = {name: sha256(np.ascontiguousarray(array).data).hexdigest() for name, array in self.arrays().items()}
        return digest_of([arrays, self.categories])

    def arrays(self) -> dict[str, NDArray]:
        arrays = {name: getattr(self, name) for name in ("x", "y", "ranks", "roles", "groups", "dates")}
        return {name: array for name, array in arrays.items() if array is not None}


class SourceTable(NamedTuple):
    """A table as it was read on the submitting host."""

    parsed: Parsed
    chosen: Chosen
    kept: NDArray[np.bool_]  # which of its data rows are in `parsed`
    left_out: Mapping[str, int] = {}  # see DataRef
    codes: Mapping[str, float] = {}  # in features, the likely codes for a missing value that a notice has named
    date_format: str | None = None  # that which its dates showed, where the user gave none


class Sizes(NamedTuple):
    """The shape of one split. `features` counts the network's inputs, after encoding."""

    features: int
    train: int
    validation: int
    calibration: int
    test: int


@dataclass(frozen=True)
class FurtherTest:
    """Rows that a trained model is also scored on. They are no part of a run's identity."""

    name: str
    kind: str  # `file`, or how the test rows are altered: `noise`, `scale` or `blank`
    digest: str  # of all that decides its rows, given a split
    severity: float | None = None
    features: tuple[int, ...] = ()  # the positions of those that are altered
    # The rest describes a file.
    table: str | None = None  # the digest that names its stored copy
    rows: int = 0
    left_out: int = 0  # rows without a target, or with a gap that is not to be filled
    repeats: int = 0  # rows that the training table has too

    @property
    def neutral(self) -> float:
        """The severity that would leave the rows as they are."""
        return 1.0 if self.kind == "scale" else 0.0


@dataclass(frozen=True)
class DataRef:
    """Names a data set that is stored in a results folder, and how to split it."""

    settings: Settings = field(hash=False)  # some hold mappings
    digest: str  # of the data as parsed and of the settings that split and scale it
    sizes: tuple[Sizes, ...]  # one for each split
    drawn_per_seed: bool = False  # otherwise all seeds of a split share one problem
    table: str | None = None  # the digest that names the stored table, unless the data is drawn
    recipe: int = 1  # see RECIPE
    repeats: int = 0  # the rows that repeat an earlier one and are kept with it
    overlap: tuple[int, ...] = ()  # for each split, the test rows that repeat a row of another part or share its group
    rows: int = 0  # of the stored table; 0 if the data is drawn, or the folder too old to say
    left_out: tuple[tuple[str, int], ...] = ()  # why rows of the user's table are not in it, and how many
    filled: dict[str, int] = field(default_factory=dict, hash=False)  # the features that have gaps, and how many
    cycles: dict[str, list[str]] = field(default_factory=dict, hash=False)  # of each date feature, in any split
    layouts: tuple[Layout, ...] = field(default=(), hash=False)  # one for each split, unless the folder is too old
    transforms: tuple[Transform, ...] = ()  # of the target, one for each split; none if the setting is `none`
    tests: tuple[FurtherTest, ...] = ()  # one for each file, and for each severity
    by_rank: bool = False  # whether numbers are spread by rank; like a recipe, how that is done never changes

    def spread_by_rank(self) -> "DataRef":
        """The same rows as the tabular network reads them. Drawn or unscaled data stays as it is."""
        if not isinstance(self.settings, RowSettings) or not self.settings.standardize:
            return self
        return replace(self, by_rank=True, digest=digest_of([self.digest, "by rank"]))

    @cached_property
    def test_ids(self) -> frozenset[str]:
        return frozenset(test.digest for test in self.tests)

    def transform(self, split: int) -> Transform:
        return self.transforms[split] if self.transforms else Transform()

    def layout(self, split: int) -> Layout:
        """Only networks that treat all inputs alike were trained before layouts were stored."""
        return self.layouts[split] if self.layouts else (Span("other", self.sizes[split].features),)


@dataclass(frozen=True)
class Part:
    x: NDArray[np.float32]  # (rows, features): encoded and scaled, ready for the network
    y: NDArray[np.float64]  # (rows,): in original units
    rows: NDArray[np.int64]  # (rows,): positions in the data set

    @cached_property
    def distinct(self) -> int:
        """How many different rows it has, counted only as far as `FEW_ROWS`."""
        seen = set()
        for x, y in zip(self.x, self.y, strict=True):
            seen.add((x.tobytes(), y))
            if len(seen) == FEW_ROWS:
                break
        return len(seen)


@dataclass(frozen=True)
class Problem:
    """One split. A model learns `standardised(y)`. Parts that are not used have no rows."""

    train: Part
    validation: Part
    calibration: Part
    test: Part
    y_shift: float
    y_scale: float
    encoding: dict[str, Any]  # as JSON: how to turn a new table's columns into `x`
    ood: NDArray[np.bool_] | None = None  # which test rows are shifted, where the split has such a region
    truth: NDArray[np.float64] | None = None  # noise-free test targets; where given, RMSE and MAE are against them
    noise_var: float | None = None  # in original units, where the model is told it
    transform: Transform = field(default_factory=Transform)

    def standardised(self, y: NDArray[np.float64]) -> NDArray[np.float64]:
        return (self.transform.forward(y) - self.y_shift) / self.y_scale

    def units_at(self, y: NDArray[np.float64]) -> NDArray[np.float64]:
        """How long one unit of the standardised target is in original units, at these targets."""
        return self.y_scale * self.transform.slope(self.transform.forward(y))

    @property
    def typical_unit(self) -> float:
        """The same, at the mean of the transformed training targets."""
        return float(self.y_scale * self.transform.slope(np.float64(self.y_shift)))

    @property
    def layout(self) -> Layout:
        return layout_of(self.encoding["inputs"])

    @property
    def standard_noise_var(self) -> float:
        """Of the standardised target; zero where it is not known."""
        return (self.noise_var or 0.0) / self.y_scale**2


@dataclass(frozen=True)
class PlotPoints:
    """One split of a data set with a single numeric input, in original units."""

    x_name: str
    y_name: str
    train_x: NDArray[np.float64]
    train_y: NDArray[np.float64]
    test_x: NDArray[np.float64]
    test_y: NDArray[np.float64]
    test_rows: NDArray[np.int64]  # matches `point` in the predictions
    truth: NDArray[np.float64] | None  # at `test_x`
