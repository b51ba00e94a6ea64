"""From a replicate's draws to the few numbers that a study keeps."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.batching import member
from jaxhmm._jax.compiling import compiled
from jaxhmm.model.hmm import HMM
from jaxhmm.posterior.diagnostics import rhat_and_ess
from jaxhmm.posterior.draws import Posterior
from jaxhmm.posterior.matching import target_of
from jaxhmm.posterior.relabelling import (
    MOST_LISTED_ORDERS,
    align,
    best_orders,
    is_aligned,
    reorder_features,
    reordered,
)
from jaxhmm.posterior.symmetry import Orders, Symmetry
from jaxhmm.study.estimators import PointEstimates
from jaxhmm.study.scenario import Scenario

INTERVAL = (0.025, 0.975)
_VALUES_AT_ONCE = 2**25


class Scores(NamedTuple):
    """What is kept of each replicate: numbers for each parameter, and then flags."""

    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    sd: np.ndarray
    rhat: np.ndarray
    ess: np.ndarray
    switched: np.ndarray
    switched_midway: np.ndarray
    mislabelled: np.ndarray
    not_converged: np.ndarray
    failed: np.ndarray


BY_PARAMETER, FLAGS = Scores._fields[:6], Scores._fields[6:]


def _side_by_side(draws: HMM) -> Any:
    """[..., state, feature], as `features` has them, but on the draws' own device."""
    xp: Any = draws.transition.__array_namespace__()
    arrays = jax.tree.leaves((draws.transition, draws.emission))
    return xp.concatenate([x.reshape(*draws.transition.shape[:-1], -1) for x in arrays], -1)


def _summaries(x: Any) -> Any:
    """From [chain, draw, state, feature] to the `BY_PARAMETER` scores, each [state, feature]."""
    xp = x.__array_namespace__()
    series = xp.moveaxis(x.reshape(*x.shape[:2], -1), -1, 0).copy()
    ordered = xp.sort(series.reshape(len(series), -1))
    ends = []
    for level in INTERVAL:
        below, share = divmod(level * (ordered.shape[1] - 1), 1)
        low, high = ordered[:, int(below)], ordered[:, int(below) + 1]
        ends.append(low + share * (high - low))
    found = [ordered.mean(1), *ends, ordered.std(1), *rhat_and_ess(series)]
    return xp.stack(found).reshape(len(found), *x.shape[2:])


@compiled()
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


def _moves_draws(scenario: Scenario) -> bool:
    """A multilevel prior is not symmetric, so only a whole replicate changes its labels."""
    return scenario.settings.relabel and not scenario.settings.multilevel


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

    judge, scores = _Judge(scenario, allowed), []
    for i, failed in enumerate(np.isnan(np.asarray(posterior.acceptance)[:count]).any(1)):
        if failed:
            scores.append(judge.failure())
        elif usual is not None and stands[i]:
            scores.append(judge(usual[i], usual[i, 0], False))
        else:
            own = jax.device_get(member(draws, i))
            scores.append(judge(*_on_host(own, allowed, _moves_draws(scenario))))
    return Scores(*map(np.stack, zip(*scores, strict=True)))


def score_points(fits: PointEstimates, scenario: Scenario, count: int) -> Scores:
    judge, scores = _Judge(scenario, Orders.allowed_by(member(fits.symmetry, 0))), []
    for i in range(count):
        found = [_side_by_side(member(models, i)) for models in fits[:4]]
        summaries = np.stack(found + [np.full_like(found[0], np.nan)] * 2)
        sound = np.isfinite(found[0]).all()
        scores.append(
            judge(summaries, found[0], False, fits.converged[i]) if sound else judge.failure()
        )
    return Scores(*map(np.stack, zip(*scores, strict=True)))


def scored_models(draws: HMM, symmetry: Symmetry, scenario: Scenario) -> HMM:
    """One replicate's [chain, draw] draws, in the labels under which they are scored."""
    if not scenario.settings.relabel or np.isnan(draws.transition).any():
        return draws
    judge = _Judge(scenario, Orders.allowed_by(symmetry))
    if _moves_draws(scenario):
        draws = reordered(draws, align(draws, judge.allowed))
    order = judge.order(_side_by_side(draws).mean((0, 1)), judge.allowed)
    return reordered(draws, np.broadcast_to(order, draws.transition.shape[:3]))


class _Judge:
    """The truth enters only here, to choose one order for the whole replicate."""

    def __init__(self, scenario: Scenario, allowed: Orders) -> None:
        self.scenario, self.allowed = scenario, allowed
        self.ends = np.cumsum([x.size // len(x) for x in scenario.true_values])
        self.target = target_of(scenario.exact_truth)
        self.dtype = scenario.truth.transition.dtype

    def order(self, mean: np.ndarray, allowed: Orders) -> np.ndarray:
        features = mean[None, :, : self.ends[-1]].astype(float)
        emissions = features[..., len(mean) :]
        emissions -= emissions.mean(1, keepdims=True)  # an offset must not take the digits
        return np.asarray(best_orders(features, self.target, allowed)[0])

    def failure(self) -> Scores:
        numbers = np.full((len(BY_PARAMETER), len(self.scenario.free)), np.nan, self.dtype)
        return Scores._make([*numbers, *(np.array(FLAGS) == "failed")])

    def __call__(
        self, summaries: np.ndarray, mean: np.ndarray, midway: bool, converged: Any = None
    ) -> Scores:
        settings, states = self.scenario.settings, len(self.target)
        summaries = summaries[..., : self.ends[-1]]  # without the batch's extra symbols
        closest = self.order(mean, Orders.unrestricted(states))
        mislabelled = switched = midway or (closest != np.arange(states)).any()
        if settings.relabel:
            applied = self.order(mean, self.allowed)
            summaries, mislabelled = (
                reorder_features(summaries, applied[None]),
                (applied != closest).any(),
            )
        numbers = np.hstack(
            [x.reshape(len(x), -1) for x in np.split(summaries, self.ends[:-1], -1)]
        )
        if converged is None:
            rhat, ess = numbers[-2:, self.scenario.free]
            converged = ((rhat <= settings.max_rhat) & (ess >= settings.min_ess)).all()
        flags = np.array([switched, midway, mislabelled, not converged, False])
        return Scores._make([*numbers.astype(self.dtype), *flags])
