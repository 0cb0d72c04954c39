"""Sweeps of uncertainty methods, from one file to a report."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from uqjobs.errors import InputError

if TYPE_CHECKING:
    from uqjobs.analysis.report import report
    from uqjobs.conformance import check_method
    from uqjobs.inference import load_model, load_split, predict
    from uqjobs.launch.check import check
    from uqjobs.launch.run import run
    from uqjobs.launch.slurm.cancel import cancel
    from uqjobs.launch.status import status
    from uqjobs.methods.base import Batch, Method
    from uqjobs.scoring.prediction import Prediction
    from uqjobs.store.results import (
        load_curves,
        load_failures,
        load_predictions,
        load_runs,
        load_test_predictions,
        load_tests,
    )

__all__ = [
    "Batch",
    "InputError",
    "Method",
    "Prediction",
    "cancel",
    "check",
    "check_method",
    "load_curves",
    "load_failures",
    "load_model",
    "load_predictions",
    "load_runs",
    "load_split",
    "load_test_predictions",
    "load_tests",
    "predict",
    "report",
    "run",
    "status",
]

# Each name is imported when first used, since pandas and torch take seconds to load.
_HOMES = {
    "Batch": "methods.base",
    "Method": "methods.base",
    "Prediction": "scoring.prediction",
    "cancel": "launch.slurm.cancel",
    "check": "launch.check",
    "check_method": "conformance",
    "load_curves": "store.results",
    "load_failures": "store.results",
    "load_model": "inference",
    "load_predictions": "store.results",
    "load_runs": "store.results",
    "load_split": "inference",
    "load_test_predictions": "store.results",
    "load_tests": "store.results",
    "predict": "inference",
    "report": "analysis.report",
    "run": "launch.run",
    "status": "launch.status",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'uqjobs' has no attribute '{name}'")
    return getattr(import_module(f"uqjobs.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
