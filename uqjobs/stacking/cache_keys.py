"""Under which name the cache keeps a compiled program."""

import os
import platform
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from itertools import takewhile
from pathlib import Path

import torch
from torch import Tensor, fx

from uqjobs.stacking.compile_cache import compiler_name

CPU_INFO = Path("/proc/cpuinfo")
PROCESSOR_FIELDS = ("vendor_id", "cpu", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part")


def key_of(graph: fx.GraphModule, example: Sequence[Tensor]) -> str:
    """A hash of all that decides the program, and of all that decides where it can run."""
    constants = [getattr(graph, str(node.target)) for node in graph.graph.find_nodes(op="get_attr")]
    layouts = [(tensor.shape, tensor.stride(), tensor.dtype, tensor.device) for tensor in (*example, *constants)]
    arithmetic = torch.get_default_dtype(), torch.are_deterministic_algorithms_enabled()
    variables = sorted(item for item in os.environ.items() if _steers_the_compiler(item[0]))
    described = graph.code, layouts, arithmetic, variables, _software(), _hardware(example[0].is_cuda)
    digest = sha256(repr((*described, _compiler(example[0].is_cuda))).encode())
    for constant in constants:
        digest.update(bytes(constant.detach().cpu().reshape(-1).clone().view(torch.uint8).numpy()))
    return digest.hexdigest()


def _steers_the_compiler(variable: str) -> bool:
    return variable.startswith(("TORCHINDUCTOR_", "ATEN_CPU_")) and variable != "TORCHINDUCTOR_CACHE_DIR"


@cache
def _software() -> tuple[object, ...]:
    ours = sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))).hexdigest()
    python = sysconfig.get_config_var("EXT_SUFFIX"), sys.version_info
    return ours, python, torch.__version__, torch.version.git_version, platform.libc_ver()


@cache
def _hardware(on_gpu: bool) -> tuple[object, ...]:
    """Kernels use every instruction that this processor has. Inductor checks the rest of a GPU's entry itself."""
    try:
        with CPU_INFO.open() as lines:
            first = takewhile(str.strip, lines)
            processor = "".join(line for line in first if line.partition(":")[0].strip() in PROCESSOR_FIELDS)
    except OSError:
        processor = ""
    gpu = (torch.cuda.get_device_name(), torch.cuda.get_device_capability()) if on_gpu else ()
    return processor or platform.node(), *gpu


def _compiler(on_gpu: bool) -> tuple[str, int] | None:
    program = shutil.which(compiler_name(on_gpu)[1])
    return (os.path.realpath(program), Path(program).stat().st_size) if program else None
