"""Sums of a `Stepwise` function at given weights, in lanes. An M step is made of these."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.batching import batch_size, broadcast, folding, in_tiles
from jaxhmm._jax.derivatives import can_change, differentiated_as
from jaxhmm._jax.indexing import rows_from
from jaxhmm._jax.numerics import accurate_sum
from jaxhmm.recursions.layout import Layout
from jaxhmm.recursions.step_sums import sum_of_steps
from jaxhmm.recursions.stepwise import Stepwise
from jaxhmm.recursions.strategy import for_sums


@jax.jit
def _on_batch(summed: Stepwise, weights: Array) -> Any:
    _, steps, columns = weights.shape
    layout = Layout(for_sums(batch_size(summed, weights), steps, columns), steps)
    padding = layout.prepare(None, 0, None)

    def on_tile(summed: Stepwise, weights: Array) -> Any:
        in_lanes = layout.spread_steps(broadcast(weights, layout.strategy.width))
        function = summed.in_lanes(layout)

        def terms(first: Array, count: int) -> Any:
            is_real = padding.is_real(first + jnp.arange(count)[:, None, None])
            own = jnp.where(is_real, rows_from(in_lanes, first, count), 0)
            return function.from_step(first, own)

        return jax.tree.map(layout.sum_chunks, sum_of_steps(terms, layout, padding.length))

    return in_tiles(on_tile, layout.strategy.width, summed, weights)


def plain_sums(summed: Stepwise, weights: Array) -> Any:
    """`sums`, without any lanes."""
    return jax.tree.map(accurate_sum, summed.by_step(weights))


_sums = differentiated_as(lambda _, *x: folding(_on_batch, *x), plain_sums)


def sums(summed: Stepwise, weights: Array) -> Any:
    """The sums over the steps of a function that takes [time, column] weights."""
    return _sums(None, summed, weights)


@jax.custom_jvp
def weighted_total(function: Stepwise, weights: Array) -> Array:
    """The sum of its weighted [time, column] results. Only its constants have derivatives."""
    return jnp.sum(sums(function.weighted([False] * len(function.constants)), weights)[0])


@functools.partial(weighted_total.defjvp, symbolic_zeros=True)
def _with_derivatives(primals: Any, tangents: Any) -> tuple[Array, Array]:
    function, weights = primals
    changes = tangents[0].constants
    totals, slopes = sums(function.weighted(list(map(can_change, changes))), weights)
    pairs = zip(slopes, changes, strict=True)
    along = [(slope * change).sum() for slope, change in pairs if slope is not None]
    return totals.sum(), sum(along, jnp.zeros((), totals.dtype))
