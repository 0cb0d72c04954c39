"""The figures and tables of compared values, training sizes and further test sets."""

import numpy as np
import pandas as pd
import pytest

import uqjobs
from tests.analysis.test_figures import assert_fits
from uqjobs.analysis import analyse
from uqjobs.analysis.figures.experiments import experiment_plots
from uqjobs.analysis.tables.further_tests import further_tables
from uqjobs.analysis.text.documents import render_documents

pytestmark = [pytest.mark.filterwarnings("error::RuntimeWarning"), pytest.mark.xdist_group("experiments")]


def figures(findings):
    drawn = {plot.name: plot for plot in experiment_plots(findings)}
    for plot in drawn.values():
        assert_fits(plot)
    return {name: plot.figure for name, plot in drawn.items()}


def curves(axes):
    return [
        line.get_xydata() for line in axes.lines if line.get_marker() not in ("", "None") and line.get_ls() != "None"
    ]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_every_compared_value_is_a_point_tuned_on_its_own(results, table):
    def outcome(run, noise):
        return 1 / getattr(run.setting.method, "members", 4) + run.setting.train.lr

    sizes = [10, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13]
    methods = {"ensemble": {"members": {"compare": sizes}}, "dropout": {}}
    train = {"lr": {"grid": [0.5, 0.1]}}
    [figure] = figures(analyse(results(outcome, data=table | {"splits": 2}, train=train, methods=methods))).values()
    score, coverage = figure.axes
    np.testing.assert_allclose(curves(score), [[(size, 1 / size + 0.1) for size in sorted(sizes)]])
    assert score.lines[-1].get_ydata() == pytest.approx([0.35, 0.35]) and legend(figure) == ["ensemble", "dropout"]
    assert (score.get_xlabel(), score.get_ylabel()) == ("members", "NLL (lower is better)")
    assert list(coverage.lines[-1].get_ydata()) == [0.95, 0.95] and coverage.get_ylim()[1] < 1.01


def test_two_compared_keys_give_a_line_for_each_value_of_the_other(results, table):
    methods = {"ensemble": {"members": {"compare": [1, 2]}, "model": {"hidden": {"compare": [[5], [5, 5]]}}}}
    folder = results(lambda run, _: "diverged" if run.split == 2 else 1.0, data=table | {"splits": 3}, methods=methods)
    figure = figures(analyse(folder))["compared"]
    by_label = {axes.get_xlabel(): axes for axes in figure.axes}
    assert len(curves(by_label["members"])) == 2 and "ensemble (model.hidden=[5, 5])" in legend(figure)
    assert [text.get_text() for text in by_label["model.hidden"].get_xticklabels()] == ["[5]", "[5, 5]"]
    assert len(by_label["members"].lines[1].get_xdata()) == 2  # both are hollow


@pytest.mark.parametrize("given_as", ["train_size", "indices"])
def test_score_is_drawn_against_the_number_of_training_rows(results, table, tmp_path, given_as):
    data = {"train_size": {"compare": ["all", 20, 0.5]}, "splits": 2}
    if given_as == "indices":
        for name, rows in {"test": range(10), **{size: range(10, 10 + size) for size in (20, 45, 90)}}.items():
            np.savetxt(tmp_path / f"{name}.txt", rows, fmt="%d")
        files = [str(tmp_path / f"{size}.txt") for size in (90, 20, 45)]
        data = {"indices": {"test": str(tmp_path / "test.txt"), "train": {"grid": files}}}
    folder = results(
        lambda run, _: 1 / (run.sizes.train + run.sizes.validation), data=table | data, methods=["dropout"]
    )
    axes = figures(analyse(folder))["size"].axes[0]
    np.testing.assert_allclose(curves(axes), [[(rows, 1 / rows) for rows in (20, 45, 90)]])
    assert (axes.get_xlabel(), axes.get_xscale()) == ("Training rows, log scale", "log")


@pytest.fixture(scope="module")
def tested(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tested")
    pd.read_csv(table["path"]).head(30).add(0.5).to_csv(folder / "winter.csv", index=False)
    data = table | {
        "splits": 3,
        "tests": {"scale": [3, 0.5], "winter": str(folder / "winter.csv"), "again": {"scale": 3}},
    }
    near = {"estimator": "sklearn.neighbors:KNeighborsRegressor", "n_neighbors": {"grid": [1, 5, 60]}}
    return uqjobs.run(
        {"data": data, "methods": {"linear": {"calibrate": "rescale"}, "near": near}},
        out=folder,
        workers=1,
        report=False,
    ).directory


def chosen_scores(folder):
    tests = uqjobs.load_tests(folder, uqjobs.analysis.choose(uqjobs.load_runs(folder)))
    return tests.groupby(["method", "test", "severity"], dropna=False)[["nll", "coverage_95"]].mean()


def test_severity_passes_through_the_unaltered_score(tested):
    findings, expected = analyse(tested), chosen_scores(tested)
    own = findings.summary.set_index("method")
    for axes, metric in zip(figures(findings)["severity"].axes[:2], ("nll", "coverage_95"), strict=True):
        for curve, method in zip(curves(axes), ("linear", "near"), strict=True):
            scaled = expected.loc[method, "scale"][metric]
            np.testing.assert_allclose(curve, [(0.5, scaled[0.5]), (1, own.loc[method, metric]), (3, scaled[3])])


def test_each_test_set_has_a_table_of_the_chosen_runs(tested):
    findings, expected = analyse(tested), chosen_scores(tested)
    scale, winter, again = (
        each.frame().set_index("Method") for each in further_tables(findings, findings.by_dataset[0])
    )
    assert scale.loc["near", "NLL at 3"] == pytest.approx(expected.loc[("near", "scale", 3), "nll"])
    assert list(again["NLL at 3"]) == list(scale["NLL at 3"]) and again["NLL at 3"].notna().all()
    assert winter.loc["near", "NLL"] == pytest.approx(expected.loc["near", "winter"]["nll"].item())
    listed = findings.tests.set_index(["method", "test", "severity"]).sort_index()[["nll", "coverage_95"]]
    np.testing.assert_allclose(listed, expected)
    files = render_documents(findings, [])
    assert "| NLL↓ at 3 |" in files["summary.md"]
    assert "tests.csv" in files and all(
        "plant: test set winter" in files[name] for name in ("index.html", "summary.tex")
    )
