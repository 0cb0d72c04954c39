"""From a resolved setting to the objects that build and train its model."""

from pathlib import Path

from pydantic import ValidationError

from uqjobs import own_code
from uqjobs.errors import InputError, suggest
from uqjobs.methods.base import Method
from uqjobs.methods.batchensemble import BatchEnsemble
from uqjobs.methods.bayesian import Bayesian
from uqjobs.methods.dropconnect import DropConnect
from uqjobs.methods.dropout import Dropout
from uqjobs.methods.ensemble import Ensemble
from uqjobs.methods.evidential import Evidential
from uqjobs.methods.format1 import Format1Network, as_in_format_1
from uqjobs.methods.network import Network
from uqjobs.methods.single import Single
from uqjobs.methods.vbll import Vbll
from uqjobs.sweep.runs import Setting
from uqjobs.sweep.training import OwnModelSettings, tells_noise

BUILT_IN: dict[str, type[Method]] = {
    method.model_fields["method"].default: method
    for method in (Dropout, DropConnect, Ensemble, Bayesian, Evidential, BatchEnsemble, Vbll, Single)
}


def load_method(setting: Setting, code_dir: Path) -> Method:
    values = setting.method.model_dump()
    name = values.pop("method")  # a subclass of a built-in method has its name fixed
    method = BUILT_IN.get(name) or own_code.resolve(code_dir, name, setting.code[name])
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise InputError(f"{name} must be a subclass of uqjobs.Method.")
    if setting.revision == 1:
        method = as_in_format_1(method)
    try:
        return method(**values).with_head(constant=setting.revision == 1 or tells_noise(setting.data.settings))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        unknown = first["type"] == "extra_forbidden"
        cause = f"{name} has no such setting. {suggest(key, method.model_fields)}" if unknown else first["msg"]
        raise InputError(f"`{key}`: {cause}") from None


def load_network(setting: Setting, features: int, code_dir: Path) -> Network:
    model, network = setting.model, Format1Network if setting.revision == 1 else Network
    if not isinstance(model, OwnModelSettings):
        return network(model, features)
    factory = own_code.resolve(code_dir, model.factory, setting.code[model.factory])
    if not callable(factory):
        raise InputError(f"model.factory: {model.factory} must be a function or a class.")
    return network(model, features, factory)
