"""Each side in a process of its own, so that sides compile at once, are timed in turns, and fail alone."""

import compileall
import gc
import math
import multiprocessing
import os
import time
import traceback
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import uqjobs

# The module and the function that give a side's trainers for a case.
SIDES = {
    "uqjobs": ("ours", "trainers"),
    "uncompiled": ("ours", "uncompiled"),
    "bfloat16": ("ours", "in_bfloat16"),
    "products": ("products_alone", "trainers"),
    "jax": ("jax_peer", "trainers"),
    "compiled": ("torch_peers", "compiled"),
    "vmap": ("torch_peers", "stacked"),
    "plain": ("torch_peers", "plain"),
}
PRECISION = "Products are in full float32 on every side, with TF32 off."


def set_environment(device):
    """For this process's children: one thread each, and on a CPU one core between them."""
    for folder in (Path(uqjobs.__file__).parent, Path(__file__).parent):
        compileall.compile_dir(folder, quiet=1)  # as an installer does, even where Python is told to write no bytecode
    threads = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"
    os.environ.update(dict.fromkeys(threads, "1"), JAX_PLATFORMS=device, TORCH_DISABLE_NATIVE_JIT="1")
    os.environ.setdefault("PYTHONWARNINGS", "ignore")
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would hold numpy to an older processor's kernels
        os.environ.pop(name, None)
    if device == "cuda":
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or the first JAX process takes 75% of the memory
    else:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false --xla_cpu_prefer_vector_width=512")
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


class Timing(NamedTuple):
    seconds: float  # for all the case's runs
    nll: float | None  # None where nothing is learnt
    label: str


class SideFailed(Exception):
    pass


class Side:
    """`prepare` returns at once. After a failure, the next case gets a new process."""

    def __init__(self, name):
        self.name, self.process = name, None

    def can_train(self, case):
        if self.name == "products":
            return case.device == "cpu" and bool(case.wide_layers)
        return not (case.shape.tabular and SIDES[self.name][0] == "torch_peers")

    def prepare(self, case):
        if not self.process:
            self.connection, theirs = multiprocessing.Pipe()
            self.process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs,), daemon=True)
            self.process.start()
            theirs.close()
        self.connection.send((self.name, case))
        self.asked = time.monotonic()

    def wait_until_prepared(self, limit):
        """Returns the seconds that it took."""
        return self._answer(limit)

    def time(self, limit):
        """The first timing of a case tries all of the side's trainers, and later ones only the fastest."""
        self.connection.send("time")
        self.asked = time.monotonic()
        return self._answer(limit)

    def end(self):
        if self.process:
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.process = None

    def _answer(self, limit):
        try:
            in_time = self.connection.poll(max(self.asked + limit - time.monotonic(), 0))
            answer = self.connection.recv() if in_time else SideFailed(f"no answer in {limit:g} s")
        except (EOFError, OSError):
            self.process.join()
            answer = SideFailed(f"its process ended with status {self.process.exitcode}")
        if isinstance(answer, SideFailed):
            self.end()
            raise answer
        return answer


def _serve(connection):
    try:
        request = connection.recv()
        while True:
            request = _serve_case(connection, *request)
    except EOFError:
        return
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        words = " ".join(str(error).split())[:300]
        connection.send(SideFailed(f"{type(error).__name__}: {words} ({place.filename}:{place.lineno})"))


def _serve_case(connection, name, case):
    """Returns the request for the next case."""
    began, (module, function) = time.monotonic(), SIDES[name]
    make = getattr(import_module(f"tests.benchmarks.{module}"), function)
    gc.collect()  # the last case's memory
    with nullcontext() if name == "jax" else _torch_settings():
        trainers = list(make(case))
        for trainer in trainers:
            trainer.train()  # compiles
        connection.send(time.monotonic() - began)
        while (request := connection.recv()) == "time":
            timing, fastest = min((_time(case, trainer), index) for index, trainer in enumerate(trainers))
            trainers = [trainers[fastest]]
            connection.send(timing)
    return request


def _torch_settings():
    """uqjobs's own, which the peers get too."""
    import torch

    from uqjobs.training.packs import small_tensor_arithmetic

    torch.set_float32_matmul_precision("highest")
    torch.cuda.empty_cache()
    return small_tensor_arithmetic()


def _time(case, trainer):
    # A core's own time leaves out whatever else the machine does. A trainer waits for the GPU to get its score.
    clock = time.process_time if case.device == "cpu" else time.perf_counter
    began = clock()
    nll = trainer.train()
    return Timing((clock() - began) * math.ceil(case.runs / trainer.runs), nll, trainer.label)
