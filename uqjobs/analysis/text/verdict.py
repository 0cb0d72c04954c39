"""What the results support, in plain sentences."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from uqjobs.analysis.comparison import MOST_COMPARED, Comparison, MethodResult
from uqjobs.analysis.findings import Findings
from uqjobs.analysis.metrics import Metric
from uqjobs.analysis.planned_runs import describe_counts, describe_filter
from uqjobs.analysis.statistics import LEVEL
from uqjobs.analysis.text.wording import counted, interval, is_number, listing, number, value_text
from uqjobs.data.settings import RowSettings
from uqjobs.data.splits import is_published


class Verdict(NamedTuple):
    opening: list[str]  # two or three sentences: what to use, how sure that is, and where it fails
    claims: list[str]
    cautions: list[str]


def overall_verdict(findings: Findings) -> Verdict:
    claims, cautions = [describe_counts(findings.runs)], []
    if not findings.ranks.empty:
        claims.insert(0, _rank_claim(findings))
    if findings.runs["status"].isin(["missing", "failed"]).any():
        cautions.append("The sweep is not finished, so scores and choices may still change.")
    if findings.planned.where:
        cautions.append(f"Only runs with {describe_filter(findings.planned.where)} are included.")
    return Verdict([], claims, cautions)


def dataset_verdict(findings: Findings, comparison: Comparison) -> Verdict:
    scored = [result for result in comparison.results if result.counts["n"]]
    if not scored:
        all_diverged = (comparison.runs["status"] == "diverged").all()
        claim = (
            "Every run diverged. For a network, try a smaller train.lr, or train.clip_norm."
            if all_diverged
            else "No run has a score."
        )
        return Verdict([], [claim], [])
    metrics = [metric for metric in comparison.verdict_metrics if any(result.has(metric) for result in scored)]
    claims, main = [_claim(comparison, metric) for metric in metrics], comparison.main_metric
    if across := comparison.across:
        claims.append(f"Choosing the method on validation rows too gives {main.centre_title} {_score(across, main)}.")
    cautions = [
        *_replication(comparison, len(scored)),
        *_repeats(comparison),
        *_lost_runs(comparison),
        *_outliers(comparison),
        *_selection(findings, comparison),
    ]
    return Verdict([], claims, cautions)


def _claim(comparison: Comparison, metric: Metric) -> str:
    best, *others = [result for result in comparison.ranking(metric) if result.has(metric)]
    score = _score(best, metric)
    if not others:
        return f"{best.name} has {metric.centre_title} {score}."
    start = f"{best.name} has the {'lowest' if metric.sign > 0 else 'highest'} {metric.centre_title}, {score}"
    best_and_tied = comparison.best_and_tied(metric)
    tied, beaten = best_and_tied[1:], [result.name for result in others if result.name not in best_and_tied]
    if not best_and_tied:
        return f"{start}; no difference could be tested."
    if not beaten:
        other = tied[0] if len(tied) == 1 else "any other method"
        return f"{start}, but there is no detectable difference from {other}."
    scope = " on this one split" if comparison.same_rows else ""
    if not tied:
        better = beaten[0] if len(beaten) == 1 else "every other method"
        return f"{start}, and is detectably better than {better}{scope}."
    return (
        f"{start}. It is detectably better than {listing(beaten, limit=6)}{scope}, "
        f"with no detectable difference from {listing(tied, 'or', 6)}."
    )


def _score(result: MethodResult, metric: Metric) -> str:
    value, low, high = result.estimate(metric)
    return number(value) + ("" if np.isnan(low) else f" (95% interval {number(low)} to {number(high)})")


def _rank_claim(findings: Findings) -> str:
    ranks = findings.ranks
    best = ranks.iloc[0]
    level = ranks["rank"] == best["rank"]
    claim = f"Over {counted(best['datasets'], 'data set')}, the best mean rank on NLL is that of"
    claim += f" {listing(ranks.loc[level, 'method'])}: {number(best['rank'], 2)} {interval(best.low, best.high, 2)}."
    close = ranks.loc[~level & (ranks["low"] <= best["high"]), "method"]
    return claim + (f" The interval overlaps that of {listing(close, limit=6)}." if len(close) else "")


def _replication(comparison: Comparison, methods: int) -> Iterator[str]:
    count, metric = len(comparison.replicates), comparison.main_metric
    if count == 1:
        yield "One seed on one split gives no interval and no test: any order may be luck."
    elif comparison.same_rows:
        yield (
            "There is one split, so the seeds are the replicates. Intervals and tests cover initial weights, batch "
            "order and sampling, but not the choice of training and test rows: add splits for that."
        )
    if unvarying := [result.name for result in comparison.results if metric.name in result.unvarying]:
        untested = ", and no test between two of them" if len(unvarying) > 1 else ""
        yield f"Every seed gives the same score for {listing(unvarying, limit=6)}, so there is no interval{untested}."
    data = comparison.data.settings
    if comparison.unit == "split" and isinstance(data, RowSettings) and data.by and data.shift != "group":
        yield "Every split holds out the same shifted rows, so what is said of them may not hold for another shift."
    pairs = methods * (methods - 1) // 2
    needed = int(np.log2(max(pairs, 1) / LEVEL)) + 2  # where the rank test's smallest p passes Holm's threshold
    if methods > MOST_COMPARED:
        yield f"No tests are made among more than {MOST_COMPARED} rows: filter the runs to compare some of them."
    elif metric.heavy_tailed and pairs and 1 < count < needed:
        yield f"No difference in {metric.title} can be detected with fewer than {needed} {comparison.unit}s."


def _repeats(comparison: Comparison) -> Iterator[str]:
    """In splits of our own, the repeats that are left are mostly chance, and new rows would have them too."""
    data = comparison.data.settings
    if isinstance(data, RowSettings) and (data.indices or is_published(data)) and comparison.repeated_share >= 0.05:
        yield (
            f"In these {'given' if data.indices else 'published'} splits, {comparison.repeated_share:.0%} of the test "
            "rows overlap with the other rows, which flatters methods that memorise."
        )


def _lost_runs(comparison: Comparison) -> Iterator[str]:
    if empty := [result.name for result in comparison.results if not result.counts["n"]]:
        yield f"There is no score for {listing(empty, 'or')}."
    flattered = [
        f"{result.name} ({result.chosen_diverged:,} of {len(result.chosen):,})"
        for result in comparison.results
        if result.counts["n"] and result.chosen_diverged
    ]
    if flattered:
        yield f"Diverged runs are left out of the scores, which flatters {listing(flattered)}."


def _outliers(comparison: Comparison) -> Iterator[str]:
    """A wild replicate widens an interval until the test sees nothing, which must not read as a tie."""
    averaged = [metric for metric in comparison.metrics if metric.sign > 0 and not metric.heavy_tailed]
    swayed = []
    for result, metric in product(comparison.results[:MOST_COMPARED], averaged):
        values = result.scores[metric.name][~np.isnan(result.scores[metric.name])]
        if len(values) < 3:
            continue
        low, median, high = np.quantile(values, [0.25, 0.5, 0.75], method="lower")
        if np.isfinite(high) and values.mean() - median > max(3 * (high - low), abs(median) / 2):
            swayed.append(f"{result.name}'s {metric.title} (median {number(median)}, worst {number(values.max())})")
    if swayed:
        yield (
            f"A few {comparison.unit}s dominate {listing(swayed, limit=6)}. That weakens the test, "
            "so finding no difference there is no sign of equal quality."
        )


def _selection(findings: Findings, comparison: Comparison) -> Iterator[str]:
    if listed := list(dict.fromkeys(result.method for result in comparison.results if result.setting)):
        yield (
            f"Without validation scores, every setting of {listing(listed)} is listed and none is chosen. "
            "Quoting only the best of them would be tuning on test data."
        )
    choices = findings.choices[findings.choices["dataset"] == comparison.dataset]
    edges: dict[str, list[str]] = {}
    for result in (result for result in comparison.results if len(result.grid) > 1):
        chosen = choices.loc[choices["method"] == result.method, "setting"]
        for edge, splits in _edges(result, chosen):
            edges.setdefault(edge, []).append(result.method + (f" ({splits}/{len(chosen)} splits)" * (len(chosen) > 1)))
    if edges:
        found = "; ".join(f"{edge} for {listing(methods)}" for edge, methods in edges.items())
        yield f"Choices sit at the edge of the range searched, so a wider one may do better: {found}."


def _edges(result: MethodResult, chosen: Sequence[str]) -> Iterator[tuple[str, int]]:
    """The ends of numeric axes that were chosen on more than half of the splits, and on how many."""
    for axis in dict.fromkeys(axis for setting in result.grid.values() for axis in setting.axes):
        values: dict[str, Any] = {digest: setting.axes.get(axis) for digest, setting in result.grid.items()}
        tried = sorted(set(filter(is_number, values.values())))
        for end, value in (("smallest", tried[0]), ("largest", tried[-1])) if len(tried) > 1 else ():
            splits = sum(values[digest] == value for digest in chosen)
            # Zero is the natural end of a rate or a penalty: there is nothing beyond it to try.
            if value and splits > len(chosen) / 2:
                yield f"the {end} {axis} ({value_text(value)})", splits
