"""What the results support, in plain sentences."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from uqjobs.analysis.comparison import Comparison, MethodResult
from uqjobs.analysis.findings import Findings
from uqjobs.analysis.metrics import METRICS, Metric
from uqjobs.analysis.planned_runs import describe_counts, describe_filter
from uqjobs.analysis.reliability import Checks, Reliability
from uqjobs.analysis.standing import MOST_COMPARED
from uqjobs.analysis.statistics import fewest_for_signs
from uqjobs.analysis.text.claims import (
    describe_first,
    describe_rivals,
    joined,
    percent,
    place_text,
    rivals_of,
    rows_text,
    score_text,
    severity_text,
    times_text,
)
from uqjobs.analysis.text.opening import dataset_opening, overall_opening
from uqjobs.analysis.text.wording import counted, is_number, listing, number, p_equals, value_text
from uqjobs.data.settings import RowSettings
from uqjobs.data.splits import holds_out_like_the_shift, is_published

FEW_REPLICATES = 10


class Verdict(NamedTuple):
    opening: list[str]  # two or three sentences: what to use, how sure that is, and where it fails
    claims: list[str]
    cautions: list[str]


def overall_verdict(findings: Findings) -> Verdict:
    claims, cautions, ranks = [describe_counts(findings.runs)], [], findings.overall
    if ranks.names:
        friedman = (
            "" if np.isnan(ranks.p) else f", and Friedman's test that they are all alike gives {p_equals(ranks.p)}"
        )
        claims.insert(
            0, f"Methods are ranked by {ranks.lead_title} on {counted(len(ranks.ranked), 'data set')}{friedman}."
        )
        if waiting := [each.dataset for each in findings.by_dataset if each not in ranks.ranked]:
            cautions.append(f"The ranks leave out {listing(waiting)}, where some methods have no score.")
        if absent := {result.name: None for result in findings.results if result.name not in ranks.mean}:
            cautions.append(f"The ranks leave out {listing(absent)}, which did not run on every data set.")
    if findings.runs["status"].isin(["missing", "failed"]).any():
        cautions.append("The sweep is not finished, so scores and choices may still change.")
    if findings.planned.where:
        cautions.append(f"Only runs with {describe_filter(findings.planned.where)} are included.")
    return Verdict(overall_opening(findings), claims, cautions)


def dataset_verdict(findings: Findings, comparison: Comparison) -> Verdict:
    """The opening of a report's only data set is the overall verdict's, and is not repeated here."""
    opening = dataset_opening(findings, comparison) if len(findings.by_dataset) > 1 else []
    scored = [result for result in comparison.results if result.counts["n"]]
    if not scored:
        return Verdict(opening, [], [])
    claims = [_claim(comparison, metric) for metric in comparison.verdict_metrics if comparison.standing(metric).names]
    reliability, lead = findings.reliability[comparison.dataset], comparison.lead
    claims += _baseline(reliability)
    if (across := comparison.across) and across.has(lead):
        claims.append(
            f"Choosing the method on validation rows too gives {lead.centre_title} {score_text(across, lead)}."
        )
    cautions = [
        *_unreliable(reliability),
        *_ties(findings, comparison),
        *_replication(comparison, len(scored)),
        *_unequal(comparison),
        *_repeats(comparison),
        *_lost_runs(comparison),
        *_outliers(comparison),
        *_selection(findings, comparison),
    ]
    return Verdict(opening, claims, cautions)


def _claim(comparison: Comparison, metric: Metric) -> str:
    standing = comparison.standing(metric)
    best = comparison.by_name[standing.names[0]]
    if len(standing.names) == 1:
        return f"{best.name} has {metric.centre_title} {score_text(best, metric)}."
    rivals = describe_rivals(standing, rivals_of(standing), " on this one split" * comparison.same_rows)
    return joined(f"{best.name} {describe_first(comparison, metric, with_interval=True)}", rivals, ".")


def _baseline(reliability: Reliability) -> Iterator[str]:
    comparison = reliability.comparison
    for region, every in reliability.by_region.items():
        fullest = max(every, key=lambda checks: checks.result.row["replicates"])
        names = ("rmse", "crps") if comparison.tied else ("rmse", "nll", "crps")
        scores = {METRICS[name].title: fullest.value(f"baseline_{name}") for name in names}
        if given := [f"{title} {number(score)}" for title, score in scores.items() if np.isfinite(score)]:
            yield f"Ignoring the features gives {listing(given)} {place_text(comparison, region)}."


def _unreliable(reliability: Reliability) -> Iterator[str]:
    """Every fault of every method."""
    comparison = reliability.comparison
    for region, every in reliability.by_region.items():
        found: dict[str, list[str]] = {}
        for checks in every:
            for fault, figure in _faults(checks, rows_text(comparison, region), place_text(comparison, region)):
                found.setdefault(fault, []).append(f"{checks.result.name} ({figure})")
        yield from (f"{fault} {listing(names, limit=MOST_COMPARED)}." for fault, names in found.items())
    for name in dict.fromkeys(failure.test for failure in reliability.further):
        failures = [each for each in reliability.further if each.test == name]
        figures = (f"{each.result.name} ({percent(each.share)}{severity_text(each)})" for each in failures)
        yield f"The 95% intervals cover too few of the test set {name} for {listing(figures, limit=MOST_COMPARED)}."
    if old := [checks for checks in reliability.usual if np.isnan(checks.value("skill"))]:
        lacking = "skill" if all(checks.coverage for checks in old) else "skill or coverage"
        names = listing(checks.result.name for checks in old)
        yield f"No {lacking} is given for {names}, since runs of an earlier version did not store what that needs."


def _faults(checks: Checks, rows: str, place: str) -> Iterator[tuple[str, str]]:
    """Each as the start of a sentence, and the figure to give beside the method's name."""
    for fault, amount in (("low", "too few"), ("high", "too many")):
        if failing := [coverage for coverage in checks.coverage.values() if coverage.fault == fault]:
            widest = max(failing)
            yield f"The {widest.percent}% intervals cover {amount} of {rows} for", percent(widest.share)
    if worst := checks.failing_slice:
        yield f"The 95% intervals fail on a slice of {rows} for", f"{percent(worst.share)} where {worst.rows}"
    if checks.std_is_far:
        ratio = times_text(checks.value("std_ratio"))
        yield f"The predicted std is far above the error {place}, and so no error bar, for", f"{ratio} the error"
    if checks.lacks_skill:
        skill = number(checks.value("skill"), 2)
        yield f"There is no detectable gain over ignoring the features {place} for", f"skill {skill}"


