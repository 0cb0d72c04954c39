"""Each of the report's tables: those of one data set, then those that span them all."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from uqjobs.analysis.comparison import ACROSS_METHODS, Comparison, MethodResult
from uqjobs.analysis.findings import Findings
from uqjobs.analysis.metrics import METRICS, Metric
from uqjobs.analysis.planned_runs import LOST, describe_counts
from uqjobs.analysis.published import SOURCES
from uqjobs.analysis.tables.table import COUNTS_NOTE, Cell, Table, TableColumn, counts, numbers, runs_and_lost, words
from uqjobs.analysis.text import wording
from uqjobs.analysis.text.wording import NO_VALUE, axes_text, capitalised, counted, interval, number, p_value

MOST_PAIRS = 15  # for a metric; beyond it only the pairs with the best method are shown
MOST_ROWS = 200
MOST_LOST_ROWS = 50

type Format = Callable[[Mapping[str, Any], str, int], str]  # (the summary's row, its column, decimals) -> text


def main_table(comparison: Comparison, *, brief: bool = False) -> Table:
    """`brief` leaves out what would not fit a terminal."""
    omitted = ("nll_ood", "crps", "coverage_95") if brief and comparison.shifted else ()
    columns = []
    for metric in _measured(comparison, comparison.metrics):
        if metric.heavy_tailed:
            columns.append(_scores(comparison, metric, metric.centre, _with_error))
        if metric.name not in omitted:
            columns.append(_scores(comparison, metric, metric.name, _with_error))
    note = _what_cells_hold(comparison) if columns else "No run has a score."
    if any(comparison.best_and_tied(metric) for metric in comparison.metrics):
        note += " Bold: the best and all that cannot be told from it."
    return _method_table(comparison, "test scores", columns, note)


def interval_table(comparison: Comparison) -> Table | None:
    metrics = _measured(comparison, comparison.metrics)
    if not metrics or len(comparison.replicates) < 2:
        return None
    note = f"Over {counted(len(comparison.replicates), comparison.unit)}"
    note += ", with the Nadeau–Bengio correction for overlapping training sets." if comparison.overlap else "."
    note += f" A value stands alone where the {comparison.unit}s are too few for an interval"
    note += ", or all give the same score." if comparison.same_rows else "."
    columns = [_scores(comparison, metric, metric.centre, _with_interval) for metric in metrics]
    return _method_table(comparison, "95% intervals", columns, note)


def other_metrics_table(comparison: Comparison) -> Table | None:
    metrics = _measured(comparison, [metric for metric in METRICS.values() if metric not in comparison.metrics])
    columns = [_scores(comparison, metric, metric.centre, _with_error) for metric in metrics]
    return _method_table(comparison, "other metrics", columns, _what_cells_hold(comparison)) if columns else None


def pair_table(comparison: Comparison) -> Table | None:
    tested = [pairs for pairs in comparison.pairs.values() if pairs["p"].notna().any()]
    if not tested:
        return None
    pairs = pd.concat(
        [each if len(each) <= MOST_PAIRS else each[each["better"] == each["better"].iloc[0]] for each in tested]
    )
    columns = [
        words("Metric", (METRICS[name].title for name in pairs["metric"])),
        words("A", pairs["better"]),
        words("B", pairs["worse"]),
        numbers("B − A", map(number, pairs["difference"])),
        numbers("95% interval", (interval(pair.low, pair.high) or NO_VALUE for pair in pairs.itertuples())),
        numbers("P(A beats B)", (number(share, 2) for share in pairs["p_better_wins"])),
        TableColumn("p (Holm)", [Cell(p_value(pair.p_holm), pair.detected) for pair in pairs.itertuples()]),
        counts(f"{comparison.unit.title()}s", pairs["replicates"]),
    ]
    note = f"P(A beats B) is the share of {comparison.unit}s that A wins. Bold: a difference is detected."
    note += " Each interval holds on its own; p is corrected over all pairs of a metric."
    if comparison.main_metric.heavy_tailed:
        note += f" For {comparison.main_metric.title}, B − A is the median difference and p comes from ranks."
    if len(pairs) < sum(map(len, tested)):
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
    columns = [words("Method", tally["method"]), words("Chosen", chosen), counts("Splits", tally["count"])]
    note = f"Chosen on each split by {METRICS[findings.select].title}. {describe_counts(comparison.runs)}"
    return Table(f"{comparison.dataset}: chosen settings", columns, note, list(tally["method"]))


def _with_error(row: Mapping[str, Any], column: str, decimals: int) -> str:
    return wording.plus_minus(row[column], row.get(f"{column}_se", np.nan), decimals)  # a median has no standard error


def _with_interval(row: Mapping[str, Any], column: str, decimals: int) -> str:
    return f"{number(row[column], decimals)} {interval(row[f'{column}_low'], row[f'{column}_high'], decimals)}".strip()


def _scores(comparison: Comparison, metric: Metric, column: str, format_cell: Format) -> TableColumn:
    shown = _shown(comparison)
    rows = [result.row for result in shown]
    decimals = wording.column_decimals([row[column] for row in rows], [row.get(f"{column}_se", np.nan) for row in rows])
    best_and_tied = comparison.best_and_tied(metric) if column == metric.centre and format_cell is _with_error else []
    cells = [Cell(format_cell(result.row, column, decimals), result.name in best_and_tied) for result in shown]
    title = metric.centre_title if column == metric.centre else f"mean {metric.title}"
    return TableColumn(capitalised(title), cells)


def _what_cells_hold(comparison: Comparison) -> str:
    count = len(comparison.replicates)
    start = "Mean ± conventional standard error over" if count > 1 else "Scores of"
    return f"{start} {counted(count, comparison.unit)}."


def _shown(comparison: Comparison) -> list[MethodResult]:
    return list(filter(None, [*comparison.results[:MOST_ROWS], comparison.across]))


def _measured(comparison: Comparison, metrics: Sequence[Metric]) -> list[Metric]:
    return [metric for metric in metrics if any(result.has(metric) for result in comparison.results)]


def _method_table(comparison: Comparison, title: str, columns: list[TableColumn], note: str) -> Table:
    shown = _shown(comparison)
    if len(comparison.results) > MOST_ROWS:
        note += f" The first {MOST_ROWS} of {len(comparison.results):,} rows; summary.csv has them all."
    names = words("Method", (result.name for result in shown))
    columns = [names, *columns, *runs_and_lost([result.row for result in shown])]
    note += f" {capitalised(ACROSS_METHODS)}: the method too is chosen on validation rows." if comparison.across else ""
    groups = [result is comparison.across for result in shown]
    return Table(f"{comparison.dataset}: {title}", columns, f"{note} {COUNTS_NOTE}", groups)


def rank_table(findings: Findings) -> Table | None:
    ranks = findings.ranks
    if ranks.empty:
        return None
    columns = [
        words("Method", ranks["method"]),
        numbers("Mean rank", (number(rank, 2) for rank in ranks["rank"])),
        numbers("95% interval", (interval(row.low, row.high, 2) for row in ranks.itertuples())),
        *runs_and_lost(ranks.to_dict("records")),
    ]
    note = f"By NLL over {counted(ranks['datasets'].iloc[0], 'data set')} of {len(findings.by_dataset)}; 1 is best."
    note += " The interval is for data sets like these. A method whose runs all diverged ranks last."
    return Table("Mean ranks", columns, f"{note} {COUNTS_NOTE}")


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
        numbers("Ours", (_with_error(row, metric, 4 if metric == "rmse" and row[metric] < 0.1 else 2) for row in rows)),
        *(numbers(method, (number(score, 2) for score in published.loc[datasets, method])) for method in SOURCES),
        counts("Splits", (row["replicates"] if row["unit"] == "split" else min(row["n"], 1) for row in rows)),
        *runs_and_lost(rows),
    ]
    note = "Ours: mean ± conventional standard error. The others are means over 20 splits (protein: 5), with other "
    note += "search spaces and budgets. " + " ".join(f"{method}: {source}." for method, source in SOURCES.items())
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
