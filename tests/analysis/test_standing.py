"""Comparisons are like for like, and bold follows the order."""

import numpy as np
import pytest
from scipy import stats

import uqjobs
from tests.analysis.simulated import opening_of, verdict_of, write_table
from uqjobs.analysis import analyse, choose
from uqjobs.analysis.figures.ranks import rank_plots
from uqjobs.analysis.metrics import METRICS
from uqjobs.analysis.tables import contents

TWO = {"dropout": {}, "ensemble": {}}
THREE = TWO | {"bayesian": {}}


def column(table, title):
    (found,) = [each for each in table.columns if each.title == title]
    return dict(zip((cell.text for cell in table.columns[0].cells), found.cells, strict=True))


def test_methods_with_unequal_splits_are_compared_on_those_they_share(results, table):
    ours = results(
        lambda run, _: [2.6, 2.68, 4, 4, 4, 4][run.split], seeds=1, data=table | {"splits": 6}, methods=["ensemble"]
    )
    theirs = results(lambda run, _: [2.61, 2.77][run.split], seeds=1, data=table | {"splits": 2}, methods=["dropout"])
    findings = analyse([theirs, ours])
    assert findings.summary["method"].tolist() == ["ensemble", "dropout"]
    pair = findings.comparisons.query("metric == 'nll'").iloc[0]
    assert pair[["better", "replicates", "difference"]].tolist() == ["ensemble", 2, pytest.approx(0.05)]
    assert "ensemble comes first on NLL, pair by pair on the splits that both have, but" in opening_of(findings)
    main = contents.main_table(findings.by_dataset[0])
    assert column(main, "Gap in NLL")["dropout"].text == "+0.05" and column(main, "NLL")["dropout"].text.endswith("†")


def test_a_first_method_that_another_beats_in_pairs_is_no_winner(results, table):
    scores = {"dropout": [1, 1.01, 1, 9, 9, 9], "ensemble": [0.5, 0.5, 0.5, None, None, None]}
    scores["bayesian"] = [0.4, 0.4, 0.41, 12, 12, 12]

    def outcome(run, noise):
        return scores[run.setting.label][run.split] or "missing"

    findings = analyse(results(outcome, seeds=1, data=table | {"splits": 6}, methods=THREE))
    assert "no clear winner: dropout comes first" not in opening_of(findings)
    assert "no clear winner: ensemble has the lowest NLL" in opening_of(findings)
    assert "detectably worse than bayesian" in opening_of(findings)
    assert not any(cell.bold for cell in column(contents.main_table(findings.by_dataset[0]), "NLL").values())


def test_a_noisy_loser_is_not_bold_above_a_better_method(results, table):
    def outcome(run, noise):
        return {"dropout": 0.5 + 0.01 * noise, "ensemble": 1 + 0.01 * noise, "bayesian": 1.75 + 2 * (-1) ** run.split}[
            run.setting.label
        ]

    findings = analyse(results(outcome, seeds=1, data=table | {"splits": 6}, methods=THREE))
    cells = column(contents.main_table(findings.by_dataset[0]), "NLL")
    assert [name for name, cell in cells.items() if cell.bold] == ["dropout"]
    assert "detectably better than ensemble, but cannot be told from bayesian" in opening_of(findings)


def test_nothing_is_bold_where_nothing_is_detected(results, table):
    def outcome(run, noise):
        return 3 + (30 + 29 * (-1) ** run.split) * (run.setting.label == "ensemble") + 0.1 * noise

    (comparison,) = analyse(results(outcome, seeds=1, data=table | {"splits": 3}, methods=TWO)).by_dataset
    assert comparison.standing(comparison.lead).is_tested and not comparison.best_and_tied(comparison.lead)


def test_listed_settings_that_read_alike_each_keep_their_row(results):
    rates, data = {"lr": {"grid": [0.10000001, 0.10000002]}}, {"kind": "cubic", "validation": 0}
    findings = analyse(results(seeds=2, data=data, train=rates, methods=["dropout"]))
    assert sorted(result.name for result in findings.results) == ["dropout (lr=0.1)", "dropout (lr=0.1) #2"]
    assert findings.summary["nll"].nunique() == 2


def test_a_score_that_rests_on_fewer_runs_than_its_row_says_so(results, table):
    def outcome(run, noise):
        is_chosen = (run.setting.label == "ensemble") == (run.split == 0)
        return {"nll": 3, "val_nll": -is_chosen, "auroc_ood": 0.9 if run.setting.label == "ensemble" else None}

    findings = analyse(results(outcome, seeds=1, data=table | {"splits": 3, "shift": "gap"}, methods=TWO))
    assert findings.across_methods[["n", "auroc_ood_n"]].iloc[0].tolist() == [3, 1]
    assert column(contents.main_table(findings.by_dataset[0]), "AUROC")["across methods"].text == "0.900 (1 of 3 runs)"


