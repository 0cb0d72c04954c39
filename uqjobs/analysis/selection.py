"""Choosing hyperparameters on validation scores. No test metric is read here."""

import numpy as np
import pandas as pd

from uqjobs.errors import InputError, suggest
from uqjobs.store.schema import TEST_METRICS, VALIDATION_METRICS


def check_select(select: str) -> None:
    if select in VALIDATION_METRICS:
        return
    fault = "is a test metric, and test data must decide nothing" if select in TEST_METRICS else "is not a metric"
    raise InputError(f"Cannot select on '{select}': it {fault}. {suggest(f'val_{select}', VALIDATION_METRICS)}")


def choose(runs: pd.DataFrame, select: str = "val_nll", across_methods: bool = False) -> pd.DataFrame:
    """The rows of the setting with the lowest `select`, for each data set, split and method.

    With `across_methods`, one method and setting is chosen for each data set and split. Only the settings that lost
    the smallest share of their seeds count, and they are compared on the seeds that all of them finished, so losing
    a bad seed is never an advantage. Where there is no validation score at all, every setting's rows are returned.
    """
    check_select(select)
    scope = ["dataset"] if across_methods else ["dataset", "method"]
    table = runs[["dataset", "method", "split", "setting", "seed"]].reset_index(drop=True)
    score = runs[select].to_numpy(float)
    table["score"] = np.where(np.isfinite(score) & (runs["status"] == "ok"), score, np.nan)
    table["choice"] = table.groupby([*scope, "split"]).ngroup()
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
    return runs[(table["candidate"].isin(best["candidate"]) | unscored).to_numpy()]
