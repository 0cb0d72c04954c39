"""Try a GPU, and compare a compiled or GPU program with the plain function on the CPU, before a run depends on it."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from uqjobs.errors import first_line
from uqjobs.stacking.bound_calls import are_equal
from uqjobs.stacking.series import CALLS_AT_ONCE, Arguments, Repeater
from uqjobs.stacking.tracing import Program

# The typical and the largest, as shares of how much a call changes. Rounding can tip one row over a ReLU's kink, so
# some networks may be further off than most.
FLOAT32_ERRORS = 3e-3, 0.2
BFLOAT16_ERRORS = 0.1, 0.5  # with 8 bits, many rows tip over
ROUNDING = 1e-6  # of the values themselves


class Mismatch(Exception):
    """The program does not compute what the function does."""


def verify(
    program: Program,
    function: Program,
    calls: Sequence[Sequence[Tensor]],
    example: Sequence[Tensor],
    *,
    recurrent: bool,
    rounded: bool = False,
) -> None:
    """Each call holds the arguments of a few networks, which are repeated to fill a block like `example`'s.

    With `recurrent`, each call starts from the program's last outputs, as in training. A `rounded` program
    multiplies in bfloat16, where the function does not.
    """
    networks = min(len(calls[0][0]), len(example[0]))
    lanes = torch.arange(len(example[0])) % networks
    allowed = BFLOAT16_ERRORS if rounded else FLOAT32_ERRORS
    carried: Sequence[Tensor] = ()
    for call in calls:
        arguments = [
            torch.nn.functional.pad(tensor[lanes], (0, like.shape[1] - tensor.shape[1])).to(like.device)
            for tensor, like in zip(call, example, strict=True)
        ]
        arguments[: len(carried)] = carried
        given = [tensor[:networks].to("cpu", copy=True) for tensor in arguments]
        plain = [function(*(tensor[network] for tensor in given)) for network in range(networks)]
        outputs = program(*arguments)
        for index, (output, expected) in enumerate(zip(outputs, zip(*plain, strict=True), strict=True)):
            before = given[index][lanes] if recurrent else torch.zeros(())
            _compare(output.cpu(), torch.stack(expected)[lanes], before, *allowed)
        carried = outputs if recurrent else ()


def _compare(found: Tensor, expected: Tensor, before: Tensor, typical: float, largest: float) -> None:
    found, expected, before = (tensor.double().nan_to_num(1e9, 1e9, -1e9) for tensor in (found, expected, before))
    beyond_rounding = ((found - expected).norm(dim=1) - ROUNDING * expected.norm(dim=1)).clamp(min=0)
    errors = beyond_rounding / (expected - before).norm(dim=1).clamp(min=1e-30)
    if errors.median() > typical or errors.max() > largest:
        raise Mismatch(f"its results differ from the plain step's by a relative {errors.max():.2g}")


def agree(one: Repeater, other: Repeater, arguments: Arguments) -> bool:
    """Whether both give the same bits after several calls. A short series is repeated."""

    def results(repeat: Repeater) -> list[Tensor]:
        copies = [
            each.clone()
            if isinstance(each, Tensor)
            else replace(each, positions=each.positions[calls % len(each.positions)])
            for each in arguments
        ]
        return [output.clone() for output in repeat(copies, range(CALLS_AT_ONCE))]

    calls = torch.arange(CALLS_AT_ONCE)
    return all(map(are_equal, results(one), results(other)))


def gpu_fault(index: int = 0) -> str | None:
    """What goes wrong with a kernel and a matrix product, if anything. CUDA counts as available even where all fail."""
    try:
        ones = torch.ones(2, 8, 8, device=torch.device("cuda", index))
        total = torch.bmm(ones, ones).sum().item()
    except RuntimeError as error:
        return first_line(error)
    return None if total == 2 * 8**3 else "a matrix product gives a wrong result"
