"""Checking every value of a sequence in one pass. XLA's CPU code takes two, and both are slow."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.batching import folding
from jaxhmm._jax.compiling import on_cpu
from jaxhmm._jax.indexing import put
from jaxhmm._jax.simd.calling import loop_in_vectors

_LANES = 16

_Test = Callable[[Array], Array]


def all_pass(test: _Test, values: Array) -> Array:
    """`test(values).all()`, for [time, ...] values and a test that treats each step by itself."""
    if not on_cpu() or values.ndim != 1 or len(values) <= _LANES:
        return test(values).all()
    traced = jax.make_jaxpr(test)(jax.ShapeDtypeStruct((_LANES,), values.dtype))
    if traced.consts:  # a family's parameters, say, which can differ by member
        return test(values).all()
    return folding(functools.partial(_on_batch, test), lax.stop_gradient(values))


def _on_batch(test: _Test, rows: Array) -> Array:
    """[member], from [member, time] values. The lanes are neighbouring steps."""
    size, steps = rows.shape

    def add_row(row: Array, verdicts: Array) -> Array:
        def add_window(window: Array, passed: Array) -> Array:
            first = lax.min(window * _LANES, steps - _LANES)  # the last overlaps the one before
            part = lax.dynamic_slice(rows, (row, first), (1, _LANES), allow_negative_indices=False)
            return passed & test(part[0])

        passed = lax.fori_loop(0, -(-steps // _LANES), add_window, jnp.ones(_LANES, bool))
        return put(verdicts, row, passed.all(keepdims=True))

    def all_rows() -> Any:
        # With a last axis of 1, that of the members cannot be mistaken for the lanes.
        return lax.fori_loop(0, size, add_row, lax.empty((size, 1), bool))

    return jnp.ravel(loop_in_vectors(all_rows, _LANES))
