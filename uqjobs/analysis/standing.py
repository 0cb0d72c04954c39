"""The order of the methods on one metric, and which of them can be told apart."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from uqjobs.analysis import statistics
from uqjobs.analysis.metrics import Metric
from uqjobs.analysis.statistics import LEVEL, Values

MOST_COMPARED = 60  # methods; the pairs grow with the square, and Holm leaves them no power
PAIR_COLUMNS = [
    *("metric", "better", "worse", "replicates", "difference", "low", "high"),
    *("p", "p_holm", "p_better_wins", "detected"),
]


class Ordered:
    """Methods, best first, with a test of each pair. Bold type and the verdict both follow from this alone."""

    names: list[str]

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """With at least `better`, `worse`, `difference`, `p`, `p_holm` and `detected`."""
        raise NotImplementedError

    @cached_property
    def is_tested(self) -> bool:
        return bool(self.pairs["p"].notna().any())

    @cached_property
    def beats(self) -> dict[tuple[str, str], float]:
        """(better, worse) -> the corrected p-value, for each difference that is detected."""
        pairs = self.pairs
        found = zip(pairs["better"], pairs["worse"], pairs["p_holm"], pairs["detected"], strict=True)
        return {(better, worse): p for better, worse, p, detected in found if detected}

    @cached_property
    def infinite(self) -> set[str]:
        """Those that are behind without a test, which an infinite score makes impossible."""
        return set()

    @cached_property
    def leaders(self) -> list[str]:
        """From the best down to the first that any other beats. There are none where no test could be made.

        A method further down may be too erratic to be told from the best, but it is no leader.
        """
        if not self.is_tested:
            return []
        behind = {worse for _, worse in self.beats} | self.infinite
        return self.names[: next((at for at, name in enumerate(self.names) if name in behind), None)]

    @property
    def ahead(self) -> list[str]:
        """The leaders, if any method is behind them. Bold on every row would only flatter the wild ones."""
        return self.leaders if len(self.leaders) < len(self.names) else []


class Standing(Ordered):
    """On one data set. `scores` has each method's score in every replicate, and NaN where it has none.

    Two methods are only ever compared on the replicates that both have. Where those differ from pair to pair, the
    methods are ordered by how many others they are ahead of.
    """

    def __init__(self, metric: Metric, scores: Mapping[str, Values], overlap: float, unvarying: set[str]) -> None:
        self.metric, self._overlap, self._unvarying = metric, overlap, unvarying
        names = list(scores)
        table = np.array(list(scores.values()), ndmin=2)[: len(names)]
        present = ~np.isnan(table)
        self.is_even = bool((present == present[:1]).all())
        losses = metric.sign * self._centres(table)
        ahead_of: np.ndarray
        if self.is_even:
            ahead_of = np.zeros(len(names))
        elif len(names) > MOST_COMPARED:
            ahead_of = present.sum(axis=1)  # too many to pair, so the complete ones come first
        else:
            shared = metric.sign * np.array([self._centres(np.where(present, row, np.nan)) for row in table])
            ahead_of = (shared < shared.T).sum(axis=1) - (shared > shared.T).sum(axis=1)
        order = np.lexsort([losses, -ahead_of])
        self.names = [names[at] for at in order]
        self._scores = table[order]
        self._losses = dict(zip(self.names, losses[order], strict=True))
        # Equal only where two methods tie.
        self.places = {names[at]: (-float(ahead_of[at]), float(losses[at])) for at in order}

    @cached_property
    def infinite(self) -> set[str]:
        return {name for name, loss in self._losses.items() if loss == np.inf}

    @property
    def first_scores_best(self) -> bool:
        """Whether the first is also the best by each method's own score, whatever replicates that is over."""
        return self._losses[self.names[0]] <= min(self._losses.values())

    def on_shared(self, first: list[str], second: list[str]) -> tuple[Values, Values]:
        """For each pair, the two methods' scores over the replicates that both have."""
        position = {name: at for at, name in enumerate(self.names)}
        one, other = self._shared(*([position[name] for name in names] for names in (first, second)))
        return self._centres(one), self._centres(other)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """A row for each pair of methods. Holm's correction spans them all; the intervals are not widened by it."""
        metric, names = self.metric, np.array(self.names, object)
        above, below = np.triu_indices(len(names) if len(names) <= MOST_COMPARED else 0, 1)
        if not len(above):
            return pd.DataFrame(columns=PAIR_COLUMNS)
        first, second = self._shared(above, below)
        repeats = np.isin(names, list(self._unvarying))
        repeated = repeats[above] & repeats[below]
        p = np.where(repeated, np.nan, metric.test(first, second, self._overlap))
        p_holm = statistics.holm(p)
        lead = metric.sign * statistics.differences(self._centres(second), self._centres(first))
        if metric.heavy_tailed:  # a test on ranks may find for the one with the worse median
            for pair in np.flatnonzero(p_holm < LEVEL):
                lead[pair] = metric.sign * statistics.rank_gaps(second[pair], first[pair]).sum()
        better, worse = np.where(lead < 0, [below, above], [above, below])
        first, second = self._shared(better, worse)
        gaps = statistics.differences(second, first)
        gap, *ends = metric.estimate(gaps, self._overlap)
        wins = statistics.share_lower(metric.sign * first, metric.sign * second)
        columns = [metric.name, names[better], names[worse], (~np.isnan(gaps)).sum(axis=1), gap]
        columns += [*np.where(repeated, np.nan, ends), p, p_holm, wins, p_holm < LEVEL]
        return pd.DataFrame(dict(zip(PAIR_COLUMNS, columns, strict=True)))

    def bold(self, shown: Mapping[str, float]) -> list[str]:
        """Those ahead, unless one of them would show a worse number than a method that is left plain."""
        leaders = set(self.ahead)
        plain = [loss for name, loss in shown.items() if name not in leaders and not np.isnan(loss)]
        return self.ahead if all(shown[name] <= min(plain, default=np.inf) for name in leaders) else []

    def _shared(self, first: list[int] | np.ndarray, second: list[int] | np.ndarray) -> tuple[Values, Values]:
        one, other = self._scores[first], self._scores[second]
        return np.where(np.isnan(other), np.nan, one), np.where(np.isnan(one), np.nan, other)

    def _centres(self, scores: Values) -> Values:
        return self.metric.estimate(scores, self._overlap).value
