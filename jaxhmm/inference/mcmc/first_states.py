"""Counting stationary first states into a Metropolis step for the rows of a transition matrix."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.model.transitions.counts import log_first_states
from jaxhmm.model.transitions.durations import Copies


def accepted_rows(current: Array, proposed: Array, margin: Array, firsts: Array | None) -> Array:
    """The rows whose `margin` is above 0, once any stationary first states are counted in.

    The matrices and `firsts` may have subjects in front, who then all take the same rows.
    """
    if firsts is None:
        return margin > 0
    states = len(margin)
    of_one = functools.partial(log_first_states, Copies((1,) * states))

    def tilt(accepted: Array) -> Array:
        rows = jnp.where(accepted[:, None], proposed, current)
        return of_one(rows, firsts) if rows.ndim == 2 else jax.vmap(of_one)(rows, firsts).sum()

    def try_row(row: Array, accepted: Array) -> Array:
        trial = accepted | (jnp.arange(states) == row)
        tilts = jax.vmap(tilt)(jnp.stack([trial, accepted]))
        return jnp.where(margin[row] + tilts[0] - tilts[1] > 0, trial, accepted)

    return jnp.asarray(jax.lax.fori_loop(0, states, try_row, jnp.zeros(states, bool)))
