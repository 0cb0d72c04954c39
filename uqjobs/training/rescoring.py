"""Score runs from saved models: their own, on further test sets, or those of others that differ only in scoring."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import torch

from uqjobs.data.problem import Problem
from uqjobs.folder import Folder
from uqjobs.scoring.calibration import Calibration
from uqjobs.scoring.fitted import Fitted
from uqjobs.store import schema
from uqjobs.store.models import Groups, SavedRun, read_models
from uqjobs.store.results import load_curves, rows_of_attempt
from uqjobs.sweep.runs import Run
from uqjobs.training.further_tests import Calibrated, Pack, store_tests, tests_of
from uqjobs.training.loading import load_rows
from uqjobs.training.saving import Trained, method_as_scored, score_and_save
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
    if own := [run for run in runs if sources[run.run_id].run_id == run.run_id]:
        _add_tests(folder, own, [sources[run.run_id] for run in own], [models[run.run_id] for run in own])
    if others := [run for run in runs if sources[run.run_id].run_id != run.run_id]:
        earlier = [sources[run.run_id] for run in others]
        rows, tensors = load_rows(folder, others, "cpu"), [models[source.run_id] for source in earlier]
        fitted, refitted = _restored(folder, others, rows.problems, tensors, "weights"), None
        if "before_refit" in tensors[0]:
            fitted, refitted = _restored(folder, others, rows.problems, tensors, "before_refit"), fitted
        inherited, curves = [columns[source.run_id] for source in earlier], _curves(folder, others, earlier)
        score_and_save(folder, Trained(others, rows, inherited, torch.arange(len(others)), fitted, refitted, curves))
    return runs


def _add_tests(folder: Folder, runs: Sequence[Run], saved: Sequence[SavedRun], tensors: Sequence[Groups]) -> None:
    """The runs keep their shards and their calibration, and gain the further test sets that any of them lacks."""
    problems = load_rows(folder, runs, "cpu").problems
    as_gaussian = method_as_scored(folder, runs[0].setting).as_gaussian
    alike: dict[Hashable, list[int]] = {}  # only some splits may have been widened for their few validation rows
    for at, groups in enumerate(tensors):
        alike.setdefault(frozenset(groups["calibration"]), []).append(at)
    fitted, models = _restored(folder, runs, problems, tensors, "weights"), []
    for each in alike.values():
        parts, some = [tensors[at]["calibration"] for at in each], torch.tensor(each)
        calibration = {name: torch.stack([part[name] for part in parts]) for name in parts[0]}
        models.append(Calibrated(some, fitted.select(some), Calibration(as_gaussian, **calibration)))
    tests = [test for test in tests_of(runs) if not all(test.digest in source.tested for source in saved)]
    store_tests(folder, Pack(runs, problems, [source.attempt for source in saved]), models, tests)


def _restored(
    folder: Folder, runs: Sequence[Run], problems: Sequence[Problem], tensors: Sequence[Groups], group: str
) -> Fitted:
    each = zip(runs, problems, (groups[group] for groups in tensors), strict=True)
    first, *others = (restore_fitted(folder, *arguments) for arguments in each)
    return first.followed_by(others)


def _curves(folder: Folder, runs: Sequence[Run], earlier: Sequence[SavedRun]) -> pa.Table:
    sources = pd.DataFrame(earlier)[["attempt", "run_id"]].assign(new_id=[run.run_id for run in runs])
    curves = load_curves(folder.root, sources).merge(sources, on="run_id")
    return pa.Table.from_pandas(curves.assign(run_id=curves["new_id"]), schema.CURVES, preserve_index=False)
