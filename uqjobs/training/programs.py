"""The programs that train and predict for one shape of run, built once in each process."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from weakref import proxy

import torch
from torch import Tensor, nn

from uqjobs.data.settings import tells_noise
from uqjobs.methods.networks.settings import TabularSettings
from uqjobs.planning.costs import Workload
from uqjobs.planning.packs import step_shape
from uqjobs.planning.timeline import Timeline
from uqjobs.stacking.devices import PATHS, Device
from uqjobs.stacking.products import has_bfloat16
from uqjobs.stacking.programs import Block, BlockPlan, Stacked
from uqjobs.stacking.tracing import Program
from uqjobs.sweep.runs import Run
from uqjobs.training import screening
from uqjobs.training.flat_model import SCALARS, SHARED_BY_PASSES, FlatModel
from uqjobs.training.initial_weights import build
from uqjobs.training.loading import load_method, load_network
from uqjobs.training.step import SHARED_BY_STEPS, Step

log = logging.getLogger("uqjobs")

KEPT = 4  # shapes; each can hold a GPU's worth of graph memory
LOSS_ROWS = 32  # for the learning curve; a whole large batch would cost as much as many compiled steps
# An evaluation only has to rank a run's own checkpoints, and all of them see the same noise. The number does not follow
# the method's `passes`, so that what is trained does not either.
EVALUATION_PASSES = 4
SCREENED_SEEDS = 8
TRIALS, TRIAL_NETWORKS = 3, 5


@dataclass(frozen=True)
class Options:
    device: Device
    path: str = "eager"  # one of `PATHS`
    narrowing: int = 1  # divides the width of blocks and what is scored at once, after memory ran out
    planned: int | None = None  # the runs that blocks need room for; None for any number

    @property
    def compiled(self) -> bool:
        return "compiled" in self.path

    def slower(self) -> "Options":
        """The next path, and after a GPU's last one the CPU."""
        paths = PATHS[self.device]
        following = paths[paths.index(self.path) + 1 :]
        return replace(self, path=following[0]) if following else Options("cpu")


