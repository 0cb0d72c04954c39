"""A function as one Triton kernel computes what torch does. The pretend device also checks it for missing barriers."""

import math
import os
import random

import pytest
import torch
from torch.nn import functional as F

from tests.pretend_gpu.environment import PRETEND_ONLY
from uqjobs.stacking import compile_cache, kernel_writer
from uqjobs.stacking.kernel_formulas import FORMULAS, LIBRARY
from uqjobs.stacking.kernel_source import kernel_source
from uqjobs.stacking.kernel_writer import DoesNotFit
from uqjobs.stacking.one_kernel import OneKernel
from uqjobs.stacking.series import Series
from uqjobs.stacking.tracing import simplify, trace

aten = torch.ops.aten
NETWORKS = 3
SPECIAL = torch.tensor([0.0, -0.3, 0.7, 1.0, -2.5, 3.0, 25.0, -25.0, math.inf, -math.inf, math.nan])


def graph_of(function, tensors):
    return simplify(trace(function, [tensor[0] for tensor in tensors]))


def kernel_of(function, tensors, *, recurrent=False):
    return OneKernel(graph_of(function, tensors), [tensor.cuda() for tensor in tensors], recurrent=recurrent)


def assert_computes(function, *tensors, atol=1e-5):
    found = kernel_of(function, tensors)(*(tensor.cuda() for tensor in tensors))
    expected = zip(*map(function, *tensors), strict=True)
    for index, (output, parts) in enumerate(zip(found, expected, strict=True)):
        torch.testing.assert_close(
            output.cpu(), torch.stack(parts), rtol=1e-5, atol=atol, equal_nan=True, msg=lambda t, i=index: f"{i}: {t}"
        )


def drawn(*sizes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(NETWORKS, size, generator=generator) for size in sizes]


def every_formula(a, b):
    whole, sign = (a.clamp(-9, 9).masked_fill(a != a, 1) * 1000).int(), b.sign()
    unary = [*LIBRARY.split(), "abs", "neg", "reciprocal", "relu", "sgn", "sigmoid", "silu", "gelu", "elu", "softplus"]
    binary = ["add", "sub", "rsub", "mul", "div", "maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge"]
    backward = ["gelu_backward", "silu_backward", "sigmoid_backward", "tanh_backward"]
    return [
        *(getattr(aten, name)(a) for name in unary),
        *(getattr(aten, name)(a, b) for name in binary),
        *(getattr(aten, name)(sign, a) for name in backward),
        *(whole & 12345, whole | 7, whole ^ (whole >> 3), whole * 0x2C1B3C6D, whole > 2.5, whole.long(), a.bool()),
        *(a.clamp_min(0.5), a.clamp_max(0.5), a.clamp(b, b + 1), a.abs() ** 1.5, a**2, 2**a, a.addcmul(a, b)),
        *(sign.lerp(b.tanh(), 0.1), sign.lerp(b.tanh(), 1.0), torch.where(a > b, a, 2), (a > 0) & (b > 0), (a > 0) * b),
        *(F.leaky_relu(a, 0.2), F.softplus(a, 2, 3), aten.softplus_backward(sign, a, 2, 3)),
        *(aten.leaky_relu_backward(sign, a, 0.2, False), aten.threshold_backward(sign, a, 0)),
        aten.elu_backward(sign, 1, 1, 1, False, a),
    ]


@pytest.mark.cuda
def test_each_formula_is_torchs_at_ordinary_and_special_values():
    pairs = [column[None] for column in torch.cartesian_prod(SPECIAL, SPECIAL).T]
    used = {
        node.target.overloadpacket.__name__
        for node in graph_of(every_formula, pairs).graph.nodes
        if node.args and node.op != "output"
    }
    assert FORMULAS.keys() - used == {"to"}  # which only functionalising records
    assert_computes(every_formula, *pairs)


@pytest.mark.cuda
@pytest.mark.parametrize("seed", range(2))
def test_products_of_every_kind(seed):
    """The lengths lie on both sides of each choice of route. Padding holds NaN here, as it may anywhere."""
    choose = random.Random(seed).choice
    shapes = [(choose([1, 3, 5, 17]), inner, choose([1, 2, 7, 20])) for inner in (1, 3, 8, 9, 16, 21, 33, 50)]
    shapes += [(17, 50, 20), (6, 12, 9), (2, 40, 20)]

    def products(a, b):
        results = []
        for rows, inner, columns in shapes:
            left, right = a[: rows * inner].view(rows, inner), b[: inner * columns].view(columns, inner).t()
            results += [left @ right, torch.addmm(b[:columns], left * left / left, right * right / right)]
        return results

    assert_computes(products, *drawn(1000, 1000, seed=seed), atol=3e-5)


