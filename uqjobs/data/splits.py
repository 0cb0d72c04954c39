"""Which rows train, validate, calibrate and test. No target's size plays a part in it.

Random choices use `RandomState`, whose streams numpy keeps the same in every version.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqjobs.data.problem import Parsed, Role
from uqjobs.data.settings import CubicSettings, DataSettings, RowSettings
from uqjobs.errors import InputError

type Rows = NDArray[np.int64]
type Labels = NDArray[np.int64]  # rows that belong together are labelled by the position of the first

DEFAULT_SHIFTED = {"gap": 1 / 3, "tail": 0.2, "group": 0.2, "time": 0.2}
MOST_BY_CHANCE = 0.25  # the expected number of equal rows past which a repeat is put down to chance
COMMON_SHARE, COMMON_ROWS = 0.1, 5  # a row that occurs more often than both is a common case, not a copy
_ROW_STREAM, _GROUP_STREAM = 1, 2


class Split(NamedTuple):
    train: Rows
    validation: Rows
    calibration: Rows
    test: Rows
    ood: NDArray[np.bool_] | None = None  # for each test row


class Units(NamedTuple):
    """Sets of rows that go to one part together, and the order in which they are held out."""

    labels: Labels
    sequence: Labels
    may_skip: bool = True


class EqualRows(NamedTuple):
    in_features: Labels
    in_target_too: Labels


def split_rows(parsed: Parsed, settings: RowSettings, split: int, recipe: int) -> Split:
    """Calibration rows are taken last, so that asking for them changes neither validation nor test rows."""
    order = _shuffled(len(parsed.y), split, standard=settings.kind == "uci")
    if parsed.roles is not None:
        roles = parsed.roles[split][order]
        rest, test, shifted = (order[roles == role] for role in (Role.TRAIN, Role.TEST, Role.OOD))
        to_draw = 0
    else:
        is_shifted = _shifted(parsed, settings, split)[order]
        usual, shifted = order[~is_shifted], order[is_shifted]
        rest, test = _without_shifted_groups(parsed, settings, usual, shifted)
        fitted = min(round((1 - settings.test) * len(usual)), len(usual) - (settings.test > 0))
        to_draw = max(0, len(rest) - fitted)
    validation_rows, calibration_rows = _held_out_counts(len(rest) - to_draw, settings)

    labels = kept_together(parsed, recipe)
    units = None if labels is None else Units(labels, order[::-1])
    if holds_out_like_the_shift(settings, recipe):
        # Validation goes first, so that the unshifted test rows come from the groups or times that are trained on.
        held_units: Units | None = _shift_units(parsed, settings, order, rest)
        rest, validation = _take(rest, validation_rows, held_units)
        rest, drawn = _take(rest, to_draw, units)
    else:
        held_units = units
        rest, drawn = _take(rest, to_draw, units)
        rest, validation = _take(rest, validation_rows, units)
    if settings.train_size != "all":
        rest, validation = _subset(rest, validation, settings.train_size, split)
        calibration_rows = _held_out_counts(len(rest) + len(validation), settings)[1]
    train, calibration = _take(rest, calibration_rows, held_units)
    if len(train) < 2:
        raise _too_few_units(settings, recipe, split, len(train))
    test = np.concatenate([test, drawn])
    ood = np.repeat([False, True], [len(test), len(shifted)]) if len(shifted) else None
    return Split(train, validation, calibration, np.concatenate([test, shifted]), ood)


def split_drawn_rows(settings: CubicSettings) -> Split:
    """The drawn rows come first and need no shuffling. The test rows follow them."""
    validation_rows, calibration_rows = _held_out_counts(settings.n_train, settings)
    rest, validation = _take(np.arange(settings.n_train), validation_rows, None)
    train, calibration = _take(rest, calibration_rows, None)
    return Split(train, validation, calibration, settings.n_train + np.arange(settings.n_test))


def is_published(settings: RowSettings) -> bool:
    """Whether the rows are split as in the papers on the UCI benchmarks."""
    is_plain = settings.shift == "none" and not settings.indices and not settings.groups
    return settings.kind == "uci" and is_plain and settings.test == RowSettings.model_fields["test"].default


def holds_out_like_the_shift(settings: RowSettings, recipe: int) -> bool:
    """Whether validation and calibration take whole groups of `by`, or its latest rows."""
    return recipe > 1 and settings.shift in ("group", "time")


def kept_together(parsed: Parsed, recipe: int) -> Labels | None:
    """Labels for the user's groups, or else for repeated rows. None if every row is on its own."""
    if parsed.groups is not None:
        return _first_rows(parsed, "groups")
    return None if recipe == 1 else _repeated_rows(parsed)


