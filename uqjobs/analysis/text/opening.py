"""The verdict's first two or three sentences: what to use, how sure that is, and where it fails."""

from collections.abc import Iterator

import numpy as np

from uqjobs.analysis.comparison import Comparison, MethodResult
from uqjobs.analysis.findings import Findings
from uqjobs.analysis.metrics import METRICS
from uqjobs.analysis.reliability import ALARM_LEVEL, Checks, Reliability
from uqjobs.analysis.statistics import LEVEL, fewest_for_signs
from uqjobs.analysis.text import claims
from uqjobs.analysis.text.claims import MOST_NAMED, percent, percent_range, place_text, rows_text
from uqjobs.analysis.text.wording import capitalised, counted, listing, number, span

WINNER_LEVEL = LEVEL - ALARM_LEVEL  # so that a data set's opening as a whole errs at most 5% of the time
FEWEST_TO_RECOMMEND = 3  # replicates; two gaps that happen to agree give any p-value
WEAK_AUROC = 0.7
MOST_SENTENCES = 3
NO_SCORE = ("No run has a score.", "No method can be recommended until some have finished.")


def dataset_opening(findings: Findings, comparison: Comparison) -> list[str]:
    if not (names := comparison.standing(comparison.lead).names):
        if (comparison.runs["status"] == "diverged").all():
            return ["Every run diverged.", "For a network, try a smaller train.lr, or train.clip_norm."]
        return list(NO_SCORE)
    reliability, best = findings.reliability[comparison.dataset], comparison.by_name[names[0]]
    failures, faults = list(_failures_of_all(reliability)), list(_faults(reliability, best))
    winner = _winner(reliability, best, is_sound=not (failures or faults))
    holds, fails = list(_what_holds(reliability, best)), [f"{'; '.join(faults)}."] * bool(faults)
    if failures:
        sentences = [*failures, winner, *(f"Also, {text}" for text in fails), *holds]
    else:
        sentences = [winner, *holds, *(f"But {text}" for text in fails), *_other_methods(reliability, best)]
    return (sentences if len(sentences) > 1 else [*sentences, "Its coverage could not be checked."])[:MOST_SENTENCES]


def _failures_of_all(reliability: Reliability) -> Iterator[str]:
    comparison, alone = reliability.comparison, len(reliability.by_result) == 1
    if reliability.none_has_skill:
        skill = number(max(checks.value("skill") for checks in reliability.usual), 2)
        start = "The method does not detectably beat" if alone else "No method detectably beats"
        where = f", even {place_text(comparison, 'in')}" if reliability.usual[0].region == "in" else ""
        yield (
            f"{start} a prediction that ignores the features{where}: {'its' if alone else 'the best'} skill is "
            f"{skill}, where that prediction has 0 and a perfect one 1."
        )
    if not (regions := [region for region in comparison.regions if reliability.none_holds(region)]):
        return
    shares = {
        region: percent_range(found)
        for region, every in reliability.by_region.items()
        if (found := [checks.coverage[95].share for checks in every if 95 in checks.coverage])
    }
    start = "The 95% intervals do not hold" if alone else "No method's 95% intervals hold"
    if regions == [""]:
        yield f"{start}: they cover only {shares['']} of the test rows."
        return
    text = (
        f"{start} {place_text(comparison, regions[0])}: they cover only {shares.pop(regions[0])} of the targets there"
    )
    for region, others in shares.items():
        text += f", {'and' if region in regions else 'against'} {others} {place_text(comparison, region)}"
    yield f"{text}."


def _winner(reliability: Reliability, best: MethodResult, is_sound: bool) -> str:
    comparison = reliability.comparison
    lead, standing = comparison.lead, comparison.standing(comparison.lead)
    has = ~np.isnan(best.scores[lead.name])
    over = counted(int(has.sum()), comparison.unit) + (" of one split" if comparison.same_rows else "")
    if len(standing.names) == 1:
        score = claims.score_text(best, lead, with_interval=False)
        return f"{best.name} is the only method with a score: its {lead.centre_title} is {score} over {over}."
    rivals = claims.rivals_of(standing, WINNER_LEVEL)
    shared = {int((has & ~np.isnan(comparison.by_name[name].scores[lead.name])).sum()) for name in rivals.beaten}
    fixed_rows = comparison.same_rows or comparison.same_shifted_rows
    is_doubtful = any(checks.may_cover_too_few or not checks.coverage for checks in reliability.by_result[best])
    if not rivals.are_all_behind:
        is_open = rivals.tied or rivals.narrowly or rivals.ahead or not rivals.beaten
        start = f"There is no clear winner: {best.name}" if is_open else best.name
    elif reliability.none_has_skill or reliability.none_holds(lead.region):
        start = f"{best.name} is the least bad: it"
    elif is_sound and not (fixed_rows or is_doubtful or best.is_partial(lead)) and min(shared) >= FEWEST_TO_RECOMMEND:
        start = f"Use {best.name}: it"
    else:
        start = best.name
    scope = " on these test rows" * fixed_rows
    if shared and not standing.is_even:
        scope += f" (on {span(shared)} shared {comparison.unit}s)"
    first = claims.describe_first(comparison, lead, with_interval=False)
    first += f" over {over}" if standing.first_scores_best else ""
    return claims.joined(f"{start} {first}", claims.describe_rivals(standing, rivals, scope), ".")


