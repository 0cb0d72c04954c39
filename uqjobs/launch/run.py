"""`uqjobs run`: find what a folder lacks, and have it trained here or on Slurm."""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from uqjobs.errors import InputError
from uqjobs.files import if_present, write_atomically
from uqjobs.folder import Folder, unique_name
from uqjobs.launch.launchers import Launcher, as_sole_launcher
from uqjobs.launch.local.messages import TrainingRequest, device_choice
from uqjobs.launch.local.training import LocalTraining, checkpoint_seconds, usable_cpus
from uqjobs.launch.outcome import DryRun, Outcome
from uqjobs.launch.progress import Progress
from uqjobs.launch.progress_display import showing_progress
from uqjobs.launch.slurm.commands import SlurmError
from uqjobs.launch.slurm.follow import follow
from uqjobs.launch.slurm.jobs import Jobs, find_jobs, find_settled_jobs
from uqjobs.launch.slurm.profile import Profile, check_request, load_profile
from uqjobs.launch.status import status, tally
from uqjobs.planning.packs import group_runs
from uqjobs.planning.schedule import count_packs
from uqjobs.stacking.devices import Device
from uqjobs.store.attempts import Stored, read_stored
from uqjobs.store.checkpoints import delete_finished
from uqjobs.store.failures import Failure
from uqjobs.store.models import name_retrained, trained_already
from uqjobs.store.shards import check_ours, mark_ours, remove_leftovers, set_aside_damage
from uqjobs.sweep.from_table import is_table, load_table_sweep
from uqjobs.sweep.load import LoadedSweep, load_sweep
from uqjobs.sweep.manifest import sweep_from_json, write_manifest
from uqjobs.sweep.replacing import runs_left_out
from uqjobs.sweep.runs import Sweep
from uqjobs.sweep.written import Written

log = logging.getLogger("uqjobs")


def run(
    sweep: str | Path | Mapping[str, Any],
    *overrides: str,
    target: str | None = None,
    out: str | Path | None = None,
    cluster: str | Path | Mapping[str, Any] | None = None,
    wait: bool = False,
    workers: int | None = None,
    device: str = "auto",
    dry_run: bool = False,
    report: bool = True,
    debug: bool = False,
) -> Outcome:
    """Train the runs that the results folder lacks, then build the report.

    `sweep` is a file, a preset's name or a mapping, and `overrides` are like `"train.epochs=20"`. With `cluster`, a
    profile's file or a mapping, the runs go to Slurm and the call returns at once unless `wait` is set.
    With `target`, `sweep` is a table's file: the usual methods are compared on that column, and their sweep is written
    to the working directory, as the outcome's `sweep_file`.
    `debug` trains one run in this process instead, into the subfolder `debug`, and lets its exceptions through.
    Bad input raises `InputError`. Runs that fail do not raise: see the outcome's `ok` and `status.failures`.
    """
    choice = device_choice(device)
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}.")
    if debug and (cluster or dry_run):
        raise InputError("--debug trains one run here, so it goes with neither --cluster nor --dry-run.")
    profile = None if debug else _choose_profile(cluster, dry_run)
    from_table = load_table_sweep(sweep, target, overrides) if target is not None or is_table(sweep) else None
    loaded = from_table.loaded if from_table else load_sweep(sweep, overrides)
    directory = Path(out).expanduser() if out is not None else Path("results", loaded.sweep.name)
    folder = Folder(directory.absolute())
    check_ours(folder)
    if debug:
        from uqjobs.launch.debugging import debug_one_run  # imports torch

        mark_ours(folder)
        debug_one_run(Folder(folder.debug), loaded, "cuda" if choice == "cuda" else "cpu")
        return Outcome(directory / folder.debug.name, status(folder.debug), trained=1)
    if profile:
        from uqjobs.launch.slurm.submit import SlurmSubmitter  # only this needs submitit

        check_request(folder.root, profile, device)
    runs = list(loaded.sweep.runs())

    def request_missing(jobs: Jobs, stored: Stored) -> TrainingRequest:
        missing = frozenset(run.run_id for run in runs if not stored.status_of(run)).difference(jobs.claims())
        saved = trained_already(stored, (run for run in runs if run.run_id in missing))
        name_retrained(stored, runs, missing.difference(saved))
        return TrainingRequest(
            folder, loaded.sweep, missing, choice, workers, usable_cpus(), checkpoint_seconds(), saved
        )

    if dry_run:
        jobs, stored = find_jobs(folder), read_stored(folder)
        stored.warn_of_damage()
        if leaving := _describe_leaving(if_present(Path.read_bytes, folder.manifest), loaded.sweep, jobs, stored):
            log.warning(
                "%s would leave the report of %s. To keep both, give this one another `name` or --out.",
                leaving,
                directory,
            )
        request = request_missing(jobs, stored)
        plan = SlurmSubmitter(request, profile).preview() if profile else _preview_here(request)
        return Outcome(directory, tally(folder, runs, stored, jobs), plan=replace(plan, rescored=len(request.saved)))

    mark_ours(folder)
    sweep_file = from_table.write() if from_table else None
    if from_table:  # its text has the overrides in it
        name = sweep_file.name if sweep_file else f"{loaded.sweep.name}.yaml"
        written = Written(kind="file", name=name, text=from_table.text, overrides=[])
        loaded = replace(loaded, sweep=replace(loaded.sweep, written=written))
    trained = submitted = rescored = 0
    failures: list[Failure] = []
    with as_sole_launcher(folder) as launcher, _adopting(folder, loaded) as (jobs, stored):
        request = request_missing(jobs, stored)
        if request.run_ids and profile:
            if jobs.unknown:
                raise SlurmError(f"Nothing was submitted, as earlier jobs may still be queued. {jobs.unknown}")
            SlurmSubmitter(request, profile).submit(with_report=report)
            submitted = len(request.run_ids)
        elif request.run_ids:
            training = _train_here(request, launcher, with_report=report)
            rescored, failures = len(training.saved & request.saved.keys()), training.failures
            trained = len(training.saved) - rescored
        if request.run_ids:  # jobs may even have finished while a busy controller kept us waiting
            jobs, stored = find_jobs(folder), read_stored(folder)
        delete_finished(folder, {run.run_id for run in runs if stored.status_of(run)})
    if wait and jobs.active:
        jobs, stored = follow(folder, runs), read_stored(folder)

    found = tally(folder, runs, stored, jobs, unrecorded=failures)
    outcome = Outcome(directory, found, trained, submitted, rescored, sweep_file=sweep_file)
    disk_full = any(failure.cause == "disk full" for failure in failures)
    under_way = outcome.status.running or outcome.status.queued
    if report and (outcome.status.ok or outcome.status.diverged) and not under_way and not disk_full:
        from uqjobs.analysis.report import report_after

        return replace(outcome, report=report_after(folder, loaded.sweep))
    return outcome