def count_repeats(parsed: Parsed, recipe: int) -> int:
    """The rows that repeat an earlier one and are kept with it."""
    labels = None if parsed.groups is not None else kept_together(parsed, recipe)
    return 0 if labels is None else int((labels != np.arange(len(labels))).sum())


def count_overlap(parsed: Parsed, rows: Split) -> int:
    """The test rows that equal a row of another part, in features and target, or that share its group."""
    equal, overlaps = _equal_rows(parsed), np.zeros(len(rows.test), bool)
    for labels in (equal.in_target_too if equal else None, parsed.groups):
        if labels is not None:
            others = np.concatenate([rows.train, rows.validation, rows.calibration])
            overlaps |= _shares_label(labels, rows.test, others)
    return int(overlaps.sum())


def count_shared(parsed: Parsed, other: Parsed) -> int:
    """The rows of `other` that `parsed` has too, in features and target."""
    ours, theirs = (_hashed([*each.x, each.y], np.zeros(len(each.y), np.uint64)) for each in (parsed, other))
    return int(np.isin(theirs, ours).sum())


def _held_out_counts(rows: int, settings: DataSettings) -> tuple[int, int]:
    validation, calibration = (
        max(1, round(share * rows)) if share else 0 for share in (settings.validation, settings.calibration)
    )
    if (train := rows - validation - calibration) < 2:
        raise InputError(
            f"Of {rows} rows that are not test rows, `validation` and `calibration` leave "
            f"{max(train, 0)} to train on. At least 2 are needed."
        )
    return validation, calibration


def _subset(rest: Rows, validation: Rows, size: float, split: int) -> tuple[Rows, Rows]:
    """The first of each, in proportion. Both are in random order, so a larger size holds every smaller one."""
    total = len(rest) + len(validation)
    if (count := round(size * total) if size <= 1 else int(size)) > total:
        raise InputError(
            f"`train_size` is {count:,}, but split {split} has only {total:,} rows that are not test rows. "
            "For every one of them, write `all`."
        )
    held = min(max(1, round(count * len(validation) / total)), len(validation))
    if count - held < 2:
        raise InputError(f"`train_size: {size:g}` leaves {max(count - held, 0)} to train on. At least 2 are needed.")
    return rest[: count - held], validation[:held]


def _take(rows: Rows, count: int, units: Units | None) -> tuple[Rows, Rows]:
    """The rows that are left, and about `count` that are taken in whole units. Without units, the last are taken."""
    if units is None or not count or not len(rows):
        cut = max(0, len(rows) - count)
        return rows[:cut], rows[cut:]
    labels = units.labels[rows]
    size_of = np.bincount(labels, minlength=len(units.labels))
    sequence = units.sequence[size_of[units.sequence] > 0]
    if units.may_skip:  # a unit that is most of the rows is needed for training
        sequence = sequence[np.argsort(2 * size_of[sequence] > len(rows), kind="stable")]
    is_chosen = np.zeros(len(size_of), bool)
    is_chosen[sequence[_filling(size_of[sequence], count, units.may_skip)]] = True
    return rows[~is_chosen[labels]], rows[is_chosen[labels]]


def _filling(sizes: NDArray[np.int64], count: int, may_skip: bool) -> NDArray[np.bool_]:
    """The first units, at least one, whose sizes come nearest to `count`.

    Splits of equal sizes train in one pack, so a small shortfall is made up exactly from later units. A large one
    is not, as that would favour small units.
    """
    chosen = np.cumsum(sizes) <= count
    lacking, following = count - sizes[chosen].sum(), int(chosen.sum())
    if may_skip and lacking <= max(count / 10, 5):
        while lacking and (fits := ~chosen & (sizes <= lacking)).any():
            chosen[fitting := fits.argmax()] = True
            lacking -= sizes[fitting]
    elif following < len(sizes) and sizes[following] < 2 * lacking:
        chosen[following] = True
    chosen[0] |= not chosen.any()
    return chosen


