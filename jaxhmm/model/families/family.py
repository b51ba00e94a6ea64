"""What an emission family owes to the rest of the library."""

import abc
import dataclasses
import enum
import itertools
import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax import rounding
from jaxhmm._jax.compiling import is_concrete
from jaxhmm.errors import InputError
from jaxhmm.model.families.emission_prior import EmissionPrior
from jaxhmm.model.families.link_normal import LinkNormal
from jaxhmm.model.families.scale import link_sds, pooled_fit
from jaxhmm.model.families.scoring import StateCoordinates, Weighted
from jaxhmm.model.parameters import Parameterised, parameters_of

_LARGEST_COUNT = 1e18  # that an integer of 64 bits holds
_DEFINITIONS = itertools.count(1)


class Reads(enum.Enum):
    """What an observation is, in a table.

    Attributes:
        NUMBER: One column of numbers.
        LABEL: One column of categories, which the family sees as 0, 1, 2, ...
        COLUMNS: Several columns of numbers, as in "a+b:family". A matrix has as many columns.
    """

    NUMBER = enum.auto()
    LABEL = enum.auto()
    COLUMNS = enum.auto()


class Emission(Parameterised):
    """The distribution of an observation in each state.

    A family declares its arrays with `jaxhmm.parameter`, and gives `log_density` and `sample`.
    That is enough for every fit and study. One with a conjugate prior is fitted faster if it also
    gives `statistics`, `maximise` and `default_prior`.

    `y` always has time as its first axis, and only `default_prior`, `guess` and `floors` see NaN.

    Attributes:
        reads: What a table holds for the family: a number (the default), a label, or a column for
            each category.
        is_discrete: Whether observations are counts or labels.
        shares: The names of the parameters that a fit to a table gives one value for all states.
        proportional: Pairs of a positive parameter and an earlier one. The first grows in
            proportion to the second if only the distribution's scale does, so their estimates are
            correlated. `optimise` takes fewer steps if it knows that.
    """

    reads: ClassVar[Reads] = Reads.NUMBER
    is_discrete: ClassVar[bool] = False
    shares: ClassVar[tuple[str, ...]] = ()
    proportional: ClassVar[tuple[tuple[str, str], ...]] = ()
    definition: ClassVar[int] = 0  # its place in the order in which families were defined

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.definition = next(_DEFINITIONS)

    @abc.abstractmethod
    def log_density(self, y: Array) -> Array:
        """The log-density of each observation in each state.

        Args:
            y: [time, ...] observations.

        Returns:
            [time, state] log-densities.
        """

    @abc.abstractmethod
    def sample(self, key: Array, states: Array) -> Array:
        """Draw an observation for each step of a path.

        Args:
            key: From `jax.random.key`.
            states: [time] states.

        Returns:
            [time, ...] observations.
        """

    # The fast path.

    def statistics(self, y: Array, weights: Array) -> Any:
        """The sufficient statistics of each state.

        Args:
            y: [time, ...] observations.
            weights: [time, state]: how much each step counts for each state.

        Returns:
            Weighted sums over time, as an array or a tuple of them. They may depend on `self`.
        """
        return None

    def maximise(self, statistics: Any, held: Self) -> Self:
        """The parameters that maximise the weighted log-density.

        Args:
            statistics: What `statistics` gave.
            held: The family with a mask in place of each array. The caller restores the held
                entries, and any that are not finite, so the masks matter only where one estimate
                depends on another.

        Returns:
            The family with new parameters.
        """
        raise NotImplementedError

    def default_prior(self, y: Array) -> EmissionPrior:
        """A weak prior on the scale of the data.

        Args:
            y: [time, ...] observations, with NaN where they are missing.

        Returns:
            The prior. Without the fast path, it is a `LinkNormal`.
        """
        return LinkNormal.weak(self, y)

    def weighted_log_density(self, statistics: Any, other: Self) -> Array:
        """The weighted log-density from the statistics alone. It speeds up multilevel fits.

        Args:
            statistics: What this family's `statistics` gave.
            other: The family with the parameters at which to evaluate it.

        Returns:
            [state] log-densities, up to a constant that does not depend on `other`.
        """
        raise NotImplementedError

    def table(self) -> Array | None:
        """[value, state] likelihoods, if observations are 0, 1, 2, ... up to a fixed count."""
        return None

    def table_statistics(self, counts: Array) -> Any:
        """The statistics, from [value, state] counts."""
        return self.statistics(jnp.arange(len(counts)), counts)

    # What a family may add.

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one observation: () or (columns,)."""
        return ()

    def supports(self, y: Any) -> Any:
        """Which values are possible.

        Args:
            y: [time, ...] finite values, in a NumPy or JAX array.

        Returns:
            Booleans of the same shape.
        """
        return y == y

    def support(self, column: int) -> str:
        """The possible values in words, for an error message.

        Args:
            column: The column of the observation that is at fault, counted from 0.

        Returns:
            A phrase such as "a count (0, 1, 2, ...)".
        """
        return f"a finite value that {type(self).__name__} supports"

    def expectation(self) -> Any:
        """[state, ...]: the mean observation, for forecasts. By default it is simulated."""
        return _simulated_mean(self)

    def bracket(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The distribution function just below and at each value, for pseudo-residuals only.

        A parameter that varies by step has time as an extra first axis.

        Args:
            y: [time, ...] observations, in NumPy.

        Returns:
            [time, state] P(Y < y) and P(Y <= y), in NumPy. None if the family does not give them.
        """
        return None

    def sample_like(self, key: Array, states: Array, y: Array) -> Array:
        """As `sample`, keeping whatever the likelihood takes as given, such as the trials.

        Args:
            key: From `jax.random.key`.
            states: [time] states.
            y: The [time, ...] observations that are replicated.

        Returns:
            [time, ...] new observations.
        """
        return self.sample(key, states)

    def guess(self, y: np.ndarray) -> Self:
        """Rough parameters that suit all the data, from which a fit can start.

        Args:
            y: [time, ...] observations in NumPy, with NaN where they are missing.

        Returns:
            The family with the same NumPy float64 parameters in every state. By default, they
            are those of one state fitted to the data.
        """
        with jax.enable_x64(True):
            exact = jax.tree.map(lambda x: np.asarray(x, np.float64), self)
            pooled = jax.device_get(pooled_fit(exact, np.asarray(y, np.float64)))
        guessed: Self = jax.tree.map(lambda x: np.repeat(x, self.states, 0), pooled)
        return guessed

    def floors(self, y: Array) -> Self:
        """The lowest value of each parameter in a point fit, where the likelihood is unbounded.

        Args:
            y: [time, ...] observations, with NaN where they are missing.

        Returns:
            The family with a floor in place of each parameter, and -inf where there is none.
        """
        lowest: Self = jax.tree.map(lambda x: jnp.full_like(x, -jnp.inf), self)
        return lowest

    # What the library works out from those.

    @classmethod
    def defines(cls, method: str) -> bool:
        """Whether the family has that optional method for its own density, not a parent's."""
        densities = [kind for kind in cls.__mro__ if "log_density" in vars(kind)]
        owner = next(kind for kind in cls.__mro__ if method in vars(kind))
        return not issubclass(densities[1], owner)

    @property
    def is_conjugate(self) -> bool:
        return all(map(self.defines, ("statistics", "maximise", "default_prior")))

    @property
    def has_floors(self) -> bool:
        return type(self).floors is not Emission.floors

    @classmethod
    def blank(cls, states: int, categories: int) -> Self:
        """Valid parameters that say nothing, from which a fit takes the shapes."""
        values = {}
        for field in dataclasses.fields(cls):
            where = f"{cls.__name__}.{field.name}"
            if "constraint" not in field.metadata:
                if field.default is field.default_factory is dataclasses.MISSING:
                    raise InputError(f"{where} is not estimated, so for a table it needs a default")
                continue
            if field.metadata["axes"] > 1 and cls.reads is Reads.NUMBER:
                raise InputError(
                    f"{where} is a matrix, but one column of numbers does not say how wide. "
                    "Declare a parameter for each of its columns"
                )
            shape = (states, *[max(categories, 1)] * (field.metadata["axes"] - 1))
            values[field.name] = field.metadata["constraint"].value.neutral(shape)
        return cls(**values)

    @property
    def states(self) -> int:
        first = parameters_of(self)[0]
        return first.value.shape[-first.axes]

    def accepts(self, y: Any) -> Any:
        return (abs(y) < math.inf) & self.supports(y)

    def observation_sds(self) -> list[Any]:
        """For each array: how precisely one observation measures each of its entries."""
        parameters = parameters_of(self)
        if self.is_conjugate:
            return [p.transform.observation_sd(p.value, p.unit) for p in parameters]
        # The states are independent, so any axes of a batch can be taken for more of them.
        flat = [
            p.value.reshape(-1, *p.value.shape[p.value.ndim - p.axes + 1 :]) for p in parameters
        ]
        family = jax.tree.unflatten(jax.tree.structure(self), flat)
        by_link = StateCoordinates(family).arrays(link_sds(family))
        sds = []
        for p, sd in zip(parameters, by_link, strict=True):
            if p.transform.is_row:
                sds.append(p.transform.observation_sd(p.value, None))
            else:
                sds.append(sd.reshape(p.value.shape) * p.transform.slope(p.value))
        return sds

    def estimate_sds(self) -> list[Any]:
        """The same from Fisher's information, if the family knows it. They scale a climb's steps.

        Unlike `observation_sds`, which also set priors' scales, they may be infinite.
        """
        return self.observation_sds()

    def kind_of_prior(self) -> type[EmissionPrior]:
        """The class of the default prior."""
        if not self.is_conjugate:
            return LinkNormal
        y = np.ones((1, *self.event_shape), np.float32)
        return type(jax.eval_shape(lambda family, y: family.default_prior(y), self, y))

    def as_prior(self, given: Any, y: Array) -> EmissionPrior:
        """The prior that a user's `Prior(emission=given)` means."""
        name = type(self).__name__
        usual = self.kind_of_prior()
        prior = given
        if given is None:
            prior = (
                self.default_prior(y) if self.defines("default_prior") else LinkNormal.weak(self, y)
            )
        is_custom = self.is_conjugate and not type(prior).__module__.startswith("jaxhmm.")
        if not isinstance(prior, EmissionPrior) or not (isinstance(prior, usual) or is_custom):
            unless = "" if self.is_conjugate else ", unless it defines statistics and maximise"
            raise InputError(f"the emission prior of {name} must be a {usual.__name__}{unless}")
        return prior

    def rounding(self, dtype: Any) -> Any:
        """How far `dtype` moves these parameters, in sds of an observation. They may be traced."""
        parameters = [p for p in parameters_of(self) if not p.transform.is_row]
        xp: Any = np if is_concrete([p.value for p in parameters]) else jnp
        errors = [0.0]
        scales = [xp.asarray(p.value, float).max() for p in parameters if not p.transform.has_unit]
        for p in parameters:
            value = xp.asarray(p.value, float)
            unit = xp.asarray([1, *scales]).max() if p.unit is None else xp.asarray(p.unit, float)
            sd = p.transform.observation_sd(value, unit)
            if p.transform.has_zeros:  # a count, which is known no better than to 1
                sd = xp.where(value < _LARGEST_COUNT, xp.maximum(sd, 1), 0)
            errors.append(rounding.of_values(value, sd, dtype, xp))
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

    def columns(self, rows: Any) -> list[Any]:
        """Each outcome's part of [time, ...] data."""
        return [rows]

    def weighted(self, y: Array, present: Array, weights: Array) -> list[Weighted]:
        """For each outcome: its data, with no weight where they are missing."""
        return [Weighted(y, jnp.where(_whole(present), weights, 0))]


def _whole(present: Array) -> Array:
    return present.reshape(len(present), -1).all(1, keepdims=True)


@jax.jit
def _simulated_mean(family: Emission) -> Array:
    """Every state gets the same random numbers, so that their order is not left to chance."""
    first = parameters_of(family)[0]
    if first.value.ndim > first.axes:
        return jax.vmap(_simulated_mean)(family)
    key = jax.random.key(0, impl="threefry2x32")

    def mean_of(state: Array) -> Array:
        return family.sample(key, jnp.full(20_000, state)).mean(0, dtype=first.value.dtype)

    return jnp.asarray(jax.lax.map(mean_of, jnp.arange(family.states)))
