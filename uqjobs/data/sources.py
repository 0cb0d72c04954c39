"""Reading and checking a sweep's data on the submitting host, so that nothing about it can fail in a job."""

import logging
import re
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqjobs.data.cubic import cubic_layout, cubic_sizes
from uqjobs.data.dates import PERIODS, shown
from uqjobs.data.encoding import feature_inputs, is_constant, is_wild, linear_range
from uqjobs.data.further_tests import read_tests
from uqjobs.data.layout import Layout, layout_of, width_of
from uqjobs.data.problem import RECIPE, DataRef, FurtherTest, Parsed, Role, Sizes, SourceTable
from uqjobs.data.settings import (
    MAX_SPLITS,
    Chosen,
    CubicSettings,
    DataSettings,
    IndexFiles,
    LoaderSettings,
    RowSettings,
    TableSettings,
    UciSettings,
    choose_columns,
)
from uqjobs.data.splits import (
    Split,
    count_overlap,
    count_repeats,
    is_published,
    shiftable_features,
    shifted_share,
    split_rows,
)
from uqjobs.data.transforms import TRANSFORM_REVISION, Transform, fit_transform
from uqjobs.data.uci import BENCHMARKS, read_uci
from uqjobs.digests import digest_of, identifying
from uqjobs.errors import InputError
from uqjobs.files import located, require_file

log = logging.getLogger("uqjobs")

DEFAULT_SPLITS = 5
VALIDATION_GROUPS, MOST_VALIDATION = 15, 0.25  # by default: the groups to aim for, and the largest share
MAX_INPUT_CELLS = 500_000_000
MAX_INDEX_BYTES = 256 * 2**20

# Every other setting of a table acts through the parsed values, or not on the numbers at all.
_SPLITTING = {"standardize", "validation", "calibration", "test", "transform", "train_size"}


class Sources:
    """The data sets of one sweep. Each is read once, however many ways it is split."""

    def __init__(self, base: Path) -> None:
        self.base = base
        self.tables: dict[str, Parsed] = {}
        self._read: dict[str, SourceTable] = {}
        self._tests: dict[str, tuple[FurtherTest, ...]] = {}

    def reference(self, settings: DataSettings) -> DataRef:
        if isinstance(settings, CubicSettings):
            digest = digest_of({key: value for key, value in identifying(settings).items() if key != "name"})
            shape, layout = cubic_sizes(settings), cubic_layout(settings)
            return DataRef(settings, digest, (shape,), drawn_per_seed=True, layouts=(layout,))
        assert isinstance(settings, RowSettings)
        key = settings.model_dump_json(exclude={*_SPLITTING, "name", "splits", "shifted", "tests"})
        if key not in self._read:
            self._read[key] = _read(settings, self.base)
        table = self._read[key]
        parsed, chosen = table.parsed, table.chosen
        if parsed.digest not in self.tables and settings.standardize and settings.kind != "uci":
            _name_wild_values(table, settings.name)
        self.tables[parsed.digest] = parsed
        if not settings.standardize:
            _check_fits_float32(parsed, chosen)
        settings = _with_enough_validation_groups(parsed, settings)
        splits = _split_count(parsed, settings)
        recipe = 1 if is_published(settings) else RECIPE
        planned = [_plan_split(table, settings, split, recipe) for split in range(splits)]
        categorical = tuple(name for name, text in zip(chosen.features, parsed.categories, strict=True) if text)
        read = chosen._asdict() | {"categorical": categorical, "splits": splits, "date_format": table.date_format}
        resolved = settings.model_copy(update={key: value for key, value in read.items() if value})
        if (key := key + settings.model_dump_json(include={"tests"})) not in self._tests:
            self._tests[key], files = read_tests(resolved, parsed, self.base)
            self.tables |= {file.digest: file for file in files}
        return DataRef(
            resolved,
            _digest(parsed, settings, recipe),
            tuple(each.sizes for each in planned),
            table=parsed.digest,
            recipe=recipe,
            repeats=count_repeats(parsed, recipe),
            overlap=tuple(each.overlap for each in planned),
            rows=len(parsed.y),
            left_out=tuple(table.left_out.items()),
            filled={name: count for name, count in zip(chosen.features, parsed.gaps, strict=True) if count},
            cycles={
                name: [cycle for cycle in PERIODS if any(cycle in each.cycles.get(name, ()) for each in planned)]
                for name in dict.fromkeys(name for each in planned for name in each.cycles)
            },
            layouts=tuple(each.layout for each in planned),
            transforms=tuple(each.transform for each in planned if settings.transform != "none"),
            tests=self._tests[key],
        )


