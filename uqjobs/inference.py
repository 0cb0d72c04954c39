"""Apply a saved model to a new table."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from uqjobs.analysis.selection import choose
from uqjobs.analysis.text.escaping import csv
from uqjobs.data.encoding import encode
from uqjobs.data.settings import Reading
from uqjobs.data.stored import load_problem
from uqjobs.data.tabular.new_rows import read_new_rows
from uqjobs.data.tabular.spelling import is_mixed
from uqjobs.errors import InputError, suggest
from uqjobs.files import atomically
from uqjobs.folder import Folder
from uqjobs.scoring.levels import INTERVALS
from uqjobs.store.results import load_runs
from uqjobs.sweep.manifest import read_manifest
from uqjobs.sweep.runs import Run
from uqjobs.sweep.validation import validate

log = logging.getLogger("uqjobs")

ADDED = (
    "mean",
    "std",
    "aleatoric_std",
    "epistemic_std",
    *(f"{end}_{n}" for n in INTERVALS for end in ("lower", "upper")),
)


def predict(
    directory: str | Path,
    table: str | Path | pd.DataFrame,
    *,
    out: str | Path | None = None,
    method: str | None = None,
    dataset: str | None = None,
    split: int | None = None,
    seed: int | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """The table's columns, then each row's mean, standard deviations and central intervals, in original units.

    The model is the one that validation NLL chooses among the runs that match, on the first split unless `split` is
    given. `out` is a .csv or .parquet file. `reading` takes a sweep's settings for reading a table, such as `encoding`.
    """
    folder = Folder(Path(directory))
    given = validate(Reading, reading, lambda key: f"`{key}`" if key else "The reading settings")
    if out is not None:
        _check_out(Path(out), table)
    row = _chosen_run(load_runs(directory), dataset=dataset, method=method, split=split, seed=seed)
    setting = next(setting for setting in read_manifest(folder).settings if setting.digest == row.setting)
    run = Run(row.run_id, setting, int(row.split), int(row.seed))
    problem = load_problem(folder.data, setting.data, run.split, run.seed)
    rows = read_new_rows(table, setting.data.settings, problem.encoding, given)
    if taken := [name for name in ADDED if name in rows.table]:
        raise InputError(
            f"The table already has a column '{taken[0]}', which the predictions would replace. Rename it."
        )

    from uqjobs.training.saved_models import apply_model  # after the checks, since torch is slow to import

    points = apply_model(folder, row.attempt, run, problem, encode(rows.features, problem.encoding))
    log.info("Predicted with %s on %s, split %d, seed %d.", row.method, row.dataset, run.split, run.seed)
    variances = points["aleatoric_var"], points["epistemic_var"]
    ends = (points[name] for interval in INTERVALS.values() for name in interval)
    added = (points["mean"], sum(variances) ** 0.5, *(variance**0.5 for variance in variances), *ends)
    result = rows.typed().assign(**dict(zip(ADDED, added, strict=True)))
    if out is not None:
        _write(rows.as_written(result) if _is_csv(Path(out)) else result, Path(out))
    return result


def _chosen_run(runs: pd.DataFrame, **wanted: str | int | None) -> pd.Series:
    runs = runs[runs["status"] == "ok"]
    if runs.empty:
        raise InputError("The folder has no finished run to predict with.")
    for column, value in wanted.items():
        if value is not None:
            if not (runs[column] == value).any():
                raise InputError(f"No finished run has {column} '{value}'. {suggest(value, runs[column].unique())}")
            runs = runs[runs[column] == value]
    if runs["dataset"].nunique() > 1:
        raise InputError(f"The folder has several data sets. Give --dataset: {', '.join(runs['dataset'].unique())}.")
    runs = choose(runs[runs["split"] == runs["split"].min()], across_methods=True)
    if runs["setting"].nunique() > 1:
        raise InputError(
            "Without validation rows no setting can be chosen. Give --method, for a method that has no grid: "
            f"{', '.join(runs['method'].unique())}."
        )
    return runs.sort_values(["val_nll", "seed"]).iloc[0]


def _check_out(out: Path, table: str | Path | pd.DataFrame) -> None:
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"--out must end in .csv or .parquet, not '{out.name}'.")
    if not out.exists():
        return
    if not isinstance(table, pd.DataFrame) and Path(table).exists() and out.samefile(table):
        raise InputError(f"--out would replace {table}, the table to predict for.")
    try:
        columns = (pd.read_csv(out, nrows=0) if _is_csv(out) else pd.read_parquet(out)).columns
    except (OSError, ValueError):
        columns = pd.Index([])
    if not set(ADDED) <= set(columns):
        raise InputError(f"{out} exists and does not hold earlier predictions. Choose another name with --out.")


def _is_csv(out: Path) -> bool:
    return out.suffix.lower() == ".csv"


def _write(result: pd.DataFrame, out: Path) -> None:
    try:
        with atomically(out) as temporary:
            if _is_csv(out):
                temporary.write_text(csv(result), encoding="utf-8", newline="")
            else:
                # A workbook's column may hold both numbers and text, which Parquet's cannot.
                mixed = [name for name, cells in result.items() if is_mixed(cells)]
                result.astype(dict.fromkeys(mixed, "string")).to_parquet(temporary, index=False)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}.") from error
    except ValueError as error:  # such as two columns of one name
        raise InputError(f"Parquet cannot hold this table ({error}). Write a .csv file.") from error
