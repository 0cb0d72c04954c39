"""Choosing hyperparameters on validation scores. No test metric is read here."""

import json

import numpy as np
import pandas as pd

from uqjobs.errors import InputError, suggest
from uqjobs.store.schema import TEST_METRICS, VALIDATION_METRICS

# Where this share of the training targets have one value, a spike on it lowers the NLL without limit.
MANY_TIES = 0.1


def check_select(select: str | None) -> None:
    if select is None or select in VALIDATION_METRICS:
        return
    fault = "is a test metric, and test data must decide nothing" if select in TEST_METRICS else "is not a metric"
    raise InputError(f"Cannot select on '{select}': it {fault}. {suggest(f'val_{select}', VALIDATION_METRICS)}")


def selecting_metrics(runs: pd.DataFrame, select: str | None = None) -> np.ndarray:
    """For each run, the name of the score that it is chosen on.

    By default that is `val_nll`, or `val_crps` where the split's own training targets have many ties. Runs of
    earlier versions have no `val_crps`, so a split that has any of them stays with `val_nll`.
    """
    check_select(select)
    if select or not {"tied_share", "val_crps"} <= set(runs.columns):
        return np.full(len(runs), select or "val_nll")
    signs = {"tied": runs["tied_share"] >= MANY_TIES, "old": runs["val_nll"].notna() & runs["val_crps"].isna()}
    split = runs[["dataset", "split"]].assign(**signs).groupby(["dataset", "split"]).transform("any")
    return np.where(split["tied"] & ~split["old"], "val_crps", "val_nll")


def validation_scores(runs: pd.DataFrame, select: str | None = None) -> np.ndarray:
    """The score that each run is chosen on, or NaN if it has no finite one."""
    names, scores = selecting_metrics(runs, select), np.full(len(runs), np.nan)
    for name in VALIDATION_METRICS:
        if (uses := names == name).any():
            scores[uses] = runs[name].to_numpy(float)[uses]
    return np.where(np.isfinite(scores) & (runs["status"] == "ok"), scores, np.nan)


def choose(runs: pd.DataFrame, select: str | None = None, across_methods: bool = False) -> pd.DataFrame:
    """The rows of the setting with the lowest `select`, for each data set, split and method.

    With `across_methods`, one method and setting is chosen for each data set and split. Only the settings that lost
    the smallest share of their seeds count, and they are compared on the seeds that all of them finished, so losing
    a bad seed is never an advantage. Where there is no validation score at all, every setting's rows are returned.
    Where each seed draws its own data, the choice is made within each seed.
    """
    return runs[is_chosen(runs, validation_scores(runs, select), across_methods, _problems(runs))]


def _problems(runs: pd.DataFrame) -> pd.Series:
    configs = runs.groupby("dataset")["config"].first().dropna() if "config" in runs else {}
    drawn = [dataset for dataset, config in configs.items() if json.loads(config)["data"]["kind"] == "cubic"]
    return runs["seed"].where(runs["dataset"].isin(drawn), runs["split"])


def best_run(runs: pd.DataFrame) -> pd.Series | None:
    """Of finished runs on one split: the best seed of the setting that is best over all its seeds.

    None if there are several settings and no validation score to choose on.
    """
    runs = runs.assign(_score=validation_scores(runs))
    runs = runs[is_chosen(runs, runs["_score"].to_numpy(), True, runs["split"])]
    return None if runs["setting"].nunique() > 1 else runs.sort_values(["_score", "seed"]).iloc[0].drop("_score")


def is_chosen(runs: pd.DataFrame, scores: np.ndarray, across_methods: bool, problem: pd.Series) -> np.ndarray:
    """One choice is made among the runs of a data set that have equal values of `problem`."""
    scope = ["dataset"] if across_methods else ["dataset", "method"]
    table = runs[["dataset", "method", "setting", "seed"]].reset_index(drop=True)
    table["problem"], table["score"] = problem.to_numpy(), scores
    table["choice"] = table.groupby([*scope, "problem"]).ngroup()
    table["candidate"] = table.groupby(["choice", "method", "setting"]).ngroup()

    # A run that is missing may have no row, so a method's seeds are those that any of its settings has.
    seeds = table.groupby(["choice", "method"])["seed"].transform("nunique")
    table["finished"] = table.groupby("candidate")["score"].transform("count") / seeds
    eligible = table[table["finished"] == table.groupby("choice")["finished"].transform("max")]

    candidates = eligible.groupby("choice")["candidate"].transform("nunique")
    shared = eligible.groupby(["choice", "seed"])["score"].transform("count") == candidates
    means = eligible.assign(fair=eligible["score"].where(shared)).groupby(["choice", "candidate"])[["fair", "score"]]
    best = means.mean().reset_index().sort_values(["fair", "score", "candidate"]).drop_duplicates("choice")

    unscored = table.groupby(scope)["score"].transform("count") == 0
    return (table["candidate"].isin(best["candidate"]) | unscored).to_numpy()
