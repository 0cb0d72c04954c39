"""From a section with axes to the checked settings of each of its points."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uqjobs import own_code
from uqjobs.data.settings import DATA_KINDS, DataSettings
from uqjobs.data.uci import BENCHMARKS
from uqjobs.errors import InputError, suggest
from uqjobs.methods.catalog import (
    CATALOG,
    SEED_KEYS,
    EstimatorSettings,
    MethodSettings,
    OwnEstimatorSettings,
    OwnMethodSettings,
)
from uqjobs.methods.networks.settings import (
    MODEL_KINDS,
    ModelSettings,
    OwnModelSettings,
    TabularSettings,
    model_settings,
)
from uqjobs.settings import Settings
from uqjobs.sweep.defaults import TabularTraining, default_kind, on_tabular
from uqjobs.sweep.identity import rule_and_prior, section_digest, training_digest
from uqjobs.sweep.sections import Section
from uqjobs.sweep.training import TrainSettings
from uqjobs.sweep.validation import is_one_line, shown, validate

OVERRIDABLE = ("model", "train")


@dataclass(frozen=True)
class Variant[S: Settings]:
    settings: S
    digest: str
    axes: dict[str, Any]
    compared: dict[str, Any]
    code: dict[str, str]
    section: Section
    training_digest: str


class Variants:
    """Checks points of the model, train and method sections, and freezes the user's code that they name."""

    def __init__(self, base: Path) -> None:
        self.base = base
        self.snapshots: dict[str, own_code.Snapshot] = {}

    def models(self, section: Section, sample: int, data: DataSettings) -> list[Variant[ModelSettings]]:
        models = [_model(point, section, data) for point in section.points("model", sample)]
        return self._variants(models, section, "model.", "factory")

    def trainings(
        self, section: Section, sample: int, has_validation: bool, defaults: TabularTraining | None
    ) -> list[Variant[TrainSettings]]:
        trainings = [validate(TrainSettings, point, section.path_of) for point in section.points("train", sample)]
        if defaults:
            trainings = list(map(defaults.fill, trainings))
        if not has_validation:
            trainings = [training.model_copy(update={"keep": "last"}) for training in trainings]
        return self._variants(trainings, section, "train.")

    def methods(
        self, section: Section, sample: int, label: str, *, known_noise: bool, tabular: bool
    ) -> list[Variant[MethodSettings]]:
        methods = [_method(point, section, label) for point in section.points("method", sample)]
        methods = [method.with_head(constant=known_noise, tabular=tabular) for method in methods]
        if tabular:
            methods = list(map(on_tabular, methods))
        return self._variants(methods, section, "", "estimator" if "estimator" in section.values else "method")

    def rule_and_prior(self, method: Variant[MethodSettings]) -> tuple[bool, bool]:
        return rule_and_prior(method.settings, [self.snapshots[reference] for reference in method.code])

    def _variants[S: Settings](
        self, points: list[S], section: Section, prefix: str, code_key: str = ""
    ) -> list[Variant[S]]:
        searched, compared = section.searched(), section.compared()
        variants = []
        for settings in points:
            code = {}
            if isinstance(settings, OwnModelSettings | OwnMethodSettings | OwnEstimatorSettings):
                reference = getattr(settings, code_key)
                code[reference] = self._snapshot(reference, section.path_of(code_key))
            values = settings.model_dump(mode="json", include=set(searched))
            axes = {prefix + key: values[key] for key in searched if key not in compared}
            reported = {prefix + key: values[key] for key in compared}
            digests = {reference: snapshot.digest for reference, snapshot in code.items()}
            digest = section_digest(settings, code)
            trained = training_digest(settings, code) if isinstance(settings, MethodSettings) else digest
            variants.append(Variant(settings, digest, axes, reported, digests, section, trained))
        return variants

    def _snapshot(self, reference: str, path: str) -> own_code.Snapshot:
        if reference not in self.snapshots:
            try:
                self.snapshots[reference] = own_code.snapshot(reference, self.base)
            except InputError as error:
                raise InputError(f"{path}: {error}") from error
        return self.snapshots[reference]


def data_variants(section: Section, samples: int) -> Iterator[tuple[DataSettings, dict[str, Any]]]:
    """Each point is a data set of its own. It comes with the values that set it apart, which end its name."""
    searched = [key for key in section.searched() if key not in ("kind", "name", "dataset", "path", "loader")]
    draws = range(samples if section.is_random() else 1)
    points = (_data(point, section) for sample in draws for point in section.points("data", sample))
    variants = list({each.model_dump_json(): each for each in points}.values())  # two draws may round alike
    values = [each.model_dump(mode="json") for each in variants]
    apart = [part for key in searched for part in _differing(key, [each.get(key) for each in values])]
    for index, settings in enumerate(variants):
        name = settings.name or _default_name(settings)
        if not is_one_line(name):
            raise InputError(f"{section.path_of('name')}: {name!r} must be one line of visible text.")
        values_apart = {key: taken[index] for key, taken in apart}
        yield settings.model_copy(update={"name": name + name_ending(values_apart)}), values_apart


