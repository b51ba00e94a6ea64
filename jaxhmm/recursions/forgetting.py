"""The transfer matrices of long chunks, from their first and last steps alone.

A chain forgets. After some hundreds of steps a transfer matrix has rank one, to within rounding.
Once a chunk's head and its tail both have, the steps between them only multiply it by a number.
That is checked for every chunk, and one that has not forgotten is multiplied out in full.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.recursions.arithmetic import SCALED, least_scalable
from jaxhmm.recursions.filtering import transfer
from jaxhmm.recursions.lanes import Lanes
from jaxhmm.recursions.layout import Steps
from jaxhmm.recursions.stepwise import InLanes

_SHORTEST_CHUNK = 2048
_SHORTEST_END = 256
_ENDS_IN_A_CHUNK = 32
_ROUNDING = 64  # times the float's precision


def suits(lanes: Lanes) -> bool:
    is_long = lanes.layout.chunk_steps >= _SHORTEST_CHUNK and lanes.layout.strategy.for_cpu
    return is_long and lanes.arithmetic is SCALED and not lanes.varies


def _window(lanes: Lanes, first: Array, count: int) -> Lanes:
    """The `count` steps from `first[lane]` on."""
    steps = first + jnp.arange(count)[:, None]

    def cut(x: Array) -> Array:
        return jnp.take_along_axis(x, jnp.expand_dims(steps, range(1, x.ndim - 1)), 0, mode="clip")

    codes, restart, opens, _, lane_lengths = lanes.steps
    assert lane_lengths is not None
    evidence = lanes.evidence
    if codes is None:
        evidence = evidence.with_features(cut) if isinstance(evidence, InLanes) else cut(evidence)
    codes, restart = (None if x is None else cut(x) for x in (codes, restart))
    own = Steps(codes, restart, opens & (first == 0), count, lane_lengths - first)
    return dataclasses.replace(lanes, evidence=evidence, steps=own)


def _has_rank_one(matrices: Array) -> Array:
    """[lane], for [row, column, lane] matrices. Every entry must agree, however small it is."""
    rows = matrices.sum(1, keepdims=True)
    product = rows / rows.sum(0) * matrices.sum(0)
    tolerance = _ROUNDING * jnp.finfo(matrices.dtype).eps
    return (jnp.abs(matrices - product) <= tolerance * product).all((0, 1))


def transfer_up_to_scale(lanes: Lanes) -> Array:
    """[state before, last state, lane], each lane's with an unknown factor."""
    lengths = lanes.steps.lane_lengths
    assert lengths is not None
    count = max(lanes.layout.chunk_steps // _ENDS_IN_A_CHUNK, _SHORTEST_END)
    firsts = jnp.stack([0 * lengths, jnp.maximum(lengths - count, 0)])
    ends = lax.map(lambda first: transfer(_window(lanes, first, count))[0], firsts)
    head, tail = ends / ends.sum((1, 2), keepdims=True)

    # With a zero among the moves, a state that has underflowed at an end could still be needed.
    smallest = jnp.minimum(lanes.transition.min((0, 1)), lanes.initial.min(0))
    can_scale = smallest >= least_scalable(smallest.dtype)
    has_forgotten = _has_rank_one(head) & _has_rank_one(tail) & can_scale
    is_short = lengths <= count
    matrices = jnp.where(is_short, ends[0], head.sum(1, keepdims=True) * tail.sum(0))
    is_known = has_forgotten | is_short
    return jnp.asarray(
        lax.cond(
            is_known.all(),
            lambda: matrices,
            lambda: jnp.where(is_known, matrices, transfer(lanes)[0]),
        )
    )
