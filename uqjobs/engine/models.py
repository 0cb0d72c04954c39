"""Saved models: a run's weights and calibration as named tensors, and predictions from them."""

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from torch import Tensor

from uqjobs.data.problem import Problem
from uqjobs.engine.finishing import SCORED, Scored
from uqjobs.engine.inputs import scalars_of
from uqjobs.engine.machine import Options, machine_for
from uqjobs.engine.noise import network_key
from uqjobs.engine.predicting import chunk_rows, predict
from uqjobs.engine.weights import Slots
from uqjobs.errors import InputError
from uqjobs.methods.load import load_method
from uqjobs.scoring import metrics
from uqjobs.scoring.calibration import Calibration
from uqjobs.store.folder import Folder
from uqjobs.sweep.runs import Run


def named_tensors(run_id: str, slots: Slots, scored: Scored, index: int) -> dict[str, Tensor]:
    """`RUN_ID/weights/NAME`, with a leading axis for members, and `RUN_ID/calibration/NAME`."""
    named = {f"weights/{name}": value for name, value in slots.split(scored.weights[index]).items()}
    for name, value in vars(scored.calibration).items():
        if isinstance(value, Tensor):
            named[f"calibration/{name}"] = value[index]
    return {
        f"{run_id}/{name}": value.cpu().clone(memory_format=torch.contiguous_format) for name, value in named.items()
    }


def apply_model(folder: Folder, attempt: str, run: Run, problem: Problem, x: NDArray[np.float32]) -> metrics.Columns:
    """The columns of `metrics.describe`, with a value for each row of `x`."""
    saved, fitted = _read(folder, attempt, run.run_id, "weights"), _read(folder, attempt, run.run_id, "calibration")
    if not saved:
        raise InputError("The chosen run's weights were not saved. Run the sweep again with save_models=true.")
    machine = machine_for(run, folder.code, Options("cpu"), known_noise=problem.noise_var is not None)
    method, slots = load_method(run.setting, folder.code), machine.learner.slots
    members, passes = range(method.networks), method.draws or 1
    weights = torch.stack([slots.join({name: value[member] for name, value in saved.items()}) for member in members])
    keys = torch.tensor([network_key(run.seed, run.split, member) for member in members])
    scalars = torch.tensor([scalars_of(run, method, problem)])
    calibration = Calibration(method.as_gaussian, **{name: value[None] for name, value in fitted.items()})
    shift, scale = torch.tensor([[[problem.y_shift]], [[problem.y_scale]]], dtype=torch.float64)
    chunk, pieces = chunk_rows(run.sizes), []
    for rows in torch.from_numpy(x).split(chunk * max(1, SCORED["cpu"] // (chunk * passes * len(members)))):
        raw = predict(
            machine, weights[None], keys, scalars, rows[None], chunk=chunk, passes=passes, dtype=torch.float64
        )
        described = metrics.describe(calibration.apply(raw), calibration.conformal_scores)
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
