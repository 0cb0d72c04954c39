"""The verdict's first sentences: what they say in each situation, and that no table contradicts them."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.analysis.simulated import opening_of, plan, simulate, verdict_of, write_table
from tests.training.harness import SOAK
from uqjobs.analysis.tables import contents
from uqjobs.analysis.text.verdict import dataset_verdict, overall_verdict

pytestmark = [pytest.mark.filterwarnings("error::RuntimeWarning"), pytest.mark.xdist_group("opening")]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    return [write_table(folder / f"t{seed}.csv", rows=600 if seed == 0 else 100, seed=seed) for seed in range(7)]


@pytest.fixture(scope="module")
def plain(results, tables):
    return plan(results, 2, data=tables[0] | {"splits": 8, "test": 0.3})


@pytest.fixture(scope="module")
def shifted(results, tables):
    return plan(results, 2, data=tables[0] | {"splits": 8, "shift": "tail"})


def normal(**by_method):
    """For each method, its errors' size and its std. Either may be a function of the problem."""
    rng = np.random.default_rng(0)

    def errors(run, problem):
        size, std = (each(problem) if callable(each) else each for each in by_method[run.method])
        return size * rng.normal(size=len(problem.test.y)), std

    return errors


def when_shifted(factor):
    return lambda problem: np.where(problem.ood, factor, 1)


def test_a_sound_winner_is_recommended(plain):
    first, second = overall_verdict(simulate(plain, normal(m00=(9, 9), m01=(3, 3)))).opening
    assert re.fullmatch(
        r"Use m01: it has the lowest NLL \(2.5.\) over 8 splits and is detectably better than m00.", first
    )
    assert re.fullmatch(r"m01's 95% intervals cover 9[456]% of the test rows, and its CRPS is 97% below .*", second)


def test_a_winner_whose_intervals_fail_is_not_recommended(plain):
    opening = opening_of(simulate(plain, normal(m00=(9, 9), m01=(3, 2))))
    assert opening.startswith("m01 has the lowest NLL")
    assert re.search("But m01's 95% intervals cover only 8.% of the test rows, where those of m00 cover 9.%", opening)


def test_none_is_reliable_on_shifted_rows_is_an_answer(shifted):
    findings = simulate(shifted, normal(m00=(when_shifted(5), 1), m01=(when_shifted(20), 1)))
    first, second, _ = overall_verdict(findings).opening
    assert re.match(r"No method's 95% intervals hold on the shifted rows: .* only \d% to 3.% .*, against 9", first)
    assert second.startswith("m00 is the least bad: it has the lowest median NLL ood")


def test_nothing_pooled_decides_on_shifted_data(shifted):
    def mostly_unshifted(size):
        return (lambda problem: np.where(problem.ood, 2, size),) * 2

    findings = simulate(shifted, normal(m00=mostly_unshifted(1e4), m01=(3, 3)))
    (comparison,) = findings.by_dataset
    assert findings.summary["nll"].idxmin() == 1 and opening_of(findings).count("m00 has the lowest median NLL ood")
    assert comparison.best_and_tied(findings.metrics["nll"]) == []
    assert all(name.endswith(("_in", "_ood")) for name in findings.comparisons["metric"])


def test_methods_no_better_than_ignoring_the_features_are_said_to_be_so(plain):
    findings = simulate(plain, lambda run, problem: (problem.test.y, 100 + int(run.method[1:])))
    assert opening_of(findings).startswith("No method detectably beats a prediction that ignores the features")
    assert findings.summary["skill"].abs().max() < 0.01
    assert findings.summary["skill"].tolist() == pytest.approx(
        findings.summary.eval("1 - crps / baseline_crps").tolist()
    )


def test_wide_intervals_and_a_std_far_above_the_error_are_named_for_any_method(plain):
    verdict = verdict_of(simulate(plain, normal(m00=(1, 1), m01=(1, 5))))
    assert "cover too many of the test rows for m01 (100%)" in verdict
    assert re.search(r"std is far above the error on the test rows.* for m01 \([45].\d times", verdict)


def test_a_slice_that_fails_is_named_though_the_whole_holds(plain):
    def size(problem):
        return np.where(problem.test.x[:, 2] > 0.9, 2.2, 0.6)

    findings = simulate(plain, normal(m00=(size, 1), m01=(9, 9)))
    assert findings.summary["coverage_95"][0] > 0.92 and findings.summary["slice_coverage_95"][0] < 0.75
    assert re.search(
        r"But m00's 95% intervals cover only \d\d% of the test rows where c is 0.\d+ or more", opening_of(findings)
    )
    faults = contents.coverage_table(findings, findings.by_dataset[0]).columns[-1]
    assert [cell.text for cell in faults.cells] == ["low", "–"]


