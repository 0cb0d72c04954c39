"""Many integrals at once, each refined only where it needs it, so that none depends on the others."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor

NODES = 9  # of a panel, its ends included, so that no step of a monotone function is missed
# A panel is halved while the highest Chebyshev terms of its polynomial are over this share of the whole integral.
# One term alone could vanish by chance.
TOLERANCE, HIGHEST_TERMS = 4e-4, 3
MOST_HALVINGS = 30


def integrate(function: Callable[[Tensor, Tensor], Tensor], edges: Tensor) -> Tensor:
    """Adaptive Clenshaw-Curtis quadrature between the ascending `edges`, `(panels + 1, integrals)`.

    `function(owners, t)` gets the integral that each panel belongs to, `(panels,)`, and its nodes, `(NODES, panels)`.
    """
    nodes, weights = (torch.from_numpy(each).to(edges) for each in _rules())
    owners = torch.arange(edges.shape[1], device=edges.device).repeat(len(edges) - 1)
    middles, halves = (edges[1:] + edges[:-1]).flatten() / 2, edges.diff(dim=0).flatten() / 2
    owners, middles, halves = _where(halves != 0, owners, middles, halves)
    total = edges.new_zeros(edges.shape[1])
    for remaining in reversed(range(MOST_HALVINGS)):
        if not len(owners):
            break
        values = function(owners, torch.addcmul(middles, nodes[:, None], halves))
        sums = (weights[..., None] * values).sum(1) * halves
        areas, roughness = sums[0], sums[1:].abs().amax(0)
        estimate = total.index_put((owners,), areas, accumulate=True)  # unlike `index_add`, it is repeatable on a GPU
        unsettled = (roughness > TOLERANCE * estimate[owners]) & bool(remaining)
        total.index_put_((owners,), torch.where(unsettled, 0, areas), accumulate=True)
        owners, middles, halves = _where(unsettled, owners, middles, halves / 2)
        owners, middles, halves = owners.repeat(2), torch.cat([middles - halves, middles + halves]), halves.repeat(2)
    return total


def _where(mask: Tensor, *tensors: Tensor) -> list[Tensor]:
    (chosen,) = mask.nonzero(as_tuple=True)
    return [tensor[chosen] for tensor in tensors]


@cache
def _rules() -> tuple[np.ndarray, np.ndarray]:
    """The nodes on [-1, 1]. The weights that give the integral, and then those that give each of the highest terms."""
    nodes = chebyshev.chebpts2(NODES)
    terms = np.linalg.inv(chebyshev.chebvander(nodes, NODES - 1))
    integral = chebyshev.chebval(1, chebyshev.chebint(terms, lbnd=-1))
    return nodes, np.vstack([integral, terms[-HIGHEST_TERMS:]])
