"""Run a small network's whole function on a GPU as one kernel, which also loops over a series of calls.

A small step is otherwise a dozen kernels, each of which takes longer to start than to compute.
"""

import json
import os
import pickle
import runpy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, fx

from uqjobs.stacking import compile_cache
from uqjobs.stacking.cache_keys import key_of
from uqjobs.stacking.kernel_source import kernel_source
from uqjobs.stacking.recorded import Recorded
from uqjobs.stacking.series import Arguments, Repeater, Series, one_by_one
from uqjobs.stacking.verification import agree

PER_THREAD = 16  # values of the largest tile
WARP, MOST_WARPS = 32, 16
ANY_FOLDER = b"<folder>"


class OneKernel(Recorded):
    """Raises DoesNotFit. `graph` is one network's, on the CPU."""

    calls_at_once = 256

    def __init__(self, graph: fx.GraphModule, example: Sequence[Tensor], *, recurrent: bool) -> None:
        self.source = source = kernel_source(graph, [tensor[0].cpu() for tensor in example], recurrent=recurrent)
        super().__init__([tensor.contiguous() for tensor in example], recurrent=recurrent)
        first, width = example[0], len(example[0])
        separate = (
            [] if recurrent else [first.new_empty(width, *like.shape, dtype=like.dtype) for like in source.outputs]
        )
        self.outputs = separate or self.inputs[: len(source.outputs)]
        constants = [constant.to(first.device) for constant in source.constants]
        self.memory = [*self.inputs, *separate, *constants, first.new_empty(width, source.scratch_size)]
        self.no_positions = first.new_empty(1, dtype=torch.int64)
        warps = min(max(source.largest_tile // (PER_THREAD * WARP), 1), MOST_WARPS)
        with _triton_cache(key_of(graph, example)) as folder:
            (path := folder / "kernel.py").write_text(source.text)
            self.launch = launcher(path, width, warps)
            self(*example)  # the first call compiles

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        return self._repeat(tensors, range(1))

    def repeater(self, arguments: Arguments) -> Repeater:
        apart = partial(one_by_one, self)
        return self._repeat if agree(self._repeat, apart, arguments) else apart

    def _repeat(self, arguments: Arguments, calls: range) -> Sequence[Tensor]:
        self._fill(arguments)
        series: list[Any] = []
        for index in self.source.fetched:
            if isinstance(each := arguments[index], Series):
                series += (
                    each.table.contiguous(),
                    each.positions.contiguous(),
                    each.positions.shape[1],
                    each.table.shape[1],
                )
            else:
                series += self.inputs[index], self.no_positions, 0, 1
        self.launch(*self.memory, *series, calls.start, calls.stop)
        return self._results()


@contextmanager
def _triton_cache(key: str) -> Iterator[Path]:
    """Triton's own cache trusts any file that exists, so it sees a private folder, which is kept as one entry."""
    kept = pickle.loads(entry) if (entry := compile_cache.read(key)) else {}
    with (
        compile_cache.scratch_folder() as name,
        patch.dict(os.environ, TRITON_CACHE_DIR=name, TRITON_STORE_BINARY_ONLY="1", TRITON_DISABLE_LINE_INFO="1"),
    ):
        folder, own_name = Path(name), json.dumps(name)[1:-1].encode()

        def renamed(files: dict[str, bytes], old: bytes, new: bytes) -> dict[str, bytes]:
            """The list of a kernel's files has their whole paths."""
            return {
                file: content.replace(old, new) if "__grp__" in file else content for file, content in files.items()
            }

        compile_cache.write_files(folder, renamed(kept, ANY_FOLDER, own_name))
        yield folder
        if not (built := compile_cache.read_files(folder)).keys() <= kept.keys():
            compile_cache.write(key, pickle.dumps(renamed(built, own_name, ANY_FOLDER)))


def launcher(path: Path, programs: int, warps: int) -> Callable[..., object]:
    # With more stages, Triton would load a call's inputs before the last call had written them.
    return partial(
        runpy.run_path(str(path))["kernel"][programs, 1, 1], num_warps=warps, num_stages=1, enable_fp_fusion=True
    )
