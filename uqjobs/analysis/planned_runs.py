"""Every planned run of one or more results folders, whether or not it has a result."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqjobs.analysis.text.wording import counted, value_text
from uqjobs.data.problem import DataRef
from uqjobs.data.settings import RowSettings
from uqjobs.data.splits import holds_out_like_the_shift
from uqjobs.errors import InputError, suggest
from uqjobs.folder import Folder
from uqjobs.store.results import failures_of, load_predictions, runs_of
from uqjobs.sweep.manifest import read_manifest
from uqjobs.sweep.runs import Setting, Sweep, run_id_of

type Directories = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

LOST = ("diverged", "failed", "missing")
STATUSES = ("ok", *LOST)
FAILURE_COLUMNS = ["cause", "message", "log"]
RUN_KEY = ["dataset", "method", "setting", "split", "seed"]


@dataclass(frozen=True)
class PlannedRuns:
    """`runs` has the columns of `load_runs`, a `folder`, and for failed runs their `cause`, `message` and `log`."""

    title: str
    folders: list[Path]
    runs: pd.DataFrame
    settings: dict[tuple[str, str], dict[str, Setting]]  # (data set, method) -> digest -> setting
    methods: list[str]  # including those filtered out, so that each keeps its colour
    where: Mapping[str, Any]
    sweeps: list[Sweep]  # one for each folder, as stored

    def predictions(self, runs: pd.DataFrame) -> pd.DataFrame:
        """The stored points of some finished runs, from whichever folder has each."""
        by_folder = runs[["folder", "run_id", "attempt"]].drop_duplicates("run_id").groupby("folder")
        return pd.concat([load_predictions(folder, part) for folder, part in by_folder], ignore_index=True)

    def settings_on(self, dataset: str) -> list[Setting]:
        return [setting for (name, _), grid in self.settings.items() if name == dataset for setting in grid.values()]


def load_planned_runs(directories: Directories, where: Mapping[str, Any] | None = None) -> PlannedRuns:
    paths = [directories] if isinstance(directories, str | os.PathLike) else directories
    folders = list(dict.fromkeys(Path(path).resolve() for path in paths))
    if not folders:
        raise InputError("Give at least one results folder.")
    return planned_runs_of(folders, [read_manifest(Folder(folder)) for folder in folders], where)


def planned_runs_of(folders: list[Path], stored: list[Sweep], where: Mapping[str, Any] | None = None) -> PlannedRuns:
    """The runs of one sweep in each folder, which need not be the folder's current one."""
    sweeps = _tell_apart(stored, folders)
    methods = list(dict.fromkeys(setting.label for sweep in sweeps for setting in sweep.settings))

    kept = filter_sweeps(sweeps, where or {})
    frames = [_runs_in(folder, *part) for folder, part in zip(folders, kept, strict=True) if part[0].settings]
    runs = pd.concat(frames, ignore_index=True)
    if len(frames) > 1:  # a run that two folders share counts once, from the one that got further
        by_progress = runs.sort_values("status", key=lambda status: status.map(STATUSES.index), kind="stable")
        runs = by_progress.drop_duplicates(RUN_KEY).sort_index().reset_index(drop=True)

    settings: dict[tuple[str, str], dict[str, Setting]] = {}
    for sweep, _ in kept:
        for setting in sweep.settings:
            settings.setdefault((setting.dataset, setting.label), {})[setting.digest] = setting
    title = " + ".join(dict.fromkeys(sweep.name for sweep in sweeps))
    return PlannedRuns(title, folders, runs, settings, methods, where or {}, stored)


def describe_counts(runs: pd.DataFrame) -> str:
    counts = Counter(runs["status"].value_counts().to_dict())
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
        splitting = data.settings.model_dump_json(
            include={"kind", "test", "validation", "shift", "shifted", "train_size"}
        )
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


def _runs_in(folder: Path, sweep: Sweep, splits: Sequence[int]) -> pd.DataFrame:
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


def flat_settings(setting: Setting) -> dict[str, Any]:
    """Every value of a setting under its column name, such as `train.lr` or `p`, whether searched or fixed."""
    config = setting.config
    nested = {f"{group}.{key}": value for group in ("data", "model", "train") for key, value in config[group].items()}
    return {
        **config["method"],
        **nested,
        **setting.compared,
        **setting.axes,
        "dataset": setting.dataset,
        "method": setting.label,
    }


def filter_sweeps(sweeps: Sequence[Sweep], where: Mapping[str, Any]) -> list[tuple[Sweep, Sequence[int]]]:
    """What is left of each sweep, and of its splits. A method that does not have a hyperparameter is kept.

    Results cannot be filtered on: leaving out runs by their score or status would bias all that follows.
    """
    splits = range(max(len(setting.data.sizes) for sweep in sweeps for setting in sweep.settings))
    if not where:
        return [(sweep, splits) for sweep in sweeps]
    values = {setting: flat_settings(setting) for sweep in sweeps for setting in sweep.settings}
    present: dict[str, list[Any]] = {"split": list(splits), "seed": [seed for sweep in sweeps for seed in sweep.seeds]}
    for flat in values.values():
        for key, value in flat.items():
            present.setdefault(key, []).append(value)
    present["method"] += [setting.base_label for setting in values]
    present["dataset"] += [setting.base_dataset for setting in values]
    wanted = {key: _wanted(key, given, present) for key, given in where.items()}
    for setting, flat in values.items():  # a name without its compared values stands for all of them
        bases = {"method": setting.base_label, "dataset": setting.base_dataset}
        flat |= {key: base for key, base in bases.items() if _spelling(base) in wanted.get(key, ())}

    def passes(flat: Mapping[str, Any]) -> bool:
        return all(key not in flat or _spelling(flat[key]) in allowed for key, allowed in wanted.items())

    kept_splits = [split for split in splits if passes({"split": split})]
    kept = []
    for sweep in sweeps:
        seeds = [seed for seed in sweep.seeds if passes({"seed": seed})]
        settings = [each for each in sweep.settings if passes(values[each]) and kept_splits[0] < len(each.data.sizes)]
        kept.append(replace(sweep, seeds=seeds, settings=settings if seeds else []))
    if not any(sweep.settings for sweep in kept):
        raise InputError(f"No run has all of {describe_filter(where)}.")
    return [(sweep, kept_splits) for sweep in kept]


def describe_filter(where: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value_text(value)}" for key, value in where.items())


def _wanted(key: str, given: Any, present: Mapping[str, list[Any]]) -> set[str]:
    if key not in present:
        raise InputError(f"Cannot filter on '{key}': it is not a setting of these runs. {suggest(key, present)}")
    known = {_spelling(value): value for value in present[key]}
    # `[50]` is one value of `model.hidden`, but `[0, 1]` is a choice of two seeds.
    several = isinstance(given, list | tuple | set | range) and _spelling(given) not in known and len(given) > 0
    choices = given if several else [given]
    for choice in choices:
        if _spelling(choice) not in known:
            listed = suggest(value_text(choice), map(value_text, known.values()))
            raise InputError(f"No run has {key}={value_text(choice)}. {listed}")
    return set(map(_spelling, choices))


def _spelling(value: Any) -> str:
    """One spelling for `1e-3`, `"0.001"` and `0.001`, and for a list and its text."""
    if isinstance(value, list | tuple):
        value = value_text(value)
    try:
        return str(value) if isinstance(value, bool) else value_text(float(value))
    except (TypeError, ValueError):
        return str(value).replace(", ", ",")
