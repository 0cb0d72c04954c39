"""The report as HTML, Markdown and LaTeX."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from uqjobs.analysis.findings import Findings
from uqjobs.analysis.tables import contents
from uqjobs.analysis.text import escaping
from uqjobs.analysis.text.methods_section import methods_paragraphs
from uqjobs.analysis.text.verdict import dataset_verdict, overall_verdict


class Image(NamedTuple):
    name: str
    title: str
    caption: str
    inches: float  # of width
    png: bytes


def render_documents(findings: Findings, images: Sequence[Image]) -> dict[str, str]:
    """File name -> text. The page comes last, so that it appears only once the files beside it are there."""
    content = {
        "title": findings.planned.title,
        "version": version("uqjobs"),
        "overall": overall_verdict(findings),
        "datasets": [
            {
                "name": each.dataset,
                "verdict": dataset_verdict(findings, each),
                "main": contents.main_table(each),
                "evidence": _present(contents.interval_table(each), contents.pair_table(each)),
                "details": _present(
                    contents.slice_table(findings, each),
                    contents.choice_table(findings, each),
                    contents.other_metrics_table(each),
                ),
            }
            for each in findings.by_dataset
        ],
        "overview": _present(
            contents.rank_table(findings),
            contents.rank_pair_table(findings),
            *(contents.published_table(findings, metric) for metric in ("nll", "rmse")),
        ),
        "losses": _present(contents.loss_table(findings), contents.failure_table(findings)),
        "methods": methods_paragraphs(findings),
        "images": images,
    }
    # LaTeX is full of braces, so its template has delimiters of its own.
    latex_syntax = {"variable_start_string": "<<", "variable_end_string": ">>"}
    latex_syntax |= {"block_start_string": "<%", "block_end_string": "%>", "comment_start_string": "<#"}
    environments = {
        "summary.md": _environment(escaping.markdown),
        "summary.tex": _environment(escaping.latex, **latex_syntax),
        "index.html": _environment(escaping.printable, autoescape=True),
    }
    return {name: each.get_template(f"{name}.jinja").render(content) for name, each in environments.items()}


def _environment(escape: Callable[[str], str], **options: Any) -> Environment:
    """Every value that a template prints passes through `escape`, so that none can be forgotten.

    That includes a macro's output, so templates share their parts by `include`.
    """
    environment = Environment(
        loader=PackageLoader("uqjobs.analysis"),
        undefined=StrictUndefined,
        finalize=lambda value: escape(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        **options,
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment


def _present[Item](*items: Item | None) -> list[Item]:
    return [item for item in items if item is not None]
