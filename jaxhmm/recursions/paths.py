"""Paths in lanes: a posterior draw, or the best path. They differ only in how a state is chosen."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.generators import Stream
from jaxhmm._jax.indexing import at, put
from jaxhmm._jax.simd.calling import in_vectors, loop_in_vectors
from jaxhmm.recursions import unrolled
from jaxhmm.recursions.arithmetic import SCALED
from jaxhmm.recursions.choosing import choose, next_uniform
from jaxhmm.recursions.filtering import store_forward
from jaxhmm.recursions.lanes import Lanes, look_up
from jaxhmm.recursions.packing import MOST_PACKED_STATES, Packing

_OriginOf = Callable[[Array, Array, Array | None], Array]

_MOST_STATES_FOR_A_WORD = 8  # whose origins fit 32 bits; those of fewer fit a byte


def trace_path(
    lanes: Lanes, entry: Array, end: Array | None, stream: Stream | None
) -> tuple[Array, Array]:
    """The [word, lane] path as `Packing.path` takes it, and whether the lane's data are possible.

    `end` fixes each lane's last state. Without a random `stream` the path is the best one.
    """
    cheap_choices = stream is None or lanes.arithmetic is SCALED
    most = _MOST_STATES_FOR_A_WORD if lanes.layout.strategy.for_cpu else MOST_PACKED_STATES
    packed = cheap_choices and lanes.states <= most
    traced = _by_packed_origins if packed else _by_stored_filters
    return in_vectors(lambda: traced(lanes, entry, end, stream), lanes.layout.lanes)


def _last_state(lanes: Lanes, last: Array, end: Array | None, uniform: Array | None) -> Any:
    possible = lanes.arithmetic.to_log(last.max(0)) > -jnp.inf
    return choose(lanes.arithmetic, list(last), uniform) if end is None else end, possible


def _origin(
    lanes: Lanes, step: Array, before: Array, column: Array, uniform: Array | None
) -> Array:
    """The state before a step, given the column of the transition matrix that it led to."""
    terms = [lanes.arithmetic.times(*pair) for pair in zip(before, column, strict=True)]
    if lanes.steps.restart is not None:
        restart = lanes.restart_at(step)
        terms = [jnp.where(restart, *pair) for pair in zip(before, terms, strict=True)]
    return choose(lanes.arithmetic, terms, uniform)


def _walk_back(lanes: Lanes, last: Array, origin_of: _OriginOf, stream: Stream | None) -> Array:
    """[word, lane]: the packed states before each step, and after the last one."""
    packing = Packing(lanes.states)
    count = lanes.steps.length // packing.fields + 1
    # Only reading packed origins is light enough for a GPU to fuse a word of steps.
    unroll = unrolled.suits(lanes)

    def one_step(step: Array, word: Array, stream: Stream | None) -> tuple[Array, Stream | None]:
        stream, uniform = next_uniform(stream)
        state = packing.newest(word)
        origin = jnp.where(lanes.steps.is_real(step), origin_of(step, state, uniform), state)
        return packing.push(word, origin), stream

    def one_word(turn: Array, carry: Any) -> Any:
        index = jnp.int32(count - 1 - turn)
        last_step = (index + 1) * packing.fields - 1
        word, stream = lax.fori_loop(
            0, packing.fields, lambda i, x: one_step(last_step - i, *x), carry[1:], unroll=unroll
        )
        return put(carry[0], index, word), word, stream

    def all_words() -> Any:
        shape = (lanes.layout.chunk_steps // packing.fields + 1, len(last))
        start = (jnp.zeros(shape, jnp.uint32), last.astype(jnp.uint32), stream)
        return lax.fori_loop(0, count, one_word, start, unroll=8 if unroll else None)[0]

    return loop_in_vectors(all_words, lanes.layout.lanes)


def _by_packed_origins(
    lanes: Lanes, entry: Array, end: Array | None, stream: Stream | None
) -> tuple[Array, Array]:
    """Choose the origin of every state on the way forward, and keep them in a byte or a word.

    The origins may share one uniform, because the path uses only one of them.
    """
    bits = Packing(lanes.states).bits
    dtype = jnp.uint8 if lanes.states <= MOST_PACKED_STATES else jnp.uint32

    def forward(step: Array, carry: Any) -> Any:
        origins, before, stream = carry
        stream, uniform = next_uniform(stream)
        packed: Any = 0
        for column in reversed(jnp.unstack(lanes.transition_at(step), axis=1)):
            packed = (packed << bits) + _origin(lanes, step, before, column, uniform)
        return put(origins, step, packed), lanes.advance(before, step)[0], stream

    def origin_of(step: Array, state: Array, _: Array | None) -> Array:
        return (at(origins, step).astype(jnp.uint32) >> bits * state) & (2**bits - 1)

    if unrolled.suits(lanes):
        origins, last, stream = unrolled.origins(lanes, entry, stream)
    else:
        origins, last, stream = lanes.loop(
            forward, lambda: (lanes.buffer(dtype=dtype), entry, stream)
        )
    state, possible = _last_state(lanes, last, end, next_uniform(stream)[1])
    return _walk_back(lanes, state, origin_of, None), possible


def _by_stored_filters(
    lanes: Lanes, entry: Array, end: Array | None, stream: Stream | None
) -> tuple[Array, Array]:
    filters, _, last, _ = store_forward(lanes, entry)
    columns = lanes.columns()

    def origin_of(step: Array, state: Array, uniform: Array | None) -> Array:
        origin = _origin(lanes, step, at(filters, step), look_up(columns(step), state), uniform)
        return origin.astype(state.dtype)

    stream, uniform = next_uniform(stream)
    state, possible = _last_state(lanes, last, end, uniform)
    return _walk_back(lanes, state, origin_of, stream), possible
