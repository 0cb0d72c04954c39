from itertools import product as combinations

import numpy as np
import pytest
import torch

from tests.training.harness import metrics_of, small, train
from uqjobs.stacking import compiler
from uqjobs.stacking.products import product, product_calls, product_rewrites
from uqjobs.stacking.tracing import simplify, trace
from uqjobs.store.results import load_predictions
from uqjobs.training.programs import forget_programs

aten = torch.ops.aten


@pytest.fixture(params=[True, False], ids=["AVX-512", "AVX2"])
def each_route(request, monkeypatch):
    monkeypatch.setattr("uqjobs.stacking.products._spares_small_products", lambda: request.param)


def layouts(*shape):
    """Dense, transposed, with gaps between the rows as in a batch beside its targets, and with one row repeated."""
    values = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))
    padded = torch.nn.functional.pad(values, (0, 1))[..., :-1]
    return [values, values.mT.contiguous().mT, padded, padded.mT.contiguous().mT, values[..., :1, :].expand(shape)]


@pytest.mark.parametrize(
    "sizes",
    [
        *((40, 30, 5), (200, 150, 170), (500, 60, 70), (7, 300, 1000), (1000, 300, 7), (50, 300, 48)),
        *((2, 90, 70), (90, 70, 2), (2, 1100, 2), (40, 3, 50)),
    ],
    ids=[
        "small",
        "whole",
        "tall",
        "wide",
        "thin",
        "even parts",
        "two rows",
        "two columns",
        "two of each",
        "three terms",
    ],
)
@pytest.mark.parametrize("networks", [(), (2,)], ids=["one", "stacked"])
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "to compile"])
def test_a_product_is_right_in_any_layout(sizes, networks, compiled, each_route):
    rows, inner, columns = sizes
    for left, right in combinations(layouts(*networks, rows, inner), layouts(*networks, inner, columns)):
        found = product_rewrites("cpu", compiled=compiled)[aten.bmm.default if networks else aten.mm.default](
            left, right
        )
        assert found.is_contiguous()
        torch.testing.assert_close(found, (left.double() @ right.double()).float(), rtol=0, atol=1e-4)


def test_compiled_narrow_products_do_not_depend_on_the_place_in_the_block(monkeypatch):
    monkeypatch.setattr("uqjobs.stacking.products._spares_small_products", lambda: False)

    def gradients(x, weights):
        outputs = x @ weights.mT
        return [outputs, outputs @ weights, outputs.mT @ x, x.mT @ outputs]

    given = [layouts(5, 61, 37)[0], layouts(5, 3, 37)[0]]
    graph = simplify(trace(gradients, given, product_rewrites("cpu", compiled=True)))
    assert "product" not in graph.code
    program = compiler.compile_graph(graph, given)
    torch.testing.assert_close(found := list(program(*given)), gradients(*given), rtol=0, atol=1e-3)
    moved = program(*(each.roll(1, 0) for each in given))
    torch.testing.assert_close([each.roll(-1, 0) for each in moved], found, rtol=0, atol=0)


def loops_of(left, right, sources, monkeypatch):
    """The outermost loops of the compiled product."""
    monkeypatch.setattr("uqjobs.stacking.products._spares_small_products", lambda: False)
    graph = trace(lambda x, weights: [x.relu() @ weights], [left, right], product_rewrites("cpu", compiled=True))
    compiler.compile_graph(simplify(graph), [left, right])
    return sources[0].split("for(int64_t x0=")[1:]


def test_a_compiled_product_of_few_terms_does_not_gather_the_weights_for_each_row(sources, monkeypatch):
    loops = loops_of(layouts(2, 165, 3)[0], layouts(2, 3, 43)[1], sources, monkeypatch)
    (over_rows,) = (loop for loop in loops if f"{165 * 43}L*" in loop)
    assert "_inner" not in over_rows


def test_a_compiled_narrow_product_transposes_only_its_small_operand(sources, monkeypatch):
    """Transposing the large one, once for each sum, doubled the time of a step."""
    loops = loops_of(layouts(2, 165, 218)[0], layouts(2, 218, 6)[0], sources, monkeypatch)
    reading_x = [line for loop in loops for line in loop.splitlines() if f"{165 * 218}L*" in line]
    assert reading_x
    assert not any("transpose" in line for line in reading_x)


def test_numpy_is_given_only_what_its_blas_takes(each_route):
    """Otherwise it may take a plain loop, which is a hundred times slower."""
    for left, right in combinations(layouts(300, 260), layouts(260, 40)):
        calls = product_calls(left, right, torch.empty(300, 40))
        operands = [array for call in calls if call.func is np.matmul for array in call.args]
        assert operands
        for array in operands:
            (inner, length), (outer, _) = sorted(zip(array.strides[-2:], array.shape[-2:], strict=True))
            assert inner == 4
            assert outer >= 4 * length


@pytest.mark.parametrize(("rows", "inner", "columns"), [(64, 50, 33), (64, 300, 33), (64, 300, 2), (2, 300, 33)])
def test_a_networks_product_does_not_depend_on_its_block(rows, inner, columns, each_route):
    left, right = layouts(7, rows, inner)[0], layouts(7, inner, columns)[1]
    assert torch.equal(product(left, right)[3], product(left[3:4], right[3:4])[0])
    assert torch.equal(product(left, right)[3], product(left[3], right[3]))


@pytest.mark.filterwarnings("error")
def test_a_diverged_network_raises_no_warning():
    huge = torch.full((32, 32), 1e30)
    assert product(huge, huge).isinf().all()


@pytest.mark.parametrize(
    "path", ["eager", *(pytest.param(path, marks=pytest.mark.cuda) for path in ("graph", "compiled+graph"))]
)
def test_bfloat16_rounds_wide_networks_a_little(path, tmp_path, monkeypatch):
    options = {"device": "cuda" if "graph" in path else "cpu", "compiled": "compiled" in path}
    monkeypatch.setattr("uqjobs.training.programs.has_bfloat16", lambda device: True)
    sweep = small("single", seeds=1, hidden=(64, 64), epochs=2, batch_size=64)
    train(sweep, tmp_path / "exact")
    assert train(sweep, tmp_path / "rounded", "train.precision=bfloat16", **options).at[0, "path"] == path
    exact, rounded = (load_predictions(tmp_path / name)["mean"] for name in ("exact", "rounded"))
    assert 1e-4 < (rounded - exact).abs().max() / exact.std() < 0.05


def test_bfloat16_changes_nothing_without_the_hardware_or_on_narrow_layers(tmp_path, monkeypatch, caplog):
    for hidden, has_it in (((64, 63), True), ((64, 64), False)):
        forget_programs()
        monkeypatch.setattr("uqjobs.training.programs.has_bfloat16", lambda device, has_it=has_it: has_it)
        sweep = small("single", seeds=1, hidden=hidden, epochs=2, batch_size=64)
        runs = [
            train(sweep, tmp_path / f"{has_it}{each}", f"train.precision={each}") for each in ("float32", "bfloat16")
        ]
        np.testing.assert_array_equal(*map(metrics_of, runs))
        assert ("is trained in float32" in caplog.text) != has_it
    forget_programs()
