"""Try the user's code once, to find what would be silently wrong in a pack."""

import random
import reprlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from uqjobs import own_code
from uqjobs.errors import InputError
from uqjobs.methods.base import Method, has_hook
from uqjobs.methods.networks.layers import copy_of
from uqjobs.stacking.noise import SUPPORTED, Phase, step_keys
from uqjobs.stacking.programs import BlockPlan, Stacked
from uqjobs.stacking.tracing import Program
from uqjobs.training.flat_model import FlatModel
from uqjobs.training.step import Step
from uqjobs.training.weights import attributes_of, tensors_of

ROWS = 37  # unlikely to be the size of anything else
TRIAL_CLOCK = {"step_size": 1e-2, "correction": 1.0, "lr": 1e-2, "progress": 0.5, "step": 1000.0, "share": 0.1}

Examples = dict[Program, list[Tensor]]  # the arguments of each function for two networks, stacked


def examples_for(
    one_step: Step, models: Sequence[nn.Module], scalars: Tensor, count: int = ROWS, step: int = 0
) -> Examples:
    flat, generator = one_step.flat, torch.Generator().manual_seed(step)
    weights = torch.stack([flat.slots.join(tensors_of(model)).detach() for model in models]).cpu()
    parameters, buffers = weights.split([flat.trained.size, flat.fixed.size], 1)
    rows = torch.randn(len(models), count, flat.features + 1, generator=generator)
    (keys,) = step_keys(torch.arange(len(models)), Phase.TRAIN, range(step, step + 1))
    clock = torch.tensor([TRIAL_CLOCK[name] for name in one_step.reads]).expand(len(models), -1)
    moments = torch.zeros_like(parameters), *[torch.ones_like(parameters)] * (one_step.moments - 1)
    common = parameters, buffers, scalars.expand(len(models), -1)
    arguments: dict[Program, list[Tensor]] = {
        one_step: [parameters, *moments, *common[1:], clock, keys, rows.flatten(1)],
        one_step.loss: [*common, torch.full((len(models), 1), TRIAL_CLOCK["progress"]), keys, rows.flatten(1)],
        flat.predict: [*common, keys, rows[..., :-1].flatten(1)],
    }
    if has_hook(flat.method, "collect_state"):
        arguments[one_step.collect] = [*common, keys]
    return {function: [t.to(scalars.device).contiguous() for t in tensors] for function, tensors in arguments.items()}


def check_repeatable(flat: FlatModel, examples: Examples) -> None:
    """A run must follow from its key and its tensors, or it could be neither repeated nor resumed."""
    for function, tensors in examples.items():
        first = [tensor[0] for tensor in tensors]
        # An import inside the user's function may move a generator, once. A copy of the model takes that call, so
        # that what the model itself draws on its first call still shows.
        model, flat.model = flat.model, copy_of(flat.model)
        with NoAccidentalBroadcast(ROWS):
            function(*first)
        spare, flat.model = copy_of(model), model
        generators = generator_states()
        outputs = function(*first)
        if generators != generator_states():
            flat.model = spare
            raise InputError(
                f"Random numbers that cannot be tied to the run's seed are drawn{_who_draws(spare, function, first)}. "
                f"Outside `build` and `after_training`, use only torch's {SUPPORTED}."
            )
        attributes = attributes_of(flat.model)
        repeated = function(*first)
        changed = [name for name, value in attributes_of(flat.model).items() if attributes.get(name) != value]
        if changed or not agree(outputs, repeated, tolerance=1e-6):
            raise InputError(
                f"The model or method keeps state between calls{f' (in `{changed[0]}`)' if changed else ''}, which a "
                "checkpoint would lose. Keep it in a buffer, or use `batch.progress`."
            )
    if flat.method.draws is None:
        parameters, buffers, scalars, keys, x = examples[flat.predict]
        one, other = [flat.predict(parameters[0], buffers[0], scalars[0], key, x[0]) for key in keys]
        if not agree(one, other, tolerance=1e-6):
            raise InputError(
                "`predict` draws random numbers, so the method needs a field such as `passes: int = 50`."
                + own_code.place_of_result(flat.method.predict)
            )


