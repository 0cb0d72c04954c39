"""The methods section of a paper, from the settings that the runs really had."""

import re
from collections.abc import Iterator

from uqjobs.analysis.comparison import Comparison
from uqjobs.analysis.findings import Findings
from uqjobs.analysis.planned_runs import describe_counts
from uqjobs.analysis.selection import MANY_TIES
from uqjobs.analysis.text.claims import percent_range
from uqjobs.analysis.text.experiments import further_test_sentences, transform_sentences
from uqjobs.analysis.text.training import describe_training
from uqjobs.analysis.text.wording import counted, listing, span, value_text
from uqjobs.data.problem import FEW_ROWS, DataRef, Sizes
from uqjobs.data.settings import CubicSettings, RowSettings, TableSettings, UciSettings, tells_noise
from uqjobs.data.splits import holds_out_like_the_shift

SHIFTS = {
    "gap": "those with the middle values of {by}",
    "tail": "those with the lowest and the highest values of {by}",
    "group": "whole groups in {by}",
    "time": "the latest by {by}",
}


def methods_paragraphs(findings: Findings) -> list[str]:
    return [
        " ".join(_data_sets(findings)),
        describe_training(findings.planned),
        " ".join(
            filter(None, [_selection(findings), _inference(findings), *_metrics(findings), _provenance(findings)])
        ),
    ]


def _data_sets(findings: Findings) -> Iterator[str]:
    """What holds of all the variants of one data set is said once, after them."""
    variants: dict[str, list[list[str]]] = {}
    for comparison in findings.by_dataset:
        base = findings.planned.settings_on(comparison.dataset)[0].base_dataset
        variants.setdefault(base, []).append(re.split(r"(?<=\.) (?=[A-Z])", _data(findings, comparison)))
    for base, (first, *others) in variants.items():
        common = [sentence for sentence in first if others and all(sentence in other for other in others)]
        yield from (sentence for variant in (first, *others) for sentence in variant if sentence not in common)
        if common:
            yield from (f"The following holds for every variant of {base}.", *common)


def _data(findings: Findings, comparison: Comparison) -> str:
    data, runs = comparison.data.settings, comparison.runs
    splits = runs["split"].unique()
    sizes = [comparison.data.sizes[split] for split in splits]
    amounts = {
        "training": {size.train + size.calibration for size in sizes},
        "validation": {size.validation for size in sizes},
        "test": {size.test for size in sizes},
    }
    rows = listing(f"{span(counts)} {part}" for part, counts in amounts.items() if any(counts))
    seeds = counted(runs["seed"].nunique(), "seed")
    if isinstance(data, CubicSettings):
        text = (
            f"{comparison.dataset}: y = x^{data.degree} plus Gaussian noise of variance {value_text(data.noise_var)} "
            f"({'known' if data.known_noise else 'unknown'} to the models), with training x uniform on "
            f"{value_text(data.train_range)}, test x evenly spaced on {value_text(data.test_range)} and the inputs "
            f"{listing('x' if power == 1 else f'x^{power}' for power in data.powers)}. Each of {seeds} drew its own "
            f"{rows} points. Test points outside the range of those drawn count as shifted (ood); RMSE is against "
            "the noise-free curve."
        )
    else:
        assert isinstance(data, RowSettings)
        kind = "standard" if comparison.dataset in findings.published["dataset"].to_numpy() else "random"
        kind = "given" if data.indices else kind if data.shift == "none" else data.shift
        text = (
            f"{comparison.dataset} ({_source(data)}; {counted(len(data.features or ()), 'feature')}): "
            f"{counted(len(splits), f'{kind} split')} into {rows} rows, with {seeds} each."
        )
        text = " ".join([text, *_shift(comparison, data)])
        more = [*_unused_rows(comparison.data, sizes), *_kept_apart(comparison.data, data), _overlap(comparison)]
        more += [*_filled(comparison.data), *_dates(comparison.data)]
        text = " ".join(filter(None, [text, *more]))
    calibrated = [each for each in findings.planned.settings_on(comparison.dataset) if each.data.sizes[0].calibration]
    if calibrated:
        labels = listing(dict.fromkeys(each.label for each in calibrated))
        held_out = span({size.calibration for each in calibrated for size in each.data.sizes})
        text += f" For {labels}, {held_out} of the training rows were set aside for calibration."
    settings = findings.planned.settings_on(comparison.dataset)
    widened = [each for each in settings if each.revision > 1 and each.method.calibrate != "rescale"]
    if widened and 0 < min(amounts["validation"]) < FEW_ROWS and not tells_noise(data):
        labels = listing(dict.fromkeys(each.label for each in widened), limit=99)
        text += f" With fewer than {FEW_ROWS} validation rows, each prediction of {labels} was widened to its errors "
        text += "on them or on training rows, whichever were larger, and then by the ratio of Student's t to the "
        text += "normal quantile at 97.5%."
    scaling = "Inputs and target were standardised on training rows." if data.standardize else "Nothing was scaled."
    recipes = {each.data.recipe for each in settings}
    if data.standardize and max(recipes) > 1:
        scaling += " Feature values far outside the usual range of those rows were compressed first"
        scaling += "." if min(recipes) > 1 else ", except in runs from an earlier version."
    if any(each.data.by_rank for each in settings):
        scaling += " The tabular network read each number as a blend of its rank's normal score and of the inverse "
        scaling += "hyperbolic sine of its standardised value."
    transform = transform_sentences({each.data.digest: each.data for each in settings}.values(), splits)
    return " ".join([text, scaling, *transform, *further_test_sentences(comparison.data)])


