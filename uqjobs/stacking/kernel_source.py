"""Translate one network's traced function into the source of a Triton kernel that makes many calls of it."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from uqjobs.stacking.kernel_formulas import ASSUMED, COMPARISONS, FORMULAS
from uqjobs.stacking.kernel_writer import SCRATCH, DoesNotFit, KernelWriter, Value, in_memory, padded
from uqjobs.stacking.torch_internals import named_arguments, tree_map_only

VIEWS = {
    *("alias", "detach", "diagonal", "expand", "permute", "select", "slice", "split", "split_with_sizes"),
    *("squeeze", "t", "transpose", "unbind", "unsqueeze"),
}
FILLS = {"full_like", "new_full", "new_ones", "new_zeros", "ones_like", "zeros_like"}  # they read only a shape
MOST_LINES = 3000  # Triton's time to compile grows faster than the lines do

KERNEL = """\
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit(do_not_specialize={varying})
def kernel({parameters}):
    network = tl.program_id(0).to(tl.int64)
    {offsets}
    for call in range(first, stop):
        {body}
"""
# As `Series.taken`, for one call and one network. An argument that is no series has no rows. Each line is written for
# all the arguments before the next, so that their loads wait together.
FETCH = (
    "own{i} = tl.arange(0, {padded})",
    "place{i}, wanted{i} = tl.program_id(0) * {size} + own{i}, own{i} < tl.minimum(rows{i}, 1) * {size}",
    "row{i} = tl.load(positions{i} + call * rows{i} + place{i} // row_length{i}, wanted{i})",
    "fetched{i} = tl.load(table{i} + row{i} * row_length{i} + place{i} % row_length{i}, wanted{i})",
    "tl.store(input{i} + own{i}, fetched{i}, wanted{i})",
)
SERIES_PARAMETERS = ("table", "positions", "rows", "row_length")


class KernelSource(NamedTuple):
    """The kernel takes the inputs, any separate outputs, the constants, the scratch memory, `SERIES_PARAMETERS` for
    each of `fetched`, and the range of calls."""

    text: str
    constants: list[Tensor]
    outputs: list[Tensor]  # like one network's
    fetched: list[int]  # the inputs that may be series
    scratch_size: int
    largest_tile: int


def kernel_source(graph: fx.GraphModule, example: Sequence[Tensor], *, recurrent: bool) -> KernelSource:
    """`example` has one network's vectors, on the CPU. With `recurrent`, outputs are written over the first inputs."""
    plain = fx.Interpreter(graph, garbage_collect_values=False)
    outputs = list(plain.run(*example))
    pointers = {f"input{index}": tensor for index, tensor in enumerate(example)}
    targets = list(pointers)[: len(outputs)] if recurrent else [f"output{index}" for index in range(len(outputs))]
    pointers |= zip(targets, outputs, strict=True)
    fetched = [index for index in range(len(outputs), len(example)) if recurrent and len(example[index])]

    writer = KernelWriter()
    for index in fetched:
        writer.note_tile(example[index].shape)
    writer.lines += (
        line.format(i=index, size=len(example[index]), padded=padded(len(example[index])))
        for line in FETCH
        for index in fetched
    )
    writer.barrier()
    translator = _Translator(graph, writer, plain.env)
    results = translator.run(*(in_memory(f"input{index}", tensor) for index, tensor in enumerate(example)))
    stores = [
        writer.storing(result, in_memory(name, pointers[name])) for name, result in zip(targets, results, strict=True)
    ]
    writer.barrier()  # other threads may still be reading what is written over
    if len(writer.lines) > MOST_LINES:
        raise DoesNotFit(f"{len(writer.lines)} lines")

    sizes = {name: tensor.numel() for name, tensor in pointers.items()} | {SCRATCH: writer.scratch_size}
    varying = [*(f"{name}{index}" for index in fetched for name in SERIES_PARAMETERS), "first", "stop"]
    text = KERNEL.format(
        varying=varying,
        parameters=", ".join([*pointers, *translator.constants, SCRATCH, *varying]),
        offsets="\n    ".join(f"{name} += network * {size}" for name, size in sizes.items()),
        body="\n        ".join([*writer.lines, *stores]),
    )
    constants = [constant.contiguous() for constant in translator.constants.values()]
    return KernelSource(text, constants, outputs, fetched, writer.scratch_size, writer.largest_tile)


