"""The constraints on a parameter, each with its link to unconstrained numbers.

Everything that depends on a constraint is here: the link and its Jacobian, the ends of an
interval, the mean of draws, and the scale on which two values are compared. The methods that take
only values work on NumPy and JAX arrays alike.
"""

import enum

from jaxhmm.model.transforms.above_one import AboveOne
from jaxhmm.model.transforms.elementwise import (
    Circle,
    Nonnegative,
    Positive,
    Transform,
    UnitInterval,
    namespace,
)
from jaxhmm.model.transforms.intensity import Intensity
from jaxhmm.model.transforms.joint import Covariance, Ordered
from jaxhmm.model.transforms.probability_rows import Simplex

__all__ = ["CIRCLE", "SIMPLEX", "Constraint", "Transform", "namespace"]


class Constraint(enum.Enum):
    """The values that a parameter may take, for `jaxhmm.parameter`.

    Attributes:
        REAL: Any number.
        POSITIVE: Above 0, such as an sd.
        ABOVE_ONE: Above 1, as the mean of a stay in steps is.
        NONNEGATIVE: The mean of a count. An exact 0 is structural.
        UNIT_INTERVAL: One probability, above 0 and below 1.
        SIMPLEX: Probabilities that sum to 1 along the last axis. An exact 0 is structural.
        CIRCLE: An angle in radians.
        ORDERED: Numbers that rise along the last axis. The first is a reference, and no fit
            moves it.
        COVARIANCE: [state, column, column] symmetric, positive definite matrices, with `axes=3`.
        INTENSITY: The [from, to] rates of a chain in continuous time. Each row sums to 0.
    """

    REAL = Transform()
    POSITIVE = Positive()
    ABOVE_ONE = AboveOne()
    NONNEGATIVE = Nonnegative()
    UNIT_INTERVAL = UnitInterval()
    SIMPLEX = Simplex()
    CIRCLE = Circle()
    ORDERED = Ordered()
    COVARIANCE = Covariance()
    INTENSITY = Intensity()


SIMPLEX: Transform = Constraint.SIMPLEX.value
CIRCLE: Transform = Constraint.CIRCLE.value
