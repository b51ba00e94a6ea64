"""The distributions of a semi-Markov chain's stays. A stay is 1 + a count."""

import abc
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import betainc, gammainc

from jaxhmm._jax.compiling import is_concrete
from jaxhmm._jax.modules import changed, unchecked
from jaxhmm.errors import InputError, one_of
from jaxhmm.model.parameters import Parameterised, parameter, parameters_of, whole_number
from jaxhmm.model.transforms import Constraint
from jaxhmm.model.transitions.chain import MOST_COPIES
from jaxhmm.model.transitions.stay_error import error_of_one_stay, shortest_that

FIRST_MEAN = 8.0  # in steps: the first guess, and the centre of the default prior

_AIM = 1e-8  # for the error of one stay, where `longest` is not given
_TOLERABLE = 1e-4  # the same, where the limit on the ages keeps it from that aim


class Stays(Parameterised):
    """How long each state's stays last.

    Attributes:
        mean: [state] mean stays in steps, above 1.
        longest: The number of ages that a state has. A stay's probability is exact for any shorter
            length, and from there on it falls geometrically, at the rate that keeps the mean.
    """

    family: ClassVar[str]

    mean: Array = parameter(Constraint.ABOVE_ONE)
    longest: int = eqx.field(static=True, default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        name = type(self).__name__
        for p in parameters_of(self):
            if p.value.ndim == 0 or p.value.shape != self.mean.shape:
                raise InputError(
                    f"{name} {p.name} has shape {p.value.shape}, but needs a number for each state"
                )
        if self.longest is None:
            self.longest = self._chosen_longest()
        self.longest = whole_number(f"{name} longest", self.longest, 2, self.most_ages)

    def _chosen_longest(self) -> int:
        name = type(self).__name__
        if not is_concrete(self):
            raise InputError(
                f"{name} longest sets an array's shape, so it must be given where the parameters "
                "are traced, as under jit, vmap or grad"
            )

        longest = shortest_that(lambda x: self._error_at(x) <= _AIM, self.most_ages)
        if (error := self._error_at(longest)) > _TOLERABLE:
            raise InputError(
                f"{name} mean is up to {np.max(np.asarray(self.mean)):g} steps, but "
                f"{self.states} states can have only {longest} ages each, which leaves an error "
                f"of {error:.2g} in a stay. Use longer steps, or accept that with longest={longest}"
            )
        return longest

    def _error_at(self, longest: int) -> float:
        return float(np.max(error_of_one_stay(self.with_longest(longest))))

    @property
    def ages_needed(self) -> int:
        """Its own if they leave a tolerable error at its concrete parameters, and else more."""
        if not self._error_at(self.longest) > _TOLERABLE:
            return self.longest
        return shortest_that(lambda x: self._error_at(x) <= _AIM, self.most_ages)

    @classmethod
    def blank(cls, states: int, longest: int) -> Self:
        """NumPy stays at the first guess."""
        return unchecked(cls, mean=np.full(states, FIRST_MEAN), longest=longest)

    @property
    def states(self) -> int:
        return self.mean.shape[-1]

    @property
    def most_ages(self) -> int:
        return MOST_COPIES // self.states

    def with_longest(self, longest: int) -> Self:
        longer: Self = changed(self, longest=longest)
        return longer

    def in_numpy(self) -> Self:
        """With float64 arrays."""
        converted: Self = jax.tree.map(lambda x: np.asarray(x, float), self)
        return converted

    def as_table(self) -> dict[str, Any]:
        """With the keys of a model file."""
        arrays = {p.name: np.asarray(p.value).tolist() for p in parameters_of(self)}
        return {"family": self.family, **arrays, "longest": self.longest}

    @property
    def mean_count(self) -> Array:
        """[state] steps after a stay's first. Rounding never makes that 0."""
        return jnp.maximum(self.mean - 1, jnp.finfo(self.mean.dtype).eps)

    @property
    @abc.abstractmethod
    def dispersion(self) -> Any:
        """[state]: the count's variance over its mean."""

    @abc.abstractmethod
    def log_shortest(self) -> Array:
        """[state]: log P(the count is 0)."""

    @abc.abstractmethod
    def log_ratios(self, counts: Array) -> Array:
        """[state, count]: log P(count + 1) - log P(count)."""

    @abc.abstractmethod
    def at_least(self, counts: np.ndarray) -> np.ndarray:
        """[..., state, count]: P(the count is that or more), for NumPy stays and counts from 1."""


class PoissonStays(Stays):
    """Stays of 1 + a Poisson count. They are far more regular than geometric ones.

    Attributes:
        mean: [state] mean stays in steps, above 1.
        longest: The age from which the distribution's tail is geometric. By default, one at which
            that changes a stay's distribution by at most 1e-8.
    """

    family = "poisson"

    @property
    def dispersion(self) -> Any:
        return 1 + 0 * self.mean

    def log_shortest(self) -> Array:
        return -self.mean_count

    def log_ratios(self, counts: Array) -> Array:
        return jnp.log(self.mean_count)[..., None] - jnp.log1p(counts)

    def at_least(self, counts: np.ndarray) -> np.ndarray:
        return np.asarray(gammainc(counts, self.mean[..., None] - 1))


class NegativeBinomialStays(Stays):
    """Stays of 1 + a negative binomial count, whose variance is its mean + mean**2 / size.

    Attributes:
        mean: [state] mean stays in steps, above 1.
        size: [state], above 0. At 1 the stays are geometric, as in an `HMM`. Above 1 they are more
            regular, with Poisson stays as the limit, and below 1 they are less so.
        longest: The age from which the distribution's tail is geometric. By default, one at which
            that changes a stay's distribution by at most 1e-8.
    """

    family = "negative_binomial"

    size: Array = parameter(Constraint.POSITIVE)

    @classmethod
    def blank(cls, states: int, longest: int) -> Self:
        geometric: Self = changed(super().blank(states, longest), size=np.ones(states))
        return geometric

    @property
    def dispersion(self) -> Any:
        return 1 + (self.mean - 1) / self.size

    def log_shortest(self) -> Array:
        return -self.size * jnp.log1p(self.mean_count / self.size)

    def log_ratios(self, counts: Array) -> Array:
        mean = self.mean_count[..., None]
        size = self.size[..., None]
        return jnp.log(mean) - jnp.log1p(counts) + jnp.log((size + counts) / (size + mean))

    def at_least(self, counts: np.ndarray) -> np.ndarray:
        mean = self.mean[..., None] - 1
        size = np.minimum(self.size[..., None], 1e12)  # as good as Poisson
        return np.asarray(betainc(counts, size, mean / (mean + size)))


STAY_FAMILIES: dict[str, type[Stays]] = {x.family: x for x in (PoissonStays, NegativeBinomialStays)}


def stays_named(family: Any, option: str = "stays") -> type[Stays]:
    return STAY_FAMILIES[one_of(option, family, tuple(STAY_FAMILIES))]
