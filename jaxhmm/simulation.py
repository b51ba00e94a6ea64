"""Drawing states and observations from a model."""

import functools
from collections.abc import Sequence
from typing import overload

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm.generators import cumulative, pick, subkeys, typed_key, uniforms
from jaxhmm.model import HMM, check_model
from jaxhmm.observations import restarts
from jaxhmm.parameters import whole_number
from jaxhmm.sequences import Sequences


@overload
def simulate(key: Array, model: HMM, length: int) -> tuple[Array, Array]: ...
@overload
def simulate(key: Array, model: HMM, length: Sequence[int]) -> tuple[Array, Sequences]: ...
def simulate(
    key: Array, model: HMM, length: int | Sequence[int]
) -> tuple[Array, Array | Sequences]:
    """States and observations for one sequence, or for a list of lengths.

    A list gives the states end to end, and the observations as `Sequences`.
    """
    check_model(model)
    if not isinstance(length, Sequence) and np.ndim(length) == 0:
        states, y = simulate_steps(typed_key(key), model, None, whole_number("length", length, 1))
        return states, y
    lengths = [
        whole_number(f"length[{i}]", n, 1) for i, n in enumerate(np.asarray(length).tolist())
    ]
    blank = Sequences([np.empty((n, 0)) for n in lengths])
    states, y = simulate_steps(typed_key(key), model, blank.lengths, sum(lengths))
    return states, eqx.tree_at(lambda sequences: sequences.values, blank, y)


def walk(key: Array, first: Array, moves: Array, restart: Array) -> Array:
    """A path of a Markov chain that draws from `first` wherever `restart` is true."""
    ends = cumulative(jnp.vstack([moves, first]))

    def step(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        uniform, restart = inputs
        state = pick(ends[jnp.where(restart, len(moves), state)], uniform)
        return state, state

    return lax.scan(step, jnp.int32(0), (uniforms(key, len(restart)), restart))[1]


@functools.partial(jax.jit, static_argnums=3)
def simulate_steps(
    key: Array, model: HMM, lengths: Array | None, steps: int, like: Array | None = None
) -> tuple[Array, Array]:
    """Unchecked, and end to end. `like` is data that the result stands in for."""
    state_key, emission_key = subkeys(key, 2)
    chain = lax.stop_gradient(model.chain)
    restart = jnp.arange(steps) == 0 if lengths is None else restarts(lengths, steps)
    states = chain.tied.states_of(walk(state_key, *chain.over_copies(), restart))
    if like is None:
        y = model.emission.sample(emission_key, states)
    else:
        y = model.emission.sample_like(emission_key, states, like)
    invalid = jnp.nan if jnp.issubdtype(y.dtype, jnp.floating) else -1
    return jnp.where(chain.is_defined(), states, -1), jnp.where(chain.is_defined(), y, invalid)
