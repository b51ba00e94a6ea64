"""Elementary functions from plain arithmetic, since LLVM would call them one lane at a time.

Each is within a few roundings. As in XLA's CPU code, numbers below the normal floats count as 0.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.numerics import polynomial, power_of_two
from jaxhmm._jax.simd.program import Unsupported

# log(2) in two parts. A product of the first with a float's exponent is exact.
_LOG_2 = (0.693359375, -2.1219444005469057e-4)
_LOG_2_DOUBLE = (0.6931471803691238, 1.9082149292705877e-10)

# Giles (2012), "Approximating the erfinv function": for the middle, and for the tails.
_MIDDLE = (
    *(1.50140941, 0.246640727, -0.00417768164, -0.00125372503, 0.00021858087),
    *(-4.39150654e-06, -3.5233877e-06, 3.43273939e-07, 2.81022636e-08),
)
_TAILS = (
    *(2.83297682, 1.00167406, 0.00943887047, -0.0076224613, 0.00573950773),
    *(-0.00367342844, 0.00134934322, 0.000100950558, -0.000200214257),
)


def _is_single(x: Array) -> bool:
    return bool(x.dtype == jnp.float32)


def _at_most(limit: float, x: Array) -> Array:
    """One instruction, which `jnp.minimum` is not. NaN stays NaN."""
    return jnp.where(x > limit, limit, x)


def _integers(x: Array) -> Array:
    return lax.bitcast_convert_type(x, f"int{jnp.finfo(x.dtype).bits}")


def _exp_in_parts(x: Array) -> tuple[Array, Array]:
    """n and r, such that exp(x) = 2**n * (1 + r), with n a whole number and r small."""
    info = jnp.finfo(x.dtype)
    lowest, highest = (info.minexp - 1) * math.log(2), (info.maxexp + 1) * math.log(2)
    x = _at_most(highest, jnp.where(x < lowest, lowest, x))
    whole = lax.round(x * (1 / math.log(2)), lax.RoundingMethod.TO_NEAREST_EVEN)
    whole = _at_most(info.maxexp - 1, whole)  # the next power is no float
    head, tail = _LOG_2 if _is_single(x) else _LOG_2_DOUBLE
    rest = x - whole * head - whole * tail
    series = [1 / math.factorial(n) for n in range(1, 8 if _is_single(x) else 14)]
    return whole, rest * polynomial(series, rest)


def _exp(x: Array) -> Array:
    whole, rest = _exp_in_parts(x)
    return (1 + rest) * power_of_two(whole)


def _expm1(x: Array) -> Array:
    whole, rest = _exp_in_parts(x)
    power = power_of_two(whole)
    return rest * power + (power - 1)


def _log(x: Array) -> Array:
    """With x = 2**n * (1 + f) and s = f / (2 + f), it is n * log(2) + 2 * atanh(s)."""
    info = jnp.finfo(x.dtype)
    bits = _integers(x)
    exponent = (bits - _integers(jnp.full_like(x, math.sqrt(0.5)))) >> info.nmant
    f = lax.bitcast_convert_type(bits - (exponent << info.nmant), x.dtype) - 1
    s = f / (2 + f)
    series = [2 / (2 * n + 3) for n in range(4 if _is_single(x) else 10)]
    small = f - s * (f - s * s * polynomial(series, s * s))
    whole = exponent.astype(jnp.int32).astype(x.dtype)
    head, tail = _LOG_2 if _is_single(x) else _LOG_2_DOUBLE
    result = whole * head + (small + whole * tail)
    at_the_edge = jnp.where(x < 0, jnp.nan, jnp.where(x < info.tiny, -jnp.inf, x))
    return jnp.where((x >= info.tiny) & (x < jnp.inf), result, at_the_edge)


def _log1p(x: Array) -> Array:
    """The second term is what rounding took from 1 + x."""
    rounded = 1 + x
    is_inside = (rounded > 0) & (rounded < jnp.inf)
    return _log(rounded) + jnp.where(is_inside, (x - (rounded - 1)) / rounded, 0)


def _inverse_erf(x: Array) -> Array:
    if not _is_single(x):
        raise Unsupported("erf_inv in float64")
    w = -_log((1 - x) * (1 + x))
    ratio = jnp.where(w < 5, polynomial(_MIDDLE, w - 2.5), polynomial(_TAILS, jnp.sqrt(w) - 3))
    return x * jnp.where(w == jnp.inf, jnp.inf, ratio)


def _integer_power(x: Array, y: int) -> Array:
    if y < 0:
        return 1 / _integer_power(x, -y)
    if y < 2:
        return x if y else jnp.ones_like(x)
    half = _integer_power(x, y // 2)
    return half * half * x if y % 2 else half * half


def _sign(x: Array) -> Array:
    one = jnp.ones_like(x)
    return jnp.where(x > 0, one, jnp.where(x < 0, -one, x))


# By the name of JAX's primitive. Each takes its operands, and its parameters but for `accuracy`.
FROM_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "logistic": lambda x: 1 / (1 + _exp(-x)),
    "erf_inv": _inverse_erf,
    "integer_pow": _integer_power,
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "sign": _sign,
    "clamp": lambda low, x, high: lax.min(lax.max(x, low), high),
}
