"""The prior of a multilevel model."""

from typing import Any

from jax import Array

from jaxhmm.model.parameters import Parameterised, parameter
from jaxhmm.model.transforms import Constraint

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

    def conjugate(self, for_probabilities: bool) -> list[Any] | None:
        """The weight, the degrees and the sd, if those parameters have the conjugate prior."""
        usual = CONJUGATE_FOR_PROBABILITIES if for_probabilities else CONJUGATE_FOR_OTHERS
        given = {name: getattr(self, name) for name in usual if getattr(self, name) is not None}
        return list((usual | given).values()) if given else None
