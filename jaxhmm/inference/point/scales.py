"""Rough standard errors of the coordinates, which precondition L-BFGS."""

import jax.numpy as jnp
from jax import Array

from jaxhmm.model.coordinates import Coordinates, terms_by_place
from jaxhmm.model.parameters import parameters_of

_WIDEST = 6.0  # and its inverse; at a poor start, the information says little about the maximum


def coordinate_sds(coordinates: Coordinates) -> Array:
    """[coordinate]: roughly the sd of an estimate from one step whose state is known."""
    model = coordinates.template
    parameters = parameters_of(model)
    sds = [jnp.ones_like(p.value) for p in parameters]
    for i, sd in enumerate(model.emission.observation_sds(), 1):  # they follow the transitions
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
    flat = coordinates.flatten(sds)
    return jnp.clip(jnp.nan_to_num(flat, nan=1), 1 / _WIDEST, _WIDEST)
