"""The benchmark is fair only if every side does the same work."""

from functools import partial

import numpy as np
import pytest
import torch

from tests.benchmarks import cases, ours, products_alone, torch_peers
from tests.benchmarks.cases import METHODS, Case, Shape
from tests.benchmarks.steady import UNLEARNT, measure
from tests.training.harness import SOAK, prepare
from uqjobs import Batch
from uqjobs.training import loop
from uqjobs.training.loading import load_method, load_network

SHAPE, TABULAR = Shape.parse("3-16-1:128x8"), Shape.parse("tabular:3-16-16-1:128x8")


@pytest.mark.parametrize("shape", [SHAPE, TABULAR], ids=str)
@pytest.mark.parametrize("method", METHODS)
def test_the_peers_have_our_defaults(shape, method, tmp_path):
    case = Case(shape, method, 1, 10)
    _, (group,) = prepare(case.sweep(cases.write_table(shape, tmp_path / "table.csv")), tmp_path)
    setting = group.runs[0].setting
    theirs = {"members": case.members, "p": cases.RATE, "passes": cases.PASSES, "beta": cases.BETA, "lam": cases.LAM}
    theirs |= {"head": case.head, "min_std": cases.MIN_STD, "components": cases.COMPONENTS}
    theirs |= {"posterior_std": case.posterior_std, "prior_std": 1, "activation": "silu" if shape.tabular else "relu"}
    theirs |= {"frequencies": cases.FREQUENCIES, "frequency_scale": cases.FREQUENCY_SCALE}
    theirs |= {"number_embedding": cases.NUMBER_EMBEDDING, "weight_decay": case.weight_decay}
    theirs |= {"optimizer": "muon" if shape.tabular else "adam", "schedule": "cosine", "keep": "best", "patience": None}
    found = {name: value for name, value in (*setting.method, *setting.model, *setting.train) if name in theirs}
    assert found == {name: theirs[name] for name in found}
    assert (loop.EVALUATION_PASSES, loop.MIN_CURVE_ROWS) == (cases.EVALUATION_PASSES, cases.CURVE_ROWS)


def in_jax_form(model, of):
    """`of` each of our model's parameters, laid out as the JAX peer's weights are."""
    layers, embedding = [], {}
    for module in model.modules():
        own = {name: of(value).numpy() for name, value in module.named_parameters(recurse=False)}
        if "gamma" in own:
            names = "gamma", "nu", "alpha", "beta"
            layers.append(tuple(np.concatenate([own[name + end] for name in names]).T for end in ("", "_bias")))
        elif "weight_mu" in own:
            layers.append(tuple(own[name].T for name in ("weight_mu", "bias_mu", "weight_rho", "bias_rho")))
        elif isinstance(module, torch.nn.Linear):
            layers.append((own["weight"].T, own["bias"]))
        else:
            embedding |= own
    return {"layers": layers, "embedding": embedding}


@SOAK
@pytest.mark.parametrize("shape", [SHAPE, TABULAR], ids=str)
@pytest.mark.parametrize("method", ["ensemble", "bayesian", "evidential"])  # the others differ only by their masks
def test_jax_has_our_loss_and_gradient(shape, method, tmp_path):
    jax, peer = map(pytest.importorskip, ("jax", "tests.benchmarks.jax_networks"))
    case = Case(shape, method, 1, 10)
    noiseless = {"methods": {method: {"posterior_std": 1e-6} if method == "bayesian" else {}}}
    folder, (group,) = prepare(case.sweep(cases.write_table(shape, tmp_path / "table.csv")) | noiseless, tmp_path)
    torch.manual_seed(0)
    our_method = load_method(group.runs[0].setting, folder.code)
    model = our_method.build(load_network(group.runs[0], folder.code))
    x, y = cases.split(cases.make_table(shape), shape)[0]
    expected = our_method.loss(model, Batch(*map(torch.as_tensor, (x, y, shape.rows, 0.0))))
    expected.backward()
    weights, key = in_jax_form(model, torch.detach), jax.numpy.uint32(1)
    found, gradient = jax.value_and_grad(lambda weights: peer.loss(case, weights, key, x, y))(weights)
    assert float(found) == pytest.approx(expected.item(), rel=1e-4)
    jax.tree.map(
        partial(np.testing.assert_allclose, atol=1e-4, rtol=1e-3), gradient, in_jax_form(model, lambda p: p.grad)
    )
    assert jax.tree.map(np.shape, peer.initial_weights(case, key)) == jax.tree.map(np.shape, weights)


@SOAK
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("peer", "shape"), [*((peer, SHAPE) for peer in ("plain", "stacked", "compiled", "jax")), ("jax", TABULAR)], ids=str
)
def test_a_peer_learns_as_well_as_we_do(peer, shape, method):
    torch.manual_seed(0)
    case = Case(shape, method, 4, 60)
    make = pytest.importorskip("tests.benchmarks.jax_peer").trainers if peer == "jax" else getattr(torch_peers, peer)
    (expected,) = (trainer.train() for trainer in ours.uncompiled(case))
    assert expected < UNLEARNT - 1
    for trainer in make(case):  # uqjobs draws other validation rows, and these 113 score within about 0.1
        assert trainer.train() == pytest.approx(expected, abs=0.25)


@SOAK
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


@SOAK
def test_jax_draws_what_it_should():
    peer = pytest.importorskip("tests.benchmarks.jax_noise")
    keys = peer.mix(np.arange(1, 2001, dtype=np.uint32))
    orders = peer.shuffles(np, keys, 100)
    assert (np.sort(orders) == np.arange(100)).all()
    assert abs(orders.mean(0) - 49.5).max() < 3
    assert float(peer.keeps(keys[0, ...], (1000, 100)).mean()) == pytest.approx(1 - cases.RATE, abs=0.002)
    assert float(peer.symmetric_uniform(keys[1, ...], (100_000,)).var()) == pytest.approx(1 / 3, abs=0.005)


@SOAK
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


def test_the_bound_has_each_wide_product_of_a_step_once(monkeypatch):
    sizes = []
    monkeypatch.setattr(products_alone, "fastest_calls", lambda left, right: [partial(note, left, right)])

    def note(left, right):
        sizes.append((*left.shape[1:], right.shape[2]))

    (trainer,) = products_alone.trainers(case := Case(Shape.parse("20-30-40-1:50x2"), "dropout", 8, 10))
    trainer.train()
    assert sizes == [(50, 20, 30), (30, 50, 20), (50, 30, 40), (40, 50, 30), (50, 40, 30)] * case.steps
