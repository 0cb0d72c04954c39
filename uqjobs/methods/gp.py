"""A Gaussian process with a constant mean, a length scale for each feature and one noise level.

Its hyperparameters maximise the exact marginal likelihood of at most `points` rows, less a cost for each feature used.
The posterior then uses every row: exactly up to `points`, and beyond that through so many inducing points (Titsias,
2009), in memory that does not grow.
"""

import math
from functools import cached_property
from typing import Any

import gpytorch
import numpy as np
import torch
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import MaternKernel, RBFKernel, ScaleKernel
from scipy.optimize import minimize
from sklearn.cluster import kmeans_plusplus
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.linalg import cholesky, solve_triangular
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from uqjobs.methods.catalog import GpSettings
from uqjobs.methods.estimator import Array, Estimator, originals
from uqjobs.scoring.prediction import Prediction

# Of the standardised target and inputs. Within these, the covariance can be factorised in float64.
NOISE_VARIANCES, SIGNAL_VARIANCES, LENGTH_SCALES = (1e-6, 1e1), (1e-4, 1e3), (1e-2, 1e4)
# A feature has its full cost once its length scale is well below this. Without a cost, many features on few rows fit
# the noise. It levels off, so it hardly moves the scale of a feature that matters.
FLAT_SCALE = 15.0
JITTER = 1e-9  # of the signal's variance
FIRST_ROWS = 500  # a search on so few is cheap, and leaves little to do on all
CHUNK_ROWS = 256  # of a covariance matrix at once: each step of a kernel keeps a copy


class Gp(Estimator[GpSettings]):
    def fit(self, x: Array, y: Array) -> None:
        rows = np.random.default_rng(self.random_state).permutation(np.unique(originals(x, y)))
        self.scaler, self.shift, self.scale = StandardScaler().fit(x), y.mean(), y.std() or 1.0
        inputs, targets = self._inputs(x[rows]), torch.from_numpy((y[rows] - self.shift) / self.scale)
        self.prior, points = _Prior(self.settings, x.shape[1]), self.settings.points
        if min(len(rows), points) > 1.5 * FIRST_ROWS:
            self.prior.maximise_evidence(inputs[:FIRST_ROWS], targets[:FIRST_ROWS], evaluations=100)
            self.prior.maximise_evidence(inputs[:points], targets[:points], evaluations=25)
        else:
            self.prior.maximise_evidence(inputs[:points], targets[:points], evaluations=100)
        self.prior.requires_grad_(False)
        (self._condition_exactly if len(rows) <= points else self._condition_sparsely)(inputs, targets)

    def predict(self, x: Array) -> Prediction:
        prior, cross = self.prior, self.prior.covariance(self._inputs(x), self.points).T
        whitened = solve_triangular(self._root, cross, upper=False)
        variance = (prior.kernel.outputscale - whitened.square().sum(0)).clamp(min=0)
        if self.precision_root is not None:
            variance += solve_triangular(self.precision_root, whitened, upper=False).square().sum(0)
        mean, noise = self.weights @ whitened, prior.likelihood.noise.expand(len(x))
        return Prediction(self.shift + self.scale * mean, self.scale**2 * noise, self.scale**2 * variance)

    def _inputs(self, x: Array) -> Tensor:
        return torch.from_numpy(self.scaler.transform(x))

    def _condition_exactly(self, x: Tensor, y: Tensor) -> None:
        self.points, self.diagonal = x, self.prior.likelihood.noise
        self.precision_root: Tensor | None = None
        self.weights = solve_triangular(self._root, y[:, None], upper=False)[:, 0]

    def _condition_sparsely(self, x: Tensor, y: Tensor) -> None:
        """Bayesian linear regression on the whitened covariances with the inducing points."""
        kernel, noise = self.prior.kernel, self.prior.likelihood.noise
        scaled = (x / kernel.base_kernel.lengthscale).numpy()
        _, chosen = kmeans_plusplus(scaled, self.settings.points, random_state=self.random_state, n_local_trials=1)
        self.points, self.diagonal = x[chosen].unique(dim=0), JITTER * kernel.outputscale
        precision, moment = torch.eye(len(self.points), dtype=x.dtype), x.new_zeros(len(self.points), 1)
        for inputs, targets in zip(x.split(len(precision)), y.split(len(precision)), strict=True):
            whitened = solve_triangular(self._root, self.prior.covariance(inputs, self.points).T, upper=False)
            precision += whitened @ whitened.T / noise
            moment += whitened @ targets[:, None] / noise
        self.precision_root = cholesky(precision)
        self.weights = torch.cholesky_solve(moment, self.precision_root)[:, 0]

    @cached_property
    def _root(self) -> Tensor:
        return self.prior.root(self.points, self.diagonal)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_root"}  # large, and quickly made again


