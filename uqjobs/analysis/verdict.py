"""What the results support, in plain sentences."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from uqjobs.analysis.contest import MOST_COMPARED, Contest
from uqjobs.analysis.entry import Entry
from uqjobs.analysis.filters import describe_filter
from uqjobs.analysis.findings import Findings
from uqjobs.analysis.metrics import Metric
from uqjobs.analysis.statistics import LEVEL
from uqjobs.analysis.study import count_statuses, describe_counts
from uqjobs.analysis.wording import counted, interval, is_number, listing, number, value_text
from uqjobs.data.settings import RowSettings
from uqjobs.data.splits import is_published


class Verdict(NamedTuple):
    claims: list[str]
    cautions: list[str]


def overall_verdict(findings: Findings) -> Verdict:
    claims, cautions = [describe_counts(findings.runs)], []
    if not findings.ranks.empty:
        claims.insert(0, _rank_claim(findings))
    counts = count_statuses(findings.runs)
    if counts["missing"] or counts["failed"]:
        cautions.append("The sweep is not finished, so scores and choices may still change.")
    if findings.study.where:
        cautions.append(f"Only runs with {describe_filter(findings.study.where)} are included.")
    return Verdict(claims, cautions)


def dataset_verdict(findings: Findings, contest: Contest) -> Verdict:
    scored = [entry for entry in contest.entries if entry.counts["n"]]
    if not scored:
        all_diverged = (contest.runs["status"] == "diverged").all()
        claim = (
            "Every run diverged: try a smaller train.lr, or train.clip_norm." if all_diverged else "No run has a score."
        )
        return Verdict([claim], [])
    metrics = [metric for metric in contest.metrics if metric.sign and metric.name != "crps"]
    claims = [_claim(contest, metric) for metric in metrics if any(entry.has(metric) for entry in scored)]
    if contest.across:
        score = _score(contest, contest.across, contest.lead)
        claims.append(f"Choosing the method on validation rows too gives {contest.lead.centre_title} {score}.")
    cautions = [
        *_replication(contest, len(scored)),
        *_repeats(contest),
        *_lost_runs(contest),
        *_outliers(contest),
        *_selection(findings, contest),
    ]
    return Verdict(claims, cautions)


def _claim(contest: Contest, metric: Metric) -> str:
    best, *others = [entry for entry in contest.ranking(metric) if entry.has(metric)]
    score = _score(contest, best, metric)
    if not others:
        return f"{best.name} has {metric.centre_title} {score}."
    lead = f"{best.name} has the {'lowest' if metric.sign > 0 else 'highest'} {metric.centre_title}, {score}"
    leaders = contest.leaders(metric)
    tied, beaten = leaders[1:], [entry.name for entry in others if entry.name not in leaders]
    if not leaders:
        return f"{lead}; no difference could be tested."
    if not beaten:
        rivals = tied[0] if len(tied) == 1 else "any other method"
        return f"{lead}, but there is no detectable difference from {rivals}."
    if not tied:
        return f"{lead}, and is detectably better than {beaten[0] if len(beaten) == 1 else 'every other method'}."
    better = listing(beaten, limit=6)
    return (
        f"{lead}. It is detectably better than {better}, with no detectable difference from {listing(tied, 'or', 6)}."
    )


def _score(contest: Contest, entry: Entry, metric: Metric) -> str:
    value, low, high = contest.estimate(entry, metric)
    return number(value) + ("" if np.isnan(low) else f" (95% interval {number(low)} to {number(high)})")


def _rank_claim(findings: Findings) -> str:
    ranks = findings.ranks
    best = ranks.iloc[0]
    level = ranks["rank"] == best["rank"]
    claim = f"Over {counted(best['datasets'], 'data set')}, the best mean rank on NLL is that of"
    claim += f" {listing(ranks.loc[level, 'method'])}: {number(best['rank'], 2)} {interval(best.low, best.high, 2)}."
    close = ranks.loc[~level & (ranks["low"] <= best["high"]), "method"]
    return claim + (f" The interval overlaps that of {listing(close, limit=6)}." if len(close) else "")


def _replication(contest: Contest, rivals: int) -> Iterator[str]:
    count = len(contest.replicates)
    if count == 1:
        yield "One seed on one split gives no interval and no test: any order may be luck."
    elif contest.unit == "seed" and not contest.data.drawn_per_seed:
        yield (
            "There is one split, so the seeds are the replicates. Intervals and tests cover initial weights, batch "
            "order and sampling, but not the choice of training and test rows: add splits for that."
        )
    data = contest.data.settings
    if contest.unit == "split" and isinstance(data, RowSettings) and data.by and data.shift != "group":
        yield "Every split holds out the same shifted rows, so what is said of them may not hold for another shift."
    pairs = rivals * (rivals - 1) // 2
    needed = int(np.log2(max(pairs, 1) / LEVEL)) + 2  # where the rank test's smallest p passes Holm's threshold
    if rivals > MOST_COMPARED:
        yield f"No tests are made among more than {MOST_COMPARED} rows: filter the runs to compare some of them."
    elif contest.lead.heavy_tailed and pairs and 1 < count < needed:
        yield f"No difference in {contest.lead.title} can be detected with fewer than {needed} {contest.unit}s."


def _repeats(contest: Contest) -> Iterator[str]:
    """In splits of our own, the repeats that are left are mostly chance, and new rows would have them too."""
    data = contest.data.settings
    if isinstance(data, RowSettings) and (data.indices or is_published(data)) and contest.repeated_share >= 0.05:
        yield (
            f"In these {'given' if data.indices else 'published'} splits, {contest.repeated_share:.0%} of the test "
            "rows overlap with the other rows, which flatters methods that memorise."
        )


def _lost_runs(contest: Contest) -> Iterator[str]:
    if empty := [entry.name for entry in contest.entries if not entry.counts["n"]]:
        yield f"There is no score for {listing(empty, 'or')}."
    flattered = [
        f"{entry.name} ({entry.chosen_diverged:,} of {len(entry.chosen):,})"
        for entry in contest.entries
        if entry.counts["n"] and entry.chosen_diverged
    ]
    if flattered:
        yield f"Diverged runs are left out of the scores, which flatters {listing(flattered)}."


def _outliers(contest: Contest) -> Iterator[str]:
    """A wild replicate widens an interval until the test sees nothing, which must not read as a tie."""
    averaged = [metric for metric in contest.metrics if metric.sign > 0 and not metric.heavy_tailed]
    swayed = []
    for entry, metric in product(contest.entries[:MOST_COMPARED], averaged):
        values = entry.scores[metric.name][~np.isnan(entry.scores[metric.name])]
        if len(values) < 3:
            continue
        low, median, high = np.quantile(values, [0.25, 0.5, 0.75], method="lower")
        if np.isfinite(high) and values.mean() - median > max(3 * (high - low), abs(median) / 2):
            swayed.append(f"{entry.name}'s {metric.title} (median {number(median)}, worst {number(values.max())})")
    if swayed:
        yield (
            f"A few {contest.unit}s dominate {listing(swayed, limit=6)}. That weakens the test, "
            "so finding no difference there is no sign of equal quality."
        )


def _selection(findings: Findings, contest: Contest) -> Iterator[str]:
    if listed := list(dict.fromkeys(entry.method for entry in contest.entries if entry.setting)):
        yield (
            f"Without validation scores, every setting of {listing(listed)} is listed and none is chosen. "
            "Quoting only the best of them would be tuning on test data."
        )
    choices = findings.choices[findings.choices["dataset"] == contest.dataset]
    edges: dict[str, list[str]] = {}
    for entry in (entry for entry in contest.entries if len(entry.grid) > 1):
        chosen = choices.loc[choices["method"] == entry.method, "setting"]
        for edge, splits in _edges(entry, chosen):
            edges.setdefault(edge, []).append(entry.method + (f" ({splits}/{len(chosen)} splits)" * (len(chosen) > 1)))
    if edges:
        found = "; ".join(f"{edge} for {listing(methods)}" for edge, methods in edges.items())
        yield f"Choices sit at the edge of the range searched, so a wider one may do better: {found}."


def _edges(entry: Entry, chosen: Sequence[str]) -> Iterator[tuple[str, int]]:
    """The ends of numeric axes that were chosen on more than half of the splits, and on how many."""
    for axis in dict.fromkeys(axis for setting in entry.grid.values() for axis in setting.axes):
        values: dict[str, Any] = {digest: setting.axes.get(axis) for digest, setting in entry.grid.items()}
        tried = sorted(set(filter(is_number, values.values())))
        for end, value in (("smallest", tried[0]), ("largest", tried[-1])) if len(tried) > 1 else ():
            splits = sum(values[digest] == value for digest in chosen)
            # Zero is the natural end of a rate or a penalty: there is nothing beyond it to try.
            if value and splits > len(chosen) / 2:
                yield f"the {end} {axis} ({value_text(value)})", splits
