"""`uqjobs check`: a short trial of everything that a sweep needs of a machine. No torch: the pool does the training."""

import logging
import math
import os
import platform
import shutil
import socket
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

from uqjobs.errors import InputError, suggest
from uqjobs.folder import Folder
from uqjobs.launch.hardware import Hardware, find_driver
from uqjobs.launch.local.messages import DeviceChoice, TrainingRequest, device_choice
from uqjobs.launch.local.training import LocalTraining, usable_cpus
from uqjobs.launch.slurm.commands import SlurmError, slurm_version
from uqjobs.launch.slurm.profile import Profile, check_request, load_profile
from uqjobs.methods.catalog import CATALOG, network_methods
from uqjobs.planning.packs import group_runs
from uqjobs.stacking.compile_cache import compiler_name
from uqjobs.stacking.devices import PATHS, Device
from uqjobs.store.results import load_runs
from uqjobs.sweep.load import load_sweep
from uqjobs.sweep.manifest import write_manifest

COMPARED = ["rmse", "nll", "crps", "width_95", "val_nll"]
TOLERANCE = 1e-3  # rounding alone stays a hundred times below it over so few steps
TRIAL_EPOCHS = 3
UNCOMPILED_SLOWDOWN = 8
MOST_TIMED_WORKERS = 8  # it may be run on a login node
JOB_MINUTES = 15  # room for one slow core and a slow file system
TIMED_SECONDS, LONGEST_TIMING_SECONDS = 4.0, 30.0


class Finding(NamedTuple):
    subject: str
    ok: bool
    text: str  # with the remedy, if it is not ok

    def __str__(self) -> str:
        return f"{'ok' if self.ok else 'FAIL':<5} {self.subject:<15} {self.text}"


def check(
    *,
    cluster: str | Path | Mapping[str, Any] | None = None,
    out: str | Path = "results",
    device: str = "auto",
    methods: Sequence[str] = (),
    on_finding: Callable[[Finding], object] = lambda _: None,
) -> list[Finding]:
    """Try this machine or, with `cluster`, a node. Its files go under `out`, and stay only after a fault."""
    choice, source = device_choice(device), cluster or os.environ.get("UQJOBS_CLUSTER")
    for name in methods:
        if name not in CATALOG:
            raise InputError(f"'{name}' is not a method. {suggest(name, CATALOG)}")
    profile, parent = load_profile(source) if source else None, Path(out).expanduser().absolute()
    if profile:
        check_request(parent, profile, device)
    try:
        parent.mkdir(parents=True, exist_ok=True)
        root = Path(mkdtemp(prefix="check-", dir=parent))
    except OSError as error:
        raise InputError(f"Cannot write to {parent}: {error.strerror}. Choose another place with --out.") from error
    chosen, findings = list(methods or CATALOG), []
    for finding in _on_a_node(profile, root, choice, chosen) if profile else _here(root, choice, chosen):
        on_finding(finding)
        findings.append(finding)
    if all(finding.ok for finding in findings):
        shutil.rmtree(root, ignore_errors=True)  # a node may still hold its log open
    return findings


def _on_a_node(profile: Profile, root: Path, device: DeviceChoice, methods: list[str]) -> Iterator[Finding]:
    from uqjobs.launch.slurm.one_job import run_one_job  # only this needs submitit

    if not shutil.which("sbatch"):
        yield Finding("Slurm", False, "There is no sbatch on this host. Run this on a login node, or load its module.")
        return
    device = "cuda" if profile.gpus and device != "cpu" else "cpu"  # as for a sweep's tasks
    try:
        yield Finding("Slurm", True, f"{slurm_version()}.")
        findings = run_one_job(profile, root, _all_here, root, device, methods, minutes=JOB_MINUTES)
    except (InputError, SlurmError) as error:
        yield Finding("job", False, str(error))
        return
    yield Finding("job", True, "It was accepted, and its node sees this folder and this Python.")
    yield from findings


def _all_here(root: Path, device: DeviceChoice, methods: list[str]) -> list[Finding]:
    return list(_here(root, device, methods))


