"""Score runs from the saved models of others that were trained alike, and differ only in how they are scored."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import torch

from uqjobs.folder import Folder
from uqjobs.scoring.fitted import Fitted
from uqjobs.store import schema
from uqjobs.store.models import Groups, SavedRun, read_models
from uqjobs.store.results import load_curves, rows_of_attempt
from uqjobs.sweep.runs import Run
from uqjobs.training.loading import load_rows
from uqjobs.training.saving import Trained, score_and_save
from uqjobs.training.trainers import restore_fitted

# What a row says of its training.
INHERITED: tuple[str, ...] = ("best_epoch", "epochs_trained", "update_rule", "keep_from", "seconds", "device", "path")
INHERITED += ("libraries", "torch_version", "probly_version")


def score_again(folder: Folder, runs: Sequence[Run], saved: Mapping[str, SavedRun]) -> list[Run]:
    """Store those runs of one group whose model `saved` names and the folder still has. Returns them."""
    sources = {run.run_id: saved[run.run_id] for run in runs if run.run_id in saved}
    models: dict[str, Groups] = {}
    columns: dict[str, dict[str, Any]] = {}
    for attempt in {source.attempt for source in sources.values()}:
        wanted = {source.run_id for source in sources.values() if source.attempt == attempt}
        models |= read_models(folder, attempt, wanted)
        columns |= {row.pop("run_id"): row for row in rows_of_attempt(folder, attempt, wanted, INHERITED)}
    found = models.keys() & columns.keys()
    runs = [run for run in runs if run.run_id in sources and sources[run.run_id].run_id in found]
    if not runs:
        return []
    rows, earlier = load_rows(folder, runs, "cpu"), [sources[run.run_id] for run in runs]

    def restored(group: str) -> Fitted:
        tensors = (models[source.run_id][group] for source in earlier)
        first, *others = (restore_fitted(folder, *each) for each in zip(runs, rows.problems, tensors, strict=True))
        return first.followed_by(others)

    final = restored("weights")
    fitted, refitted = (
        (restored("before_refit"), final) if "before_refit" in models[earlier[0].run_id] else (final, None)
    )
    inherited = [columns[source.run_id] for source in earlier]
    curves = _curves(folder, runs, earlier)
    score_and_save(folder, Trained(runs, rows, inherited, torch.arange(len(runs)), fitted, refitted, curves))
    return runs


def _curves(folder: Folder, runs: Sequence[Run], earlier: Sequence[SavedRun]) -> pa.Table:
    sources = pd.DataFrame(earlier).assign(new_id=[run.run_id for run in runs])
    curves = load_curves(folder.root, sources).merge(sources, on="run_id")
    return pa.Table.from_pandas(curves.assign(run_id=curves["new_id"]), schema.CURVES, preserve_index=False)
