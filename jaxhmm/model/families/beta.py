"""A proportion at each step."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import betainc

from jaxhmm.model.families import rough, special
from jaxhmm.model.families.family import Emission
from jaxhmm.model.parameters import parameter
from jaxhmm.model.transforms import Constraint


class Beta(Emission):
    """A beta distributed number at each step. Observations are [time], above 0 and below 1.

    The two shapes are mean * precision and (1 - mean) * precision.

    Attributes:
        mean: [state] means, above 0 and below 1.
        precision: [state], above 0. The variance is mean * (1 - mean) / (1 + precision).
    """

    mean: Array = parameter(Constraint.UNIT_INTERVAL)
    precision: Array = parameter(Constraint.POSITIVE)

    def log_density(self, y: Array) -> Array:
        is_inside = self.supports(y)[:, None]
        y = jnp.where(is_inside, y.astype(self.mean.dtype)[:, None], 0.5)
        log_precision = special.capped(special.log_of(self.precision))

        def side(log_mean: Array, log_value: Array, deviation: Array) -> Array:
            """The terms of y, or those of 1 - y."""
            log_shape = log_precision + log_mean
            deviance = special.half_deviance(
                jnp.exp(log_shape),
                jnp.exp(log_precision) * deviation,
                deviation * jnp.exp(special.capped(-log_mean, 2)),
                log_value - log_mean,
            )
            return log_shape / 2 - special.stirling_error(log_shape) - deviance - log_value

        log_mean, log_rest = special.logs_of_probability(self.mean)
        total = special.stirling_error(log_precision) - log_precision / 2 - special.LOG_ROOT_TAU
        total += side(log_mean, jnp.log(y), y - self.mean)
        total += side(log_rest, jnp.log1p(-y), self.mean - y)
        return jnp.where(is_inside, total, -jnp.inf)

    def sample(self, key: Array, states: Array) -> Array:
        shapes = jnp.stack([self.mean, 1 - self.mean]) * self.precision
        logs = special.log_gamma(key, shapes[:, states])
        y = jax.nn.sigmoid(logs[0] - logs[1])
        # Rounding must not take a draw out of the support.
        return jnp.clip(y, jnp.finfo(y.dtype).tiny, 1 - jnp.finfo(y.dtype).epsneg)

    def supports(self, y: Any) -> Any:
        return (y > 0) & (y < 1)

    def support(self, column: int) -> str:
        return "a number above 0 and below 1 (zero_inflated_beta also allows 0)"

    def expectation(self) -> Array:
        return self.mean

    def bracket(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, precision = rough.in_float64(self.mean, self.precision)
        below = betainc(mean * precision, (1 - mean) * precision, y[:, None])
        return below, below

    def guess(self, y: np.ndarray) -> Self:
        values = rough.seen(y, otherwise=0.5)
        mean = min(values.mean(), values.max())  # a sum can round up to 1
        precision = mean * (1 - mean) / rough.spread_of(values) ** 2 - 1
        return rough.in_every_state(self, mean=mean, precision=max(precision, 0.1))

    def _sd(self) -> Any:
        return (self.mean * (1 - self.mean) / (1 + self.precision)) ** 0.5

    def observation_sds(self) -> list[Any]:
        return rough.with_usual_sds(self, mean=self._sd())

    def rounding(self, dtype: Any) -> Any:
        return rough.rounding_of(self.mean, self._sd(), dtype)
