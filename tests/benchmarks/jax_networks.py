"""The JAX peer's networks, losses and optimisers, for the plain network and for the tabular one.

A network's weights are `{"layers": [...], "embedding": {...}}`. A layer is a matrix and a bias, and then in a Bayesian
network their two `rho`. The plain network's embedding is empty.
"""

import math
from functools import reduce
from itertools import count, pairwise
from statistics import NormalDist

import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.nn import log_softmax, logsumexp, relu, silu, softplus

from tests.benchmarks import cases
from tests.benchmarks.cases import COMPONENTS, FREQUENCIES, NUMBER_EMBEDDING
from tests.benchmarks.jax_noise import INITIALISE, U32, fold, keeps, normal, symmetric_uniform

# The tabular network's constants.
WAVE_RATE, SCALE_RATE, USUAL_WIDTH = 2.4, 25.0, 128
HIDDEN_GAIN, OUTPUT_GAIN, BIAS_STD = 0.3, 0.1, 0.1
STARTS = np.array([[NormalDist().inv_cdf((each + 0.5) / COMPONENTS)] for each in range(COMPONENTS)], np.float32)
# A polynomial in the square of an angle, in turns up to a half, with its highest power first.
_FITTED = np.polynomial.Chebyshev.interpolate(lambda square: np.cos(math.tau * np.sqrt(square)), 6, (0, 0.25))
COSINE = _FITTED.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


def initial_weights(case, key):
    shape, keys, layers = case.shape, (fold(key, INITIALISE + U32(number)) for number in count()), []
    sizes = list(pairwise((*shape.widths[:-1], case.outputs)))
    for index, (inputs, outputs) in enumerate(sizes):
        if shape.tabular:
            std = (OUTPUT_GAIN if index == len(sizes) - 1 else HIDDEN_GAIN) / math.sqrt(
                inputs if index else USUAL_WIDTH
            )
            means = std * normal(next(keys), (inputs, outputs)), BIAS_STD * normal(next(keys), (outputs,))
        else:
            drawn = symmetric_uniform(next(keys), (inputs + 1, outputs)) / math.sqrt(inputs)
            means = drawn[:-1], drawn[-1]
        rhos = (jnp.full_like(mean, math.log(math.expm1(case.posterior_std))) for mean in means)
        layers.append((*means, *rhos) if case.method == "bayesian" else means)
    return {"layers": layers, "embedding": _initial_embedding(shape, keys) if shape.tabular else {}}


def _initial_embedding(shape, keys):
    waves = shape.layers[0], FREQUENCIES, 1
    return {
        "frequency": normal(next(keys), waves)
        * jnp.exp(0.7 * normal(next(keys), waves))
        * (cases.FREQUENCY_SCALE / WAVE_RATE),
        "phase": symmetric_uniform(next(keys), waves) * (math.pi / WAVE_RATE),
        "weight": normal(next(keys), (shape.layers[0], NUMBER_EMBEDDING, FREQUENCIES)) * (0.5 / WAVE_RATE),
        "bias": jnp.zeros((shape.layers[0], NUMBER_EMBEDDING, 1)),
        "scale": jnp.full(shape.widths[0], 1 / SCALE_RATE, jnp.float32),
    }


def _cosine(turns):
    """XLA's own is not vectorised on a CPU, and would take a third of the step."""
    square = (turns - jnp.round(turns)) ** 2
    return reduce(lambda value, coefficient: value * square + coefficient, COSINE)


def _embed(x, frequency, phase, weight, bias, scale):
    waves = _cosine(phase * (WAVE_RATE / math.tau) + (frequency * WAVE_RATE) * x.T[:, None])
    sums = (weight * (WAVE_RATE / math.sqrt(FREQUENCIES))) @ waves + WAVE_RATE * bias
    gains = scale * (SCALE_RATE * math.sqrt(USUAL_WIDTH / len(scale)))
    return (jnp.concatenate([x.T, sums.reshape(-1, len(x))]) * gains[:, None]).T


def network(case, weights, key, x):
    """`(outputs, rows)`."""
    x = _embed(x, **weights["embedding"]) if case.shape.tabular else x
    for index, (weight, bias, *rhos) in enumerate(weights["layers"]):
        first, second = fold(key, U32(2 * index)), fold(key, U32(2 * index + 1))
        if case.method == "bayesian":
            weight += softplus(rhos[0]) * normal(first, weight.shape)
            bias += softplus(rhos[1]) * normal(second, bias.shape)
        if index:
            x = silu(x) if case.shape.tabular else relu(x)
            if case.method == "dropout":
                x = jnp.where(keeps(first, x.shape), x * (1 / (1 - cases.RATE)), 0)
            if case.method == "dropconnect":
                weight = jnp.where(keeps(first, weight.shape), weight, 0)
        x = x @ weight + bias
    return x.T


