"""What every method must do, as checks that the tests run on the built-in ones and users on their own."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

from uqjobs.errors import InputError
from uqjobs.folder import Folder
from uqjobs.inference import load_model, load_split
from uqjobs.methods.base import Method
from uqjobs.planning.packs import group_runs
from uqjobs.store.results import load_predictions, load_runs
from uqjobs.store.schema import METRICS
from uqjobs.sweep.load import load_sweep
from uqjobs.sweep.manifest import write_manifest
from uqjobs.sweep.runs import Run
from uqjobs.training.code_checks import check_own_code
from uqjobs.training.trainers import train_runs

ROUNDING = 1e-4  # relative
NOISE_STD = 0.3
MOST_EXCESS_NLL = 0.3  # nats above the true distribution's
COVERAGE = (0.88, 0.99)  # of 95% intervals

under_check: dict[str, object] = {}  # a class from a notebook has no file that a sweep could name


class ConformanceError(AssertionError):
    """A method fails one or more checks. The message has a line for each."""


def check_method(
    method: Callable[..., Any], /, *, train: Mapping[str, Any] | None = None, learning: bool = True, **settings: Any
) -> dict[str, str]:
    """Run the conformance checks on a `uqjobs.Method` class or an estimator's, and return what each found.

    `settings` are the method's, and `train` a sweep's. `learning=False` leaves out the check of its scores. What a
    sweep would refuse raises `InputError`, and failed checks raise `ConformanceError`.
    """
    if not callable(method):
        raise InputError(f"Give the class, and its settings as keywords, not an instance of {type(method).__name__}.")
    key = "method" if isinstance(method, type) and issubclass(method, Method) else "estimator"
    name, found, failures = uuid4().hex, {}, []
    with tempfile.TemporaryDirectory() as temporary:
        source = Path(temporary, "checked.py")
        source.write_text(f"from uqjobs.conformance import under_check\n\nChecked = under_check['{name}']\n")
        under_check[name] = method
        try:
            for check in CHECKS[: None if learning else -1]:
                trial = Trial({key: f"{source}:Checked", **settings}, Path(temporary, check.__name__), train or {})
                try:
                    found[check.__name__] = check(trial)
                except ConformanceError as error:
                    failures.append(f"{check.__name__}: {error}")
        finally:
            del under_check[name]
    if failures:
        raise ConformanceError("\n".join(failures))
    return found


@dataclass(frozen=True)
class Trial:
    """A method's entry in a sweep, tried on made-up data in a folder of its own."""

    entry: Mapping[str, Any]
    root: Path
    train: Mapping[str, Any] = field(default_factory=dict)
    hidden: int = 50
    rounding: float = ROUNDING

    def prepare(self, name: str, data: Mapping[str, Any], seeds: Any, **train: Any) -> tuple[Folder, list[Run]]:
        train |= self.train
        if "steps" in train:
            train.pop("epochs", None)
        sweep = {"seeds": seeds, "data": data, "model": {"hidden": [self.hidden]}, "train": train, "save_models": True}
        loaded, folder = load_sweep(sweep | {"methods": {"checked": self.entry}}), Folder(self.root / name)
        loaded.save_inputs(folder)
        write_manifest(folder, loaded.sweep)
        check_own_code(folder, loaded.sweep)
        groups = group_runs(loaded.sweep, {run.run_id for run in loaded.sweep.runs()}, "cpu")
        if len(loaded.sweep.settings) > 1:
            raise InputError("The checks take one value for each setting, not a grid.")
        return folder, [run for group in groups for run in group.runs]

    def results(self, name: str, data: Mapping[str, Any], seeds: Any, **train: Any) -> tuple[Path, pd.DataFrame]:
        folder, runs = self.prepare(name, data, seeds, **train)
        train_runs(folder, runs, device="cpu", compiled=False)
        return folder.root, _finished(folder)

    def table(self, rows: int = 400) -> dict[str, Any]:
        """A data entry for a smooth function of two features, with Gaussian noise."""
        generator, path = np.random.default_rng(0), self.root / "table.csv"
        frame = pd.DataFrame({"a": generator.normal(size=rows).clip(-2, 2), "b": generator.normal(size=rows)})
        self.root.mkdir(parents=True, exist_ok=True)
        frame.assign(y=generator.normal(_curve(frame), NOISE_STD)).to_csv(path, index=False)
        return {"kind": "table", "path": str(path), "target": "y", "splits": 1, "allow": ["far_targets"]}