@lru_cache(maxsize=2)
def _first_rows(parsed: Parsed, column: str) -> Labels:
    return _first_equal(getattr(parsed, column))


def _shift_units(parsed: Parsed, settings: RowSettings, order: Rows, rows: Rows) -> Units:
    """Groups of `by` in random order, or its times from the latest back. Neither cuts one of the user's `groups`."""
    assert parsed.ranks is not None
    if settings.shift == "time":
        times = parsed.ranks
        if parsed.groups is not None:
            latest = np.zeros(len(times), np.int64)
            np.maximum.at(latest, parsed.groups, times)
            times = latest[parsed.groups]
        return Units(times, np.arange(len(times))[::-1], may_skip=False)
    if parsed.groups is None:
        return Units(_first_rows(parsed, "ranks"), order[::-1])
    from scipy.sparse import coo_array, csgraph  # only this needs it

    count = len(order)
    links = coo_array((np.ones(len(rows)), (parsed.ranks[rows], count + parsed.groups[rows])), (2 * count, 2 * count))
    return Units(_first_equal(csgraph.connected_components(links, directed=False)[1][parsed.ranks]), order[::-1])


def _without_shifted_groups(parsed: Parsed, settings: RowSettings, usual: Rows, shifted: Rows) -> tuple[Rows, Rows]:
    """The unshifted rows that may be trained on, and those that are tested because their group has a shifted row."""
    if parsed.groups is None:
        return usual, usual[:0]
    follows = _shares_label(parsed.groups, usual, shifted)
    if follows.mean() > 0.5:
        raise InputError(
            f"{follows.sum():,} of the {len(usual):,} unshifted rows share a group of {settings.groups!r} with the "
            f"rows that `shift: {settings.shift}` holds out, so they could not be trained on. Remove `groups` or "
            "`shift`, or lower `shifted`."
        )
    return usual[~follows], usual[follows]


def _shares_label(labels: Labels, rows: Rows, others: Rows) -> NDArray[np.bool_]:
    is_taken = np.zeros(len(labels), bool)
    is_taken[labels[others]] = True
    return is_taken[labels[rows]]


def _too_few_units(settings: RowSettings, recipe: int, split: int, train: int) -> InputError:
    column = settings.by if holds_out_like_the_shift(settings, recipe) else settings.groups
    units = f"rows with one value of {column!r}" if column else "repeated rows"
    return InputError(
        f"Test, validation and calibration rows leave {train} to train on in split {split}, as {units} stay "
        "together and there are too few different ones. Use a finer column or more data, set `validation: 0`, or "
        "give your own `indices`."
    )


@lru_cache(maxsize=1)  # every split asks, and the answer takes a sort of each feature
def shiftable_features(parsed: Parsed, shift: str, share: float) -> list[int]:
    """The number features that have a gap or tails to hold out. Without `by`, the splits take them in turn."""
    return [
        feature
        for feature, categories in enumerate(parsed.categories)
        if categories is None and _divides(_in_region(parsed.x[feature], shift, share))
    ]


def _shuffled(rows: int, split: int, standard: bool) -> Rows:
    if not standard:
        return np.random.RandomState([_ROW_STREAM, split]).permutation(rows)
    stream = np.random.RandomState(1)  # the published UCI splits are successive permutations of this stream
    for _ in range(split):
        stream.permutation(rows)
    return stream.permutation(rows)


def _shifted(parsed: Parsed, settings: RowSettings, split: int) -> NDArray[np.bool_]:
    if settings.shift == "none":
        return np.zeros(len(parsed.y), bool)
    share = shifted_share(settings)
    if parsed.ranks is None:
        features = shiftable_features(parsed, settings.shift, share)
        if not features:
            raise InputError(f"No number feature has enough distinct values for `shift: {settings.shift}`.")
        return _in_region(parsed.x[features[split % len(features)]], settings.shift, share)
    if settings.shift == "group":
        shifted = _in_held_out_groups(parsed.ranks, share, split)
    else:
        shifted = _in_region(np.where(parsed.ranks < 0, np.nan, parsed.ranks), settings.shift, share)
    if not _divides(shifted):
        raise InputError(
            f"`shift: {settings.shift}` would hold out {shifted.sum()} of {len(shifted)} rows, as the column "
            f"{settings.by!r} has {parsed.ranks.max() + 1} distinct values. Change `by` or `shifted`."
        )
    return shifted


