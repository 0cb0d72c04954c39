"""A bounded sample of each method's test points, labelled by what may be covered or missed together."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqjobs.analysis.comparison import Comparison, MethodResult
from uqjobs.analysis.planned_runs import PlannedRuns
from uqjobs.analysis.slices import Slicing, slicing_of
from uqjobs.data.stored import load_columns, load_groups
from uqjobs.errors import InputError
from uqjobs.folder import Folder
from uqjobs.scoring.levels import INTERVALS
from uqjobs.scoring.run_scores import is_covered

MOST_RUNS, MOST_POINTS = 100, 50_000  # of a method; its first run may have more points
POINTS_AT_ONCE = 1_000_000


class Points(NamedTuple):
    """Each field has a value for every point. Labels are small whole numbers."""

    position: NDArray[np.int64]  # in the data set
    y: NDArray[np.float64]
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    ood: NDArray[np.bool_]
    covered: NDArray[np.bool_]  # (points, intervals)
    row: NDArray[np.int64]  # equal where several seeds or splits test one row
    group: NDArray[np.int64]  # the user's group, or else the row with its repeats
    replicate: NDArray[np.int64]

    def where(self, kept: NDArray[np.bool_]) -> "Points":
        return Points._make(values[kept] for values in self)

    def hits(self, percent: int) -> NDArray[np.bool_]:
        return self.covered[:, list(INTERVALS).index(percent)]


class Samples:
    """Of one data set. Without the stored table, there are no groups and no slices by feature."""

    def __init__(self, planned: PlannedRuns, comparison: Comparison) -> None:
        self._planned, self._comparison = planned, comparison
        self._data_dir = Folder(Path(comparison.runs["folder"].iloc[0])).data

    def of(self, results: Sequence[MethodResult]) -> Iterator[tuple[MethodResult, Points]]:
        """Those whose predictions are stored. One seed of every split comes first."""
        comparison, test = self._comparison, self._comparison.data.sizes[0].test
        count, runs = max(1, min(MOST_RUNS, MOST_POINTS // test)), comparison.runs[["folder", "attempt", "run_id"]]
        order, run_ids = comparison.runs[["split", "seed"]].to_numpy().T, runs["run_id"].to_numpy(object)
        for batch in batched(results, max(1, POINTS_AT_ONCE // (count * test))):
            sampled = [each.scored[np.lexsort(order[:, each.scored])[:count]] for each in batch]
            frame = self._planned.predictions(runs.take(np.concatenate(sampled)))
            columns = {name: frame[name].to_numpy() for name in frame.columns.drop("run_id")}
            columns["ood"] = frame["ood"].eq(True).to_numpy()
            rows_of = frame.groupby("run_id").indices
            for result, chosen in zip(batch, sampled, strict=True):
                if found := {run: rows_of[run_ids[run]] for run in chosen if run_ids[run] in rows_of}:
                    rows = np.concatenate(list(found.values()))
                    replicate = np.repeat(comparison.replicate_of[list(found)], list(map(len, found.values())))
                    yield result, self._points({name: values[rows] for name, values in columns.items()}, replicate)

    def slicings(self, points: Points) -> list[Slicing]:
        """By each feature, and by what was predicted."""
        target, features = self._table
        is_of_table = points.position.max() < len(target) and (
            self._comparison.data.drawn_per_seed or np.array_equal(target[points.position], points.y)
        )
        by_feature = [each._replace(codes=each.codes[points.position]) for each in features] if is_of_table else []
        return [*by_feature, slicing_of("the predicted mean", points.mean), slicing_of("the predicted std", points.std)]

    def _points(self, columns: dict[str, NDArray], replicate: NDArray[np.int64]) -> Points:
        position, y = columns["point"], columns["y"]
        row = position + replicate * (position.max() + 1) * self._comparison.data.drawn_per_seed
        group = row if self._groups is None else self._groups[row]
        covered = np.transpose([is_covered(columns, y, percent) for percent in INTERVALS])
        std = np.sqrt(columns["aleatoric_var"] + columns["epistemic_var"])
        labels = (pd.factorize(each, sort=True)[0] for each in (row, group, replicate))
        return Points(position, y, columns["mean"], std, columns["ood"], covered, *labels)

    @cached_property
    def _groups(self) -> NDArray[np.int64] | None:
        try:
            return load_groups(self._data_dir, self._comparison.data)
        except InputError:
            return None

    @cached_property
    def _table(self) -> tuple[NDArray[np.float64], list[Slicing]]:
        """The target, and the slices of each feature. Drawn data has the same test inputs for every seed."""
        try:
            *features, (_, target) = load_columns(self._data_dir, self._comparison.data, 0).items()
        except InputError:
            return np.empty(0), []
        return target, [slicing_of(name, values) for name, values in features]
