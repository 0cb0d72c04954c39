"""A bound for the step benchmark: only a step's matrix products, each by the faster of numpy and torch.

No side that leaves them to these libraries can take less. Narrow products count as free, since loops can beat both.
"""

from functools import partial
from timeit import timeit

import torch

from tests.benchmarks.cases import Trainer
from uqjobs.stacking.products import product_calls

FEW_WEIGHTS, STACKED = 20_000, 8  # small networks are stacked, or the calls would take longer than the products
TRIALS = 10


def trainers(case):
    width, calls = STACKED if case.shape.weights < FEW_WEIGHTS else 1, []
    for number, inputs, outputs in case.wide_layers:
        x, slope = (torch.rand(width, case.shape.batch, size) for size in (inputs, outputs))
        weights = torch.rand(width, outputs, inputs)
        for left, right in [(x, weights.mT), (slope.mT, x), *[(slope, weights)] * (number > 0)]:
            calls += fastest_calls(left, right)
    yield Trainer(f"{width} wide", width / case.members, partial(call_each, calls * case.steps))


def fastest_calls(left, right):
    """The result may be in either order."""
    routes = []
    for first, second in ((left, right), (right.mT, left.mT)):
        result = first @ second
        routes += product_calls(first, second, result), [partial(torch.bmm, first, second, out=result)]
    turns = [[timeit(partial(call_each, route), number=1) for route in routes] for _ in range(TRIALS)]
    return routes[torch.tensor(turns).amin(0).argmin()]


def call_each(calls):
    for call in calls:
        call()
