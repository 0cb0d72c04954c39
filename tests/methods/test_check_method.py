"""`uqjobs.check_method` passes sound classes, and names what is wrong with others."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from torch import nn

import uqjobs
from uqjobs.conformance import CHECKS, ConformanceError
from uqjobs.methods.heads import HeadMethod


class Sound(HeadMethod):
    scale: float = 1.0

    def build(self, network):
        return network(self.outputs)

    def predict(self, model, x):
        prediction = super().predict(model, x)
        return prediction if model.training else prediction._replace(aleatoric=prediction.aleatoric * self.scale)


class Line:
    def fit(self, x, y):
        self.weights = np.linalg.lstsq(x, y)[0]

    def predict(self, x):
        return x @ self.weights


class Unseeded(Line):
    def fit(self, x, y):
        super().fit(x, y + np.random.default_rng().normal(size=len(y)))


class Centring(Line):
    def predict(self, x):
        return super().predict(x - x.mean(0))


class Forgetful(Line):
    def __getstate__(self):
        return {"weights": 0 * self.weights}


@pytest.mark.parametrize(("method", "settings"), [(Sound, {}), (ExtraTreesRegressor, {"n_estimators": 20})])
def test_a_sound_class_passes_every_check(method, settings):
    assert list(uqjobs.check_method(method, **settings)) == [check.__name__ for check in CHECKS]


@pytest.mark.parametrize(
    ("method", "options", "failed"),
    [
        (Sound, {"scale": 0.1}, {"learns_known_noise"}),
        (Line, {}, {"learns_known_noise"}),
        (Unseeded, {"learning": False}, {"same_alone_and_together", "same_after_interruptions"}),
        (Centring, {"learning": False}, {"saved_model_predicts_rows_alone"}),
        (Forgetful, {"learning": False}, {"saved_model_predicts_rows_alone"}),
    ],
)
def test_each_fault_fails_its_own_check(method, options, failed):
    with pytest.raises(ConformanceError) as caught:
        uqjobs.check_method(method, **options)
    assert {line.partition(":")[0] for line in str(caught.value).splitlines()} == failed


def test_what_a_sweep_would_refuse_is_bad_input():
    class Mixing(Sound):
        def build(self, network):
            return nn.Sequential(nn.BatchNorm1d(2, track_running_stats=False), network(self.outputs))

    with pytest.raises(uqjobs.InputError, match="depends on its position or on the other rows"):
        uqjobs.check_method(Mixing)
    with pytest.raises(uqjobs.InputError, match="Did you mean 'scale'"):
        uqjobs.check_method(Sound, scal=2)
    with pytest.raises(uqjobs.InputError, match="not an instance"):
        uqjobs.check_method(Line())