def name_ending(values: dict[str, Any]) -> str:
    """What a data set's name or a method's label gains from the values that it is reported at."""
    return f" ({', '.join(f'{key}={_brief(value)}' for key, value in values.items())})" if values else ""


def _differing(key: str, values: list[Any]) -> list[tuple[str, list[Any]]]:
    """A key with its value at each point. Of a mapping, such as `indices`, only the parts that differ are named."""
    if not all(isinstance(value, dict) for value in values):
        return [(key, values)]
    parts = []
    for name in dict.fromkeys(name for value in values for name in value):
        taken = [value.get(name) for value in values]
        if any(each != taken[0] for each in taken):
            if all(isinstance(each, list) and len(each) == 1 for each in taken):
                taken = [each for [each] in taken]
            parts += _differing(f"{key}.{name}", taken)
    return parts


def _data(point: dict[str, Any], section: Section) -> DataSettings:
    kind = point.get("kind")
    if kind is None:
        raise InputError(f"{section.path_of('kind')} is required. Choices: {', '.join(DATA_KINDS)}.")
    if not isinstance(kind, str) or kind not in DATA_KINDS:
        raise InputError(f"{section.path_of('kind')}: {shown(kind)} is not valid. {suggest(kind, DATA_KINDS)}")
    if kind == "uci" and "dataset" not in point:
        if not isinstance(name := point.get("name"), str) or name not in BENCHMARKS:
            raise InputError(
                f"{section.path_of('name')}: {shown(name)} is not a UCI data set. {suggest(name, BENCHMARKS)}"
            )
        point = {**point, "dataset": name}
    return validate(DATA_KINDS[kind], point, section.path_of, OVERRIDABLE)


def _model(point: dict[str, Any], section: Section, data: DataSettings) -> ModelSettings:
    if "factory" not in point:
        point = {"kind": default_kind(data, point), **point}
        if not isinstance(kind := point["kind"], str) or kind not in MODEL_KINDS:
            raise InputError(f"{section.path_of('kind')}: {shown(kind)} is not valid. {suggest(kind, MODEL_KINDS)}")
        for key in point.keys() & TabularSettings.model_fields.keys() - MODEL_KINDS[kind].model_fields.keys():
            raise InputError(f"{section.path_of(key)}: only the tabular network has it. Add `kind: tabular`.")
    return validate(model_settings(point), point, section.path_of, ("factory",))


def _method(point: dict[str, Any], section: Section, label: str) -> MethodSettings:
    if "estimator" in point:
        return _own_estimator(point, section)
    name = (point := {"method": label, **point})["method"]
    if isinstance(name, str) and (":" in name or name.endswith(".py")) and "method" in section.values:
        return validate(OwnMethodSettings, point, section.path_of)
    if not isinstance(name, str) or name not in CATALOG:
        is_label = "method" not in section.values
        advice = "Your own is written as file.py:Class."
        advice = "If it is a label, add a `method` key or an `estimator` key." if is_label else advice
        where = section.path_of("" if is_label else "method")
        raise InputError(f"{where}: {shown(name)} is not a method. {suggest(name, CATALOG)} {advice}")
    schema = CATALOG[name].settings
    for key in (key for key in point if key not in schema.model_fields):
        if owners := [other for other, record in CATALOG.items() if key in record.settings.model_fields]:
            raise InputError(
                f"{section.path_of(key)}: {name} has no `{key}`, which belongs to {', '.join(owners)}. "
                f"{suggest(key, schema.model_fields)}"
            )
        for part, keys in (("model", TabularSettings.model_fields), ("train", TrainSettings.model_fields)):
            if key in keys and (key == "refit" or not issubclass(schema, EstimatorSettings)):
                raise InputError(f"{section.path_of(key)}: unknown key. Did you mean '{part}: {{{key}: ...}}'?")
    return validate(schema, point, section.path_of, OVERRIDABLE)


def _own_estimator(point: dict[str, Any], section: Section) -> OwnEstimatorSettings:
    if "method" in point:
        raise InputError(
            f"{section.path}: give `method` or `estimator`, not both. If the estimator has a setting called `method`, "
            "name a function of yours that makes it."
        )
    for key in (key for key in SEED_KEYS if key in point):
        raise InputError(
            f"{section.path_of(key)}: every seed would give the same model. Remove it: each run is seeded already."
        )
    return validate(OwnEstimatorSettings, point, section.path_of)


def _default_name(settings: Any) -> str:
    match settings.kind:
        case "uci":
            return settings.dataset
        case "table":
            return Path(settings.path.removesuffix(".gz")).stem
        case "loader":
            return settings.loader.rpartition(":")[2]
    return settings.kind


def _brief(value: Any) -> str:
    return value if isinstance(value, str) and is_one_line(value) else shown(value)
