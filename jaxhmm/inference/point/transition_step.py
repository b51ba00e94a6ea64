"""The transition matrix that maximises the expected complete log-likelihood."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.numerics import SMALLEST_PROBABILITY
from jaxhmm.model.transitions.counts import (
    ChainCounts,
    Information,
    log_first_states,
    log_moves,
    log_shares,
)
from jaxhmm.model.transitions.durations import Copies, leaving

_STEP_SIZES = (0.0, 1 / 64, 1 / 8, 1 / 2, 1.0, 2.0, 6.0)
_SCORING_STEPS = 6


def _with_advances(transition: Array, counts: ChainCounts, exits: Array) -> Array:
    """The counts, with each state's advances shared out over its exits in proportion to `exits`."""
    if counts.advances is None:
        return counts.transition
    diagonal = np.eye(len(transition), dtype=bool)
    exits = jnp.where(diagonal, 0, jnp.where(leaving(exits)[:, None] > 0, exits, transition))
    total = jnp.maximum(exits.sum(1, keepdims=True), jnp.finfo(exits.dtype).tiny)
    return counts.transition + counts.advances[:, None] * (exits / total)


def maximise_transition(
    current: Array,
    counts: ChainCounts,
    copies: Copies,
    stationary_start: bool,
    settle: Callable[[Array], Array],
) -> Array:
    """`settle` turns weights into rows that sum to 1 and keep their held entries.

    A stationary start leaves no closed form, and neither do advances beside held entries. Then
    a few steps of Fisher scoring follow. Staying put is always a candidate, so EM is monotone.
    """
    moves = _with_advances(current, counts, counts.transition)
    closed_form = settle(moves)
    if not stationary_start and counts.advances is None:
        return closed_form

    def objective(transition: Array) -> Array:
        tilt = log_first_states(copies, transition, counts.initial) if stationary_start else 0
        return log_moves(transition, counts) + tilt

    def score(_: Array, transition: Array) -> Array:
        def moved(offset: Array) -> Array:
            return settle(transition * jnp.exp(jnp.clip(offset, -40, 40)))

        def parts(offset: Array) -> Array:
            return jnp.append(log_shares(copies, moved(offset)), log_moves(moved(offset), counts))

        derivatives = jax.jacrev(parts)(jnp.zeros_like(transition))
        firsts = counts.initial * stationary_start
        slope = derivatives[-1] + (firsts[:, None, None] * derivatives[:-1]).sum(0)
        # The slope's own size bounds the step of an entry that has next to no counts.
        diagonal = jnp.maximum(moves, transition * moves.sum(1, keepdims=True)) + jnp.abs(slope)
        information = Information.of(
            diagonal + 1e-6 * transition + SMALLEST_PROBABILITY, firsts, derivatives[:-1]
        )
        sizes = jnp.asarray(_STEP_SIZES, transition.dtype)[:, None, None]
        steps = jax.vmap(moved)(sizes * jnp.nan_to_num(information.solve(slope)))
        candidates = jnp.concatenate([steps, closed_form[None]])
        return candidates[jnp.nanargmax(jax.vmap(objective)(candidates))]

    return jnp.asarray(lax.fori_loop(0, _SCORING_STEPS, score, current))
