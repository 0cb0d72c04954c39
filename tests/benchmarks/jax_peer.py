"""The fastest thing that a researcher would write without uqjobs: JAX, vmap over networks, scan over steps, optax.

It does the work that uqjobs does: a shuffle for each network and epoch, the same optimiser, schedule and losses,
evaluations with several passes, and a copy of the best weights. As a script it also reads a table, predicts its test
rows and writes each run's scores.
"""

import argparse
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.nn import logsumexp

from tests.benchmarks import cases
from tests.benchmarks.cases import EPOCHS_PER_EVALUATION, Case, Shape, Trainer
from tests.benchmarks.jax_networks import HEADS, initial_weights, loss, network, optimiser
from tests.benchmarks.jax_noise import EVALUATE, SHUFFLE, U32, fold, mix, shuffles

jax.config.update("jax_default_matmul_precision", "highest")  # or a GPU would round the operands to TF32

COPIED_CHEAPLY = 20_000  # weights; up to there, joining them for the update always paid


class Block:
    """Trains `runs` runs at once. With `apart`, an ensemble's members take their steps one after another."""

    def __init__(self, case, train, evaluated, runs, *, apart=False, flat=False, unroll=1):
        self.case, self.runs, self.unroll = case, runs, unroll
        self.parts = case.members if apart else 1
        self.rows, self.evaluated = jax.device_put((train, evaluated))
        self.optimiser = optimiser(case, flat)
        self.shuffles_on_host = case.device == "cpu" and case.shape.steps_per_epoch > 1  # XLA sorts slowly there
        self.start = jax.jit(self._start)
        self.advance = jax.jit(self._advance, donate_argnums=0)
        self.evaluate = jax.jit(self._evaluate, donate_argnums=0)
        self.score = jax.jit(self._score)

    def keys(self, first_run):
        networks = np.arange(first_run * self.case.members, (first_run + self.runs) * self.case.members, dtype=U32)
        return mix(networks + U32(1))

    def train(self, keys):
        """Each run's best validation NLL, the weights that gave it, and the learning curves."""
        keys_of_parts, curves = np.split(keys, self.parts), []
        states, best = self.start(keys)
        for first in range(0, self.case.epochs, EPOCHS_PER_EVALUATION):
            epochs = np.arange(first, first + EPOCHS_PER_EVALUATION, dtype=U32)
            for part, own in enumerate(keys_of_parts):
                orders = self._orders(np, own, epochs[:, None]) if self.shuffles_on_host else None
                states[part] = self.advance(states[part], own, epochs, orders, self.rows)
            best, scores = self.evaluate(
                best, [average or weights for weights, _, average in states], keys, self.evaluated
            )
            curves.append(scores)
        return *best, curves

    def _start(self, keys):
        initial = jax.vmap(partial(initial_weights, self.case))
        parts = map(initial, jnp.split(keys, self.parts))
        states = [(part, self.optimiser.init(part), part if self.case.ema_decay else None) for part in parts]
        return states, (jnp.full(self.runs, jnp.inf, jnp.float32), initial(keys))

    def _orders(self, xp, keys, epoch):
        """`(..., steps, networks, batch)`."""
        order = shuffles(xp, fold(keys, SHUFFLE + epoch), self.case.shape.rows)
        return order.reshape(*order.shape[:-1], -1, self.case.shape.batch).swapaxes(-2, -3)

    def _advance(self, state, keys, epochs, orders, rows):
        per_epoch = self.case.shape.steps_per_epoch

        def step(state, given):
            (weights, moments, average), (number, positions) = state, given
            batch = rows if positions is None else [part.at[positions].get(mode="promise_in_bounds") for part in rows]
            axis = None if positions is None else 0
            gradient = jax.vmap(jax.grad(partial(loss, self.case)), (0, 0, axis, axis))
            updates, moments = self.optimiser.update(gradient(weights, fold(keys, number), *batch), moments, weights)
            weights = optax.apply_updates(weights, updates)
            if average:
                average = optax.incremental_update(weights, average, jnp.where(number, 1 - self.case.ema_decay, 1))
            return (weights, moments, average), None

        def epoch(state, given):
            number, order = given
            order = self._orders(jnp, keys, number) if order is None else order
            numbers = number * per_epoch + lax.iota(U32, per_epoch)
            return lax.scan(step, state, (numbers, order), unroll=self.unroll)

        if per_epoch == 1:
            return lax.scan(step, state, (epochs, None), unroll=self.unroll)[0]
        return lax.scan(epoch, state, (epochs, orders))[0]

    def _predict(self, weights, keys, rows, passes):
        """Each run's mean and NLL at each row."""

        def one_pass(weights, key):
            return HEADS[self.case.head](network(self.case, weights, key, rows[0]), rows[1])[:2]

        results = lax.map(
            lambda number: jax.vmap(one_pass)(weights, fold(keys, number)), EVALUATE + lax.iota(U32, passes)
        )
        means, nlls = (result.reshape(passes, self.runs, self.case.members, -1) for result in results)
        return means.mean((0, 2)), math.log(passes * self.case.members) - logsumexp(-nlls, (0, 2))

    def _evaluate(self, best, parts, keys, rows):
        weights, held_out = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts), self.case.shape.held_out
        _, nll = self._predict(weights, keys, rows, self.case.evaluation_passes)
        score = nll[:, :held_out].mean(1)
        better = jnp.repeat(score < best[0], self.case.members)
        kept = jax.tree.map(lambda new, old: jax.vmap(jnp.where)(better, new, old), weights, best[1])
        return (jnp.fmin(score, best[0]), kept), (score, nll[:, held_out:].mean(1))

    def _score(self, weights, keys, rows):
        mean, nll = self._predict(weights, keys, rows, cases.PASSES if self.case.method in cases.RANDOM_METHODS else 1)
        return nll.mean(1), jnp.sqrt(((mean - rows[1]) ** 2).mean(1))


