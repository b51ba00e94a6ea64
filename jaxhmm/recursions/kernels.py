"""Each recursion on one tile, serial or parallel in time. Results have the members first."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.batching import broadcast
from jaxhmm._jax.compiling import once
from jaxhmm._jax.generators import threefry, to_uniform
from jaxhmm._jax.indexing import sum_by_index
from jaxhmm._jax.numerics import sum_in_blocks
from jaxhmm._jax.simd.calling import in_vectors
from jaxhmm.recursions.arithmetic import SCALED
from jaxhmm.recursions.chunks import Joints
from jaxhmm.recursions.filtering import log_filters, log_total, run_forward, store_forward
from jaxhmm.recursions.lanes import MOST_SELECTS, Lanes
from jaxhmm.recursions.packing import Packing
from jaxhmm.recursions.paths import trace_path
from jaxhmm.recursions.smoothing import Derivatives, run_backward
from jaxhmm.recursions.stepwise import InLanes
from jaxhmm.recursions.trellis import Gradient
from jaxhmm.recursions.underflow import Logs


def _joints(lanes: Lanes) -> Joints | None:
    return Joints(lanes) if lanes.layout.strategy.chunks > 1 else None


def log_likelihood(lanes: Lanes) -> Array:
    if joints := _joints(lanes):
        return joints.log_likelihood()
    entry = lanes.certain(0)
    return log_total(lanes, entry, *run_forward(lanes, entry))


def log_filtered(lanes: Lanes) -> Logs:
    joints = _joints(lanes)
    entry = joints.entries() if joints else lanes.certain(0)
    logs = log_filters(lanes, entry)
    if joints:  # they may have skipped an impossible step, which the later chunks must know of
        is_lost = lanes.layout.by_chunk(jnp.isnan(logs[-1]).any(0))
        logs = jnp.where(lanes.layout.from_chunks(is_lost.cumsum(0) > is_lost), jnp.nan, logs)
    return Logs(lanes.layout.gather_steps(logs))


def _both_ways(
    lanes: Lanes, *wanted: Any, with_filters: bool = False
) -> tuple[Array, Array | None, Derivatives, Array | None]:
    """The log-likelihoods, any filters, and the results of `run_backward` with `wanted`."""
    joints = _joints(lanes)
    entry = joints.entries() if joints else lanes.certain(0)
    future = joints.futures() if joints else lanes.flat()
    with_gains = lanes.steps.codes is None  # a table is cheaper to read again

    def passes() -> Any:
        stored = store_forward(lanes, entry, with_scale=True, with_gains=with_gains)
        backward = run_backward(lanes, stored, future, *wanted)
        return stored.last, stored.log_scale, stored.filters if with_filters else None, backward

    last, log_scale, filters, (sums, kept) = in_vectors(passes, lanes.layout.lanes)
    return log_total(lanes, entry, last, log_scale), filters, sums, kept


def smoothed(lanes: Lanes) -> Array:
    total, _, _, kept = _both_ways(lanes, "smoothed")
    assert kept is not None
    return jnp.where(total[:, None, None] > -jnp.inf, lanes.layout.gather_steps(kept), jnp.nan)


def pairs(lanes: Lanes) -> Array:
    """[member, step, state before, state]. A sequence's first step has no meaningful row."""
    total, filters, _, smoothed = _both_ways(lanes, "smoothed", with_filters=True)
    return _pairs(lanes, total, filters, smoothed)


def _pairs(lanes: Lanes, total: Array, filters: Array | None, smoothed: Array | None) -> Array:
    assert filters is not None and smoothed is not None
    arithmetic = lanes.arithmetic
    moves = arithmetic.times(filters[:, :, None], lanes.transition)  # [step, from, to, lane]
    weights = arithmetic.weights(list(moves.swapaxes(0, 1)))
    arriving = SCALED.total(weights)
    share = smoothed / jnp.where(arriving > 0, arriving, 1)
    joint = lanes.layout.gather_steps(jnp.stack(list(weights), 1) * once(share)[:, None])
    return jnp.where(total[:, None, None, None] > -jnp.inf, joint, jnp.nan)


def gradient(lanes: Lanes, of_moves: InLanes | None, of_evidence: InLanes | None) -> Gradient:
    """If the matrix varies by step, `pairs` stand in the place of its derivative.

    The sums of `of_moves` at each step's derivatives take the place of those pairs, and the sums
    of `of_evidence` at the smoothed probabilities take the place of those probabilities.
    """
    layout = lanes.layout
    codes = lanes.steps.codes
    alphabet = 0 if codes is None else len(lanes.evidence)
    per_step = "smoothed" if codes is None else "derivative" if alphabet > MOST_SELECTS else None
    by_step = lanes.varies and of_moves is None
    total, filters, sums, kept = _both_ways(
        lanes, per_step, of_moves, of_evidence, with_filters=by_step
    )
    if of_evidence is not None:
        evidence = jax.tree.map(layout.sum_chunks, sums.evidence)
    elif codes is None:
        assert kept is not None
        evidence = layout.gather_steps(kept)
    else:
        assert lanes.log_scale is not None
        table = _sum_by_code(codes, kept, alphabet) if sums.evidence is None else sums.evidence
        evidence = layout.sum_chunks(table * jnp.exp(-lanes.log_scale)[:, None])
    moves = jax.tree.map(layout.sum_chunks, sums.transition)
    if by_step:
        is_kept = codes is None and of_evidence is None
        moves = _pairs(lanes, total, filters, kept) if is_kept else pairs(lanes)
    return Gradient(total, layout.sum_chunks(sums.initial), moves, evidence)


def _sum_by_code(codes: Array, weights: Array | None, alphabet: int) -> Array:
    def one_lane(codes: Array, weights: Array) -> Array:
        total: Array = sum_in_blocks(
            lambda codes, weights: sum_by_index(weights, codes, alphabet), codes, weights
        )
        return total

    assert weights is not None
    codes = broadcast(codes.T.astype(jnp.int32), weights.shape[-1])
    return jax.vmap(one_lane, (0, 2), 2)(codes, weights)


def path_in_lanes(lanes: Lanes, keys: Array | None) -> tuple[Array, Array]:
    """`trace_path`'s words, drawn or (without keys) the best; and which members are possible."""
    layout = lanes.layout
    stream = None
    uniforms = None
    if keys is not None:
        keys = jnp.repeat(broadcast(keys, layout.strategy.width), layout.strategy.chunks)
        chunk = jnp.arange(layout.lanes) % layout.strategy.chunks
        first, second = threefry(keys, chunk, jnp.arange(3)[:, None])
        stream = jnp.vstack([first[:2], second[:2]])
        uniforms = to_uniform(first[2])
    if joints := _joints(lanes):
        before, end = joints.states(uniforms)
        path, by_lane = trace_path(lanes, lanes.certain(before), end, stream)
        possible = joints.is_possible()
        return path, possible & by_lane.reshape(len(possible), -1).all(1)
    return trace_path(lanes, lanes.certain(0), None, stream)


def packed_path(lanes: Lanes, keys: Array | None = None) -> tuple[Array, Array]:
    """[member, word], which is far less to move than the steps; and which members are possible."""
    words, possible = path_in_lanes(lanes, keys)
    packing = Packing(lanes.states)
    by_member = packing.path(words).at.T.reshape(len(possible), -1)
    return by_member[:, : -(-lanes.layout.steps // packing.fields)], possible
