"""The report's tables and verdict in a terminal."""

from textwrap import fill

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from uqjobs.analysis.report import Report
from uqjobs.analysis.tables.contents import main_table, published_table, rank_table
from uqjobs.analysis.tables.further_tests import further_tables
from uqjobs.analysis.tables.table import Table
from uqjobs.analysis.text.escaping import printable
from uqjobs.analysis.text.verdict import Verdict, dataset_verdict, overall_verdict


def print_report(report: Report) -> None:
    console, findings = Console(), report.findings
    overall = overall_verdict(findings)
    _print_opening(console, overall)
    for comparison in findings.by_dataset:
        verdict = dataset_verdict(findings, comparison)
        _print_opening(console, verdict, f"{comparison.dataset}: ")
        for table in (main_table(comparison, brief=True), *further_tables(findings, comparison)):
            _print_table(console, table)
        _print_details(console, verdict)
    for table in filter(None, [rank_table(findings), published_table(findings, "nll")]):
        _print_table(console, table)
    _print_details(console, overall)
    if len(findings.by_dataset) > 1:  # by now the opening has left the screen
        _print_opening(console, overall, "In short: ")
    console.print(_text(f"Report: {report.path}"), soft_wrap=True)


def _print_table(console: Console, table: Table) -> None:
    grid = RichTable(box=box.HORIZONTALS, pad_edge=False, collapse_padding=True, show_edge=False)
    for column in table.columns:
        width = max(len(cell.text) for cell in column.cells)
        heading = Text(fill(printable(column.title), max(width, 8), break_long_words=False))
        grid.add_column(heading, justify="right" if column.numeric else "left", overflow="fold")
    rules = table.rules
    for index, row in enumerate(table.rows, start=1):
        grid.add_row(*(_text(cell.text, "bold" if cell.bold else "") for cell in row), end_section=index in rules)
    # A number that is cut or folded is worse than a line that is too long.
    grid.width = console.measure(grid, options=console.options.update_width(10_000)).maximum
    console.print()
    console.print(_text(table.title, "bold"))
    console.print(grid, crop=False)
    console.print(_text(table.note, "dim"))


def _print_opening(console: Console, verdict: Verdict, prefix: str = "") -> None:
    if verdict.opening:
        console.print()
        console.print(_text(prefix + " ".join(verdict.opening), "bold"))


def _print_details(console: Console, verdict: Verdict) -> None:
    console.print()
    for claim in verdict.claims:
        console.print(_text(claim))
    for caution in verdict.cautions:
        console.print(_text(caution, "yellow"))


def _text(text: str, style: str = "") -> Text:
    """Rich reads markup in a string, but not in a Text."""
    return Text(printable(text), style=style)
