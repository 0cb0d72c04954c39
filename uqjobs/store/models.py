"""Saved models: one safetensors file for each shard, with tensors named `RUN_ID/GROUP/NAME`. Nothing is unpickled."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from uqjobs.errors import InputError
from uqjobs.folder import Folder
from uqjobs.store.attempts import Stored
from uqjobs.sweep.runs import Run

log = logging.getLogger("uqjobs")

type Groups = dict[str, dict[str, Any]]  # `weights`, `calibration` and perhaps `before_refit`, each with named tensors


class SavedRun(NamedTuple):
    attempt: str
    run_id: str
    tested: frozenset[str] = frozenset()  # the further test sets that it has been scored on


def trained_already(stored: Stored, runs: Iterable[Run]) -> dict[str, SavedRun]:
    """For those runs whose training is done and saved, the run that did it.

    That is another run, which differs only in its scoring, or the run itself, if it lacks only further test sets.
    """
    saved: dict[str, SavedRun] = {}
    for attempt in stored.attempts:
        if attempt.whole and attempt.has_weights:
            columns = (attempt.rows[name].to_pylist() for name in ("training_id", "run_id", "status"))
            for training_id, run_id, status in zip(*columns, strict=True):
                if training_id and status == "ok":
                    saved.setdefault(training_id, SavedRun(attempt.name, run_id))

    def source_of(run: Run) -> SavedRun | None:
        if stored.lacks_tests(run) and (own := stored.winners[run.run_id].attempt).whole and own.has_weights:
            return SavedRun(own.name, run.run_id, stored.tested.get(run.run_id, frozenset()))
        return saved.get(run.training_id or "")

    return {run.run_id: found for run in runs if (found := source_of(run))} if saved else {}


def name_retrained(stored: Stored, runs: Iterable[Run], to_train: Collection[str]) -> None:
    """Say so if finished runs are among those to train because they lack further test sets."""
    if again := {run.run_id for run in runs if run.run_id in to_train and stored.lacks_tests(run)}:
        log.warning(
            "%s finished runs are trained again, as new test sets need their models and those were not saved. With "
            "`save_models: true`, test sets can be added later without training.",
            f"{len(again):,}",
        )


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
