"""Rough standard errors of the coordinates, which precondition L-BFGS.

They are those of data whose states are known, as in an M step.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.model.coordinates import Coordinates, terms_by_place
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.parameters import parameters_of

_WIDEST = 6.0  # and its inverse; at a poor start, the information says little about the maximum
_RAREST = 1 / 4  # of an equal share of the steps, for the same reason


class Scales(NamedTuple):
    """The covariance of the estimates from one step.

    Attributes:
        sds: [coordinate], each given its partner.
        follows: [coordinate]: true where an error in the partner moves it as far.
        partners: [coordinate]: the other one of its pair, or itself.
    """

    sds: Array
    follows: Array
    partners: np.ndarray

    @classmethod
    def of(cls, coordinates: Coordinates, shares: Array) -> Self:
        """At [state] shares of the steps."""
        model = coordinates.template
        shares = jnp.fmax(shares, _RAREST / model.states)
        sds = []
        for p, sd in zip(parameters_of(model), _sds_in_a_state(coordinates), strict=True):
            sd = jnp.clip(jnp.nan_to_num(sd, nan=1), 1 / _WIDEST, _WIDEST)
            if p.name != "initial" and sd.shape[:1] == shares.shape:
                sd /= jnp.expand_dims(jnp.sqrt(shares), range(1, sd.ndim))
            sds.append(sd)
        partners = _partners(coordinates)
        follows = coordinates.active[partners] & (partners < np.arange(len(partners)))
        return cls(coordinates.flatten(sds), follows & coordinates.active, partners)

    def times(self, slope: Array) -> Array:
        """The covariance times a [coordinate] vector."""
        if (self.partners == np.arange(len(slope))).all():
            return slope * self.sds**2
        own = (slope + (self.follows * slope)[self.partners]) * self.sds**2
        return own + self.follows * own[self.partners]


def _sds_in_a_state(coordinates: Coordinates) -> list[Array]:
    """For each array: of its coordinates, from one step in their own state."""
    model = coordinates.template
    parameters = parameters_of(model)
    sds = [jnp.ones_like(p.value) for p in parameters]
    of_emissions = [sd for family in outcomes_of(model.emission) for sd in family.estimate_sds()]
    for i, sd in enumerate(of_emissions, 1):  # they follow the transitions
        p = parameters[i]
        sds[i] = sd / (p.transform.slope(p.value) * coordinates.units[i])
    for i, p in enumerate(parameters):
        if p.transform.is_row:
            sds[i] = (p.value * (1 - p.value)) ** -0.5  # that of a logit
    by_name = {p.name: sd for p, sd in zip(parameters, sds, strict=True)}
    for i, term in terms_by_place(model).items():
        if sds[i].ndim == 3:  # [state, entry, covariate]
            of_target = by_name[term.target].reshape(len(sds[i]), -1, 1)
            sds[i] = jnp.broadcast_to(of_target, sds[i].shape)
    return sds


def _partners(coordinates: Coordinates) -> np.ndarray:
    """[coordinate]. A parameter is in at most one pair."""
    model = coordinates.template
    partners = np.arange(sum(p.value.size for p in parameters_of(model)))
    first = model.transition.size  # the emissions follow the transitions
    for family in outcomes_of(model.emission):
        entries = {}
        for p in parameters_of(family):
            entries[p.name] = first + np.arange(p.value.size)
            first += p.value.size
        for follower, leader in family.proportional:
            partners[entries[follower]] = entries[leader]
            partners[entries[leader]] = entries[follower]
    if coordinates.size == len(partners):  # as under `jit`
        return partners
    place_of = {entry: i for i, entry in enumerate(coordinates.places)}
    return np.array([place_of.get(partners[entry], i) for entry, i in place_of.items()], int)
