"""Searching each sequence of a trellis for its best stays, and following them back."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.batching import batch_size, folding
from jaxhmm._jax.indexing import at
from jaxhmm.recursions.state_paths import candidates, unbranched
from jaxhmm.recursions.state_paths.grouped import Best, Grouped
from jaxhmm.recursions.state_paths.outlook import log_advantages
from jaxhmm.recursions.trellis import Trellis

_Search = Callable[[Grouped, Array, Array, Any, Array], tuple[Best, Any, Array]]


def best_path_of_states(trellis: Trellis, owner: np.ndarray) -> Array:
    """The path of states with the largest probability, summed over the ways through the copies.

    Args:
        trellis: Over the copies. A sequence may begin at several, but a given path of states must
            enter each later stay at a single copy. Without that, the problem is NP-hard.
        owner: [copy]: the state of each.

    Returns:
        [time] states. They are -1 for impossible data, for NaN or a negative probability, and if a
        copy leads to two copies of another state.
    """
    on_batch = functools.partial(_on_batch, tuple(owner.tolist()))
    return jnp.asarray(folding(on_batch, lax.stop_gradient(trellis)))


@functools.partial(jax.jit, static_argnums=0)
def _on_batch(owner: tuple[int, ...], batch: Trellis) -> Array:
    """One member at a time, since each has its own number of candidates."""

    def on_member(index: Array) -> Array:
        trellis = jax.tree.map(lambda x: at(x, index % len(x)), batch)
        with jax.enable_x64(True):
            return _best_path(trellis, np.array(owner))

    return jnp.asarray(lax.map(on_member, jnp.arange(batch_size(batch))))


def _best_path(trellis: Trellis, owner: np.ndarray) -> Array:
    grouped = Grouped(trellis, owner)
    is_valid = (trellis.initial >= 0).all() & (trellis.transition >= 0).all() & ~grouped.spreads
    is_valid &= (trellis.log_evidence() < jnp.inf).all()
    length = jnp.where(is_valid, trellis.steps if trellis.length is None else trellis.length, 0)
    beginnings = jnp.where(grouped.begins, jnp.arange(trellis.steps), length)
    stops = jnp.minimum(lax.cummin(jnp.append(beginnings[1:], length), reverse=True), length)

    def by_candidates() -> tuple[Array, Array]:
        search = functools.partial(candidates.search, log_advantages(grouped, stops))
        return _searched(search, grouped, stops, candidates.Candidates.empty(grouped))

    def without_candidates() -> tuple[Array, Array]:
        return _searched(unbranched.search, grouped, stops, None)

    path, is_possible = lax.cond(grouped.branches, by_candidates, without_candidates)
    return jnp.where(is_valid & is_possible, path, -1)


def _searched(search: _Search, grouped: Grouped, stops: Array, room: Any) -> tuple[Array, Array]:
    """The path, and whether there is one. `stops` are where each step's sequence ends."""

    def one_sequence(carry: Any) -> Any:
        first, before, room, origins = carry
        stop = at(stops, first)
        origins = grouped.with_origins(origins, first, 0, jnp.full(grouped.states, before.stay))
        return stop, *search(grouped, first, stop, room, origins)

    def has_more(carry: Any) -> Array:
        first, before, _, _ = carry
        return jnp.asarray((first < stops[-1]) & (before.score > -jnp.inf))

    start = (jnp.int64(0), Best(jnp.float64(0), jnp.int64(-1)), room, grouped.no_origins())
    _, end, _, origins = lax.while_loop(has_more, one_sequence, start)

    def step_back(stay: Array, step: Array) -> tuple[Array, Array]:
        before = jnp.where(grouped.first_step(stay) == step, at(origins, stay), stay)
        return before, grouped.state_of(stay).astype(jnp.int32)

    _, path = lax.scan(step_back, end.stay, jnp.arange(grouped.steps), reverse=True)
    return path, end.score > -jnp.inf
