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
    elif isinstance(model.emission, jh.Gaussian):
        evidence = jax.scipy.stats.norm.logpdf(y[:, None], model.emission.mean, model.emission.sd)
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
    elif isinstance(model.emission, jh.Gaussian):
        mean, square = jnp.stack([values, values**2]) @ weights / weights.sum(0)
        family = jh.Gaussian(mean, jnp.sqrt(square - mean**2))
    else:
        family = jh.Categorical(
            _rows(jax.ops.segment_sum(weights, values, model.emission.symbols).T)
        )
    moves = posterior.trans_probs.reshape(-1, model.states, model.states).sum(0)
    return jh.HMM(_rows(moves), family, _rows(posterior.smoothed_probs[:, 0].sum(0)))


def _numbers(key: Array, family: jh.Emission, path: Array, y: Array) -> jh.Emission:
    """A draw of a Poisson or Gaussian family, under a flat prior."""
    steps = jnp.bincount(path, length=family.states)
    sums = jnp.zeros(family.states).at[path].add(y)
    if isinstance(family, jh.Poisson):
        return jh.Poisson(jax.random.gamma(key, 1 + sums) / (steps + 1 / y.max()))
    sd_key, mean_key = jax.random.split(key)
    mean = sums / (steps + 0.01)
    squares = jnp.ones(family.states).at[path].add(y**2) - mean * sums
    sd = jnp.sqrt(squares / 2 / jax.random.gamma(sd_key, 1 + steps / 2))
    noise = jax.random.normal(mean_key, sd.shape)
    return jh.Gaussian(mean + noise * sd / jnp.sqrt(steps + 0.01), sd)


def gibbs(key: Array, model: jh.HMM, y: Array, sweeps: int, module: ModuleType = serial) -> jh.HMM:
    """Its path sampler, scatter counts and one Dirichlet call. The start is fixed."""
    states = model.states
    symbols = getattr(model.emission, "symbols", 0)

    def sweep(model: jh.HMM, key: Array) -> tuple[jh.HMM, jh.HMM]:
        path_key, row_key, family_key = jax.random.split(key, 3)
        _, path = module.hmm_posterior_sample(path_key, *_inputs(model, y))
        # One call for both matrices: their rows are joined, and then scaled apart.
        counts = jnp.ones((states, states + symbols)).at[path[:-1], path[1:]].add(1)
        rows = jax.random.dirichlet(
            row_key, counts.at[path, states + y].add(1) if symbols else counts
        )
        if symbols:
            family: jh.Emission = jh.Categorical(_rows(rows[:, states:]))
        else:
            family = _numbers(family_key, model.emission, path, y)
        model = model.replace(transition=_rows(rows[:, :states]), emission=family)
        return model, model

    return lax.scan(sweep, model, jax.random.split(key, sweeps))[1]
