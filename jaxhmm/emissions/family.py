"""What an emission family and its prior owe to the rest of the library."""

import abc
import dataclasses
import enum
import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm import rounding
from jaxhmm.compiling import is_concrete
from jaxhmm.errors import InputError
from jaxhmm.parameters import Constraint, Parameterised, fitted_to, parameters_of, with_values

_LARGEST_COUNT = 1e18  # that an integer of 64 bits holds


class Reads(enum.Enum):
    """What an observation is, in a table."""

    NUMBER = enum.auto()
    LABEL = enum.auto()
    COLUMNS = enum.auto()  # a number for each category


class EmissionPrior(Parameterised):
    """Turns a family's statistics into a draw or a maximum. Each state has its own entries."""

    @abc.abstractmethod
    def draw(self, key: Array, emission: Any, statistics: Any) -> Any:
        """New parameters, given the statistics of a path."""

    @abc.abstractmethod
    def mode(self, emission: Any, statistics: Any, held: Any) -> Any:
        """As `Emission.maximise`, with this prior's log-density added."""

    @abc.abstractmethod
    def log_density(self, emission: Any) -> Array:
        """A scalar, with respect to the parameters as the family stores them."""

    def _needs_float64(self) -> bool:
        """A prior's location and scale are in the data's units, which it does not know."""
        return any(p.constraint is Constraint.REAL for p in parameters_of(self))

    def matched(self, emission: Any) -> Self:
        """This prior with an entry for every state of `emission`."""
        name, shape = type(self).__name__, (emission.states,)
        values = [fitted_to(f"{name} {p.name}", p.value, shape) for p in parameters_of(self)]
        matched: Self = with_values(self, values)
        return matched

    def restrict(self, emission: Any) -> Any:
        """`emission`, moved to where this prior allows it to be."""
        return emission

    def check(self, emission: Any, *, for_mode: bool) -> None:
        """Refuse a concrete prior that leaves no parameters possible, or has no mode."""


