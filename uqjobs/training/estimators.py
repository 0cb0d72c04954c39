"""The estimator trainer: one `fit` a run, on the CPU. A fit has no checkpoint, so runs are stored as they finish."""

import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch

from uqjobs.errors import InputError
from uqjobs.folder import Folder
from uqjobs.own_code import Snapshot
from uqjobs.scoring.rows import Rows
from uqjobs.sweep.identity import library_versions
from uqjobs.sweep.runs import Run
from uqjobs.training.estimator_calls import Examples, fit, make_estimator, seed_of, wants_validation
from uqjobs.training.fitted_estimators import FittedEstimators
from uqjobs.training.initial_weights import seeded
from uqjobs.training.loading import load_rows
from uqjobs.training.saving import Trained, score_and_save

UNSAVED_SECONDS = 2.0  # of fitting; quick runs share a shard, and slow ones neither pile up in memory nor get lost


class _Fit(NamedTuple):
    run: Run
    estimator: Any
    refitted: Any
    seconds: float


def train_estimators(
    folder: Folder,
    runs: Sequence[Run],
    *,
    should_stop: Callable[[], bool] = lambda: False,
    on_saved: Callable[[Sequence[str]], object] = lambda run_ids: None,
    on_fitted: Callable[[int], object] = lambda unsaved: None,
    **_for_packs: object,
) -> bool:
    """Returns True once every run is in a shard, or False if `should_stop` said so. The runs share their setting."""
    rows, unsaved = load_rows(folder, runs, "cpu"), list[_Fit]()

    def save(end: int) -> None:
        fits = unsaved.copy()
        unsaved.clear()
        if fits:
            score_and_save(folder, _trained(folder, fits, rows.of_runs(slice(end - len(fits), end))))
            on_saved([each.run.run_id for each in fits])

    done = 0
    try:
        while done < len(runs) and not should_stop():
            unsaved.append(_fit_run(folder, runs[done], rows, done))
            done += 1
            on_fitted(len(unsaved))
            if sum(each.seconds for each in unsaved) >= UNSAVED_SECONDS:
                save(done)
    finally:  # a run that fails does not take the earlier ones with it
        save(done)
    return done == len(runs)


def _fit_run(folder: Folder, run: Run, rows: Rows, position: int) -> _Fit:
    def examples(*parts: str) -> Examples:
        """A new copy each time, since an estimator may change what it is given."""
        x, y = rows.take(torch.tensor([position]), torch.cat([rows.positions(part) for part in parts]))
        return np.array(x[0].numpy(), np.float64), np.array(y[0].numpy(), np.float64)

    setting, seed = run.setting, seed_of(run)
    make_estimator(setting, folder.code, seed)  # its library is imported now, which takes time and may draw numbers
    began = time.monotonic()
    with seeded(seed):
        estimator = refitted = make_estimator(setting, folder.code, seed)
        fit(estimator, setting, examples("train"), examples("validation") if rows.sizes.validation else None)
    if setting.train.refit:
        with seeded(seed):
            if hasattr(estimator, "refit") and callable(estimator.refit):
                (refitted := deepcopy(estimator)).refit(*examples("train", "validation"))
            elif not wants_validation(estimator):  # otherwise it would not know when to stop, and keeps its first fit
                refitted = make_estimator(setting, folder.code, seed)
                fit(refitted, setting, examples("train", "validation"), None)
    if not rows.sizes.validation and rows.noise_var is None:
        _check_has_noise(FittedEstimators([estimator], [seed], rows.sizes.features))
    return _Fit(run, estimator, refitted, time.monotonic() - began)


def _check_has_noise(fitted: FittedEstimators) -> None:
    if not fitted.has_noise:
        raise InputError("The estimator predicts a mean alone, so it needs validation rows to fit a noise level on.")


def _trained(folder: Folder, fits: list[_Fit], rows: Rows) -> Trained:
    runs, estimators, refitted, seconds = map(list, zip(*fits, strict=True))
    seeds, features = list(map(seed_of, runs)), rows.sizes.features
    snapshots = [Snapshot.read(folder.code, digest) for digest in runs[0].setting.code.values()]
    libraries = ", ".join(map(" ".join, library_versions(runs[0].setting.method, snapshots).items())) or None
    columns = [{"seconds": each, "path": "fit", "libraries": libraries} for each in seconds]
    final = FittedEstimators(refitted, seeds, features) if refitted[0] is not estimators[0] else None
    return Trained(runs, rows, columns, torch.arange(len(runs)), FittedEstimators(estimators, seeds, features), final)
