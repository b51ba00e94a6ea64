"""A count at each step."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from scipy.special import pdtr

from jaxhmm._jax.numerics import SMALLEST_PROBABILITY, safe_log, weighted_log
from jaxhmm.errors import InputError
from jaxhmm.model.conjugate import log_gamma, mode_counts, posterior_concentration, with_inner_mode
from jaxhmm.model.families.emission_prior import EmissionPrior
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.rough import in_every_state, seen
from jaxhmm.model.parameters import parameter, with_values
from jaxhmm.model.transforms import Constraint

_NORMAL_FROM = 10_000
_STIRLING_FROM = {32: 3, 64: 16}  # by the bits of a float: where its error is lost in rounding


@jax.jit
def log_peak(count: Array) -> Array:
    """log Poisson(count; rate=count)."""
    n = jnp.maximum(count, 1)
    inverse = 1 / n
    square = inverse * inverse
    series = (1 / 12 - (1 / 360 - (1 / 1260 - square / 1680) * square) * square) * inverse
    peak = -(jnp.log(n) + math.log(2 * math.pi)) / 2 - series
    for small in range(_STIRLING_FROM[jnp.finfo(peak.dtype).bits]):  # a gather would not vectorise
        exact = small * math.log(small or 1) - small - math.lgamma(small + 1)
        peak = jnp.where(count == small, exact, peak)
    return peak


@jax.jit
def log_below_peak(count: Array, rate: Array) -> Array:
    """log Poisson(count; rate) - log_peak(count).

    The textbook formula subtracts terms of size count * log(count), which in float32 leaves no
    correct digit at a count of a million. Near the peak, the series of atanh takes its place.
    """
    n = jnp.maximum(count, 1)
    excess = rate - n
    ratio = excess / (rate + n)
    square = ratio * ratio
    series = jnp.zeros_like(ratio)
    for power in range(jnp.finfo(ratio.dtype).nmant // 4, 0, -1):
        series = (series + 1 / (2 * power + 1)) * square
    near = ratio * (2 * n * series - excess)
    far = n * (safe_log(rate) - jnp.log(n)) - excess
    return jnp.where(count == 0, -rate, jnp.where(square < 1 / 16, near, far))


def is_count(y: Any) -> Any:
    return (y >= 0) & (y == y.round())


def poisson_counts(key: Array, rate: Array) -> Array:
    """One draw for each rate, or -1 where no integer holds it."""
    # JAX's sampler works in float32, where large rates get the wrong variance.
    z = jax.random.normal(key, rate.shape, rate.dtype)
    large = jnp.rint(rate + jnp.sqrt(rate) * z + (z * z - 1) / 6)  # Cornish and Fisher
    large = jnp.where(large < float(jnp.iinfo(jnp.result_type(int)).max), large, -1).astype(int)
    return jnp.where(
        rate < _NORMAL_FROM, jax.random.poisson(key, jnp.minimum(rate, _NORMAL_FROM)), large
    )


def mean_count(y: np.ndarray) -> float:
    """The mean of counts, as if at least half an event had been seen."""
    counts = seen(y)
    return float(max(counts.sum(), 0.5) / len(counts))


class Poisson(Emission):
    """A count at each step. Observations are [time].

    Attributes:
        rate: [state] mean counts. A rate of 0 is a state that emits only zeros.
    """

    is_discrete = True

    rate: Array = parameter(Constraint.NONNEGATIVE)

    def log_density(self, y: Array) -> Array:
        count = y.astype(self.rate.dtype)[:, None]
        # The density is taken at a held rate. The exact change from there is 0, but it carries the
        # derivatives, which cost far less than those of the series.
        held = jax.lax.stop_gradient(self.rate)
        change = self.rate - held
        log_ratio = jnp.log1p(jnp.where(held > 0, change, 0) / jnp.where(held > 0, held, 1))
        from_there = (count - held) * log_ratio + (held * log_ratio - change)
        return log_peak(count) + log_below_peak(count, held) + from_there

    def sample(self, key: Array, states: Array) -> Array:
        return poisson_counts(key, self.rate[states])

    def statistics(self, y: Array, weights: Array) -> tuple[Array, Array]:
        return weights.sum(0), (weights * y[:, None]).sum(0)

    def maximise(self, statistics: tuple[Array, Array], held: Self) -> "Poisson":
        steps, events = statistics
        return Poisson(events / steps)

    def weighted_log_density(self, statistics: tuple[Array, Array], other: Self) -> Array:
        steps, events = statistics
        return events * jnp.log(other.rate / self.rate) - steps * (other.rate - self.rate)

    def default_prior(self, y: Array) -> "Gamma":
        """Exponential, with the largest count as its mean, so that a rare burst is not shrunk."""
        largest = jnp.maximum(jnp.nan_to_num(y).max(), 1).astype(self.rate.dtype)
        return Gamma(jnp.ones_like(largest), 1 / largest)

    def supports(self, y: Any) -> Any:
        return is_count(y)

    def support(self, column: int) -> str:
        return "a count (0, 1, 2, ...)"

    def expectation(self) -> Array:
        return self.rate

    def guess(self, y: np.ndarray) -> Self:
        return in_every_state(self, rate=mean_count(y))

    def bracket(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count = y[:, None]
        rate = np.asarray(self.rate)
        return np.where(count > 0, pdtr(np.maximum(count - 1, 0), rate), 0), pdtr(count, rate)


class Gamma(EmissionPrior):
    """The conjugate prior of `Poisson`. Each rate has the prior mean `shape / rate`.

    Attributes:
        shape: One number, or [state]. A posterior mode needs at least 1.
        rate: The inverse of the scale: one number, or [state].
    """

    shape: Array = parameter(Constraint.POSITIVE)
    rate: Array = parameter(Constraint.POSITIVE)

    def matched(self, emission: Poisson) -> Self:
        full = super().matched(emission)
        matched: Self = with_values(full, [jnp.where(emission.rate == 0, 0, full.shape), full.rate])
        return matched

    def smoothed(self) -> Self:
        smoothed: Self = with_values(self, [with_inner_mode(self.shape), self.rate])
        return smoothed

    def check(self, emission: Poisson, *, for_mode: bool) -> None:
        if for_mode and np.min(np.asarray(self.shape)) < 1:
            raise InputError("Gamma shape is below 1, so the posterior may have no mode")

    def draw(self, key: Array, emission: Poisson, statistics: tuple[Array, Array]) -> Poisson:
        steps, events = statistics
        gamma = jnp.exp(log_gamma(key, posterior_concentration(self.shape, events)))
        rate = jnp.maximum(gamma / (self.rate + steps), SMALLEST_PROBABILITY)
        return Poisson(jnp.where(self.shape > 0, rate, 0))

    def mode(self, emission: Poisson, statistics: tuple[Array, Array], held: Poisson) -> Poisson:
        steps, events = statistics
        return emission.maximise((steps + self.rate, events + mode_counts(self.shape)), held)

    def log_density(self, emission: Poisson) -> Array:
        shape = jnp.where(self.shape > 0, self.shape, 1)
        terms = shape * jnp.log(self.rate) - gammaln(shape) - self.rate * emission.rate
        return jnp.where(self.shape > 0, terms + weighted_log(shape - 1, emission.rate), 0).sum()
