"""From results folders to a report."""

import fcntl
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from uqjobs.analysis.figures import plots
from uqjobs.analysis.figures.encoding import encode
from uqjobs.analysis.findings import Findings, analyse
from uqjobs.analysis.planned_runs import Directories, planned_runs_of
from uqjobs.analysis.text.documents import TABLES, render_documents
from uqjobs.errors import InputError
from uqjobs.files import write_atomically
from uqjobs.folder import Folder, unique_name
from uqjobs.sweep.manifest import read_manifest
from uqjobs.sweep.replacing import runs_left_out
from uqjobs.sweep.runs import Sweep

log = logging.getLogger("uqjobs")

FILE_LIST = ".uqjobs-files"  # the names that reports have written here, one a line
LOCK = ".uqjobs-lock"


@dataclass(frozen=True)
class Report:
    path: Path  # of index.html
    findings: Findings = field(repr=False)

    @property
    def summary(self) -> pd.DataFrame:
        return self.findings.summary


def report(
    directories: Directories,
    *,
    out: str | os.PathLike[str] | None = None,
    select: str | None = None,
    where: Mapping[str, Any] | None = None,
    seed: int | None = None,
    metrics: Any = None,
) -> Report:
    """Write the report on one or more results folders, finished or not, to `out` or the first one's `report/`.

    `select` is the validation metric that chooses hyperparameters. `where` keeps the runs with the given values,
    as in `{"train.lr": 0.01, "method": ["dropout", "ensemble"]}`. Band plots show `seed`, or else the median seed.
    `metrics` adds your own, as in `{"pinball": function}`; each function takes one run's predictions.
    """
    findings = analyse(directories, select=select, where=where, metrics=metrics)
    folders = [Folder(root) for root in findings.planned.folders]
    target = folders[0].report if out is None else Path(out).resolve()
    if any(target.is_relative_to(table) for each in folders for table in (each.runs, each.predictions, each.curves)):
        raise InputError(f"A report in {target} would make the results there unreadable. Choose another folder.")
    options = {"select": select, "where": where or None, "seed": seed, "metrics": metrics or None}
    return _write_report(findings, target, {key: value for key, value in options.items() if value is not None})


def report_after(folder: Folder, sweep: Sweep) -> Report:
    """The report that a sweep ends with, though a later `uqjobs run` may have replaced it while its jobs ran.

    It is the folder's report if the current sweep has all its runs. If not, it gets a subfolder, and the folder's
    own report is renewed only if the two sweeps share runs.
    """
    current = read_manifest(folder)
    left_out = runs_left_out(sweep, current)

    def write(which: Sweep, target: Path) -> Report:
        return _write_report(Findings(planned_runs_of([folder.root.resolve()], [which])), target.resolve(), {})

    if not left_out:
        return write(current, folder.report)
    if any(run.run_id not in left_out for run in sweep.runs()):
        write(current, folder.report)
    target = folder.report / f"replaced-{unique_name()}"
    log.warning("Another sweep has replaced this one in %s, so this one's report is in %s.", folder.root, target)
    return write(sweep, target)


def _write_report(findings: Findings, target: Path, options: Mapping[str, Any]) -> Report:
    """`options` are those that the user gave, which the page repeats."""
    figures = [encode(plot) for plot in plots(findings, seed=options.get("seed"))]
    files = {f"{each.name}.{kind}": getattr(each, kind) for each in figures for kind in ("png", "pdf")}
    texts = render_documents(findings, figures, options)
    write_files(target, files | {name: text.encode() for name, text in texts.items()})
    return Report(target / "index.html", findings)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write `files` in order, and remove those that only an earlier report wrote. The user's own are left alone."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # The lock keeps two reports' files from mixing. Where the file system has none, each file is still whole.
        with (folder / LOCK).open("a") as lock:
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            _replace_ours(folder, files)
    except OSError as error:
        raise InputError(f"Cannot write the report to {folder}: {error.strerror}.") from error


def _replace_ours(folder: Path, files: Mapping[str, bytes]) -> None:
    present = {path.relative_to(folder).as_posix() for path in (*folder.iterdir(), *folder.glob(f"{TABLES}/*"))}
    ours = set((folder / FILE_LIST).read_text().split()) & present if FILE_LIST in present else set()
    if foreign := sorted(present.intersection(files) - ours):
        raise InputError(
            f"{folder / foreign[0]} was not written by a report, so it is left alone. "
            "Move it, or write the report to another folder."
        )
    # Names are claimed first, so that the files of an interrupted report are still known as ours.
    write_atomically(folder / FILE_LIST, "\n".join(sorted(ours.union(files))).encode())
    for name, content in files.items():
        write_atomically(folder / name, content)
    for name in ours.difference(files):
        (folder / name).unlink(missing_ok=True)
    write_atomically(folder / FILE_LIST, "\n".join(sorted(files)).encode())