def _faults(reliability: Reliability, best: MethodResult) -> Iterator[str]:
    """Of the first method, as clauses. What holds of every method has been said."""
    comparison, its = reliability.comparison, f"{best.name}'s"
    for clause in _fault_clauses(reliability, best):
        yield f"{its} {clause}"
        its = "its"
    if best.chosen_diverged:
        yield f"{best.chosen_diverged:,} of {its} {len(best.chosen):,} runs diverged, which its score does not show"
    if comparison.lead.base == "nll" and comparison.tied:
        yield "the target has many ties, which NLL rewards a method for betting on"


def _fault_clauses(reliability: Reliability, best: MethodResult) -> Iterator[str]:
    comparison = reliability.comparison
    for checks in reliability.by_result[best]:
        rows, place = rows_text(comparison, checks.region), place_text(comparison, checks.region)
        if checks.covers_too_few and not reliability.none_holds(checks.region):
            share = percent(checks.coverage[95].share)
            yield f"95% intervals cover only {share} of {rows}{_instead(reliability, checks)}"
        if worst := checks.failing_slice:
            yield f"95% intervals cover only {percent(worst.share)} of {rows} where {worst.rows}"
        if checks.std_is_far:
            yield f"std is {claims.times_text(checks.value('std_ratio'))} its error {place}"
        if checks.lacks_skill and not (reliability.none_has_skill or reliability.none_holds(checks.region)):
            skill = number(checks.value("skill"), 2)
            yield f"skill {place} is {skill}, not detectably above that of a prediction that ignores the features"
    if failures := [each for each in reliability.further if each.result is best]:
        shares = (f"{percent(each.share)} of the test set {each.test}{claims.severity_text(each)}" for each in failures)
        yield f"95% intervals cover only {listing(shares, limit=3)}"
    auroc = METRICS["auroc_ood"]
    if reliability.none_holds("ood") or any(each.covers_too_few for each in reliability.by_result[best]):
        # Where intervals fail, it matters whether the method at least tells which rows those are.
        top = max(comparison.results, key=lambda result: np.nan_to_num(result.row[auroc.name]))
        if best.row[auroc.name] < WEAK_AUROC:
            other = f", against {number(top.row[auroc.name], 2)} for {top.name}" * (top.row[auroc.name] >= WEAK_AUROC)
            yield (
                f"epistemic variance hardly singles out {rows_text(comparison, 'ood')} "
                f"(AUROC {number(best.row[auroc.name], 2)}{other})"
            )


def _instead(reliability: Reliability, failing: Checks) -> str:
    sound = [
        each for each in reliability.by_region[failing.region] if 95 in each.coverage and not each.coverage[95].is_far
    ]
    return f", where those of {sound[0].result.name} cover {percent(sound[0].coverage[95].share)}" if sound else ""


def _what_holds(reliability: Reliability, best: MethodResult) -> Iterator[str]:
    comparison, covered, skills = reliability.comparison, [], []
    for checks in reliability.by_result[best]:
        if (coverage := checks.coverage.get(95)) and coverage.fault != "low":
            doubt = " (the shortfall may be chance)" if checks.may_cover_too_few else ""
            doubt = " (more than they need to)" if coverage.fault else doubt
            covered.append(f"{percent(coverage.share)} of {rows_text(comparison, checks.region)}{doubt}")
        if checks is reliability.by_result[best][-1] and checks.value("skill") > 0 and not checks.lacks_skill:
            where = f" {place_text(comparison, checks.region)}" * bool(checks.region)
            where = " there" if where and len(covered) == 1 and coverage and coverage.fault != "low" else where
            skills.append(f"CRPS{where} is {percent(checks.value('skill'))} below that of ignoring the features")
    if clauses := ([f"95% intervals cover {listing(covered)}"] if covered else []) + skills:
        yield f"{best.name}'s {', and its '.join(clauses)}."


def _other_methods(reliability: Reliability, best: MethodResult) -> Iterator[str]:
    for region, every in reliability.by_region.items():
        failing = [checks for checks in every if checks.covers_too_few and checks.result is not best]
        if failing and not reliability.none_holds(region):
            names = listing((checks.result.name for checks in failing), limit=MOST_NAMED)
            shares = percent_range(checks.coverage[95].share for checks in failing)
            yield f"The 95% intervals of {names} cover only {shares} of {rows_text(reliability.comparison, region)}."


