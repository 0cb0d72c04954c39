"""What the built-in estimators share. They keep the same contract as a user's: `fit(x, y)` and `predict(x)`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from uqjobs.methods.catalog import EstimatorSettings

type Array = NDArray[np.float64]

COPIED_SHARE = 0.9  # of the distinct rows, those whose inputs must be distinct too if repeats are to count as copies


@dataclass
class Estimator[S: EstimatorSettings]:
    """A saved model is a pickle, so the names of a subclass and of its attributes are part of the stored format."""

    settings: S
    random_state: int


def originals(x: Array, y: Array) -> NDArray[np.intp]:
    """For each row, the position of the first row that it is a copy of, which may be its own.

    A copy would pass for a second measurement without any noise. Where equal inputs often have different targets,
    though, equal rows are coincidences among few values, and each stands for itself.
    """
    _, first, which = np.unique(np.column_stack([x, y]), axis=0, return_index=True, return_inverse=True)
    are_copies = len(first) < len(y) and len(np.unique(x, axis=0)) >= COPIED_SHARE * len(first)
    return first[which] if are_copies else np.arange(len(y))
