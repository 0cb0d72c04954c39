"""How to stack a network of a given size, and roughly how long its step then takes.

The rates were measured on one recent x86 core and on an H100. They steer planning only.
"""

from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import NamedTuple, Self

from uqjobs.data.layout import Layout
from uqjobs.methods.networks.settings import TabularSettings, count_numbers
from uqjobs.stacking.devices import LANES, UNROLLED, Device, fitted_width

GPU_BLOCK_FLOATS = 2**27
PREDICTIONS_WORTH_COMPILING = 2**25  # floats in one pass of all a sweep's networks; a hundred such then save a second
MANY_INPUTS = 128


class Rates(NamedTuple):
    """In seconds."""

    product: float
    element: float
    call: float


RATES = {
    ("cpu", False): Rates(1.2e-11, 7.5e-10, 7e-5),
    ("cpu", True): Rates(1.2e-11, 2.2e-10, 1e-5),
    ("cuda", False): Rates(3e-14, 1.5e-11, 1e-4),
    ("cuda", True): Rates(3e-14, 7.5e-12, 2.5e-5),
}


@dataclass(frozen=True)
class Workload:
    """One training step of one network."""

    batch: int
    layers: tuple[tuple[int, int], ...]  # inputs and outputs of each weight matrix
    waves: int = 0  # cosines that a row's embedding takes

    @classmethod
    def of_mlp(cls, batch: int, features: int, hidden: tuple[int, ...]) -> Self:
        return cls(batch, tuple(pairwise((features, *hidden, 1))))

    @classmethod
    def of_tabular(cls, batch: int, model: TabularSettings, layout: Layout) -> Self:
        waves = count_numbers(layout) * model.frequencies * bool(model.number_embedding)
        return cls(batch, tuple(pairwise((model.embedded_width(layout), *model.hidden, 1))), waves)

    @property
    def weights(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in self.layers)

    @property
    def activations(self) -> int:
        return self.batch * (self.waves + sum(outputs for _, outputs in self.layers))

    @property
    def floats(self) -> int:
        """About how many floats a step keeps live."""
        return 2 * self.activations + 4 * self.weights + self.batch * self.layers[0][0]

    def in_lanes(self, device: Device, compiled: bool) -> bool:
        """Whether a model to each SIMD lane beats a matrix product for each model."""
        if device == "cuda" or self.waves:
            return False
        if compiled:
            return all(min(layer) <= UNROLLED for layer in self.layers) and self.floats <= 50_000
        return all(inputs * outputs <= 16 for inputs, outputs in self.layers)

    def width(self, device: Device, compiled: bool, networks: int | None = None) -> int:
        """How many networks to step at once, where a sweep has so many. An eager CPU's blocks narrow by themselves."""
        most = self._widest(device, compiled)
        if networks is None or (device == "cpu" and not compiled):
            return most
        return fitted_width(most, networks, LANES if self.in_lanes(device, compiled) else 1)

    def repays_compiled_predictions(self, networks: int | None) -> bool:
        """On a CPU, where the step is compiled anyway. `networks` counts each of an evaluation's passes."""
        inputs, outputs = self.layers[0]
        if inputs >= MANY_INPUTS and 2 * inputs * outputs >= self.weights:
            return False  # one product takes most of the time, and uncompiled passes can share it
        return networks is None or networks * self.floats > PREDICTIONS_WORTH_COMPILING

    def _widest(self, device: Device, compiled: bool) -> int:
        """Enough to hide a call's overhead, and few enough for the cache or the memory."""
        if device == "cuda":
            return _power_of_two(GPU_BLOCK_FLOATS // self.floats, 1, 4096)
        if self.waves and not compiled:  # its step calls five times as many operators
            return _power_of_two(2**23 // self.floats, 1, 8)
        if not self.in_lanes(device, compiled):
            return _power_of_two(2**20 // self.floats, 4, 256) if self.floats < (2**19 if compiled else 2**18) else 1
        if compiled:
            return _power_of_two(5 * 2**17 // self.floats, LANES, 256)
        return _power_of_two(2**20 // self.floats, 4 * LANES, 512)

    def seconds(self, device: Device, compiled: bool, networks: int, *, layers: float, loss: float) -> float:
        """For one step of so many networks. `layers` scales the elementwise work, and `loss` adds some a row."""
        rates, width = RATES[device, compiled], self.width(device, compiled, networks)
        blocks = ceil(networks / width)
        computed = blocks * width if compiled or device == "cuda" else networks  # their blocks are padded
        elements = layers * self.floats + loss * self.batch
        each = 3 * self.batch * self.weights * rates.product + elements * rates.element
        return computed * each + blocks * (layers + loss / 30) * rates.call


def _power_of_two(near: int, least: int, most: int) -> int:
    return min(max(1 << max(near.bit_length() - 1, 0), least), most)
