"""Scores of each point, and the metrics of each run. Points have the shape `(runs, rows)`."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqjobs.data.problem import Problem
from uqjobs.scoring.calibration import conformal_pit, conformal_quantiles
from uqjobs.scoring.levels import INTERVALS, QUANTILES
from uqjobs.scoring.predictive import Predictive

Columns = dict[str, NDArray[np.float64]]

CALIBRATION_LEVELS = np.arange(1, 20) / 20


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
    return {
        "pit": predictive.cdf(y) if conformal_scores is None else conformal_pit(predictive, conformal_scores, y),
        "nll": -predictive.log_prob(y),
        "nll_gaussian": -predictive.gaussian().log_prob(y),
        "crps": predictive.crps(y),
    }


def in_original_units(points: dict[str, Tensor], shift: Tensor, scale: Tensor) -> Columns:
    """Undo the standardisation of the target; `shift` and `scale` are `(runs, 1)`."""

    def convert(name: str, value: Tensor) -> Tensor:
        if name in ("y", "mean") or name in QUANTILES:
            return torch.addcmul(shift, value, scale)
        if name.endswith("_var"):
            return value * scale**2
        if name.startswith("nll"):
            return value + scale.log()
        return value * scale if name == "crps" else value

    return {name: convert(name, value.to("cpu", torch.float64)).numpy() for name, value in points.items()}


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


def error_metrics(points: Columns, truth: NDArray[np.float64]) -> Columns:
    error = np.nan_to_num(points["mean"] - truth, nan=np.inf, posinf=np.inf, neginf=np.inf)
    return {"rmse": np.sqrt(np.square(error).mean(1)), "mae": np.abs(error).mean(1), "nll": points["nll"].mean(1)}


def run_metrics(points: Columns, problems: Sequence[Problem]) -> Columns:
    """Each run's metrics on its problem's test rows, `(runs,)`. NaN marks a mean over no points."""
    y = np.stack([problem.test.y for problem in problems])
    truth = y if problems[0].truth is None else np.stack([problem.truth for problem in problems])
    ood = None if problems[0].ood is None else np.stack([problem.ood for problem in problems])
    metrics = error_metrics(points, truth)
    for name in ("nll_gaussian", "crps", "aleatoric_var", "epistemic_var"):
        metrics[name] = points[name].mean(1)
    for percent, (lower, upper) in INTERVALS.items():
        metrics[f"coverage_{percent}"] = ((points[lower] <= y) & (y <= points[upper])).mean(1)
        metrics[f"width_{percent}"] = np.nan_to_num((points[upper] - points[lower]).mean(1), nan=np.inf, posinf=np.inf)
    narrowest = np.abs(2 * points["pit"] - 1)
    gaps = [np.count_nonzero(narrowest < level, axis=1) / y.shape[1] - level for level in CALIBRATION_LEVELS]
    metrics["calibration_error"] = np.abs(np.stack(gaps, 1)).mean(1)
    if ood is not None:
        with np.errstate(invalid="ignore"):
            for name in ("nll", "nll_gaussian"):
                for region, inside in (("in", ~ood), ("ood", ood)):
                    metrics[f"{name}_{region}"] = points[name].sum(1, where=inside) / inside.sum(1)
        metrics["auroc_ood"] = np.array([_auroc(*run) for run in zip(points["epistemic_var"], ood, strict=True)])
    return metrics


def _auroc(variance: NDArray[np.float64], ood: NDArray[np.bool_]) -> float:
    """The chance that a shifted point has the larger variance; ties count half."""
    ordinary, shifted = np.sort(variance[~ood]), variance[ood]
    if not (len(ordinary) and len(shifted) and variance.any()):
        return np.nan
    below = ordinary.searchsorted(shifted, "left").sum() + ordinary.searchsorted(shifted, "right").sum()
    return float(below / (2 * len(ordinary) * len(shifted)))
