"""The one sampling loop. It runs a stretch of sweeps on a flat batch of chains.

A sweep's random numbers depend only on its chain's key and its own number. So a run gives the same
draws whether it is made in one call or in many, and whatever its neighbours are.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.batching import batch_size, broadcast, each, in_tiles, select
from jaxhmm._jax.generators import from_words, subkeys
from jaxhmm.inference.mcmc.pooled_paths import Arrangement, Paths
from jaxhmm.inference.mcmc.sampler import Sampler
from jaxhmm.inference.mcmc.update import State
from jaxhmm.model.observations import Data, values_of
from jaxhmm.posterior.draws import Drawn

_GPU_BLOCK = 50  # sweeps


class Span(NamedTuple):
    """The sweeps from `first` up to `stop`. Every `thin`-th one after `warmup` of them is kept.

    These are values, and so cost no compiling.
    """

    first: Any
    stop: Any
    warmup: Any
    thin: Any


class Run(NamedTuple):
    """Each array has the chain as its first axis.

    Attributes:
        state: After the last sweep.
        kept: [chain, draw], with as many as there is room for.
        moves: The sweeps after the warm-up in which the transitions moved.
        sweep: The number of the next sweep. It is below `stop` if the data were impossible.
    """

    state: State
    kept: Drawn
    moves: Array
    sweep: Array


def run_sweeps(
    keys: Array,
    states: State,
    samplers: Sampler,
    y: Data,
    span: Span,
    *,
    arrangement: Arrangement,
    room: int,
) -> Run:
    """Run every chain of a flat batch over the same span.

    Args:
        keys: [chain, 2] words of Threefry keys.
        states: Where each chain is before the span.
        samplers: From `pose`, for each chain's data set.
        y: Those data sets.
        span: Which sweeps to run, and which to keep.
        arrangement: How the chains are put into lanes.
        room: The most draws that can be kept.
    """
    size, steps = batch_size(keys, states, samplers, y), values_of(y).shape[1]
    strategy = arrangement.strategy(size, steps, states.model.chain.tied.total)
    span = Span._make(jnp.asarray(x, jnp.int32) for x in span)

    def on_tile(keys: Array, states: State, samplers: Sampler, y: Data) -> Run:
        keys, states = broadcast((keys, states), strategy.width)
        keys = from_words(keys)
        paths = arrangement.paths(strategy, states.model, y)
        summary = jax.vmap(State.drawn)
        sweep = functools.partial(_sweep, keys, samplers, paths, summary, span)

        shapes = jax.eval_shape(summary, states)
        kept = jax.tree.map(lambda x: jnp.zeros((len(x), room, *x.shape[1:]), x.dtype), shapes)
        zeros = jnp.zeros(strategy.width, jnp.int32)
        run = Run(states, kept, zeros, jnp.where(samplers.is_valid, zeros + span.first, -1))
        if not strategy.for_cpu:
            return _in_blocks(sweep, span, run)
        done: Run = lax.fori_loop(span.first, span.stop, functools.partial(sweep, None), run)
        return done

    return in_tiles(on_tile, strategy.width, keys, states, samplers, y)


def _sweep(
    keys: Array,
    samplers: Sampler,
    paths: Paths,
    summary: Any,
    span: Span,
    log_space: bool | None,
    number: Array,
    run: Run,
) -> Run:
    """The sweep of that number, for the chains that have come to it and find a path."""
    own_keys = subkeys(keys, 1 + len(samplers.updates), number)
    path, found = paths.draw(own_keys[0], run.state.model, log_space)
    state, moved = each(Sampler.step, samplers, own_keys[1:].T, run.state, path)
    counts = found & (run.sweep == number) & (number < span.stop)
    state = select(counts, state, run.state)

    # Every sweep is written, and the next one overwrites it unless it is a draw.
    slot = jnp.maximum(jnp.minimum(number, span.stop - 1) - span.warmup, 0) // span.thin

    def written(rows: Array, new: Array) -> Array:
        if log_space:  # the other chains have written their own
            new = select(counts, new, rows[:, slot])
        return lax.dynamic_update_index_in_dim(rows, new, slot, 1, allow_negative_indices=False)

    kept = jax.tree.map(written, run.kept, summary(state))
    return Run(
        state, kept, run.moves + (counts & moved & (number >= span.warmup)), run.sweep + counts
    )


def _in_blocks(sweep: Any, span: Span, run: Run) -> Run:
    """For a GPU, where a branch makes the device wait: there is one a block, and not one a sweep.

    A block runs with scaled probabilities. A chain that needs log space stops there, and a second
    pass takes it on from that sweep. Starting it afresh would discard just the draws that came
    near zero, and so bias it.
    """

    def block(index: Array, run: Run) -> Run:
        first = span.first + index * _GPU_BLOCK

        def passed(log_space: bool, run: Run) -> Run:
            def step(offset: Array, run: Run) -> Run:
                after: Run = sweep(log_space, first + jnp.int32(offset), run)
                return after

            after: Run = lax.fori_loop(0, _GPU_BLOCK, step, run)
            return after

        run = passed(False, run)
        stopped = (run.sweep >= first) & (run.sweep < jnp.minimum(first + _GPU_BLOCK, span.stop))
        after: Run = lax.cond(stopped.any(), functools.partial(passed, True), lambda x: x, run)
        return after

    blocks = -((span.first - span.stop) // _GPU_BLOCK)
    after: Run = lax.fori_loop(jnp.int32(0), blocks, block, run)
    return after
