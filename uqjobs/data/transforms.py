"""Transforms of a target that is not negative. Everything here is learnt from training rows alone.

A transform rises over all real numbers, so that any test target has a finite likelihood. It is curved only from `low`
to `high`, and goes on as a straight line at both ends: down to zero, which it maps to zero, and up without limit, so
that a wide prediction does not grow exponentially. Below zero it is mirrored. Predictions are cut off at zero.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from uqjobs.errors import InputError

# It enters run ids, so raise it when `automatic` or `fit_transform` changes. Folders store what these two gave.
TRANSFORM_REVISION = 1

POWERS = {"none": 1.0, "nonnegative": 1.0, "sqrt": 0.5, "log": 0.0}  # of the Box-Cox curve
SKEWED = 1.0
MARGIN = 2  # the factor by which the curve reaches beyond the training targets
LINEAR_SHARE = 0.1  # where some targets are zero, this share of the others lies below the curve
WIDEST_RATIO = 1e100  # of the curve's ends; its square must fit into a float


@dataclass(frozen=True)
class Transform:
    name: str = "none"
    low: Any = 1.0
    high: Any = 1.0  # it also bounds what a wide prediction adds to its mean

    arrays: ClassVar[ModuleType] = np  # scoring uses the same formulas on tensors

    @property
    def power(self) -> float:
        return POWERS[self.name]

    @property
    def is_curved(self) -> bool:
        return self.power != 1

    @property
    def ratio(self) -> Any:
        return self.high / self.low

    def forward(self, y: Any) -> Any:
        """`low` becomes 1."""
        if not self.is_curved:
            return y
        size = abs(y) / self.low
        on_curve = size.clip(min=1).clip(max=self.ratio)
        rise = (on_curve**self.power - 1) / self.power if self.power else self.arrays.log(on_curve)
        beyond = (size - self.ratio).clip(min=0) / self.ratio ** (1 - self.power)
        return self.arrays.sign(y) * (size.clip(max=1) + rise + beyond)

    def inverse(self, z: Any) -> Any:
        """The target, cut off at zero unless the transform is `none`."""
        if not self.is_curved:
            return z if self.name == "none" else z.clip(min=0)
        beyond = (z - self.end).clip(min=0) * self.ratio ** (1 - self.power)
        return self.low * (z.clip(0, 1) + (self._on_curve(z) - 1) + beyond)

    def slope(self, z: Any) -> Any:
        """How fast the target grows with its transformed value."""
        return self.low * self._on_curve(abs(z)) ** (1 - self.power) if self.is_curved else self.arrays.ones_like(z)

    @property
    def end(self) -> Any:
        """What `high` becomes."""
        return 1 + ((self.ratio**self.power - 1) / self.power if self.power else self.arrays.log(self.ratio))

    def _on_curve(self, z: Any) -> Any:
        rise = z.clip(min=1).clip(max=self.end) - 1
        return (1 + self.power * rise) ** (1 / self.power) if self.power else self.arrays.exp(rise)


def automatic(y: NDArray[np.float64]) -> str:
    """The transform for these training targets, none of which is negative."""
    standard = (y - y.mean()) / y.std()
    return "log" if y.min() > 0 and (standard * standard * standard).mean() > SKEWED else "nonnegative"


def fit_transform(name: str, y: NDArray[np.float64], standardize: bool) -> Transform:
    """`y` are the training targets, which are not constant."""
    least = float(y.min())
    if name == "auto":
        # Whoever turns scaling off wants the model to see the target as it is.
        name = "none" if least < 0 else automatic(y) if standardize else "nonnegative"
    elif name != "none" and least < 0:
        raise InputError(
            f"`transform: {name}` is for a target that is never negative, but a training row has {least:g}. "
            "Use `auto` or `none`, or list that value in `missing_values` if it is a code."
        )
    high = MARGIN * float(y.max())
    if POWERS[name] == 1:
        return Transform(name, high=high)
    low = least / MARGIN if least > 0 else float(np.quantile(y[y > 0], LINEAR_SHARE, method="lower"))
    return Transform(name, max(low, high / WIDEST_RATIO), high)
