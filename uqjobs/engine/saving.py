"""Lay a finished pack out as a shard."""

from importlib.metadata import version
from json import dumps
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import save

from uqjobs.engine.finishing import Scored
from uqjobs.engine.inputs import Inputs
from uqjobs.engine.models import named_tensors
from uqjobs.engine.state import State
from uqjobs.store import schema
from uqjobs.store.shards import write_shard


def save_pack(inputs: Inputs, state: State, scored: list[Scored]) -> None:
    """A run that is not in `scored`, or not healthy there, has diverged."""
    rows = _rows(inputs, state)
    tables = [schema.PREDICTIONS.empty_table()]
    models: dict[str, torch.Tensor] = {}
    for part in scored:
        healthy = part.healthy
        metrics = {name: np.where(np.isnan(values), None, values).tolist() for name, values in part.metrics.items()}  # type: ignore[call-overload]
        for index, run in enumerate(part.runs.tolist()):
            if healthy[index]:
                rows[run] |= {"status": "ok", **{name: values[index] for name, values in metrics.items()}}
                if inputs.runs[run].setting.save_model:
                    models |= named_tensors(inputs.runs[run].run_id, inputs.machine.learner.slots, part, index)
        predictions = _predictions(inputs, part)
        tables.append(predictions if healthy.all() else predictions.filter(healthy.repeat(inputs.sizes.test)))
    wants_models = any(run.setting.save_model for run in inputs.runs)
    write_shard(
        inputs.folder, rows, pa.concat_tables(tables), _curves(inputs, state), save(models) if wants_models else None
    )


def _rows(inputs: Inputs, state: State) -> list[dict[str, Any]]:
    epochs = torch.tensor([0, *inputs.timeline.epochs], dtype=torch.float64)
    trained, kept = epochs[(~state.curves[..., 0].isnan()).sum(1)].tolist(), epochs[state.kept_stop + 1].tolist()
    configs = {setting: dumps(setting.config) for setting in {run.setting for run in inputs.runs}}
    provenance = {
        "device": torch.cuda.get_device_name() if inputs.device == "cuda" else "cpu",
        "path": inputs.machine.plan.path,
        "torch_version": str(torch.__version__),
        "probly_version": version("probly"),
    }
    return [
        {
            "run_id": run.run_id,
            "dataset": run.setting.dataset,
            "method": run.setting.label,
            "split": run.split,
            "seed": run.seed,
            "config": configs[run.setting],
            "status": "diverged",
            "best_epoch": best_epoch,
            "epochs_trained": epochs_trained,
            "seconds": seconds,
            **provenance,
        }
        for run, best_epoch, epochs_trained, seconds in zip(
            inputs.runs, kept, trained, state.seconds.tolist(), strict=True
        )
    ]


def _run_ids(inputs: Inputs, runs: np.ndarray) -> pa.Array:
    return pa.array([run.run_id for run in inputs.runs]).take(runs)


def _predictions(inputs: Inputs, part: Scored) -> pa.Table:
    problems = [inputs.problems[run] for run in part.runs.tolist()]
    shifted = [problem.ood for problem in problems if problem.ood is not None]
    columns = {
        "run_id": _run_ids(inputs, part.runs.numpy().repeat(inputs.sizes.test)),
        "point": np.concatenate([problem.test.rows for problem in problems]),
        "y": np.concatenate([problem.test.y for problem in problems]),
        "ood": np.concatenate(shifted) if shifted else pa.nulls(len(problems) * inputs.sizes.test),
        **{name: values.ravel() for name, values in part.points.items()},
    }
    return pa.table({name: columns[name] for name in schema.PREDICTIONS.names}).cast(schema.PREDICTIONS)


def _curves(inputs: Inputs, state: State) -> pa.Table:
    curves = (state.curves + inputs.y_scale.log()[..., None]).numpy()
    runs, stops = np.isfinite(curves[..., 0]).nonzero()
    return pa.table(
        {
            "run_id": _run_ids(inputs, runs),
            "epoch": np.array(inputs.timeline.epochs)[stops],
            "train_nll": curves[runs, stops, 0],
            "val_nll": pa.array(curves[runs, stops, 1], mask=~np.isfinite(curves[runs, stops, 1])),
        }
    )
