"""What a results folder gives back: saved models, predictions from them, and the rows of each split."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from uqjobs.analysis.selection import best_run
from uqjobs.analysis.text.escaping import csv
from uqjobs.data.encoding import encode
from uqjobs.data.problem import Problem
from uqjobs.data.settings import Reading
from uqjobs.data.stored import load_columns, load_problem
from uqjobs.data.tabular.new_rows import NewRows, read_new_rows
from uqjobs.data.tabular.spelling import is_mixed
from uqjobs.errors import InputError, suggest
from uqjobs.files import atomically
from uqjobs.folder import Folder
from uqjobs.scoring.levels import INTERVALS
from uqjobs.store.results import runs_of
from uqjobs.sweep.manifest import read_manifest
from uqjobs.sweep.runs import Run
from uqjobs.sweep.validation import validate

if TYPE_CHECKING:
    from torch import Tensor, nn

    from uqjobs.scoring.predictive import Predictive
    from uqjobs.training.saved_models import SavedModel

log = logging.getLogger("uqjobs")

type Table = str | Path | pd.DataFrame

ADDED = (
    "mean",
    "std",
    "aleatoric_std",
    "epistemic_std",
    *(f"{end}_{n}" for n in INTERVALS for end in ("lower", "upper")),
)


class Model:
    """One run's saved model. Tables have the columns that it was trained on, and `reading` is as for `predict`."""

    def __init__(self, folder: Folder, row: pd.Series) -> None:
        self.run = row  # its row of `load_runs`
        setting = next(setting for setting in read_manifest(folder).settings if setting.digest == row.setting)
        self._folder, self._run = folder, Run(row.run_id, setting, int(row.split), int(row.seed))
        self._problem = load_problem(folder.data, setting.data, self._run.split, self._run.seed)
        self.transform = self._problem.transform.name

    def __repr__(self) -> str:
        return f"{self.run.method} on {self.run.dataset}, split {self.run.split}, seed {self.run.seed}"

    def predict(self, table: Table, **reading: Any) -> pd.DataFrame:
        """Each row's mean, standard deviations and central intervals, in original units."""
        index = table.index if isinstance(table, pd.DataFrame) else None
        return pd.DataFrame(self._describe(self._read(table, reading)), index)

    def distribution(self, table: Table, **reading: Any) -> "Predictive":
        """The rows' predictive distributions, in original units. Conformal intervals are in `predict` only."""
        return self._saved.distribution(self.inputs(table, **reading).numpy())

    def inputs(self, table: Table, **reading: Any) -> "Tensor":
        """The rows as the module or the estimator takes them: encoded and scaled, `(rows, features)`."""
        import torch

        return torch.from_numpy(encode(self._read(table, reading).features, self._problem.encoding))

    def targets(self, outputs: Any) -> "Tensor":
        """From values of the standardised target, which the module or the estimator predicts, to original units."""
        import torch

        from uqjobs.scoring.transformed import TensorTransform

        problem, outputs = self._problem, torch.as_tensor(outputs).double()
        low, high = outputs.new_tensor([problem.transform.low, problem.transform.high])
        return TensorTransform(self.transform, low, high).inverse(problem.y_shift + problem.y_scale * outputs)

    @property
    def y_shift(self) -> float:
        """The module and the estimator predict `(y - y_shift) / y_scale`."""
        return self._linear_problem.y_shift

    @property
    def y_scale(self) -> float:
        return self._linear_problem.y_scale

    @property
    def _linear_problem(self) -> Problem:
        if self._problem.transform.is_curved:
            raise AttributeError(
                f"The model learnt the {self.transform} of the target, which no shift and scale undo. "
                "Use `model.targets(outputs)`, or train with `transform: none`."
            )
        return self._problem

    @property
    def module(self) -> "nn.Module":
        """A copy of the trained network in eval mode, or an `nn.ModuleList` of an ensemble's."""
        return self._saved.module

    @property
    def estimator(self) -> Any:
        return self._saved.estimator

    @cached_property
    def _saved(self) -> "SavedModel":
        from uqjobs.training.saved_models import SavedModel  # late, since torch is slow to import

        return SavedModel(self._folder, self.run.attempt, self._run, self._problem)

    def _read(self, table: Table, reading: dict[str, Any]) -> NewRows:
        given = validate(Reading, reading, lambda key: f"`{key}`" if key else "The reading settings")
        return read_new_rows(table, self._run.setting.data.settings, self._problem.encoding, given)

    def _describe(self, rows: NewRows) -> dict[str, Any]:
        points = self._saved.describe(encode(rows.features, self._problem.encoding))
        variances = points["aleatoric_var"], points["epistemic_var"]
        ends = (points[name] for interval in INTERVALS.values() for name in interval)
        added = (points["mean"], sum(variances) ** 0.5, *(variance**0.5 for variance in variances), *ends)
        return dict(zip(ADDED, added, strict=True))


@dataclass(frozen=True)
class SplitRows:
    """Each part's features and target in original units, gaps unfilled, indexed by `point` as in `load_predictions`."""

    train: pd.DataFrame
    validation: pd.DataFrame
    calibration: pd.DataFrame
    test: pd.DataFrame
    target: str
    ood: pd.Series | None  # which test rows are shifted, where any are


