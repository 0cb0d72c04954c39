"""What `run` and `status` show in a terminal."""

import shlex
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from uqjobs.folder import Folder
from uqjobs.launch.outcome import DryRun, Outcome
from uqjobs.launch.slurm.jobs import describe_wait
from uqjobs.launch.status import STATES, Counts, Status
from uqjobs.sweep.manifest import read_manifest

MOST_FAILURES_SHOWN = MOST_TRAINING_SHOWN = 10
DEBUGGED = ("status", "best_epoch", "val_nll", "val_rmse")  # not test scores, which should decide nothing


def print_outcome(outcome: Outcome) -> None:
    status = outcome.status
    if outcome.plan:
        _print_plan(outcome, outcome.plan)
        return
    if outcome.report:
        from uqjobs.analysis.terminal import print_report

        print_report(outcome.report)
    counts = ", ".join(f"{getattr(status, state):,} {state}" for state in STATES if getattr(status, state))
    work = f"Submitted {outcome.submitted:,}" if outcome.submitted else f"Trained {outcome.trained:,}"
    rescored = f", and scored {outcome.rescored:,} from saved models" if outcome.rescored else ""
    print(f"{work} of {status.total:,} runs{rescored}. {outcome.directory}: {counts}.")
    if status.diverged == status.total:
        print("Nothing was scored, since every run diverged. --debug shows one; for a network, lower train.lr.")
    _print_failures(status)
    if status.jobs:
        print(f"Follow the jobs with: uqjobs status {shlex.quote(str(outcome.directory))}")


def print_next_steps(outcome: Outcome, options: dict[str, Path | None]) -> None:
    """After a run on a table. `options` are those that the sweep file must be run with to go on in the same place."""
    if outcome.sweep_file:
        given = [word for option, value in options.items() if value for word in (option, str(value))]
        print(f"\nTo change the comparison, edit {outcome.sweep_file}, then:")
        print(f"  {shlex.join(['uqjobs', 'run', str(outcome.sweep_file), *given])}")
    status = outcome.status
    if (status.ok or status.jobs) and read_manifest(Folder(outcome.directory)).settings[0].save_model:
        print(f"To predict for new rows{', once the jobs have ended' if status.jobs else ''}:")
        print(f"  uqjobs predict {shlex.quote(str(outcome.directory))} new.csv --out predictions.csv")


def print_debugged(directory: Path) -> None:
    """The one run's learning curve, and what its row says of it."""
    from uqjobs.store.results import load_curves, load_runs

    if len(curves := load_curves(directory).drop(columns="run_id").dropna(axis=1, how="all")):
        print(curves.to_string(index=False))
    row = load_runs(directory).iloc[0]
    shown = [name for name in row.index if name in DEBUGGED or name.startswith("diverged")]
    print(row[shown].dropna().to_string())


def print_status(status: Status) -> None:
    table = Table("method", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in ("total", *STATES):
        table.add_column(name, justify="right", no_wrap=True)
    rows: list[tuple[str, Counts]] = [*status.methods.items(), ("all", status)]
    for label, counts in rows:
        table.add_row(label, *(f"{getattr(counts, name):,}" for name in ("total", *STATES)))
    Console(markup=False, emoji=False, highlight=False).print(table)
    if status.progress:
        print(f"{status.progress}.")
        for each in status.progress.training[:MOST_TRAINING_SHOWN]:
            print(f"  {each} (runs: {each.runs:,})")
        if len(status.progress.training) > MOST_TRAINING_SHOWN:
            print(f"  ... and {len(status.progress.training) - MOST_TRAINING_SHOWN:,} others, which --json lists.")
    for reason, jobs in status.pending.items():
        print(f"Jobs waiting: {jobs:,}. Reason: {describe_wait(reason)}.")
    _print_failures(status)


def _print_failures(status: Status) -> None:
    for failure in status.failures[:MOST_FAILURES_SHOWN]:
        print(f"{failure.runs:,} failed ({', '.join(failure.methods)}): {failure.cause}. {failure.message}")
        if failure.log:
            print(f"  Log: {failure.log}")
    if len(status.failures) > MOST_FAILURES_SHOWN:
        print(f"... and {len(status.failures) - MOST_FAILURES_SHOWN:,} other failures, which `status --json` lists.")
    if status.caveat:
        print(status.caveat)
    if status.failed or status.missing:
        print("Run the sweep again to train what is failed or missing.")


def _print_plan(outcome: Outcome, plan: DryRun) -> None:
    status = outcome.status
    lines = {
        "Folder": outcome.directory,
        "Runs": f"{status.total:,}",
        "Already done": f"{status.ok + status.diverged:,}",
        "With Slurm": f"{status.running + status.queued:,}" if status.jobs else "",
        "To train": f"{plan.runs - plan.rescored:,}",
        "To score only": f"{plan.rescored:,}" if plan.rescored else "",
        "Packs": f"{plan.packs:,}",
        "Device": plan.device,
        "Tasks": f"{plan.tasks:,}" if plan.script else "",
        "Each task": plan.resources,
    }
    for name, value in lines.items():
        if value:
            print(f"{name + ':':<15}{value}")
    if status.caveat:
        print(status.caveat)
    if plan.script:
        print(f"\n{plan.script}")
