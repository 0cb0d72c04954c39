"""The command line: arguments in, exit status out. Each command imports what it needs, so that `--help` is quick."""

import atexit
import gc
import json
import re
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

import uqjobs
from uqjobs.errors import InputError

app = typer.Typer(
    help="Sweeps of uncertainty methods on Slurm or a laptop, ending in a report.",
    epilog="Exit status: 0 done or submitted, 1 some runs failed or none was scored, 2 bad input, 130 interrupted.",
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Directory = Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")]


@app.command()
def run(
    sweep: Annotated[
        str, typer.Argument(metavar="SWEEP|TABLE", help="A sweep file, a preset (notebook, cubic, uci) or a table.")
    ],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as seeds=100 train.epochs=20.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Compare the usual methods on this column of the table.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The results folder [default: results/NAME].")] = None,
    cluster: Annotated[
        Path | None, typer.Option(metavar="PROFILE", help="Submit to Slurm with this profile [env: UQJOBS_CLUSTER].")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the Slurm jobs until they end.")] = False,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Processes here, or in each Slurm task.")] = None,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda", help="What to train on.")] = "auto",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be done, and write nothing.")] = False,
    no_report: Annotated[bool, typer.Option("--no-report", help="Do not build the report.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Train one run in this process, untraced.")] = False,
) -> None:
    """Train what the results folder lacks, then build the report."""
    from uqjobs.launch.local.pool_process import fork_pool_early

    if not (cluster or dry_run or debug):
        fork_pool_early()
    from uqjobs.launch.terminal import print_debugged, print_next_steps, print_outcome

    outcome = uqjobs.run(
        sweep,
        *overrides or (),
        target=target,
        out=out,
        cluster=cluster,
        wait=wait,
        workers=workers,
        device=device,
        dry_run=dry_run,
        report=not no_report,
        debug=debug,
    )
    if debug:
        print_debugged(outcome.directory)
    print_outcome(outcome)
    if target is not None and not (dry_run or debug):
        print_next_steps(outcome, {"--out": out, "--cluster": cluster})
    raise typer.Exit(0 if outcome.ok else 1)


@app.command()
def check(
    cluster: Annotated[
        Path | None, typer.Option(metavar="PROFILE", help="Try a node, as one small job [env: UQJOBS_CLUSTER].")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where your results folders will be.")] = Path("results"),
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda", help="What to train on.")] = "auto",
    method: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Try only this. May be repeated.")] = None,
) -> None:
    """Try in about two minutes whether sweeps work here, or on a cluster."""
    findings = uqjobs.check(
        cluster=cluster, out=out, device=device, methods=method or (), on_finding=lambda line: print(line, flush=True)
    )
    raise typer.Exit(0 if all(finding.ok for finding in findings) else 1)


@app.command()
def status(
    directory: Directory, as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False
) -> None:
    """Count the runs by state, and say why any wait or failed."""
    from uqjobs.launch.terminal import print_status

    found = uqjobs.status(directory)
    if as_json:
        print(json.dumps(found.as_dict(), indent=2))
    else:
        print_status(found)


@app.command()
def cancel(directory: Directory) -> None:
    """Cancel this folder's Slurm jobs. Results and checkpoints stay."""
    print(f"Jobs cancelled: {len(uqjobs.cancel(directory))}.")


@app.command()
def report(
    directories: Annotated[list[Path], typer.Argument(metavar="DIR...", help="One results folder, or several.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write [default: DIR/report].")] = None,
    select: Annotated[
        str | None, typer.Option(metavar="METRIC", help="Choose settings on this [default: val_nll, or val_crps].")
    ] = None,
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]FILE:FUNCTION[,higher]", help="Add your own metric. May be repeated."),
    ] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Keep only these runs. May be repeated.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The seed that band plots show.")] = None,
) -> None:
    """Build the report from the runs that have finished."""
    from uqjobs.analysis.terminal import print_report

    conditions, metrics = _conditions(where or []), _own_metrics(metric or [])
    print_report(uqjobs.report(directories, out=out, select=select, where=conditions, seed=seed, metrics=metrics))


