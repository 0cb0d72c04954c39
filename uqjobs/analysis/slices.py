"""The slice of test rows that a method's intervals cover worst."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqjobs.analysis.text.wording import number

PARTS = 5  # of a range of numbers
MOST_CATEGORIES = 20
FEWEST_POINTS, LEAST_SHARE = 10, 0.05  # of each half of the rows
MOST_SORTED = 20_000


class Slicing(NamedTuple):
    """One way to cut rows into slices."""

    codes: NDArray[np.int8]  # each row's slice, or one past the last for a row that is in none
    descriptions: list[str]  # each completes "the rows where"


class WorstSlice(NamedTuple):
    description: str
    measured: NDArray[np.bool_]  # its points that had no say in choosing it


def slicing_of(name: str, values: NDArray) -> Slicing:
    """Numbers and dates are cut into fifths. Text, and numbers of a few values, have a slice for each common value."""
    known = ~pd.isna(values)
    some = values[known][:: 1 + len(values) // MOST_SORTED]
    ordered = some if values.dtype == object else np.sort(some)
    if values.dtype == object or np.count_nonzero(ordered[1:] != ordered[:-1]) < PARTS:
        common = pd.Series(some).value_counts().index[:MOST_CATEGORIES]
        codes, cases = common.get_indexer(pd.Index(values)), [f"is {_shown(value)}" for value in common]
        codes[codes < 0] = len(cases) + 1
    else:
        edges = np.unique(ordered[np.arange(1, PARTS) * len(ordered) // PARTS])
        codes, ends = edges.searchsorted(values, "right"), _distinctly_shown(edges)
        between = (f"is from {low} to under {high}" for low, high in pairwise(ends))
        cases = [f"is below {ends[0]}", *between, f"is {ends[-1]} or more"]
    codes[~known] = len(cases)
    return Slicing(codes.astype(np.int8), [f"{name} {case}" for case in (*cases, "is missing")])


def worst_slice(hits: NDArray[np.bool_], groups: NDArray[np.int64], slicings: Sequence[Slicing]) -> WorstSlice | None:
    """Half of the groups choose the slice, and the other half are left to measure it.

    Among many slices one is always badly covered by chance, so the rows that chose it would make any method look bad.
    """
    choosing = (np.random.default_rng(0).permutation(groups.max() + 1) % 2 == 0)[groups]
    if min(choosing.sum(), (~choosing).sum()) < FEWEST_POINTS:
        return None
    fewest = max(FEWEST_POINTS, LEAST_SHARE * len(hits) / 2)
    excess = np.where(choosing, hits - hits[choosing].mean(), 0)
    worst, found = np.inf, None
    for codes, descriptions in slicings:
        bins = len(descriptions) + 1
        sizes, choosers, sums = (np.bincount(codes, weights, bins)[:-1] for weights in (None, choosing, excess))
        is_slice = (np.minimum(choosers, sizes - choosers) >= fewest) & (sizes < len(hits))
        shortfall = np.where(is_slice, sums / np.sqrt(np.maximum(choosers, 1)), np.inf)  # in standard errors
        if shortfall.min() < worst:
            worst, code = shortfall.min(), shortfall.argmin()
            found = WorstSlice(descriptions[code], (codes == code) & ~choosing)
    return found


def _shown(value: object) -> str:
    if isinstance(value, np.datetime64 | pd.Timestamp):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    return f"{value:g}".replace("-", "−") if isinstance(value, float) else str(value)


def _distinctly_shown(edges: NDArray) -> list[str]:
    """With three digits, unless two would then look alike."""
    short = [number(edge) for edge in edges] if edges.dtype.kind == "f" else []
    return short if len(set(short)) == len(edges) else [_shown(edge) for edge in edges]