def _shift(comparison: Comparison, data: RowSettings) -> Iterator[str]:
    """Equal values stay on one side of a boundary, so the share that was held out is counted, and not the one asked."""
    held = {int(count) for count in comparison.runs["shifted_rows"].dropna()}
    amount = f"{span(held)} rows" if held else "rows"
    if held and comparison.data.rows:
        amount += f" ({percent_range(count / comparison.data.rows for count in held)} of the table)"
    if data.shift != "none":
        region = SHIFTS[data.shift].format(by=data.by or "each feature in turn")
        yield f"The test rows include {amount} held out as shifted (ood): {region}."
        if data.test:
            yield "The other test rows were drawn at random."
    elif held:
        yield f"The test rows include {amount} given as shifted (ood)."


def _unused_rows(data: DataRef, sizes: list[Sizes]) -> Iterator[str]:
    if not data.rows:
        return
    if data.left_out:
        reasons = listing(f"{why} ({count:,})" for why, count in data.left_out)
        total = data.rows + sum(count for _, count in data.left_out)
        yield f"Of the table's {total:,} rows, {data.rows:,} were kept. Left out: {reasons}."
    unnamed = {data.rows - size.train - size.validation - size.calibration - size.test for size in sizes}
    if any(unnamed) and getattr(data.settings, "train_size", "all") != "all":
        yield (
            f"In each split, the rows for training and validation were a random subset, which every larger size "
            f"contains, and {span(unnamed)} of the {data.rows:,} rows were not used."
        )
    elif any(unnamed):
        yield f"In each split, {span(unnamed)} of the {data.rows:,} rows are in no index file, and were not used."
    elif not data.left_out:
        yield f"All {data.rows:,} rows were used."


def _filled(data: DataRef) -> Iterator[str]:
    if filled := {name: count for name, count in data.filled.items() if count < data.rows}:
        columns = listing(f"{name} ({filled[name]:,})" for name in sorted(filled, key=lambda name: -filled[name]))
        yield f"Values were missing in {counted(len(filled), 'feature')}, {sum(filled.values()):,} in all: {columns}."
        yield (
            "A missing number was filled with the median of the split's training rows and flagged by a further input, "
            "and a missing category was a category of its own. Where no training row lacked the feature, the median "
            "or the commonest category was used without a flag."
        )
    if empty := [name for name, count in data.filled.items() if count == data.rows]:
        yield f"No row had a value of {listing(empty, 'or')}, which gave no input."


def _dates(data: DataRef) -> Iterator[str]:
    for name, cycles in data.cycles.items():
        phases = f" and, where a split's training rows supported it, as a sine and cosine over the {listing(cycles)}"
        yield f"The dates in {name} entered as a linear trend{phases if cycles else ''}."


def _kept_apart(data: DataRef, settings: RowSettings) -> Iterator[str]:
    by_shift = holds_out_like_the_shift(settings, data.recipe)
    if settings.shift in ("group", "time") and (settings.validation or settings.calibration):
        if not by_shift:
            yield f"Rows for validation or calibration were drawn at random, regardless of {settings.by}."
        elif settings.shift == "group":
            yield f"Rows for validation or calibration are whole groups in {settings.by} too."
        else:
            yield f"Rows for validation or calibration are the latest of the others by {settings.by}."
    parts = "rows for validation or calibration were drawn" if settings.indices else "the parts were drawn"
    if settings.groups:
        yield f"Rows with one value of {settings.groups} stayed together when {parts}."
    elif data.repeats:
        limit = f", unless they differ in {settings.by}" if settings.by else ""
        yield f"Repeated rows ({data.repeats:,}, apart from the first of each) stayed together when {parts}{limit}."


