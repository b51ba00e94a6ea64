"""Drawing states and observations from a model."""

from collections.abc import Sequence
from typing import Any, overload

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.compiling import compiled, on_cpu
from jaxhmm._jax.generators import cumulative, pick, subkeys, typed_key, uniforms
from jaxhmm.data.sequences import Sequences, as_numbers, as_times
from jaxhmm.errors import InputError
from jaxhmm.model.autoregressive import AutoregressiveHMM
from jaxhmm.model.continuous import ContinuousHMM, check_steps_or_times
from jaxhmm.model.hmm import HMM, check_model
from jaxhmm.model.observations import check_covariates, restarts
from jaxhmm.model.parameters import whole_number
from jaxhmm.model.precision import precisely
from jaxhmm.model.predictors.by_step import chain_by_step, draw_by_step
from jaxhmm.recursions.on_demand import MovesOnDemand, scan_with_moves

_MOST_ALL_AT_ONCE = 16  # states, for a GPU


@overload
def simulate(key: Array, model: HMM, length: int) -> tuple[Array, Array]: ...
@overload
def simulate(
    key: Array, model: HMM, length: int | Sequence[int], covariates: Any
) -> tuple[Array, Sequences]: ...
@overload
def simulate(key: Array, model: HMM, length: Sequence[int]) -> tuple[Array, Sequences]: ...
@overload
def simulate(
    key: Array, model: HMM, *, covariates: Any = None, times: Any
) -> tuple[Array, Sequences]: ...
def simulate(
    key: Array,
    model: HMM,
    length: int | Sequence[int] | None = None,
    covariates: Any = None,
    *,
    times: Any = None,
) -> tuple[Array, Array | Sequences]:
    """Draw states and observations for one sequence, or for several.

    Args:
        key: From `jax.random.key`.
        model: The model to draw from.
        length: The number of steps, or a list with one for each sequence.
        covariates: For a model with effects: [time, covariate], with the sequences end to end.
        times: For a `ContinuousHMM`, in place of `length`: the [time] rising times of the
            observations, or a list with such an array for each sequence.

    Returns:
        [time] states and [time, ...] observations. With a list of lengths, with `covariates` or
        with `times`, the states are end to end and the observations are `Sequences`.
    """
    check_model(model)
    if any(term.order for term in model.terms):
        raise InputError("a model with ar() in a formula is simulated by its fit: use Fit.simulate")
    check_steps_or_times(model, "length", length, times)
    if times is not None:
        times = list(times) if _is_nested(times) else [times]
        lengths = [len(as_times(f"the time of sequence {i}", x)) for i, x in enumerate(times)]
    elif _is_one_number(length) and covariates is None:
        check_covariates(model, None)
        return _simulated(key, model, None, whole_number("length", length, 1), None)
    else:
        given = np.atleast_1d(np.asarray(length)).tolist()
        lengths = [whole_number(f"length[{i}]", n, 1) for i, n in enumerate(given)]
    if covariates is not None:
        covariates = np.split(as_numbers("covariates", covariates), np.cumsum(lengths)[:-1])
    blank = Sequences([np.empty((n, 0)) for n in lengths], covariates=covariates, times=times)
    check_covariates(model, blank.covariates, blank.intervals)
    states, y = _simulated(
        key, model, blank.lengths, sum(lengths), blank.covariates, blank.intervals
    )
    return states, eqx.tree_at(lambda sequences: sequences.values, blank, y)


def _is_one_number(length: Any) -> bool:
    return not isinstance(length, Sequence) and np.ndim(length) == 0


def _is_nested(times: Any) -> bool:
    """Whether there are times for each of several sequences, and not for one."""
    if isinstance(times, list | tuple) and times:
        return isinstance(times[0], list | tuple) or np.ndim(times[0]) > 0
    return np.ndim(times) > 1


def _simulated(
    key: Array, model: HMM, lengths: Any, steps: int, covariates: Any, intervals: Any = None
) -> tuple[Array, Array]:
    def draw(model: HMM, _: None, key: Array, covariates: Any, intervals: Any) -> Any:
        if isinstance(model, ContinuousHMM):
            covariates = model.with_clock(covariates, intervals, restarts(lengths, steps))
        return simulate_steps(key, model, lengths, steps, covariates=covariates)

    states, y = precisely(draw, model, None, typed_key(key), covariates, intervals)
    return states, y


def walk(key: Array, first: Array, moves: Any, restart: Array) -> Array:
    """A path that draws from `first` wherever `restart` is true. `moves` may go by step."""

    def ends_of(moves: Array) -> Array:
        firsts = jnp.broadcast_to(first, (*moves.shape[:-2], 1, len(first)))
        return cumulative(jnp.concatenate([moves, firsts], -2))

    ends: Any = moves.then(ends_of) if isinstance(moves, MovesOnDemand) else ends_of(moves)
    varies = isinstance(moves, MovesOnDemand) or moves.ndim == 3

    if not (on_cpu() or isinstance(moves, MovesOnDemand)) and len(first) <= _MOST_ALL_AT_ONCE:
        return _walk_all_at_once(ends, uniforms(key, len(restart)), restart)

    def step(state: Array, inputs: Any) -> tuple[Array, Array]:
        (uniform, restart), own_ends = inputs
        rows = own_ends if varies else ends
        state = pick(rows[jnp.where(restart, len(first), state)], uniform)
        return state, state

    inputs = (uniforms(key, len(restart)), restart)
    return jnp.asarray(scan_with_moves(step, jnp.int32(0), inputs, ends if varies else None)[1])


def _walk_all_at_once(ends: Array, uniform: Array, restart: Array) -> Array:
    """The same path in log(time) passes. A step maps each state to the one that would follow."""
    drawn = pick(ends, uniform[:, None])  # [time, from]. Its last column begins a sequence
    maps = jnp.where(restart[:, None], drawn[:, -1:], drawn[:, :-1])
    composed = lax.associative_scan(lambda x, later: jnp.take_along_axis(later, x, 1), maps)
    return jnp.asarray(composed[:, 0])


@compiled("steps")
def simulate_steps(
    key: Array,
    model: HMM,
    lengths: Array | None,
    steps: int,
    like: Array | None = None,
    covariates: Array | None = None,
) -> tuple[Array, Array]:
    """States and observations end to end, unchecked. `like` is passed to `sample_like`."""
    state_key, emission_key = subkeys(key, 2)
    chain = lax.stop_gradient(model.chain)
    begins = jnp.arange(steps) == 0 if lengths is None else restarts(lengths, steps)
    restart = begins
    first, moves = chain.over_copies()
    if covariates is not None:
        first, moves, restarts_alike = chain_by_step(lax.stop_gradient(model), covariates, restart)
        restart = jnp.arange(steps) == 0 if restarts_alike is None else restart
    states = chain.tied.states_of(walk(state_key, first, moves, restart))
    if isinstance(model, AutoregressiveHMM):
        y = model.sample(emission_key, states, begins, like)
    elif covariates is not None and model.terms_on("emission"):
        y = draw_by_step(subkeys(emission_key, steps), model, covariates, states, like)
    elif like is None:
        y = model.emission.sample(emission_key, states)
    else:
        y = model.emission.sample_like(emission_key, states, like)
    invalid = jnp.nan if jnp.issubdtype(y.dtype, jnp.floating) else -1
    valid = chain.is_defined() & (covariates is None or jnp.isfinite(covariates).all())
    return jnp.where(valid, states, -1), jnp.where(valid, y, invalid)