class _Translator(fx.Interpreter):
    def __init__(self, graph: fx.GraphModule, writer: KernelWriter, plain: dict[fx.Node, Any]) -> None:
        super().__init__(graph)
        self.writer, self.plain, self.extra_traceback = writer, plain, False
        self.constants: dict[str, Tensor] = {}

    def run_node(self, node: fx.Node) -> Any:
        function: Any = node.target
        if node.op in ("placeholder", "output") or function is operator.getitem:
            return super().run_node(node)
        if not node.all_input_nodes or function.overloadpacket.__name__ in FILLS:
            return self._constant(self.plain[node])
        (args, kwargs), result = self.fetch_args_kwargs_from_env(node), self.plain[node]
        name = function.overloadpacket.__name__
        if name in VIEWS:
            layouts = function(args[0].layout, *args[1:], **kwargs)
            return tree_map_only(Tensor, lambda layout: replace(args[0], layout=layout), layouts)
        given = named_arguments(function, args, kwargs)
        if name in _RULES:
            return _RULES[name](self.writer, result, given)
        unread = (each for each in given.keys() & ASSUMED if f"{{{each}}}" not in FORMULAS.get(name, ""))
        if name not in FORMULAS or any(given[each] != ASSUMED[each] for each in unread):
            raise DoesNotFit(str(function))
        return _by_formula(name, self.writer, result, given)

    def _constant(self, tensor: Tensor) -> Value:
        if len(distinct := tensor.unique()) == 1:
            return self.writer.constant(distinct.item(), tensor.dtype, tensor.shape)
        self.constants[name := f"constant{len(self.constants)}"] = tensor
        return in_memory(name, tensor)


Given = dict[str, Any]  # an operator's arguments by name


def _by_formula(name: str, writer: KernelWriter, result: Tensor, given: Given) -> Value:
    operands = {each: value for each, value in given.items() if f"{{{each}}}" in FORMULAS[name]}
    dtype = result.dtype
    if name in COMPARISONS:
        dtype = torch.result_type(*(getattr(value, "layout", value) for value in operands.values()))
    if dtype == torch.bool and not name.startswith(("bitwise", "_to_copy", "where")):
        raise DoesNotFit(f"{name} of booleans")  # Triton's wrap around, where torch's saturate
    for each, value in operands.items():
        if not isinstance(value, Value):
            operands[each] = writer.constant(value, dtype)
        elif each not in ("condition", "mask"):
            operands[each] = writer.converted(value, dtype)
    return writer.elementwise(FORMULAS[name], result.dtype, **operands)


def _reshaped(writer: KernelWriter, result: Tensor, given: Given) -> Value:
    value: Value = given["self"]
    if result.dtype != value.layout.dtype:
        raise DoesNotFit("a view as another type")
    try:
        return value.viewed(Tensor.view, result.shape)
    except RuntimeError:  # torch may have laid the tensor out in another order
        return writer.contiguous(value).viewed(Tensor.view, result.shape)


def _slice_backward(writer: KernelWriter, result: Tensor, given: Given) -> Value:
    axis = given["dim"] % result.dim()
    inside = range(result.shape[axis])[given["start"] : given["end"] : given["step"]]
    if inside.step != 1:
        raise DoesNotFit("a slice with gaps")
    zeros = writer.constant(0, result.dtype, result.shape)
    before, _, after = (
        replace(zeros, layout=part) for part in zeros.layout.tensor_split([inside.start, inside.stop], axis)
    )
    return writer.joined([before, given["grad_output"], after], axis)


def _axes(given: Given) -> list[int]:
    axes = given.get("dim")
    return [axes] if isinstance(axes, int) else list(axes or range(len(given["self"].shape)))


def _sum(writer: KernelWriter, result: Tensor, given: Given) -> Value:
    return writer.total(writer.converted(given["self"], result.dtype), _axes(given)).viewed(Tensor.view, result.shape)


def _mean(writer: KernelWriter, result: Tensor, given: Given) -> Value:
    count = given["self"].layout.numel() / result.numel()
    return writer.elementwise(f"{{total}} / {count}", total=_sum(writer, result, given))


