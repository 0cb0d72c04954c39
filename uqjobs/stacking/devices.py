"""What planning needs to know of how programs run. No torch."""

from math import ceil
from typing import Literal

Device = Literal["cpu", "cuda"]

# The ways to compute a block on each device, fastest first. A row's `path` says which was taken.
PATHS: dict[Device, tuple[str, ...]] = {
    "cuda": ("compiled+graph", "graph", "eager", "single"),
    "cpu": ("compiled", "eager", "single"),
}

LANES = 16  # floats in the widest SIMD register
UNROLLED = 32  # in lanes, a product's dimensions up to this long are written out, to keep its sums in registers
FEW_SUMS, SHORT_SUM = 8, 16  # more sums than the first do not fit in AVX2's registers


def fitted_width(most: int, networks: int, unit: int = 1) -> int:
    """The width at which the fewest blocks hold so many networks. Widths are rounded up, so that few are ever built."""
    needed = ceil(networks / ceil(networks / most))
    unit = max(unit, 1 << max(needed.bit_length() - 3, 0))
    return ceil(needed / unit) * unit
