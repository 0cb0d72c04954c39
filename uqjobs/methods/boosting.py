"""Gradient boosting by CatBoost: one ensemble for the mean, and another for the noise around it.

Boosting the two at once, as NGBoost and CatBoost's `RMSEWithUncertainty` do, fits the noise to residuals that shrink
with every tree, and so has to stop long before the mean is good. Here the noise is learnt from held-out residuals.
"""

import numpy as np
from catboost import CatBoostRegressor
from numpy.typing import NDArray

from uqjobs.methods.catalog import BoostingSettings
from uqjobs.methods.estimator import Array, Estimator, originals
from uqjobs.scoring.prediction import Prediction

PATIENCE = 50  # trees without a better score on a member's own fold


class Boosting(Estimator[BoostingSettings]):
    def fit(self, x: Array, y: Array) -> None:
        distinct, which = np.unique(originals(x, y), return_inverse=True)
        folds = np.random.default_rng(self.random_state).permutation(len(distinct))[which] % self.settings.members
        held_out = [folds == fold for fold in np.unique(folds)]
        self.means, residuals = self._members(x, y, held_out, "RMSE"), y.copy()
        for member, rows in zip(self.means, held_out, strict=True):
            residuals[rows] -= member.predict(x[rows], thread_count=1)
        self.noises = self._members(x, residuals, held_out, "RMSEWithUncertainty")

    def predict(self, x: Array) -> Prediction:
        means = np.stack([member.predict(x, thread_count=1) for member in self.means])
        noise = np.mean([member.predict(x, thread_count=1)[:, 1] for member in self.noises], 0)
        return Prediction(mean=means.mean(0), aleatoric=noise, epistemic=means.var(0))

    def _members(self, x: Array, y: Array, held_out: list[NDArray[np.bool_]], loss: str) -> list[CatBoostRegressor]:
        return [
            CatBoostRegressor(
                loss_function=loss,
                iterations=self.settings.trees,
                depth=self.settings.depth,
                learning_rate=self.settings.learning_rate,
                early_stopping_rounds=PATIENCE,
                random_seed=self.random_state + member,
                thread_count=1,
                allow_const_label=True,
                allow_writing_files=False,
                logging_level="Silent",
            ).fit(x[~rows], y[~rows], eval_set=(x[rows], y[rows]))
            for member, rows in enumerate(held_out)
        ]
