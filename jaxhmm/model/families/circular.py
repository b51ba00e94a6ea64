"""An angle at each step: the von Mises and wrapped Cauchy families."""

import abc
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import i0e

from jaxhmm._jax.numerics import polynomial
from jaxhmm.model.families import rough
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.special import capped, log_of
from jaxhmm.model.parameters import parameter
from jaxhmm.model.transforms import CIRCLE, Constraint
from jaxhmm.model.transforms.elementwise import ANGLE_SLACK

_ASYMPTOTIC_FROM = 50.0
_ASYMPTOTIC_SERIES = [
    math.prod((2 * j - 1) ** 2 / (8 * j) for j in range(1, k + 1)) for k in range(11)
]
_RESULTANTS = (0.05, 1 - 1e-6)  # of a first guess


def _of_half_angles(y: Array) -> tuple[Array, Array]:
    """sin(y / 2) and cos(y / 2), or minus both. Unlike XLA's functions, the series vectorise."""
    turns = jnp.floor(y / math.tau + 0.5)
    half = (y - turns * math.tau) / 2
    powers = range(0, jnp.finfo(y.dtype).nmant // 3 + 8, 2)
    sine, cosine = (
        polynomial([(-1) ** (n // 2) / math.factorial(n + odd) for n in powers], half * half)
        for odd in (1, 0)
    )
    return half * sine, cosine


class CircularFamily(Emission):
    """A distribution that is symmetric about its mean direction."""

    mean: Array = parameter(Constraint.CIRCLE)

    @abc.abstractmethod
    def _turns(self, deviation: np.ndarray) -> np.ndarray:
        """An integral of the density up to that deviation from the mean. It gains 1 each turn."""

    @abc.abstractmethod
    def _concentration_for(self, resultant: float) -> float:
        """The concentration at which the cosine of a deviation has about that mean."""

    def _haversine(self, y: Array) -> Array:
        """[time, state] sin((y - mean) / 2)**2. Unlike 1 - cos, it keeps its digits near 0."""
        sines, cosines = _of_half_angles(y.astype(self.mean.dtype)[:, None])
        sine = sines * jnp.cos(self.mean / 2) - cosines * jnp.sin(self.mean / 2)
        return sine * sine

    def supports(self, y: Any) -> Any:
        return (y >= -math.pi - ANGLE_SLACK) & (y <= math.tau + ANGLE_SLACK)

    def support(self, column: int) -> str:
        return (
            "an angle in radians, from -pi to 2 pi. This looks like degrees: multiply the angles "
            "by pi / 180"
        )

    def expectation(self) -> Array:
        """The mean direction."""
        return self.mean

    def bracket(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Measured from -pi."""
        mean, angles = rough.in_float64(self.mean, y)
        deviation = CIRCLE.from_link(angles)[:, None] - mean
        below = np.clip(self._turns(deviation) - self._turns(-math.pi - mean), 0, 1)
        return below, below

    def guess(self, y: np.ndarray) -> Self:
        centre = np.exp(1j * rough.seen(y)).mean()
        concentration = self._concentration_for(np.clip(abs(centre), *_RESULTANTS))
        return rough.in_every_state(self, mean=np.angle(centre), concentration=concentration)

    def rounding(self, dtype: Any) -> Any:
        return rough.rounding_of(math.pi, self.observation_sds()[0], dtype)


def _wrapped_cauchy(key: Array, width: Array) -> Array:
    """Deviations from the mean. The tangent of half of one is Cauchy, with that scale."""
    return 2 * jnp.arctan(width * jax.random.cauchy(key, width.shape, width.dtype))


def _log_scaled_bessel(x: Array) -> Array:
    """log(I0(x) exp(-x)). For a large x, the derivative of `i0e` is lost to cancellation."""
    is_large = x > _ASYMPTOTIC_FROM
    log_large = jnp.log(jnp.where(is_large, x, _ASYMPTOTIC_FROM))
    series = polynomial(_ASYMPTOTIC_SERIES, jnp.exp(-log_large))
    asymptotic = jnp.log(series) - (log_large + math.log(math.tau)) / 2
    return jnp.where(is_large, asymptotic, jnp.log(i0e(jnp.where(is_large, 1, x))))


class VonMises(CircularFamily):
    """A von Mises angle at each step. Observations are [time] radians, from -pi to 2 pi.

    The density is proportional to exp(concentration * cos(y - mean)).

    Attributes:
        mean: [state] mean directions, in radians.
        concentration: [state], above 0. Near 0 the angle is uniform.
    """

    concentration: Array = parameter(Constraint.POSITIVE)

    def log_density(self, y: Array) -> Array:
        concentration = jnp.exp(capped(log_of(self.concentration), 2))
        constant = _log_scaled_bessel(concentration) + math.log(math.tau)
        return -2 * concentration * self._haversine(y) - constant

    def sample(self, key: Array, states: Array) -> Array:
        """By rejection from a wrapped Cauchy distribution, which accepts about 2 in 3 or more."""
        twice = 2 * self.concentration[states]
        # The ratio of the densities is proportional to c exp(-c), where c is at least `offset`.
        offset = (1 + 1 / (jnp.hypot(1, twice) + twice)) / 2
        width = jnp.sqrt(offset / (offset + twice))

        def propose(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            key, deviation, pending = carry
            key, proposal_key, uniform_key = jax.random.split(key, 3)
            proposal = _wrapped_cauchy(proposal_key, width)
            c = offset + twice * jnp.sin(proposal / 2) ** 2
            is_rejected = jax.random.uniform(uniform_key, c.shape, c.dtype) > c * jnp.exp(1 - c)
            return key, jnp.where(pending, proposal, deviation), pending & is_rejected

        start = (key, jnp.zeros_like(width), jnp.ones(width.shape, bool))
        _, deviation, _ = lax.while_loop(lambda carry: carry[2].any(), propose, start)
        return jnp.asarray(CIRCLE.from_link(self.mean[states] + deviation))

    def _turns(self, deviation: np.ndarray) -> np.ndarray:
        from scipy.stats import vonmises  # slow to import

        return np.asarray(vonmises.cdf(deviation, np.asarray(self.concentration, np.float64)))

    def _concentration_for(self, resultant: float) -> float:
        return resultant * (2 - resultant**2) / (1 - resultant**2)

    def observation_sds(self) -> list[Any]:
        return rough.with_usual_sds(
            self, mean=(self.concentration + 0.3) ** -0.5, concentration=self.concentration + 1
        )

    def estimate_sds(self) -> list[Any]:
        """From Fisher's information, to within a tenth."""
        square = self.concentration**2
        of_its_log = jnp.minimum(square / (2 + square), 0.6)
        return [(square + 4) ** 0.25 / self.concentration, self.concentration / of_its_log**0.5]


class WrappedCauchy(CircularFamily):
    """A wrapped Cauchy angle at each step. Observations are [time] radians, from -pi to 2 pi.

    Attributes:
        mean: [state] mean directions, in radians.
        concentration: [state] means of cos(y - mean), above 0 and below 1. Near 0 the angle is
            uniform.
    """

    concentration: Array = parameter(Constraint.UNIT_INTERVAL)

    def log_density(self, y: Array) -> Array:
        rho = jnp.minimum(self.concentration, 1 - jnp.finfo(self.concentration.dtype).epsneg)
        constant = jnp.log1p(-rho) + jnp.log1p(rho) - math.log(math.tau)
        return constant - jnp.log((1 - rho) ** 2 + 4 * rho * self._haversine(y))

    def sample(self, key: Array, states: Array) -> Array:
        rho = self.concentration[states]
        deviation = _wrapped_cauchy(key, (1 - rho) / (1 + rho))
        return jnp.asarray(CIRCLE.from_link(self.mean[states] + deviation))

    def _turns(self, deviation: np.ndarray) -> np.ndarray:
        rho = np.asarray(self.concentration, np.float64)
        across = 1 - rho + 2 * rho * np.sin(deviation / 2) ** 2  # 1 - rho cos(deviation)
        return np.asarray(deviation + 2 * np.arctan2(rho * np.sin(deviation), across)) / math.tau

    def _concentration_for(self, resultant: float) -> float:
        return resultant

    def observation_sds(self) -> list[Any]:
        rho = self.concentration
        sd = (1 - rho**2) / math.sqrt(2)
        return rough.with_usual_sds(self, mean=sd / (rho + 0.4 * (1 - rho)), concentration=sd)
