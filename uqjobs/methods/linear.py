"""Bayesian ridge regression, with the prior's width and the noise level that maximise the evidence."""

from sklearn.linear_model import BayesianRidge

from uqjobs.methods.catalog import LinearSettings
from uqjobs.methods.estimator import Array, Estimator
from uqjobs.scoring.prediction import Prediction


class Linear(Estimator[LinearSettings]):
    def fit(self, x: Array, y: Array) -> None:
        self.ridge, self.centre, self.rows = BayesianRidge().fit(x, y), x.mean(0), len(y)

    def predict(self, x: Array) -> Prediction:
        centred, noise = x - self.centre, 1 / self.ridge.alpha_
        # scikit-learn's own `return_std` leaves out the uncertainty of the intercept.
        epistemic = (centred @ self.ridge.sigma_ * centred).sum(1) + noise / self.rows
        return Prediction(self.ridge.predict(x), noise, epistemic)
