"""Each of the report's tables: those of one data set, then those that span them all."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from uqjobs.analysis import statistics
from uqjobs.analysis.comparison import ACROSS_METHODS, Comparison, MethodResult
from uqjobs.analysis.findings import Findings
from uqjobs.analysis.metrics import METRICS, SHARE, Metric
from uqjobs.analysis.planned_runs import LOST, describe_counts
from uqjobs.analysis.published import SOURCES
from uqjobs.analysis.reliability import Coverage
from uqjobs.analysis.standing import MOST_COMPARED
from uqjobs.analysis.tables.table import (
    COUNTS_NOTE,
    Cell,
    Table,
    TableColumn,
    counts,
    quantities,
    runs_and_lost,
    words,
)
from uqjobs.analysis.text import wording
from uqjobs.analysis.text.claims import describe_rank_tests
from uqjobs.analysis.text.wording import NO_VALUE, axes_text, capitalised, counted, interval, number, p_value
from uqjobs.scoring.levels import in_region

MOST_PAIRS = 15  # for a metric; beyond it only the pairs with the best method are shown
MOST_ROWS = 200
MOST_LOST_ROWS = 50
PARTIAL = "†"
BOLD_NOTE = "Bold: ahead of every method that is detectably beaten."
REGION_NAMES = {"in": "in", "ood": "ood", "": "all"}


def main_table(comparison: Comparison, *, brief: bool = False) -> Table:
    """`brief` leaves out what would not fit a terminal."""
    omitted = ("rmse", "skill") if comparison.shifted else ("crps",) * (comparison.lead.base != "crps")
    metrics = [metric for metric in _measured(comparison, comparison.metrics) if not (brief and metric.base in omitted)]
    columns = [score_column(comparison, metric) for metric in metrics]
    if brief and comparison.shifted:
        columns = [
            _without_errors(each) if METRICS.get(each.metric, comparison.lead).bounds == SHARE else each
            for each in columns
        ]
    note = _what_cells_hold(comparison) if columns else "No run has a score."
    if comparison.shifted:
        note += " In: unshifted rows. Ood: shifted rows."
    if gaps := _gaps_to_first(comparison):
        columns.insert(0, gaps)
        note += f" Gap: the score less the first row's, on the {comparison.unit}s that both have."
    if any(cell.bold for column in columns for cell in column.cells):
        note += f" {BOLD_NOTE}"
    elif comparison.standing(comparison.lead).is_tested and not comparison.standing(comparison.lead).beats:
        note += " Nothing is bold, since no difference stands out."
    return _method_table(comparison, "test scores", columns, note)


def interval_table(comparison: Comparison) -> Table | None:
    """Coverage has a table of its own."""
    metrics = _measured(comparison, [metric for metric in comparison.metrics if metric.sign])
    if not metrics or len(comparison.replicates) < 2:
        return None
    note = f"Over {counted(len(comparison.replicates), comparison.unit)}"
    note += ", with the Nadeau–Bengio correction for overlapping training sets." if comparison.overlap else "."
    note += f" A value stands alone where the {comparison.unit}s are too few for an interval"
    note += ", or all give the same score." if comparison.same_rows else "."
    columns = [score_column(comparison, metric, with_interval=True) for metric in metrics]
    return _method_table(comparison, "95% intervals", columns, note)


def other_metrics_table(comparison: Comparison) -> Table | None:
    """On shifted data each method has a row for each region, and one for all the test rows."""
    shown, regions = shown_results(comparison), ("in", "ood", "") if comparison.shifted else ("",)
    columns = []
    for whole in (metric for metric in comparison.catalog.values() if not metric.region):
        parts = [comparison.catalog.get(in_region(whole.name, region)) for region in regions]
        measured = _measured(comparison, list(filter(None, parts)))
        if all(metric in comparison.metrics for metric in measured):
            continue
        cells: list[Cell] = []
        for part in parts:
            cells += _cells(shown, part, part.name) if part else [Cell(NO_VALUE)] * len(shown)
        columns.append(TableColumn(capitalised(whole.title), cells, metric=whole.name))
    if not columns:
        return None
    note = _what_cells_hold(comparison)
    if comparison.shifted:
        columns.insert(0, words("Rows", (REGION_NAMES[region] for region in regions for _ in shown)))
        note += " In: unshifted rows. Ood: shifted rows. Scores over all test rows mix the two, and decide nothing."
    return _method_table(comparison, "other metrics", columns, note, repeats=len(regions))


def coverage_table(findings: Findings, comparison: Comparison) -> Table | None:
    by_region = findings.reliability[comparison.dataset].by_region
    found = [checks for every in by_region.values() for checks in every[:MOST_ROWS] if 95 in checks.coverage]
    if not found:
        return None

    def judged(title: str, coverages: list[Coverage | None]) -> list[TableColumn]:
        rows = [{"": each.share, "_low": each.low, "_high": each.high} if each else None for each in coverages]
        cells = [_with_interval(row, "", 3) if row else Cell(NO_VALUE) for row in rows]
        return [
            TableColumn(title, cells),
            words(f"{title} fault", ((each and each.fault) or NO_VALUE for each in coverages)),
        ]

    slices = [checks.worst_slice for checks in found]
    columns = [
        words("Method", (checks.result.name for checks in found)),
        *([words("Rows", (checks.region for checks in found))] if comparison.shifted else []),
        *judged("Coverage", [checks.coverage[95] for checks in found]),
        words("Worst slice", (worst.rows if worst else NO_VALUE for worst in slices)),
        *judged("Slice coverage", slices),
    ]
    note = "Of the 95% intervals, with a 95% interval for the effective number of test rows. A fault is far from 0.95 "
    note += "and beyond chance, allowing for all the report's checks. Half of the test rows choose the slice, and the "
    note += "other half measure it, so a method that holds everywhere shows about 0.95 there too."
    return Table(f"{comparison.dataset}: coverage", columns, note, [checks.region for checks in found])


def pair_table(comparison: Comparison) -> Table | None:
    tested = {name: pairs for name, pairs in comparison.pairs.items() if pairs["p"].notna().any()}
    if not tested:
        return None
    metrics = {name: comparison.catalog[name] for name in tested}
    pairs = pd.concat(_some_pairs(each, comparison.standing(metrics[name]).names[0]) for name, each in tested.items())
    intervals = [
        Cell(interval(pair.low, pair.high) or NO_VALUE, values={"low": pair.low, "high": pair.high})
        for pair in pairs.itertuples()
    ]
    columns = [
        words("Metric", (metrics[name].title for name in pairs["metric"])),
        words("A", pairs["better"]),
        words("B", pairs["worse"]),
        quantities("B − A", pairs["difference"], number),
        TableColumn("95% interval", intervals),
        quantities("P(A beats B)", pairs["p_better_wins"], partial(number, decimals=2)),
        _p_column(pairs),
        counts(f"{comparison.unit.title()}s", pairs["replicates"]),
    ]
    note = f"P(A beats B) is the share of {comparison.unit}s that A wins. Bold: a difference is detected."
    note += " Each interval holds on its own; p is corrected over all pairs of a metric."
    if comparison.lead.heavy_tailed:
        note += f" For {comparison.lead.title}, B − A is the median difference and p comes from ranks."
    if len(pairs) < sum(map(len, tested.values())):
        note += " Only pairs with the best method are shown; comparisons.csv has them all."
    note += f" {describe_counts(comparison.runs)}"
    return Table(f"{comparison.dataset}: paired comparisons", columns, note, list(pairs["metric"]))


def choice_table(findings: Findings, comparison: Comparison) -> Table | None:
    choices = findings.choices[findings.choices["dataset"] == comparison.dataset]
    if choices.empty:
        return None
    tally = pd.concat(
        rows.value_counts(["method", "chosen_method", "chosen_setting"]).reset_index()
        for _, rows in choices.groupby("method", sort=False)
    )
    chosen = [
        ": ".join(filter(None, [row.chosen_method if row.chosen_method != row.method else "", row.chosen_setting]))
        for row in tally.itertuples()
    ]
    times = counts(f"{comparison.chooses_by.title()}s", tally["count"])
    columns = [words("Method", tally["method"]), words("Chosen", chosen), times]
    note = f"Chosen on each {comparison.chooses_by} by {comparison.select_title}. {describe_counts(comparison.runs)}"
    return Table(f"{comparison.dataset}: chosen settings", columns, note, list(tally["method"]))


def _some_pairs(pairs: pd.DataFrame, best: str) -> pd.DataFrame:
    return pairs if len(pairs) <= MOST_PAIRS else pairs[(pairs["better"] == best) | (pairs["worse"] == best)]


def _p_column(pairs: pd.DataFrame) -> TableColumn:
    return TableColumn(
        "p (Holm)",
        [Cell(p_value(p), detected, {"": p}) for p, detected in pairs[["p_holm", "detected"]].to_numpy(object)],
    )


def _with_error(row: Mapping[str, Any], column: str, decimals: int) -> Cell:
    error = row.get(f"{column}_se", np.nan)  # a median has none
    return Cell(wording.plus_minus(row[column], error, decimals), values={"": row[column], "se": error})


def _without_errors(column: TableColumn) -> TableColumn:
    return column._replace(cells=[cell._replace(text=re.sub(" ± [^ †]+", "", cell.text)) for cell in column.cells])


def _with_interval(row: Mapping[str, Any], column: str, decimals: int) -> Cell:
    value, low, high = (row[column + suffix] for suffix in ("", "_low", "_high"))
    text = f"{number(value, decimals)} {interval(low, high, decimals)}".strip()
    return Cell(text, values={"": value, "low": low, "high": high})


def _decimals(rows: list[dict[str, Any]], metric: Metric, column: str) -> int:
    if metric.bounds[1] == 1:  # a share or a skill near zero needs no more digits than one near 1
        return 3
    return wording.column_decimals([row[column] for row in rows], [row.get(f"{column}_se", np.nan) for row in rows])


def _cells(
    shown: list[MethodResult], metric: Metric, column: str, with_interval: bool = False, bold: Sequence[str] = ()
) -> list[Cell]:
    rows = [result.row for result in shown]
    decimals, cells = _decimals(rows, metric, column), []
    for result, row in zip(shown, rows, strict=True):
        cell, behind = (
            (_with_interval if with_interval else _with_error)(row, column, decimals),
            row[f"{metric.name}_n"],
        )
        mark = f" ({behind:,} of {row['n']:,} runs)" if 0 < behind < row["n"] else PARTIAL * result.is_partial(metric)
        is_bold = result.name in bold and result is not result.comparison.across
        cells.append(cell._replace(text=cell.text + mark, bold=is_bold))
    return cells


def score_column(comparison: Comparison, metric: Metric, *, with_interval: bool = False) -> TableColumn:
    leaders = [] if with_interval else comparison.best_and_tied(metric)
    cells = _cells(shown_results(comparison), metric, metric.centre, with_interval, leaders)
    return TableColumn(capitalised(metric.centre_title), cells, metric=metric.name)


def _gaps_to_first(comparison: Comparison) -> TableColumn | None:
    """Where methods have different replicates, their own scores cannot show why they are in this order."""
    lead, standing = comparison.lead, comparison.standing(comparison.lead)
    if standing.is_even or len(names := standing.names) > MOST_COMPARED:
        return None
    gaps = dict(zip(names, statistics.differences(*standing.on_shared(names, names[:1] * len(names))), strict=True))
    bold, decimals = standing.bold(gaps), _decimals([each.row for each in shown_results(comparison)], lead, lead.centre)
    values = [
        np.nan if each is comparison.across else gaps.get(each.name, np.nan) for each in shown_results(comparison)
    ]
    cells = [
        Cell("+" * bool(gap > 0) + number(gap, decimals), each.name in bold and not np.isnan(gap), {"": gap})
        for each, gap in zip(shown_results(comparison), values, strict=True)
    ]
    return TableColumn(f"Gap in {lead.title}", cells)


def _what_cells_hold(comparison: Comparison) -> str:
    count = len(comparison.replicates)
    start = "Mean ± conventional standard error over" if count > 1 else "Scores of"
    return f"{start} {counted(count, comparison.unit)}."


def shown_results(comparison: Comparison) -> list[MethodResult]:
    return list(filter(None, [*comparison.results[:MOST_ROWS], comparison.across]))


def _measured(comparison: Comparison, metrics: Sequence[Metric]) -> list[Metric]:
    return [
        metric for metric in metrics if metric.name in comparison.columns and comparison.replicates_with(metric).any()
    ]


def _method_table(comparison: Comparison, title: str, columns: list[TableColumn], note: str, repeats: int = 1) -> Table:
    shown = shown_results(comparison)
    if any(cell.text.endswith(PARTIAL) for column in columns for cell in column.cells):
        note += f" {PARTIAL} Over fewer {comparison.unit}s than other rows, so not comparable with them."
    if len(comparison.results) > MOST_ROWS:
        note += f" The first {MOST_ROWS} of {len(comparison.results):,} rows; summary.csv has them all."
    names = words("Method", (result.name for result in shown * repeats))
    columns = [names, *columns, *runs_and_lost([result.row for result in shown * repeats])]
    note += f" {capitalised(ACROSS_METHODS)}: the method too is chosen on validation rows." if comparison.across else ""
    groups = [(repeat, repeats == 1 and result is comparison.across) for repeat in range(repeats) for result in shown]
    return Table(f"{comparison.dataset}: {title}", columns, f"{note} {COUNTS_NOTE}", groups)


def rank_table(findings: Findings) -> Table | None:
    ranks, frame = findings.overall, findings.ranks
    if frame.empty:
        return None
    cells = [Cell(number(mean, 2), name in ranks.ahead, {"": mean}) for name, mean in ranks.mean.items()]
    columns = [
        words("Method", frame["method"]),
        TableColumn("Mean rank", cells),
        counts("First on", frame["firsts"]),
        *runs_and_lost(frame.to_dict("records")),
    ]
    note = (
        f"By {ranks.lead_title} over {counted(len(ranks.ranked), 'data set')} of {len(findings.by_dataset)}; 1 is best."
    )
    note += f" A method whose runs all diverged ranks last. {describe_rank_tests(ranks)}"
    return Table("Mean ranks", columns, f"{note}{f' {BOLD_NOTE}' * bool(ranks.ahead)} {COUNTS_NOTE}")


def rank_pair_table(findings: Findings) -> Table | None:
    ranks = findings.overall
    if not ranks.is_tested:
        return None
    pairs = _some_pairs(ranks.pairs, ranks.names[0])
    columns = [
        words("A", pairs["better"]),
        words("B", pairs["worse"]),
        quantities("Median B − A", pairs["difference"], number),
        _p_column(pairs),
        counts("Data sets", pairs["independent"]),
    ]
    note = f"Differences are in NLL, or in the logarithm of CRPS where that leads. {describe_rank_tests(ranks)}"
    note += " Bold: a difference is detected."
    if len(pairs) < len(ranks.pairs):
        note += " Only pairs with the best method are shown; rank_comparisons.csv has them all."
    return Table("Paired comparisons over the data sets", columns, note)


def published_table(findings: Findings, metric: str) -> Table | None:
    """Ours is the row that validation picks across methods, or else each of ours: never the best on test."""
    published = findings.published.pivot_table(metric, index="dataset", columns="method")
    ours = [
        result
        for comparison in findings.by_dataset
        if comparison.dataset in published.index
        for result in ([comparison.across] if comparison.across else comparison.results)
    ]
    if not ours:
        return None
    rows = [result.row for result in ours]
    datasets = [row["dataset"] for row in rows]
    columns = [
        words("Data set", datasets),
        words("Our method", (result.name for result in ours)),
        TableColumn(
            "Ours", [_with_error(row, metric, 4 if metric == "rmse" and row[metric] < 0.1 else 2) for row in rows]
        ),
        *(quantities(method, published.loc[datasets, method], partial(number, decimals=2)) for method in SOURCES),
        counts("Splits", (row["replicates"] if row["unit"] == "split" else min(row["n"], 1) for row in rows)),
        *runs_and_lost(rows),
    ]
    note = "Ours: mean ± conventional standard error. The others are means over 20 splits (protein: 5), with other "
    note += "search spaces and budgets. Stronger results exist, such as TabPFN's. "
    note += " ".join(f"{method}: {source}." for method, source in SOURCES.items())
    return Table(f"{METRICS[metric].title} beside published results", columns, f"{note} {COUNTS_NOTE}")


def loss_table(findings: Findings) -> Table | None:
    runs, keys = findings.runs, ["dataset", "method", "setting"]
    flags = runs[keys].assign(planned=1, **{status: runs["status"] == status for status in LOST})
    tally = flags.groupby(keys, sort=False).sum()
    tally = tally[tally[list(LOST)].any(axis=1)].sort_values(["failed", "diverged"], ascending=False, kind="stable")
    if tally.empty:
        return None
    shown = tally.head(MOST_LOST_ROWS)
    settings = [findings.planned.settings[dataset, method][digest] for dataset, method, digest in shown.index]
    columns = [
        words("Data set", (setting.dataset for setting in settings)),
        words("Method", (setting.label for setting in settings)),
        words("Setting", (axes_text(setting.axes) or NO_VALUE for setting in settings)),
        *(counts(name.title(), shown[name]) for name in ("planned", *LOST)),
    ]
    note = f"The first {len(shown)} of {len(tally):,} such settings. " if len(shown) < len(tally) else ""
    return Table("Runs without a score", columns, note + describe_counts(runs))


def failure_table(findings: Findings) -> Table | None:
    failed = findings.runs[findings.runs["status"] == "failed"]
    if failed.empty:
        return None
    texts = failed[["cause", "message", "log"]].fillna("").astype(str)
    causes = texts.groupby(["cause", "message"]).agg(runs=("log", "size"), log=("log", "first")).reset_index()
    causes = causes.nlargest(MOST_LOST_ROWS, "runs")
    columns = [words(name.title(), (text[:500] for text in causes[name])) for name in texts.columns]
    note = f"Running the sweep again retries them. {describe_counts(findings.runs)}"
    return Table("Why runs failed", [*columns, counts("Runs", causes["runs"])], note)