def _in_region(values: NDArray, shift: str, share: float) -> NDArray[np.bool_]:
    """A row without a value is in no region."""
    is_known, position = ~np.isnan(values), np.full(len(values), np.nan)
    # Equal values share a position, so that no value is on both sides of the boundary.
    _, inverse, counts = np.unique(values[is_known], return_inverse=True, return_counts=True)
    position[is_known] = ((np.cumsum(counts) - counts / 2) / len(inverse))[inverse]
    if shift == "time":
        return position > 1 - share
    from_middle = 2 * np.abs(position - 0.5)
    return from_middle < share if shift == "gap" else from_middle > 1 - share


def _in_held_out_groups(groups: Rows, share: float, split: int) -> NDArray[np.bool_]:
    """Successive splits hold out successive groups, so that all are held out once before any is twice."""
    count = int(groups.max()) + 1
    held = max(1, round(share * count))
    sequence = np.random.RandomState([_GROUP_STREAM]).permutation(count)
    return np.isin(groups, sequence[(split * held + np.arange(held)) % count])


def shifted_share(settings: RowSettings) -> float:
    return settings.shifted or DEFAULT_SHIFTED.get(settings.shift, 0.0)


def _divides(shifted: NDArray[np.bool_]) -> bool:
    return bool(shifted.any() and not shifted.all())


def _first_equal(values: NDArray) -> Labels:
    """For each value, the position at which it first occurs."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


@lru_cache(maxsize=1)
def _equal_rows(parsed: Parsed) -> EqualRows | None:
    """None if no two rows have equal features. Only equality is looked at, never a value's size."""
    features = _hashed(parsed.x, np.zeros(len(parsed.y), np.uint64))
    ordered = np.sort(features)  # several times quicker than labelling, and usually enough
    if (ordered[1:] != ordered[:-1]).all():
        return None
    return EqualRows(_first_equal(features), _first_equal(_hashed([parsed.y], features)))


@lru_cache(maxsize=1)
def _repeated_rows(parsed: Parsed) -> Labels | None:
    """Labels for the rows that must stay on one side of a split, or None if every row is on its own.

    Where most rows have features of their own, equal features mean the same subject, and targets play no part.
    Elsewhere the features are levels that new rows will have too, and holding a level out would test extrapolation.
    There a repeat needs an equal target as well, and must be unlikely by chance. So it is too for a row whose gaps
    leave it only such features.
    """
    if not (equal := _equal_rows(parsed)):
        return None
    same_features, same_row = equal
    rows = np.arange(len(parsed.y))
    is_subject = _has_telling_features(parsed) & ((same_features == rows).mean() > 0.5)
    labels, by_chance = np.where(is_subject, same_features, same_row), np.zeros(len(rows))
    if not is_subject.all():
        copies = _sizes(same_row)
        share_with_target = (_sizes(_first_equal(parsed.y)) - copies) / np.maximum(len(rows) - copies, 1)
        by_chance = np.where(is_subject, 0, (_sizes(same_features) - copies) * share_with_target)
    is_common = _sizes(labels) > max(COMMON_SHARE * len(rows), COMMON_ROWS)
    labels = np.where(is_common | (by_chance > MOST_BY_CHANCE), rows, labels)
    return None if (labels == rows).all() else labels


def _has_telling_features(parsed: Parsed) -> NDArray[np.bool_]:
    """Whether the features that each row has could take enough values to tell half of the table's rows apart."""
    rows = len(parsed.y)
    if not any(parsed.gaps):
        return np.ones(rows, bool)
    log_combinations, is_complete = np.zeros(rows), np.ones(rows, bool)
    for feature, values in enumerate(parsed.x):
        is_known = ~np.isnan(values)
        log_combinations += is_known * np.log(max(len(np.unique(parsed.known(feature))), 1))
        is_complete &= is_known
    return is_complete | (log_combinations > np.log(rows / 2))


def _sizes(labels: Labels) -> NDArray[np.int64]:
    return np.bincount(labels)[labels]


def _hashed(columns: Iterable[NDArray[np.float64]], start: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A 64-bit hash of each row. Sorting the rows themselves would take far longer."""
    hashes = start.copy()
    for values in columns:
        hashes ^= values.view(np.uint64)
        hashes ^= hashes >> 32
        hashes *= 0x9E3779B97F4A7C15
        hashes ^= hashes >> 29
    return hashes
