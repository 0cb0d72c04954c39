import pytest
import torch

from uqjobs.stacking import cuda_graph
from uqjobs.stacking.cuda_graph import CudaGraph
from uqjobs.stacking.replay import Replay
from uqjobs.stacking.series import CALLS_AT_ONCE, Series, one_by_one, values_at

CALLS = 2 * CALLS_AT_ONCE + 3
PARTS = [range(CALLS_AT_ONCE), range(CALLS_AT_ONCE, CALLS_AT_ONCE + 3), range(CALLS_AT_ONCE + 3, CALLS)]


def step(state, shift, rate, batch):
    """The order of the calls matters, and so does the layout of the batch."""
    return [state.copy_(state * rate + batch * shift)]


def given(seed, device="cpu"):
    """The arguments, with a batch that lies transposed in memory, and what a plain loop makes of them."""
    generator = torch.Generator().manual_seed(seed)
    state, shift, rates, table = (
        torch.rand(shape, generator=generator) for shape in ((3, 5), (3, 1), (CALLS, 5), (9, 3))
    )
    positions, expected = torch.randint(9, (CALLS, 5), generator=generator), state
    for rate, rows in zip(rates, positions, strict=True):
        expected = expected * rate + table[rows].T * shift
    batches = Series(table.to(device), positions.to(device), lambda rows: rows.view(5, 3).T)
    return [state.to(device), shift.to(device), Series.of(rates.to(device)), batches], expected


def after_all_calls(repeat, arguments):
    state, *others = arguments
    for calls in PARTS:
        (state,) = repeat([state, *others], calls)
    return state.cpu()


def recorded(kind, arguments, function=step):
    return kind(function, values_at(arguments, 0), recurrent=True)


@pytest.mark.parametrize(("kind", "device"), [(Replay, "cpu"), pytest.param(CudaGraph, "cuda", marks=pytest.mark.cuda)])
def test_many_calls_at_once_are_a_plain_loop(kind, device):
    example, _ = given(0, device)
    repeat = recorded(kind, example).repeater(example)
    for seed in (1, 2, 1):
        arguments, expected = given(seed, device)
        torch.testing.assert_close(after_all_calls(repeat, arguments), expected)


def test_an_output_that_only_some_calls_give_is_kept():
    def counts_large_values(total, count, value):
        return [total + value, count + 1] if value > 1 else [total + value]

    arguments = [torch.zeros(1), torch.zeros(1), Series.of(torch.tensor([[2.0], [0.5], [3.0], [0.5]]))]
    assert torch.cat(one_by_one(counts_large_values, arguments, range(4))).tolist() == [6, 2]


@pytest.mark.cuda
@pytest.mark.parametrize(("staged", "launches"), [(cuda_graph.STAGED, 1 + 3 + 1), (10, CALLS)], ids=["small", "large"])
def test_small_steps_share_a_launch(staged, launches, monkeypatch):
    monkeypatch.setattr(cuda_graph, "STAGED", staged)
    arguments, expected = given(0, "cuda")
    repeat, launched, launch = recorded(CudaGraph, arguments).repeater(arguments), [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: launched.append(launch(graph)))
    torch.testing.assert_close(after_all_calls(repeat, arguments), expected)
    assert len(launched) == launches


@pytest.mark.cuda
def test_each_call_of_a_graph_gets_aligned_arguments():
    offsets = set()

    def noting(*tensors):
        offsets.update(tensor.storage_offset() * tensor.element_size() % 16 for tensor in tensors)
        return step(*tensors)

    arguments, _ = given(0, "cuda")
    recorded(CudaGraph, arguments, noting).repeater(arguments)
    assert offsets == {0}


@pytest.mark.cuda
def test_a_graph_of_several_calls_that_differs_is_not_used():
    arguments, expected = given(0, "cuda")
    graph = recorded(CudaGraph, arguments)
    graph.program = lambda state, *others: step(state.mul_(2), *others)
    torch.testing.assert_close(after_all_calls(graph.repeater(arguments), arguments), expected)
