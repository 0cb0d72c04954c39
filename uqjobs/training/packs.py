"""The pack trainer: train some runs of one group, from their checkpoints if they have any, and store them."""

import gc
import logging
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import torch

from uqjobs.folder import Folder
from uqjobs.planning.packs import step_shape
from uqjobs.stacking.devices import PATHS, Device
from uqjobs.stacking.programs import PathFailed
from uqjobs.stacking.verification import gpu_fault
from uqjobs.store.checkpoints import Arithmetic, Arrays, begun_with, delete_finished, read_checkpoints, write_checkpoint
from uqjobs.sweep.runs import Run
from uqjobs.training import divergence
from uqjobs.training.inputs import PackInputs
from uqjobs.training.loop import evaluated_rows, train
from uqjobs.training.programs import Options, forget_programs
from uqjobs.training.saving import Trained, run_id_column, score_and_save
from uqjobs.training.state import Stage, State

log = logging.getLogger("uqjobs")

MAX_NARROWING = 4096

# What a shape takes in place of a path that failed, so that each is tried once and not with every pack.
_instead: dict[tuple[Hashable, Options], Options] = {}


class GpuLost(Exception):
    """A faulty kernel has left CUDA unusable in this process. Another process can try a slower path."""


def train_pack(
    folder: Folder,
    runs: Sequence[Run],
    *,
    device: Device,
    compiled: bool,
    planned: int | None = None,
    skipped_paths: int = 0,
    should_stop: Callable[[], bool] = lambda: False,
    on_saved: Callable[[Sequence[str]], object] = lambda run_ids: None,
    on_progress: Callable[[PackInputs, State], object] = lambda inputs, state: None,
    checkpoint_seconds: float = 60.0,
) -> bool:
    """Returns True once every run is in a shard, or False, after a checkpoint, if `should_stop` said so.

    `compiled` and `planned` are those of the runs' `Group`. `skipped_paths` passes over so many of the fastest paths,
    such as ones that ended an earlier process. `on_progress` is called before the first step and every few steps, so
    it must return at once.
    """
    job = _Job(folder, should_stop, on_saved, on_progress, checkpoint_seconds)
    begun = begun_with(folder, device)
    alike: dict[Options, list[Run]] = {}
    for run in runs:  # a run that has begun keeps its arithmetic, even if the sweep has grown since
        its = begun.get(run.run_id, Arithmetic(compiled, planned))
        paths = PATHS[device][0 if its.compiled else 1 :]
        path = paths[min(skipped_paths, len(paths) - 1)]
        has_one_width = device == "cuda" or path == "compiled"
        alike.setdefault(Options(device, path, planned=its.planned if has_one_width else None), []).append(run)
    # Left alone, cuDNN rounds a convolution's inputs to 10 bits, and sums its gradients in no fixed order.
    exact = partial(torch.backends.cudnn.flags, enabled=True, deterministic=True, allow_tf32=False)
    with small_tensor_arithmetic(), exact() if device == "cuda" else nullcontext():
        return all(job.run(part, options) for options, part in alike.items())


