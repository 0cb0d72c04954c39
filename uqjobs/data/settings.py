"""Settings of each kind of data set, and the columns that they name, in any letter case and with stray spaces."""

import codecs
import re
import unicodedata
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from uqjobs.digests import AddedLater
from uqjobs.errors import InputError, suggest
from uqjobs.settings import Settings

MAX_SPLITS = 100
MAX_ROWS = 10_000_000
ALTERATIONS = ("noise", "scale", "blank")
ISO = "ISO8601"


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _increasing(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("the first end must be below the second")
    return ends


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("it is not a text encoding, such as utf-8, cp1252 or utf-16") from None


Share = Annotated[float, Field(ge=0, lt=1)]
PositiveShare = Annotated[float, Field(gt=0, lt=1)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
MissingValues = Names | dict[str, Names]  # for all columns, or for each that is named
Oddity = Literal["two_valued_target", "far_targets", "summary_rows"]
Range = Annotated[tuple[float, float], AfterValidator(_increasing)]
Rows = Annotated[int, Field(ge=2, le=MAX_ROWS)]
Power = Annotated[int, Field(ge=1, le=10)]
Severities = Annotated[tuple[Annotated[float, Field(gt=0, le=1e6)], ...], BeforeValidator(_listed)]
TrainSize = PositiveInt | Annotated[float, Field(gt=0, le=1)] | Literal["all"]
TransformName = Annotated[Literal["auto", "none", "nonnegative", "sqrt", "log"], AddedLater("none")]
UciName = Literal["boston", "concrete", "energy", "kin8nm", "naval", "power", "protein", "wine", "yacht"]


class DataSettings(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # a column may be called 2024

    kind: str
    name: str = ""
    standardize: bool = True
    validation: Share = 0.1  # of the rows that are not test rows
    calibration: Share = 0.0  # likewise


class CubicSettings(DataSettings):
    """y = x ** degree + noise. The network sees x raised to each of `powers`."""

    kind: Literal["cubic"] = "cubic"
    n_train: Rows = 256
    n_test: Rows = 400
    train_range: Range = (-4.0, 4.0)
    test_range: Range = (-6.0, 6.0)
    noise_var: PositiveFloat = 3.0
    known_noise: bool = True
    powers: Annotated[tuple[Power, ...], Field(min_length=1)] = (1, 2)
    degree: Power = 3


class IndexFiles(Settings):
    """Files of row numbers: one for each split, or a pattern that holds `{split}`."""

    train: Names = ()  # by default, every row that no other file names
    test: Names = ()
    ood: Names = ()

    @model_validator(mode="after")
    def _has_test_rows(self) -> Self:
        if not self.test and not self.ood:
            raise ValueError("it needs `test` or `ood` files")
        return self


class Dialect(Settings):
    """How a file is written. What is left out is taken from the file."""

    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None  # a space means any run of blanks
    decimal: Literal[".", ","] | None = None
    thousands: Literal[",", ".", " ", "'"] | None = None
    header_row: PositiveInt | None = None
    columns: Names | None = None  # for a file with no header
    sheet: str | None = None
    skip_rows: Annotated[tuple[PositiveInt, ...], BeforeValidator(_listed)] = ()  # rows that are not data, from 1
    row_names: bool = False  # each row starts with a label that the header has no cell for
    short_rows: bool = False  # rows may leave out their last cells

    @model_validator(mode="after")
    def _distinct_marks(self) -> Self:
        if self.decimal and self.decimal == self.thousands:
            raise ValueError("`decimal` and `thousands` must differ")
        return self


class Reading(Dialect):
    """How a table to predict for is written."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    missing_values: MissingValues = ()
    date_format: str | None = None


class FurtherTestSettings(Reading):
    """Another file, or the test rows with their features altered at some severities."""

    path: str | None = None  # as the user wrote it; only the submitting host reads it
    noise: Severities = ()
    scale: Severities = ()
    blank: Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], BeforeValidator(_listed)] = ()
    features: Annotated[Names, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(bool(getattr(self, key)) for key in ("path", *ALTERATIONS)) != 1:
            raise ValueError("give one of `path`, `noise`, `scale` and `blank`")
        if self.path and self.features:
            raise ValueError("`features` are those to alter, so they do not go with `path`")
        if not self.path and (key := next((key for key in Reading.model_fields if key in self._changed), None)):
            raise ValueError(f"`{key}` is for reading a file, so it needs `path`")
        return self

    @property
    def _changed(self) -> set[str]:
        return set(self.model_dump(exclude_defaults=True))


def spelt_out_tests(tests: Any) -> Any:
    """`noise: [0.1]` is short for `noise: {noise: [0.1]}`, and `winter: w.csv` for `winter: {path: w.csv}`."""
    if not isinstance(tests, dict):
        return {} if tests is None else tests
    return {
        name: test if isinstance(test, dict) else {name if name in ALTERATIONS else "path": test}
        for name, test in tests.items()
    }


class RowSettings(DataSettings):
    """A fixed set of rows. Once it has been read, `target`, `features`, `categorical` and `splits` are filled in."""

    target: str | None = None
    features: Names | None = None
    ignore: Names = ()
    categorical: Names = ()
    splits: Annotated[int, Field(ge=1, le=MAX_SPLITS)] | None = None
    test: Share = 0.1  # of the rows that are not shifted
    shift: Literal["none", "gap", "tail", "group", "time"] = "none"
    by: str | None = None  # the column that defines the shift
    shifted: PositiveShare | None = None  # the share of rows, or of groups, that the shift holds out
    groups: str | None = None  # the column whose equal values stay on one side of every split
    indices: IndexFiles | None = None
    transform: TransformName = "none"  # of the target
    train_size: Annotated[TrainSize, AddedLater("all")] = "all"  # rows that are not test rows, or their share
    tests: Annotated[dict[str, FurtherTestSettings], BeforeValidator(spelt_out_tests)] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.shift == "none" and (self.by or self.shifted):
            raise ValueError("`by` and `shifted` need a `shift`: gap, tail, group or time")
        if self.shift in ("group", "time") and not self.by:
            raise ValueError(f"`shift: {self.shift}` needs `by`, the column that holds the {self.shift}")
        if self.shift != "none" and self.indices:
            raise ValueError("`shift` and `indices` both choose the test rows; give one of them")
        if self.shift == "none" and not self.indices and self.test == 0:
            raise ValueError("`test: 0` leaves no test rows")
        return self


class UciSettings(RowSettings):
    kind: Literal["uci"] = "uci"
    dataset: UciName  # in a sweep file it defaults to `name`


class FrameSettings(RowSettings):
    """Rows that come from the user, and so may be untidy."""

    transform: TransformName = "auto"
    missing: Literal["fill", "error", "drop"] = "fill"
    missing_values: MissingValues = ()  # codes such as -999
    allow: Annotated[tuple[Oddity, ...], BeforeValidator(_listed)] = ()  # what would be refused, but is meant
    dates: Names = ()  # the columns to use as date features
    date_format: str = ISO


class TableSettings(FrameSettings, Dialect):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    kind: Literal["table"] = "table"
    path: str  # as the user wrote it; only the submitting host reads it
    target: str


class LoaderSettings(FrameSettings):
    """The user's function. Every other key is passed to it."""

    model_config = ConfigDict(extra="allow")

    kind: Literal["loader"] = "loader"
    loader: str


DATA_KINDS: dict[str, type[DataSettings]] = {
    "cubic": CubicSettings,
    "uci": UciSettings,
    "table": TableSettings,
    "loader": LoaderSettings,
}


def tells_noise(data: Settings) -> bool:
    return isinstance(data, CubicSettings) and data.known_noise


def fills_gaps(data: Settings) -> bool:
    return isinstance(data, FrameSettings) and data.missing == "fill"


class Chosen(NamedTuple):
    target: str
    features: tuple[str, ...]
    categorical: tuple[str, ...]
    by: str | None
    groups: str | None
    dates: tuple[str, ...]


def tidy(text: str) -> str:
    # Each of several joined exports may start with a byte-order mark.
    return " ".join(unicodedata.normalize("NFC", text.lstrip("\ufeff")).split())


def folded(name: str) -> str:
    return tidy(name).casefold()


def find_column(name: str, columns: Sequence[str], key: str) -> str:
    """The column that the setting `key` names. An exact match wins over one in another letter case."""
    matches = [column for column in columns if column == tidy(name)]
    matches = matches or [column for column in columns if folded(column) == folded(name)]
    if not matches and not any(re.search("[^-+.,eE0-9]", column) for column in columns):
        raise InputError(f"There is no column {name!r}, as the table has no header. Add one, or set `columns`.")
    if not matches:
        raise InputError(f"There is no column {name!r} (from `{key}`). {suggest(name, columns)}")
    if len(matches) > 1:
        raise InputError(f"{len(matches)} columns are called {name!r}. Rename all but one.")
    return matches[0]


def choose_columns(settings: RowSettings, columns: Sequence[str]) -> Chosen:
    def find(key: str, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(find_column(name, columns, key) for name in names)

    target = find_column(settings.target or "y", columns, "target")
    by = find_column(settings.by, columns, "by") if settings.by else None
    groups = find_column(settings.groups, columns, "groups") if settings.groups else None
    if target in (by, groups):
        key = "by" if by == target else "groups"
        raise InputError(f"`{key}` names the target, but test targets must not decide which rows are trained on.")
    ignored, categorical = find("ignore", settings.ignore), find("categorical", settings.categorical)
    dates = tuple(dict.fromkeys(find("dates", settings.dates))) if isinstance(settings, FrameSettings) else ()
    for key, names in (("target", (target,)), ("ignore", ignored), ("categorical", categorical)):
        if both := set(dates) & set(names):
            raise InputError(f"The column {min(both)!r} is in both `dates` and `{key}`.")
    # A held-out group or time is a value that the network has never seen, so it is no feature unless asked for.
    left_out = {target, *ignored, groups, by if settings.shift in ("group", "time") else None}
    if settings.features is None:
        features = tuple(column for column in columns if column not in left_out or column in dates)
    else:
        features = find("features", settings.features)
        features += tuple(name for name in dates if name not in features)
        if target in features:
            raise InputError(f"The target {target!r} is also among the `features`.")
        if both := set(features) & set(ignored):
            raise InputError(f"The column {min(both)!r} is in both `features` and `ignore`.")
    if not features:
        raise InputError(f"No column is left as a feature beside the target {target!r}.")
    if len(set(features)) < len(features):
        repeated = next(name for name in features if features.count(name) > 1)
        raise InputError(f"The feature {repeated!r} occurs twice. Rename or remove one.")
    if target in categorical:
        raise InputError(f"The target {target!r} cannot be `categorical`: these methods do regression.")
    return Chosen(target, features, categorical, by, groups, dates)
