"""A tile's matrices for each step, from a `Stepwise` function of its covariates."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.indexing import at, put
from jaxhmm._jax.simd.calling import loop_in_vectors
from jaxhmm.recursions.layout import Layout
from jaxhmm.recursions.stepwise import InLanes


def matrices_and_least(layout: Layout, moves: InLanes) -> tuple[Array, Array]:
    """The [step, from, to, lane] matrices, and each member's smallest entry."""
    if layout.strategy.for_cpu:
        entries, least = _step_by_step(layout, moves)
    else:
        entries = moves()
        least = entries.min((0, 1))
    steps, columns, lanes = entries.shape
    states = math.isqrt(columns)
    return entries.reshape(steps, states, states, lanes), layout.by_chunk(least).min(0)


def _step_by_step(layout: Layout, moves: InLanes) -> tuple[Array, Array]:
    def add_step(step: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        entries, least = carry
        row = moves.with_features(lambda x: at(x, step))()
        for entry in row:
            least = jnp.where(entry < least, entry, least)
        return put(entries, step, row), least

    def all_steps() -> tuple[Array, Array]:
        start = jnp.zeros(whole.shape, whole.dtype), jnp.ones(whole.shape[-1], whole.dtype)
        return lax.fori_loop(0, layout.chunk_steps, add_step, start)

    whole = jax.eval_shape(lambda: moves())
    return loop_in_vectors(all_steps, layout.lanes)
