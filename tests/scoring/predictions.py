import numpy as np
import torch

from uqjobs import Prediction
from uqjobs.scoring.prediction import fields_of, predictive_of


def predictive(rows=5, runs=None, **fields):
    """As an estimator's: one pass of arrays. Given `runs`, the rows are dealt out among so many."""
    found = fields_of(Prediction(**fields), rows, torch.zeros((), dtype=torch.float64))
    points = (rows,) if runs is None else (runs, -1)
    return predictive_of({name: field[:, None].unflatten(-1, points) for name, field in found.items()})


def same_for(values, rows=5):
    return np.asarray(values, float)[..., None].repeat(rows, -1)
