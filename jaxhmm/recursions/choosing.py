"""Choosing one state in each lane: at random, or the best."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.generators import Stream, to_uniform, xoshiro
from jaxhmm.recursions.arithmetic import Arithmetic, running_totals


def choose(arithmetic: Arithmetic, terms: Sequence[Array], uniform: Array | None) -> Array:
    """The index of a term, drawn in proportion to it; without `uniform`, of the largest."""
    index = jnp.zeros(jnp.broadcast_shapes(*(term.shape for term in terms)), jnp.int32)
    if uniform is None:
        best = terms[0]
        for i, term in enumerate(terms[1:], 1):
            index = jnp.where(term > best, i, index)
            best = jnp.maximum(term, best)
        return index
    *bounds, total = running_totals(arithmetic.weights(terms))
    target = _in_order(uniform * total)
    return index + len(bounds) - sum((_in_order(x) > target).astype(jnp.int32) for x in bounds)


def _in_order(x: Array) -> Array:
    """Floats from 0 up are ordered as their bits are, which twice as many units can compare."""
    return lax.bitcast_convert_type(x, f"int{jnp.finfo(x.dtype).bits}")


def next_uniform(stream: Stream | None) -> tuple[Stream | None, Array | None]:
    if stream is None:
        return None, None
    stream, word = xoshiro(stream)
    return stream, to_uniform(word)
