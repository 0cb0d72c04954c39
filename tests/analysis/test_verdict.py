import pytest

from uqjobs.analysis import analyse
from uqjobs.analysis.text.methods_section import methods_paragraphs
from uqjobs.analysis.text.verdict import dataset_verdict, overall_verdict

TWO = {"dropout": {}, "ensemble": {}}


def verdict_on(folder):
    findings = analyse(folder)
    verdicts = (overall_verdict(findings), dataset_verdict(findings, findings.by_dataset[0]))
    return " ".join(sentence for verdict in verdicts for sentences in verdict for sentence in sentences)


@pytest.mark.parametrize(("gap", "words"), [(0.01, "cannot be told from ensemble"), (1, "better than ensemble")])
def test_a_difference_is_claimed_only_when_it_is_detected(results, table, gap, words):
    def outcome(run, noise):
        return 3 + (gap + 0.1 * (-1) ** run.split) * (run.setting.label == "ensemble")

    verdict = verdict_on(results(outcome, seeds=1, data=table | {"splits": 6}, methods=TWO))
    assert "dropout has the lowest NLL, 3.00" in verdict and words in verdict
    assert ("detectably better" in verdict) == (gap == 1)


def test_seeds_on_one_split_are_said_not_to_cover_the_split(results, table):
    warning = "not the choice of training and test rows"
    assert warning in verdict_on(results(seeds=3, data=table | {"splits": 1}, methods=TWO))
    assert warning not in verdict_on(results(seeds=3, methods=TWO))


@pytest.mark.parametrize(("seeds", "rounding"), [(3, 1e-15), (8, 0)])
def test_seeds_that_repeat_one_fit_give_no_interval_and_no_test(results, table, seeds, rounding):
    def outcome(run, noise):
        return {"linear": 3, "gp": 3.001}[run.setting.label] + rounding * run.seed

    folder = results(outcome, seeds=seeds, data=table | {"splits": 1}, methods=["linear", "gp"])
    findings, verdict = analyse(folder), verdict_on(folder)
    assert findings.summary["nll"].tolist() == pytest.approx([3, 3.001])
    assert findings.summary[["nll_se", "nll_low", "nll_high"]].isna().all(axis=None)
    assert findings.comparisons[["low", "high", "p"]].isna().all(axis=None)
    assert "linear has the lowest NLL, 3.00, but no difference could be tested" in verdict
    assert "the same score for linear and gp" in verdict and "detectably" not in verdict


@pytest.mark.parametrize(("gap", "words"), [(0.01, "cannot be told from"), (1, "than ensemble on this one split")])
def test_a_fixed_score_is_tested_against_the_spread_of_one_that_varies(results, table, gap, words):
    def outcome(run, noise):
        return 3 + (gap + 0.1 * (-1) ** run.seed) * (run.setting.label == "ensemble")

    folder = results(outcome, seeds=8, data=table | {"splits": 1}, methods=["linear", "ensemble"])
    assert analyse(folder).summary["nll_low"].isna().tolist() == [True, False]
    assert words in verdict_on(folder)


@pytest.mark.parametrize(("best", "edge"), [(0, None), (0.01, None), (0.1, "the largest p (0.1) for dropout (5/5")])
def test_choices_at_an_edge_are_named_unless_it_is_zero(results, table, best, edge):
    methods = {"dropout": {"p": {"grid": [0, 0.01, 0.1]}}}
    verdict = verdict_on(results(lambda run, _: abs(run.setting.method.p - best), seeds=1, data=table, methods=methods))
    assert edge in verdict if edge else "edge" not in verdict


def test_lost_runs_and_wild_replicates_are_pointed_out(results):
    def outcome(run, noise):
        return {("dropout", 0): "diverged", ("dropout", 1): "missing", ("ensemble", 2): 1e6}.get(
            (run.setting.label, run.seed), 3 + 0.1 * noise
        )

    verdict = verdict_on(results(outcome, seeds=8, methods=TWO))
    for words in ("14 of 16 runs scored", "not finished", "flatters dropout (1 of 8)", "dominate ensemble's NLL in"):
        assert words in verdict


@pytest.mark.parametrize("seeds", [6, 7])
def test_too_few_seeds_for_the_rank_test_are_said_to_be_so(results, seeds):
    def outcome(run, noise):
        return {"nll": 3, "nll_ood": 100 * len(run.setting.label) + noise}

    verdict = verdict_on(results(outcome, seeds=seeds, methods=TWO | {"evidential": {}}))
    assert ("fewer than 7 seeds" in verdict) == (seeds == 6)
    assert ("better than ensemble and evidential" in verdict) == (seeds == 7)


def test_the_methods_paragraphs_state_the_real_settings(results, table):
    folder = results(
        seeds=2,
        data=table | {"splits": 3, "test": 0.2},
        model={"hidden": [7, 5]},
        train={"epochs": 13, "lr": {"grid": [0.003, 0.03]}, "clip_norm": 2},
        methods={
            "dropout": {"p": 0.2},
            "ensemble": {"calibrate": "rescale"},
            "long": {"method": "evidential", "lam": 0.01, "train": {"epochs": 90, "clip_norm": None}},
        },
    )
    text = " ".join(methods_paragraphs(analyse(folder, select="val_rmse")))
    for words in (
        "3 random splits into 72 training, 8 validation and 20 test rows, with 2 seeds each",
        "For ensemble, 12 of the training rows were set aside for calibration",
        "hidden widths [7, 5]",
        "13 epochs",
        "learning rate {0.003 or 0.03}",
        "clipped at 2",
        "p = 0.2",
        "long is deep evidential regression (lam = 0.01), with 90 epochs and no clip_norm",
        "by validation RMSE",
        "other rows of 0.250",
    ):
        assert words in text
    assert "refit" not in text and "heavy-tailed" not in text
