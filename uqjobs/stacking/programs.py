"""Run a function of one network's vectors on a block of networks at once."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, fx

from uqjobs.errors import InputError, first_line
from uqjobs.stacking.compiler import compile_graph
from uqjobs.stacking.cuda_graph import CudaGraph
from uqjobs.stacking.detached import Attached
from uqjobs.stacking.devices import LANES, Device, fitted_width
from uqjobs.stacking.lanes import InLanes
from uqjobs.stacking.products import product_rewrites
from uqjobs.stacking.recorded import Recorded
from uqjobs.stacking.replay import replayed
from uqjobs.stacking.rewrites import (
    COMPILED_REWRITES,
    FUNCTIONAL_REWRITES,
    REWRITES,
    UNCOMPILED_CPU_REWRITES,
    compiled_cpu_rewrites,
)
from uqjobs.stacking.series import Arguments, Repeater, one_by_one, values_at
from uqjobs.stacking.torch_internals import below_autograd
from uqjobs.stacking.tracing import Program, move_to, simplify, trace
from uqjobs.stacking.verification import verify

TrialCalls = Callable[[Program, Sequence[Tensor]], Sequence[Sequence[Tensor]]]


class PathFailed(Exception):
    """A program cannot be built for this path here, or computes the wrong thing. A slower path may work."""

    def __init__(self, path: str, cause: Exception) -> None:
        super().__init__(first_line(cause))
        self.path = path


class Block(NamedTuple):
    """Networks that are computed together."""

    networks: Tensor  # their positions in the pack
    padded: Tensor  # the same, with the last repeated up to the block's width


@dataclass(frozen=True)
class BlockPlan:
    """How blocks are computed. It follows from the whole sweep, never from which runs are at hand."""

    device: Device
    width: int
    path: str = "eager"  # one of `PATHS`
    in_lanes: bool = False
    bfloat16: bool = False  # for the operands and results of large products

    @property
    def compiled(self) -> bool:
        return "compiled" in self.path

    @property
    def traced(self) -> bool:
        """Otherwise Python runs the function anew for each network and step."""
        return self.path != "single"

    def blocks(self, networks: Tensor) -> Iterator[Block]:
        width = self._width_for(len(networks))
        for chosen in networks.split(width):
            yield Block(chosen, torch.cat([chosen, chosen[-1:].expand(width - len(chosen))]))

    def arrange(self, tensor: Tensor, *, used_once: bool = False) -> Tensor:
        """From `(..., width, values)` to the layout that the programs take. They transpose faster than torch does."""
        tensor = tensor.contiguous()
        if self.in_lanes:
            tensor = tensor.unflatten(-2, (-1, LANES if self.compiled else tensor.shape[-2])).mT
        return tensor if used_once else tensor.contiguous()

    def select(self, vectors: Tensor, networks: Tensor) -> Tensor:
        """Some rows of `(all networks, weights)`, aligned and arranged. Indexing would copy them value by value."""
        return self.arrange(aligned(vectors.index_select(0, networks.to(vectors.device))))

    def restore(self, tensor: Tensor) -> Tensor:
        return tensor.mT.flatten(-3, -2) if self.in_lanes else tensor

    def _width_for(self, count: int) -> int:
        # Compiled code has one width, and cuBLAS would pick other kernels, which round differently, for another.
        if self.compiled or self.device == "cuda" or self.width == 1:
            return self.width
        return fitted_width(self.width, count, 4 * LANES if self.in_lanes else 1)


class Stacked:
    """Takes and returns arranged tensors. With `recurrent`, outputs replace the leading inputs, perhaps in place.

    `trial_calls` makes up arguments like the example's, on which each compiled or GPU program is verified first.
    `steady` has the positions of arguments that seldom change from one call to the next, and are never written.
    """

    def __init__(
        self,
        function: Program,
        plan: BlockPlan,
        *,
        recurrent: bool = False,
        trial_calls: TrialCalls | None = None,
        steady: Sequence[int] = (),
    ) -> None:
        self.function, self.plan, self.recurrent = function, plan, recurrent
        self.trial_calls, self.steady = trial_calls, steady
        self._programs: dict[Hashable, Program] = {}
        self._repeaters: dict[Hashable, Repeater] = {}
        self._graphs: dict[tuple[torch.Size, ...], fx.GraphModule] = {}

    def program_for(self, *example: Tensor) -> Program:
        shapes = tuple((tensor.shape, tensor.is_contiguous()) for tensor in example)
        if shapes not in self._programs:
            self._programs[shapes] = self._verified(example)
        return self._programs[shapes]

    def repeater_for(self, arguments: Arguments) -> Repeater:
        """For a recurrent function."""
        shapes = tuple(each.shape if isinstance(each, Tensor) else each.size for each in arguments)
        if shapes not in self._repeaters:
            program = self.program_for(*values_at(arguments, 0))
            with self._failing_the_path():
                recorded = isinstance(program, Recorded) and program.repeater(arguments)
            self._repeaters[shapes] = recorded or partial(one_by_one, program)
        return self._repeaters[shapes]

    def _verified(self, example: Sequence[Tensor]) -> Program:
        if self.plan.device == "cpu" and not self.plan.compiled:
            return self._build(example)
        with self._failing_the_path():
            program = self._build(example)
            if self.trial_calls:
                self._verify(program, example, self.trial_calls)
        return program

    @contextmanager
    def _failing_the_path(self) -> Iterator[None]:
        try:
            yield
        except (torch.OutOfMemoryError, InputError):
            raise
        except Exception as error:  # compilers and drivers have no common base class for their errors
            raise PathFailed(self.plan.path, error) from error

    def _verify(self, program: Program, example: Sequence[Tensor], trial_calls: TrialCalls) -> None:
        plan = self.plan

        def by_network(*tensors: Tensor) -> Sequence[Tensor]:
            if not plan.in_lanes:
                return program(*tensors)
            laid_out = (torch.empty_like(like).copy_(plan.arrange(t)) for t, like in zip(tensors, example, strict=True))
            return [plan.restore(output) for output in program(*laid_out)]

        restored = [plan.restore(tensor) for tensor in example]
        calls = trial_calls(self.function, restored)
        verify(by_network, self.function, calls, restored, recurrent=self.recurrent, rounded=plan.bfloat16)

    def _build(self, example: Sequence[Tensor]) -> Program:
        plan = self.plan
        if not plan.traced:
            return _unstacked(self.function if plan.device == "cpu" else _with_default_device(self.function))
        graph = self._single_graph([plan.restore(tensor)[0].contiguous() for tensor in example])
        stack: Callable[..., Sequence[Tensor]] = torch.vmap(graph) if plan.width > 1 else _unstacked(graph)
        if plan.in_lanes:
            stack = InLanes(graph).run

        def stacked_function(*tensors: Tensor) -> list[Tensor]:
            outputs = _filled(stack(*map(Tensor.contiguous, tensors)), tensors[0], plan)
            # The compiler turns these copies into updates in place, which halves the memory that the optimiser touches.
            return list(map(Tensor.copy_, tensors, outputs)) if self.recurrent else outputs

        on_cpu = compiled_cpu_rewrites(plan.width) if plan.compiled else UNCOMPILED_CPU_REWRITES
        others = on_cpu if plan.device == "cpu" else {}
        products = product_rewrites(plan.device, plan.bfloat16, compiled=plan.compiled)
        stacked = simplify(trace(stacked_function, example, {**products, **others}))
        stacked = move_to(stacked, example[0].device)  # vmap makes scalars on the CPU, which would need a C++ kernel
        program = compile_graph(stacked, example) if plan.compiled else _without_autograd(stacked.forward)
        if "graph" in plan.path:
            return CudaGraph(program, example, recurrent=self.recurrent)
        can_be_recorded = plan.device == "cpu" and (isinstance(program, Attached) or not plan.compiled)
        return replayed(program, example, recurrent=self.recurrent, steady=self.steady) if can_be_recorded else program

    def _single_graph(self, example: Sequence[Tensor]) -> fx.GraphModule:
        shapes = tuple(tensor.shape for tensor in example)
        if shapes not in self._graphs:
            # Traced on the CPU, where code that names no device works, and where its constants cost no transfer.
            device, example = example[0].device, [tensor.cpu() for tensor in example]
            graph = trace(self.function, example, COMPILED_REWRITES if self.plan.compiled else REWRITES)
            graph = simplify(trace(torch.func.functionalize(graph), example, FUNCTIONAL_REWRITES))
            self._graphs[shapes] = move_to(graph, device)
        return self._graphs[shapes]


def aligned(vectors: Tensor) -> Tensor:
    """Pad each network's vector, so that each starts on a cache line and none ends in differently rounded code."""
    return torch.nn.functional.pad(vectors, (0, -vectors.shape[-1] % (2 * LANES)))


def _without_autograd(program: Program) -> Program:
    def call(*tensors: Tensor) -> Sequence[Tensor]:
        with below_autograd():  # inference_mode's speed, with ordinary results
            return program(*tensors)

    return call


def _with_default_device(function: Program) -> Program:
    def call(*tensors: Tensor) -> Sequence[Tensor]:
        with tensors[0].device:
            return function(*tensors)

    return call


def _unstacked(function: Program) -> Program:
    return lambda *tensors: [output[None] for output in function(*(tensor[0] for tensor in tensors))]


def _filled(outputs: Sequence[Tensor], first_input: Tensor, plan: BlockPlan) -> list[Tensor]:
    """Compiled code reads its inputs by position in memory, so outputs must be laid out just as inputs are."""
    if plan.in_lanes:
        outputs = [output.expand(first_input.shape[0], -1, first_input.shape[-1]) for output in outputs]
    return [output.contiguous() for output in outputs]
