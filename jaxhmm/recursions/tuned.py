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

from jaxhmm._jax.batching import batch_size, broadcast, folding, in_tiles
from jaxhmm._jax.indexing import rows_from
from jaxhmm._jax.numerics import accurate_sum
from jaxhmm.recursions import blockwise, kernels, reference
from jaxhmm.recursions.arithmetic import can_scale
from jaxhmm.recursions.layout import Layout
from jaxhmm.recursions.packing import Packing
from jaxhmm.recursions.step_sums import sum_of_steps
from jaxhmm.recursions.stepwise import Stepwise
from jaxhmm.recursions.strategy import Strategy, choose, for_sums
from jaxhmm.recursions.trellis import Gradient, Trellis
from jaxhmm.recursions.underflow import Job


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _on_batch(
    kernel: Callable[..., Any],
    best_path: bool,
    strategy: Strategy | None,
    batch: Trellis,
    *extra: Any,
) -> Any:
    states = batch.transition.shape[-1]
    strategy = strategy or choose(batch_size(batch, extra), batch.steps, states)
    layout = Layout(strategy, batch.steps)

    def on_tile(tile: Trellis, *extra: Any) -> Any:
        alphabet = 0 if tile.codes is None else tile.evidence.shape[1]
        steps = layout.prepare(tile.codes, alphabet, tile.restart, tile.length)
        if (densities := tile.densities) is not None:
            evidence: Any = densities.in_lanes(layout)
        else:
            evidence = (layout.spread_steps if tile.codes is None else layout.spread)(tile.evidence)
        parameters = (layout.spread(tile.initial), layout.spread_moves(tile.transition), evidence)
        own = [x.in_lanes(layout) if isinstance(x, Stepwise) else x for x in extra]
        job = Job(lambda lanes: kernel(lanes, *own), layout, steps, parameters, best_path)
        return job.run(can_scale(tile.initial, tile.transition))

    return in_tiles(on_tile, strategy.width, batch, *extra)


def _run(
    kernel: Callable[..., Any],
    strategy: Strategy | None,
    *arguments: Any,
    best_path: bool = False,
) -> Any:
    return folding(functools.partial(_on_batch, kernel, best_path, strategy), *arguments)


def _differentiated_as(fast: Callable[..., Any], plain: Callable[..., Any]) -> Any:
    """The kernel's value, with the derivatives of the same function written as a plain scan."""

    @functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
    def function(strategy: Strategy | None, *arguments: Any) -> Any:
        return fast(strategy, *arguments)

    @function.defjvp
    def derivative(strategy: Strategy | None, primals: Any, tangents: Any) -> tuple[Any, Any]:
        return function(strategy, *primals), jax.jvp(plain, primals, tangents)[1]

    return function


def _plain_gradient(trellis: Trellis, summed: Stepwise | None) -> Gradient:
    trellis = trellis.with_dense_evidence()

    def total(*arrays: Array) -> Array:
        return reference.log_likelihood(Trellis._make(arrays + trellis[3:]))

    value, (initial, transition, evidence) = jax.value_and_grad(total, (0, 1, 2))(*trellis[:3])
    if summed is not None:
        evidence = _plain_sums(summed, evidence)
    return Gradient(value, initial, transition, evidence)


def _fast_gradient(
    strategy: Strategy | None, trellis: Trellis, summed: Stepwise | None
) -> Gradient:
    slope: Gradient = _run(kernels.gradient, strategy, trellis, summed)
    if trellis.varies:
        moves = slope.transition
        is_move = ~trellis.begins[:, None, None] & (trellis.transition > 0)
        slope = slope._replace(transition=jnp.where(is_move, moves / trellis.transition, 0))
    # The derivative at an exact zero can overflow, and inf times a zero tangent would be NaN.
    return jax.tree.map(lambda x: jnp.minimum(x, jnp.finfo(x.dtype).max), slope)


_gradient = _differentiated_as(_fast_gradient, _plain_gradient)
_log_filtered = _differentiated_as(
    functools.partial(_run, kernels.log_filtered), reference.log_filtered
)
_smoothed = _differentiated_as(functools.partial(_run, kernels.smoothed), reference.smoothed)
_pairs = _differentiated_as(functools.partial(_run, kernels.pairs), reference.pairs)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _log_likelihood(trellis: Trellis, strategy: Strategy | None) -> Array:
    value: Array = _run(kernels.log_likelihood, strategy, trellis)
    return value


@functools.partial(_log_likelihood.defjvp, symbolic_zeros=True)
def _from_the_smoother(strategy: Strategy | None, primals: Any, tangents: Any) -> Any:
    (trellis,), (change,) = primals, tangents
    changes = list(change[:3])
    summed = None
    if (densities := trellis.densities) is not None:
        if all(isinstance(x, SymbolicZero) for x in change.evidence.data):
            changes[2] = change.evidence.constants
            summed = densities.pullback([_can_change(x) for x in changes[2]])
        else:  # the derivative with respect to the data is no sum over the steps
            dense = jax.jvp(Trellis.with_dense_evidence, primals, (_filled(change),))
            trellis, changes[2] = dense[0], dense[1].evidence
    value, *derivatives = _gradient(strategy, trellis, summed)

    def along(derivative: Array | None, tangent: Any) -> Any:
        is_constant = derivative is None or isinstance(tangent, SymbolicZero)
        return 0 if is_constant else accurate_sum(derivative * tangent).sum()

    terms = jax.tree.map(along, derivatives, changes, is_leaf=lambda x: x is None)
    return value, sum(jax.tree.leaves(terms), jnp.zeros_like(value))


def _can_change(tangent: Any) -> bool:
    return not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0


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
    result: Gradient = _gradient(strategy, trellis.whole(), summed)
    return result


@jax.jit
def _sums_on_batch(summed: Stepwise, weights: Array) -> Any:
    _, steps, states = weights.shape
    layout = Layout(for_sums(batch_size(summed, weights), steps, states), steps)
    padding = layout.prepare(None, 0, None)

    def on_tile(summed: Stepwise, weights: Array) -> Any:
        in_lanes = layout.spread_steps(broadcast(weights, layout.strategy.width))
        function = summed.in_lanes(layout)

        def terms(first: Array, count: int) -> Any:
            is_real = padding.is_real(first + jnp.arange(count)[:, None, None])
            own = jnp.where(is_real, rows_from(in_lanes, first, count), 0)
            return function.from_step(first, own)

        return jax.tree.map(layout.sum_chunks, sum_of_steps(terms, layout, padding.length))

    return in_tiles(on_tile, layout.strategy.width, summed, weights)


def _plain_sums(summed: Stepwise, weights: Array) -> Any:
    return jax.tree.map(accurate_sum, summed.by_step(weights))


_sums = _differentiated_as(lambda _, *x: folding(_sums_on_batch, *x), _plain_sums)


def sums(summed: Stepwise, weights: Array) -> Any:
    """Its sums over the steps, at [time, state] weights."""
    return _sums(None, summed, weights)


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
    return jnp.where(possible, Packing(len(trellis.initial)).unpack(words)[: trellis.steps], -1)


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
    return _unpacked(trellis, words, possible & (trellis.transition >= 0).all())
