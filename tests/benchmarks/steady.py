"""The time of a training step on one core or one GPU, side by side with JAX, compiled vmap, vmap and a plain loop."""

import argparse
import math
import os
import random
from itertools import batched, product
from statistics import geometric_mean

from tests.benchmarks.cases import FIXED_SHAPES, METHODS, TABULAR_SHAPE, Case, Shape, draw_shape
from tests.benchmarks.sides import PRECISION, SIDES, Side, SideFailed, set_environment

PEERS = ["jax", "compiled", "vmap", "plain"]
UNLEARNT = 0.5 * math.log(2 * math.pi * math.e)  # the NLL of a Gaussian that ignores the features
WIDE = 128  # units, from which bfloat16 is expected to pay


def measure(cases, names, *, at_once=1, rounds=3, limit=600):
    """Yields each case, its sides' best timings, the seconds that each took to prepare, and why any side has none.

    `at_once` sides compile at a time. None does while another is timed.
    """
    teams = [[Side(name) for name in names] for _ in range(max(1, at_once // len(names)))]
    try:
        for wave in batched(cases, len(teams)):
            able = [[side for side in team if side.can_train(case)] for team, case in zip(teams, wave, strict=False)]
            jobs = [(side, case) for team, case in zip(able, wave, strict=True) for side in team]
            prepared, failures = {}, {}
            for together in batched(jobs, at_once):
                for side, case in together:
                    side.prepare(case)
                for side, _ in together:
                    try:
                        prepared[side] = side.wait_until_prepared(limit)
                    except SideFailed as failure:
                        failures[side] = str(failure)
            for team, case in zip(able, wave, strict=True):
                timings = {side: [] for side in team}
                for _, side in product(range(rounds), team):  # in turns, so that no busy spell falls on one side
                    try:
                        timings[side] += [] if side in failures else [side.time(limit)]
                    except SideFailed as failure:
                        failures[side] = str(failure)
                best = {side.name: min(timings[side]) for side in team if side not in failures}
                waits = {side.name: prepared[side] for side in team if side in prepared}
                yield case, best, waits, {side.name: failures[side] for side in team if side in failures}
    finally:
        for side in (side for team in teams for side in team):
            side.end()


def print_row(case, timings, waits, failures):
    print(f"{case.shape} {case.method}, {case.runs:,} runs")
    for name, (seconds, nll, label) in timings.items():
        step = 1e6 * seconds / (case.runs * case.members * case.steps)
        ratio = f"{seconds / timings['uqjobs'].seconds:7.2f}×" if "uqjobs" in timings else ""
        score = " " * 9 if nll is None else f"NLL {nll:5.2f}" + ("" if nll < UNLEARNT else " DID NOT LEARN")
        print(f"  {name:<10}{step:9.4g} µs{ratio} {score} {waits[name]:4.0f} s  {label}")
    for name, reason in failures.items():
        print(f"  {name:<10} FAILED: {reason}")
    print(end="", flush=True)


def print_ratios(title, ratios):
    """`ratios` maps what was compared to how many times as fast uqjobs was."""
    if ratios:
        worst = min(ratios, key=ratios.get)
        mean = geometric_mean(ratios.values())
        print(f"  {title:<44}{mean:7.2f}× over {len(ratios)}; least {ratios[worst]:.2f}× ({worst})")


def print_summary(rows, drawn):
    def ratios(peers, side="uqjobs", where=lambda case: True):
        return {
            f"{case.shape} {case.method}": min(timings[peer].seconds for peer in present) / timings[side].seconds
            for case, timings in rows
            if case.runs == runs and where(case) and side in timings and (present := timings.keys() & peers)
        }

    for runs in sorted({case.runs for case, _ in rows}):
        print(f"With {runs:,} runs, uqjobs's speed as a geometric mean:")
        for peer in PEERS:
            print_ratios(f"against {peer}", ratios([peer]))
            print_ratios(f"against {peer}, drawn shapes", ratios([peer], where=lambda case: case.shape in drawn))
        print_ratios("against jax, the tabular network", ratios(["jax"], where=lambda case: case.shape.tabular))
        print_ratios("against the fastest peer", ratios(PEERS))
        print_ratios("its products alone against jax", ratios(["jax"], "products"))
        wide = ratios(["jax"], "bfloat16", lambda case: max(case.shape.layers[1:]) >= WIDE)
        print_ratios(f"in bfloat16 against jax, {WIDE} units and more", wide)


def add_case_options(parser, shapes, draws, runs):
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--shapes", nargs="*", type=Shape.parse, default=shapes, metavar="8-50-1:32x26")
    parser.add_argument("--random", type=int, default=draws, help="how many more shapes to draw")
    parser.add_argument("--seed", type=int, default=random.randrange(10_000), help="of the drawn shapes")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--runs", nargs="+", type=int, default=runs, help="the sizes of sweep")


def drawn_shapes(given):
    rng = random.Random(given.seed)
    if given.random:
        print(f"Shapes are drawn with --seed {given.seed}.")
    return [draw_shape(rng) for _ in range(given.random)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_options(parser, [*FIXED_SHAPES, TABULAR_SHAPE], 10, [1000])
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=["uqjobs", "products", *PEERS])
    parser.add_argument("--rounds", type=int, default=3, help="each side's best counts")
    parser.add_argument("--at-once", type=int, help="sides that compile at a time [1, or with a GPU one for each core]")
    parser.add_argument("--limit", type=float, default=600, help="seconds for a side to compile, or for one timing")
    given = parser.parse_args()
    at_once = given.at_once or (len(os.sched_getaffinity(0)) if given.device == "cuda" else 1)
    set_environment(given.device)
    drawn, rows = drawn_shapes(given), []
    cases = [Case.short(*each, given.device) for each in product([*given.shapes, *drawn], given.methods, given.runs)]
    print(PRECISION, "Each side's line has one step of one network, that over uqjobs's time, the validation NLL")
    print(
        f"({UNLEARNT:.2f} ignores the features), the time to compile and warm up, and its fastest tuning.", flush=True
    )
    for case, timings, *rest in measure(cases, given.sides, at_once=at_once, rounds=given.rounds, limit=given.limit):
        print_row(case, timings, *rest)
        rows.append((case, timings))
    print_summary(rows, drawn)


if __name__ == "__main__":
    main()