def _here(root: Path, device: DeviceChoice, methods: list[str]) -> Iterator[Finding]:
    yield Finding("folder", True, f"{socket.gethostname()} can write to {root.parent}.")
    yield Finding("Python", True, f"{platform.python_version()} at {sys.executable}, with uqjobs {version('uqjobs')}.")
    networks = [name for name in methods if name in network_methods()]
    estimators, methods = [name for name in methods if name not in networks], networks or ["single"]
    sweep = {"seeds": 2, "data": {"kind": "cubic", "known_noise": False}, "methods": dict.fromkeys(methods)}
    short = sweep | {"train": {"epochs": TRIAL_EPOCHS}}
    reference = _Trial(root / "reference", short, "cpu", PATHS["cpu"].index("eager")).run()
    if reference.problems:
        yield Finding("torch", False, f"Training on the CPU fails. {reference.problems[0]}")
        return
    # The device is not known until torch has looked. Its uncompiled path shows that soonest.
    second = _Trial(root / "path-1", short, device, 1).run() if device != "cpu" else reference
    hardware = second.training.hardware
    if hardware is None:
        yield Finding("torch", False, second.problems[0])
        return
    yield Finding("torch", True, f"{hardware.build}, with probly {version('probly')}.")
    if estimators:
        yield _estimators(root / "estimators", sweep | {"seeds": 1, "methods": dict.fromkeys(estimators)})
    usable = sum(not gpu.fault for gpu in hardware.gpus)
    found: Device = "cuda" if usable else "cpu"
    if device != "cpu":
        yield from _gpus(hardware, required=device == "cuda")
        if device == "cuda" and found == "cpu":
            return
    yield _compiler(found)
    working = []
    for skipped, path in enumerate(PATHS[found]):
        if (found, path) == ("cpu", "eager"):  # the reference itself
            working.append(skipped)
            continue
        trial = second if skipped == 1 else _Trial(root / f"path-{skipped}", short, found, skipped).run()
        yield (finding := _agreement(path, trial, reference))
        working += [skipped] * finding.ok
    if working:
        workers = usable or min(usable_cpus(), MOST_TIMED_WORKERS)
        yield _speed(root / "speed", sweep | {"methods": {methods[-1]: None}}, found, working[0], workers)


@dataclass
class _Trial:
    """One small sweep, through the same pool as any other."""

    root: Path
    sweep: dict[str, Any]
    device: DeviceChoice
    skipped_paths: int
    workers: int | None = None
    limit_seconds: float = math.inf

    problems: list[str] = field(default_factory=list)
    seconds: float = 0.0  # from the workers' start to the last result

    def run(self) -> "_Trial":
        sweep, folder = load_sweep(self.sweep).sweep, Folder(self.root)
        write_manifest(folder, sweep)
        run_ids = frozenset(run.run_id for run in sweep.runs())
        request = TrainingRequest(
            folder, sweep, run_ids, self.device, self.workers, usable_cpus(), math.inf, skipped_paths=self.skipped_paths
        )
        began, saved = math.inf, 0

        def note_time(training: LocalTraining) -> None:
            nonlocal began, saved
            if training.workers:
                began = min(began, time.monotonic())
            if len(training.saved) > saved:
                saved, self.seconds = len(training.saved), time.monotonic() - began

        self.training = LocalTraining(
            request,
            should_stop=lambda: time.monotonic() - began > self.limit_seconds,
            on_change=note_time,
            on_notice=lambda level, text: self.problems.append(text) if level >= logging.WARNING else None,
        )
        try:
            self.training.run()
        except InputError as error:
            self.problems.append(str(error))
        for failure in self.training.failures:
            self.problems.append(f"{failure.message} See {failure.log_path(folder) or folder.root}.")
        return self