class _PlannedSplit(NamedTuple):
    sizes: Sizes
    layout: Layout
    transform: Transform
    overlap: int
    cycles: dict[str, list[str]]  # of each date feature


def _plan_split(table: SourceTable, settings: RowSettings, split: int, recipe: int) -> _PlannedSplit:
    parsed, rows = table.parsed, split_rows(table.parsed, settings, split, recipe)
    inputs = feature_inputs(parsed, table.chosen.features, rows.train, None).values()
    layout, cycles = layout_of(inputs), {spec["column"]: spec["cycles"] for spec in inputs if "cycles" in spec}
    sizes = _checked_sizes(parsed, rows, width_of(layout), split)
    transform = fit_transform(settings.transform, parsed.y[rows.train], settings.standardize)
    return _PlannedSplit(sizes, layout, transform, count_overlap(parsed, rows), cycles)


def _digest(parsed: Parsed, settings: RowSettings, recipe: int) -> str:
    """What each split chooses for itself stays out, so that further splits change no id."""
    splitting = {key: value for key, value in identifying(settings).items() if key in _SPLITTING}
    if settings.transform != "none":
        splitting["transform revision"] = TRANSFORM_REVISION
    shuffle = "standard" if settings.kind == "uci" else "own"
    later = [recipe] if recipe > 1 else []
    return digest_of([parsed.digest, splitting, shuffle, settings.shift, shifted_share(settings), *later])


def _read(settings: RowSettings, base: Path) -> SourceTable:
    if isinstance(settings, UciSettings):
        table = _parse_uci(settings)
    else:
        from uqjobs.data.tabular.tables import parse_table  # it imports pandas

        assert isinstance(settings, TableSettings | LoaderSettings)
        table = parse_table(settings, base)
    if settings.indices:
        roles = _read_index_files(settings.indices, base, len(table.kept))[:, table.kept]
        table = table._replace(parsed=replace(table.parsed, roles=roles))
    return table


def _parse_uci(settings: UciSettings) -> SourceTable:
    if settings.categorical:
        raise InputError("The UCI tables are all numbers, so `categorical` does not apply.")
    columns = read_uci(settings.dataset)
    chosen = choose_columns(settings, list(columns))
    ranks, groups = (
        np.unique(columns[name], return_inverse=True)[1] if name else None for name in (chosen.by, chosen.groups)
    )
    x = np.stack([columns[name] for name in chosen.features])
    parsed = Parsed(x, columns[chosen.target].copy(), [None] * len(x), ranks, groups=groups)
    return SourceTable(parsed, chosen, np.ones(len(parsed.y), bool))


def _with_enough_validation_groups(parsed: Parsed, settings: RowSettings) -> RowSettings:
    """A group's rows err alike, so a noise level is only as sure as the number of groups that it is fitted on."""
    groups = parsed.ranks if settings.shift == "group" else parsed.groups
    if groups is None or "validation" in settings.model_fields_set:
        return settings
    unshifted = (int(groups.max()) + 1) * (1 - shifted_share(settings))
    share = min(round(VALIDATION_GROUPS / unshifted, 2), MOST_VALIDATION)
    return settings.model_copy(update={"validation": max(share, settings.validation)})


def _split_count(parsed: Parsed, settings: RowSettings) -> int:
    if parsed.roles is not None:
        if (settings.splits or 0) > len(parsed.roles):
            raise InputError(f"`splits` is {settings.splits}, but `indices` has files for {len(parsed.roles)}.")
        return settings.splits or len(parsed.roles)
    if settings.splits:
        return settings.splits
    if settings.shift != "none" and not settings.by:
        return min(len(shiftable_features(parsed, settings.shift, shifted_share(settings))) or 1, MAX_SPLITS)
    return BENCHMARKS[settings.dataset].splits if isinstance(settings, UciSettings) else DEFAULT_SPLITS


def _checked_sizes(parsed: Parsed, rows: Split, features: int, split: int) -> Sizes:
    train, validation, calibration, test, _ = rows
    if not features:
        raise InputError(f"No feature has a value in the training rows of split {split}.")
    if not len(test):
        raise InputError(f"Split {split} has no test rows.")
    if is_constant(parsed.y[train]):
        raise InputError(f"The target is constant ({parsed.y[train[0]]:g}) in the training rows of split {split}.")
    if features * len(parsed.y) > MAX_INPUT_CELLS:
        raise InputError(
            f"One-hot encoding gives {features:,} inputs for {len(parsed.y):,} rows, past the limit of "
            f"{MAX_INPUT_CELLS:,} values. Leave out the text columns with the most categories."
        )
    return Sizes(features, len(train), len(validation), len(calibration), len(test))


