"""Metrics from stored predictions, on runs that were really trained."""

import re
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import uqjobs
from tests.analysis.simulated import opening_of, verdict_of
from tests.training.harness import train
from uqjobs.analysis import analyse, derived
from uqjobs.analysis.tables.contents import main_table
from uqjobs.analysis.text.methods_section import methods_paragraphs
from uqjobs.analysis.text.verdict import dataset_verdict
from uqjobs.cli import app
from uqjobs.errors import InputError
from uqjobs.sweep.load import load_sweep

pytestmark = pytest.mark.xdist_group("derived")

SCORES = """
def absolute(points):
    return (points["y"] - points["mean"]).abs()

def inside(points):
    return points["y"].between(points["q025"], points["q975"]).mean()

def broken(points):
    return points["nope"]

def words(points):
    return "good"
"""
SWEEP = """
seeds: 3
data: {kind: cubic, n_test: 100}
model: {hidden: [16]}
train: {epochs: 40, batch_size: 64, lr: 3e-2}
methods: {ensemble: {members: 2}, linear: {}}
"""
# What the first release stored.
OLD = ("nll_in", "nll_ood", "nll_gaussian_in", "nll_gaussian_ood", "auroc_ood")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("own metrics")
    (root / "scores.py").write_text(SCORES)
    (root / "sweep.yaml").write_text(SWEEP)
    train(root / "sweep.yaml", root / "results")
    return root


def test_on_the_cubic_the_first_sentence_says_that_no_intervals_hold_out_of_range(project):
    assert opening_of(analyse(project / "results")).startswith(
        "No method's 95% intervals hold outside the training range"
    )


def test_a_function_enters_the_summary_the_table_and_the_tests_by_region(project):
    findings = analyse(
        project / "results", metrics={"root": lambda points: (points["y"] - points["mean"]).abs() ** 0.5}
    )
    points = uqjobs.load_predictions(project / "results").merge(findings.runs[["run_id", "method"]]).query("ood")
    expected = (
        points.assign(root=(points["y"] - points["mean"]).abs() ** 0.5).groupby(["method", "run_id"])["root"].mean()
    )
    assert findings.summary.set_index("method")["root_ood"].to_dict() == pytest.approx(
        expected.groupby("method").mean().to_dict()
    )
    assert {"root_in", "root_ood", "interval_score_95_ood"} <= set(findings.comparisons["metric"])
    assert [each.metric for each in main_table(findings.by_dataset[0]).columns if "root" in each.metric] == [
        "root_in",
        "root_ood",
    ]
    assert (
        "has the lowest root in" in verdict_of(findings)
        and "root (lower is better)" in methods_paragraphs(findings)[-1]
    )


def test_a_metric_added_to_the_sweep_trains_nothing_and_travels_with_the_folder(project, tmp_path):
    root = shutil.copytree(project, tmp_path / "project")
    (root / "sweep.yaml").write_text(
        SWEEP + "metrics: {held: {function: 'scores.py:inside', better: higher, by_region: false}}"
    )
    assert uqjobs.run(root / "sweep.yaml", out=root / "results", report=False).trained == 0
    (root / "scores.py").unlink()
    findings = analyse(shutil.move(root / "results", tmp_path / "moved"))
    assert findings.summary["held"].tolist() == pytest.approx(findings.summary["coverage_95"].tolist())
    assert (
        findings.comparisons.query("metric == 'held'")["difference"] <= 0
    ).all() and "held_in" not in findings.summary