def _variance(output):
    return softplus(output) ** 2 + cases.MIN_STD**2


def _gaussian_nll(error, variance):
    return 0.5 * (error**2 / variance + jnp.log(2 * math.pi * variance))


def _student_nll(error, squared_scale, df):
    width = df * squared_scale
    tails = (df + 1) / 2 * jnp.log1p(error**2 / width)
    return 0.5 * jnp.log(math.pi * width) + tails + lax.lgamma(df / 2) - lax.lgamma((df + 1) / 2)


def _mean_distance(mean, variance):
    unit = jnp.sqrt(2 * variance)
    return mean * lax.erf(mean / unit) + unit * jnp.exp(-((mean / unit) ** 2)) / math.sqrt(math.pi)


# Each head gives each row's mean, its NLL and its loss. XLA drops whichever is not used.


def gaussian(outputs, y):
    mean, scale = jnp.unstack(outputs)
    nll = _gaussian_nll(y - mean, variance := _variance(scale))
    return mean, nll, lax.stop_gradient(variance) ** cases.BETA * nll


def student_t(outputs, y):
    mean, scale, df = jnp.unstack(outputs)
    nll = _student_nll(y - mean, _variance(scale), 2.5 + 4 * softplus(df))
    return mean, nll, nll


def evidential(outputs, y):
    mean, *others = jnp.unstack(outputs)
    nu, alpha, beta = softplus(others[0]), softplus(others[1]) + 1, softplus(others[2])
    nll = _student_nll(y - mean, beta * (1 + nu) / (nu * alpha), 2 * alpha)
    return mean, nll, nll + cases.LAM * abs(y - mean) * (2 * nu + alpha)


def crps(outputs, y):
    means, scales, logits = jnp.split(outputs, 3)
    means, variances, shares = means + STARTS, _variance(scales), jnp.exp(logs := log_softmax(logits, 0))
    gaps = _mean_distance(means[:, None] - means, variances[:, None] + variances)
    score = (shares * (_mean_distance(means - y, variances) - (shares * gaps).sum(1) / 2)).sum(0)
    return (shares * means).sum(0), -logsumexp(logs - _gaussian_nll(y - means, variances), 0), score


HEADS = {head.__name__: head for head in (gaussian, student_t, evidential, crps)}


def loss(case, weights, key, x, y):
    _, nll, own = HEADS[case.head](network(case, weights, key, x), y)
    if case.method != "bayesian":
        return own.mean()
    pairs = [
        (mean, softplus(rho)) for layer in weights["layers"] for mean, rho in zip(layer[:2], layer[2:], strict=True)
    ]
    return nll.mean() + sum(((std**2 + mean**2 - 1) / 2 - jnp.log(std)).sum() for mean, std in pairs) / case.shape.rows


def optimiser(case, flat):
    """For a stack of networks: Adam, or on the tabular network Muon for the matrices and AdamW for the rest."""
    adam, cosine = optax.scale_by_adam(), optax.cosine_decay_schedule(case.shape.lr, case.steps)
    adam = optax.flatten(adam) if flat else adam
    if not case.shape.tabular:
        return optax.chain(adam, optax.scale_by_learning_rate(cosine))

    def of_each(weights, layer, scale, waves):
        embedding = dict.fromkeys(weights["embedding"], waves) | {"scale": scale}
        return {"layers": [layer[: len(each)] for each in weights["layers"]], "embedding": embedding}

    muon = optax.chain(optax.trace(0.95, nesterov=True), optax.stateless_with_tree_map(_orthogonalised))
    return optax.chain(
        optax.partition({"muon": muon, "adam": adam}, lambda w: of_each(w, ("muon", *["adam"] * 3), "adam", "adam")),
        optax.add_decayed_weights(case.weight_decay, lambda w: of_each(w, (True, True, False, False), True, False)),
        optax.scale_by_learning_rate(lambda step: cosine(step) * jnp.minimum((step + 1) / case.warmup_steps, 1)),
    )


def _orthogonalised(matrices, _):
    rows, columns = matrices.shape[-2:]
    x = matrices.mT if rows > columns else matrices
    x /= jnp.maximum(jnp.linalg.matrix_norm(x, keepdims=True), 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return 0.2 * math.sqrt(max(rows, columns)) * (x.mT if rows > columns else x)
