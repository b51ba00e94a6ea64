"""A count at each step, more variable than a Poisson one."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import betainc

from jaxhmm.model.families import rough
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.poisson import is_count, log_peak, mean_count, poisson_counts
from jaxhmm.model.families.special import capped, half_deviance, log_gamma, log_of, stirling_error
from jaxhmm.model.parameters import parameter
from jaxhmm.model.transforms import Constraint

_LEAST_EXCESS_VARIANCE = 0.1  # in a first guess, as a share of the Poisson variance


class NegativeBinomial(Emission):
    """A negative binomial count at each step. Observations are [time].

    The variance is mean + mean**2 / size, so the Poisson family is the limit as `size` grows.

    Attributes:
        mean: [state] mean counts, above 0.
        size: [state] inverse dispersions, above 0.
    """

    is_discrete = True

    mean: Array = parameter(Constraint.POSITIVE)
    size: Array = parameter(Constraint.POSITIVE)

    def log_density(self, y: Array) -> Array:
        """As a binomial probability of `size` successes in `count + size` trials.

        Every term that depends on `size` vanishes as it grows, with no cancellation.
        """
        count = y.astype(self.mean.dtype)[:, None]
        positive = jnp.maximum(count, 1)
        log_count = jnp.log(positive)
        log_mean = log_of(self.mean)
        log_size = log_of(self.size)
        log_success = -jax.nn.softplus(log_mean - log_size)  # log(size / (mean + size))
        log_trials_by_size = jnp.where(count == 0, 0, jax.nn.softplus(log_count - log_size))

        # The trials are expected to hold this many more successes than they do, and fewer failures.
        deviation = count - self.mean
        excess = deviation * jnp.exp(log_success)
        share = deviation * jnp.exp(capped(log_success - log_size, 2))
        log_ratio = log_trials_by_size + log_success
        of_successes = half_deviance(self.size, excess, share, log_ratio)
        of_failures = half_deviance(
            positive, -excess, -excess / positive, log_mean - log_count + log_ratio
        )
        of_failures = jnp.where(count == 0, -excess, of_failures)

        stirling = stirling_error(log_size + log_trials_by_size) - stirling_error(log_size)
        peak = log_peak(count) - log_trials_by_size / 2 + stirling
        return peak - of_successes - of_failures

    def sample(self, key: Array, states: Array) -> Array:
        gamma_key, poisson_key = jax.random.split(key)
        size = self.size[states]
        frailty = jnp.exp(log_gamma(gamma_key, size) - jnp.log(size))
        return poisson_counts(poisson_key, self.mean[states] * frailty)

    def supports(self, y: Any) -> Any:
        return is_count(y)

    def support(self, column: int) -> str:
        return "a count (0, 1, 2, ...)"

    def expectation(self) -> Array:
        return self.mean

    def bracket(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, size = rough.in_float64(self.mean, self.size)
        size = np.minimum(size, 1e17 * (1 + mean))  # as good as Poisson

        def cdf(count: np.ndarray) -> np.ndarray:
            """From the smaller of the chances of success and failure, which keeps its digits."""
            by_success = betainc(size, count + 1, size / (mean + size))
            by_failure = 1 - betainc(count + 1, size, mean / (mean + size))
            return np.where(size < mean, by_success, by_failure)

        count = y[:, None]
        return np.where(count > 0, cdf(np.maximum(count - 1, 0)), 0), cdf(count)

    def guess(self, y: np.ndarray) -> Self:
        mean = mean_count(y)
        excess = max(rough.seen(y).var() - mean, _LEAST_EXCESS_VARIANCE * mean)
        return rough.in_every_state(self, mean=mean, size=mean**2 / excess)

    def _sd(self) -> Any:
        return self.mean**0.5 * (1 + self.mean / self.size) ** 0.5

    def observation_sds(self) -> list[Any]:
        return rough.with_usual_sds(self, mean=self._sd(), size=2 * self.size)

    def rounding(self, dtype: Any) -> Any:
        # A count is known no better than to 1.
        return rough.rounding_of(self.mean, self._sd() + 1, dtype)