def test_the_report_command_takes_metrics(project, tmp_path, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setattr("uqjobs.analysis.report.plots", lambda *_, **__: [])  # they take seconds
    options = ["--metric", "scores.py:absolute", "--metric", "rmse=scores.py:inside,higher", "--out", str(tmp_path)]
    result = CliRunner().invoke(app, ["report", "results", *options], catch_exceptions=False)
    assert result.output.lstrip().startswith("No method's 95% intervals hold") and "highest own_rmse" in result.output
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert summary["own_rmse_in"].tolist() == pytest.approx(summary["coverage_95_in"].tolist())
    assert summary["absolute_ood"].min() > 1


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (["scores.py:broken"], r"broken failed.*KeyError: 'nope' \(scores.py, line 9"),
        (["scores.py:words"], r"must return a number, or one for each of the 100 points, but returned str \(scores.py"),
        ({"short": lambda points: np.zeros(3)}, r"an array of shape \(3,\)"),
        (["scores.py:absolut"], "does not define 'absolut'.*absolute"),
        ([lambda points: 1], "cannot name a column"),
        ({"a": {"function": "scores.py:inside", "better": "more"}}, "metrics.a.better"),
        ({"a": 3}, "name a function"),
        (["scores.py:inside", "scores.py:inside"], "two are called"),
    ],
)
def test_a_bad_metric_is_explained(project, monkeypatch, metrics, message):
    monkeypatch.chdir(project)
    with pytest.raises(InputError, match=message):
        _ = analyse("results", metrics=metrics).summary


def test_a_missing_metric_is_refused_before_any_training(project):
    with pytest.raises(InputError, match=r"metrics\.gone: .*does not define 'gone'"):
        load_sweep(project / "sweep.yaml", ["metrics=['scores.py:gone']"])


@pytest.fixture
def old(project, tmp_path):
    folder = shutil.copytree(project / "results", tmp_path / "old")
    for path in folder.glob("runs/*.parquet"):
        rows = pq.read_table(path)
        later = ("baseline", "interval_score", "tied_share", "shifted_rows", "val_crps")
        added = [name for name in rows.column_names if name.startswith(later) or name.endswith(("_in", "_ood"))]
        pq.write_table(rows.drop_columns([name for name in added if name not in OLD]), path)
    return folder


def test_older_runs_get_from_their_predictions_what_new_ones_store(project, old):
    new, completed = analyse(project / "results"), analyse(old)
    lacking = new.runs.columns[new.runs.notna().any() & completed.runs.isna().all()]
    assert set(lacking) == {"crps_in", "crps_ood", "val_crps"}
    pd.testing.assert_frame_equal(
        completed.runs.drop(columns=[*lacking, "folder"]), new.runs.drop(columns=[*lacking, "folder"])
    )
    assert opening_of(completed).split(". ")[:2] == opening_of(new).split(". ")[:2]
    assert "No skill is given" in verdict_of(completed)


@pytest.mark.parametrize("lacks", ["time", "predictions"])
def test_what_older_runs_cannot_give_is_not_claimed(old, monkeypatch, lacks):
    if lacks == "time":
        monkeypatch.setattr(derived, "MOST_OLD_POINTS", 100)
    else:
        shutil.rmtree(old / "predictions")
    verdict = verdict_of(analyse(old))
    assert "No skill or coverage is given" in verdict and "intervals hold" not in verdict and "Use " not in verdict


def test_variants_and_further_test_sets_enter_the_verdict(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 600))
    frame = pd.DataFrame({"a": x[0], "b": x[1], "y": 5 * x[0] + rng.normal(size=600)})
    frame[:500].to_csv(tmp_path / "plant.csv", index=False)
    frame[500:].assign(y=frame["y"] + 4).to_csv(tmp_path / "winter.csv", index=False)
    data = {"kind": "table", "path": str(tmp_path / "plant.csv"), "target": "y", "splits": 3, "test": 0.2}
    data["tests"] = {"noise": [2, 0.01, 1], "winter": str(tmp_path / "winter.csv")}
    train({"data": data | {"train_size": {"compare": [100, "all"]}}, "methods": ["linear"]}, tmp_path / "results")
    findings = analyse(tmp_path / "results")
    assert [each.overlap for each in findings.by_dataset] == [100 / 400] * 2
    opening = " ".join(dataset_verdict(findings, findings.by_dataset[1]).opening)
    assert re.search(r"cover only \d+% of the test set noise at severity 1 and \d% of the test set winter", opening)
    assert methods_paragraphs(findings)[0].count("were standardised") == 1
