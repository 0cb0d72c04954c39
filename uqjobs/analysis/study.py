"""Every planned run of one or more results folders, whether or not it has a result."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqjobs.analysis.filters import filter_sweeps
from uqjobs.analysis.wording import counted
from uqjobs.data.problem import DataRef
from uqjobs.data.settings import RowSettings
from uqjobs.data.splits import holds_out_like_the_shift
from uqjobs.errors import InputError
from uqjobs.folder import Folder
from uqjobs.store.failures import failures_of
from uqjobs.store.results import runs_of
from uqjobs.sweep.manifest import read_manifest
from uqjobs.sweep.runs import Setting, Sweep, run_id_of

type Directories = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

LOST = ("diverged", "failed", "missing")
STATUSES = ("ok", *LOST)
FAILURE_COLUMNS = ["cause", "message", "log"]
RUN_KEY = ["dataset", "method", "setting", "split", "seed"]


@dataclass(frozen=True)
class Study:
    """`runs` has the columns of `load_runs`, a `folder`, and for failed runs their `cause`, `message` and `log`."""

    title: str
    folders: list[Path]
    runs: pd.DataFrame
    settings: dict[tuple[str, str], dict[str, Setting]]  # (data set, method) -> digest -> setting
    methods: list[str]  # including those filtered out, so that each keeps its colour
    where: Mapping[str, Any]

    def settings_on(self, dataset: str) -> list[Setting]:
        return [setting for (name, _), grid in self.settings.items() if name == dataset for setting in grid.values()]


def load_study(directories: Directories, where: Mapping[str, Any] | None = None) -> Study:
    paths = [directories] if isinstance(directories, str | os.PathLike) else directories
    folders = list(dict.fromkeys(Path(path).resolve() for path in paths))
    if not folders:
        raise InputError("Give at least one results folder.")
    return study_of(folders, [read_manifest(Folder(folder)) for folder in folders], where)


def study_of(folders: list[Path], stored: list[Sweep], where: Mapping[str, Any] | None = None) -> Study:
    """The study of one sweep in each folder, which need not be the folder's current one."""
    sweeps = _tell_apart(stored, folders)
    methods = list(dict.fromkeys(setting.label for sweep in sweeps for setting in sweep.settings))

    kept = filter_sweeps(sweeps, where or {})
    frames = [_planned_runs(folder, *part) for folder, part in zip(folders, kept, strict=True) if part[0].settings]
    runs = pd.concat(frames, ignore_index=True)
    if len(frames) > 1:  # a run that two folders share counts once, from the one that got further
        by_progress = runs.sort_values("status", key=lambda status: status.map(STATUSES.index), kind="stable")
        runs = by_progress.drop_duplicates(RUN_KEY).sort_index().reset_index(drop=True)

    settings: dict[tuple[str, str], dict[str, Setting]] = {}
    for sweep, _ in kept:
        for setting in sweep.settings:
            settings.setdefault((setting.dataset, setting.label), {})[setting.digest] = setting
    title = " + ".join(dict.fromkeys(sweep.name for sweep in sweeps))
    return Study(title, folders, runs, settings, methods, where or {})


def count_statuses(runs: pd.DataFrame) -> dict[str, int]:
    counts = runs["status"].value_counts()
    return {status: int(counts.get(status, 0)) for status in STATUSES}


def describe_counts(runs: pd.DataFrame) -> str:
    counts = count_statuses(runs)
    lost = ", ".join(f"{counts[status]:,} {status}" for status in LOST)
    return f"{counts['ok']:,} of {counted(len(runs), 'run')} scored; {lost}."


def _tell_apart(sweeps: list[Sweep], folders: list[Path]) -> list[Sweep]:
    """Add the folder to each name that means different data, or different settings, in different folders."""
    if len(sweeps) == 1:
        return sweeps
    shared_names = Counter(folder.name for folder in folders)
    common = os.path.commonpath(folders)
    tags = [os.path.relpath(folder, common) if shared_names[folder.name] > 1 else folder.name for folder in folders]

    def renamed(sweeps: list[Sweep], field: str, clashes: set[str]) -> list[Sweep]:
        return [
            replace(sweep, settings=[_tagged(setting, field, tag, clashes) for setting in sweep.settings])
            for sweep, tag in zip(sweeps, tags, strict=True)
        ]

    data = _clashes([[(each.dataset, _rows_of(each.data)) for each in sweep.settings] for sweep in sweeps])
    sweeps = renamed(sweeps, "dataset", data)
    grids = _clashes([[((each.dataset, each.label), each.digest) for each in sweep.settings] for sweep in sweeps])
    return renamed(sweeps, "label", {label for _, label in grids})


def _rows_of(data: DataRef) -> str:
    """Equal where methods can be paired. Unlike the digest, it ignores the calibration rows that only some need."""
    if isinstance(data.settings, RowSettings):
        splitting = data.settings.model_dump_json(include={"kind", "test", "validation", "shift", "shifted"})
        # Recipes split a table alike unless it has repeated rows or a shift by group or time.
        return f"{data.table} {splitting} {data.repeats} {holds_out_like_the_shift(data.settings, data.recipe)}"
    return data.settings.model_dump_json(exclude={"name", "calibration"})


def _tagged(setting: Setting, field: str, tag: str, clashes: set[str]) -> Setting:
    name = getattr(setting, field)
    changes: dict[str, Any] = {field: f"{name} ({tag})"}
    return replace(setting, **changes) if name in clashes else setting


def _clashes[Name](digests_by_folder: list[list[tuple[Name, str]]]) -> set[Name]:
    meanings: dict[Name, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for folder, digests in enumerate(digests_by_folder):
        for name, digest in digests:
            meanings[name][folder].add(digest)
    return {name for name, by_folder in meanings.items() if len(set(map(frozenset, by_folder.values()))) > 1}


def _planned_runs(folder: Path, sweep: Sweep, splits: Sequence[int]) -> pd.DataFrame:
    settings = pd.DataFrame(
        [(each.dataset, each.label, each.digest, split) for each in sweep.settings for split in splits
         if split < len(each.data.sizes)],
        columns=RUN_KEY[:-1],
    )  # fmt: skip
    planned = settings.merge(pd.DataFrame({"seed": np.array(sweep.seeds, np.int64)}), how="cross")
    results = runs_of(Folder(folder), sweep).drop(columns=["dataset", "method"]).drop_duplicates("run_id")
    runs = planned.merge(results, how="left", on=["setting", "split", "seed"]).assign(folder=str(folder))

    absent = runs["status"].isna()
    ids = runs["run_id"].to_numpy(object, copy=True)
    ids[absent] = [run_id_of(*run) for run in runs.loc[absent, ["setting", "split", "seed"]].to_numpy(object)]
    failures = pd.DataFrame(columns=FAILURE_COLUMNS)
    if absent.any():
        failures = failures_of(Folder(folder), sweep).set_index("run_id")
    runs = runs.assign(run_id=ids, **failures.reindex(ids).reset_index(drop=True))
    return runs.assign(status=np.where(absent, np.where(runs["cause"].isna(), "missing", "failed"), runs["status"]))