def load_model(
    directory: str | Path,
    *,
    method: str | None = None,
    dataset: str | None = None,
    split: int | None = None,
    seed: int | None = None,
    run_id: str | None = None,
) -> Model:
    """The model that `predict` would choose, or that of one row of `load_runs`, by its `run_id`."""
    wanted = {"run_id": run_id, "dataset": dataset, "method": method, "split": split, "seed": seed}
    model = Model(Folder(Path(directory)), _chosen_run(directory, **wanted))
    _ = model._saved  # so that missing weights are an error here, and not at the first prediction
    return model


def load_split(
    directory: str | Path,
    *,
    dataset: str | None = None,
    split: int = 0,
    seed: int | None = None,
    method: str | None = None,
) -> SplitRows:
    """The rows that runs train, validate, calibrate and test on. No run need have finished.

    `seed` matters only where each seed draws its own data, and `method` only where some methods calibrate.
    """
    folder = Folder(Path(directory))
    sweep = read_manifest(folder)
    settings = sweep.settings
    for name, attribute, value in (("data set", "dataset", dataset), ("method", "label", method)):
        choices = dict.fromkeys(getattr(setting, attribute) for setting in settings)
        matching = [
            each for each in settings if value in (getattr(each, attribute), getattr(each, f"base_{attribute}"))
        ]
        if value is not None and not (settings := matching):
            raise InputError(f"The sweep has no {name} '{value}'. {suggest(value, choices)}")
    if len(names := dict.fromkeys(setting.dataset for setting in settings)) > 1:
        raise InputError(f"The folder has several data sets. Give `dataset`: {', '.join(names)}.")
    if len({setting.data.sizes for setting in settings}) > 1:
        labels = ", ".join(dict.fromkeys(setting.label for setting in settings))
        raise InputError(f"Some settings hold out calibration rows, and others train on them. Give `method`: {labels}.")
    data, seed = settings[0].data, sweep.seeds[0] if seed is None else seed
    if split not in range(len(data.sizes)):
        raise InputError(f"`split` must be from 0 to {len(data.sizes) - 1}, not {split}.")
    if seed not in sweep.seeds:
        raise InputError(f"The sweep has no seed {seed}.")
    problem = load_problem(folder.data, data, split, seed)
    table = pd.DataFrame(load_columns(folder.data, data, seed)).rename_axis("point")
    parts = [table.iloc[part.rows] for part in (problem.train, problem.validation, problem.calibration, problem.test)]
    ood = None if problem.ood is None else pd.Series(problem.ood, parts[-1].index, name="ood")
    return SplitRows(parts[0], parts[1], parts[2], parts[3], problem.encoding["target"], ood)


def predict(
    directory: str | Path,
    table: Table,
    *,
    out: str | Path | None = None,
    method: str | None = None,
    dataset: str | None = None,
    split: int | None = None,
    seed: int | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """The table's columns, then each row's mean, standard deviations and central intervals, in original units.

    The model is the one that validation chooses among the runs that match, on the first split unless `split` is
    given. `out` is a .csv or .parquet file. `reading` takes a sweep's settings for reading a table, such as `encoding`.
    """
    if out is not None:
        _check_out(Path(out), table)
    row = _chosen_run(directory, dataset=dataset, method=method, split=split, seed=seed)
    model = Model(Folder(Path(directory)), row)
    rows = model._read(table, reading)
    if taken := [name for name in ADDED if name in rows.table]:
        raise InputError(
            f"The table already has a column '{taken[0]}', which the predictions would replace. Rename it."
        )
    result = rows.typed().assign(**model._describe(rows))
    log.info("Predicted with %s.", model)
    if out is not None:
        _write(rows.as_written(result) if _is_csv(Path(out)) else result, Path(out))
    return result


def _chosen_run(directory: str | Path, **wanted: str | int | None) -> pd.Series:
    """A label without its compared values stands for all of them, and validation chooses."""
    folder = Folder(Path(directory))
    sweep = read_manifest(folder)
    runs = runs_of(folder, sweep).query("status == 'ok'")
    if labels := {setting.label for setting in sweep.settings if setting.base_label == wanted["method"]}:
        runs, wanted["method"] = runs[runs["method"].isin(labels)], None
    if runs.empty:
        raise InputError(f"The folder has no finished run{' of that method' * bool(labels)} to predict with.")
    for column, value in wanted.items():
        if value is not None:
            if not (runs[column] == value).any():
                raise InputError(f"No finished run has {column} '{value}'. {suggest(value, runs[column].unique())}")
            runs = runs[runs[column] == value]
    if runs["dataset"].nunique() > 1:
        raise InputError(f"The folder has several data sets. Give --dataset: {', '.join(runs['dataset'].unique())}.")
    if (row := best_run(runs[runs["split"] == runs["split"].min()])) is None:
        raise InputError(
            "Without validation rows no setting can be chosen. Give --method, for a method that has no grid: "
            f"{', '.join(runs['method'].unique())}."
        )
    return row


def _check_out(out: Path, table: Table) -> None:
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
