"""Sorting many rows side by side. XLA's CPU code sorts one at a time, by a call for each pair."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.batching import folding, in_tiles
from jaxhmm._jax.compiling import on_cpu, once
from jaxhmm._jax.indexing import at, put
from jaxhmm._jax.simd.calling import InVectors, as_kernel
from jaxhmm._jax.simd.program import Kernel
from jaxhmm._jax.simd.transposing import transposed

_LANES = 16
_LONGEST_IN_LANES = 2**14  # a network takes n log(n)**2 steps, and must fit the cache


def ascending(x: Array) -> Array:
    """[value] floats, sorted, with NaN last. Their bits sort faster than they do."""

    def flipped(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)

    x = jnp.where(jnp.isnan(x), jnp.nan, lax.stop_gradient(x))  # a NaN can have a sign
    keys = flipped(lax.bitcast_convert_type(x, f"int{jnp.finfo(x.dtype).bits}"))
    return lax.bitcast_convert_type(flipped(folding(_sorted_rows, keys)), x.dtype)


@jax.jit
def _sorted_rows(rows: Array) -> Array:
    size, length = rows.shape
    if not on_cpu() or size < _LANES or not _LANES <= length <= _LONGEST_IN_LANES:
        return lax.sort(rows, is_stable=False)
    padded = 1 << (length - 1).bit_length()

    def on_tile(tile: Array) -> Array:
        last = jnp.iinfo(tile.dtype).max
        filler = jnp.full((_LANES, padded - length), last, tile.dtype)
        tile = jnp.concatenate([once(tile), filler], 1)  # a plain copy, which `jnp.pad` is not
        columns = transposed(tile, (padded, _LANES))
        ordered = as_kernel(lambda: lax.sort(columns, 0, is_stable=False), _as_a_network)
        return transposed(ordered, (_LANES, length))

    return in_tiles(on_tile, _LANES, rows)


def _as_a_network(sort: Any) -> Kernel:
    (columns,) = (jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in sort.invars)
    return InVectors(_LANES)(jax.make_jaxpr(_bitonic)(columns).jaxpr)


def _bitonic(columns: Array) -> Array:
    """Each lane of [value, lane] sorted by Batcher's network, for a power of two of values."""

    def merge(level: Array, columns: Array) -> Array:
        """From sorted runs of 2**level values to runs of twice as many."""

        def compare_all(turn: Array, columns: Array) -> Array:
            distance = 1 << (level - turn)
            # At first a run meets the next one reversed.
            partner = jnp.where(turn == 0, 2 * distance - 1, distance)

            def compare(pair: Any, columns: Array) -> Array:
                low = 2 * pair - (pair & (distance - 1))
                x, y = at(columns, low), at(columns, low ^ partner)
                return put(put(columns, low, lax.min(x, y)), low ^ partner, lax.max(x, y))

            return jnp.asarray(lax.fori_loop(0, len(columns) // 2, compare, columns))

        return jnp.asarray(lax.fori_loop(0, level + 1, compare_all, columns))

    return jnp.asarray(lax.fori_loop(0, len(columns).bit_length() - 1, merge, columns))