def collection_times(method: Method) -> list[float]:
    if not has_hook(method, "collect_state"):
        return []
    return sorted(_shares(method.collection_times, method.collection_times()))


def keep_from(method: Method) -> float:
    """Weights from before a method first collects are never kept."""
    return max([*_shares(method.keep_from, [method.keep_from()]), *collection_times(method)[:1]])


def _shares(hook: Callable[..., Any], values: Iterable[Any]) -> list[float]:
    shares = [float(value) for value in values]
    if not shares or not all(0 <= round(share, 6) <= 1 for share in shares):
        raise InputError(
            f"`{hook.__name__}` must give shares of training, from 0 to 1, but gave {reprlib.repr(shares)}"
            f"{own_code.place_of_result(hook)}."
        )
    return shares


def seed_dependent_attribute(models: Sequence[nn.Module]) -> str | None:
    """A Python attribute that differs between the models, which therefore cannot share one structure."""
    first, *others = map(attributes_of, models)
    return next((name for other in others for name in first | other if first.get(name) != other.get(name)), None)


def why_not_stackable(plan: BlockPlan, function: Program, tensors: list[Tensor]) -> str | None:
    """Stack as `plan` says, and compare with plain calls: a trace freezes any value that escapes to Python."""
    expected = function(*(tensor[1] for tensor in tensors))
    (block,) = plan.blocks(torch.tensor([0, 1][: plan.width]))
    traced_on = [plan.arrange(tensor[block.padded]) for tensor in tensors]
    try:
        program = Stacked(function, plan).program_for(*traced_on)
        outputs = program(*(plan.arrange(tensor[1 - block.padded]) for tensor in tensors))
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # whatever torch cannot trace or batch, the plain call above has just done
        return str(error).splitlines()[0]
    if not agree(expected, [plan.restore(output)[0] for output in outputs], tolerance=1e-4):
        return "it computes with a tensor's values outside torch"
    return None


class NoAccidentalBroadcast(TorchFunctionMode):
    """A column of outputs against a vector of targets compares every row with every other, and trains to the mean."""

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.rows = rows

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        shapes = {arg.shape for arg in args if isinstance(arg, Tensor) and arg.is_floating_point()}
        if shapes >= {(self.rows, 1), (self.rows,)} and func.__name__ not in ("matmul", "view_as", "reshape_as"):
            raise InputError(
                f"`{func.__name__}` is given the shapes (rows, 1) and (rows,), which broadcast to (rows, rows). "
                "Take `output[:, 0]`, or write `y[None]` if all pairs are meant."
            )
        return func(*args, **(kwargs or {}))


def _who_draws(model: nn.Module, function: Program, arguments: list[Tensor]) -> str:
    """The layer, if it is one of torch's, and the line of the user's code."""
    entered: dict[nn.Module, Any] = {}
    layers = []

    def leave(layer: nn.Module, *_: Any) -> None:
        if entered[layer] != generator_states():
            layers.append(f" by the layer '{names[layer]}' ({type(layer).__name__})")

    names = {layer: name for name, layer in model.named_modules() if name and not any(layer.children())}
    for layer in names:
        layer.register_forward_pre_hook(lambda layer, _: entered.update({layer: generator_states()}))
        layer.register_forward_hook(leave)
    place = own_code.place_of_change(lambda: function(*arguments), generator_states)
    return "".join(layers[:1]) + place


def agree(first: Sequence[Tensor], second: Sequence[Tensor], tolerance: float) -> bool:
    """A sum that cancels keeps the rounding of its terms, so the largest value sets the margin for small ones."""
    return all(
        torch.allclose(a, b, tolerance, tolerance / 10 * max(1.0, a.nan_to_num(0, 0, 0).abs().max().item()), True)
        for a, b in zip(first, second, strict=True)
        if a.numel()
    )


def generator_states() -> list[Any]:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    return [random.getstate(), repr(np.random.get_state(legacy=False)), *(state.tolist() for state in states)]
