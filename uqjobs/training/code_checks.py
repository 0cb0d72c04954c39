"""Find out before any training whether the user's models and methods can be used.

These checks run once for a sweep. Those that also decide how a shape is stacked are in `screening`.
"""

import logging
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uqjobs import own_code
from uqjobs.data.settings import tells_noise
from uqjobs.errors import InputError
from uqjobs.folder import Folder
from uqjobs.methods.base import Method, has_hook
from uqjobs.methods.heads import HeadMethod
from uqjobs.methods.networks.base import Network, member_of
from uqjobs.methods.networks.layers import copy_of, peculiarity_of, probe
from uqjobs.planning.packs import step_shape
from uqjobs.planning.timeline import Timeline
from uqjobs.stacking.noise import KeyedNoise, SharedNoise
from uqjobs.sweep.runs import Run, Sweep
from uqjobs.training import screening
from uqjobs.training.after_training import after_training
from uqjobs.training.estimator_calls import make_estimator
from uqjobs.training.flat_model import FlatModel
from uqjobs.training.initial_weights import build, seeded
from uqjobs.training.programs import Options, Programs, programs_for

log = logging.getLogger("uqjobs")

STAGE_ROWS = 1009  # made up, to try `after_training` on; enough for most matrices to have full rank


def check_own_code(folder: Folder, sweep: Sweep) -> None:
    checked = set()
    for setting in sweep.settings:
        run, known_noise = Run("", setting, 0, sweep.seeds[0]), tells_noise(setting.data.settings)
        shape = step_shape(setting, run.split), known_noise, _has_full_batches(run)
        if setting.code and shape not in checked:
            checked.add(shape)
            try:
                _check(folder, run)
            except InputError as error:
                raise InputError(f"methods.{setting.label}: {error}{own_code.place_of(error)}") from error
            except Exception as error:
                raise InputError(
                    f"methods.{setting.label}: trying {' with '.join(setting.code)} raised {own_code.describe(error)}"
                ) from error


def _check(folder: Folder, run: Run) -> None:
    if run.setting.is_estimator:  # a trial fit may cost as much as a run, or fail for want of rows
        make_estimator(run.setting, folder.code, seed=0)
        return
    programs = programs_for(run, folder.code, Options("cpu"))
    method, network, flat = programs.method, programs.network, programs.flat
    _check_keeps_seed(method, network)
    if run.setting.method.method in run.setting.code:
        check_keeps_layers(method, network)
    scalars = programs.trial_scalars()
    examples = screening.examples_for(programs.one_step, [build(method, network, key) for key in range(2)], scalars)
    parameters, buffers, _, keys, x = examples[flat.predict]
    if method.networks > 1 and torch.equal(*parameters) and torch.equal(*buffers):
        cause = "Every member starts from the same weights"
        if _has_full_batches(run) and method.draws is None:
            raise InputError(f"{cause} and sees the same batch, so all would be equal. Initialise them at random.")
        log.warning("%s: %s, so they differ only through training.", run.setting.label, cause)
    for key in keys:
        _check_predictions(flat, (parameters[0], buffers[0], scalars), key, x[0].view(-1, flat.features))
    _check_hooks(programs, examples)
    if isinstance(method, HeadMethod) and run.setting.method.method in run.setting.code:
        _check_trains_noise(programs, examples)


def _check_trains_noise(programs: Programs, examples: screening.Examples) -> None:
    """A loss that reads only the mean would leave a head's noise as it was initialised."""
    flat, step = programs.flat, programs.one_step
    if step.own_rule or has_hook(flat.method, "after_training"):  # either may set the noise
        return
    parameters, buffers, scalars, key, x = (tensor[0].clone() for tensor in examples[flat.predict])
    method, _ = flat.read(scalars)
    tensors = flat.trained.split(parameters.requires_grad_()) | flat.fixed.split(buffers)
    x = x.view(-1, flat.features)
    try:
        prediction, _ = flat.call(lambda model: method.predict(model.eval(), x), tensors, KeyedNoise(key))
        if not isinstance(prediction.mean, Tensor) or not isinstance(prediction.aleatoric, Tensor):
            return
        sums = prediction.mean.sum(), prediction.aleatoric.sum()
        of_mean, of_noise = (torch.autograd.grad(each, parameters, retain_graph=True)[0] != 0 for each in sums)
    except RuntimeError:  # `predict` has worked without gradients, and need not give any
        return
    if not (noise_only := of_noise & ~of_mean).any():
        return
    arguments = [tensor[0].clone() for tensor in examples[step]]
    for progress in (0.0, 0.5, 1.0):  # a loss may turn to the noise only late in training
        arguments[-3][step.reads.index("progress")] = progress
        if flat.trained.join(step.loss_and_gradients(*arguments)[1])[noise_only].any():
            return
    raise InputError(
        f"`loss` never trains the noise that the head predicts{own_code.place_of_result(method.loss)}. "
        "Set `head: constant` to fit one noise level afterwards, or use the prediction's `aleatoric` in the loss."
    )