def _log_sum_exp(writer: KernelWriter, given: Given) -> Value:
    largest = writer.reduced(given["self"], _axes(given), "tl.max", 'float("-inf")')
    shift = writer.elementwise('tl.where(tl.abs({x}) == float("inf"), 0.0, {x})', x=largest)
    total = writer.total(writer.elementwise("libdevice.exp({x} - {shift})", x=given["self"], shift=shift), _axes(given))
    return writer.elementwise("libdevice.log({total}) + {shift}", total=total, shift=shift)


def _softmax(formula: str, writer: KernelWriter, _: Tensor, given: Given) -> Value:
    return writer.elementwise(formula, x=given["self"], total=_log_sum_exp(writer, given))


def _softmax_backward(writer: KernelWriter, _: Tensor, given: Given) -> Value:
    slope, output = given["grad_output"], given["output"]
    total = writer.total(writer.elementwise("{a} * {b}", a=slope, b=output), [given["dim"]])
    return writer.elementwise("{output} * ({slope} - {total})", output=output, slope=slope, total=total)


def _log_softmax_backward(writer: KernelWriter, _: Tensor, given: Given) -> Value:
    slope, total = given["grad_output"], writer.total(given["grad_output"], [given["dim"]])
    return writer.elementwise("{slope} - libdevice.exp({x}) * {total}", slope=slope, x=given["output"], total=total)


def _with_bias(writer: KernelWriter, _: Tensor, given: Given) -> Value:
    if (given["alpha"], given["beta"]) != (1, 1):
        raise DoesNotFit("a scaled product")
    return writer.elementwise("{a} + {b}", a=writer.product(given["mat1"], given["mat2"]), b=given["self"])


def _clamp(writer: KernelWriter, result: Tensor, given: Given) -> Value:
    for bound in ("min", "max"):
        if given[bound] is not None:
            given["self"] = _by_formula(f"clamp_{bound}", writer, result, given)
    return given["self"]


def _power(writer: KernelWriter, result: Tensor, given: Given) -> Value:
    if not result.is_floating_point():
        raise DoesNotFit("a power of integers")
    if given["exponent"] in (2, 3):
        base = writer.converted(given["self"], result.dtype)
        return writer.elementwise(" * ".join(["{x}"] * int(given["exponent"])), x=base)
    return _by_formula("pow", writer, result, given)


def _joined(writer: KernelWriter, result: Tensor, given: Given, *, along_new_axis: bool = False) -> Value:
    axis, parts = given["dim"] % result.dim(), [writer.converted(part, result.dtype) for part in given["tensors"]]
    return writer.joined([part.viewed(Tensor.unsqueeze, axis) if along_new_axis else part for part in parts], axis)


def _repeated(writer: KernelWriter, result: Tensor, given: Given) -> Value:
    value: Value = given["self"]
    sizes = [1] * (result.dim() - len(value.shape)) + list(value.shape)
    value = writer.contiguous(value).viewed(Tensor.view, [each for size in sizes for each in (1, size)])
    value = value.viewed(Tensor.expand, [each for pair in zip(given["repeats"], sizes, strict=True) for each in pair])
    return _reshaped(writer, result, {"self": value})


_RULES: dict[str, Callable[[KernelWriter, Tensor, Given], Value]] = {
    **dict.fromkeys(("view", "_unsafe_view", "clone", "lift_fresh_copy"), _reshaped),
    "slice_backward": _slice_backward,
    "expand_as": lambda _, result, given: given["self"].viewed(Tensor.expand, result.shape),
    "repeat": _repeated,
    "cat": _joined,
    "stack": partial(_joined, along_new_axis=True),
    "clamp": _clamp,
    "pow": _power,
    "sum": _sum,
    "mean": _mean,
    "logsumexp": lambda writer, result, given: _log_sum_exp(writer, given).viewed(Tensor.view, result.shape),
    "_softmax": partial(_softmax, "libdevice.exp({x} - {total})"),
    "_log_softmax": partial(_softmax, "{x} - {total}"),
    "_softmax_backward_data": _softmax_backward,
    "_log_softmax_backward_data": _log_softmax_backward,
    "mm": lambda writer, _, given: writer.product(given["self"], given["mat2"]),
    "addmm": _with_bias,
}
