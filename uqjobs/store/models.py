"""Saved models: one safetensors file for each shard, with tensors named `RUN_ID/GROUP/NAME`. Nothing is unpickled."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from uqjobs.errors import InputError
from uqjobs.folder import Folder
from uqjobs.store.attempts import Stored
from uqjobs.sweep.runs import Run

type Groups = dict[str, dict[str, Any]]  # `weights`, `calibration` and perhaps `before_refit`, each with named tensors


class SavedRun(NamedTuple):
    attempt: str
    run_id: str


def trained_already(stored: Stored, runs: Iterable[Run]) -> dict[str, SavedRun]:
    """For those runs whose training another run has done and saved, that run. They differ only in their scoring."""
    saved: dict[str, SavedRun] = {}
    for attempt in stored.attempts:
        if attempt.whole and attempt.has_weights:
            columns = (attempt.rows[name].to_pylist() for name in ("training_id", "run_id", "status"))
            for training_id, run_id, status in zip(*columns, strict=True):
                if training_id and status == "ok":
                    saved.setdefault(training_id, SavedRun(attempt.name, run_id))
    return {run.run_id: found for run in runs if (found := saved.get(run.training_id or ""))} if saved else {}


def read_models(folder: Folder, attempt: str, run_ids: Collection[str]) -> dict[str, Groups]:
    """The torch tensors of those runs that have a model in the attempt's file."""
    path, models = folder.model(attempt), defaultdict[str, Groups](lambda: defaultdict(dict))
    if not path.exists():
        return {}
    try:
        with safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118
                run_id, group, name = key.split("/", 2)
                if run_id in run_ids:
                    models[run_id][group][name] = file.get_tensor(key)
    except SafetensorError as error:
        raise InputError(f"{path} is damaged. Run the sweep again to recompute it.") from error
    return dict(models)
