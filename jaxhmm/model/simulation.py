"""Drawing states and observations from a model."""

from collections.abc import Sequence
from typing import Any, overload

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.compiling import compiled
from jaxhmm._jax.generators import cumulative, pick, subkeys, typed_key, uniforms
from jaxhmm.data.sequences import Sequences, as_numbers
from jaxhmm.errors import InputError
from jaxhmm.model.hmm import HMM, check_model
from jaxhmm.model.observations import check_covariates, restarts
from jaxhmm.model.parameters import whole_number
from jaxhmm.model.precision import precisely
from jaxhmm.model.predictors.by_step import chain_by_step, draw_by_step


@overload
def simulate(key: Array, model: HMM, length: int) -> tuple[Array, Array]: ...
@overload
def simulate(
    key: Array, model: HMM, length: int | Sequence[int], covariates: Any
) -> tuple[Array, Sequences]: ...
@overload
def simulate(key: Array, model: HMM, length: Sequence[int]) -> tuple[Array, Sequences]: ...
def simulate(
    key: Array, model: HMM, length: int | Sequence[int], covariates: Any = None
) -> tuple[Array, Array | Sequences]:
    """Draw states and observations for one sequence, or for several.

    Args:
        key: From `jax.random.key`.
        model: The model to draw from.
        length: The number of steps, or a list with one for each sequence.
        covariates: For a model with effects: [time, covariate], with the sequences end to end.

    Returns:
        [time] states and [time, ...] observations. With a list of lengths, or with `covariates`,
        the states are end to end and the observations are `Sequences`.
    """
    check_model(model)
    if model.chain.tied.histories.size:
        raise InputError("an autoregressive model is simulated by its fit: use Fit.simulate")
    if not isinstance(length, Sequence) and np.ndim(length) == 0 and covariates is None:
        check_covariates(model, None)
        return _simulated(key, model, None, whole_number("length", length, 1), None)
    lengths = [
        whole_number(f"length[{i}]", n, 1) for i, n in enumerate(np.atleast_1d(length).tolist())
    ]
    if covariates is not None:
        covariates = np.split(as_numbers("covariates", covariates), np.cumsum(lengths)[:-1])
    blank = Sequences([np.empty((n, 0)) for n in lengths], covariates=covariates)
    check_covariates(model, blank.covariates)
    states, y = _simulated(key, model, blank.lengths, sum(lengths), blank.covariates)
    return states, eqx.tree_at(lambda sequences: sequences.values, blank, y)


def _simulated(
    key: Array, model: HMM, lengths: Any, steps: int, covariates: Any
) -> tuple[Array, Array]:
    def draw(model: HMM, _: None, key: Array, covariates: Any) -> tuple[Array, Array]:
        return simulate_steps(key, model, lengths, steps, covariates=covariates)

    states, y = precisely(draw, model, None, typed_key(key), covariates)
    return states, y


def walk(key: Array, first: Array, moves: Array, restart: Array) -> Array:
    """A path that draws from `first` wherever `restart` is true. `moves` may go by step."""
    firsts = jnp.broadcast_to(first, (*moves.shape[:-2], 1, len(first)))
    ends = cumulative(jnp.concatenate([moves, firsts], -2))
    varies = moves.ndim == 3

    def step(state: Array, inputs: Any) -> tuple[Array, Array]:
        uniform, restart, own_ends = inputs
        rows = own_ends if varies else ends
        state = pick(rows[jnp.where(restart, len(first), state)], uniform)
        return state, state

    inputs = (uniforms(key, len(restart)), restart, ends if varies else None)
    return lax.scan(step, jnp.int32(0), inputs)[1]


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
    restart = jnp.arange(steps) == 0 if lengths is None else restarts(lengths, steps)
    first, moves = chain.over_copies()
    if covariates is not None:
        first, moves, restarts_alike = chain_by_step(lax.stop_gradient(model), covariates, restart)
        restart = jnp.arange(steps) == 0 if restarts_alike is None else restart
    states = chain.tied.states_of(walk(state_key, first, moves, restart))
    if covariates is not None and model.terms_on("emission"):
        y = draw_by_step(subkeys(emission_key, steps), model, covariates, states, like)
    elif like is None:
        y = model.emission.sample(emission_key, states)
    else:
        y = model.emission.sample_like(emission_key, states, like)
    invalid = jnp.nan if jnp.issubdtype(y.dtype, jnp.floating) else -1
    return jnp.where(chain.is_defined(), states, -1), jnp.where(chain.is_defined(), y, invalid)