def _choose_profile(cluster: str | Path | Mapping[str, Any] | None, dry_run: bool) -> Profile | None:
    source = os.environ.get("UQJOBS_CLUSTER") or None if cluster is None else cluster
    if source is None:
        return None
    profile = load_profile(source)
    if shutil.which("sbatch"):
        return profile
    log.warning(
        "There is no sbatch on this host, so the sweep %s on the local executor.", "would run" if dry_run else "runs"
    )
    return None


@contextmanager
def _adopting(folder: Folder, loaded: LoadedSweep) -> Iterator[tuple[Jobs, Stored]]:
    """Make this the folder's current sweep, unless it turns out to be bad input. Yields what the folder holds."""
    previous, copy = if_present(Path.read_bytes, folder.manifest), folder.replaced / f"{unique_name()}.json"
    jobs, stored = find_settled_jobs(folder), _read_and_mend(folder)
    if previous and (leaving := _describe_leaving(previous, loaded.sweep, jobs, stored)):
        write_atomically(copy, previous)
        log.warning(
            "%s leave the report of %s, as this sweep replaces it. Their results stay stored: run that sweep again, "
            "or copy %s over %s, to get them back. To keep both, give one another `name` or --out.",
            *(leaving, folder.root, copy.relative_to(folder.root), folder.manifest.name),
        )
    if previous and (label := _gains_calibration_rows(sweep_from_json(previous), loaded.sweep)):
        log.warning(
            "%s is trained again, since its saved models have seen the rows that `calibrate` now holds out. With "
            "`calibration` set in the data from the start, any `calibrate` scores the same models.",
            label,
        )
    loaded.save_inputs(folder)
    write_manifest(folder, loaded.sweep)
    try:
        yield jobs, stored
    except InputError:
        if previous:
            write_atomically(folder.manifest, previous)
            copy.unlink(missing_ok=True)
        raise


def _describe_leaving(manifest: bytes | None, sweep: Sweep, jobs: Jobs, stored: Stored) -> str:
    """The finished or queued runs of the manifest's sweep that `sweep` lacks, in words. Empty if there are none."""
    left_out, claims = runs_left_out(sweep_from_json(manifest), sweep) if manifest else {}, jobs.claims()
    leaving = [run for run_id, run in left_out.items() if run_id in stored.winners or run_id in claims]
    names = list(dict.fromkeys(f"{run.setting.label} on {run.setting.dataset}" for run in leaving))
    shown = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
    return f"{len(leaving):,} of the earlier sweep's runs ({shown})" if leaving else ""


def _gains_calibration_rows(earlier: Sweep, sweep: Sweep) -> str | None:
    """A method whose models were saved, and that needs calibration rows only now."""
    uncalibrated = {(each.dataset, each.label) for each in earlier.settings if each.save_model} - {
        (each.dataset, each.label) for each in earlier.settings if each.data.sizes[0].calibration
    }
    calibrated = (each for each in sweep.settings if each.method.calibrate != "none")
    return next((each.label for each in calibrated if (each.dataset, each.label) in uncalibrated), None)


def _read_and_mend(folder: Folder) -> Stored:
    stored = read_stored(folder)
    if stored.damaged:
        set_aside_damage(folder, stored)
        stored = read_stored(folder)
    remove_leftovers(folder)
    return stored


def _train_here(request: TrainingRequest, launcher: Launcher, *, with_report: bool) -> LocalTraining:
    launcher.running, launcher.progress = [], Progress()
    with showing_progress() as show:

        def on_change(training: LocalTraining) -> None:
            launcher.running, launcher.progress = training.running, training.progress
            show(training.progress, training.counts)

        training = LocalTraining(
            request, on_change=on_change, while_starting=lambda: with_report and import_module("uqjobs.analysis.report")
        )
        try:
            training.run()
        except KeyboardInterrupt:
            log.warning("Interrupted. Run the same command again to go on from here.")
            raise
    return training


def _preview_here(request: TrainingRequest) -> DryRun:
    # Only torch can tell for sure, and a dry run does not wait for it.
    likely_gpu = shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
    device: Device = ("cuda" if likely_gpu else "cpu") if request.device == "auto" else request.device
    return DryRun(len(request.run_ids), count_packs(group_runs(request.sweep, request.run_ids, device)), device)
