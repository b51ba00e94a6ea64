"""Extra zeros, for any family of counts or of positive numbers."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.modules import unchecked
from jaxhmm.errors import InputError
from jaxhmm.model.families.beta import Beta
from jaxhmm.model.families.family import Emission, Reads
from jaxhmm.model.families.negative_binomial import NegativeBinomial
from jaxhmm.model.families.poisson import Poisson
from jaxhmm.model.families.positive import GammaFamily, Lognormal, Weibull
from jaxhmm.model.families.special import logs_of_probability
from jaxhmm.model.parameters import parameter, with_values
from jaxhmm.model.transforms import Constraint, namespace

_LEAST_SHARE_OF_ZEROS = 0.1  # that a first guess for counts takes for extra ones

_MADE_ON_DEMAND: dict[type[Emission], type[Emission]] = {}


class ZeroInflated(Emission):
    """Makes a family give 0 with some probability, and otherwise what it would have given.

    It comes first among the bases, as in `class Mine(ZeroInflated, MyCounts)`. A family with
    `is_discrete` keeps its own zeros too. For any other, these are the only zeros.

    Attributes:
        zero: [state] probabilities of such a zero, above 0 and below 1. It follows the family's
            own parameters.
    """

    zero: Array = parameter(Constraint.UNIT_INTERVAL)

    @classmethod
    def plain_kind(cls) -> type[Emission]:
        """The family that is inflated."""
        bases = (kind for kind in cls.__mro__ if issubclass(kind, Emission))
        return next(kind for kind in bases if not issubclass(kind, ZeroInflated))

    @property
    def plain(self) -> Emission:
        """The same parameters, without the extra zeros."""
        kind = self.plain_kind()
        return unchecked(kind, **{x.name: getattr(self, x.name) for x in dataclasses.fields(kind)})

    def _joined(self, plain: Emission, zero: Any) -> Self:
        return with_values(self, [*jax.tree.leaves(plain), zero])

    def log_density(self, y: Array) -> Array:
        is_zero = (y == 0)[:, None]
        log_zero, log_rest = logs_of_probability(self.zero)
        if self.is_discrete:
            plain = log_rest + self.plain.log_density(y)
            return jnp.where(is_zero, jnp.logaddexp(log_zero, plain), plain)
        # In place of a zero, a value that the family supports keeps the derivatives finite.
        largest = y.max(initial=0)
        positive = jnp.where(y == 0, jnp.where(largest > 0, largest, 0.5), y)
        return jnp.where(is_zero, log_zero, log_rest + self.plain.log_density(positive))

    def sample(self, key: Array, states: Array) -> Array:
        zero_key, plain_key = jax.random.split(key)
        is_zero = jax.random.bernoulli(zero_key, self.zero[states])
        return jnp.where(is_zero, 0, self.plain.sample(plain_key, states))

    def sample_like(self, key: Array, states: Array, y: Array) -> Array:
        return self.sample(key, states)

    def supports(self, y: Any) -> Any:
        return (y == 0) | self.plain.supports(y)

    def support(self, column: int) -> str:
        plain = self.plain.support(column)
        return plain if self.is_discrete else f"0, or {plain.partition(' (zero_inflated')[0]}"

    def expectation(self) -> Any:
        return (1 - self.zero) * self.plain.expectation()

    def bracket(self, y: np.ndarray) -> Any:
        plain = self.plain.bracket(y)
        if plain is None:
            return None
        zero = np.asarray(self.zero, np.float64)
        below, through = (zero + (1 - zero) * x for x in plain)
        return np.where(y[:, None] > 0, below, 0), through

    def guess(self, y: np.ndarray) -> Self:
        share = ((y == 0).sum() + 0.5) / ((~np.isnan(y)).sum() + 1)
        plain = self.plain.guess(np.where(y == 0, np.nan, y))
        own = plain.bracket(np.zeros(1)) if self.is_discrete else None
        if own is not None:  # the family's own zeros explain some
            share = max(share - own[1].max(), _LEAST_SHARE_OF_ZEROS * share)
        return self._joined(plain, np.full(self.zero.shape, share))

    @property
    def has_floors(self) -> bool:
        return self.plain.has_floors

    def floors(self, y: Array) -> Self:
        plain = self.plain.floors(y if self.is_discrete else jnp.where(y == 0, jnp.nan, y))
        return self._joined(plain, jnp.full_like(self.zero, -jnp.inf))

    def observation_sds(self) -> list[Any]:
        return [*self.plain.observation_sds(), namespace(self.zero).full_like(self.zero, 0.5)]

    def estimate_sds(self) -> list[Any]:
        return [*self.plain.estimate_sds(), jnp.sqrt(self.zero * (1 - self.zero))]

    def rounding(self, dtype: Any) -> Any:
        return self.plain.rounding(dtype)


class ZeroInflatedPoisson(ZeroInflated, Poisson):
    """A Poisson count or an extra 0 at each step. Observations are [time].

    Attributes:
        rate: As in `Poisson`.
        zero: [state] probabilities of an extra 0.
    """


class ZeroInflatedNegativeBinomial(ZeroInflated, NegativeBinomial):
    """A negative binomial count or an extra 0 at each step. Observations are [time].

    Attributes:
        mean, size: As in `NegativeBinomial`.
        zero: [state] probabilities of an extra 0.
    """


class ZeroInflatedGamma(ZeroInflated, GammaFamily):
    """A gamma distributed number or 0 at each step. Observations are [time].

    Attributes:
        mean, sd: Those of the values above 0, as in `GammaFamily`.
        zero: [state] probabilities of 0.
    """


class ZeroInflatedWeibull(ZeroInflated, Weibull):
    """A Weibull distributed number or 0 at each step. Observations are [time].

    Attributes:
        scale, shape: Those of the values above 0, as in `Weibull`.
        zero: [state] probabilities of 0.
    """


class ZeroInflatedLognormal(ZeroInflated, Lognormal):
    """A lognormal number or 0 at each step. Observations are [time].

    Attributes:
        location, scale: Those of the values above 0, as in `Lognormal`.
        zero: [state] probabilities of 0.
    """


class ZeroInflatedBeta(ZeroInflated, Beta):
    """A beta distributed number or 0 at each step. Observations are [time].

    Attributes:
        mean, precision: Those of the values above 0, as in `Beta`.
        zero: [state] probabilities of 0.
    """


def is_made_on_demand(kind: type[Emission]) -> bool:
    return kind in _MADE_ON_DEMAND.values()


def zero_inflated(kind: type[Emission], name: str) -> type[Emission]:
    """The inflated form of a user's family, which has that name. It is made once."""
    if kind not in _MADE_ON_DEMAND:
        body = {
            "__module__": kind.__module__,
            "__annotations__": {"zero": Array},
            # By keyword, since the family's own fields may have defaults.
            "zero": parameter(Constraint.UNIT_INTERVAL, kw_only=True),
            "is_discrete": _holds_counts(kind, name),
        }
        metaclass: Any = type(kind)
        _MADE_ON_DEMAND[kind] = metaclass(
            f"ZeroInflated{kind.__name__}", (ZeroInflated, kind), body
        )
    return _MADE_ON_DEMAND[kind]


def _holds_counts(kind: type[Emission], name: str) -> bool:
    """True for counts, and False for positive numbers. Any other family is refused."""
    refusal = f"zero_inflated_{name} is not a family"
    if any(field.name == "zero" for field in dataclasses.fields(kind)):
        raise InputError(f"{refusal}, because {name} already has a parameter called zero")
    if kind.reads is Reads.NUMBER:
        negative, fraction, one = kind.blank(1, 0).supports(np.array([-1, 0.5, 1]))
        if kind.is_discrete or not negative:
            return kind.is_discrete or bool(one and not fraction)
    is_users = not kind.__module__.startswith("jaxhmm.")
    remedy = ". A family of your own says so with `is_discrete = True`, or with `supports`"
    raise InputError(
        f"{refusal}: only counts and positive numbers can have extra zeros, and {name} is for "
        f"neither{remedy if is_users else ''}"
    )
