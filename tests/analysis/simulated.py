"""Findings on a real sweep's plan, with results that are made up in memory, so that thousands can be tried."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from uqjobs.analysis import Findings
from uqjobs.analysis.planned_runs import PlannedRuns, load_planned_runs
from uqjobs.analysis.text.verdict import dataset_verdict, overall_verdict
from uqjobs.data.stored import load_problem
from uqjobs.folder import Folder
from uqjobs.scoring.levels import QUANTILES
from uqjobs.scoring.run_scores import run_metrics


@dataclass(frozen=True)
class InMemory(PlannedRuns):
    points: dict | None = None  # run id -> its predictions' columns

    def predictions(self, runs):
        found = [self.points[run_id] for run_id in runs["run_id"].unique()]
        return pd.DataFrame({name: np.concatenate([each[name] for each in found]) for name in found[0]})


def write_table(path, rows=200, groups=40, seed=0):
    """The target varies a hundred times more than the errors of `simulate` do, so every method has skill."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 6)), columns=list("abcdef"))
    frame.assign(site=np.arange(rows) % groups, y=100 * rng.normal(size=rows)).to_csv(path, index=False)
    return {"kind": "table", "path": str(path), "target": "y"}


def plan(results, methods, **sweep):
    """The methods are called m00, m01 and so on."""
    labels = {f"m{index:02}": {"method": "ensemble", "members": 1 + index} for index in range(methods)}
    return load_planned_runs(results(lambda run, noise: "missing", methods=labels, **sweep))


@cache
def _problem(folder, data, split, seed):
    return load_problem(Folder(Path(folder)).data, data, split, seed)


def simulate(planned, errors, status=None, **columns):
    """`errors(run, problem)` gives a run's error at each test point and the std of its Gaussians there."""
    runs = planned.runs if status is None else planned.runs[status == "ok"]
    batches, points = {}, {}
    for run in runs[["run_id", "folder", "dataset", "method", "setting", "split", "seed"]].itertuples():
        data = planned.settings[run.dataset, run.method][run.setting].data
        problem = _problem(run.folder, data, run.split, run.seed * data.drawn_per_seed)
        error, std = np.broadcast_arrays(*errors(run, problem))
        batches.setdefault((len(error), problem.ood is None), []).append((run, problem, error, std))
    frames = [pd.DataFrame()]
    for batch in batches.values():
        described, problems, error, std = zip(*batch, strict=True)
        found = _gaussians(np.stack([each.test.y for each in problems]), np.array(error), np.array(std, float))
        frames.append(pd.DataFrame(run_metrics(found, problems), [run.Index for run in described]))
        for at, (run, problem) in enumerate(zip(described, problems, strict=True)):
            rows = problem.test.rows
            ood = np.zeros(len(rows), bool) if problem.ood is None else problem.ood
            labels = {"run_id": np.full(len(rows), run.run_id, object), "point": rows, "ood": ood}
            points[run.run_id] = labels | {name: values[at] for name, values in found.items()}
    scores = pd.concat(frames).reindex(planned.runs.index)
    everything = pd.concat([planned.runs.drop(columns=scores.columns), scores], axis=1)
    everything = everything.assign(status="ok" if status is None else status, attempt="", **columns)
    return Findings(InMemory(**vars(replace(planned, runs=everything)), points=points))


def _gaussians(y, error, std):
    mean, z = y - error, error / std
    found = {"y": y, "mean": mean, "aleatoric_var": std**2, "epistemic_var": 0 * std, "pit": ndtr(z)}
    found["nll"] = z**2 / 2 + np.log(std * np.sqrt(2 * np.pi))
    found["crps"] = std * (z * (2 * ndtr(z) - 1) + np.sqrt(2 / np.pi) * np.exp(-(z**2) / 2) - 1 / np.sqrt(np.pi))
    return found | {name: mean + std * ndtri(level) for name, level in QUANTILES.items()}


def opening_of(findings):
    return " ".join(overall_verdict(findings).opening)


def verdict_of(findings):
    """Every sentence."""
    verdicts = [overall_verdict(findings), *(dataset_verdict(findings, each) for each in findings.by_dataset)]
    return " ".join(sentence for verdict in verdicts for sentences in verdict for sentence in sentences)
