"""A real number at each step."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from scipy.special import ndtr

from jaxhmm._jax.generators import normals, subkeys
from jaxhmm._jax.sorting import ascending
from jaxhmm.model.conjugate import log_gamma
from jaxhmm.model.families.emission_prior import EmissionPrior
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.rough import in_every_state, seen, spread_of, with_floors
from jaxhmm.model.parameters import parameter
from jaxhmm.model.transforms import Constraint

SD_FLOOR = 1e-6  # in a point fit, as a share of the data's standard deviation

# The weight, and the sums of deviations and of their squares. Deviations are from the current
# mean, so that data far from zero lose no digits.
Moments = tuple[Array, Array, Array]


def _centre_and_spread(y: Array) -> tuple[Array, Array]:
    """The mean and sd of the data. Constant data take their size as their spread."""
    is_seen = ~jnp.isnan(y)
    count = jnp.maximum(is_seen.sum(), 1)
    # Sums are taken about one of the values, so that data far from 0 lose no digits.
    anchor = jnp.nan_to_num(jnp.where(is_seen, y, -jnp.inf).max(), neginf=0)
    shift = jnp.nan_to_num(jnp.where(is_seen, y - anchor, 0).sum() / count)
    spread = jnp.sqrt((jnp.where(is_seen, y - anchor - shift, 0) ** 2).sum() / count)
    centre = anchor + shift
    return centre, jnp.where(spread > 0, spread, jnp.maximum(jnp.abs(centre), 1))


def lowest_sd(y: Array, like: Array) -> Array:
    """The floor of a scale parameter, shaped `like` it."""
    return jnp.full_like(like, SD_FLOOR * _centre_and_spread(y.astype(like.dtype))[1])


def _squares_about(shift: Array, moments: Moments) -> Array:
    weight, first, second = moments
    return jnp.maximum(second - shift * (2 * first - shift * weight), 0)


class Gaussian(Emission):
    """A normally distributed number at each step. Observations are [time].

    Attributes:
        mean: [state] means.
        sd: [state] standard deviations, above 0.
    """

    mean: Array = parameter(Constraint.REAL, unit="sd")
    sd: Array = parameter(Constraint.POSITIVE)

    def log_density(self, y: Array) -> Array:
        # Capped, so that a tiny sd makes an observation very unlikely, but never impossible.
        z = (y[:, None] - self.mean) * (math.sqrt(0.5) / self.sd)
        half_square = jnp.where(z * z > 5e27, 5e27, z * z)
        return -(jnp.log(self.sd) + math.log(2 * math.pi) / 2) - half_square

    def sample(self, key: Array, states: Array) -> Array:
        noise = jax.random.normal(key, states.shape, self.mean.dtype)
        return self.mean[states] + self.sd[states] * noise

    def statistics(self, y: Array, weights: Array) -> Moments:
        deviation = y[:, None] - self.mean
        return weights.sum(0), (weights * deviation).sum(0), (weights * deviation**2).sum(0)

    def maximise(self, statistics: Moments, held: Self) -> "Gaussian":
        weight, first, _ = statistics
        shift = jnp.where(held.mean, 0, first / weight)
        return Gaussian(self.mean + shift, jnp.sqrt(_squares_about(shift, statistics) / weight))

    def weighted_log_density(self, statistics: Moments, other: Self) -> Array:
        # In units of this sd, because second derivatives form high powers of the other one.
        weight, first, second = statistics
        standard = (weight, first / self.sd, second / self.sd**2)
        squares = _squares_about((other.mean - self.mean) / self.sd, standard)
        ratio = other.sd / self.sd
        return -weight * jnp.log(ratio) - squares / ratio**2 / 2

    def default_prior(self, y: Array) -> "NormalInverseGamma":
        """Worth about two observations on each sd, and next to nothing on each mean.

        The guess at a state's sd comes from where the data lie densest, so that states which are
        far apart do not inflate it.
        """
        y = y.astype(self.mean.dtype)
        centre, spread = _centre_and_spread(y)
        ordered = ascending(y)
        span = jnp.maximum(jnp.isfinite(y).sum() // (2 * self.states), 5)
        widths = ordered.at[jnp.arange(len(y)) + span].get(mode="fill") - ordered
        narrowest = jnp.where(widths > 0, widths, jnp.inf).min()
        sd = jnp.clip(narrowest / 1.349, SD_FLOOR * spread, spread)
        return NormalInverseGamma(centre, (sd / spread / 10) ** 2, jnp.ones_like(sd), sd**2 / 2)

    def floors(self, y: Array) -> Self:
        return with_floors(self, sd=lowest_sd(y, self.sd))

    def guess(self, y: np.ndarray) -> Self:
        values = seen(y)
        return in_every_state(self, mean=values.mean(), sd=spread_of(values))

    def estimate_sds(self) -> list[Any]:
        return [self.sd, self.sd * math.sqrt(0.5)]

    def expectation(self) -> Array:
        return self.mean

    def bracket(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        below = ndtr((y[:, None] - np.asarray(self.mean)) / np.asarray(self.sd))
        return below, below


class NormalInverseGamma(EmissionPrior):
    """The conjugate prior of `Gaussian`.

    sd**2 ~ InverseGamma(shape, scale), and a state's mean ~ Normal(mean, sd**2 / weight). Each
    field is one number, or [state].

    Attributes:
        mean: The centre of the prior on a state's mean.
        weight: How many observations that centre is worth.
        shape: The shape of the inverse gamma prior on a state's variance.
        scale: Its scale, in the data's units squared.
    """

    mean: Array = parameter(Constraint.REAL)
    weight: Array = parameter(Constraint.POSITIVE)
    shape: Array = parameter(Constraint.POSITIVE)
    scale: Array = parameter(Constraint.POSITIVE)

    def _with_prior_mean(self, emission: Gaussian, statistics: Moments) -> Moments:
        weight, first, second = statistics
        pull = self.weight * (self.mean - emission.mean)
        return weight + self.weight, first + pull, second + pull * (self.mean - emission.mean)

    def draw(self, key: Array, emission: Gaussian, statistics: Moments) -> Gaussian:
        sd_key, mean_key = subkeys(key, 2)
        moments = self._with_prior_mean(emission, statistics)
        shift = moments[1] / moments[0]
        scale = self.scale + _squares_about(shift, moments) / 2
        log_sd = (jnp.log(scale) - log_gamma(sd_key, self.shape + statistics[0] / 2)) / 2
        # A vague prior on an empty state reaches sds whose squares no float can hold.
        sd = jnp.exp(jnp.minimum(log_sd, math.log(jnp.finfo(log_sd.dtype).max) / 3))
        noise = normals(mean_key, sd.shape, sd.dtype)
        return Gaussian(emission.mean + shift + noise * sd / jnp.sqrt(moments[0]), sd)

    def mode(self, emission: Gaussian, statistics: Moments, held: Gaussian) -> Gaussian:
        moments = self._with_prior_mean(emission, statistics)
        shift = jnp.where(held.mean, 0, moments[1] / moments[0])
        squares = 2 * self.scale + _squares_about(shift, moments)
        variance = squares / (statistics[0] + 2 * self.shape + 2)
        return Gaussian(emission.mean + shift, jnp.sqrt(variance))

    def log_density(self, emission: Gaussian) -> Array:
        constant = self.shape * jnp.log(self.scale) - gammaln(self.shape)
        constant += jnp.log(2 * self.weight / math.pi) / 2
        # Divided before they are squared, so that the derivatives hold on any scale.
        z = (emission.mean - self.mean) / emission.sd
        squares = (jnp.sqrt(self.scale) / emission.sd) ** 2 + self.weight * z**2 / 2
        power = (2 * self.shape + 2) * jnp.log(emission.sd)
        return (constant - power - squares).sum()