def _name_wild_values(table: SourceTable, dataset: str) -> None:
    found = []
    for at, (name, categories) in enumerate(zip(table.chosen.features, table.parsed.categories, strict=True)):
        if categories is not None or not (values := table.parsed.known(at)).size:
            continue
        if (wild := values[is_wild(values, linear_range(values)) & (values != table.codes.get(name, np.nan))]).size:
            example = shown(wild[0], table.parsed.is_date(at))
            found.append(f"{name!r} ({wild.size:,} of {len(table.parsed.y):,} rows, such as {example})")
    if found:
        more = f" and {len(found) - 3} more columns" if len(found) > 3 else ""
        log.warning(
            "%s: some values lie far from the rest in %s%s. They are compressed, so that they do not set the scale.",
            *(dataset, ", ".join(found[:3]), more),
        )


def _check_fits_float32(parsed: Parsed, chosen: Chosen) -> None:
    features = [(name, parsed.known(at)) for at, name in enumerate(chosen.features) if not parsed.is_date(at)]
    for name, values in (*features, (chosen.target, parsed.y)):
        if values.size and 0 < np.ptp(values) < 1e-4 * np.abs(values).max():
            raise InputError(
                f"Column {name!r} varies by {np.ptp(values):g} around {values.mean():g}, which the network's 32-bit "
                "numbers cannot resolve. Remove `standardize: false`, or subtract the offset."
            )


def _read_index_files(files: IndexFiles, base: Path, rows: int) -> NDArray[np.int8]:
    """(splits, rows): each row's `Role` in each of the user's own splits. Their files count rows from 0."""
    given = {Role.TRAIN: files.train, Role.TEST: files.test, Role.OOD: files.ood}
    paths = {role: _index_paths(names, base) for role, names in given.items() if names}
    counts = {len(each) for each in paths.values()}
    if len(counts) > 1:
        found = ", ".join(f"{len(each)} for {role.name.lower()}" for role, each in paths.items())
        raise InputError(f"`indices` needs a file of each kind for each split, but has {found}.")
    if (splits := counts.pop()) > MAX_SPLITS:
        raise InputError(f"`indices` has {splits} splits. The limit is {MAX_SPLITS}.")
    roles = np.full((splits, rows), Role.UNUSED, np.int8)
    for role, each in paths.items():
        for split, path in enumerate(each):
            named = _read_row_numbers(path, rows)
            if (taken := named[roles[split, named] != Role.UNUSED]).size:
                other = paths[Role(roles[split, taken[0]])][split]
                raise InputError(f"Row {taken[0]} is in both {other} and {path}.")
            roles[split, named] = role
    if not files.train:
        roles[roles == Role.UNUSED] = Role.TRAIN
    return roles


def _index_paths(names: tuple[str, ...], base: Path) -> list[Path]:
    def path(name: str, split: int) -> Path:
        return located(base, name.replace("{split}", str(split)))

    if len(names) == 1 and "{split}" in names[0]:
        return [path(names[0], 0), *takewhile(Path.exists, (path(names[0], split) for split in count(1)))]
    return [path(name, split) for split, name in enumerate(names)]


def _read_row_numbers(path: Path, rows: int) -> NDArray[np.int64]:
    require_file(path)
    try:
        if path.stat().st_size > MAX_INDEX_BYTES:
            raise InputError(f"The index file {path} is larger than the limit of {MAX_INDEX_BYTES // 2**20} MB.")
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"The index file {path} cannot be read as UTF-8 text: {error}") from error
    lines = [
        cells for line in text.splitlines() if (cells := re.findall(r"""[^\s,;"'\[\]]+""", line.partition("#")[0]))
    ]
    if lines and lines[0][0][0].isalpha():  # a header
        del lines[0]
    if not lines:
        raise InputError(f"The index file {path} names no rows.")
    if len(lines) > 1 and (wide := next((cells for cells in lines if len(cells) > 1), None)):
        raise InputError(f"{path} has several values in a line ({' '.join(wide[:3])}). Give one row number a line.")
    try:
        numbers = np.array([cell for cells in lines for cell in cells], np.float64)  # numpy saves 7 as 7.0e+00
    except ValueError as error:
        raise InputError(f"{path} must hold row numbers: {error}") from error
    if (wrong := numbers[(numbers != np.floor(numbers)) | (numbers < 0) | (numbers >= rows)]).size:
        raise InputError(f"{path} names row {wrong[0]:.15g}, but the table's rows are numbered 0 to {rows - 1}.")
    named, times = np.unique(numbers.astype(np.int64), return_counts=True)
    if times.max() > 1:
        raise InputError(f"{path} names row {named[times.argmax()]} {times.max()} times. It must list each row once.")
    return named
