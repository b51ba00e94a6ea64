"""The same jobs, built from dynamax's recursions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from dynamax.hidden_markov_model import hmm_posterior_sample
from jax import Array, lax

import jaxhmm as jh


def log_likelihoods(model: jh.HMM, y: Array) -> Array:
    return jnp.log(model.emission.probs).T[y]


def gibbs(
    key: Array,
    model: jh.HMM,
    y: Array,
    sweeps: int,
    sample: Callable[..., Any] = hmm_posterior_sample,
) -> jh.HMM:
    """Its path sampler, scatter counts and one Dirichlet call. The initial distribution is fixed."""
    states, symbols = model.emission.probs.shape

    def sweep(model: jh.HMM, key: Array) -> tuple[jh.HMM, jh.HMM]:
        path_key, row_key = jax.random.split(key)
        _, path = sample(path_key, model.initial, model.transition, log_likelihoods(model, y))
        # One call for both matrices. Their rows are padded to one width, and then scaled back.
        counts = jnp.ones((2, states, max(states, symbols)))
        counts = counts.at[0, path[:-1], path[1:]].add(1).at[1, path, y].add(1)
        rows = jax.random.dirichlet(row_key, counts)
        transition, probs = (
            x / x.sum(1, keepdims=True) for x in (rows[0, :, :states], rows[1, :, :symbols])
        )
        model = model.replace(transition=transition, emission=jh.Categorical(probs))
        return model, model

    return lax.scan(sweep, model, jax.random.split(key, sweeps))[1]
