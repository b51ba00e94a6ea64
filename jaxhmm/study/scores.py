"""From a replicate's draws to the few numbers that a study keeps."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.batching import member
from jaxhmm.model import HMM
from jaxhmm.posterior.diagnostics import rhat_and_ess
from jaxhmm.posterior.draws import Posterior
from jaxhmm.posterior.relabelling import (
    MOST_LISTED_ORDERS,
    align,
    best_orders,
    features,
    is_aligned,
    reorder_features,
    reordered,
)
from jaxhmm.posterior.symmetry import Orders
from jaxhmm.study.scenario import Scenario

INTERVAL = (0.025, 0.975)
_VALUES_AT_ONCE = 2**25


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


def free_parameters(scenario: Scenario) -> np.ndarray:
    """False for structural zeros, and for an entry that has its row to itself."""
    start, prior = jax.device_get((scenario.start, scenario.prior))
    blocks = [start.transition * prior.transition, start.emission.probs * prior.emission]
    return np.concatenate([((x > 0) & ((x > 0).sum(1, keepdims=True) > 1)).ravel() for x in blocks])


def _side_by_side(draws: HMM) -> Any:
    """[..., state, feature], as `features` has them, but on the draws' own device."""
    xp: Any = draws.transition.__array_namespace__()
    return xp.concatenate([draws.transition, *jax.tree.leaves(draws.emission)], -1)


def _summaries(x: Any) -> Any:
    """From [chain, draw, state, feature] to the first five `Scores`, each [state, feature]."""
    xp = x.__array_namespace__()
    series = xp.moveaxis(x.reshape(*x.shape[:2], -1), -1, 0).copy()
    ordered = xp.sort(series.reshape(len(series), -1))
    ends = []
    for level in INTERVAL:
        below, share = divmod(level * (ordered.shape[1] - 1), 1)
        low, high = ordered[:, int(below)], ordered[:, int(below) + 1]
        ends.append(low + share * (high - low))
    return xp.stack([ordered.mean(1), *ends, *rhat_and_ess(series)]).reshape(5, *x.shape[2:])


@jax.jit
def _usual_case(draws: HMM, orders: Array) -> tuple[Array, Array]:
    """Each replicate's summaries, and whether they stand because no draw needs relabelling."""

    def one(x: Array) -> tuple[Array, Array]:
        return _summaries(x), is_aligned(jax.lax.collapse(x, 0, 2), orders)

    x = _side_by_side(draws)
    at_once = min(max(_VALUES_AT_ONCE // x[0].size, 1), len(x))
    return jax.lax.map(one, x, batch_size=1 << (at_once.bit_length() - 1))


def _on_host(draws: HMM, allowed: Orders, relabel: bool) -> tuple[np.ndarray, np.ndarray, bool]:
    """The summaries, the mean of the aligned draws, and whether any draw had to be moved."""
    orders = align(draws, allowed)
    midway = bool((orders != np.arange(draws.states)).any())
    aligned = _side_by_side(reordered(draws, orders))
    summaries = _summaries(aligned if relabel else _side_by_side(draws))
    return summaries, summaries[0] if relabel else aligned.mean((0, 1)), midway


def score(posterior: Posterior, scenario: Scenario, count: int, on_device: bool) -> Scores:
    """The first `count` replicates of [replicate, chain, draw] draws.

    On a GPU the draws stay there, except those of a replicate that needs relabelling.
    """
    allowed = Orders.allowed_by(member(jax.device_get(posterior.symmetry), (0, 0)))
    draws, usual, stands = posterior.draws, None, np.zeros(count, bool)
    if on_device and allowed.count <= MOST_LISTED_ORDERS:
        usual, stands = jax.device_get(_usual_case(draws, jnp.asarray(allowed.listed())))
    if stands[:count].mean() < 0.9:
        draws = jax.device_get(draws)

    free, truth = free_parameters(scenario), features(jax.device_get(scenario.truth))[0]
    judge = functools.partial(_judge, scenario, allowed, free, truth)
    scores = []
    for i, failed in enumerate(np.isnan(np.asarray(posterior.acceptance)[:count]).any(1)):
        if failed:
            flags = np.array([False, False, False, False, True])
            scores.append(Scores._make([*np.full((5, len(free)), np.nan, np.float32), *flags]))
        elif usual is not None and stands[i]:
            scores.append(judge(usual[i], usual[i, 0], False))
        else:
            own = jax.device_get(member(draws, i))
            scores.append(judge(*_on_host(own, allowed, scenario.settings.relabel)))
    return Scores(*map(np.stack, zip(*scores, strict=True)))


def _judge(
    scenario: Scenario,
    allowed: Orders,
    free: np.ndarray,
    truth: np.ndarray,
    summaries: np.ndarray,
    mean: np.ndarray,
    midway: bool,
) -> Scores:
    """The truth enters only here, to choose one order for the whole replicate."""
    settings, (states, width) = scenario.settings, truth.shape
    summaries, mean = summaries[..., :width], mean[None, :, :width]  # without padded symbols
    closest = best_orders(mean, truth, Orders.unrestricted(states))
    switched = midway or (closest != np.arange(states)).any()
    mislabelled = switched
    if settings.relabel:
        applied = best_orders(mean, truth, allowed)
        summaries, mislabelled = reorder_features(summaries, applied), (applied != closest).any()
    by_parameter = np.hstack([x.reshape(5, -1) for x in np.split(summaries, [states], -1)])
    rhat, ess = by_parameter[3:]
    converged = ((rhat <= settings.max_rhat) & (ess >= settings.min_ess))[free].all()
    flags = np.array([switched, midway, mislabelled, not converged, False])
    return Scores._make([*by_parameter.astype(np.float32), *flags])
