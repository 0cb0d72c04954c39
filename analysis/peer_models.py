"""What a researcher would run in place of uqjobs, untuned and on one thread. Each gives `(test rows, LEVELS)`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

Array = NDArray[np.float64]

LEVELS = np.linspace(0.01, 0.99, 50)
CATBOOST_LEVELS = np.r_[1, 3, 7:95:8, 97, 99] / 100


@dataclass(frozen=True)
class Task:
    """It holds no test target. The first tenth of the training rows is for early stopping."""

    x: pd.DataFrame
    y: Array
    x_test: pd.DataFrame

    @property
    def text(self) -> list[str]:
        return list(self.x.select_dtypes(exclude=["number", "bool"]))

    def halves(self, x: Any, y: Array) -> tuple[Any, Array, Any, Array]:
        """The rows to fit on, and then those to stop on."""
        held = len(y) // 10
        return x[held:], y[held:], x[:held], y[:held]

    def with_text(self, fill: bool) -> list[pd.DataFrame]:
        """The training and the test inputs, where a gap in a text column is a category."""
        gaps = dict.fromkeys(self.text, "") | (self.x.median(numeric_only=True).to_dict() if fill else {})
        return [each.fillna(gaps).astype(dict.fromkeys(self.text, object)) for each in (self.x, self.x_test)]

    def one_hot(self) -> list[Array]:
        both = pd.get_dummies(pd.concat([self.x, self.x_test]), columns=self.text, dtype=float)
        return np.split(both.fillna(both[: len(self.x)].median()).fillna(0).to_numpy(float), [len(self.x)])


def _standardised(fit: Callable[[Task, Array], Array], task: Task, log: bool = False) -> Array | None:
    if log and task.y.min() <= 0:
        return None
    y = np.log(task.y) if log else task.y
    quantiles = y.mean() + y.std() * fit(task, (y - y.mean()) / y.std())
    return np.exp(quantiles) if log else quantiles


def _catboost(task: Task, y: Array, loss: str, trees: int, rate: float) -> Array:
    from catboost import CatBoostRegressor

    x, x_test = task.with_text(fill=False)
    x_fit, y_fit, *held_out = task.halves(x, y)
    model = CatBoostRegressor(
        iterations=trees,
        learning_rate=rate,
        loss_function=loss,
        early_stopping_rounds=60,
        cat_features=task.text,
        one_hot_max_size=30,
        thread_count=1,
        allow_writing_files=False,
    )
    return model.fit(x_fit, y_fit, eval_set=tuple(held_out), verbose=False).predict(x_test)


def _gaussian_catboost(task: Task, y: Array) -> Array:
    mean, variance = _catboost(task, y, "RMSEWithUncertainty", 2000, 0.05).T
    return mean[:, None] + np.outer(np.sqrt(variance), ndtri(LEVELS))


def _quantile_catboost(task: Task, y: Array) -> Array:
    loss = f"MultiQuantile:alpha={','.join(map(str, CATBOOST_LEVELS))}"
    rising = np.sort(_catboost(task, y, loss, 1500, 0.08))
    return np.apply_along_axis(partial(np.interp, LEVELS, CATBOOST_LEVELS), 1, rising)


def _forest(task: Task) -> Array:
    from quantile_forest import RandomForestQuantileRegressor

    x, x_test = task.one_hot()
    settings = {"max_features": 0.4, "min_samples_leaf": 3, "max_samples_leaf": None, "random_state": 0}
    return RandomForestQuantileRegressor(200, **settings).fit(x, task.y).predict(x_test, quantiles=LEVELS.tolist())


def _ngboost(task: Task, y: Array) -> Array:
    from ngboost import NGBRegressor

    x, x_test = task.one_hot()
    model = NGBRegressor(n_estimators=800, learning_rate=0.04, minibatch_frac=0.5, random_state=0, verbose=False)
    model.fit(*task.halves(x, y), early_stopping_rounds=40)
    law = model.pred_dist(x_test, max_iter=model.best_val_loss_itr + 1).params
    return law["loc"][:, None] + np.outer(law["scale"], ndtri(LEVELS))


def _realmlp(task: Task, y: Array) -> Array:
    import torch

    if not hasattr(torch.jit, "script"):  # pytabkit's decorator, which torch 2.16 no longer has
        vars(torch.jit)["script"] = lambda function: function
    from pytabkit import RealMLP_TD_Regressor

    x, x_test = task.with_text(fill=True)
    loss = f"multi_pinball({','.join(f'{level:.2f}' for level in LEVELS)})"
    model = RealMLP_TD_Regressor(
        train_metric_name=loss, val_metric_name=loss, device="cpu", n_threads=1, random_state=0, verbosity=0
    )
    model.fit(*task.halves(x, y), cat_col_names=task.text)
    return np.reshape(model.predict(x_test), (len(x_test), len(LEVELS)))


Peer = Callable[[Task], Array | None]  # None where it does not apply

TREES: dict[str, Peer] = {
    "catboost": partial(_standardised, _gaussian_catboost),
    "catboost_log": partial(_standardised, _gaussian_catboost, log=True),
    "catboost_quantile": partial(_standardised, _quantile_catboost),
    "quantile_forest": _forest,
    "ngboost": partial(_standardised, _ngboost),
}
PEERS: dict[str, Peer] = TREES | {"realmlp": partial(_standardised, _realmlp)}