def overall_opening(findings: Findings) -> list[str]:
    """With one data set, this is its opening."""
    if len(findings.by_dataset) == 1:
        return dataset_opening(findings, findings.by_dataset[0])
    every = list(findings.reliability.values())
    if not any(each.by_result for each in every):
        return list(NO_SCORE)
    useless = [each for each in every if each.none_has_skill]
    failing = {region: [each for each in every if each.none_holds(region)] for region in ("ood", "in", "")}
    failures = [f"no method detectably beats ignoring the features on {_named(useless, every)}"] if useless else []
    if shifted := failing["ood"]:
        failures.append(f"no method's 95% intervals hold on the shifted rows of {_named(shifted, every)}")
    if usual := failing["in"] + failing[""]:
        failures.append(
            f"no method's 95% intervals hold on the {'unshifted' if shifted else 'test'} rows of {_named(usual, every)}"
        )
    sentences = [f"{capitalised('; '.join(failures))}."] if failures else []

    if not (names := findings.overall.names):
        reason = "fewer than two methods have scores on the same two data sets"
        return [*sentences, f"There is no overall ranking, since {reason}.", "Each data set has a verdict of its own."]
    faults = list(_overall_faults(every, names[0]))
    sentences.append(_overall_winner(findings, is_sound=not (failures or faults)))
    if faults:
        start = "Also," if failures or ", but" in sentences[-1] else "But"
        sentences.append(f"{start} {names[0]} {'; it '.join(faults)}.")
    elif shares := [each.coverage[95].share for _, each in _checks_of(every, names[0]) if 95 in each.coverage]:
        sentences.append(f"{names[0]}'s 95% intervals cover {percent_range(shares)}, depending on the rows tested.")
    return sentences if len(sentences) > 1 else [*sentences, "Each data set has a verdict of its own."]


def _overall_winner(findings: Findings, is_sound: bool) -> str:
    ranks = findings.overall
    best, total, rivals = ranks.names[0], len(ranks.ranked), claims.rivals_of(ranks)
    shared = "shares" if ranks.mean[ranks.names[1]] == ranks.mean[best] else "has"
    firsts = f"first on {ranks.firsts[best]} of {total} data sets"
    first = f"{shared} the best mean rank ({number(ranks.mean[best], 2)}; {firsts})"
    if len(ranks.blocks) == 1:
        return f"{best} {first}, but those are variants of one data set, so no test can name an overall winner."
    if len(ranks.blocks) < (needed := fewest_for_signs(len(ranks.names))) and not ranks.beats:
        return (
            f"There is no clear winner overall: {best} {first}, but telling {len(ranks.names):,} methods apart "
            f"takes at least {needed} independent data sets."
        )
    if not rivals.are_all_behind:
        start = f"There is no clear winner overall: {best}"
    else:
        is_beaten = any(worse == best for each in ranks.ranked for _, worse in each.standing(each.lead).beats)
        start = f"Use {best}: it" if is_sound and not is_beaten else best
    return f"{start} {first}{claims.describe_rivals(ranks, rivals)}."


def _overall_faults(every: list[Reliability], name: str) -> Iterator[str]:
    found: dict[str, list[str]] = {}
    for reliability, checks in _checks_of(every, name):
        where = reliability.comparison.dataset + f" ({rows_text(reliability.comparison, checks.region)})" * bool(
            checks.region
        )
        all_fail = reliability.none_holds(checks.region)
        faults = {
            "has 95% intervals that cover too few rows": checks.covers_too_few and not all_fail,
            "has 95% intervals that miss a slice of the rows": checks.failing_slice,
            "has a std far above its error": checks.std_is_far,
            "does not detectably beat ignoring the features": checks.lacks_skill
            and not (all_fail or reliability.none_has_skill),
        }
        for fault in filter(faults.get, faults):
            found.setdefault(fault, []).append(where)
    for reliability in every:
        comparison = reliability.comparison
        if any(each.result.name == name for each in reliability.further):
            found.setdefault("has 95% intervals that fail a further test set", []).append(comparison.dataset)
        if comparison.by_name[name].chosen_diverged:
            found.setdefault("diverged in some runs", []).append(comparison.dataset)
    for fault, places in found.items():
        yield f"{fault} on {listing(places, limit=3)}"


def _checks_of(every: list[Reliability], name: str) -> Iterator[tuple[Reliability, Checks]]:
    for reliability in every:
        for checks in reliability.by_result.get(reliability.comparison.by_name[name], ()):
            yield reliability, checks


def _named(some: list[Reliability], every: list[Reliability]) -> str:
    names = list(dict.fromkeys(each.comparison.dataset for each in some))
    return "any data set" if len(names) == len(every) else listing(names, "or", MOST_NAMED)
