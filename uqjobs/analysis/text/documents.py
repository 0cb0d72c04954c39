"""The report as CSV, Markdown, LaTeX and HTML."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from uqjobs.analysis.figures.encoding import EncodedPlot
from uqjobs.analysis.findings import Findings
from uqjobs.analysis.tables import contents
from uqjobs.analysis.tables.by_metric import tables_by_metric
from uqjobs.analysis.tables.further_tests import further_tables
from uqjobs.analysis.tables.table import Table
from uqjobs.analysis.text import escaping, page
from uqjobs.analysis.text.latex import latex_document, latex_table
from uqjobs.analysis.text.methods_section import methods_paragraphs
from uqjobs.analysis.text.private import Private
from uqjobs.analysis.text.reproducing import reproduction
from uqjobs.analysis.text.verdict import dataset_verdict, overall_verdict

CSV_TABLES = ("summary", "across_methods", "comparisons", "choices", "ranks", "rank_comparisons", "tests")
TABLES = "tables"  # the folder of the LaTeX table for each metric


def render_documents(
    findings: Findings, figures: Sequence[EncodedPlot], options: Mapping[str, Any] | None = None
) -> dict[str, str]:
    """File name -> text. The page comes last, so that it appears only once the files beside it are there."""
    private, named = Private(findings.planned.sweeps, findings.planned.folders), _Namer(findings)
    by_metric = {metric: named(table, stem=metric.name)[0] for metric, table in tables_by_metric(findings).items()}
    main_metrics = dict.fromkeys(metric for each in findings.by_dataset for metric in each.metrics)
    overview = [
        *named(contents.rank_table(findings), contents.rank_pair_table(findings)),
        *(by_metric[metric] for metric in main_metrics if metric in by_metric and len(findings.by_dataset) > 1),
        *named(*(contents.published_table(findings, metric) for metric in ("nll", "rmse"))),
    ]
    datasets: list[dict[str, Any]] = [
        {
            "name": each.dataset,
            "verdict": dataset_verdict(findings, each),
            "main": named(contents.main_table(each), *further_tables(findings, each)),
            "evidence": named(contents.interval_table(each), contents.pair_table(each)),
            "details": named(
                contents.coverage_table(findings, each),
                contents.choice_table(findings, each),
                contents.other_metrics_table(each),
            ),
        }
        for each in findings.by_dataset
    ]
    failures = contents.failure_table(findings)
    losses = named(contents.loss_table(findings), failures and failures.with_texts(private.prose))
    content = {
        "title": findings.planned.title,
        "version": version("uqjobs"),
        "overall": overall_verdict(findings),
        "datasets": datasets,
        "overview": overview,
        "losses": losses,
        "methods": list(map(private.prose, methods_paragraphs(findings))),
    }
    mains, evidence = ([table for each in datasets for table in each[part]] for part in ("main", "evidence"))
    files = {f"{TABLES}/{table.name}.tex": latex_table(table) for table in by_metric.values()}
    files["summary.tex"] = latex_document([*mains, *overview, *evidence])
    files |= {f"{name}.csv": escaping.csv(frame) for name in CSV_TABLES if len(frame := getattr(findings, name))}
    on_page = {
        "metrics": page.metrics_in([*overview, *mains, *(table for each in datasets for table in each["details"])]),
        "catalog": findings.metrics,
        "with_room": page.with_room({each["name"]: each["evidence"] + each["details"] for each in datasets}),
        "archive": page.archive(files),
        "reproduction": reproduction(findings.planned, options or {}, private),
        "figures": page.arrange(figures, [each.dataset for each in findings.by_dataset]),
    }
    markdown, html = _environment(escaping.markdown), _environment(escaping.printable, autoescape=True)
    html.filters |= page.FILTERS
    return files | {
        "summary.md": markdown.get_template("summary.md.jinja").render(content),
        "index.html": html.get_template("index.html.jinja").render(content | on_page),
    }


class _Namer:
    """Gives each table a name of its own for its files, a label made from that, and the meanings of its metrics."""

    def __init__(self, findings: Findings) -> None:
        self.metrics, self.report = findings.metrics, escaping.file_stem(findings.planned.title) or "report"
        self.names = escaping.UniqueNames()

    def __call__(self, *tables: Table | None, stem: str = "") -> list[Table]:
        named = []
        for table in filter(None, tables):
            name = self.names(escaping.file_stem(stem or table.title) or "table")
            named.append(replace(table, name=name, label=f"tab:{self.report}:{name}", metrics=self.metrics))
        return named


def _environment(escape: Callable[[str], str], **options: Any) -> Environment:
    """Every value that a template prints passes through `escape`, so that none can be forgotten.

    That includes a macro's output, so templates share their parts by `include`.
    """
    return Environment(
        loader=PackageLoader("uqjobs.analysis"),
        undefined=StrictUndefined,
        finalize=lambda value: escape(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **options,
    )
