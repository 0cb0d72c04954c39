import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import uqjobs
from uqjobs.analysis import analyse
from uqjobs.analysis.text.documents import render_documents
from uqjobs.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

TWO = {"dropout": {}, "ensemble": {}}
SCRIPT = Path(__file__).parents[2] / "analysis" / "report.py"
FOR_ANY_DATA = {"scores", "calibration", "predicted", "retention", "learning"}


def figures_of(report):
    names = {path.stem for path in report.path.parent.glob("*.png")}
    assert names == {path.stem for path in report.path.parent.glob("*.pdf")}
    return names


def markdown_of(report):
    return report.path.with_name("summary.md").read_text()


def test_the_script_reports_without_torch_or_pyplot(results):
    folder = results(points=True, seeds=3, train={"lr": {"grid": [0.01, 0.1]}}, methods=TWO)
    run = subprocess.run(
        [sys.executable, "-X", "importtime", SCRIPT, folder], capture_output=True, text=True, check=True
    )
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "pandas" in imported and not imported & {"torch", "matplotlib.pyplot", "scipy.stats"}
    assert str(folder / "report" / "index.html") in run.stdout

    one_dimensional = {"data", "bands", "residuals", "decomposition", "spread"}
    figures = {path.stem for path in folder.glob("report/*.pdf")}
    assert figures == FOR_ANY_DATA | one_dimensional | {"differences", "hyperparameters"}

    summary = pd.read_csv(folder / "report" / "summary.csv").set_index(["dataset", "method"]).sort_index()
    chosen = uqjobs.analysis.choose(uqjobs.load_runs(folder)).groupby(["dataset", "method"])
    metrics = ["rmse", "nll", "nll_ood", "crps", "coverage_95", "auroc_ood"]
    pd.testing.assert_frame_equal(summary[metrics], chosen[metrics].mean())
    assert list(summary["n"]) == [3, 3]


def test_one_seed_claims_nothing(results, table):
    report = uqjobs.report(results(points=True, seeds=1, data=table | {"splits": 1}, methods=TWO))
    assert "no difference could be tested" in markdown_of(report)
    assert "**" not in markdown_of(report) and "±" not in markdown_of(report)
    assert figures_of(report) == FOR_ANY_DATA | {"uncertainty"}


def test_one_method_has_no_comparisons_and_an_earlier_reports_are_removed(results, table):
    folder = results(points=True, seeds=1, data=table, methods=TWO)
    assert "differences" in figures_of(uqjobs.report(folder))
    report = uqjobs.report(folder, where={"method": "dropout"})
    assert "differences" not in figures_of(report) and not report.path.with_name("comparisons.csv").exists()
    assert "dropout has NLL" in markdown_of(report) and "Only runs with method=dropout" in markdown_of(report)


@pytest.mark.parametrize(
    ("outcome", "words"),
    [("diverged", "Every run diverged"), ("failed", "ValueError"), ("missing", "0 failed, 6 missing")],
)
def test_a_sweep_without_any_score_says_why(results, outcome, words):
    report = uqjobs.report(results(lambda run, noise: outcome, seeds=3, methods=TWO))
    assert words in markdown_of(report) and words in report.path.read_text()
    assert list(report.summary[outcome]) == [3, 3] and not figures_of(report)


def test_an_nll_of_a_million_stands_beside_one_of_three(results, table):
    def outcome(run, noise):
        typical = {"dropout": 3, "ensemble": 1e6, "bayesian": 4 if run.split else np.inf}[run.setting.label]
        return typical * (1 + 0.01 * (run.split - 2))

    report = uqjobs.report(results(outcome, points=True, seeds=1, data=table, methods=TWO | {"bayesian": {}}))
    assert "| dropout | **3.00 ± 0.02** |" in markdown_of(report)
    assert "| ensemble | 1.00e6 ± 7.1e3 |" in markdown_of(report)
    assert "| bayesian | ∞ |" in markdown_of(report)


def test_several_data_sets_share_figures(results, table, tmp_path):
    data = [table | {"name": name, "test": test, "splits": 2} for name, test in (("a/b", 0.1), ("a:b", 0.2))]
    report = uqjobs.report(results(points=True, seeds=1, data=data, methods=TWO), out=tmp_path)
    shared = FOR_ANY_DATA - {"predicted"} | {"ranks", "differences", "uncertainty"}
    assert figures_of(report) == shared | {"predicted-1-a-b", "predicted-2-a-b"}
    assert "Mean ranks" in markdown_of(report)


def test_the_report_is_not_written_among_the_shards(results):
    folder = results(seeds=1, methods=TWO)
    with pytest.raises(InputError, match="unreadable"):
        uqjobs.report(folder, out=folder / "runs")


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    st.lists(
        st.sampled_from([3.0, 2.5, -1.0, 0.0, 1e300, np.inf, "diverged", "failed", "missing"]), min_size=1, max_size=7
    ),
    st.integers(1, 3),
    st.sampled_from([0, 0.1]),
)
def test_any_mix_of_outcomes_is_accounted_for(results, outcomes, seeds, validation):
    def outcome(run, noise):
        return outcomes[int(run.run_id, 16) % len(outcomes)]

    data = [{"kind": "cubic", "name": str(noise), "noise_var": noise, "validation": validation} for noise in (1, 2)]
    findings = analyse(results(outcome, seeds=seeds, data=data, train={"lr": {"grid": [0.1, 1]}}, methods=TWO))
    assert findings.summary["searched"].sum() == 8 * seeds
    for status in ("diverged", "failed", "missing"):
        assert findings.summary[status].sum() == (findings.runs["status"] == status).sum()
    assert not {"nan", "inf", "None"} & set(render_documents(findings, [])["summary.md"].split())