@pytest.mark.cuda
def test_views_sums_and_joins_of_given_and_computed_tensors():
    def each(x):
        wide = x[0, :, :1].expand(3, 5)
        return [
            *(x.permute(2, 0, 1), x[1, ::2, 1:], x.transpose(0, 2).reshape(10, 3), x[0].diagonal(), x[1, 2, 3]),
            *(x[:, None] + x[None], x.repeat(2, 1, 1, 3), *x.split([2, 0, 3], 2)[::2], wide.sum(1), wide.t() @ wide),
            *(x.sum(), x.mean((0, 2)), x.sum(-2, keepdim=True), x.logsumexp(1), x.softmax(2), x.log_softmax(0)),
            *(torch.cat([x, x[:, :1] * 2], 1), torch.stack(x.unbind(1), -1), torch.ones_like(x), x * torch.arange(5)),
            aten._softmax_backward_data(x, x.sin(), 1, x.dtype),
            aten._log_softmax_backward_data(x, x.sin(), 2, x.dtype),
            aten.slice_backward(x, [2, 7, 5], 1, 1, -3, 1),
        ]

    assert_computes(lambda x: each(x.view(2, 3, 5)) + each(x.view(5, 2, 3).permute(1, 2, 0).tanh()), *drawn(30))


def step(state, shift, rate, batch):
    """Each value depends on others, which other threads hold, and on the order of the calls."""
    matrix = state.view(20, 20)
    return [(matrix.t() * rate + (matrix @ batch.view(20, 5)).sum(1).tanh() * shift).reshape(-1)]


def given_to_step(calls):
    state, shift, table = drawn(400, 1, 15)
    rates, positions = torch.rand(calls, NETWORKS, 1), torch.randint(9, (calls, NETWORKS * 20))
    return state, shift, rates, table.view(9, 5), positions


@pytest.mark.cuda
def test_many_calls_are_one_launch_and_a_plain_loop():
    state, shift, rates, table, positions = given_to_step(12)
    batches, expected = table[positions].view(12, NETWORKS, -1), state
    for rate, batch in zip(rates, batches, strict=True):
        (expected,) = torch.vmap(step)(expected, shift, rate, batch)
    kernel = kernel_of(step, [state, shift, rates[0], batches[0]], recurrent=True)
    others = (
        shift.cuda(),
        Series.of(rates.cuda()),
        Series(table.cuda(), positions.cuda(), lambda x: x.view(NETWORKS, -1)),
    )
    repeat, launch, launches = kernel.repeater([state.cuda(), *others]), kernel.launch, []
    kernel.launch = lambda *arguments: launches.append(launch(*arguments))
    found = [state.cuda()]
    for calls in (range(1), range(1, 12)):
        found = repeat([*found, *others], calls)
    torch.testing.assert_close(found[0].cpu(), expected, rtol=1e-3, atol=1e-4)
    assert len(launches) == 2


@PRETEND_ONLY
@pytest.mark.cuda
def test_the_pretend_device_finds_a_missing_barrier(monkeypatch):
    monkeypatch.setattr(kernel_writer.KernelWriter, "barrier", lambda _: None)
    with pytest.raises(Exception, match="races with"):
        kernel_of(step, drawn(400, 1, 1, 100), recurrent=True)


@pytest.mark.cuda
def test_a_kernel_is_compiled_once_and_kept(tmp_path, monkeypatch):
    from triton.backends.nvidia.compiler import CUDABackend

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    assemble, assembled = CUDABackend.make_cubin, []
    monkeypatch.setattr(CUDABackend, "make_cubin", lambda *given: assembled.append(1) or assemble(*given))
    before = dict(os.environ)
    for _ in range(2):
        assert_computes(lambda x: [x * 1.25], *drawn(7))
    assert len(assembled) == len(list(compile_cache.folders()[0].iterdir())) == 1
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x[:, None] * x, r"shape \(200, 200\)"),
        (lambda x: x.cumsum(0), "cumsum"),
        (lambda x: x.double(), "float64"),
        (lambda x: x.view(torch.int32), "another type"),
        (lambda x: x.add(x, alpha=2), "add"),
        (lambda x: x.addcmul(x, x, value=2), "addcmul"),
        (lambda x: x.div(3, rounding_mode="floor"), "div"),
        (lambda x: F.gelu(x, approximate="tanh"), "gelu"),
        (lambda x: (x > 0) + (x > 1), "booleans"),
        (lambda x: (x > 0).sum(), "a sum of"),
        (lambda x: x.as_strided([3], [2]), "as_strided"),
    ],
)
def test_what_is_not_written_is_refused(function, reason):
    (x,) = drawn(200)
    with pytest.raises(DoesNotFit, match=reason):
        kernel_source(graph_of(lambda x: [function(x)], [x]), [x[0]], recurrent=False)
