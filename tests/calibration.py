"""Geweke's joint-distribution test.

Parameters from the prior, with data from those parameters, are a draw from the posterior of those
data. A right sampler keeps them one, so no function of parameters and data changes its mean.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import jaxhmm as jh
from tests.support import keys

LIMIT = 4.5  # on the largest of a few hundred z-scores


def largest_drift(models, prior, length, sweeps=4, hide=lambda states, y: y, covariates=None):
    """The largest z-score of a change in mean, over `sweeps` sweeps from a batch of `models`."""

    def measures(model, y):
        values = jnp.tanh(ravel_pytree(model)[0] / 2)
        observed = jnp.tanh(jnp.nan_to_num(getattr(y, "values", y)) / 2).reshape(-1)
        data = jnp.stack([1, observed[0], observed.mean(), jnp.abs(jnp.diff(observed)).mean()])
        return jnp.append(jnp.outer(values, data), values**2)

    def change(key, model):
        data_key, chain_key = jax.random.split(key)
        y = hide(*jh.simulate(data_key, model, length, covariates))
        draws = jh.gibbs(chain_key, model, y, draws=1, warmup=sweeps - 1, prior=prior).draws
        return measures(jax.tree.map(lambda x: x[0], draws), y) - measures(model, y)

    return largest_z(jax.jit(jax.vmap(change))(keys(len(models.transition), 1), models))


def largest_z(changes):
    """From [replicate, measure] changes."""
    changes = np.asarray(changes, float)
    assert np.isfinite(changes).all()
    moved = changes[:, changes.std(0) > 1e-6]
    assert moved.shape[1] > changes.shape[1] / 2
    return np.abs(moved.mean(0) / moved.std(0)).max() * np.sqrt(len(moved))


def dirichlet_rows(rng, concentration, count):
    weights = rng.gamma(concentration, size=(count, *np.shape(concentration)))
    return weights / weights.sum(-1, keepdims=True)
