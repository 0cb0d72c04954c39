"""The JAX peer's random numbers, which are hashes of a key and a position."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.benchmarks import cases

U32 = np.uint32
SHUFFLE, EVALUATE, INITIALISE = U32(1 << 31), U32(1 << 30), U32(1 << 29)  # keep these draws apart from the steps'


def mix(bits):
    """MurmurHash3's finaliser. It fuses into its user, where jax.random's Threefry would cost more than the step."""
    bits = (bits ^ (bits >> 16)) * U32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * U32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def fold(key, number):
    return mix(key * U32(0x9E3779B1) + number)


def random_bits(key, shape):
    return fold(key, lax.iota(U32, math.prod(shape)).reshape(shape))


def symmetric_uniform(key, shape):
    return ((lax.bitcast_convert_type(random_bits(key, shape), jnp.int32) >> 7) | 1).astype(jnp.float32) * 2.0**-24


def normal(key, shape):
    return math.sqrt(2) * lax.erf_inv(symmetric_uniform(key, shape))


def keeps(key, shape):
    return random_bits(key, shape) >= U32(cases.RATE * 2**32)


def shuffles(xp, keys, rows):
    """An order for each key, with `xp` as numpy. A row's number rides in a random integer, since argsort is slower."""
    numbers, low = xp.arange(rows, dtype=U32), U32(2 ** rows.bit_length() - 1)
    return xp.sort(fold(keys[..., None], numbers) & ~low | numbers, axis=-1) & low