class Programs:
    def __init__(self, run: Run, code_dir: Path, options: Options) -> None:
        setting, sizes = run.setting, run.sizes
        self.method = load_method(setting, code_dir)
        self.network = load_network(run, code_dir)
        self.flat = FlatModel(self.method, self._model(0), sizes.features)
        self.one_step = Step(self.flat, setting.train, known_noise=tells_noise(setting.data.settings))
        self.model_for_each_network = False
        self.options = options
        batch = Timeline.of(setting.train, sizes.train).batch
        if setting.code and not self._stackable(setting.label, batch):
            self.options = replace(options, path="single")
        self.plan = self._plan(batch)
        # A bound method would make a cycle, and a dropped shape's graphs would keep their memory and streams.
        self._trials = partial(Programs._trial_calls, proxy(self))
        bfloat16 = setting.train.precision == "bfloat16"
        if bfloat16 and not (bfloat16 := self.plan.traced and has_bfloat16(options.device)):
            log.warning(
                "%s is trained in float32: bfloat16 needs hardware that has it, and stacked runs.", setting.label
            )
        self.step = Stacked(
            self.one_step,
            replace(self.plan, bfloat16=bfloat16),
            recurrent=True,
            trial_calls=self._trials,
            steady=SHARED_BY_STEPS,
        )
        seldom = self._plan(batch, eager=True)  # a few dozen calls would not earn back a compilation
        self.loss = Stacked(self.one_step.loss, self._plan(min(batch, LOSS_ROWS), eager=True), trial_calls=self._trials)
        self.collect = Stacked(self.one_step.collect, seldom, trial_calls=self._trials)
        self._predictors: dict[BlockPlan, Stacked] = {}

    def predictor(self, rows: int) -> Stacked:
        """Predicts so many rows at a time. Memory sets the width of a GPU's blocks, so more rows make them narrower."""
        plan, places = self.plan, EVALUATION_PASSES if self.method.draws else 1
        if plan.device == "cuda":
            plan = self._plan(rows, places=places)
        elif plan.compiled and not self._workload(rows).repays_compiled_predictions(self._networks(places)):
            plan = self._plan(rows, eager=True)
        predictor = Stacked(self.flat.predict, plan, trial_calls=self._trials, steady=SHARED_BY_PASSES)
        return self._predictors.setdefault(plan, predictor)

    def enter(self, block: Block, keys: Tensor) -> None:
        """Get ready to compute `block`, given the key of every network that it could hold."""
        if self.model_for_each_network:
            self.flat.model = self._model(int(keys[block.networks]))

    def _plan(self, rows: int, *, eager: bool = False, places: int = 1) -> BlockPlan:
        """Each network can use so many `places` in a block."""
        options, workload = self.options, self._workload(rows)
        if options.path == "single":
            return BlockPlan(options.device, 1, options.path)
        options = replace(options, path="eager") if eager else options
        width = max(1, workload.width(options.device, options.compiled, self._networks(places)) // options.narrowing)
        in_lanes = workload.in_lanes(options.device, options.compiled) and options.narrowing == 1
        return BlockPlan(options.device, width, options.path, in_lanes)

    def _networks(self, places: int) -> int | None:
        return self.options.planned and self.options.planned * self.method.networks * places

    def _model(self, key: int) -> nn.Module:
        return build(self.method, self.network, key)

    def _workload(self, rows: int) -> Workload:
        if isinstance(model := self.network.settings, TabularSettings):
            return Workload.of_tabular(rows, model, self.network.layout)
        return Workload(rows, self._layers)

    @cached_property
    def _layers(self) -> tuple[tuple[int, int], ...]:
        with torch.random.fork_rng(devices=[]):
            matrices = [weight for weight in self.network(1).parameters() if weight.dim() > 1]
        return tuple((weight[0].numel(), len(weight)) for weight in matrices) or ((self.network.features, 1),)

    def _stackable(self, label: str, batch: int) -> bool:
        """Try the user's code on the CPU. What cannot be used at all raises an error."""
        models = [self._model(key) for key in range(SCREENED_SEEDS)]
        if self.options.path == "single":  # nothing is stacked, and a debugger should stop at real batches only
            self.model_for_each_network = bool(screening.seed_dependent_attribute(models))
            return False
        examples = screening.examples_for(self.one_step, models[:2], self.trial_scalars())
        screening.check_repeatable(self.flat, examples)
        if attribute := screening.seed_dependent_attribute(models):
            self.model_for_each_network = True
            reason: str | None = f"its `{attribute}` differs between seeds and is not a tensor"
        else:
            reasons = (self._why_not_stackable(function, tensors, batch) for function, tensors in examples.items())
            reason = next(filter(None, reasons), None)
        if reason:
            log.warning("%s cannot be stacked, so its runs train one at a time: %s.", label, reason.rstrip("."))
        return not reason

    def _why_not_stackable(self, function: Program, tensors: list[Tensor], batch: int) -> str | None:
        plan = self._plan(batch, eager=function in (self.one_step.loss, self.one_step.collect))
        return screening.why_not_stackable(BlockPlan("cpu", plan.width, in_lanes=plan.in_lanes), function, tensors)

    def _trial_calls(self, function: Program, example: Sequence[Tensor]) -> list[list[Tensor]]:
        """Made-up data, so that whether a path is trusted does not depend on which runs came first."""
        models = [self._model(key) for key in range(min(TRIAL_NETWORKS, len(example[0])))]
        rows = example[-1].shape[1] // (self.flat.features + (function != self.flat.predict))
        scalars = self.trial_scalars()
        return [screening.examples_for(self.one_step, models, scalars, rows, step)[function] for step in range(TRIALS)]

    def trial_scalars(self) -> Tensor:
        usual = {"weight_decay": 1e-3, "train_rows": 1000.0}
        per_run = [getattr(self.method, name) for name in self.method.per_run]
        return torch.tensor([usual.get(name, 1.0) for name in SCALARS] + per_run)


_kept: dict[Hashable, Programs] = {}


def programs_for(run: Run, code_dir: Path, options: Options) -> Programs:
    shape = step_shape(run.setting, run.split)
    key = shape, options, tells_noise(run.setting.data.settings), torch.get_default_dtype()
    programs = _kept.pop(key, None) or Programs(run, code_dir, options)
    _kept[key] = programs
    if len(_kept) > KEPT:
        del _kept[next(iter(_kept))]
    return programs


def forget_programs() -> None:
    _kept.clear()