def test_the_worst_slice_of_a_calibrated_method_is_not_made_worse_by_choosing_it(results, tables):
    findings = simulate(
        plan(results, 40, data=tables[0] | {"splits": 1, "test": 0.8}),
        normal(**{f"m{at:02}": (1, 1) for at in range(40)}),
    )
    assert findings.summary["slice_coverage_95"].mean() == pytest.approx(0.95, abs=0.012)


def test_more_seeds_on_the_same_few_rows_are_no_more_evidence(results, tables):
    planned = plan(results, 1, seeds=50, data=tables[1] | {"splits": 1})
    opening = opening_of(simulate(planned, lambda run, problem: (np.where(np.arange(10) < 2, 3, 0.5), 1)))
    assert "cover 80% of the test rows (the shortfall may be chance)" in opening


def test_over_data_sets_a_winner_needs_enough_independent_ones(results, tables):
    errors = normal(m00=(1, 1), m01=(4, 4))
    data = [table | {"splits": 2, "test": 0.3} for table in tables[1:]]
    assert opening_of(simulate(plan(results, 2, data=data), errors)).startswith("Use m00: it has the best mean rank")
    variants = [data[0] | {"name": "fewer features", "ignore": ["a"]}, data[0] | {"name": "larger test", "test": 0.5}]
    findings = simulate(plan(results, 2, data=data[:5] + variants), errors)
    assert findings.ranks[["datasets", "independent"]].iloc[0].tolist() == [7, 5]
    assert "no clear winner" in opening_of(findings) and "at least 6 independent" in opening_of(findings)


@pytest.fixture(scope="module")
def plans(results, tables):
    cubic = {"kind": "cubic", "n_train": 40, "n_test": 30}
    return [
        plan(results, 15, data=tables[1] | {"splits": 7, "test": 0.3}),
        plan(results, 3, seeds=2, data=tables[1] | {"splits": 6, "test": 0.3}),
        plan(results, 4, data=tables[1] | {"splits": 10, "shift": "gap"}),
        plan(results, 3, seeds=6, data=tables[1] | {"splits": 1, "test": 0.3}),
        plan(results, 3, seeds=9, data=cubic),
        plan(results, 2, data=[table | {"splits": 2, "test": 0.3} for table in tables[1:]]),
        plan(results, 3, data=[*(table | {"splits": 2} for table in tables), cubic]),
    ]


def generated(planned, rng, lost, unequal, spread, tied):
    """Methods of all qualities, some erratic and some identical, on splits that differ far more than they do."""
    runs, names = planned.runs, planned.methods
    twin = dict(zip(names, np.where(rng.random(len(names)) < 0.1, 0, range(len(names))), strict=True))
    size, narrowing = np.exp(spread * rng.normal(size=len(names))), rng.choice([1, 1, 1, 0.4, 4], len(names))
    erratic, hardness, seed = (
        rng.choice([0, 0, 0.1, 1], len(names)),
        rng.lognormal(0, rng.choice([0.1, 1]), 20),
        rng.integers(2**31),
    )
    failing, datasets = rng.choice([1, 5, 30]), list(runs["dataset"].unique())

    def errors(run, problem):
        method = twin[run.method]
        own = np.random.default_rng([seed, method, run.split, run.seed, datasets.index(run.dataset)])
        scale = size[method] * hardness[run.split + run.seed] * np.exp(erratic[method] * own.normal())
        shift = 1 if problem.ood is None else np.where(problem.ood, failing, 1)
        return scale * shift * own.normal(size=len(problem.test.y)), scale * narrowing[method]

    status = rng.choice(["ok", "diverged", "failed"], len(runs), p=[1 - lost, lost / 2, lost / 2]).astype(object)
    last = runs["method"].map({name: rng.integers(10) if rng.random() < unequal else 99 for name in names})
    status[runs["split"] + runs["seed"] >= last] = "missing"
    return simulate(planned, errors, status, tied_share=0.5 * tied)


def named(pattern, text, others):
    """The methods that a clause lists. One that says "3 more" is checked as far as it names them."""
    if not (clause := re.search(pattern + r" (.*?)(, but| and (cannot|is)|[;(]|\.( |$))", text)):
        return set()
    return (
        set(others) if re.match("every other|any other|the others", clause[1]) else set(re.findall(r"m\d\d", clause[1]))
    )


def check_winner(opening, table, scores, pairs):
    """`scores` is the table's column for the lead metric."""
    rows = {row.text: cell for row, cell in zip(table.columns[0].cells, scores.cells, strict=True)}
    rows = {name: cell for name, cell in rows.items() if name != "across methods" and not np.isnan(cell.values[""])}
    best, *others = rows
    (sentence,) = [each for each in opening if re.search("lowest|comes first|best mean rank|only method", each)]
    assert re.search(r"m\d\d", sentence)[0] == best
    if re.search("lowest|best mean rank", sentence):
        assert rows[best].values[""] == min(cell.values[""] for cell in rows.values())
        assert float(re.search(r"\((.*?)[;)]", sentence)[1].replace("−", "-")) == pytest.approx(
            rows[best].values[""], rel=0.006
        )

    detected = {(pair.better, pair.worse) for pair in pairs.itertuples() if pair.detected}
    bold = {name for name, cell in rows.items() if cell.bold}
    for other in named("detectably better than", sentence, others) | named("narrowly ahead of", sentence, others):
        assert (best, other) in detected and other not in bold
    for other in named("cannot be told from", sentence, others):
        assert not {(best, other), (other, best)} & detected
    assert named("detectably worse than", sentence, others) == {other for other in others if (other, best) in detected}
    if re.search("Use |least bad", sentence):
        assert bold <= {best} and all((best, other) in detected for other in others)
    if len(bold) > 1:
        assert "no clear winner" in sentence or "variants" in sentence


def check_bold(table):
    for column in table.columns:
        cells = [
            cell
            for name, cell in zip(table.columns[0].cells, column.cells, strict=True)
            if name.text != "across methods"
        ]
        if any(cell.bold for cell in cells):
            sign = -1 if re.match("skill|auroc", column.metric) else 1
            bold, plain = (
                [sign * cell.values[""] for cell in cells if cell.bold == wanted] for wanted in (True, False)
            )
            assert not any(value < max(bold) for value in plain), column.title


def check_coverage(opening, table):
    text, columns = " ".join(opening), {column.metric: column for column in table.columns}
    shares = {
        name: {row.text: cell.values[""] for row, cell in zip(table.columns[0].cells, column.cells, strict=True)}
        for name, column in columns.items()
        if name.startswith("coverage")
    }
    if none := re.search("No method's 95% intervals hold(:| on the shifted| outside| on the unshifted| inside)", text):
        region = "" if none[1] == ":" else "_ood" if none[1] in (" on the shifted", " outside") else "_in"
        assert not any(share >= 0.92 for name, share in shares[f"coverage_95{region}"].items() if name[0] == "m")
    if use := re.search(r"Use (m\d\d)", text):
        assert not any(by_method[use[1]] < 0.92 for by_method in shares.values())
    if said := re.search(r"(m\d\d)'s 95% intervals cover (?:only )?([\d.]+)% of the (?![\w ]*where)", text):
        assert any(abs(100 * by_method[said[1]] - float(said[2])) <= 0.5 for by_method in shares.values())


GENERATED = {
    "which": st.integers(0, 6),
    "seed": st.integers(0, 2**31),
    "lost": st.sampled_from([0, 0.1, 0.5]),
    "unequal": st.sampled_from([0, 0.4]),
    "spread": st.sampled_from([1.5, 0.3, 0]),
    "tied": st.booleans(),
}


@pytest.mark.parametrize("examples", [25, pytest.param(100, marks=pytest.mark.slow), pytest.param(700, marks=SOAK)])
def test_no_table_contradicts_the_opening(plans, examples):
    @settings(derandomize=True, deadline=None, max_examples=examples)
    @given(**GENERATED)
    def check(**case):
        check_report(plans, **case)

    check()


def check_report(plans, which, seed, lost, unequal, spread, tied):
    findings = generated(plans[which], np.random.default_rng(seed), lost, unequal, spread, tied)
    overall = overall_verdict(findings).opening
    assert 2 <= len(overall) <= 3 and not re.search(r"\bnan\b|None|,,| ,|  ", verdict_of(findings))
    for comparison in findings.by_dataset:
        opening, table = dataset_verdict(findings, comparison).opening or overall, contents.main_table(comparison)
        assert 2 <= len(opening) <= 3
        if lead := [column for column in table.columns if column.metric == comparison.lead.name]:
            assert lead[0].metric.startswith("crps" if tied else "nll")
            pairs = findings.comparisons.query("dataset == @comparison.dataset and metric == @comparison.lead.name")
            check_winner(opening, table, lead[0], pairs)
            check_bold(table)
            check_coverage(opening, table)
            _, *_, shares, faults, _, _, _ = contents.coverage_table(findings, comparison).columns
            for share, fault in zip(shares.cells, faults.cells, strict=True):
                assert fault.text == "–" or not share.values["low"] <= 0.95 <= share.values["high"]
            if "intervals hold" in opening[0]:
                assert [cell.text for cell in faults.cells].count("low") >= len(
                    comparison.standing(comparison.lead).names
                )
    if ranks := contents.rank_table(findings):
        check_winner(overall, ranks, ranks.columns[1], findings.rank_comparisons)
        check_bold(ranks)
        tops = [each.results[0].name for each in findings.overall.ranked]
        assert all(row.firsts >= tops.count(row.method) for row in findings.ranks.itertuples())
