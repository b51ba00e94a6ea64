"""Sums over the steps of lanes. XLA's own sum along the first axis is ten times slower on a CPU."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.numerics import compensated_add
from jaxhmm._jax.simd.calling import loop_in_vectors
from jaxhmm.recursions.layout import Layout
from jaxhmm.recursions.strategy import WORD

# From a first step and a count, a tree of [step, ..., lane] arrays for those steps.
Terms = Callable[[Array, int], Any]


def empty_sums(terms: Terms, layout: Layout) -> Any:
    shapes = jax.eval_shape(lambda: terms(jnp.int32(0), 1))
    return jax.tree.map(lambda x: jnp.zeros((*x.shape[1:-1], layout.lanes), x.dtype), shapes)


def _at_once(terms: Terms, first: Array, count: int, zeros: Any) -> Any:
    return jax.tree.map(lambda zero, x: zero + x.sum(0), zeros, terms(first, count))


def sum_of_word(terms: Terms, first: Array, zeros: Any, layout: Layout) -> Any:
    """Over the word of steps from `first`. `zeros` are the `empty_sums`."""
    if not layout.strategy.for_cpu:
        return _at_once(terms, first, WORD, zeros)

    def add_step(step: Array, sums: Any) -> Any:
        found = terms(first + jnp.int32(step), 1)
        return jax.tree.map(lambda total, x: total + x[0], sums, found)

    return lax.fori_loop(0, WORD, add_step, zeros)


def with_errors(zeros: Any) -> Any:
    """Running sums for `added`."""
    return jax.tree.map(lambda zero: (zero, zero), zeros)


def added(running: Any, sums: Any) -> Any:
    """Each word's sums are added with their rounding errors, so that float32 does not drift."""
    return jax.tree.map(lambda x, total: compensated_add(total, x), sums, running)


def totals(running: Any, zeros: Any) -> Any:
    return jax.tree.map(lambda _, total: total[0], zeros, running)


def sum_of_steps(terms: Terms, layout: Layout, length: Array | int) -> Any:
    """Over all the steps. From `length` on, the terms must be 0."""
    zeros = empty_sums(terms, layout)
    if not layout.strategy.for_cpu:
        return _at_once(terms, jnp.int32(0), layout.chunk_steps, zeros)

    def add_word(index: Array, running: Any) -> Any:
        return added(running, sum_of_word(terms, jnp.int32(index * WORD), zeros, layout))

    words = (length + WORD - 1) // WORD
    running = loop_in_vectors(
        lambda: lax.fori_loop(0, words, add_word, with_errors(zeros)), layout.lanes
    )
    return totals(running, zeros)
