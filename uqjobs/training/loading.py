"""From a resolved setting to the rows that it trains on and the objects that build its model."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from uqjobs import own_code
from uqjobs.data.settings import tells_noise
from uqjobs.data.stored import load_problem
from uqjobs.errors import InputError, suggest
from uqjobs.folder import Folder
from uqjobs.methods.base import Method
from uqjobs.methods.catalog import CATALOG
from uqjobs.methods.format1 import Format1Network, as_in_format_1
from uqjobs.methods.networks.base import Network
from uqjobs.methods.networks.settings import OwnModelSettings, TabularSettings
from uqjobs.scoring.rows import Rows
from uqjobs.sweep.runs import Run, Setting


def load_rows(folder: Folder, runs: Sequence[Run], device: str) -> Rows:
    """The runs share their data and sizes."""
    data = runs[0].setting.data
    sources = [(run.split, run.seed if data.drawn_per_seed else 0) for run in runs]
    return Rows(sources, lambda source: load_problem(folder.data, data, *source), runs[0].sizes, device)


def built_in_class(name: str) -> type:
    return getattr(import_module(f"uqjobs.methods.{name}"), CATALOG[name].implementation)


def load_method(setting: Setting, code_dir: Path) -> Method:
    values = setting.method.model_dump()
    name = values.pop("method")  # a subclass of a built-in method has its name fixed
    method = built_in_class(name) if name in CATALOG else _own(setting, code_dir, name)
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise InputError(f"{name} must be a subclass of uqjobs.Method. One with `fit` is named with `estimator`.")
    if setting.revision == 1:
        method = as_in_format_1(method)
    constant = setting.revision == 1 or tells_noise(setting.data.settings)
    try:
        return method(**values).with_head(constant=constant, tabular=isinstance(setting.model, TabularSettings))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        unknown = first["type"] == "extra_forbidden"
        cause = f"{name} has no such setting. {suggest(key, method.model_fields)}" if unknown else first["msg"]
        raise InputError(f"`{key}`: {cause}") from None


def load_network(run: Run, code_dir: Path) -> Network:
    setting, features = run.setting, run.sizes.features
    model, network = setting.model, Format1Network if setting.revision == 1 else Network
    if not isinstance(model, OwnModelSettings):
        return network(model, features, layout=run.layout)
    factory = _own(setting, code_dir, model.factory)
    if not callable(factory):
        raise InputError(f"model.factory: {model.factory} must be a function or a class.")
    return network(model, features, factory)


def _own(setting: Setting, code_dir: Path, reference: str) -> Any:
    """Format 1 did not copy helpers that are reached through `sys.path`, so its code imports them where they lie."""
    return own_code.resolve(code_dir, reference, setting.code[reference], frozen=setting.revision > 1)
