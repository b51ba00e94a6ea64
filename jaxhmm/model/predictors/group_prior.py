"""The prior of a multilevel model."""

import math

import jax.numpy as jnp
from jax import Array

from jaxhmm.inference.mcmc.half_t import HalfT
from jaxhmm.inference.mcmc.inverse_wishart import InverseWishart
from jaxhmm.inference.mcmc.row_prior import RowPrior
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import Constraint, Parameter, Parameterised, parameter
from jaxhmm.model.predictors.links import to_link, varying

SD_RANGE = 50  # a subject's sd can be about this many times below that of the starting model

# Weight, degrees and sd, for those that a conjugate prior leaves out.
CONJUGATE_FOR_PROBABILITIES = {"weight": 1.0, "degrees": 3.0, "sd": 1.0}
CONJUGATE_FOR_OTHERS = {"other_weight": 0.01, "other_degrees": 1.0, "other_sd": 0.3}


class GroupPrior(Parameterised):
    """The prior of the group's centre, and of the covariance between subjects.

    Both are on the scale of log odds, of logs, or of a mean itself. The centre of probabilities
    is even odds, and that of rates, means and sds is the starting model.

    Args:
        scale: Each sd between subjects is half-t with 4 degrees of freedom and this scale.
        centre_sd: The sd of a normal prior on the centre, and on each effect. For a mean, this and
            `scale` are in units of the outcome's sd under the starting model.
        weight, degrees, sd: Any of these gives the probabilities the conjugate prior of mHMMbayes
            instead, and the rest of them are then 1, 3 and 1. For a row of d coordinates, the
            covariance is InverseWishart(n, n sd**2 I) with n = degrees + d, and each coefficient
            is Normal(centre, covariance / weight).
        other_weight, other_degrees, other_sd: The same for rates, means and sds, with 0.01, 1 and
            0.3. A mean's `other_sd` is in units of its state's sd.
    """

    weight: Array | None = parameter(Constraint.POSITIVE, default=None)
    degrees: Array | None = parameter(Constraint.POSITIVE, default=None)
    sd: Array | None = parameter(Constraint.POSITIVE, default=None)
    other_weight: Array | None = parameter(Constraint.POSITIVE, default=None)
    other_degrees: Array | None = parameter(Constraint.POSITIVE, default=None)
    other_sd: Array | None = parameter(Constraint.POSITIVE, default=None)
    scale: Array = parameter(Constraint.POSITIVE, default=1.0)
    centre_sd: Array = parameter(Constraint.POSITIVE, default=5.0)

    def matched(self, model: HMM) -> list[RowPrior]:
        """One for each parameter that varies."""
        return [self._of(p) for p in varying(model)]

    def _of(self, parameter: Parameter) -> RowPrior:
        start = to_link(parameter.value, parameter.constraint)
        is_probability = parameter.constraint is Constraint.SIMPLEX
        centre = jnp.zeros_like(start) if is_probability else start
        usual = CONJUGATE_FOR_PROBABILITIES if is_probability else CONJUGATE_FOR_OTHERS
        given = {name: getattr(self, name) for name in usual if getattr(self, name) is not None}
        if given:
            weight, degrees, sd = (jnp.asarray(x, start.dtype) for x in (usual | given).values())
            sd *= jnp.ones_like(start) if parameter.unit is None else parameter.unit[None]
            return InverseWishart(centre, weight, degrees + start.shape[1], sd)

        unit = jnp.ones((), start.dtype)
        if parameter.unit is not None:
            unit = jnp.sqrt((parameter.unit**2).mean() + parameter.value.var())
        centre_sd, scale = (x.astype(start.dtype) * unit for x in (self.centre_sd, self.scale))
        return HalfT(centre, centre_sd, scale, start)


def lowest_links(model: HMM) -> list[Array | None]:
    """For each parameter that varies: the wall that keeps a subject's sd from collapsing."""
    return [
        to_link(p.value, p.constraint) - math.log(SD_RANGE)
        if p.constraint is Constraint.POSITIVE
        else None
        for p in varying(model)
    ]
