"""A replay gives the bits of the program that it recorded, on other values too."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.training.harness import FIVE, metrics_of, small, table, train
from uqjobs.stacking import programs
from uqjobs.stacking.replay import Replay, replayed
from uqjobs.stacking.rewrites import UNCOMPILED_CPU_REWRITES
from uqjobs.stacking.tracing import trace
from uqjobs.training.programs import forget_programs

CONSTANT = torch.arange(7.0)


def in_place(a, b):
    total = torch.zeros_like(a)
    total.add_(a)
    total[0].mul_(b[1])
    total.diagonal().add_(0.1)
    total[1:].copy_(total[1:] + b[0]).add_(b[2], alpha=3)
    total[2].copy_(b[0, 0])
    total[3].copy_(b[1].double() / 3)
    return [total * 2]


def reusing_a_filled_buffer(a, b):
    ones = torch.ones(a.shape)
    first = ones + a
    ones.copy_(b)
    return [first, ones * 3]


FUNCTIONS = {
    "arithmetic": lambda a, b: [(a * 0.1 + b) / 3 - a / b, 1 - a, -b, torch.add(a, b, alpha=0.3)],
    "one argument": lambda a, b: [a.abs(), b.reciprocal(), (a * 9).int().abs(), (a * 9).int().reciprocal()],
    "integers": lambda a, b: [((a * 1e6).int() * 0x2C1B3C6D >> 15) ^ (b * 1e6).int() | 1, (a * 9).int() / 4],
    "mixed types": lambda a, b: [
        a * b.double(),
        (a * 9).int() * 0.3,
        (a * 9).int() >= 2.5,
        (a > b) * a,
        (a < 0.1).float(),
    ],
    "views": lambda a, b: [a.T[1:3] + b.T[::2][:2], a[:, None].expand(-1, 3, -1).reshape(-1), a[1], b],
    "constants": lambda a, b: [a + (CONSTANT * 2).exp(), torch.ones_like(a) * b, CONSTANT + 1],
    "several results": lambda a, b: [*a.sort(1), F.layer_norm(b, (7,)), torch.cat([a, b], 1).relu().mean(0)],
    "in place": in_place,
    "overlapping operands": lambda a, b: [
        (c := a[:5, :5].exp()) - c.T + 1,
        (d := b.sin()) * d[:1] + 1,
        (a * b).flip(0) + 1,
    ],
    "reusing a filled buffer": reusing_a_filled_buffer,
}


def draw(seed, rows=5):
    return list(torch.randn(2, rows, 7, generator=torch.Generator().manual_seed(seed)))


@pytest.mark.parametrize("rows", [5, 1000], ids=["numpy", "torch"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_what_was_recorded_on_ones_holds_for_any_values(name, rows):
    replay = Replay(FUNCTIONS[name], [torch.ones(rows, 7)] * 2, recurrent=False)
    found = [replay(*draw(seed, rows)) for seed in range(3)]  # earlier results must outlast later calls
    torch.testing.assert_close(found, [FUNCTIONS[name](*draw(seed, rows)) for seed in range(3)], rtol=0, atol=0)


def test_state_is_carried_and_can_start_again():
    def step(a, b, x):
        return list(map(torch.Tensor.copy_, (a, b), (a * x + b, torch.ones_like(b))))

    start = draw(2)
    replay = Replay(step, [*start, draw(1)[0]], recurrent=True)
    for steps in (3, 1, 1, 2):
        found, expected = start, draw(2)
        for x in (draw(seed)[0] for seed in range(steps)):
            found, expected = replay(*found, x), step(*expected, x)
            torch.testing.assert_close(found, expected, rtol=0, atol=0)
    torch.testing.assert_close(start, draw(2), rtol=0, atol=0)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("steady", [[0], [-1], [0, 1]])
def test_any_argument_can_change_alone_or_not_at_all(name, steady):
    replay, given = Replay(FUNCTIONS[name], draw(0), recurrent=False, steady=steady), draw(0)
    for seed, changing in enumerate([[0], [1], [1], [], [0], [0], [0, 1], [1]]):
        given = [new if index in changing else given[index] for index, new in enumerate(draw(seed + 1))]
        torch.testing.assert_close(replay(*given), FUNCTIONS[name](*given), rtol=0, atol=0)


def test_a_new_key_repeats_only_what_depends_on_it():
    replay = Replay(lambda x, key: [(x.sin().cos() * key).exp()], given := draw(0), recurrent=False, steady=[0])
    assert (len(replay.steady_calls), len(replay.calls)) == (2, 2)
    replay(*given)
    replay.steady_calls = [pytest.fail]
    torch.testing.assert_close(replay(given[0], key := draw(1)[1]), [(given[0].sin().cos() * key).exp()])


def test_steps_share_what_follows_from_their_settings_until_these_change():
    def step(state, rate):
        return [state.copy_(state.sin() * rate.exp().sqrt())]

    replay = Replay(step, draw(0), recurrent=True, steady=[-1])
    assert len(replay.steady_calls) == 2
    found, expected = draw(1)[:1], draw(1)[:1]
    for rate in draw(2):
        for _ in range(3):
            found, expected = replay(*found, rate), step(*expected, rate)
            torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.filterwarnings("error")
def test_a_wave_is_accurate_and_does_not_depend_on_its_place():
    def waves(x):
        return x.cos(), x.sin()

    x = torch.cat([30 * draw(0, 100)[0].flatten(), torch.tensor([1e6, -1e30, torch.inf, torch.nan])])
    found = []
    for part in (x, x[5:], x[1::3]):
        graph = trace(waves, [part], UNCOMPILED_CPU_REWRITES)
        assert "aten." not in graph.code
        found.append(torch.stack(Replay(graph.forward, [torch.ones_like(part)], recurrent=False)(part)))
    torch.testing.assert_close(found[0], torch.stack(waves(x)), rtol=0, atol=2e-7, equal_nan=True)
    torch.testing.assert_close(found[1:], [found[0][:, 5:], found[0][:, 1::3]], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize(
    "copy", [torch.clone, lambda x: x**1, lambda x: x * 1.0, lambda x: x.clone().clone()[1:]], ids=range(4)
)
def test_a_copy_of_some_columns_can_be_flattened(copy, width):
    def flattened(x):
        return [copy(x.view(4, 6)[:, :3]).view(-1)]

    x = torch.arange(24.0 * width).view(width, -1)
    (found,) = programs.Stacked(flattened, programs.BlockPlan("cpu", width)).program_for(x)(x)
    assert torch.equal(found, torch.stack([flattened(each)[0] for each in x]))


def test_temporaries_share_memory():
    def chain(a):
        for _ in range(20):
            a = a.sin()
        return [a]

    calls = Replay(chain, draw(0)[:1], recurrent=False).calls
    assert len({call.keywords["out"].data_ptr() for call in calls}) == 2


@pytest.mark.parametrize(
    "function", [lambda a, b: [(torch.complex(a, b).conj() * a).imag], lambda a, b: [a.to_sparse().to_dense() + b]]
)
def test_tensors_that_are_more_than_views_are_not_replayed(function):
    assert replayed(function, draw(0), recurrent=False) is function


def test_threads_and_inference_mode_get_their_own_results():
    function = FUNCTIONS["several results"]
    with torch.inference_mode():
        replay = Replay(function, draw(0, 1000), recurrent=False)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda seed: replay(*draw(seed, 1000)), range(40)))
    torch.testing.assert_close(found, [function(*draw(seed, 1000)) for seed in range(40)], rtol=0, atol=0)


@pytest.mark.parametrize("model", ["lanes", "mlp", "tabular", "compiled"])
def test_training_is_replayed_and_the_same_as_without(model, tmp_path, monkeypatch):
    hidden = {"lanes": (2,), "mlp": (16,)}.get(model, (40, 40))
    sweep = small({name: {} for name in FIVE[: 1 if model == "compiled" else None]}, hidden=hidden, epochs=3)
    if model == "tabular":
        sweep |= {"data": table(tmp_path), "model": {"kind": "tabular", "hidden": [16, 16]}}
    results = []
    for name, wrap in {"replayed": Replay, "plain": lambda program, *_, **__: program}.items():
        forget_programs()
        monkeypatch.setattr(programs, "replayed", wrap)
        results.append(train(sweep, tmp_path / name, compiled=model == "compiled"))
        assert set(results[-1]["path"]) == {"compiled" if model == "compiled" else "eager"}
    forget_programs()
    np.testing.assert_array_equal(*map(metrics_of, results))