@app.command()
def predict(
    directory: Directory,
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="New rows, with the columns that were trained on.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The table to write.")],
    method: Annotated[str | None, typer.Option(metavar="LABEL", help="Use this method.")] = None,
    dataset: Annotated[str | None, typer.Option(metavar="NAME", help="Use a model of this data set.")] = None,
    split: Annotated[int | None, typer.Option(metavar="N", help="Use a model of this split.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Use a model of this seed.")] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="Such as cp1252 or utf-16.")] = None,
    delimiter: Annotated[str | None, typer.Option(metavar="CHAR", help="What separates the cells.")] = None,
    decimal: Annotated[str | None, typer.Option(metavar="CHAR", help="The decimal mark.")] = None,
    thousands: Annotated[str | None, typer.Option(metavar="CHAR", help="The mark between thousands.")] = None,
    header_row: Annotated[int | None, typer.Option(metavar="N", help="The header's row, from 1.")] = None,
    columns: Annotated[str | None, typer.Option(metavar="A,B", help="The names, if there is no header.")] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The workbook's sheet.")] = None,
    skip_rows: Annotated[str | None, typer.Option(metavar="N,M", help="Rows that are not data, from 1.")] = None,
    missing_values: Annotated[str | None, typer.Option(metavar="A,B", help="Codes for a missing value.")] = None,
    row_names: Annotated[bool | None, typer.Option("--row-names", help="Rows start with an unnamed label.")] = None,
    short_rows: Annotated[bool | None, typer.Option("--short-rows", help="Rows may omit their last cells.")] = None,
    date_format: Annotated[str | None, typer.Option(metavar="FORMAT", help="How dates are written.")] = None,
) -> None:
    """Apply a saved model to a new table. It is read as the training table was, where that fits."""
    lists = {"columns": columns, "skip_rows": skip_rows, "missing_values": missing_values}
    reading = {key: value and value.split(",") for key, value in lists.items()} | {
        "encoding": encoding,
        "delimiter": delimiter,
        "decimal": decimal,
        "thousands": thousands,
        "header_row": header_row,
        "sheet": sheet,
        "row_names": row_names,
        "short_rows": short_rows,
        "date_format": date_format,
    }
    given = {key: value for key, value in reading.items() if value is not None}
    try:
        predictions = uqjobs.predict(
            directory, table, out=out, method=method, dataset=dataset, split=split, seed=seed, **given
        )
    except InputError as error:
        # Messages name a setting as a sweep file has it, such as `skip_rows: [2]`.
        setting = rf"`({'|'.join(reading)})(?:: (?:\[(.*?)\]|(.*?)))?`"
        raise InputError(re.sub(setting, _as_option, str(error))) from error
    print(f"Wrote {len(predictions):,} predictions to {out}.")


def _as_option(setting: re.Match[str]) -> str:
    value = setting[2] or setting[3]
    return f"--{setting[1].replace('_', '-')}" + (f" {value}" if value and value != "true" else "")


def _conditions(pairs: list[str]) -> dict[str, str]:
    conditions = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--where takes KEY=VALUE, such as train.lr=0.01, not '{pair}'.")
        if key in conditions:
            raise InputError(f"--where names '{key}' twice.")
        conditions[key] = value
    return conditions


def _own_metrics(written: list[str]) -> dict[str, dict[str, str]]:
    metrics = {}
    for text in written:
        if not (parts := re.fullmatch(r"(?:(\w+)=)?(.+:(\w+))(?:,(lower|higher))?", text)):
            raise InputError(f"--metric takes [NAME=]FILE:FUNCTION[,higher], such as scores.py:pinball, not '{text}'.")
        if (name := parts[1] or parts[3]) in metrics:
            raise InputError(f"--metric names '{name}' twice.")
        metrics[name] = {"function": parts[2], "better": parts[4] or "lower"}
    return metrics


def main() -> None:
    from uqjobs.launch.notices import show_notices

    gc.set_threshold(50_000)  # imports make many objects and little garbage
    atexit.register(gc.freeze)  # or Python would search them all once more as it exits
    show_notices()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `kill` and `timeout` keep checkpoints too
    try:
        app(prog_name="uqjobs")  # Ctrl-C makes typer exit with 130
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
