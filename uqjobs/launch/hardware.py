"""What torch finds on a machine, and which build of it would suit where this one does not. No torch."""

import os
import subprocess
from typing import NamedTuple

# The oldest driver for each major version of CUDA, and the oldest GPU that torch's CUDA 13 builds have kernels for.
OLDEST_DRIVER = {12: 525, 13: 580}
OLDEST_FOR_CUDA_13 = (7, 5)
OLDEST_SUPPORTED = (5, 0)


class Gpu(NamedTuple):
    identifier: str  # as CUDA_VISIBLE_DEVICES takes it
    name: str
    capability: tuple[int, int]
    fault: str | None = None  # why it cannot run a kernel

    def __str__(self) -> str:
        return f"GPU {self.identifier} ({self.name}, sm_{self.capability[0]}{self.capability[1]})"


class Driver(NamedTuple):
    version: str
    gpus: list[Gpu]


class Hardware(NamedTuple):
    torch: str
    cuda: str | None  # the version that torch is built for
    gpus: list[Gpu]

    @property
    def build(self) -> str:
        return f"torch {self.torch}, built for {f'CUDA {self.cuda}' if self.cuda else 'the CPU only'}"

    def problems(self) -> list[str]:
        """For each GPU that is there but cannot be used, the cause and the remedy."""
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        if hidden or (self.gpus and not any(gpu.fault for gpu in self.gpus)):
            return []
        driver = find_driver()
        if self.gpus:
            causes = {gpu: f"{gpu} cannot run a kernel of {self.build}: {gpu.fault}" for gpu in self.gpus if gpu.fault}
        else:
            listed = driver.gpus[:1] if driver else []
            causes = {gpu: f"The driver lists {gpu}, but {self.build}, finds no GPU" for gpu in listed}
        return [f"{cause.rstrip('.')}. {self._remedy(gpu, driver)}" for gpu, cause in causes.items()]

    def why_no_gpu(self) -> str:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        setting = "is not set" if visible is None else f"is '{visible}'"
        return f"{self.build}, finds no CUDA device, and CUDA_VISIBLE_DEVICES {setting}."

    def _remedy(self, gpu: Gpu, driver: Driver | None) -> str:
        release = int(driver.version.split(".")[0]) if driver else OLDEST_DRIVER[13]
        built_for = tuple(map(int, self.cuda.split("."))) if self.cuda else (0, 0)
        is_blackwell = gpu.capability >= (10, 0)  # which CUDA knows from 12.8
        if gpu.capability < OLDEST_SUPPORTED:
            return "It is too old for every torch that uqjobs supports."
        if release < OLDEST_DRIVER[12]:
            return f"Driver {release} is too old for every torch that uqjobs supports. Ask for {OLDEST_DRIVER[13]}."
        if gpu.capability < OLDEST_FOR_CUDA_13:
            oldest, newest = (12, 0), (12, 6)
        else:
            oldest, newest = (12, 8 if is_blackwell else 0), (12, 9) if release < OLDEST_DRIVER[13] else (14, 0)
        if oldest <= built_for <= newest:
            return "This build should suit it, so see whether nvidia-smi shows it busy or faulty."
        if newest > (13, 0):
            return "Install a torch that is built for CUDA 13."
        minor = 8 if is_blackwell else 6
        return (
            f"With this GPU and driver, install torch 2.14 or earlier, built for CUDA 12.{minor} "
            f"(PyTorch's cu12{minor} wheels)."
        )


def find_driver() -> Driver | None:
    """What NVIDIA's driver says, which it does even of GPUs that torch cannot start."""
    query = ["nvidia-smi", "--query-gpu=driver_version,index,compute_cap,name", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout
        rows = [line.split(", ", 3) for line in answer.splitlines()]
        return Driver(rows[0][0], [Gpu(index, name, _capability(level)) for _, index, level, name in rows])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return None


def _capability(text: str) -> tuple[int, int]:
    major, minor = text.split(".")
    return int(major), int(minor)
