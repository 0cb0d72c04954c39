"""Which rows of a table repeat one another. Only equality is looked at, never a value's size.

A set of rows that belong together is labelled by its first row's position.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqjobs.data.parsed import Parsed

type Labels = NDArray[np.int64]

MOST_BY_CHANCE = 0.25  # the expected number of equal rows past which a repeat is put down to chance
COMMON_SHARE, COMMON_ROWS = 0.1, 5  # a row that occurs more often than both is a common case, not a copy


class EqualRows(NamedTuple):
    in_features: Labels
    in_target_too: Labels


def first_equal(values: NDArray) -> Labels:
    """For each value, the position at which it first occurs."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


@lru_cache(maxsize=1)
def equal_rows(parsed: Parsed) -> EqualRows | None:
    """None if no two rows have equal features."""
    features = _hashed(parsed.x, np.zeros(len(parsed.y), np.uint64))
    ordered = np.sort(features)  # several times quicker than labelling, and usually enough
    if (ordered[1:] != ordered[:-1]).all():
        return None
    return EqualRows(first_equal(features), first_equal(_hashed([parsed.y], features)))


@lru_cache(maxsize=1)
def repeated_rows(parsed: Parsed) -> Labels | None:
    """Labels for the rows that must stay on one side of a split, or None if every row is on its own.

    Where most rows have features of their own, equal features mean the same subject, and targets play no part.
    Elsewhere the features are levels that new rows will have too, and holding a level out would test extrapolation.
    There a repeat needs an equal target as well, and must be unlikely by chance.
    """
    if not (equal := equal_rows(parsed)):
        return None
    same_features, same_row = equal
    rows = np.arange(len(parsed.y))
    if (same_features == rows).mean() > 0.5:
        labels, by_chance = same_features, np.zeros(len(rows))
    else:
        labels, copies = same_row, _sizes(same_row)
        share_with_target = (_sizes(first_equal(parsed.y)) - copies) / np.maximum(len(rows) - copies, 1)
        by_chance = (_sizes(same_features) - copies) * share_with_target
    is_common = _sizes(labels) > max(COMMON_SHARE * len(rows), COMMON_ROWS)
    labels = np.where(is_common | (by_chance > MOST_BY_CHANCE), rows, labels)
    return None if (labels == rows).all() else labels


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
