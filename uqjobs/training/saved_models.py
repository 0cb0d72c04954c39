"""Predictions from a saved model: a run's weights and calibration."""

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from torch import Tensor

from uqjobs.data.problem import Problem
from uqjobs.errors import InputError
from uqjobs.folder import Folder
from uqjobs.scoring import metrics
from uqjobs.scoring.calibration import Calibration
from uqjobs.scoring.evaluation import rows_to_score
from uqjobs.sweep.runs import Run
from uqjobs.training.loading import load_method
from uqjobs.training.trainers import restore_fitted


def apply_model(folder: Folder, attempt: str, run: Run, problem: Problem, x: NDArray[np.float32]) -> metrics.Columns:
    """The columns of `metrics.describe`, with a value for each row of `x`."""
    saved, tensors = _read(folder, attempt, run.run_id, "weights"), _read(folder, attempt, run.run_id, "calibration")
    if not saved:
        raise InputError("The chosen run's weights were not saved. Run the sweep again with save_models=true.")
    fitted = restore_fitted(folder, run, problem, saved)
    as_gaussian = load_method(run.setting, folder.code).as_gaussian
    calibration = Calibration(as_gaussian, **{name: value[None] for name, value in tensors.items()})
    shift, scale = torch.tensor([[[problem.y_shift]], [[problem.y_scale]]], dtype=torch.float64)
    pieces = []
    for rows in torch.from_numpy(x).split(rows_to_score(fitted)):
        described = metrics.describe(calibration.apply(fitted.predict(rows[None])), calibration.conformal_scores)
        pieces.append(metrics.in_original_units(described, shift, scale))
    return {name: values[0] for name, values in metrics.joined(pieces).items()}


def _read(folder: Folder, attempt: str, run_id: str, group: str) -> dict[str, Tensor]:
    path, prefix = folder.model(attempt), f"{run_id}/{group}/"
    if not path.exists():
        return {}
    try:
        with safe_open(path, "pt") as file:
            return {name.removeprefix(prefix): file.get_tensor(name) for name in file.keys() if name.startswith(prefix)}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(f"{path} is damaged. Run the sweep again to recompute it.") from error
