"""A table for each further test set."""

from uqjobs.analysis.comparison import Comparison
from uqjobs.analysis.findings import Findings
from uqjobs.analysis.further_tests import FurtherSet, score_and_coverage
from uqjobs.analysis.metrics import Metric
from uqjobs.analysis.tables.by_metric import cells_by_name, marks_note, what_cells_hold
from uqjobs.analysis.tables.contents import MOST_ROWS
from uqjobs.analysis.tables.table import Cell, Table, TableColumn, words
from uqjobs.analysis.text.wording import NO_VALUE, capitalised, value_text


def further_tables(findings: Findings, comparison: Comparison) -> list[Table]:
    return [_table(comparison, each) for each in findings.further_tests[comparison.dataset]]


def _table(comparison: Comparison, further: FurtherSet) -> Table:
    names = [result.name for result in comparison.results[:MOST_ROWS]]

    def column(scores: Comparison, metric: Metric, ending: str = "") -> TableColumn:
        cells = cells_by_name(scores, metric)
        title = capitalised(metric.centre_title) + ending
        return TableColumn(title, [cells.get(name, Cell(NO_VALUE)) for name in names], metric=metric.name)

    if scores := further.scores.get(None):
        columns = [column(scores, metric) for metric in scores.metrics if metric.name in scores.columns]
        about = f"The same models on the {further.test.rows:,} rows of another file. Those rows never change, so the "
        about += "errors and tests cover the training alone."
    else:
        columns = [
            column(further.scores[severity], metric, f" at {value_text(severity)}")
            for metric in score_and_coverage(comparison)
            for severity in sorted(further.scores, key=lambda severity: severity or 0)
        ]
        about = "The same models on altered test rows, at each severity; "
        about += f"{value_text(further.test.neutral)} alters nothing."
    note = f"{about} {what_cells_hold([comparison])} {marks_note(columns)}".strip()
    return Table(f"{comparison.dataset}: test set {further.test.name}", [words("Method", names), *columns], note)
