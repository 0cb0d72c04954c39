"""The benchmark is fair only if every side does the same work."""

import numpy as np
import pytest
import torch

from tests.benchmarks import cases, ours, torch_peers
from tests.benchmarks.cases import METHODS, Case, Shape
from tests.benchmarks.steady import UNLEARNT, measure
from tests.training.harness import prepare
from uqjobs.training import loop

SHAPE = Shape.parse("3-16-1:128x8")


def test_the_peers_have_our_defaults(tmp_path):
    sweep = Case(SHAPE, "dropout", 1, 10).sweep(cases.write_table(SHAPE, tmp_path / "table.csv"))
    _, groups = prepare(sweep | {"methods": METHODS, "train": {}}, tmp_path)
    settings = [group.runs[0].setting for group in groups]
    theirs = {"members": cases.MEMBERS, "p": cases.RATE, "passes": cases.PASSES, "beta": cases.BETA, "lam": cases.LAM}
    theirs |= {"min_std": cases.MIN_STD, "posterior_std": cases.POSTERIOR_STD, "prior_std": 1, "head": "gaussian"}
    found = {(name, value) for setting in settings for name, value in setting.method if name in theirs}
    assert found == set(theirs.items())
    train = settings[0].train
    assert (train.epochs, train.epochs / train.evaluations) == (cases.EPOCHS, cases.EPOCHS_PER_EVALUATION)
    assert (train.optimizer, train.schedule, train.keep) == ("adam", "cosine", "best")
    assert (loop.EVALUATION_PASSES, loop.MIN_CURVE_ROWS) == (cases.EVALUATION_PASSES, cases.CURVE_ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("peer", ["plain", "stacked", "compiled", "jax"])
def test_a_peer_learns_as_well_as_we_do(peer, method):
    torch.manual_seed(0)
    case = Case(SHAPE, method, 4, 60)
    make = pytest.importorskip("tests.benchmarks.jax_peer").trainers if peer == "jax" else getattr(torch_peers, peer)
    (expected,) = (trainer.train() for trainer in ours.uncompiled(case))
    assert expected < UNLEARNT - 1
    for trainer in make(case):  # uqjobs draws other validation rows, and these 113 score within about 0.1
        assert trainer.train() == pytest.approx(expected, abs=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("tuning", ["--block 2", "--block 2 --flat --unroll 2", "--block 1 --apart"])
def test_jax_trains_alike_with_any_tuning_and_shuffles_on_either_side(tuning):
    peer = pytest.importorskip("tests.benchmarks.jax_peer")
    rows = cases.split(cases.make_table(SHAPE), SHAPE)[:2]

    def first_score(device, tuning):
        block = peer.tuned(
            Case(SHAPE, "ensemble", 2, 10, device), *rows, peer.tuning_parser().parse_args(tuning.split())
        )
        return float(block.train(block.keys(0))[0][0])

    assert first_score("cuda", tuning) == pytest.approx(first_score("cpu", "--block 2"), abs=1e-3)


@pytest.mark.slow
def test_jax_draws_what_it_should():
    peer = pytest.importorskip("tests.benchmarks.jax_peer")
    keys = peer.mix(np.arange(1, 2001, dtype=np.uint32))
    orders = peer.shuffles(np, keys, 100)
    assert (np.sort(orders) == np.arange(100)).all()
    assert abs(orders.mean(0) - 49.5).max() < 3
    assert float(peer.keeps(keys[0, ...], (1000, 100)).mean()) == pytest.approx(1 - cases.RATE, abs=0.002)
    assert float(peer.symmetric_uniform(keys[1, ...], (100_000,)).var()) == pytest.approx(1 / 3, abs=0.005)


@pytest.mark.slow
def test_a_side_that_fails_leaves_the_others_and_the_next_case():
    broken, sound = Case(SHAPE, "unknown", 2, 10), Case(SHAPE, "dropout", 2, 10)
    first, second = measure([broken, sound], ["vmap"], rounds=1)
    assert "KeyError" in first[3]["vmap"]
    assert second[1]["vmap"].nll < UNLEARNT


@pytest.mark.cuda
@pytest.mark.parametrize("method", METHODS[:4])  # evidential's gradient has an outer product, which needs compiling
def test_the_compiled_peer_can_be_captured(method, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)  # the pretend GPU cannot follow Dynamo
    assert torch_peers.CompiledLoop(Case(Shape.parse("2-8-1:32x4"), method, 2, 20, "cuda"), 2).train() < UNLEARNT
