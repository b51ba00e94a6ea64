"""Paths in lanes: a posterior draw, or the best path. They differ only in how a state is chosen."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.compiling import as_one_function
from jaxhmm.generators import Stream, to_uniform, xoshiro
from jaxhmm.recursions.arithmetic import SCALED, Arithmetic
from jaxhmm.recursions.filtering import store_forward
from jaxhmm.recursions.lanes import Lanes, at, look_up, put
from jaxhmm.recursions.packing import PackedPath, Packing

_MOST_PACKED_STATES = 4

_OriginOf = Callable[[Array, Array, Array | None], Array]


def choose(arithmetic: Arithmetic, terms: Sequence[Array], uniform: Array | None) -> Array:
    """The index of a term, drawn in proportion to it; without `uniform`, of the largest."""
    index = jnp.zeros(jnp.broadcast_shapes(*(term.shape for term in terms)), jnp.int32)
    if uniform is None:
        best = terms[0]
        for i, term in enumerate(terms[1:], 1):
            index, best = jnp.where(term > best, i, index), jnp.maximum(term, best)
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


def trace_path(
    lanes: Lanes, entry: Array, end: Array | None, stream: Stream | None
) -> tuple[PackedPath, Array]:
    """The path, and whether the lane's data are possible at all.

    `end` fixes each lane's last state. Without a random `stream` the path is the best one.
    """
    cheap_choices = stream is None or lanes.arithmetic is SCALED
    packed = cheap_choices and lanes.states <= _MOST_PACKED_STATES
    return (_by_packed_origins if packed else _by_stored_filters)(lanes, entry, end, stream)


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


def _walk_back(
    lanes: Lanes, last: Array, origin_of: _OriginOf, stream: Stream | None
) -> PackedPath:
    packing = Packing(lanes.states)
    strategy, count = lanes.layout.strategy, lanes.steps.length // packing.fields + 1
    unroll = not strategy.for_cpu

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
        return lax.fori_loop(0, count, one_word, start)[0]

    return packing.path(as_one_function(all_words))


def _by_packed_origins(
    lanes: Lanes, entry: Array, end: Array | None, stream: Stream | None
) -> tuple[PackedPath, Array]:
    """Choose the origin of every state on the way forward, and keep them all in one byte.

    The origins may share one uniform, because the path uses only one of them.
    """

    def forward(step: Array, carry: Any) -> Any:
        origins, before, stream = carry
        stream, uniform = next_uniform(stream)
        fields = [
            _origin(lanes, step, before, lanes.transition[:, j], uniform) << 2 * j
            for j in range(lanes.states)
        ]
        byte = functools.reduce(operator.or_, fields)
        return put(origins, step, byte), lanes.advance(before, step)[0], stream

    def origin_of(step: Array, state: Array, _: Array | None) -> Array:
        return (at(origins, step).astype(jnp.uint32) >> 2 * state) & 3

    origins, last, stream = lanes.loop(
        forward, lambda: (lanes.buffer(dtype=jnp.uint8), entry, stream)
    )
    state, possible = _last_state(lanes, last, end, next_uniform(stream)[1])
    return _walk_back(lanes, state, origin_of, None), possible


def _by_stored_filters(
    lanes: Lanes, entry: Array, end: Array | None, stream: Stream | None
) -> tuple[PackedPath, Array]:
    filters, last, _ = store_forward(lanes, entry)
    columns = lanes.transition.swapaxes(0, 1)

    def origin_of(step: Array, state: Array, uniform: Array | None) -> Array:
        origin = _origin(lanes, step, at(filters, step), look_up(columns, state), uniform)
        return origin.astype(state.dtype)

    stream, uniform = next_uniform(stream)
    state, possible = _last_state(lanes, last, end, uniform)
    return _walk_back(lanes, state, origin_of, stream), possible