def _overlap(comparison: Comparison) -> str:
    """Empty if no test row has a copy in another part, or if the folder is too old to say."""
    if not (share := comparison.repeated_share):
        return ""
    counts = {comparison.data.overlap[split] for split in comparison.runs["split"].unique()}
    has_groups = getattr(comparison.data.settings, "groups", None)
    how = "repeat a row, or share a group with one," if has_groups else "repeat a row"
    return f"In each split, {span(counts)} of the test rows ({share:.1%} in all) {how} outside the test set."


def _source(data: RowSettings) -> str:
    if isinstance(data, UciSettings):
        return "UCI benchmark" + (f" {data.dataset}" if data.dataset != data.name else "")
    return f"target {data.target}" + (f" in {data.path}" if isinstance(data, TableSettings) else "")


def _selection(findings: Findings) -> str:
    sentences = []
    if searched := [result for result in findings.results if len(result.grid) > 1]:
        comparisons = list(dict.fromkeys(result.comparison for result in searched))
        ways = {
            "split": "on each split, with its seeds averaged, among those that lost the fewest runs",
            "seed": "within each draw of the data",
        }
        where = " or ".join(dict.fromkeys(ways[each.chooses_by] for each in comparisons))
        by = " or ".join(dict.fromkeys(each.select_title for each in comparisons))
        sentences.append(
            f"Where a method had several settings ({span({len(result.grid) for result in searched})}), one was chosen "
            f"by {by} {where}; its test score is reported."
        )
    if tied := [each.dataset for each in findings.by_dataset if each.lead.base == "crps"]:
        sentences.append(
            f"On {listing(tied)}, at least {MANY_TIES:.0%} of the training targets share one value, which leaves NLL "
            "without a lower bound, so methods are judged by CRPS."
        )
    if any(result.setting for result in findings.results):
        sentences.append("Without validation scores, settings are reported separately and none was chosen.")
    return " ".join(sentences)


def _inference(findings: Findings) -> str:
    replicated = [comparison for comparison in findings.by_dataset if len(comparison.replicates) > 1]
    if not replicated:
        return "Scores are in original units, from one run each, so no intervals or tests are given."
    units = {"split": "the split, with its seeds averaged", "seed": "the seed"}
    used = [text for unit, text in units.items() if any(comparison.unit == unit for comparison in replicated)]
    text = f"Scores are in original units. The unit of replication is {', or with one split '.join(used)}."
    text += " Intervals are 95% t intervals and methods are compared by two-sided paired t-tests at the 5% level, "
    text += "with Holm's correction over all pairs for each metric and data set."
    if ratios := sorted({f"{comparison.overlap:.3f}" for comparison in replicated if comparison.overlap}):
        text += " Over splits, both use the variance correction of Nadeau and Bengio (2003), with a ratio of test rows "
        text += f"to all other rows of {' to '.join(dict.fromkeys([ratios[0], ratios[-1]]))}; "
        text += "the ± in tables is the uncorrected standard error."
    if not all(comparison.standing(comparison.lead).is_even for comparison in replicated):
        text += " Two methods are compared only on the replicates that both have."
    if any(comparison.lead.heavy_tailed for comparison in replicated):
        text += " NLL on shifted points is heavy-tailed, so it is summarised by its median, with an interval between "
        text += "order statistics, and tested on ranks."
    return text


def _metrics(findings: Findings) -> Iterator[str]:
    yield "Skill is one minus the ratio of a method's mean CRPS to that of the training targets' own distribution."
    if any(comparison.shifted for comparison in findings.by_dataset):
        yield "Shifted (ood) and unshifted (in) points are scored apart."
        yield "AUROC is that of epistemic variance as a detector of the shifted ones."
    yield (
        "Coverage is called too low or too high only where it is far from the stated level and fails a binomial test "
        "on the effective number of distinct test rows, with Bonferroni's correction over the report."
    )
    if own := [f"{each.metric.name} ({each.metric.better})" for each in findings.own_metrics]:
        yield f"Our own functions of each run's test predictions give {listing(own, limit=99)}."
    if (ranks := findings.overall).is_tested:
        first = "by Friedman's test and then in pairs " * (len(ranks.names) > 2)
        yield (
            f"Over {len(ranks.blocks)} independent data sets, methods are ranked by {ranks.lead_title}, and compared "
            f"{first}by two-sided Wilcoxon signed-rank tests with Holm's correction, at the 5% level."
        )


def _provenance(findings: Findings) -> str:
    runs = findings.runs
    used = {"uqjobs": "uqjobs_version", "probly": "probly_version", "PyTorch": "torch_version"}
    versions = [
        f"{name} {listing(found, 'or')}"
        for name, column in used.items()
        if (found := sorted(runs[column].dropna().unique()))
    ]
    versions += sorted({each for text in runs["libraries"].dropna().unique() for each in text.split(", ")})
    text = f"Runs used {listing(versions, limit=99)}. " if versions else ""
    return text + describe_counts(runs)
