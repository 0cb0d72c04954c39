"""The methods over several data sets: mean ranks, Friedman's test, then Wilcoxon's for each pair with Holm's rule."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd

from uqjobs.analysis import statistics
from uqjobs.analysis.comparison import Comparison
from uqjobs.analysis.planned_runs import LOST
from uqjobs.analysis.standing import MOST_COMPARED, Ordered
from uqjobs.analysis.statistics import LEVEL, Values
from uqjobs.data.settings import TableSettings, UciSettings
from uqjobs.data.stored import load_columns
from uqjobs.errors import InputError
from uqjobs.folder import Folder

COUNTS = ["n", "planned", *LOST]
RANK_COLUMNS = ["method", "rank", "firsts", "datasets", "independent", "friedman_p", *COUNTS]
PAIR_COLUMNS = ["better", "worse", "independent", "difference", "p", "p_holm", "detected"]


class Ranks(Ordered):
    """Of the methods that ran on every data set, each by its own lead metric. `names` is empty without two of each.

    A method with only diverged runs ranks last. A data set on which one has no result yet is left out. Variants of
    one table are not independent, so they are averaged into one block of the tests.
    """

    def __init__(self, comparisons: Sequence[Comparison]) -> None:
        names = [name for name in comparisons[0].by_name if all(name in each.by_name for each in comparisons)]
        self.ranked = [each for each in comparisons if _is_ready(each, names)]
        self.names, self.blocks = [], list[list[Comparison]]()
        self.statistic = self.p = np.nan
        if len(names) < 2 or len(self.ranked) < 2:
            self.ranked = []
            return
        self.blocks = _variants_together(self.ranked)
        places = {each: _ranks_on(each, names) for each in self.ranked}
        table = np.array([np.mean([places[each] for each in block], axis=0) for block in self.blocks])
        if len(table) > 1:
            table = np.array([statistics.ranks_of(row) for row in table])
            if len(names) > 2:  # with two, Wilcoxon's test is the only one, and needs no guard
                self.statistic, self.p = statistics.friedman_test(table)
        order = np.argsort(table.mean(axis=0), kind="stable")
        self.names = [names[at] for at in order]
        self.mean = dict(zip(self.names, table.mean(axis=0)[order].tolist(), strict=True))
        firsts = np.sum([ranks == ranks.min() for ranks in places.values()], axis=0)
        self.firsts = dict(zip(names, firsts.tolist(), strict=True))

    @property
    def lead_title(self) -> str:
        titles = {each.lead.centre_title for each in self.ranked}
        return titles.pop() if len(titles) == 1 else "each data set's lead metric"

    @cached_property
    def frame(self) -> pd.DataFrame:
        rows = []
        for name in self.names:
            counts = [sum(each.by_name[name].counts[key] for each in self.ranked) for key in COUNTS]
            rows.append((name, self.mean[name], self.firsts[name], len(self.ranked), len(self.blocks), self.p, *counts))
        return pd.DataFrame(rows, columns=RANK_COLUMNS)

    @cached_property
    @np.errstate(invalid="ignore")
    def pairs(self) -> pd.DataFrame:
        """A difference is detected only if Friedman's test has found that there is one."""
        if len(self.blocks) < 2 or len(self.names) > MOST_COMPARED:
            return pd.DataFrame(columns=PAIR_COLUMNS)
        above, below = (np.array(self.names, object)[at].tolist() for at in np.triu_indices(len(self.names), 1))
        blocks = [[_gaps_on(each, above, below) for each in block] for block in self.blocks]
        by_pair = np.array([statistics.mean_interval(np.transpose(block), 0).value for block in blocks]).T
        p = np.array([statistics.wilcoxon_test(gaps) for gaps in by_pair])
        p_holm = statistics.holm(p)
        detected = (p_holm < LEVEL) & (np.isnan(self.p) or self.p < LEVEL)
        # A few large losses can outweigh many small wins, so the test may find for the lower of a pair.
        turned = detected & np.array([statistics.signed_ranks(gaps).sum() < 0 for gaps in by_pair])
        median = statistics.median_interval(by_pair, 0).value
        better, worse = np.where(turned, [below, above], [above, below])
        columns = (
            better,
            worse,
            (~np.isnan(by_pair)).sum(axis=1),
            np.where(turned, -median, median),
            p,
            p_holm,
            detected,
        )
        return pd.DataFrame(dict(zip(PAIR_COLUMNS, columns, strict=True)))

    @property
    def cliques(self) -> list[tuple[int, int]]:
        """The first and last place of each longest stretch of methods among which no difference is detected."""
        told = {frozenset(pair) for pair in self.beats}
        found: list[tuple[int, int]] = []
        for first in range(len(self.names) if self.is_tested else 0):
            last = first
            while last + 1 < len(self.names) and not any(
                frozenset((name, self.names[last + 1])) in told for name in self.names[first : last + 1]
            ):
                last += 1
            if last > first and (not found or last > found[-1][1]):
                found.append((first, last))
        return found


def _is_ready(comparison: Comparison, names: list[str]) -> bool:
    results = [comparison.by_name[name] for name in names]
    scored = [result.has(comparison.lead) for result in results]
    lost = [not result.counts["n"] and result.counts["diverged"] > 0 for result in results]
    return any(scored) and all(np.logical_or(scored, lost))


def _ranks_on(comparison: Comparison, names: list[str]) -> Values:
    """In the order of the data set's own table."""
    places = comparison.standing(comparison.lead).places
    keys = [places.get(name, (np.inf, np.inf)) for name in names]
    position = {key: float(at) for at, key in enumerate(sorted(set(keys)))}
    return statistics.ranks_of(np.array([position[key] for key in keys]))


@np.errstate(all="ignore")
def _gaps_on(comparison: Comparison, above: list[str], below: list[str]) -> Values:
    """How much worse each of `below` is. The logarithm of a CRPS is, like an NLL, free of the target's unit."""
    standing = comparison.standing(comparison.lead)
    first, second = (np.where([name in standing.places for name in names], 0, np.inf) for names in (above, below))
    both = np.flatnonzero(first + second == 0)
    scores = standing.on_shared([above[at] for at in both], [below[at] for at in both])
    first[both], second[both] = np.log(scores) if comparison.lead.base == "crps" else scores
    return statistics.differences(second, first)


def _variants_together(comparisons: list[Comparison]) -> list[list[Comparison]]:
    blocks: list[tuple[set[Hashable], list[Comparison]]] = []
    for comparison in comparisons:
        marks, members = _origins(comparison), [comparison]
        for block in [block for block in blocks if block[0] & marks]:
            blocks.remove(block)
            marks, members = marks | block[0], block[1] + members
        blocks.append((marks, members))
    return [members for _, members in blocks]


def _origins(comparison: Comparison) -> set[Hashable]:
    """Data sets that share any of these are variants of one. A seed draws the same numbers for every cubic."""
    data, folder = comparison.data, comparison.runs["folder"].iloc[0]
    if data.drawn_per_seed:
        return {"drawn"}
    marks: set[Hashable] = {data.table, *((folder, each.base_dataset) for each in comparison.results[0].grid.values())}
    if isinstance(data.settings, UciSettings):
        marks.add(data.settings.dataset)
    elif isinstance(data.settings, TableSettings):
        marks.add((folder, data.settings.path, data.settings.sheet, data.settings.target))
    try:
        *_, target = load_columns(Folder(Path(folder)).data, data, 0).values()
    except InputError:
        return marks
    return marks | {sha256(np.ascontiguousarray(target).data).digest()}