class _Prior(gpytorch.Module):
    """Every parameter is the logarithm of a hyperparameter, on which scale the search is well conditioned."""

    def __init__(self, settings: GpSettings, features: int) -> None:
        super().__init__()
        kernel, self.feature_cost = settings.kernel, settings.feature_cost
        shape = {"ard_num_dims": features, "lengthscale_constraint": _logarithm()}
        base = RBFKernel(**shape) if kernel == "rbf" else MaternKernel(2.5 if kernel == "matern52" else 1.5, **shape)
        self.kernel = ScaleKernel(base, outputscale_constraint=_logarithm())
        self.likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=_logarithm())
        self.double()
        base.lengthscale, self.kernel.outputscale, self.likelihood.noise = math.sqrt(features), 1.0, 0.1

    @torch.no_grad()
    def covariance(self, x: Tensor, others: Tensor) -> Tensor:
        return torch.cat([self.kernel(rows, others).to_dense() for rows in x.split(CHUNK_ROWS)])

    @torch.no_grad()
    def root(self, x: Tensor, diagonal: Tensor) -> Tensor:
        covariance = self.covariance(x, x)
        covariance.diagonal().add_(diagonal)
        return cholesky(covariance)

    def maximise_evidence(self, x: Tensor, y: Tensor, evaluations: int) -> None:
        parameters = [self.likelihood.raw_noise, self.kernel.raw_outputscale, self.kernel.base_kernel.raw_lengthscale]

        def loss_and_gradient(values: Array) -> tuple[float, Array]:
            vector_to_parameters(torch.tensor(values), parameters)
            root = self.root(x, self.likelihood.noise)
            weights = torch.cholesky_solve(y[:, None], root)[:, 0]
            loss = y @ weights / 2 + root.diagonal().log().sum()
            # The gradient in the covariance has a closed form, which spares differentiating the factorisation.
            slope = torch.cholesky_inverse(root).addr_(weights, weights, alpha=-1).div_(2)
            self.zero_grad()
            cost = self.feature_cost * (1 / (1 + (self.kernel.base_kernel.lengthscale / FLAT_SCALE) ** 2)).sum()
            (cost + self.likelihood.noise * slope.trace()).backward()
            for rows, part in zip(x.split(CHUNK_ROWS), slope.split(CHUNK_ROWS), strict=True):
                self.kernel(rows, x).to_dense().backward(part)
            gradient = parameters_to_vector([parameter.grad for parameter in parameters])
            return (loss + cost).item() / len(y), gradient.numpy() / len(y)

        start, bounds = parameters_to_vector(parameters).detach().numpy(), [NOISE_VARIANCES, SIGNAL_VARIANCES]
        bounds += [LENGTH_SCALES] * x.shape[1]
        options = {"maxfun": evaluations, "ftol": 1e-5}
        found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=np.log(bounds), options=options)
        vector_to_parameters(torch.tensor(found.x), parameters)


def _logarithm() -> GreaterThan:
    return GreaterThan(0.0, transform=torch.exp, inv_transform=torch.log)
