"""Fitted estimators as a `Fitted`."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cloudpickle
import torch
from torch import Tensor

from uqjobs import own_code
from uqjobs.data.problem import Problem
from uqjobs.errors import InputError, first_line
from uqjobs.folder import Folder
from uqjobs.scoring.evaluation import HELD_OUT_COMPONENTS
from uqjobs.scoring.fitted import Fitted
from uqjobs.scoring.prediction import Fields, includes_noise, predictive_of
from uqjobs.scoring.predictive import Predictive
from uqjobs.sweep.runs import Run
from uqjobs.training import estimator_calls
from uqjobs.training.initial_weights import seeded


@dataclass
class FittedEstimators(Fitted):
    estimators: list[Any]
    seeds: list[int]
    features: int

    # So many that runs are scored one at a time, since one estimator's mixture may be larger than the next one's.
    components = HELD_OUT_COMPONENTS
    rows_at_once = 2048

    @classmethod
    def restore(cls, folder: Folder, run: Run, problem: Problem, tensors: dict[str, Tensor]) -> Self:
        """One run, from what `tensors` gave. This alone unpickles, and so runs whatever the folder holds."""
        data = tensors["pickle"].numpy().tobytes()
        for reference, digest in run.setting.code.items():
            data = own_code.relinked(data, folder.code, reference, digest)
        try:
            estimator = pickle.loads(data)
        except Exception as error:
            raise InputError(
                f"The saved {run.setting.label} cannot be loaded ({first_line(error)}). Install the versions in its "
                "row's `libraries`, or run the sweep again."
            ) from error
        return cls([estimator], [estimator_calls.seed_of(run)], run.sizes.features)

    @cached_property
    def has_noise(self) -> bool:
        return includes_noise(self._fields(0, torch.zeros(2, self.features)))

    def select(self, runs: Tensor) -> Self:
        chosen = runs.tolist()
        return type(self)([self.estimators[run] for run in chosen], [self.seeds[run] for run in chosen], self.features)

    def followed_by(self, others: Sequence[Self]) -> Self:
        estimators = [estimator for each in (self, *others) for estimator in each.estimators]
        return type(self)(estimators, [seed for each in (self, *others) for seed in each.seeds], self.features)

    def tensors(self, run: int) -> dict[str, Tensor]:
        try:
            data = cloudpickle.dumps(self.estimators[run])  # unlike pickle, it takes lambdas and local classes
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(f"`save_models` needs an estimator that can be pickled: {error}.") from error
        return {"pickle": torch.frombuffer(bytearray(data), dtype=torch.uint8)}

    def predict(self, x: Tensor) -> Predictive:
        each = [self._fields(run, rows) for run, rows in enumerate(x)]
        try:
            return predictive_of({name: torch.stack([one[name] for one in each], 2)[:, None] for name in each[0]})
        except InputError as error:
            raise InputError(f"{error}{own_code.place_of_result(self.estimators[0].predict)}") from None

    def _fields(self, run: int, x: Tensor) -> Fields:
        pieces = []
        for rows in x.split(self.rows_at_once):
            with seeded(self.seeds[run]):
                pieces.append(estimator_calls.predict(self.estimators[run], rows))
        return {name: torch.cat([piece[name] for piece in pieces], -1) for name in pieces[0]}