@dataclass(frozen=True)
class _Job:
    folder: Folder
    should_stop: Callable[[], bool]
    on_saved: Callable[[Sequence[str]], object]
    on_progress: Callable[[PackInputs, State], object]
    checkpoint_seconds: float

    def run(self, runs: Sequence[Run], options: Options) -> bool:
        shape = step_shape(runs[0].setting, runs[0].split)
        while (shape, options) in _instead:
            options = _instead[shape, options]
        try:
            return self._train_and_store(runs, options)
        except PathFailed as error:
            slower = _instead[shape, options] = replace(options, path=error.path).slower()
            instead = f"the slower `{slower.path}` path" if slower.device == options.device else "the CPU"
            log.warning("The `%s` path does not work here, so training takes %s. %s", error.path, instead, error)
            if options.device == "cuda" and gpu_fault():
                raise GpuLost from error
            parts = [runs]
        except torch.OutOfMemoryError:
            if len(runs) == 1 and options.narrowing >= MAX_NARROWING:
                raise
            log.warning("A pack of %d runs ran out of memory, and is halved.", len(runs))
            parts = [part for part in (runs[: len(runs) // 2], runs[len(runs) // 2 :]) if part]
            options = replace(options, narrowing=options.narrowing * 2)
        # Outside the handler, whose traceback still holds the memory.
        forget_programs()
        gc.collect()
        torch.cuda.empty_cache()
        return all(self.run(part, options) for part in parts)

    def _train_and_store(self, runs: Sequence[Run], options: Options) -> bool:
        began, run_ids = time.monotonic(), [run.run_id for run in runs]
        inputs = PackInputs(self.folder, runs, options)
        state = starting_state(inputs)
        _resume(state, run_ids, read_checkpoints(self.folder, run_ids, options.device))
        self.on_progress(inputs, state)

        def interrupted() -> bool:
            self.on_progress(inputs, state)
            return self.should_stop() or time.monotonic() - began >= self.checkpoint_seconds

        def checkpoint(*unneeded: str) -> None:
            nonlocal began
            state.seconds += (time.monotonic() - began) / len(runs)
            arrays = {name: tensor.cpu().numpy() for name, tensor in vars(state).items() if name not in unneeded}
            write_checkpoint(
                self.folder, run_ids, arrays, options.device, Arithmetic(options.compiled, options.planned)
            )
            began = time.monotonic()

        while not train(inputs, state, interrupted):
            checkpoint()
            if self.should_stop():
                return False
        checkpoint("moments")  # so that a fault while scoring, such as lack of memory, costs no training
        score_and_save(self.folder, _trained(inputs, state), options.narrowing)
        self.on_saved(run_ids)
        delete_finished(self.folder, run_ids)
        return True


def starting_state(inputs: PackInputs) -> State:
    moments, parameters = inputs.programs.one_step.moments, inputs.programs.flat.trained.size
    return State.start(inputs.initial_weights.clone(), moments, parameters, len(inputs.timeline.stops))


def _trained(inputs: PackInputs, state: State) -> Trained:
    epochs, finished = torch.tensor([0, *inputs.timeline.epochs], dtype=torch.float64), state.at(Stage.FINISHED)
    reached, kept = epochs[(~state.curves[..., 0].isnan()).sum(1)], epochs[state.kept_stop + 1]
    rule = "own" if inputs.programs.one_step.own_rule else inputs.train.optimizer
    shared = {"path": inputs.programs.plan.path, "update_rule": rule, "keep_from": inputs.keep_from}
    columns = [
        {"best_epoch": best, "epochs_trained": last, "seconds": seconds, **shared, **diverged}
        for best, last, seconds, diverged in zip(
            kept.tolist(), reached.tolist(), state.seconds.tolist(), divergence.columns(inputs, state), strict=True
        )
    ]
    fitted = inputs.fitted(finished, state.kept[finished])
    refitted = inputs.fitted(finished, state.weights[finished]) if inputs.train.refit else None
    return Trained(inputs.runs, inputs.rows, columns, finished, fitted, refitted, _curves(inputs, state))


def _curves(inputs: PackInputs, state: State) -> pa.Table:
    positions, held_out = evaluated_rows(inputs)
    offsets = [inputs.rows.nll_offsets(part) for part in (positions[held_out:], positions[:held_out])]
    curves = (state.curves[..., :2] + torch.stack(offsets, 1)[:, None]).numpy()
    runs, stops = np.isfinite(curves[..., 0]).nonzero()
    return pa.table(
        {
            "run_id": run_id_column(inputs.runs, runs),
            "epoch": np.array(inputs.timeline.epochs)[stops],
            "train_nll": curves[runs, stops, 0],
            "val_nll": pa.array(curves[runs, stops, 1], mask=~np.isfinite(curves[runs, stops, 1])),
            "loss": state.curves[..., 2].numpy()[runs, stops],
        }
    )


def _resume(state: State, run_ids: list[str], saved: dict[str, Arrays]) -> None:
    for name, tensor in vars(state).items():
        if rows := [row for row, run_id in enumerate(run_ids) if name in saved.get(run_id, ())]:
            values = np.stack([saved[run_ids[row]][name] for row in rows])
            tensor[torch.tensor(rows)] = torch.from_numpy(values).to(tensor)


@contextmanager
def small_tensor_arithmetic() -> Iterator[None]:
    # Freeing one large block raises glibc's thresholds. Otherwise each step's buffers go back to the system, and
    # the next step spends most of its time on page faults.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    # On an AMD Zen 5, torch's vectorised log1p, and so softplus, was measured twenty times slower in a process that
    # had not yet run lgamma. Presumably it reads a register that lgamma happens to set.
    torch.linspace(0.01, 1, 1000).lgamma()
    # The moments of dead units decay into denormals, on which some processors are a hundred times slower.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