def tunings(case):
    """What is worth trying, as the script's options."""
    sizes = case.block_sizes()
    if case.device == "cuda":  # few and large kernels matter most where a step is too small to fill the device
        return [f"--block {sizes[0]}", f"--block {sizes[0]} --flat --unroll 2"]
    blocks = [*(f"--block {runs}" for runs in sizes), *["--block 1 --apart"] * (case.members > 1)]
    return [*(f"{block} --flat" for block in blocks), *blocks * (case.shape.weights > COPIED_CHEAPLY)]


def tuning_parser():
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--block", type=int, required=True, help="runs that are trained at once")
    parser.add_argument("--apart", action="store_true", help="step the members of one run one after another")
    parser.add_argument("--flat", action="store_true", help="update all the weights as one vector")
    parser.add_argument("--unroll", type=int, default=1, help="steps in the body of the loop")
    return parser


def tuned(case, train, evaluated, options):
    return Block(case, train, evaluated, options.block, apart=options.apart, flat=options.flat, unroll=options.unroll)


def trainers(case):
    assert jax.default_backend() == {"cuda": "gpu", "cpu": "cpu"}[case.device]
    jax.clear_caches()
    train, evaluated, _ = cases.split(cases.make_table(case.shape), case.shape)
    for label in tunings(case):
        block = tuned(case, train, evaluated, tuning_parser().parse_args(label.split()))
        yield Trainer(label, block.runs, lambda block=block: float(np.mean(np.asarray(block.train(block.keys(0))[0]))))


def main():
    parser = argparse.ArgumentParser(description=__doc__, parents=[tuning_parser()])
    for name, kind in {
        "table": str,
        "out": str,
        "shape": Shape.parse,
        "method": str,
        "runs": int,
        "epochs": int,
    }.items():
        parser.add_argument(name, type=kind)
    given = parser.parse_args()
    case = Case(
        given.shape, given.method, given.runs, given.epochs, "cpu" if jax.default_backend() == "cpu" else "cuda"
    )
    train, evaluated, test = cases.split(np.loadtxt(given.table, delimiter=",", skiprows=1), case.shape)
    block, scores = tuned(case, train, evaluated, given), []
    for first in range(0, case.runs, block.runs):
        best, kept, _ = block.train(keys := block.keys(first))
        scores.append(np.column_stack([best, *block.score(kept, keys, test)]))
    np.savetxt(given.out, np.concatenate(scores)[: case.runs], delimiter=",", header="val_nll,nll,rmse", comments="")


if __name__ == "__main__":
    main()
