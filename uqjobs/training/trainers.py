"""The way in to both trainers: packs for network methods, and one `fit` a run for estimators."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from uqjobs.data.problem import Problem
from uqjobs.folder import Folder
from uqjobs.scoring.fitted import Fitted
from uqjobs.sweep.runs import Run
from uqjobs.training.estimators import train_estimators
from uqjobs.training.fitted_estimators import FittedEstimators
from uqjobs.training.fitted_networks import FittedNetworks
from uqjobs.training.packs import train_pack


def train_runs(folder: Folder, runs: Sequence[Run], **options: Any) -> bool:
    """Train and store some runs of one group. The options and the result are `train_pack`'s."""
    return (train_estimators if runs[0].setting.is_estimator else train_pack)(folder, runs, **options)


def restore_fitted(folder: Folder, run: Run, problem: Problem, tensors: dict[str, Tensor]) -> Fitted:
    """One run's model on the CPU, from what `Fitted.tensors` gave."""
    kind = FittedEstimators if run.setting.is_estimator else FittedNetworks
    return kind.restore(folder, run, problem, tensors)