def test_each_draw_of_the_data_makes_its_own_choice(results):
    def outcome(run, noise):
        lucky = run.setting.label == "ensemble"
        return {"nll": 3, "val_nll": (-100 if run.seed == 0 else 1) * lucky, "nll_ood": 27 if lucky else 391}

    folder = results(outcome, seeds=5, methods=TWO)
    findings = analyse(folder)
    assert findings.across_methods["nll_ood_median"].item() == 391
    assert findings.choices.set_index("seed")["chosen_method"].tolist() == ["ensemble", *["dropout"] * 4]
    chosen = choose(uqjobs.load_runs(folder), across_methods=True)
    assert set(chosen["run_id"]) == set(findings.by_dataset[0].across.finished["run_id"])


@pytest.mark.parametrize(("share", "lead", "first"), [(0.09, "nll", "dropout"), (0.1, "crps", "ensemble")])
@pytest.mark.parametrize("shift", ["none", "gap"])
def test_with_many_ties_crps_leads_and_selects(results, table, share, lead, first, shift):
    def outcome(run, noise):
        nll, crps = (-5, 0.3) if run.setting.label == "dropout" else (-1, 0.1)
        by_region = {"nll_ood": nll, "crps_ood": crps} if shift == "gap" else {}
        return {"nll": nll, "val_nll": nll, "crps": crps, "val_crps": crps, "tied_share": share} | by_region

    folder = results(outcome, seeds=1, data=table | {"splits": 7, "shift": shift}, methods=TWO)
    findings = analyse(folder)
    assert findings.summary[["lead", "method"]].iloc[0].tolist() == [lead + "_ood" * (shift == "gap"), first]
    assert set(findings.choices["chosen_method"]) == {first} and f"val_{lead}" in findings.choices
    assert set(analyse(folder, select="val_nll").choices["chosen_method"]) == {"dropout"}
    assert (findings.by_dataset[0].best_and_tied(METRICS["nll"]) == []) == (lead == "crps" or shift == "gap")


def test_runs_without_a_validation_crps_are_chosen_as_they_were(results, table):
    def outcome(run, noise):
        old = run.setting.label == "dropout"
        return {"nll": 1, "val_nll": -old, "val_crps": None if old else 0.1, "tied_share": 0.5}

    findings = analyse(results(outcome, seeds=1, data=table, methods=TWO))
    assert set(findings.choices["chosen_method"]) == {"dropout"} and "NLL made the choices" in verdict_of(findings)


@pytest.fixture(scope="module")
def nine(results, tmp_path_factory):
    """The last data set is shifted, and there the order by pooled NLL is the reverse of its table's."""
    folder = tmp_path_factory.mktemp("nine")
    data = [write_table(folder / f"{at}.csv", 40, 5, seed=at) | {"name": str(at), "splits": 1} for at in range(9)]
    scores = np.random.default_rng(1).normal(size=(9, 4)) + np.array([0, 0, 4, 4.5])
    scores[:, 1] = scores[:, 0] + (-0.9) ** np.arange(9)  # each of the first two wins in turn
    labels = ["dropout", "ensemble", "bayesian", "evidential"]

    def outcome(run, noise):
        score = scores[int(run.setting.dataset), labels.index(run.setting.label)]
        return {"nll": -score, "nll_ood": score} if run.setting.dataset == "8" else score

    return (
        scores,
        labels,
        analyse(results(outcome, seeds=1, data=[*data[:8], data[8] | {"shift": "gap"}], methods=labels)),
    )


def test_ranks_follow_each_lead_metric_and_their_tests_are_scipys(nine):
    scores, labels, findings = nine
    ranks = findings.ranks.set_index("method").loc[labels]
    assert ranks["rank"].tolist() == pytest.approx(stats.rankdata(scores, axis=1).mean(axis=0))
    assert ranks["friedman_p"].iloc[0] == pytest.approx(stats.friedmanchisquare(*scores.T).pvalue)
    pairs = findings.rank_comparisons
    expected = [
        stats.wilcoxon(*(scores[:, labels.index(name)] for name in pair)).pvalue
        for pair in pairs[["better", "worse"]].to_numpy()
    ]
    assert pairs["p"].tolist() == pytest.approx(expected)
    assert pairs["p_holm"].min() == pytest.approx(6 * min(expected)) and pairs["detected"].sum() == 4


def test_the_diagram_joins_those_that_cannot_be_told_apart(nine):
    *_, findings = nine
    (plot,) = rank_plots(findings)
    bars = [line.get_xdata() for line in plot.figure.axes[0].lines if line.get_color() == "black"]
    joined = [{row.method for row in findings.ranks.itertuples() if low <= row.rank <= high} for low, high in bars]
    assert joined == [{"dropout", "ensemble"}, {"bayesian", "evidential"}]