def _check_hooks(programs: Programs, examples: screening.Examples) -> None:
    """Try what `screening` has not, and predict with what the hooks leave."""
    method, flat, step = programs.method, programs.flat, programs.one_step
    screening.keep_from(method)
    arguments = [tensor[0] for tensor in examples[step]]
    if step.own_rule and all(map(torch.equal, step(*arguments), arguments)):
        raise InputError(
            "`update_parameters` changes nothing. Change each parameter in place, as in `parameter.sub_(...)`"
            f"{own_code.place_of_result(method.update_parameters)}."
        )
    parameters, buffers, scalars, key, x = (tensor[0] for tensor in examples[flat.predict])
    weights = untouched = torch.cat([parameters, buffers])
    if has_hook(method, "collect_state"):
        (weights,) = step.collect(parameters, buffers, scalars, key)
    if has_hook(method, "after_training"):
        rows = torch.randn(STAGE_ROWS, flat.features + 1, generator=torch.Generator().manual_seed(0))
        with screening.NoAccidentalBroadcast(STAGE_ROWS):
            weights = after_training(programs, method, 0, weights, scalars, rows)
    if weights is not untouched:
        parameters, buffers = weights.split([flat.trained.size, flat.fixed.size])
        _check_predictions(flat, (parameters, buffers, scalars), key, x.view(-1, flat.features))


def _has_full_batches(run: Run) -> bool:
    return Timeline.of(run.setting.train, run.sizes.train).batch >= run.sizes.train


def _check_keeps_seed(method: Method, network: Network) -> None:
    """Code that seeds a generator leaves it in the same state, whatever state it found."""
    after = []
    for seed in range(2):
        with _generators_at(seed):
            method.build(network)
            after.append(screening.generator_states())
    if not any(one == other for one, other in zip(*after, strict=True)):
        return
    with _generators_at(0):
        place = own_code.place_of_change(lambda: method.build(network), _seeds)
    raise InputError(
        f"Building the model seeds a global generator{place}, so that all seeds and members would start alike. "
        "Remove that call: each network is seeded already. For numbers that all should share, use a generator of "
        "your own, such as `torch.Generator().manual_seed(0)`."
    )


@contextmanager
def _generators_at(seed: int) -> Iterator[None]:
    with seeded(2**31 + 17 + seed):
        # Both move on now, so that their key arrays change again only if they are seeded, or after many draws.
        random.random(), np.random.random()
        yield


def _seeds() -> Any:
    return torch.initial_seed(), random.getstate()[1][0], np.random.get_state()[1][0]


@dataclass(frozen=True)
class _Marking(Network):
    """Marks the modules of each network that it gives out. A copy keeps its mark, and a replacement has none."""

    given: list[nn.Module] = field(default_factory=list)

    def __call__(self, outputs: int) -> nn.Module:
        net = super().__call__(outputs)
        for name, module in net.named_modules():
            vars(module)["uqjobs_mark"] = len(self.given), name
        self.given.append(copy_of(net))
        return net


def check_keeps_layers(method: Method, network: Network) -> None:
    """The user's `build` may call probly's transforms, which replace layers and rebuild every nn.Sequential."""
    marking = _Marking(network.settings, network.features, network.factory)
    model = build(method, marking, 0)
    kept = {mark for module in model.modules() if (mark := vars(module).get("uqjobs_mark"))}
    for index, net in enumerate(marking.given):
        lost = {name: module for name, module in net.named_modules() if (index, name) not in kept}
        for name, module in lost.items():
            if isinstance(module, nn.Linear | nn.Conv2d | nn.Sequential) and (reason := peculiarity_of(module)):
                raise InputError(
                    f"`build` replaces the layer '{name}' ({type(module).__name__}), and would lose that {reason}. "
                    "probly's transforms keep only plain, trainable layers and plain nn.Sequentials."
                )
        if any(isinstance(module, nn.Sequential) for module in lost.values()):
            expected, found = probe(net, network.example), probe(member_of(copy_of(net)), network.example)
            if found.shape != expected.shape or not torch.allclose(found, expected, equal_nan=True):
                raise InputError(
                    f"probly would change what {network.name} computes: it flattens nested nn.Sequentials. "
                    "Keep blocks that `forward` picks by position in an nn.ModuleList."
                )


class _OneNumberEach(SharedNoise):
    """Each draw is one number throughout, so that only the model itself can tell rows apart."""

    def __init__(self, key: Tensor) -> None:
        KeyedNoise.__init__(self, key)

    def shared(self, shape: Sequence[int]) -> Sequence[int]:
        return [1] * len(shape)


def _check_predictions(flat: FlatModel, tensors: tuple[Tensor, Tensor, Tensor], key: Tensor, x: Tensor) -> None:
    found = flat.one_pass(*tensors, _OneNumberEach(key), x)
    mixed = min(2, flat.method.networks * (flat.method.draws or 1))
    flat.predictive(found[:, :, None].expand(-1, -1, mixed, -1, -1))  # which checks the values
    # Half of the rows move, and the others are replaced by rows that lie far to either side.
    half = len(x) // 2
    for shift in (-5, 5):
        moved = flat.one_pass(*tensors, _OneNumberEach(key), torch.cat([x[half:] + shift, x[:half]]))
        if not screening.agree([found[..., :half]], [moved[..., -half:]], tolerance=1e-3):
            raise InputError(
                "A row's prediction depends on its position or on the other rows. Look for a statistic over the rows, "
                "a BatchNorm with `track_running_stats=False`, or a sequence layer without `batch_first=True`."
            )