def _ties(findings: Findings, comparison: Comparison) -> Iterator[str]:
    if not comparison.tied:
        return
    start = f"{percent(comparison.tied_share)} of the training targets have one value"
    start += ", and a spike on it lowers NLL without limit"
    if comparison.lead.base == "crps":
        yield f"{start}. So CRPS leads{' and selects' * (comparison.select == 'val_crps')}."
    else:
        yield f"{start}. CRPS should lead, but runs of an earlier version lack it for the shifted rows."
    is_old = (comparison.runs["val_nll"].notna() & comparison.runs["val_crps"].isna()).any()
    if is_old and not findings.select and _has_choices(comparison):
        yield "Runs of an earlier version have no validation CRPS, so NLL made the choices. Try --select val_mae."


def _has_choices(comparison: Comparison) -> bool:
    return comparison.across is not None or any(len(result.grid) > 1 for result in comparison.results)


def _unequal(comparison: Comparison) -> Iterator[str]:
    lead, unit = comparison.lead, comparison.unit
    if not comparison.standing(lead).is_even:
        total = comparison.replicates_with(lead).sum()
        counts = {result.name: np.count_nonzero(~np.isnan(result.scores[lead.name])) for result in comparison.results}
        fewer = listing(f"{name} has {count}" for name, count in counts.items() if 0 < count < total)
        yield (
            f"Of {counted(total, unit)}, {fewer}. Scores over different {unit}s cannot be compared, so the order and "
            f"the tests take each pair of methods on the {unit}s that both have."
        )


def _replication(comparison: Comparison, methods: int) -> Iterator[str]:
    count, metric = len(comparison.replicates), comparison.lead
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
    if comparison.unit == "split" and comparison.same_shifted_rows:
        yield "Every split holds out the same shifted rows, so what is said of them may not hold for another shift."
    needed = fewest_for_signs(methods)
    if methods > MOST_COMPARED:
        yield f"No tests are made among more than {MOST_COMPARED} rows: filter the runs to compare some of them."
    elif metric.heavy_tailed and methods > 1 and 1 < count < needed:
        yield f"No difference in {metric.title} can be detected with fewer than {needed} {comparison.unit}s."
    elif count < FEW_REPLICATES and len(comparison.standing(metric).leaders) > 1:
        advice = f"Add {comparison.unit}s" + ", or compare fewer methods" * (methods > 2)
        yield f"With {count} {comparison.unit}s, only a large and steady difference is detected. {advice}."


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
    data = comparison.data
    like_the_shift = isinstance(data.settings, RowSettings) and holds_out_like_the_shift(data.settings, data.recipe)
    if comparison.shifted and _has_choices(comparison) and not like_the_shift:
        yield f"Validation rows are not shifted, so what they choose may not be best {place_text(comparison, 'ood')}."
    choices = findings.choices[findings.choices["dataset"] == comparison.dataset]
    edges: dict[str, list[str]] = {}
    for result in (result for result in comparison.results if len(result.grid) > 1):
        chosen = choices.loc[choices["method"] == result.method, "setting"]
        for edge, splits in _edges(result, chosen):
            share = f" ({splits}/{len(chosen)} {comparison.chooses_by}s)" * (len(chosen) > 1)
            edges.setdefault(edge, []).append(result.method + share)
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
