"""What the prior of an emission family owes to the rest of the library."""

import abc
from typing import Any, Self

from jax import Array

from jaxhmm.model.parameters import Parameterised, fitted_to, parameters_of, with_values


class EmissionPrior(Parameterised):
    """A family's conjugate prior, which turns its statistics into a draw or a maximum.

    Declare its arrays with `jaxhmm.parameter`. A user gives one number for all states or one for
    each, and the methods below always see one for each.
    """

    @abc.abstractmethod
    def draw(self, key: Array, emission: Any, statistics: Any) -> Any:
        """Draw from the posterior, given a path.

        Args:
            key: A JAX key.
            emission: The family with its current parameters.
            statistics: What `emission.statistics` gave for the path.

        Returns:
            The family with new parameters.
        """

    @abc.abstractmethod
    def mode(self, emission: Any, statistics: Any, held: Any) -> Any:
        """The mode of the posterior: as `Emission.maximise`, with this prior's log-density added.

        Args:
            emission: The family with its current parameters.
            statistics: What `emission.statistics` gave.
            held: The family with a mask in place of each array, true for the fixed entries.

        Returns:
            The family with new parameters.
        """

    @abc.abstractmethod
    def log_density(self, emission: Any) -> Array:
        """The prior's log-density, with respect to the parameters as the family stores them.

        Args:
            emission: The family with the parameters at which to evaluate it.

        Returns:
            A scalar, summed over the states.
        """

    def matched(self, emission: Any) -> Self:
        """This prior with an entry for every state of `emission`."""
        name = type(self).__name__
        shape = (emission.states,)
        values = [fitted_to(f"{name} {p.name}", p.value, shape) for p in parameters_of(self)]
        matched: Self = with_values(self, values)
        return matched

    def restrict(self, emission: Any) -> Any:
        """`emission`, moved to where this prior allows it to be."""
        return emission

    def smoothed(self) -> Self:
        """A prior much like this one whose mode is off the boundary, for finding a start."""
        return self

    def check(self, emission: Any, *, for_mode: bool) -> None:
        """Refuse a concrete prior that leaves no parameters possible, or has no mode."""

    def _needs_float64(self) -> bool:
        """A prior's location and scale are in the data's units, which it does not know."""
        return any(p.transform.has_unit for p in parameters_of(self))
