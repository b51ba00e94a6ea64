"""The stationary distribution of a transition matrix."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.sparse.csgraph import connected_components

from jaxhmm.errors import InputError
from jaxhmm.matrices import inverse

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
        leaving, entering = (
            jnp.where(lower, matrix[state], 0),
            jnp.where(lower, matrix[:, state], 0),
        )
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


@jax.custom_jvp
def stationary_start(transition: Array) -> Array:
    """`stationary`, with a derivative that also holds where a zero makes a state transient."""
    return stationary(transition)


@stationary_start.defjvp
def _with_transient_states(primals: Any, tangents: Any) -> tuple[Array, Array]:
    shares, usual = jax.jvp(stationary, primals, tangents)
    identity, is_usual = jnp.eye(len(shares), dtype=shares.dtype), (shares > 0).all()
    fundamental = inverse(jnp.where(is_usual, identity, identity - primals[0] + shares))
    flow = (shares[:, None] * tangents[0]).sum(0) - shares * tangents[0].sum(1)
    return shares, jnp.where(is_usual, usual, (flow[:, None] * jnp.nan_to_num(fundamental)).sum(0))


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
    count, labels = connected_components(moves, connection="strong")
    classes = [labels == label for label in range(count)]
    closed = sorted(np.flatnonzero(c).tolist() for c in classes if not moves[c][:, ~c].any())
    if len(closed) > 1:
        raise InputError(
            "the transition matrix has no unique stationary distribution: the chain never leaves "
            f"states {closed[0]}, nor states {closed[1]}{remedy}"
        )
