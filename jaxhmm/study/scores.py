"""From a replicate's estimate to the few numbers that a study keeps.

The truth enters only here, to choose one order of the states for the whole replicate.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxhmm.inference.estimators.estimator import Estimate
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import with_values
from jaxhmm.posterior.relabelling import best_orders, features, reordered
from jaxhmm.posterior.summaries import Summary
from jaxhmm.posterior.symmetry import Orders
from jaxhmm.study.scenario import Scenario


class Scores(NamedTuple):
    """What is kept of each replicate: the fields of `Summary` for each parameter, then flags."""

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


BY_PARAMETER = Summary._fields
FLAGS = Scores._fields[len(BY_PARAMETER) :]


def score(estimate: Estimate | None, scenario: Scenario) -> Scores:
    """Of one replicate. None stands for one that failed."""
    dtype = scenario.truth.transition.dtype
    if estimate is None:
        numbers = np.full((len(BY_PARAMETER), len(scenario.parameters)), np.nan, dtype)
        return Scores._make([*numbers, *(np.array(FLAGS) == "failed")])

    states = scenario.truth.states
    closest = _nearest_order(estimate, scenario, Orders.unrestricted(states))
    switched = estimate.switched or (closest != np.arange(states)).any()
    applied = _scored_order(estimate, scenario)
    mislabelled = (applied != closest).any() if scenario.settings.relabel else switched

    summaries = reordered(_narrowed(estimate.summaries, scenario), applied)
    arrays = jax.tree.leaves((summaries.transition, summaries.emission))
    numbers = np.hstack([x.reshape(len(x), -1) for x in arrays]).astype(dtype)
    flags = np.array([switched, estimate.switched, mislabelled, not estimate.converged, False])
    return Scores._make([*numbers, *flags])


def scored_draws(estimate: Estimate, scenario: Scenario) -> HMM:
    """The [chain, draw] draws, in the labels under which they are scored."""
    return reordered(_narrowed(estimate.drawn().draws, scenario), _scored_order(estimate, scenario))


def _scored_order(estimate: Estimate, scenario: Scenario) -> np.ndarray:
    if not scenario.settings.relabel:
        return np.arange(scenario.truth.states)
    return _nearest_order(estimate, scenario, estimate.allowed)


def _nearest_order(estimate: Estimate, scenario: Scenario, allowed: Orders) -> np.ndarray:
    found = features(_narrowed(estimate.centre, scenario))
    emissions = found[..., scenario.truth.states :]
    emissions -= emissions.mean(1, keepdims=True)  # an offset must not take the digits
    return np.asarray(best_orders(found, scenario.target, allowed)[0])


def _narrowed(models: HMM, scenario: Scenario) -> HMM:
    """Without the symbols that only its batch has."""
    pairs = zip(*map(jax.tree.leaves, (models, scenario.specification.model)), strict=True)
    return with_values(models, [x[..., : like.shape[-1]] for x, like in pairs])
