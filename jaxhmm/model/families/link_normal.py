"""The prior of a family that has no conjugate one."""

import math
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.errors import InputError
from jaxhmm.model.families.emission_prior import EmissionPrior
from jaxhmm.model.families.scale import complete, link_sds, pooled_fit
from jaxhmm.model.families.scoring import Local, StateCoordinates, Weighted, by_state, climb
from jaxhmm.model.parameters import Parameter, parameter, parameters_of
from jaxhmm.model.transforms import Constraint

SD_OF_LOGS = 3.0
SDS_OF_THE_DATA = 10.0


class LinkNormal(EmissionPrior):
    """Independent normal priors on the link scale, for a family without a prior of its own.

    The link is the number itself, its log, or its log odds, as its constraint says. A row of
    probabilities, or an angle, is uniform instead, and ignores its entries here. So do the first
    of ordered numbers and the upper triangle of a covariance, which are not free.

    Args:
        centre: [entry], or [state, entry]. The entries are a state's parameters, in the order in
            which the family declares them.
        sd: The same shapes, or one number.
    """

    centre: Array = parameter(Constraint.REAL, axes=2)
    sd: Array = parameter(Constraint.POSITIVE, axes=2)

    @classmethod
    def weak(cls, family: Any, y: Array) -> "LinkNormal":
        """Around the fit of one state to all the data, and far wider than states can differ."""
        pooled = pooled_fit(family, y)
        coordinates = StateCoordinates(pooled)
        data = complete(y, coordinates.current.dtype)
        local = Local.at(coordinates.current, coordinates, data)
        observed = jnp.diagonal(local.information, 0, 1, 2) / jnp.maximum(data.weights.sum(), 1)
        # By the sandwich formula, the sd of the estimates from single observations.
        expected_sd = link_sds(pooled)
        spread = expected_sd * jnp.maximum(expected_sd * jnp.sqrt(observed), 1)
        has_unit = coordinates.for_each_entry("has_unit")
        return cls(coordinates.current, jnp.where(has_unit, SDS_OF_THE_DATA * spread, SD_OF_LOGS))

    def matched(self, emission: Any) -> "LinkNormal":
        shape = by_state(jax.tree.leaves(emission)).shape
        try:
            return LinkNormal(*(jnp.broadcast_to(x, shape) for x in (self.centre, self.sd)))
        except ValueError:
            raise InputError(
                f"LinkNormal needs {shape[1]} entries for {type(emission).__name__}, or an array "
                f"of shape {shape}"
            ) from None

    def entry_log_densities(self, emission: Any) -> list[Array]:
        """The terms of `log_density`: for each parameter, an array of its shape."""
        coordinates = StateCoordinates(emission)
        centres = coordinates.arrays(self.centre)
        sds = coordinates.arrays(self.sd)
        return list(map(_log_densities, parameters_of(emission), coordinates.free, centres, sds))

    def state_log_densities(self, emission: Any) -> Array:
        """[state]: the terms of `log_density`."""
        return by_state(self.entry_log_densities(emission)).sum(1)

    def log_density(self, emission: Any) -> Array:
        return self.state_log_densities(emission).sum()

    def mode(self, emission: Any, statistics: Weighted, held: Any) -> Any:
        return climb(emission, statistics, held, self.state_log_densities, self.sd**-2)

    def draw(self, key: Array, emission: Any, statistics: Any) -> NoReturn:
        raise NotImplementedError("its posterior has no closed form, so it takes Metropolis steps")


def _log_densities(parameter: Parameter, free: Array, centre: Array, sd: Array) -> Array:
    """With respect to the value. A structural zero, or an entry that others determine, has 0."""
    transform = parameter.transform
    if transform.is_row:
        return jnp.zeros_like(parameter.value)
    if transform.is_circular:
        return jnp.full_like(parameter.value, -math.log(math.tau))
    value = jnp.where(free, parameter.value, 1) if transform.has_zeros else parameter.value
    z = (transform.to_link(value) - centre) / sd
    terms = jax.scipy.stats.norm.logpdf(z) - jnp.log(sd) - transform.log_jacobian(value)
    return jnp.where(free, terms, 0)
