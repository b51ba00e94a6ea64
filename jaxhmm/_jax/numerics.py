"""Logarithms that accept zeros, and sums that stay accurate in float32."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

# Free probabilities stop here, because an exact zero would turn structural.
SMALLEST_PROBABILITY = 1e-30

_BLOCK = 256
_LONGEST_WRITTEN_OUT = 16


def safe_log(x: Array) -> Array:
    """Logarithm whose derivative at zero is zero instead of NaN."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


def finite_or_zero(x: Array) -> Array:
    return jnp.where(jnp.isfinite(x), x, 0)


def log_sum_exp(x: Array, axis: int = -1) -> Array:
    """Log of a sum of exponentials, with finite derivatives when every term is -inf."""
    top = jax.lax.stop_gradient(finite_or_zero(x.max(axis, keepdims=True)))
    return safe_log(jnp.exp(x - top).sum(axis)) + top.squeeze(axis)


def weighted_log(weight: Array, x: Array) -> Array:
    """weight * log(x), and zero wherever the weight is zero."""
    return weight * jnp.log(jnp.where(weight == 0, 1, x))


def over_rows(combine: Any, x: Array) -> Array:
    """[..., 1]: each row reduced by a ufunc, such as `jnp.add`.

    Short rows are written out, or XLA would call a library that takes longer just to start.
    """
    if x.shape[-1] > _LONGEST_WRITTEN_OUT:
        return jnp.asarray(combine.reduce(x, -1, keepdims=True))
    return functools.reduce(combine, jnp.split(x, x.shape[-1], -1))


def normalise(x: Array, otherwise: Array) -> Array:
    """Rows scaled to sum to 1. A row of zeros is taken from `otherwise`."""
    total = x.sum(-1, keepdims=True)
    return jnp.where(total == 0, otherwise, x / jnp.where(total == 0, 1, total))


def polynomial(coefficients: Any, x: Array) -> Array:
    """With the constant term first."""
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def power_of_two(whole: Array) -> Array:
    """2**whole, for whole floats up to the largest exponent. One below the smallest gives 0."""
    info = jnp.finfo(whole.dtype)
    # This sum has the biased exponent in its lowest bits, from where it is shifted into place.
    biased = whole + (1.5 * 2.0**info.nmant + info.maxexp - 1)
    bits = jax.lax.bitcast_convert_type(biased, f"int{info.bits}")
    return jax.lax.bitcast_convert_type(bits << info.nmant, whole.dtype)


def compensated_add(running: tuple[Array, Array], term: Array) -> tuple[Array, Array]:
    """One step of Kahan's summation. `running` is the total and the error that it carries."""
    total, error = running
    corrected = term - error
    new_total = total + corrected
    return new_total, finite_or_zero((new_total - total) - corrected)


def accurate_sum(x: Array) -> Array:
    """Sum over the first axis, as a tree of short sums."""
    while len(x) > _BLOCK:
        x = jax.lax.optimization_barrier(_in_blocks(x, _BLOCK, "constant").sum(1))
    return x.sum(0)


def sum_in_blocks(
    total: Callable[[Any, Array], Any], values: Any, weights: Array, block: int = 4096
) -> Any:
    """`total(values, weights)`, a weighted sum over steps, without one long float32 sum."""
    if len(weights) <= block:
        return total(values, weights)
    values = jax.tree.map(lambda x: _in_blocks(x, block, "edge"), values)
    partial_sums = jax.vmap(total)(values, _in_blocks(weights, block, "constant"))
    return jax.tree.map(accurate_sum, partial_sums)


def sum_by_step(total: Callable[..., Any], *arrays: Any, block: int = 16) -> Any:
    """`total(*arrays)`, a sum over a whole number of blocks of steps, taken one step at a time.

    XLA's CPU code for a sum along the first axis is ten times slower than this elementwise one.
    """
    blocks = jax.tree.map(lambda x: x.reshape(-1, block, 1, *x.shape[1:]), arrays)
    shapes = jax.eval_shape(jax.vmap(total), *jax.tree.map(lambda x: x[0], blocks))
    leaves, structure = jax.tree.flatten(shapes)

    def add(running: list[tuple[Array, Array]], steps: Any) -> Any:
        return list(map(compensated_add, running, jax.tree.leaves(jax.vmap(total)(*steps)))), None

    running, _ = jax.lax.scan(add, [(jnp.zeros_like(x),) * 2 for x in leaves], blocks)
    return jax.tree.unflatten(structure, [value.sum(0) for value, _ in running])


def _in_blocks(x: Array, block: int, padding: str) -> Array:
    x = jnp.pad(x, [(0, -len(x) % block)] + [(0, 0)] * (x.ndim - 1), padding)
    return x.reshape(-1, block, *x.shape[1:])


def nan_unless(valid: Array, result: Any) -> Any:
    """NaN or -1 in place of a result for invalid input. Its derivatives turn NaN too."""

    def blanked(x: Array) -> Array:
        if jnp.issubdtype(x.dtype, jnp.floating):
            return x * jnp.where(valid, 1, jnp.nan).astype(x.dtype)
        return x & valid if x.dtype == bool else jnp.where(valid, x, -1)

    return jax.tree.map(blanked, result)
