"""The benchmark's jobs, built from dynamax's serial or parallel recursions."""

from types import ModuleType

import jax
import jax.numpy as jnp
from dynamax.hidden_markov_model import inference as serial
from jax import Array, lax

import jaxhmm as jh


def _inputs(model: jh.HMM, y: Array) -> tuple[Array, Array, Array]:
    if isinstance(model.emission, jh.Poisson):
        evidence = jax.scipy.stats.poisson.logpmf(y[:, None], model.emission.rate)
    else:
        evidence = jnp.log(model.emission.probs).T[y]
    return model.initial, model.transition, evidence


def _rows(x: Array) -> Array:
    return x / x.sum(-1, keepdims=True)


def likelihood(model: jh.HMM, ys: Array, module: ModuleType = serial) -> Array:
    return jax.vmap(lambda y: module.hmm_filter(*_inputs(model, y)).marginal_loglik)(ys).sum()


def viterbi(model: jh.HMM, ys: Array) -> Array:
    return jax.vmap(lambda y: serial.hmm_posterior_mode(*_inputs(model, y)))(ys)


def em_step(model: jh.HMM, ys: Array, module: ModuleType = serial) -> jh.HMM:
    posterior = jax.vmap(lambda y: module.hmm_smoother(*_inputs(model, y)))(ys)
    weights, values = posterior.smoothed_probs.reshape(ys.size, -1), ys.ravel()
    if isinstance(model.emission, jh.Poisson):
        family: jh.Emission = jh.Poisson(values @ weights / weights.sum(0))
    else:
        family = jh.Categorical(
            _rows(jax.ops.segment_sum(weights, values, model.emission.symbols).T)
        )
    moves = posterior.trans_probs.reshape(-1, model.states, model.states).sum(0)
    return jh.HMM(_rows(moves), family, _rows(posterior.smoothed_probs[:, 0].sum(0)))


def gibbs(key: Array, model: jh.HMM, y: Array, sweeps: int, module: ModuleType = serial) -> jh.HMM:
    """Its path sampler, scatter counts and one Dirichlet call. The start is fixed."""
    states, is_poisson = model.states, isinstance(model.emission, jh.Poisson)
    symbols = 0 if is_poisson else model.emission.symbols

    def sweep(model: jh.HMM, key: Array) -> tuple[jh.HMM, jh.HMM]:
        path_key, row_key, rate_key = jax.random.split(key, 3)
        _, path = module.hmm_posterior_sample(path_key, *_inputs(model, y))
        # One call for both matrices: their rows are joined, and then scaled apart.
        counts = jnp.ones((states, states + symbols)).at[path[:-1], path[1:]].add(1)
        rows = jax.random.dirichlet(
            row_key, counts if is_poisson else counts.at[path, states + y].add(1)
        )
        if is_poisson:
            events, steps = jnp.ones(states).at[path].add(y), jnp.bincount(path, length=states)
            family: jh.Emission = jh.Poisson(
                jax.random.gamma(rate_key, events) / (steps + 1 / y.max())
            )
        else:
            family = jh.Categorical(_rows(rows[:, states:]))
        model = model.replace(transition=_rows(rows[:, :states]), emission=family)
        return model, model

    return lax.scan(sweep, model, jax.random.split(key, sweeps))[1]