def _estimators(root: Path, sweep: dict[str, Any]) -> Finding:
    """They have no paths to compare. What can differ between machines is whether their libraries work."""
    trial = _Trial(root, sweep, "cpu", 0).run()
    runs = load_runs(root)
    if failed := [name for name in sweep["methods"] if name not in set(runs["method"][runs["status"] == "ok"])]:
        return Finding("estimators", False, f"Fitting fails for {', '.join(failed)}. {' '.join(trial.problems[:1])}")
    return Finding("estimators", True, f"Fitting on the CPU works for {', '.join(sweep['methods'])}.")


def _gpus(hardware: Hardware, *, required: bool) -> Iterator[Finding]:
    if driver := find_driver():
        yield Finding("driver", True, f"NVIDIA {driver.version}.")
    else:
        yield Finding("driver", True, "nvidia-smi gives no answer here.")
    for gpu in hardware.gpus:
        if not gpu.fault:
            yield Finding("GPU", True, f"{gpu} runs kernels.")
    problems = hardware.problems()
    yield from (Finding("GPU", False, problem) for problem in problems)
    if not hardware.gpus and not problems:
        sequel = "Ask for a node with a GPU, or pass --device cpu." if required else "Sweeps train on the CPU."
        yield Finding("GPU", not required, f"{hardware.why_no_gpu()} {sequel}")


def _compiler(device: Device) -> Finding:
    (variable, name), headers = compiler_name(device == "cuda"), Path(sysconfig.get_path("include"), "Python.h")
    if not (program := shutil.which(name)):
        return Finding("compiler", False, f"There is no {name}. Load or install one, or name it in {variable}.")
    if not headers.exists():
        return Finding("compiler", False, f"There is no {headers}. Use a Python from uv or conda, or add python3-dev.")
    return Finding("compiler", True, f"{program}, with Python's headers.")


def _agreement(path: str, trial: _Trial, reference: _Trial) -> Finding:
    expected = load_runs(reference.root).set_index("run_id")
    found = load_runs(trial.root).set_index("run_id").reindex(expected.index)
    if len(absent := expected["method"][found["path"] != path].unique()):
        sequel = "Sweeps go on more slowly without it." if found["path"].notna().all() else "Try --device cpu."
        return Finding(
            path, False, f"It fails for {', '.join(absent)}. {' '.join(trial.problems[-1:]).rstrip('.')}. {sequel}"
        )
    errors = ((found[COMPARED] - expected[COMPARED]).abs() / (1 + expected[COMPARED].abs())).max(axis=1, skipna=False)
    if len(wrong := expected["method"][~(errors <= TOLERANCE)].unique()):
        cause = f"{', '.join(wrong)}: the scores differ from the CPU's by up to {errors.max():.1g}"
        return Finding(path, False, f"{cause}. Try another version of torch, and unset NVIDIA_TF32_OVERRIDE.")
    names = expected["method"].unique()
    subject = f"{names[0]} agrees" if len(names) == 1 else f"All {len(names)} methods agree"
    return Finding(path, True, f"{subject} with eager training on the CPU, to {max(errors.max(), 1e-9):.0e}.")


def _speed(root: Path, sweep: dict[str, Any], device: Device, skipped: int, workers: int) -> Finding:
    """The step has the shape of the earlier trials', so it is in the compiler's cache."""
    many = load_sweep(sweep | {"seeds": 10_000}).sweep
    (group,) = group_runs(many, {run.run_id for run in many.runs()}, device)
    seeds = min(int(TIMED_SECONDS / group.seconds_per_run), group.most) // (UNCOMPILED_SLOWDOWN if skipped else 1)
    sweep = sweep | {"seeds": workers * max(group.width, seeds)}
    trial = _Trial(root, sweep, device, skipped, workers, LONGEST_TIMING_SECONDS).run()
    if not (saved := len(trial.training.saved)):
        cause = trial.problems[-1] if trial.problems else "See whether the machine is overloaded."
        return Finding("speed", False, f"No run finished in {LONGEST_TIMING_SECONDS:.0f} seconds. {cause}")
    (method,) = sweep["methods"]
    work = f"default `{method}` runs on the cubic data; path: {PATHS[device][skipped]}, workers: {workers}"
    return Finding("speed", True, f"{saved / trial.seconds:,.1f} runs a second ({work}).")
