"""From a sweep file to its settings: data sets × methods × the points of their axes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

from uqjobs.data.problem import DataRef
from uqjobs.data.settings import DataSettings, tells_noise
from uqjobs.data.sources import Sources
from uqjobs.errors import InputError
from uqjobs.methods.catalog import CATALOG, REVISIONS, MethodSettings, network_methods
from uqjobs.methods.networks.settings import ModelSettings, TabularSettings
from uqjobs.sweep.axes import axis_kind, options_of
from uqjobs.sweep.defaults import TabularTraining
from uqjobs.sweep.document import Document
from uqjobs.sweep.identity import setting_digest
from uqjobs.sweep.runs import Setting, Sweep
from uqjobs.sweep.sections import Section, alternatives, merge_model, merge_train
from uqjobs.sweep.training import TrainSettings
from uqjobs.sweep.variants import OVERRIDABLE, Variant, Variants, data_variants, name_ending

MAX_RUNS = 1_000_000
MAX_SETTINGS = 100_000
MAX_DATA_SETS = 1_000

DEFAULT_CALIBRATION = 0.15
MIN_CONFORMAL_ROWS = 19  # with n rows, the widest finite interval covers n / (n + 1)


class MergedLevels(NamedTuple):
    """One method on one data entry, with its levels merged and its axes not yet expanded."""

    label: str
    model: Section
    train: Section
    method: Section

    def samples(self, document: Document) -> int:
        return document.samples if any(section.is_random() for section in self[1:]) else 1


def expand_sweep(document: Document, sources: Sources, variants: Variants) -> Sweep:
    seeds = document.seed_list()
    plan = _plan(document, len(seeds))
    settings: dict[tuple[str, str, str], Setting] = {}  # an overridden axis or a rounded draw can repeat a point
    names: set[str] = set()
    runs = 0
    for entry, blocks in plan:
        for data, apart in data_variants(entry, document.samples):
            if data.name in names:
                raise InputError(f"{entry.path}: two data sets are called {data.name!r}. {_naming_advice(data)}")
            names.add(data.name)
            for setting in _settings_on(_DataSet(data, apart, entry, sources), blocks, document, variants):
                if settings.setdefault((setting.dataset, setting.label, setting.digest), setting) is setting:
                    runs += len(setting.data.sizes) * len(seeds)
                    _check_limit(runs, MAX_RUNS, "runs")
    _check_reported_apart(settings.values())
    return Sweep(document.name, seeds, list(settings.values()))


def _plan(document: Document, seeds: int) -> list[tuple[Section, list[MergedLevels]]]:
    """Merge the levels, and count what they would expand to before anything is expanded or read."""
    models, trainings = alternatives(document.model, "model"), alternatives(document.train, "train")
    methods = [
        (label, method)
        for label, written in document.method_entries().items()
        for method in alternatives(written, f"methods.{label}")
    ]
    entries = [entry for path, written in document.data_entries().items() for entry in alternatives(written, path)]

    def levels(entry: Section, method: Section) -> list[list[Section]]:
        return [models, entry.part("model"), method.part("model"), trainings, entry.part("train"), method.part("train")]

    _check_limit(len(entries), MAX_DATA_SETS, "data sets")
    _check_limit(len(entries) * len(methods), MAX_SETTINGS, "settings")
    merges = sum(prod(map(len, levels(entry, method))) for entry in entries for _, method in methods)
    _check_limit(merges, MAX_SETTINGS, "settings")
    plan = []
    data_sets = settings = 0
    for entry in entries:
        data = entry.without(*OVERRIDABLE)
        points = data.count() * (document.samples if data.is_random() else 1)
        data_sets += points
        blocks = []
        for label, method in methods:
            for block in _merged(label, method, product(*levels(entry, method))):
                settings += points * block.samples(document) * prod(section.count() for section in block[1:])
                _check_limit(settings, MAX_SETTINGS, "settings")
                blocks.append(block)
        plan.append((data, blocks))
    _check_limit(data_sets, MAX_DATA_SETS, "data sets")
    _check_limit(settings * seeds, MAX_RUNS, "runs")
    return plan


def _merged(label: str, method: Section, choices: Iterable[tuple[Section, ...]]) -> Iterator[MergedLevels]:
    """Each choice has three levels of `model` and three of `train`. Of them all, an estimator takes `refit` alone."""
    networks, estimators = _by_kind(label, method.without(*OVERRIDABLE))
    if estimators and not networks:
        _check_names_no_network(method)
    refits = []
    for chosen in choices:
        model, train = merge_model(chosen[:3]), merge_train(chosen[3:])
        if networks:
            yield MergedLevels(label, model, train, networks)
        if estimators and (refit := train.values.get("refit")) not in refits:
            refits.append(refit)
            yield MergedLevels(label, Section("model", {"kind": "mlp"}), train.only("refit"), estimators)


def _by_kind(label: str, method: Section) -> tuple[Section | None, Section | None]:
    """The entry for network methods and for estimators. A grid over `method` may name some of each."""
    if "estimator" in method.values:
        return None, method
    written, fitted = method.values.get("method", label), [name for name in CATALOG if name not in network_methods()]
    names = options_of(written) or [written]
    kinds = [name for name in names if name not in fitted], [name for name in names if name in fitted]
    if not all(kinds):
        return (None, method) if kinds[1] else (method, None)
    axis = axis_kind(written)
    networks, estimators = (replace(method, values={**method.values, "method": {axis: kind}}) for kind in kinds)
    return networks, estimators


def _check_names_no_network(method: Section) -> None:
    for part in OVERRIDABLE:
        for level in method.part(part):
            for key in level.without("refit").values:
                raise InputError(f"{level.path_of(key)}: an estimator has no `{part}.{key}`, which is for networks.")


class _DataSet:
    """One data set, which gains calibration rows for the methods that need them, and ranks for the tabular network."""

    def __init__(self, settings: DataSettings, apart: dict[str, Any], section: Section, sources: Sources) -> None:
        self.settings, self.section, self._sources = settings, section, sources
        self.compared, self.ending = {f"data.{key}": value for key, value in apart.items()}, name_ending(apart)
        self._references: dict[tuple[float, bool], DataRef] = {}

    def reference_for(self, method: MethodSettings, tabular: bool) -> DataRef:
        share = self.settings.calibration
        if method.calibrate != "none" and "calibration" not in self.section.values:
            share = DEFAULT_CALIBRATION
        if (share, tabular) not in self._references:
            try:
                plain = self._sources.reference(self.settings.model_copy(update={"calibration": share}))
            except InputError as error:
                source = getattr(self.settings, "path", None) or getattr(self.settings, "loader", self.settings.name)
                raise InputError(f"{self.section.path} ({source}): {error}") from error
            self._references[share, False], self._references[share, True] = plain, plain.spread_by_rank()
        return self._references[share, tabular]


def _settings_on(
    data: _DataSet, blocks: list[MergedLevels], document: Document, variants: Variants
) -> Iterator[Setting]:
    for block in blocks:
        for sample in range(block.samples(document)):
            for reference, model, train, method in _points(data, block, sample, variants):
                ending = name_ending(compared := model.compared | train.compared | method.compared)
                yield Setting(
                    setting_digest(reference.digest, model.digest, train.digest, method.digest),
                    data.settings.name,
                    block.label + ending,
                    reference,
                    model.settings,
                    train.settings,
                    method.settings,
                    code=model.code | method.code,
                    axes=model.axes | train.axes | method.axes,
                    save_model=document.save_models,
                    revision=REVISIONS["shared"],
                    training_digest=setting_digest(
                        reference.digest, model.digest, train.digest, method.training_digest
                    ),
                    compared=compared | data.compared,
                    dataset_ending=data.ending,
                    label_ending=ending,
                )


def _points(
    data: _DataSet, block: MergedLevels, sample: int, variants: Variants
) -> Iterator[tuple[DataRef, Variant[ModelSettings], Variant[TrainSettings], Variant[MethodSettings]]]:
    """Every combination of the sections' points. The tabular network brings its own head and training defaults."""
    has_validation, known_noise = data.settings.validation > 0, tells_noise(data.settings)
    trainings_for = cache(partial(variants.trainings, block.train, sample, has_validation))
    by_kind: dict[bool, list[Variant[ModelSettings]]] = {}
    for model in variants.models(block.model, sample, data.settings):
        by_kind.setdefault(isinstance(model.settings, TabularSettings), []).append(model)
    for tabular, models in by_kind.items():
        methods = variants.methods(block.method, sample, block.label, known_noise=known_noise, tabular=tabular)
        if not has_validation:
            _check_needs_no_validation(data, trainings_for(None), methods)
        for method in methods:
            reference = data.reference_for(method.settings, tabular)
            _check_calibration_rows(data, reference, method)
            # By the first split, so that further splits change no run.
            defaults = TabularTraining(reference.sizes[0].train, has_validation, *variants.rule_and_prior(method))
            yield from product([reference], models, trainings_for(defaults if tabular else None), [method])


