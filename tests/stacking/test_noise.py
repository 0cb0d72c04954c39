import itertools
import math
from functools import partial

import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

from uqjobs.stacking.noise import KeyedNoise, Phase, network_key, step_keys
from uqjobs.training.batches import shuffles

N = 200_000
CHANCE = 4.5 / math.sqrt(N)  # a correlation that independent draws exceed less than once in 100,000


def key(seed=0, split=0, member=0, phase=Phase.TRAIN, step=0):
    return step_keys(torch.tensor([network_key(seed, split, member)]), phase, range(step, step + 1))[0, 0]


def draw(sample=torch.rand, site=0, **who):
    with KeyedNoise(key(**who)):
        return [sample(N) for _ in range(site + 1)][-1].double()


def largest_correlation(rows):
    return (torch.corrcoef(torch.stack(rows)) - torch.eye(len(rows))).abs().max()


@pytest.mark.parametrize("step", range(5))
def test_draws_follow_their_laws(step):
    uniform, normal = draw(step=step), draw(torch.randn, step=step)
    assert 0 <= uniform.min() <= uniform.max() < 1
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    assert stats.kstest(normal, "norm").pvalue > 1e-3
    assert normal.square().mean() == pytest.approx(1, abs=0.015)
    assert normal.pow(4).mean() == pytest.approx(3, abs=0.1)


def test_draws_are_independent_across_everything_that_names_them():
    changes = [{}, *({name: value} for name in ("seed", "split", "member", "step", "site") for value in (1, 2))]
    rows = [draw(**change) for change in [*changes, {"phase": Phase.PREDICT}, {"seed": 1, "step": 1}]]
    assert largest_correlation(rows) < CHANCE
    assert largest_correlation([(row - 0.5).abs() for row in rows]) < CHANCE
    assert largest_correlation([rows[0].roll(lag) for lag in (0, 1, 2, 3, 16, 50, 1024)]) < CHANCE


def test_a_few_positions_are_jointly_independent_over_many_steps():
    keys = step_keys(torch.tensor([network_key(0, 0, 0)]), Phase.TRAIN, range(N))[:, 0]
    coins = (KeyedNoise(keys).uniform((10,)) < 0.5).long()
    assert stats.chisquare((coins << torch.arange(10)).sum(1).bincount(minlength=1024)).pvalue > 1e-3


def test_no_two_steps_of_a_large_sweep_share_a_key():
    networks = torch.tensor([network_key(*who) for who in itertools.product(range(100), range(4), range(5))])
    keys = torch.cat([step_keys(networks, phase, range(200)) for phase in Phase]).view(torch.int64)
    assert keys.unique().numel() == keys.numel()


@pytest.mark.parametrize("p", [0.0, 0.01, 0.5, 0.99, 1.0])
def test_dropout_drops_at_its_rate_and_rescales(p):
    with KeyedNoise(key()):
        dropped = F.dropout(torch.ones(N), p)
    assert (dropped == 0).double().mean() == pytest.approx(p, abs=4 * math.sqrt(p * (1 - p) / N))
    assert dropped.max() == pytest.approx(1 / (1 - p) if p < 1 else 0, rel=1e-5)


@pytest.mark.parametrize(
    ("sample", "mean", "std"),
    [
        (lambda x: torch.rand(size=x.shape), 0.5, 12**-0.5),
        (lambda x: torch.randn_like(x), 0, 1),
        (lambda x: torch.normal(x + 1, 2.0), 1, 2),
        (lambda x: torch.bernoulli(x + 0.2), 0.2, 0.4),
        (lambda x: x.bernoulli_(0.8), 0.8, 0.4),
        (lambda x: x.uniform_(-1, 3), 1, 4 * 12**-0.5),
        (lambda x: torch.distributions.Normal(x + 2, 3, validate_args=False).rsample(), 2, 3),
        (lambda x: F.dropout1d((x + 1).view(-1, 10, 1), 0.5), 1, 1),
    ],
)
def test_other_spellings_are_keyed_too(sample, mean, std):
    before = torch.get_rng_state()
    with KeyedNoise(key()):
        values = sample(torch.zeros(N))
    assert torch.equal(before, torch.get_rng_state())
    assert (values.mean(), values.std()) == pytest.approx((mean, std), abs=0.02)


def test_every_order_of_the_rows_is_equally_likely():
    orders = shuffles(torch.tensor([network_key(0, 0, 0)]), Phase.TRAIN, range(60_000), 5)[:, 0]
    distinct, counts = orders.unique(dim=0, return_counts=True)
    assert distinct.tolist() == [list(order) for order in itertools.permutations(range(5))]
    assert stats.chisquare(counts).pvalue > 1e-3


def flat(value):
    return torch.cat([leaf.flatten() for leaf in tree_leaves(value)])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN, partial(nn.RNN, nonlinearity="relu")])
@pytest.mark.parametrize("options", [{}, {"batch_first": True, "bidirectional": True}, {"bias": False}], ids=str)
def test_recurrent_layers_compute_what_torch_does(kind, options):
    options = options | ({"proj_size": 2} if kind is nn.LSTM and options else {})
    # At a rate of 1 the mask is known, so this shows where dropout acts.
    layer, x = kind(3, 4, num_layers=2, dropout=1.0, **options), torch.randn(5, 6, 3)
    for training in (True, False):
        with KeyedNoise(key()):
            found = layer.train(training)(x)
        assert found[0].shape == layer(x)[0].shape
        torch.testing.assert_close(flat(found), flat(layer(x)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True, "scale": 0.3},
        {"attn_mask": torch.ones(5, 5, dtype=torch.bool).tril(-1)},
        {"attn_mask": torch.linspace(-2, 2, 25).view(5, 5)},
        {"enable_gqa": True},
        {"dropout_p": 1.0},
    ],
)
def test_attention_computes_what_torch_does(options):
    query, (keys, values) = torch.randn(2, 4, 5, 3), torch.randn(2, 2, 2 if "enable_gqa" in options else 4, 5, 3)
    with KeyedNoise(key()):
        found = F.scaled_dot_product_attention(query, keys, values, **options)
    torch.testing.assert_close(found, F.scaled_dot_product_attention(query, keys, values, **options))


@pytest.mark.parametrize("need_weights", [False, True])
def test_dropout_inside_attention_is_keyed(need_weights):
    layer, x = nn.MultiheadAttention(4, 2, dropout=0.5), torch.randn(5, 3, 4)

    def attend(step):
        with KeyedNoise(key(step=step)):
            return layer(x, x, x, need_weights=need_weights)[0]

    assert torch.equal(attend(0), attend(0))
    assert not torch.equal(attend(0), attend(1))
    layer.eval()
    torch.testing.assert_close(attend(0), layer(x, x, x)[0])