def same_alone_and_together(trial: Trial, seeds: int = 4) -> str:
    """A run's result follows from its own seed, and not from the runs that are trained beside or before it."""
    _, together = trial.results("together", trial.table(), seeds, epochs=5)
    for seed in (seeds - 1, 0):
        _, alone = trial.results(f"alone-{seed}", trial.table(), [seed], epochs=5)
        _require_same(trial, alone, together, f"Seed {seed} gives other scores alone than among others")
    return "A seed gives the same scores alone and among others."


def same_after_interruptions(trial: Trial) -> str:
    """All that a run needs is in its checkpoint, however the runs are then grouped."""
    training = {"epochs": 8, "evaluations": 3, "refit": True}
    folder, runs = trial.prepare("interrupted", trial.table(), 5, **training)
    for some, polls in ((runs[:3], 2), (runs[1:], 6), (runs[::-1], 11), (runs[::-1], np.inf)):
        done, calls = set(load_runs(folder.root)["run_id"]), count()
        if left := [run for run in some if run.run_id not in done]:
            train_runs(folder, left, device="cpu", compiled=False, should_stop=lambda: next(calls) >= polls)  # noqa: B023
    _, undisturbed = trial.results("undisturbed", trial.table(), 5, **training)
    _require_same(trial, _finished(folder), undisturbed, "Interrupted runs give other scores than undisturbed ones")
    return "Interrupted runs give the scores of undisturbed ones."


def saved_model_predicts_rows_alone(trial: Trial) -> str:
    """The saved model gives the stored predictions, wherever a row stands and whatever stands beside it."""
    root, _ = trial.results("saved", trial.table(), 1, epochs=2)
    model, rows, stored = load_model(root), load_split(root).test, load_predictions(root)[["mean", "q025", "q975"]]
    columns = ["mean", "lower_95", "upper_95"]
    if not np.allclose(model.predict(rows)[columns], stored, rtol=ROUNDING, atol=ROUNDING):
        raise ConformanceError("The saved model does not give the run's own predictions. Does it hold all its state?")
    among_others = model.predict(pd.concat([rows + 1] * 4 + [rows[::-1]]))[columns][-len(rows) :][::-1]
    alone = model.predict(rows[-1:])[columns]
    if not all(np.allclose(each, stored[-len(each) :], rtol=ROUNDING, atol=ROUNDING) for each in (among_others, alone)):
        raise ConformanceError("A row's prediction depends on its position or on the other rows.")
    return "The saved model gives the stored predictions, row by row."


def learns_known_noise(trial: Trial) -> str:
    """The noise has one level, so that a method need not predict it for each point."""
    root, runs = trial.results("law", trial.table(3000) | {"test": 0.4}, 1, epochs=30)
    rows, (run,) = load_split(root).test, runs.itertuples()
    mean, std = _curve(rows), NOISE_STD
    excess = run.nll - np.mean(np.log(2 * np.pi * std**2) / 2 + ((rows["y"] - mean) / std) ** 2 / 2)
    found = (
        f"Its NLL is {excess:+.2f} nats from the true distribution's, and 95% intervals cover {run.coverage_95:.0%}."
    )
    if not (abs(excess) < MOST_EXCESS_NLL and COVERAGE[0] <= run.coverage_95 <= COVERAGE[1]):
        raise ConformanceError(
            f"{found} They should be within {MOST_EXCESS_NLL}, and {COVERAGE[0]:.0%} to {COVERAGE[1]:.0%}."
        )
    return found


CHECKS: tuple[Callable[[Trial], str], ...] = (
    same_alone_and_together,
    same_after_interruptions,
    saved_model_predicts_rows_alone,
    learns_known_noise,
)


def _curve(rows: pd.DataFrame) -> pd.Series:
    return np.sin(2 * rows["a"]) + rows["b"] / 2


def _finished(folder: Folder) -> pd.DataFrame:
    runs = load_runs(folder.root)
    if len(diverged := runs[runs["status"] != "ok"]):
        raise ConformanceError(
            f"{len(diverged)} of {len(runs)} runs diverged. `train={{'lr': ...}}` sets a lower rate."
        )
    return runs.set_index("run_id")


def _require_same(trial: Trial, found: pd.DataFrame, expected: pd.DataFrame, fault: str) -> None:
    scores = found[list(METRICS)], expected.loc[found.index, list(METRICS)]
    if not np.allclose(*scores, rtol=trial.rounding, atol=0, equal_nan=True):
        gap = (scores[0] - scores[1])["nll"].abs().max()
        raise ConformanceError(
            f"{fault} (NLL by up to {gap:.2g}). Look for state outside the model, or unseeded draws."
        )
