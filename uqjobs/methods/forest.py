"""A quantile regression forest (Meinshausen, 2006). Its epistemic variance is that of the trees' means."""

import numpy as np
from quantile_forest import RandomForestQuantileRegressor

from uqjobs.methods.catalog import ForestSettings
from uqjobs.methods.estimator import Array, Estimator
from uqjobs.scoring.prediction import Prediction

# The ends of the reported intervals. With more levels, the density follows the gaps between single targets.
LEVELS = [0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975]


class Forest(Estimator[ForestSettings]):
    def fit(self, x: Array, y: Array) -> None:
        # As in ranger, each leaf keeps one target, drawn at random. With all, one leaf of ties could fill the memory.
        self.forest = RandomForestQuantileRegressor(
            self.settings.trees,
            min_samples_leaf=self.settings.min_leaf,
            max_features=self.settings.feature_share,
            max_samples=min(len(y), self.settings.tree_rows),
            max_samples_leaf=1,
            random_state=self.random_state,
        ).fit(x, y)

    def predict(self, x: Array) -> Prediction:
        means = np.stack([tree.predict(x) for tree in self.forest.estimators_])
        quantiles = self.forest.predict(x, quantiles=LEVELS).T
        return Prediction(means.mean(0), epistemic=means.var(0), quantiles=quantiles, levels=LEVELS)
