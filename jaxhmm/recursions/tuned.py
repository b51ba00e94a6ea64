"""The tuned recursions on one trellis. Under `vmap` they run the whole batch in lanes.

Impossible data give a log-likelihood of -inf, NaN probabilities, and a path of -1.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxhmm._jax.batching import batch_size, folding, in_tiles
from jaxhmm._jax.derivatives import can_change, differentiated_as
from jaxhmm._jax.numerics import accurate_sum
from jaxhmm.recursions import blockwise, kernels, reference
from jaxhmm.recursions.arithmetic import can_scale
from jaxhmm.recursions.layout import Layout
from jaxhmm.recursions.packing import Packing
from jaxhmm.recursions.stepwise import Stepwise
from jaxhmm.recursions.stepwise_moves import by_log_weight
from jaxhmm.recursions.strategy import Strategy, choose
from jaxhmm.recursions.trellis import Gradient, Trellis
from jaxhmm.recursions.underflow import Job
from jaxhmm.recursions.weighted_sums import plain_sums


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _on_batch(
    kernel: Callable[..., Any],
    best_path: bool,
    strategy: Strategy | None,
    batch: Trellis,
    *extra: Any,
) -> Any:
    states = batch.initial.shape[-1]
    strategy = strategy or choose(batch_size(batch, extra), batch.steps, states)
    layout = Layout(strategy, batch.steps)

    def on_tile(tile: Trellis, *extra: Any) -> Any:
        alphabet = 0 if tile.codes is None else tile.evidence.shape[1]
        steps = layout.prepare(tile.codes, alphabet, tile.restart, tile.length)
        if (densities := tile.densities) is not None:
            evidence: Any = densities.in_lanes(layout)
        else:
            evidence = (layout.spread_steps if tile.codes is None else layout.spread)(tile.evidence)
        if (moves := tile.stepwise_moves) is not None:
            transition, least = moves.matrices_and_least(layout)
            scalable = can_scale(tile.initial, least)
        else:
            transition = layout.spread_moves(tile.transition)
            scalable = can_scale(tile.initial, tile.transition)
        parameters = (layout.spread(tile.initial), transition, evidence)
        own = [x.in_lanes(layout) if isinstance(x, Stepwise) else x for x in extra]
        job = Job(lambda lanes: kernel(lanes, *own), layout, steps, parameters, best_path)
        return job.run(scalable)

    return in_tiles(on_tile, strategy.width, batch, *extra)


def _run(
    kernel: Callable[..., Any],
    strategy: Strategy | None,
    *arguments: Any,
    best_path: bool = False,
) -> Any:
    return folding(functools.partial(_on_batch, kernel, best_path, strategy), *arguments)


def _dense(trellis: Trellis) -> Trellis:
    return trellis.with_dense_evidence().with_dense_moves()


def _plain_gradient(
    trellis: Trellis, of_moves: Stepwise | None, of_evidence: Stepwise | None
) -> Gradient:
    trellis = _dense(trellis)

    def total(*arrays: Array) -> Array:
        return reference.log_likelihood(Trellis._make(arrays + trellis[3:]))

    value, (initial, transition, evidence) = jax.value_and_grad(total, (0, 1, 2))(*trellis[:3])
    if of_moves is not None:
        matrices = trellis.transition[..., None]
        slopes = by_log_weight(transition[..., None] * matrices, matrices)
        transition = plain_sums(of_moves, slopes[..., 0])
    if of_evidence is not None:
        evidence = plain_sums(of_evidence, evidence)
    return Gradient(value, initial, transition, evidence)


def _fast_gradient(
    strategy: Strategy | None,
    trellis: Trellis,
    of_moves: Stepwise | None,
    of_evidence: Stepwise | None,
) -> Gradient:
    slope: Gradient = _run(kernels.gradient, strategy, trellis, of_moves, of_evidence)
    if trellis.varies and of_moves is None:
        moves = slope.transition
        is_move = ~trellis.begins[:, None, None] & (trellis.transition > 0)
        slope = slope._replace(transition=jnp.where(is_move, moves / trellis.transition, 0))
    return _finite(slope)


def _finite(slope: Gradient) -> Gradient:
    """The derivative at an exact zero can overflow, and inf times a zero tangent would be NaN."""
    return jax.tree.map(lambda x: jnp.minimum(x, jnp.finfo(x.dtype).max), slope)


_gradient = differentiated_as(_fast_gradient, _plain_gradient)
_log_filtered = differentiated_as(
    functools.partial(_run, kernels.log_filtered), reference.log_filtered
)
_smoothed = differentiated_as(functools.partial(_run, kernels.smoothed), reference.smoothed)
_pairs = differentiated_as(functools.partial(_run, kernels.pairs), reference.pairs)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _log_likelihood(trellis: Trellis, strategy: Strategy | None) -> Array:
    value: Array = _run(kernels.log_likelihood, strategy, trellis)
    return value


@functools.partial(_log_likelihood.defjvp, symbolic_zeros=True)
def _from_the_smoother(strategy: Strategy | None, primals: Any, tangents: Any) -> Any:
    (trellis,), (change,) = primals, tangents
    stepwise = [x for x in change[:3] if isinstance(x, Stepwise)]
    if any(can_change(x) for own in stepwise for x in own.data):
        # The derivative with respect to the data is no sum over the steps.
        trellis, change = jax.jvp(_dense, primals, (_filled(change),))
    changes = [x.constants if isinstance(x, Stepwise) else x for x in change[:3]]
    pullbacks = [
        own.pullback(list(map(can_change, constants))) if isinstance(own, Stepwise) else None
        for own, constants in zip(trellis[1:3], changes[1:], strict=True)
    ]
    value, *derivatives = _gradient(strategy, trellis, *pullbacks)

    def along(derivative: Array | None, tangent: Any) -> Any:
        is_constant = derivative is None or isinstance(tangent, SymbolicZero)
        return 0 if is_constant else accurate_sum(derivative * tangent).sum()

    terms = jax.tree.map(along, derivatives, changes, is_leaf=lambda x: x is None)
    return value, sum(jax.tree.leaves(terms), jnp.zeros_like(value))


def _filled(tangents: Any) -> Any:
    return jax.tree.map(
        lambda x: np.zeros(x.shape, x.dtype) if isinstance(x, SymbolicZero) else x, tangents
    )


@functools.cache
def on_a_block(strategy: Strategy | None) -> blockwise.Kernels:
    recursions: Any = (log_likelihood, log_filtered, smoothed, gradient, sample_path)
    return blockwise.Kernels._make(functools.partial(x, strategy=strategy) for x in recursions)


def log_likelihood(trellis: Trellis, strategy: Strategy | None = None) -> Array:
    if trellis.on_demand:
        return blockwise.log_likelihood(on_a_block(strategy), trellis)
    return _log_likelihood(trellis, strategy)


def gradient(
    trellis: Trellis, strategy: Strategy | None = None, summed: Stepwise | None = None
) -> Gradient:
    """Without codes, its `evidence` is the smoothed probabilities, or `summed`'s sums at those."""
    result: Gradient = _gradient(strategy, trellis.whole(), None, summed)
    return result


