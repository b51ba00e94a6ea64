"""The stationary distribution of a transition matrix."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.matrices import inverse
from jaxhmm._jax.numerics import finite_or_zero, log_sum_exp, safe_log
from jaxhmm.errors import InputError

_MOST_UNROLLED = 4


def stationary(transition: Array) -> Array:
    """By the state reduction of Grassmann, Taksar and Heyman (1985).

    It never subtracts, so every entry keeps its digits however sticky the chain is, and a
    transient state gets exactly 0. The chain must have a single closed class.
    """
    states = len(transition)
    index = jnp.arange(states)
    unroll = states <= _MOST_UNROLLED

    def eliminate(matrix: Array, state: Array) -> tuple[Array, tuple[Array, Array]]:
        lower = index < state
        leaving = jnp.where(lower, matrix[state], 0)
        entering = jnp.where(lower, matrix[:, state], 0)
        outflow = leaving.sum()
        detour = entering[:, None] * (leaving / jnp.where(outflow > 0, outflow, 1))
        return matrix + detour, (entering, outflow)

    def restore(weights: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, None]:
        state, entering, outflow = inputs
        inflow = jnp.where(outflow > 0, (weights * entering).sum(), 1)
        return jnp.where(index == state, inflow, weights * outflow) / (inflow + outflow), None

    _, flows = lax.scan(eliminate, transition, index[1:], reverse=True, unroll=unroll)
    first = (index == 0).astype(transition.dtype)
    return lax.scan(restore, first, (index[1:], *flows), unroll=unroll)[0]


def _log_stationary(log_transition: Array) -> Array:
    """The same reduction on logs, whose derivatives are bounded however small an entry is."""
    index = jnp.arange(len(log_transition))

    def eliminate(matrix: Array, state: Array) -> tuple[Array, tuple[Array, Array]]:
        leaving = jnp.where(index < state, matrix[state], -jnp.inf)
        entering = jnp.where(index < state, matrix[:, state], -jnp.inf)
        outflow = log_sum_exp(leaving)
        detour = entering[:, None] + leaving - finite_or_zero(outflow)
        return log_sum_exp(jnp.stack([matrix, detour]), 0), (entering, outflow)

    def restore(weights: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, None]:
        state, entering, outflow = inputs
        inflow = jnp.where(outflow > -jnp.inf, log_sum_exp(weights + entering), 0)
        weights = jnp.where(index == state, inflow, weights + outflow)
        return weights - log_sum_exp(weights), None

    _, flows = lax.scan(eliminate, log_transition, index[1:], reverse=True)
    first = jnp.where(index == 0, 0, -jnp.inf).astype(log_transition.dtype)
    return lax.scan(restore, first, (index[1:], *flows))[0]


@jax.custom_jvp
def stationary_start(transition: Array) -> Array:
    """`stationary`, with a derivative that also holds at tiny entries and at exact zeros."""
    return stationary(transition)


@stationary_start.defjvp
def _at_small_entries(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (transition,), (change,) = primals, tangents
    _, by_logs = jax.jvp(lambda x: jnp.exp(_log_stationary(safe_log(x))), primals, tangents)

    # A zero has no log, so a change in it goes through the fundamental matrix.
    shares = stationary_start(transition)
    identity = np.eye(len(transition), dtype=bool)
    moves = jnp.where(identity, 0, transition)
    generator = moves - jnp.diag(moves.sum(1))
    system = moves.max() * shares - generator
    is_zero = (transition == 0) & ~identity
    fundamental = jnp.nan_to_num(inverse(jnp.where(is_zero.any(), system, identity)))
    flows = shares[:, None] * jnp.where(is_zero, change, 0)
    return shares, by_logs + ((flows.sum(0) - flows.sum(1))[:, None] * fundamental).sum(0)


def is_unique(transition: Array) -> Array:
    """Whether some state can be reached from all states."""
    states = len(transition)
    reaches = (transition != 0) | jnp.eye(states, dtype=bool)
    for _ in range((states - 1).bit_length()):
        paths = reaches.astype(jnp.float32)
        reaches = jnp.matmul(paths, paths, precision="highest") > 0
    return reaches.all(0).any()


def check_unique(transition: Any, remedy: str = "") -> None:
    """Refuse a concrete chain with more than one closed class."""
    moves = np.asarray(transition) > 0
    if moves.all():
        return
    from scipy.sparse.csgraph import connected_components  # slow to import

    count, labels = connected_components(moves, connection="strong")
    classes = [labels == label for label in range(count)]
    closed = sorted(np.flatnonzero(c).tolist() for c in classes if not moves[c][:, ~c].any())
    if len(closed) > 1:
        raise InputError(
            "the transition matrix has no unique stationary distribution: the chain never leaves "
            f"states {closed[0]}, nor states {closed[1]}{remedy}"
        )
