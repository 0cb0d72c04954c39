"""One report full of hostile labels, read by the programs that people read it with."""

import csv
import html
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import uqjobs
from tests.analysis.browser import browser  # noqa: F401
from uqjobs.analysis.terminal import print_report
from uqjobs.analysis.text import escaping

pytestmark = pytest.mark.xdist_group("hostile report")

LABELS = ["<script>", "50%_a&b", "$x$", "=1+1", r"[bold]\input{x}|*y*", "_$\\nope$"]
DATASET, TARGET = "../<i>@$a_b$", "$\\nope$ <img src=x>"


@pytest.fixture(scope="module")
def report(results, tmp_path_factory):
    path = tmp_path_factory.mktemp("hostile") / "table.csv"
    pd.DataFrame({"$x_$": np.linspace(0, 1, 50), TARGET: np.sin(np.arange(50))}).to_csv(path, index=False)
    data = {"kind": "table", "path": str(path), "target": TARGET, "splits": 2}
    methods = {label: {"method": "ensemble", "members": 1 + index} for index, label in enumerate(LABELS)}

    def outcome(run, noise):
        return "failed" if run.setting.label == "$x$" and run.seed else -3 + noise

    return uqjobs.report(results(outcome, points=True, seeds=2, data=data | {"name": DATASET}, methods=methods))


def test_the_page_opens_alone_and_offline_with_the_verdict_first(report, browser, tmp_path):  # noqa: F811
    browser.open(Path(shutil.copy(report.path, tmp_path)))
    sections = browser.ask("all('section').map(section => section.id)")
    assert sections[:4] == ["verdict", "tables", "figures", "lost"] and sections[-2:] == ["methods", "reproduce"]
    assert DATASET in browser.ask("all('#verdict')[0].innerText")
    assert set(LABELS) <= set(browser.ask("all('#tables tbody th').map(name => name.innerText)"))
    assert all(label in browser.ask("all('.sweep')[0].innerText") for label in LABELS)
    assert browser.ask("all('script, i, b, img').length") == 0
    assert browser.ask("all('figure image').length") == len(list(report.path.parent.glob("*.png")))
    assert browser.ask("all('[href]').every(each => /^(#|data:)/.test(each.getAttribute('href')))")
    assert not browser.driver.get_log("browser")


@pytest.mark.parametrize("inside_a_paper", [False, True])
def test_the_latex_compiles_alone_and_inside_a_paper(report, tool, tmp_path, inside_a_paper):
    shutil.copy(report.path.with_name("summary.tex"), tmp_path)
    characters = escaping.latex("".join(map(chr, [*range(0x250), *range(0x370, 0x400), 0x65E5, 0x1F600])))
    paper = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}\input{{summary}}{characters} END"
    (tmp_path / "paper.tex").write_text(paper.replace(")(", ") (") + r"\end{document}")
    name = "paper" if inside_a_paper else "summary"
    subprocess.run([tool("pdflatex"), "-halt-on-error", "-interaction=batchmode", name], cwd=tmp_path, check=True)
    text = pdf_text(tool, tmp_path / f"{name}.pdf")
    assert all(words in text for words in ("<script>", "50%", "a&b", "=1+1", "[bold]\\input{x}|*y*"))
    assert ("END" in text) == inside_a_paper


def test_labels_stay_text_in_figures(report, tool):
    text = pdf_text(tool, report.path.with_name("bands.pdf"))
    assert all(label in text for label in [*LABELS, TARGET, "$x_$"])


def test_labels_stay_text_in_markdown(report):
    page = MarkdownIt().enable("table").render(report.path.with_name("summary.md").read_text())
    cells = {html.unescape(cell) for cell in re.findall("<td[^>]*>([^<]*)</td>", page)}
    assert set(LABELS) <= cells
    assert not re.search("<(script|i|b|img|a)[ >]", page)


def test_no_label_is_a_formula_in_csv_and_numbers_stay_numbers(report):
    rows = list(csv.DictReader(report.path.with_name("summary.csv").read_text().splitlines()))
    assert {row["method"] for row in rows} == {*LABELS, "'=1+1"} - {"=1+1"}
    assert [float(row["nll"]) for row in rows] == list(report.summary["nll"])
    for path in report.path.parent.glob("*.csv"):
        assert not any(cell.startswith("=") for row in csv.reader(path.read_text().splitlines()) for cell in row)


def test_no_column_name_is_a_formula_in_csv():
    assert escaping.csv(pd.DataFrame({"=1+1": [-1], "b": ["@a"]})).splitlines() == ["'=1+1,b", "-1,'@a"]


def test_labels_stay_text_in_the_terminal(report, capsys):
    print_report(report)
    printed = capsys.readouterr().out
    assert all(words in printed for words in [*LABELS, "2 of 4", "0/2/0", str(report.path)])


def test_control_characters_are_spelled_out():
    assert escaping.printable("a\x1b[2J\nb\u202e") == r"a\x1b[2J b\u202e"


def pdf_text(tool, path):
    return subprocess.run([tool("pdftotext"), path, "-"], capture_output=True, text=True, check=True).stdout