def gradient_and_moves(trellis: Trellis, strategy: Strategy | None) -> tuple[Gradient, Array]:
    """`gradient`, which cannot be differentiated here, and the expected moves.

    If the matrix varies, those are by step, and they take the place of its derivative too.
    """
    if not trellis.varies:
        slope = gradient(trellis, strategy)
        return slope, trellis.transition * slope.transition
    slope = _run(kernels.gradient, strategy, trellis, None, None)
    return _finite(slope), jnp.where(trellis.begins[:, None, None], 0, slope.transition)


def log_filtered(trellis: Trellis, strategy: Strategy | None = None) -> Array:
    if trellis.on_demand:
        return blockwise.log_filtered(on_a_block(strategy), trellis)
    return jnp.asarray(_log_filtered(strategy, trellis))


def smoothed(trellis: Trellis, strategy: Strategy | None = None) -> Array:
    if trellis.on_demand:
        return blockwise.forward_backward(on_a_block(strategy), trellis)[2]
    return jnp.asarray(_smoothed(strategy, trellis))


def pairs(trellis: Trellis, strategy: Strategy | None = None) -> Array:
    """[step, state before, state]. A sequence's first step has no meaningful row."""
    return jnp.asarray(_pairs(strategy, trellis.whole()))


def _unpacked(trellis: Trellis, words: Array, possible: Array) -> Array:
    return Packing(len(trellis.initial)).unpack(words, possible)[: trellis.steps]


def sample_path(key: Array, trellis: Trellis, strategy: Strategy | None = None) -> Array:
    trellis = lax.stop_gradient(trellis)
    if trellis.on_demand:
        return blockwise.sample_path(on_a_block(strategy), key, trellis)
    return _unpacked(trellis, *_run(kernels.packed_path, strategy, trellis, key))


def viterbi(trellis: Trellis, strategy: Strategy | None = None) -> Array:
    trellis = lax.stop_gradient(trellis)
    if trellis.on_demand:  # the kernel does not give the scores that a block would pass on
        return reference.viterbi(trellis).astype(jnp.int32)
    words, possible = _run(kernels.packed_path, strategy, trellis, best_path=True)
    # The kernel's maximum over moves drops a NaN, such as the log of a negative probability.
    return _unpacked(trellis, words, possible & (trellis.whole().transition >= 0).all())
