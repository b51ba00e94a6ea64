"""Simulating, fitting and scoring one batch of a scenario's replicates."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.batching import as_batch, member
from jaxhmm.emissions.categorical import Categorical
from jaxhmm.generators import threefry, uniforms
from jaxhmm.inference.gibbs import run_chains
from jaxhmm.model import HMM
from jaxhmm.posterior.diagnostics import rhat_and_ess
from jaxhmm.posterior.draws import Posterior
from jaxhmm.posterior.relabelling import align, best_orders, features, reordered
from jaxhmm.posterior.symmetry import Orders
from jaxhmm.simulation import simulate
from jaxhmm.study.plan import Plan
from jaxhmm.study.scenario import Scenario

INTERVAL = (0.025, 0.975)
STICKINESS = 0.8


class Scores(NamedTuple):
    """What is kept of each replicate. The first five have an entry for each parameter."""

    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    rhat: np.ndarray
    ess: np.ndarray
    switched: np.ndarray
    switched_midway: np.ndarray
    mislabelled: np.ndarray
    not_converged: np.ndarray
    failed: np.ndarray


def scored_values(models: HMM) -> np.ndarray:
    """[..., parameter]: the transition matrix and then the emissions, row by row."""
    leading = models.transition.shape[:-2]
    arrays = [models.transition, *jax.tree.leaves(models.emission)]
    return np.concatenate([np.reshape(x, (*leading, -1)) for x in arrays], -1)


def free_parameters(scenario: Scenario) -> np.ndarray:
    """False for structural zeros, and for an entry that has its row to itself."""
    start, prior = jax.device_get((scenario.start, scenario.prior))
    blocks = [start.transition * prior.transition, start.emission.probs * prior.emission]
    return np.concatenate([((x > 0) & ((x > 0).sum(1, keepdims=True) > 1)).ravel() for x in blocks])


@functools.partial(jax.jit, static_argnames=("capacity", "chains", "random"))
def set_up(
    key: Array,
    replicates: Array,
    truth: HMM,
    start: HMM,
    *,
    capacity: int,
    chains: int,
    random: tuple[str, ...],
) -> tuple[Array, HMM, Array]:
    """The key, start and data of each chain of each replicate, as a flat batch."""

    def keys_for(streams: Array) -> Array:
        words = jnp.stack(threefry(key, replicates[:, None], streams), -1)
        return jax.random.wrap_key_data(words.reshape(-1, 2), impl="threefry2x32")

    y = jax.vmap(lambda key: simulate(key, truth, capacity)[1])(keys_for(jnp.arange(1)))
    chain = jnp.arange(chains)
    starts = as_batch(start)
    if random:
        starts = jax.vmap(lambda key: _dispersed(key, start, random))(keys_for(2 * chain + 2))
    return keys_for(2 * chain + 1), starts, jnp.repeat(y, chains, 0)


def _dispersed(key: Array, start: HMM, parts: tuple[str, ...]) -> HMM:
    """A sticky chain with random emissions, which finds the main mode sooner than a prior draw."""
    if "transition" in parts and start.states > 1:
        stay = jnp.eye(start.states, dtype=bool)
        rows = jnp.where(stay, STICKINESS, (1 - STICKINESS) / (start.states - 1))
        start = start.replace(transition=rows.astype(start.transition.dtype))
    if "emission" in parts:
        assert isinstance(start.emission, Categorical)
        even = start.emission.probs
        weights = -jnp.log(uniforms(key, even.size)).reshape(even.shape).astype(even.dtype)
        start = start.replace(emission=Categorical(weights / weights.sum(1, keepdims=True)))
    return start


def sample_batch(scenario: Scenario, plan: Plan, seed: int, first: int) -> Posterior:
    """`plan.replicates` replicates from `first` on, with the leading axes [replicate, chain]."""
    chains = scenario.settings.chains
    keys, starts, y = set_up(
        scenario.key(seed),
        np.arange(first, first + plan.replicates, dtype=np.uint32),
        scenario.truth,
        scenario.start,
        capacity=plan.capacity,
        chains=chains,
        random=scenario.random_start,
    )
    posterior = run_chains(
        keys,
        starts,
        y,
        as_batch(jax.device_get(scenario.prior)),
        np.int32(scenario.settings.length),
        schedule=scenario.schedule,
        strategy=plan.strategy,
    )
    on_host: Posterior = jax.tree.map(
        lambda x: np.asarray(x).reshape(plan.replicates, chains, *x.shape[1:]), posterior
    )
    return on_host


def run_batch(scenario: Scenario, plan: Plan, seed: int, replicates: range) -> Scores:
    posterior = sample_batch(scenario, plan, seed, replicates.start)
    allowed = Orders.allowed_by(member(member(posterior.symmetry, 0), 0))
    free, truth = free_parameters(scenario), features(jax.device_get(scenario.truth))[0]
    scores = [
        score(member(posterior.draws, i), truth, allowed, free, scenario)
        for i in range(len(replicates))
    ]
    return Scores(*map(np.stack, zip(*scores, strict=True)))


def score(
    draws: HMM, truth: np.ndarray, allowed: Orders, free: np.ndarray, scenario: Scenario
) -> Scores:
    """One replicate's [chain, draw] draws. `truth` holds the true model's `features`."""
    settings, identity = scenario.settings, np.arange(draws.states)
    if np.isnan(draws.transition[:, -1]).any():
        flags = np.array([False, False, False, False, True])
        return Scores._make([*np.full((5, len(free)), np.nan, np.float32), *flags])

    orders = align(draws, allowed)
    aligned = reordered(draws, orders)
    # The truth enters only here, to choose one order for the whole replicate.
    mean = features(jax.tree.map(lambda x: x.mean((0, 1)), aligned))
    closest = best_orders(mean, truth, Orders.unrestricted(draws.states))[0]
    applied = best_orders(mean, truth, allowed)[0]
    midway = (orders != identity).any()
    switched = midway or (closest != identity).any()

    values = scored_values(aligned if settings.relabel else draws)
    if settings.relabel:
        places = jax.tree.map(lambda x: np.arange(x[0, 0].size).reshape(x.shape[2:]), draws)
        moved = scored_values(reordered(places, applied))
        moved[draws.states**2 :] += draws.states**2
        values = values[..., moved]
    series = np.ascontiguousarray(np.moveaxis(values, -1, 0))
    rhat, ess = rhat_and_ess(series)
    ordered = np.sort(series.reshape(len(series), -1))
    converged = ((rhat <= settings.max_rhat) & (ess >= settings.min_ess))[free].all()
    mislabelled = (applied != closest).any() if settings.relabel else switched
    summaries = [
        ordered.mean(1, dtype=float),
        *(_quantile(ordered, q) for q in INTERVAL),
        rhat,
        ess,
    ]
    flags = np.array([switched, midway, mislabelled, not converged, False])
    return Scores._make([*np.array(summaries, np.float32), *flags])


def _quantile(ordered: np.ndarray, level: float) -> np.ndarray:
    """As `np.quantile`, on rows that are sorted already."""
    below, share = divmod(level * (ordered.shape[1] - 1), 1)
    low, high = ordered[:, int(below)], ordered[:, int(below) + 1]
    return np.asarray(low + share * (high - low))