def _check_needs_no_validation(
    data: _DataSet, trainings: list[Variant[TrainSettings]], methods: list[Variant[MethodSettings]]
) -> None:
    cause = f"needs validation rows, but {data.section.path_of('validation')} is 0"
    for train, key in product(trainings, ("patience", "refit")):
        if getattr(train.settings, key):
            raise InputError(f"{train.section.path_of(key)} {cause}.")
    if tells_noise(data.settings):
        return
    for method in methods:
        if getattr(method.settings, "head", None) == "constant":
            raise InputError(
                f"{method.section.path}: fitting the noise level of `head: constant` {cause}. "
                "Keep some validation rows, or let the network learn the noise with `head: gaussian`."
            )


def _check_calibration_rows(data: _DataSet, reference: DataRef, method: Variant[MethodSettings]) -> None:
    calibrate = method.settings.calibrate
    needed = {"none": 0, "rescale": 1, "conformal": MIN_CONFORMAL_ROWS}[calibrate]
    if (rows := min(sizes.calibration for sizes in reference.sizes)) < needed:
        purpose = " for a 95% interval" if calibrate == "conformal" else ""
        raise InputError(
            f"{method.section.path_of('calibrate')}: {calibrate} needs {needed} or more calibration rows{purpose}, "
            f"but {data.settings.name} has {rows}. Raise {data.section.path_of('calibration')}."
        )


def _check_reported_apart(settings: Iterable[Setting]) -> None:
    """Settings that share a label are chosen among, and those that share their runs are scored together."""
    by_label: dict[tuple[str, str], Setting] = {}
    by_digest: dict[str, Setting] = {}
    for setting in settings:
        other = by_label.setdefault((setting.dataset, setting.label), setting)
        if (other.base_label, other.compared) != (setting.base_label, setting.compared):
            raise InputError(f"methods: two would be called {setting.label!r}. Give each a label of its own.")
        if (other := by_digest.setdefault(setting.digest, setting)).data.tests != setting.data.tests:
            raise InputError(
                f"data: {other.dataset!r} and {setting.dataset!r} train the same models, but differ in `tests`. "
                "Keep one, with all the test sets, and give severities as a plain list."
            )


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(
            f"The sweep has at least {min(count, 10**30):,} {what}, and the limit is {limit:,}. "
            "Use fewer seeds or a smaller grid, or a random search in its place."
        )


def _naming_advice(data: Any) -> str:
    if data.kind == "uci":
        return f"Give one another name, as in {{kind: uci, dataset: {data.dataset}, name: {data.dataset}-2}}."
    return "Give one another `name`."
