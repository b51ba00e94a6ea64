"""Pieces of log-densities that keep their digits, and finite derivatives, at extreme parameters.

A textbook density subtracts log-gamma functions that grow without bound. Here their leading terms
cancel on paper, which leaves the error of Stirling's formula and a deviance, both of them small.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.numerics import polynomial
from jaxhmm.model import conjugate
from jaxhmm.model.transforms.elementwise import floored

LOG_ROOT_TAU = math.log(2 * math.pi) / 2

_STIRLING_FROM = 8
_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_DEVIANCE_SERIES_WITHIN = 0.2


def log_gamma(key: Array, shape: Array) -> Array:
    """The logs of Gamma(shape, 1) draws, also for a constant key, on which JAX 0.10 would abort."""
    return conjugate.log_gamma(*jax.lax.optimization_barrier((key, shape)))


def _largest_log(x: Array) -> float:
    """A product of three numbers this large, summed over time, is still finite."""
    return math.log(jnp.finfo(x.dtype).max) / 4


def capped(log: Array, times: int = 1) -> Array:
    """A log, at most that of 1e77 in float64 or of 4e9 in float32, or `times` that."""
    limit = times * _largest_log(log)
    return jnp.where(log > limit, limit, log)  # whose derivative is cheaper than `minimum`'s


def log_of(positive: Array) -> Array:
    """The log of a parameter that may have underflowed to 0."""
    return jnp.log(floored(positive))


def logs_of_probability(probability: Array) -> tuple[Array, Array]:
    """log p and log(1 - p), finite even if p has been rounded to 0 or 1."""
    highest = 1 - jnp.finfo(probability.dtype).epsneg
    return log_of(probability), jnp.log1p(-jnp.minimum(probability, highest))


def standardised(deviation: Array, log_scale: Array) -> Array:
    """deviation / scale. It is bounded, so that a value is very unlikely, but never impossible."""
    limit = math.exp(_largest_log(deviation))
    z = deviation * jnp.exp(capped(-log_scale, 2))
    z = jnp.where(z > limit, limit, z)
    return jnp.where(z < -limit, -limit, z)


@jax.jit
def stirling_error(log_x: Array) -> Array:
    """log Gamma(x) - ((x - 1/2) log x - x + log(2 pi) / 2), which falls as 1 / (12 x).

    A small x is first raised by the recurrence. That is several times faster than `gammaln`, and
    its derivatives need no polygamma functions.
    """
    is_small = log_x < math.log(_STIRLING_FROM)
    log_small = jnp.where(is_small, log_x, 0)
    small = jnp.exp(log_small)
    raised = small + _STIRLING_FROM
    log_raised = jnp.log(raised)
    rising = math.prod(small + i for i in range(1, _STIRLING_FROM))
    recurrence = (raised - 0.5) * log_raised - (small + 0.5) * log_small
    recurrence -= _STIRLING_FROM + jnp.log(rising)

    inverse = jnp.exp(-jnp.where(is_small, log_raised, log_x))
    series = inverse * polynomial(_STIRLING_SERIES, inverse * inverse)
    return series + jnp.where(is_small, recurrence, 0)


@jax.jit
def half_deviance(x: Array, excess: Array, share: Array, log_ratio: Array) -> Array:
    """x log(x / m) + m - x. The caller gives m in three forms, each of them without cancellation.

    Args:
        x: Above 0.
        excess: m - x.
        share: (m - x) / x.
        log_ratio: log(m / x).
    """
    is_near = jnp.abs(share) < _DEVIANCE_SERIES_WITHIN
    share = jnp.where(is_near, share, 0)
    ratio = share / (2 + share)  # log(m / x) = 2 atanh(ratio)
    terms = jnp.finfo(ratio.dtype).nmant // 6
    series = polynomial([1 / (2 * i + 3) for i in range(terms)], ratio * ratio)
    near = excess * ratio * (1 - (1 - ratio) * ratio * series)
    return jnp.where(is_near, near, excess - x * log_ratio)
