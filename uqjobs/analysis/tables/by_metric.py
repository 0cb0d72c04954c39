"""A table of methods by data sets for each metric, as papers print them."""

from collections.abc import Sequence

from uqjobs.analysis.comparison import ACROSS_METHODS, Comparison
from uqjobs.analysis.findings import Findings
from uqjobs.analysis.metrics import Metric
from uqjobs.analysis.tables.contents import BOLD_NOTE, MOST_ROWS, PARTIAL, score_column, shown_results
from uqjobs.analysis.tables.table import Cell, Table, TableColumn, words
from uqjobs.analysis.text.wording import NO_VALUE, capitalised
from uqjobs.scoring.levels import in_region


def tables_by_metric(findings: Findings) -> dict[Metric, Table]:
    tables = {}
    for metric in findings.metrics.values():
        if comparisons := [each for each in findings.by_dataset if _is_reported(each, metric)]:
            tables[metric] = _table(metric, comparisons, len(findings.by_dataset))
    return tables


def _is_reported(comparison: Comparison, metric: Metric) -> bool:
    """A baseline is the same for every method, and a score that pools shifted and unshifted rows misleads."""
    is_pooled = in_region(metric.name, "ood") in comparison.columns
    return metric.name in comparison.columns and not is_pooled and not metric.name.startswith("baseline_")


def _table(metric: Metric, comparisons: Sequence[Comparison], dataset_count: int) -> Table:
    cells = {comparison.dataset: cells_by_name(comparison, metric) for comparison in comparisons}
    every_name = list(dict.fromkeys(result.name for each in comparisons for result in each.in_sweep_order))
    names = [name for name in every_name if any(name in column for column in cells.values())][:MOST_ROWS]
    notes = [f"{capitalised('; '.join(filter(None, [metric.meaning, metric.better])))}."]
    notes.append(what_cells_hold(comparisons, metric.heavy_tailed))
    if len(comparisons) < dataset_count:
        notes.append(f"Only {len(comparisons):,} of the {dataset_count:,} data sets report this metric.")
    if len(names) < len(every_name):
        notes.append(f"Only {len(names)} of {len(every_name):,} rows are shown; summary.csv has them all.")
    if any(comparison.across for comparison in comparisons):
        names.append(ACROSS_METHODS)
        notes.append(f"{capitalised(ACROSS_METHODS)}: the method too is chosen on validation rows.")
    columns = [
        TableColumn(dataset, [column.get(name, Cell(NO_VALUE)) for name in names]) for dataset, column in cells.items()
    ]
    title, groups = f"{capitalised(metric.title)} by data set", [name == ACROSS_METHODS for name in names]
    return Table(title, [words("Method", names), *columns], " ".join([*notes, marks_note(columns)]).strip(), groups)


def cells_by_name(comparison: Comparison, metric: Metric) -> dict[str, Cell]:
    names = (result.name for result in shown_results(comparison))
    return dict(zip(names, score_column(comparison, metric).cells, strict=True))


def marks_note(columns: Sequence[TableColumn]) -> str:
    """Of the marks that the cells have."""
    cells = [cell for column in columns for cell in column.cells]
    notes = {
        BOLD_NOTE: any(cell.bold for cell in cells),
        f"{PARTIAL} Over fewer replicates than others in its column.": any(PARTIAL in cell.text for cell in cells),
        "A dash is no score.": any(cell.text == NO_VALUE for cell in cells),
    }
    return " ".join(text for text, holds in notes.items() if holds)


def what_cells_hold(comparisons: Sequence[Comparison], medians: bool = False) -> str:
    counts = sorted({len(comparison.replicates) for comparison in comparisons})
    units = list(dict.fromkeys(comparison.unit for comparison in comparisons))
    if counts == [1]:
        return "Each score is of one run."
    span = f"{counts[0]:,} to {counts[-1]:,}" if len(counts) > 1 else f"{counts[0]:,}"
    centre = "Median" if medians else "Mean ± conventional standard error"
    return f"{centre} over {span} {' or '.join(f'{unit}s' for unit in units)}."
