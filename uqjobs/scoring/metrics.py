"""Scores of each point. Points have the shape `(runs, rows)`."""

import numpy as np
from torch import Tensor

from uqjobs.scoring.calibration import conformal_pit, conformal_quantiles
from uqjobs.scoring.levels import QUANTILES
from uqjobs.scoring.predictive import Predictive
from uqjobs.scoring.run_scores import Columns
from uqjobs.scoring.transformed import Transformed


def describe(predictive: Predictive, conformal_scores: Tensor | None) -> dict[str, Tensor]:
    """What can be said of each point without its target."""
    levels = list(QUANTILES.values())
    if conformal_scores is None:
        quantiles = predictive.quantiles(levels)
    else:
        quantiles = conformal_quantiles(predictive, conformal_scores, levels)
    return {
        "mean": predictive.mean,
        "aleatoric_var": predictive.aleatoric_var,
        "epistemic_var": predictive.epistemic_var,
        **dict(zip(QUANTILES, quantiles, strict=True)),
    }


def score(predictive: Predictive, conformal_scores: Tensor | None, y: Tensor) -> dict[str, Tensor]:
    """How well each target was predicted."""
    # In original units, a model that is lost would look sure of itself wherever it predicts below zero.
    learnt = predictive.base if isinstance(predictive, Transformed) else predictive
    return {
        "learnt_epistemic_var": learnt.epistemic_var,
        "pit": predictive.cdf(y) if conformal_scores is None else conformal_pit(predictive, conformal_scores, y),
        "nll": -predictive.log_prob(y),
        "nll_gaussian": -predictive.gaussian().log_prob(y),
        "crps": predictive.crps(y),
    }


def joined(pieces: list[Columns]) -> Columns:
    """Put consecutive stretches of the same runs' points together."""
    return {name: np.concatenate([piece[name] for piece in pieces], 1) for name in pieces[0]}


def with_failures_infinite(points: Columns) -> Columns:
    """Where a prediction is not a number, it is infinitely unsure and infinitely wrong, so that no mean skips it."""
    failed = ~np.isfinite(points["mean"]) | np.isnan(points["nll"])
    if not failed.any():
        return points
    worst = [name for name in points if name.endswith("_var") or name.startswith("nll") or name == "crps"]
    return {name: np.where(failed, np.inf if name in worst else np.nan, values) for name, values in points.items()}
