import numpy as np
import pytest
from scipy import stats

from uqjobs.analysis import analyse
from uqjobs.analysis.metrics import METRICS
from uqjobs.store import schema

TWO = {"dropout": {}, "ensemble": {}}
RATES = {"lr": {"grid": [0.001, 0.01, 0.1]}}


def by_method(findings):
    return findings.summary.set_index("method")


def test_every_stored_metric_is_summarised():
    assert set(METRICS) >= set(schema.METRICS)


def test_the_best_on_validation_is_reported_even_when_it_is_the_worst_on_test(results, table):
    def outcome(run, noise):
        rate = run.setting.train.lr + (run.setting.label == "ensemble")
        return {"nll": 10 + rate, "val_nll": -rate, "val_rmse": rate}

    folder = results(outcome, seeds=2, data=table, train=RATES, methods=TWO)
    findings = analyse(folder)
    assert by_method(findings)["nll"].to_dict() == pytest.approx({"dropout": 10.1, "ensemble": 11.1})
    assert findings.across_methods["nll"].item() == pytest.approx(11.1)
    assert by_method(analyse(folder, select="val_rmse"))["nll"]["dropout"] == pytest.approx(10.001)


def test_each_split_reports_its_own_choice(results, table):
    def outcome(run, noise):
        return {"nll": run.setting.train.lr, "val_nll": abs(np.log10(run.setting.train.lr) + 1 + run.split)}

    findings = analyse(results(outcome, seeds=1, data=table | {"splits": 3}, train=RATES, methods={"dropout": {}}))
    assert list(findings.choices["chosen_setting"]) == ["train.lr=0.1", "train.lr=0.01", "train.lr=0.001"]
    assert findings.summary["nll"].item() == pytest.approx(0.111 / 3)
    assert findings.across_methods.empty


def test_splits_are_the_replicates_and_carry_their_real_overlap(results, table):
    findings = analyse(results(seeds=3, data=table | {"splits": 8, "test": 0.2}, methods=TWO))
    splits = findings.runs.pivot_table("nll", "split", "method")
    widening = np.sqrt(1 + 8 * 20 / 80)

    row = by_method(findings).loc["dropout"]
    assert (row["n"], row["unit"], row["replicates"]) == (24, "split", 8)
    assert row["nll_se"] == pytest.approx(stats.sem(splits["dropout"]))
    assert row["nll_high"] - row["nll"] == pytest.approx(stats.t.ppf(0.975, 7) * widening * row["nll_se"])

    pair = findings.comparisons.set_index("metric").loc["nll"]
    better, worse = splits[pair["better"]], splits[pair["worse"]]
    assert pair["p"] == pytest.approx(2 * stats.t.sf(stats.ttest_rel(worse, better).statistic / widening, 7))
    assert pair["p_better_wins"] == (better < worse).mean()


@pytest.mark.parametrize("seeds", [5, 6])
def test_nll_ood_leads_with_its_median_which_has_an_interval_from_six_seeds(results, seeds):
    def outcome(run, noise):
        return {"nll": 3, "nll_ood": 10 if run.setting.label == "dropout" else run.seed or 1e9}

    summary = analyse(results(outcome, seeds=seeds, methods=TWO)).summary
    assert list(summary["method"]) == ["ensemble", "dropout"]
    assert summary["nll_ood"][0] > 1e8
    np.testing.assert_equal(summary["nll_ood_median_low"][0], 1 if seeds == 6 else np.nan)


def test_the_leaders_are_the_best_and_those_not_told_from_it(results):
    def outcome(run, noise):
        gap = {"dropout": 0, "ensemble": 0.01, "bayesian": 1}[run.setting.label]
        return {"nll": 3 + gap + 0.1 * noise, "auroc_ood": 0.5 + gap / 3 + 0.01 * noise}

    (comparison,) = analyse(results(outcome, seeds=10, methods=TWO | {"bayesian": {}})).by_dataset
    assert set(comparison.best_and_tied(METRICS["nll_in"])) == {"dropout", "ensemble"}
    assert comparison.best_and_tied(METRICS["auroc_ood"]) == ["bayesian"]
    pairs = comparison.pairs["nll_in"].sort_values("p")
    assert pairs["p_holm"].iloc[0] == pytest.approx(3 * pairs["p"].iloc[0], abs=0)


def test_every_planned_run_is_counted(results):
    def outcome(run, noise):
        return {0: "diverged", 1: "failed", 2: "failed", 3: "missing"}.get(run.seed, run.setting.train.lr)

    row = analyse(results(outcome, seeds=9, train=RATES, methods={"dropout": {}})).summary.iloc[0]
    counts = {"n": 5, "planned": 9, "searched": 27, "diverged": 3, "failed": 6, "missing": 3}
    assert row[list(counts)].to_dict() == counts


def test_without_validation_rows_every_setting_is_listed(results):
    findings = analyse(results(seeds=2, data={"kind": "cubic", "validation": 0}, train=RATES, methods=TWO))
    assert sorted(findings.summary["setting"]) == sorted(2 * ["train.lr=0.001", "train.lr=0.01", "train.lr=0.1"])
    assert findings.choices.empty and findings.across_methods.empty


def test_a_method_that_diverged_ranks_last_and_an_unfinished_data_set_is_not_ranked(results, table):
    def outcome(run, noise):
        lost = {"b": "diverged", "c": "missing"}.get(run.setting.dataset, 1)
        return lost if run.setting.label == "dropout" else 2

    data = [table | {"name": name, "test": test} for name, test in zip("abcd", (0.1, 0.2, 0.3, 0.4), strict=True)]
    ranks = analyse(results(outcome, seeds=1, data=data, methods=TWO)).ranks.set_index("method")
    assert ranks["rank"].to_dict() == pytest.approx({"dropout": 4 / 3, "ensemble": 5 / 3})
    assert (ranks["datasets"]["dropout"], ranks["diverged"]["dropout"]) == (3, 5)


def test_published_scores_stand_only_beside_the_standard_benchmark(results, table, uci_data):
    yacht = {"kind": "uci", "dataset": "yacht", "splits": 2}
    data = [
        yacht | {"name": "renamed"},
        yacht | {"name": "shifted", "shift": "gap"},
        yacht | {"name": "larger test", "test": 0.2},
        yacht | {"name": "fewer features", "ignore": ["x0"]},
        yacht | {"name": "more splits", "splits": 21, "validation": 0.2},
        table | {"name": "concrete"},
    ]
    published = analyse(results(seeds=1, data=data, methods={"dropout": {}})).published
    assert set(published["dataset"]) == {"renamed"}
    assert published.set_index("method").loc["Deep Ensembles", ["nll", "rmse"]].tolist() == [1.18, 1.58]
