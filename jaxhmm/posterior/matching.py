"""The order in which a model's states are most like those of another."""

import numpy as np

from jaxhmm.model.families.family import Reads
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.families.simplex import SimplexFamily
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of
from jaxhmm.posterior.relabelling import best_orders, features
from jaxhmm.posterior.symmetry import Orders


def _target_of(model: HMM) -> np.ndarray:
    """For `best_orders`, from a NumPy model. A shift in all the states at once does not count.

    A difference of two sds of an observation counts as much as one of 1 in a probability.
    """
    scaled = []
    for p, sd in zip(parameters_of(model.emission), model.emission.observation_sds(), strict=True):
        x = p.transform.features(np.asarray(p.value, float)).reshape(model.states, -1)
        scaled.append((x - x.mean(0)) / (2 * float(np.mean(np.asarray(sd))) or 1) ** 2)
    target = np.hstack([model.transition, *scaled])
    # Slopes and stays are features too, but do not count here.
    return np.pad(target, [(0, 0), (0, features(model).shape[-1] - target.shape[1])])


def orders_like(models: HMM, other: HMM) -> np.ndarray:
    """The [..., state] orders that bring `models` closest to `other`, by the emissions alone."""
    target = _target_of(other)
    target[:, : other.states] = 0
    orders = best_orders(features(models), target, Orders.unrestricted(other.states))
    return orders.reshape(models.transition.shape[:-1])


def stated_order(model: HMM, allowed: Orders) -> np.ndarray:
    """[state]: by the mean of the first column, with categories counted as 0, 1, 2, ..."""
    keys = []
    for family in outcomes_of(model.emission):
        mean = np.asarray(family.expectation())
        if family.reads is Reads.LABEL or isinstance(family, SimplexFamily):
            mean = np.round(mean @ np.arange(mean.shape[1]), 9)
        keys += list(mean.reshape(model.states, -1).T)
    rank = np.argsort(np.lexsort(keys[::-1]))
    places = np.arange(model.states)
    # The nearest allowed order, since a prior or copies may tie a state to its place.
    nothing = np.zeros((model.states, model.states))
    ranks, target = (np.column_stack([nothing, x]) for x in (rank, places))
    return np.asarray(best_orders(ranks[None], target, allowed)[0])
