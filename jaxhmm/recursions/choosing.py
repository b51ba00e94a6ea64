"""Choosing one state in each lane: at random, or the best."""

import itertools
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.generators import Stream, to_uniform, xoshiro
from jaxhmm.recursions.arithmetic import Arithmetic


def choose(arithmetic: Arithmetic, terms: Sequence[Array], uniform: Array | None) -> Array:
    """The index of a term, drawn in proportion to it; without `uniform`, of the largest."""
    index = jnp.zeros(jnp.broadcast_shapes(*(term.shape for term in terms)), jnp.int32)
    if uniform is None:
        best = terms[0]
        for i, term in enumerate(terms[1:], 1):
            index = jnp.where(term > best, i, index)
            best = jnp.maximum(term, best)
        return index
    *bounds, total = itertools.accumulate(arithmetic.weights(terms))
    target = uniform * total
    for i, bound in enumerate(bounds, 1):
        index = jnp.where(target >= bound, i, index)
    return index


def next_uniform(stream: Stream | None) -> tuple[Stream | None, Array | None]:
    if stream is None:
        return None, None
    stream, word = xoshiro(stream)
    return stream, to_uniform(word)
