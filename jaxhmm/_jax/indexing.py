"""Sums by an index, and look-ups whose derivatives are such sums, alike from run to run.

A GPU's scatter adds floats in any order, and so rounds differently each time. A masked sum does
more arithmetic, but in a fixed order, and XLA never stores its terms.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.compiling import on_cpu


def _matches(index: Any, count: int, further_axes: int) -> Array:
    """[entry, row, 1, ...]: whether the entry's index is that row."""
    return jnp.expand_dims(index[:, None] == jnp.arange(count), range(2, 2 + further_axes))


def sum_by_index(values: Array, index: Any, count: int) -> Array:
    """[count, ...] sums of [entry, ...] values. An index outside the rows counts for none."""
    if on_cpu():
        return jax.ops.segment_sum(values, index, count)
    return jnp.where(_matches(index, count, values.ndim - 1), values[:, None], 0).sum(0)


def rows_by_index(table: Any, index: Any) -> Any:
    """`table[index]`, for [entry] indices."""
    if on_cpu() or not isinstance(table, jax.core.Tracer):
        return table[index]
    return jnp.where(_matches(index, len(table), table.ndim - 1), table, 0).sum(1, table.dtype)


def columns_by_index(table: Any, index: Any) -> Any:
    """`table[..., index]`."""
    if on_cpu() or not isinstance(table, jax.core.Tracer):
        return table[..., index]
    return jnp.moveaxis(rows_by_index(jnp.moveaxis(table, -1, 0), index), 0, -1)


@jax.jit
def rows_by_lane(table: Array, index: Array) -> Array:
    """table[index[lane], ..., lane]. `simd.translation` knows it by its name."""
    index = jnp.expand_dims(index, range(table.ndim - 1))
    return jnp.take_along_axis(table, index, 0, mode="clip")[0]


def at(x: Array, index: Array) -> Array:
    """x[index], without the work that a negative index would need."""
    return lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)


def rows_from(x: Array, first: Array, count: int) -> Array:
    """The same for x[first : first + count]."""
    return lax.dynamic_slice_in_dim(x, first, count, allow_negative_indices=False)


def put(x: Array, index: Array, value: Array) -> Array:
    value = value.astype(x.dtype)
    return lax.dynamic_update_index_in_dim(x, value, index, 0, allow_negative_indices=False)
