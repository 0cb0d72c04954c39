"""One run's saved model, which predicts in original units."""

from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from uqjobs.data.problem import Problem
from uqjobs.errors import InputError
from uqjobs.folder import Folder
from uqjobs.scoring import metrics
from uqjobs.scoring.calibration import Calibration
from uqjobs.scoring.evaluation import as_columns, rows_to_score
from uqjobs.scoring.predictive import Predictive
from uqjobs.scoring.transformed import in_original_units
from uqjobs.store.models import read_models
from uqjobs.sweep.runs import Run
from uqjobs.training.fitted_networks import FittedNetworks
from uqjobs.training.initial_weights import build
from uqjobs.training.loading import load_method
from uqjobs.training.saving import method_as_scored
from uqjobs.training.trainers import restore_fitted
from uqjobs.training.weights import tensors_of


class SavedModel:
    """Its inputs are encoded and scaled, `(rows, features)`."""

    def __init__(self, folder: Folder, attempt: str, run: Run, problem: Problem) -> None:
        if not (saved := read_models(folder, attempt, {run.run_id}).get(run.run_id)):
            raise InputError("The chosen run's weights were not saved. Run the sweep again with save_models=true.")
        self.folder, self.run, self.problem = folder, run, problem
        self.fitted = restore_fitted(folder, run, problem, saved["weights"])
        tensors = {name: value[None] for name, value in saved["calibration"].items()}
        self.calibration = Calibration(method_as_scored(folder, run.setting).as_gaussian, **tensors)

    def describe(self, x: NDArray[np.float32]) -> metrics.Columns:
        """The columns of `metrics.describe`, with a value for each row."""
        pieces = []
        for rows in torch.from_numpy(x).split(rows_to_score(self.fitted)):
            pieces.append(as_columns(metrics.describe(self._calibrated(rows), self.calibration.conformal_scores)))
        return {name: values[0] for name, values in metrics.joined(pieces).items()}

    def distribution(self, x: NDArray[np.float32]) -> Predictive:
        """At the points `(rows,)`."""
        return self._calibrated(torch.from_numpy(x)).of_run(0)

    @cached_property
    def module(self) -> nn.Module:
        if not isinstance(self.fitted, FittedNetworks):
            raise AttributeError(f"{self.run.setting.label} has no torch module. It has an `estimator`.")
        method, saved, members = load_method(self.run.setting, self.folder.code), self.fitted.tensors(0), []
        for member, key in enumerate(self.fitted.keys[0].tolist()):
            members.append(model := build(method, self.fitted.programs.network, key).eval())
            for name, tensor in tensors_of(model).items():
                tensor.detach().copy_(saved[name][member])
        return nn.ModuleList(members).eval() if len(members) > 1 else members[0]

    @property
    def estimator(self) -> Any:
        if isinstance(self.fitted, FittedNetworks):
            raise AttributeError(f"{self.run.setting.label} has no estimator. It has a torch `module`.")
        return cast(Any, self.fitted).estimators[0]

    def _calibrated(self, x: torch.Tensor) -> Predictive:
        return in_original_units(self.calibration.apply(self.fitted.predict(x[None])), [self.problem])