class Emission(Parameterised):
    """The distribution of an observation in each state.

    A family declares its arrays with `parameter`, and implements the five abstract methods. Its
    `y` always has time as the first axis, and only `default_prior` and `floors` see NaN in it.
    """

    reads: ClassVar[Reads] = Reads.NUMBER

    @abc.abstractmethod
    def log_density(self, y: Array) -> Array:
        """[time, state]."""

    @abc.abstractmethod
    def sample(self, key: Array, states: Array) -> Array:
        """One observation for each entry of `states`."""

    @abc.abstractmethod
    def statistics(self, y: Array, weights: Array) -> Any:
        """Sums over time, weighted by [time, state] `weights`. They may depend on `self`."""

    @abc.abstractmethod
    def maximise(self, statistics: Any, held: Self) -> Self:
        """The parameters that maximise the weighted log-density.

        `held` has a mask in place of each parameter. The caller restores the held entries, and
        any that are not finite, so the masks matter only where one estimate depends on another.
        """

    @abc.abstractmethod
    def default_prior(self, y: Array) -> EmissionPrior:
        """A weak prior on the scale of the data."""

    @classmethod
    def blank(cls, states: int, categories: int) -> Self:
        """Valid parameters that say nothing, from which a fit takes the shapes."""
        values = {}
        for field in dataclasses.fields(cls):
            if "constraint" in field.metadata:
                ones = np.ones((states, max(categories, 1))[: field.metadata["axes"]])
                is_row = field.metadata["constraint"] is Constraint.SIMPLEX
                values[field.name] = ones / ones.shape[-1] if is_row else ones
        return cls(**values)

    @property
    def states(self) -> int:
        first = parameters_of(self)[0]
        return first.value.shape[-first.axes]

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one observation: () or (columns,)."""
        return ()

    def supports(self, y: Any) -> Any:
        """Which entries of a finite NumPy or JAX array are possible values."""
        return y == y

    def accepts(self, y: Any) -> Any:
        return (abs(y) < math.inf) & self.supports(y)

    def support(self, column: int) -> str:
        """Those values in words, for an error message."""
        return f"a finite value that {type(self).__name__} supports"

    def expectation(self) -> Any:
        """[state, ...]: the mean observation. Only forecasts need it."""
        raise InputError(f"{type(self).__name__} does not define expectation()")

    def bracket(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """[time, state] P(Y < y) and P(Y <= y), in NumPy. Only pseudo-residuals need them."""
        return None

    def sample_like(self, key: Array, states: Array, y: Array) -> Array:
        """As `sample`, keeping whatever the likelihood takes as given in `y`."""
        return self.sample(key, states)

    def weighted_log_density(self, statistics: Any, other: Self) -> Array:
        """[state]: under `other`, from the statistics, up to a constant. For multilevel models."""
        raise NotImplementedError

    def floors(self, y: Array) -> Self:
        """The lowest value of each parameter in a point fit, where the likelihood is unbounded."""
        lowest: Self = jax.tree.map(lambda x: jnp.full_like(x, -jnp.inf), self)
        return lowest

    def table(self) -> Array | None:
        """[value, state] likelihoods, if observations are 0, 1, 2, ... up to a fixed count."""
        return None

    def table_statistics(self, counts: Array) -> Any:
        """The statistics, from [value, state] counts."""
        return self.statistics(jnp.arange(len(counts)), counts)

    def kind_of_prior(self) -> type[EmissionPrior]:
        """The class of the default prior."""
        y = np.ones((1, *self.event_shape), np.float32)
        return type(jax.eval_shape(lambda family, y: family.default_prior(y), self, y))

    def as_prior(self, given: Any, y: Array) -> EmissionPrior:
        """The prior that a user's `Prior(emission=given)` stands for."""
        if given is None:
            return self.default_prior(y)
        usual = self.kind_of_prior()
        is_custom = not type(given).__module__.startswith("jaxhmm.")
        if not isinstance(given, EmissionPrior) or not (isinstance(given, usual) or is_custom):
            raise InputError(
                f"the emission prior of {type(self).__name__} must be a {usual.__name__}"
            )
        return given

    def rounding(self, dtype: Any) -> Any:
        """How far `dtype` moves these parameters, in sds of an observation. They may be traced."""
        xp: Any = np if is_concrete(self) else jnp
        errors = [0.0]
        for p in parameters_of(self):
            value = xp.asarray(p.value, float)
            if p.constraint is Constraint.REAL:
                unit = 1 if p.unit is None else p.unit
                errors.append(rounding.of_values(value, unit, dtype, xp))
            elif p.constraint is Constraint.POSITIVE:
                errors.append(rounding.of_values(value, value, dtype, xp))
            elif p.constraint is Constraint.NONNEGATIVE:  # the mean of a count
                error = rounding.of_values(value, xp.sqrt(xp.maximum(value, 1)), dtype, xp)
                errors.append(xp.where(value.max() < _LARGEST_COUNT, error, np.inf))
        return xp.asarray(errors).max()

    def data_rounding(self, y: np.ndarray, dtype: Any) -> float:
        """The same for data, whatever the parameters are."""
        return max(rounding.of_column(x, self.states, dtype) for x in y.reshape(len(y), -1).T)

    def _needs_float64(self) -> bool:
        shapes = {p.value.shape[: p.value.ndim - p.axes + 1] for p in parameters_of(self)}
        return len(shapes) == 1 and self.rounding(np.float32) > rounding.NEGLIGIBLE

    def partly_missing(self, present: Any) -> Any:
        """The entries that are missing from an observation whose other entries are there."""
        return ~present & present.any(-1, keepdims=True) if self.event_shape else present & False

    def present_log_density(self, y: Array, present: Array) -> Array:
        return jnp.where(_whole(present), self.log_density(y), 0)

    def present_statistics(self, y: Array, present: Array, weights: Array) -> Any:
        return self.statistics(y, jnp.where(_whole(present), weights, 0))


def _whole(present: Array) -> Array:
    return present.reshape(len(present), -1).all(1, keepdims=True)
