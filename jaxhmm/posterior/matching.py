"""The order in which a model's states are most like those of another."""

import math

import numpy as np

from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import Constraint, Parameter, parameters_of
from jaxhmm.posterior.relabelling import best_orders, features
from jaxhmm.posterior.symmetry import Orders


def _unit(p: Parameter) -> float:
    """A difference that tells states apart about as well as one of 1 in a probability does."""
    if p.constraint is Constraint.SIMPLEX:
        return 1
    if p.constraint is Constraint.REAL:
        return 1 if p.unit is None else 2 * float(np.mean(p.unit))
    size = float(np.mean(p.value)) or 1
    return 2 * (math.sqrt(size) if p.constraint is Constraint.NONNEGATIVE else size)


def target_of(model: HMM) -> np.ndarray:
    """For `best_orders`, from a NumPy model. A shift in all the states at once does not count."""
    arrays = [
        np.asarray(p.value, float).reshape(model.states, -1) for p in parameters_of(model.emission)
    ]
    scaled = [
        (x - x.mean(0)) / _unit(p) ** 2
        for x, p in zip(arrays, parameters_of(model.emission), strict=True)
    ]
    return np.hstack([model.transition, *scaled])


def orders_like(models: HMM, other: HMM) -> np.ndarray:
    """[..., state], by the emissions alone."""
    target = target_of(other)
    target[:, : other.states] = 0
    orders = best_orders(features(models), target, Orders.unrestricted(other.states))
    return orders.reshape(models.transition.shape[:-1])
