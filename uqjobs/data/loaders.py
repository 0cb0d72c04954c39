"""Data from the user's own function."""

import inspect
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqjobs import own_code
from uqjobs.data.settings import LoaderSettings
from uqjobs.data.tabular.sheet import Sheet, sheet_of
from uqjobs.errors import InputError, suggest


def run_loader(settings: LoaderSettings, base: Path) -> Sheet:
    """Call the loader in the sweep file's folder, so that its paths mean what the file's do."""
    arguments = settings.model_extra or {}
    with chdir(base):
        loader = own_code.load(own_code.snapshot(settings.loader, base), settings.loader)
        _check_arguments(loader, arguments)
        try:
            loaded = loader(**arguments)
        except Exception as error:
            raise InputError(f"The loader failed: {own_code.describe(error)}") from error
    return sheet_of(_as_frame(loaded, settings.target or "y"))


def _check_arguments(loader: Any, arguments: dict[str, Any]) -> None:
    if not callable(loader):
        raise InputError("The loader is not a function.")
    parameters = inspect.signature(loader).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in arguments.keys() - parameters.keys():
            choices = [*parameters, *LoaderSettings.model_fields]
            raise InputError(f"{key!r} is neither a setting nor an argument of the loader. {suggest(key, choices)}")


def _as_frame(loaded: Any, target: str) -> pd.DataFrame:
    try:
        if isinstance(loaded, pd.DataFrame | dict):
            return pd.DataFrame(loaded)
        if isinstance(loaded, tuple) and len(loaded) == 2:
            x, y = loaded
            features = x if isinstance(x, pd.DataFrame) else pd.DataFrame(np.asarray(x)).add_prefix("x")
            if target in features.columns:
                raise ValueError(f"x already has a column {target!r}; set `target` to another name")
            return features.assign(**{target: np.asarray(y).squeeze()})
    except ValueError as error:
        raise InputError(f"The loader's result is not a table with one target a row: {error}") from error
    raise InputError(f"The loader returned a {type(loaded).__name__}, not a DataFrame, a dict of columns or (x, y).")
