"""How often whole verdicts err. `UQJOBS_SOAK=1 pytest -s` prints the figures that docs/verdict.md gives."""

import re
from collections import defaultdict

import numpy as np
import pytest

from tests.analysis.simulated import opening_of, plan, simulate, verdict_of, write_table
from tests.training.harness import SOAK

REPORTS = 500
ALARM = re.compile("cover only|cover too|fail on a slice|more than they need|far above|intervals hold|too few rows")
GROUPS = 40

# The sweep, the number of methods, and how many of them are equally good. The rest are worse, and so is their std.
SCENARIOS = {
    "2 methods, 20 splits": ({"splits": 20}, 1, 2, 2),
    "2 methods, 3 splits": ({"splits": 3}, 1, 2, 2),
    "5 methods, 5 splits, 3 seeds": ({"splits": 5}, 3, 5, 5),
    "2 equal and 3 worse methods, 10 splits": ({"splits": 10}, 1, 5, 2),
    "15 methods, 10 splits, a fifth of the runs lost": ({"splits": 10}, 1, 15, 15),
    "3 methods, 1 split, 10 seeds": ({"splits": 1}, 10, 3, 3),
    "2 methods, 10 splits by gap": ({"splits": 10, "shift": "gap"}, 1, 2, 2),
    "2 methods, 10 splits by group": ({"splits": 10, "shift": "group", "by": "site"}, 1, 2, 2),
    "2 methods, 10 draws": ({"kind": "cubic", "n_train": 40, "n_test": 60}, 10, 2, 2),
    "2 methods, 9 data sets": ({"splits": 2}, 1, 2, 2),
    "2 equal and 1 worse method, 12 data sets": ({"splits": 2}, 1, 3, 2),
}
QUICKEST = ("2 methods, 20 splits", "2 methods, 10 draws")


def calibrated(rng, equal, by_group=False, on_one_split=False, narrowing=1.0):
    """Errors that are standard normal, but nearly the same whenever a row is tested again, and alike in a group.

    Each method has errors of its own on each row, so on any one table some method looks best in all the splits.
    """
    draws = defaultdict(lambda: rng.normal(size=200))

    def errors(run, problem):
        rows, table = problem.test.rows, (run.dataset, run.seed * (problem.truth is not None))
        own = draws[table, run.Index if on_one_split else run.method]
        shared = draws[table][rows % GROUPS if by_group else rows]
        error = 0.5**0.5 * shared + 0.45**0.5 * own[rows] + 0.05**0.5 * rng.normal(size=len(rows))
        scale = 1 if int(run.method[1:]) < equal else 4
        return scale * error, scale * narrowing

    return errors


def claims_falsely(opening, equal):
    """Whether it says that one of the equal methods is beaten, or that they all have no skill."""
    beaten = re.search("detectably better than (.*?)(, but|\\. |;|$)", opening)
    named = beaten and (any(int(index) < equal for index in re.findall(r"m(\d\d)", beaten[1])) or "every" in beaten[1])
    return bool(named or re.search("Use |least bad|detectably beats", opening))


def rates(results, folder, name, reports, **options):
    data, seeds, methods, equal = SCENARIOS[name]
    tables = int(found[1]) if (found := re.search(r"(\d+) data sets", name)) else 1
    entries = [write_table(folder / f"{at}.csv", groups=GROUPS, seed=at) | data for at in range(tables)]
    planned = plan(results, methods, seeds=seeds, data=data if "kind" in data else entries)
    rng, claims, alarms = np.random.default_rng(0), [], []
    for _ in range(reports):
        status = rng.choice(["ok", "diverged", "missing"], len(planned.runs), p=[0.8, 0.1, 0.1])
        errors = calibrated(rng, equal, "group" in name, "1 split" in name, **options)
        findings = simulate(planned, errors, status if "lost" in name else None)
        opening = opening_of(findings)
        claims.append(claims_falsely(opening, equal) or bool(ALARM.search(opening)))
        alarms.append(bool(ALARM.search(verdict_of(findings))))
    return np.mean(claims), np.mean(alarms)


@pytest.mark.slow
@pytest.mark.parametrize("name", [pytest.param(name, marks=() if name in QUICKEST else SOAK) for name in SCENARIOS])
def test_openings_and_alarms_are_rarely_false(results, tmp_path, name):
    claims, alarms = rates(results, tmp_path, name, REPORTS)
    print(f"\n{name}: false openings {claims:.1%}, reports with a false alarm {alarms:.1%}")
    assert claims <= 0.05 and alarms <= 0.05


@SOAK
@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("2 methods, 20 splits", 0.95), ("5 methods, 5 splits, 3 seeds", 0.8)])
def test_intervals_that_cover_80_percent_are_found(results, tmp_path, name, least):
    _, alarms = rates(results, tmp_path, name, REPORTS // 5, narrowing=1.2816 / 1.96)
    print(f"\n{name}: 80% coverage found in {alarms:.1%}")
    assert alarms >= least


def test_a_few_reports_on_calibrated_equals_are_nearly_all_quiet(results, tmp_path):
    assert max(rates(results, tmp_path, "2 methods, 20 splits", 40)) <= 0.05


def test_the_simulation_sees_a_claim_where_one_is_made(results, tmp_path):
    planned = plan(results, 2, data=write_table(tmp_path / "table.csv") | {"splits": 10})
    opening = opening_of(simulate(planned, calibrated(np.random.default_rng(0), equal=1)))
    assert opening.startswith("Use m00:") and claims_falsely(opening, equal=2)
