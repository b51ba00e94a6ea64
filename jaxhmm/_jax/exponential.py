"""The exponential of numbers that are at most 0, in half the operations of XLA's own."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.compiling import on_cpu
from jaxhmm._jax.numerics import polynomial, power_of_two

_TERMS = {32: 5, 64: 11}  # by the bits of a float, for an error near its rounding


@functools.cache
def _coefficients(terms: int) -> list[float]:
    """Of (2**x - 1) / x from -1/2 to 1/2, with the highest power first."""
    nodes = np.cos(np.pi * (np.arange(4 * terms) + 0.5) / (4 * terms)) / 2
    return list(map(float, np.polyfit(nodes, np.expm1(nodes * math.log(2)) / nodes, terms - 1)))


def exp_of_negative(x: Array) -> Array:
    """Exactly 1 at 0, and exactly 0 below the normal floats. NaN stays NaN."""
    if not on_cpu():
        return jnp.exp(x)
    info = jnp.finfo(x.dtype)
    bias = info.maxexp - 1
    power = x * (1 / math.log(2))
    power = jnp.where(power < -bias, -bias, power)
    whole = lax.round(power, lax.RoundingMethod.TO_NEAREST_EVEN)
    fraction = power - whole
    series = polynomial(_coefficients(_TERMS[info.bits])[::-1], fraction)
    return (series * fraction + 1) * power_of_two(whole)
