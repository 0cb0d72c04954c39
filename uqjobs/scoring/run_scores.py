"""Each run's metrics, from its points `(runs, rows)` in original units. No torch, so that a report can use it too."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqjobs.data.problem import Problem
from uqjobs.scoring.levels import INTERVALS, REGIONS, in_region

type Values = NDArray[np.float64]
type Columns = dict[str, Values]

CALIBRATION_LEVELS = np.arange(1, 20) / 20
FEWEST_TIES = 5  # fewer equal targets are chance, however small the table


class Baseline(NamedTuple):
    """The prediction that ignores the features: the distribution of one problem's training targets."""

    crps: Values  # at each test target
    mean: float
    variance: float
    tied_share: float  # of the training targets, at their commonest value


def baseline_of(problem: Problem) -> Baseline:
    """Calibration rows count, since they are training rows for the methods that do not calibrate."""
    targets = np.sort(np.concatenate([problem.train.y, problem.calibration.y]))
    count, mean = len(targets), targets.mean()
    centred, y = targets - mean, problem.test.y - mean
    # E|X - y| - E|X - X'| / 2, both from the sorted targets.
    sums, below = np.concatenate([[0], centred.cumsum()]), centred.searchsorted(y)
    distance = (y * (2 * below - count) + sums[-1] - 2 * sums[below]) / count
    half_spread = -sums.sum() * 2 / count**2
    ends = np.flatnonzero(np.concatenate([[True], targets[1:] != targets[:-1], [True]]))
    ties = (ends[1:] - ends[:-1]).max()
    return Baseline(distance - half_spread, mean, centred @ centred / count, ties / count * (ties >= FEWEST_TIES))


@np.errstate(all="ignore")
def validation_metrics(points: Columns) -> Columns:
    return {f"val_{name}": value for name, value in _averaged(_errors(points, points["y"])).items()}


@np.errstate(all="ignore")
def run_metrics(points: Columns, problems: Sequence[Problem]) -> Columns:
    """Each run's metrics on its problem's test rows, `(runs,)`. NaN marks a mean over no points."""
    y = np.stack([problem.test.y for problem in problems])
    truth = np.stack([problem.test.y if problem.truth is None else problem.truth for problem in problems])
    found = {key: baseline_of(problem) for key, problem in {id(problem): problem for problem in problems}.items()}
    crps, mean, variance, tied_share = map(np.array, zip(*(found[id(problem)] for problem in problems), strict=True))
    mean, variance = mean[:, None], variance[:, None]
    scores = _errors(points, truth) | _interval_scores(points, y)
    scores |= {name: points[name] for name in ("nll_gaussian", "aleatoric_var", "epistemic_var") if name in points}
    scores["baseline_crps"], scores["baseline_rmse"] = crps, np.square(mean - truth)
    scores["baseline_nll"] = (np.square(y - mean) / variance + np.log(2 * np.pi * variance)) / 2
    # For each point, how many of the levels have an interval that misses it.
    missed = CALIBRATION_LEVELS.searchsorted(np.abs(2 * points["pit"] - 1), "right")

    regions: dict[str, NDArray[np.bool_] | None] = {"": None}
    metrics = {"tied_share": tied_share}
    if problems[0].ood is not None:
        ood = np.array([problem.ood for problem in problems])
        regions |= dict(zip(REGIONS, (~ood, ood), strict=True))
        metrics["shifted_rows"] = ood.sum(1, dtype=float)
        doubt = points.get("learnt_epistemic_var", points["epistemic_var"])  # stored points have only the latter
        metrics["auroc_ood"] = np.array([_auroc(*run) for run in zip(doubt, ood, strict=True)])
    for region, inside in regions.items():
        means = _averaged(scores, inside) | {"calibration_error": _calibration_error(missed, inside)}
        metrics |= {in_region(name, region): values for name, values in means.items()}
    return metrics


def is_covered(points: Columns, y: Values, percent: int) -> NDArray[np.bool_]:
    lower, upper = INTERVALS[percent]
    return (points[lower] <= y) & (y <= points[upper])


def _errors(points: Columns, truth: Values) -> Columns:
    error = np.abs(_infinite_if_unknown(points["mean"] - truth))
    return {"rmse": np.square(error), "mae": error} | {name: points[name] for name in ("nll", "crps") if name in points}


def _interval_scores(points: Columns, y: Values) -> Columns:
    scores: dict[str, NDArray] = {}
    for percent, (lower, upper) in INTERVALS.items():
        width = _infinite_if_unknown(points[upper] - points[lower])
        outside = np.fmax(np.fmax(points[lower] - y, y - points[upper]), 0)
        scores[f"coverage_{percent}"], scores[f"width_{percent}"] = is_covered(points, y, percent), width
        scores[f"interval_score_{percent}"] = width + outside * (200 / (100 - percent))
    return scores


def _infinite_if_unknown(values: Values) -> Values:
    return np.fmin(values, np.inf)


def _averaged(scores: Columns, inside: NDArray[np.bool_] | None = None) -> Columns:
    """The points of an RMSE are squared errors."""
    if inside is None:
        means = {name: values.mean(1) for name, values in scores.items()}
    else:
        count = inside.sum(1)
        means = {name: values.sum(1, where=inside) / count for name, values in scores.items()}
    return {name: np.sqrt(mean) if name.endswith("rmse") else mean for name, mean in means.items()}


def _calibration_error(missed: NDArray[np.intp], inside: NDArray[np.bool_] | None) -> Values:
    runs, bins = len(missed), len(CALIBRATION_LEVELS) + 1
    cells = missed + bins * np.arange(runs)[:, None]
    counts = np.bincount(cells.ravel() if inside is None else cells[inside], minlength=runs * bins)
    held = counts.reshape(runs, bins).cumsum(1)
    return np.abs(held[:, :-1] / held[:, -1:] - CALIBRATION_LEVELS).mean(1)


def _auroc(variance: Values, ood: NDArray[np.bool_]) -> float:
    """The chance that a shifted point has the larger variance; ties count half."""
    ordinary, shifted = np.sort(variance[~ood]), variance[ood]
    if not (len(ordinary) and len(shifted) and variance.any()):
        return np.nan
    below = ordinary.searchsorted(shifted, "left").sum() + ordinary.searchsorted(shifted, "right").sum()
    return float(below / (2 * len(ordinary) * len(shifted)))
