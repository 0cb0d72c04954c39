"""The table for each metric, compiled in a two-column paper."""

import re
import subprocess

import pytest

from uqjobs.analysis import analyse
from uqjobs.analysis.text.documents import render_documents

NINE = ["boston", "concrete", "energy", "kin8nm", "naval", "power", "protein", "wine", "yacht"]
SHORT = [f"ensemble {size}" for size in range(1, 16)]
LONG = [f"A_VERY_LONG_LABEL_FOR_MEMBERS_{size}_with_no_space (and more words)" for size in range(1, 16)]


def files_of(results, datasets, labels):
    def outcome(run, noise):
        if (run.setting.dataset, run.setting.label) == (datasets[1], labels[-1]):
            return "diverged"
        return datasets.index(run.setting.dataset) - 4 + run.setting.method.members / 2 + 0.1 * noise

    data = [{"kind": "cubic", "name": name, "n_train": 40 + at, "n_test": 9} for at, name in enumerate(datasets)]
    methods = {label: {"method": "ensemble", "members": at} for at, label in enumerate(labels, start=1)}
    findings = analyse(results(outcome, name="My sweep", seeds=3, data=data, methods=methods))
    return findings, render_documents(findings, [])


@pytest.mark.parametrize(
    ("datasets", "labels", "environment", "tabulars"),
    [
        (NINE[:2], SHORT[:3], "table", 1),
        (NINE, SHORT, "table*", 1),
        ([*NINE, *(f"{name} (indices.train=idx/train50_{{split}}.txt)" for name in NINE[:5])], LONG, "table*", None),
    ],
)
def test_the_tables_fit_a_two_column_paper(results, tool, tmp_path, datasets, labels, environment, tabulars):
    _, files = files_of(results, datasets, labels)
    table = files["tables/nll-in.tex"]
    assert f"\\begin{{{environment}}}" in table and tabulars in (None, table.count("\\toprule"))
    (tmp_path / "nll.tex").write_text(table)
    (tmp_path / "coverage.tex").write_text(next(text for name, text in files.items() if "coverage-95" in name))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
        r"See Table~\ref{tab:my-sweep:nll-in}.\input{nll}\input{coverage}\end{document}"
    )
    for _ in range(2):
        subprocess.run(
            [tool("pdflatex"), "-halt-on-error", "-interaction=batchmode", "paper"], cwd=tmp_path, check=True
        )
    assert not re.findall("Overfull.*|.*Warning.*", (tmp_path / "paper.log").read_text())

    subprocess.run([tool("pdftotext"), "-bbox", "paper.pdf"], cwd=tmp_path, check=True)
    words = re.findall(r'yMin="(.*?)".*yMax="(.*?)">(.*)</word>', (tmp_path / "paper.html").read_text())
    sizes = [float(bottom) - float(top) for top, bottom, word in words if re.match(r"−?\d+\.\d", word)]
    assert len(sizes) >= len(datasets) * len(labels) and min(sizes) > 5.2  # the height of 6-point digits
    assert "Negative log-likelihood, on unshifted rows; lower is better" in table


def test_cells_are_the_summarys_and_bold_is_the_data_sets_own(results):
    findings, files = files_of(results, NINE[:2], SHORT[:3])
    rows = [line.split(" & ") for line in files["tables/nll-in.tex"].splitlines() if line.startswith("ensemble")]
    assert [row[0] for row in rows] == SHORT[:3] and "textendash" in rows[2][2]
    for at, comparison in enumerate(findings.by_dataset, start=1):
        bold = comparison.best_and_tied(findings.metrics["nll_in"])
        assert "ensemble 1" in bold and [row[0] for row in rows if "boldmath" in row[at]] == sorted(bold)
        for result, row in zip(comparison.in_sweep_order[:2], rows, strict=False):
            shown = list(map(float, re.findall(r"-?\d+\.\d+", row[at].replace("$", ""))))
            assert shown == pytest.approx([result.row["nll_in"], result.row["nll_in_se"]], abs=0.005)
    assert "tables/nll.tex" not in files  # it would pool shifted and unshifted rows
