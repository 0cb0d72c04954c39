"""Making, fitting and asking one estimator, by the habits that scikit-learn and the libraries like it share."""

import inspect
from collections.abc import Callable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqjobs import own_code
from uqjobs.errors import InputError, suggest
from uqjobs.methods.catalog import SEED_KEYS, OwnEstimatorSettings
from uqjobs.methods.estimator import Array
from uqjobs.scoring.prediction import Fields, Prediction, fields_of
from uqjobs.stacking.noise import network_key
from uqjobs.sweep.runs import Run, Setting
from uqjobs.training.loading import built_in_class

type Examples = tuple[Array, Array]

# Each is passed under the first of its names that is taken, unless the sweep gives one of them.
ONE_THREAD = ("n_jobs", "thread_count", "num_threads", "nthread"), 1
NO_FILES = ("allow_writing_files",), False  # every run of CatBoost would write to one folder
QUIET = ("verbose",), False


def seed_of(run: Run) -> int:
    return network_key(run.seed, run.split, 0) % 2**30  # with room to count on within a C int


def make_estimator(setting: Setting, code_dir: Path, seed: int) -> Any:
    method = setting.method
    if not isinstance(method, OwnEstimatorSettings):
        return built_in_class(method.method)(method, seed)
    name, given = method.estimator, deepcopy(method.model_extra or {})
    factory = own_code.resolve(code_dir, name, setting.code[name])
    if not callable(factory):
        raise InputError(f"{name} must be a class, or a function that makes an estimator.")
    taken = _parameters(factory)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values()):
        for key in (key for key in given if key not in taken):
            raise InputError(f"`{key}`: {name} has no such setting. {suggest(key, taken) if taken else ''}".strip())
    estimator = factory(**given, **_defaults(factory, given, (SEED_KEYS, seed), ONE_THREAD, NO_FILES))
    if not all(callable(getattr(estimator, needed, None)) for needed in ("fit", "predict")):
        raise InputError(f"{name} needs `fit(x, y)` and `predict(x)`. A uqjobs.Method is named with `method`.")
    _set_inner_parameters(estimator, given, seed)
    return estimator


def fit(estimator: Any, setting: Setting, train: Examples, validation: Examples | None) -> None:
    given = setting.method.model_extra or {}
    arguments = {} if given.keys() & {"silent", "logging_level"} else _defaults(estimator.fit, given, QUIET)
    estimator.fit(*train, **arguments, **(_validation_arguments(estimator, validation) if validation else {}))


def wants_validation(estimator: Any) -> bool:
    return bool(_validation_arguments(estimator, (np.empty(0), np.empty(0))))


def predict(estimator: Any, x: Tensor) -> Fields:
    """Each field is `(members, values, rows)`, in float64."""
    last = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator  # a pipeline passes arguments on
    arguments = _defaults(getattr(last, "predict", estimator.predict), {}, (("return_std",), True), ONE_THREAD)
    result = estimator.predict(x.numpy().astype(np.float64), **arguments)
    try:
        fields = fields_of(_as_prediction(result, len(x)), len(x), torch.empty(0, dtype=torch.float64))
    except InputError as error:
        raise InputError(f"{error}{own_code.place_of_result(estimator.predict)}") from None
    return {name: field.detach() for name, field in fields.items()}


def _as_prediction(result: Any, rows: int) -> Prediction:
    if isinstance(result, Prediction):
        return result
    given = result if isinstance(result, tuple) and len(result) == 2 else (result,)
    parts = [part.detach() if isinstance(part, Tensor) else np.asarray(part) for part in given]
    if any(tuple(part.shape) not in ((rows,), (rows, 1)) for part in parts):
        found = " and ".join(str(tuple(part.shape)) for part in parts) if parts[0].ndim else type(result).__name__
        raise InputError(
            f"For {rows} rows, `predict` gave {found}. It must give a mean for each row, the pair (means, standard "
            "deviations), or a uqjobs.Prediction."
        )
    mean, *stds = (part.reshape(rows) for part in parts)
    if stds and (stds[0] < 0).any():
        raise InputError(f"`predict` gave the standard deviation {stds[0].min():.3g}, which is negative.")
    return Prediction(mean, stds[0] ** 2 if stds else None)


def _validation_arguments(estimator: Any, validation: Examples) -> dict[str, Any]:
    taken = _parameters(estimator.fit)
    if "X_val" in taken and "y_val" in taken:  # scikit-learn refuses them unless it is to stop early
        asked = getattr(estimator, "early_stopping", True) is True
        return {"X_val": validation[0], "y_val": validation[1]} if asked else {}
    return {"eval_set": [validation]} if "eval_set" in taken else {}


def _set_inner_parameters(estimator: Any, given: Mapping[str, Any], seed: int) -> None:
    """The seeds and threads that a signature does not show: a pipeline's, or those behind `**kwargs`."""
    if not (hasattr(estimator, "get_params") and hasattr(estimator, "set_params")):
        return
    changes = {}
    for index, (key, value) in enumerate(estimator.get_params().items()):
        name = key.rpartition("__")[2]
        if name in SEED_KEYS and value != seed:
            changes[key] = seed + index  # two parts that are alike must not be equal
        elif name in ONE_THREAD[0] and value not in (1, given.get(name, 1)):
            changes[key] = 1
    if changes:
        estimator.set_params(**changes)


def _defaults(
    function: Callable[..., Any], given: Mapping[str, Any], *defaults: tuple[tuple[str, ...], Any]
) -> dict[str, Any]:
    taken, arguments = _parameters(function), {}
    for names, value in defaults:
        if (accepted := [name for name in names if name in taken]) and not any(name in given for name in names):
            arguments[accepted[0]] = value
    return arguments


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters
