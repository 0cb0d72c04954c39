"""Which runs can train together, and roughly what they cost. Settings alone decide this, so no torch is needed."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil, gcd

from uqjobs.data.layout import Layout
from uqjobs.data.problem import Sizes
from uqjobs.methods.catalog import CATALOG, EstimatorSettings
from uqjobs.methods.networks.settings import MlpSettings, TabularSettings
from uqjobs.planning.costs import Workload
from uqjobs.planning.timeline import Timeline
from uqjobs.stacking.devices import Device
from uqjobs.sweep.runs import Run, Setting, Sweep

GUESSED_HIDDEN = (64, 64)  # for a network that only torch could measure
PACK_SECONDS = 20  # long enough for few shards, short enough for steady progress
PACK_POINTS = {"cpu": 500_000, "cuda": 2_000_000}  # test points held in memory until the shard is written
PACK_WEIGHTS = 20_000_000
PACK_CELLS = {"cpu": 2**25, "cuda": 2**29}  # of float32 inputs; each split in a pack has a table of its own
PACK_ESTIMATORS = 256
SECONDS_PER_COMPONENT = {"cpu": 3e-8, "cuda": 2e-9}  # to predict and score one pass at one point
SECONDS_PER_RUN = 5e-4
HEAD_WORK = {"gaussian": 15, "student_t": 55, "quantile": 60, "mixture": 70, "crps": 200}  # in elements a row

IMPORT_SECONDS = 0.7  # of an estimator's library
TRACE_SECONDS = 0.3
COMPILE_SECONDS = {"cpu": 6.0, "cuda": 20.0}  # for a shape that is not in the cache; one that is takes next to none
COMPILER_IMPORT_SECONDS = 3.0
TABULAR_SAVING = 10.0  # seconds more; on a CPU that network takes three times as long to compile
COLD_SHARE = 0.25  # compiling must save this share of what it costs with an empty cache


@dataclass(frozen=True)
class Group:
    """Runs of one shape. Any slice of `runs` is a valid pack, and slicing changes no result."""

    runs: list[Run]
    compiled: bool  # to be passed to the engine with each pack
    width: int  # runs that fill the device; a narrower pack takes about as long as one this wide
    most: int  # runs that one pack should not exceed; a multiple of `width`
    seconds_per_run: float  # an estimate, in a full pack
    startup_seconds: float  # an estimate, paid once by each process that trains this shape
    planned: int | None = None  # the most runs of this shape that could share a pack; for the engine, like `compiled`

    @property
    def of_estimators(self) -> bool:
        """These are fitted one after another, on the CPU whatever the device."""
        return self.runs[0].setting.is_estimator


def step_shape(setting: Setting, split: int) -> Hashable:
    """Equal for runs whose training step is the same program."""
    sizes, layout = _inputs_of(setting, split)
    if setting.is_estimator:  # each setting stands alone, so that one which its library refuses fails no other
        return setting.digest
    method = setting.method.model_dump_json(exclude={"calibrate", "predictive", *setting.method.per_run})
    batch = Timeline.of(setting.train, sizes.train).batch
    code = tuple(sorted(setting.code.items()))
    train = setting.train
    update = train.optimizer, train.beta, train.averages, train.clip_norm is not None, train.precision
    return setting.model.model_dump_json(), method, code, setting.revision, sizes.features, layout, batch, update


def group_runs(sweep: Sweep, wanted: Collection[str], device: Device) -> list[Group]:
    """Group the runs whose ids are in `wanted`, each id once.

    Whether a shape is compiled, and how wide its blocks are, follows from the whole sweep and not from what is left of
    it or what is cached, so that an interrupted sweep computes what an undisturbed one does.
    """
    packs: dict[Setting, list[_Packable]] = {}  # for each split
    alike: dict[Hashable, _Packable] = {}
    for setting in sweep.settings:
        packs[setting], by_inputs = [], dict[Hashable, _Packable]()
        for split in range(len(setting.data.sizes)):
            if (inputs := _inputs_of(setting, split)) not in by_inputs:
                shape = step_shape(setting, split)
                key = shape, _schedule(setting), setting.data.digest, inputs
                by_inputs[inputs] = alike.setdefault(key, _Packable(shape, setting, *inputs))
            packs[setting].append(by_inputs[inputs])
            by_inputs[inputs].planned += len(sweep.seeds)
    missing = set(wanted)
    # Where two labels share an id, the one that wants its weights saved stands for both.
    for run in sorted(sweep.runs(), key=lambda run: (not run.setting.save_model, run.split, run.seed)):
        if run.run_id in missing:
            missing.remove(run.run_id)
            packs[run.setting][run.split].runs.append(run)
    compiled = _worth_compiling((each for each in alike.values() if not each.setting.is_estimator), device)
    planned = {each.shape: each.planned for each in sorted(alike.values(), key=lambda each: each.planned)}  # the most
    return [each.group(device, each.shape in compiled, planned[each.shape]) for each in alike.values() if each.runs]


def _inputs_of(setting: Setting, split: int) -> tuple[Sizes, Layout]:
    """Only the tabular network tells layouts of one width apart."""
    return setting.data.sizes[split], setting.data.layout(split) if isinstance(setting.model, TabularSettings) else ()


def _schedule(setting: Setting) -> Hashable:
    train = setting.train.model_dump_json(exclude={"lr", "weight_decay", "clip_norm"})
    return train, setting.method.calibrate, setting.method.as_gaussian


@dataclass
class _Packable:
    """Runs that can share a pack. `setting` is any of theirs."""

    shape: Hashable
    setting: Setting
    sizes: Sizes
    layout: Layout
    planned: int = 0  # in the whole sweep
    runs: list[Run] = field(default_factory=list)  # still wanted

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline.of(self.setting.train, self.sizes.train)

    @cached_property
    def workload(self) -> Workload:
        if isinstance(model := self.setting.model, TabularSettings):
            return Workload.of_tabular(self.timeline.batch, model, self.layout)
        hidden = model.hidden if isinstance(model, MlpSettings) else GUESSED_HIDDEN
        return Workload.of_mlp(self.timeline.batch, self.sizes.features, hidden)

    def seconds(self, runs: int, device: Device, compiled: bool) -> float:
        method = self.setting.method
        layers, loss = 1.0, HEAD_WORK.get(getattr(method, "head", ""), 0.0)
        if record := CATALOG.get(method.method):
            layers, loss = record.layer_work, loss + record.loss_work
        steps = self.timeline.steps * (2 if self.setting.train.refit else 1)
        components = method.networks * (method.draws or 1) * sum(self.sizes[2:])
        training = steps * self.workload.seconds(device, compiled, runs * method.networks, layers=layers, loss=loss)
        return training + runs * (components * SECONDS_PER_COMPONENT[device] + SECONDS_PER_RUN)

    def most_in_memory(self, device: Device) -> int:
        """The runs whose rows and test predictions fit. They are in the order of their splits."""
        tables = len({(run.split, run.seed * self.setting.data.drawn_per_seed) for run in self.runs})
        fitting = PACK_CELLS[device] // (sum(self.sizes[1:]) * (self.sizes.features + 1))
        most = PACK_POINTS[device] // self.sizes.test
        return most if tables <= fitting else min(most, max(1, fitting) * (len(self.runs) // tables))

    def group(self, device: Device, compiled: bool, planned: int) -> Group:
        if isinstance(method := self.setting.method, EstimatorSettings):
            seconds = method.fit_seconds(self.sizes.train, self.sizes.features) * (2 if self.setting.train.refit else 1)
            most = max(1, min(self.most_in_memory("cpu"), int(PACK_SECONDS / seconds), PACK_ESTIMATORS))
            return Group(self.runs, False, 1, most, seconds, IMPORT_SECONDS)
        networks = self.setting.method.networks
        block = self.workload.width(device, compiled, planned * networks)
        seconds = self.seconds(block, device, compiled) / block
        weights = self.workload.weights * networks * self.setting.method.weight_copies
        fits = max(1, min(self.most_in_memory(device), PACK_WEIGHTS // weights))
        # An ensemble's runs come in numbers that fill whole blocks, where that is not too many.
        width = min(block // gcd(block, networks) if compiled else ceil(block / networks), fits)
        most = width * max(1, min(fits, max(int(PACK_SECONDS / seconds), 128)) // width)
        return Group(
            self.runs, compiled, width, most, seconds, COMPILE_SECONDS[device] if compiled else TRACE_SECONDS, planned
        )


def _worth_compiling(packables: Iterable[_Packable], device: Device) -> set[Hashable]:
    savings: dict[Hashable, float] = defaultdict(float)
    for each in packables:
        if device == "cpu" and each.workload.waves:
            savings.setdefault(each.shape, -TABULAR_SAVING)
        savings[each.shape] += each.seconds(each.planned, device, False) - each.seconds(each.planned, device, True)
    cost = COLD_SHARE * COMPILE_SECONDS[device]
    worthwhile = {shape: saving - cost for shape, saving in savings.items() if saving > cost}
    return set(worthwhile) if sum(worthwhile.values()) > COLD_SHARE * COMPILER_IMPORT_SECONDS else set()
