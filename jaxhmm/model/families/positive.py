"""A number above 0 at each step: the gamma, Weibull and lognormal families."""

import abc
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxhmm.model.families import rough
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.gaussian import lowest_sd
from jaxhmm.model.families.special import (
    LOG_ROOT_TAU,
    capped,
    log_gamma,
    log_of,
    standardised,
    stirling_error,
)
from jaxhmm.model.parameters import parameter
from jaxhmm.model.transforms import Constraint, namespace

_SD_OF_A_GUMBEL = math.pi / math.sqrt(6)


class PositiveFamily(Emission):
    """A family that is described by the distribution of the observation's log."""

    @abc.abstractmethod
    def _log_density_of_log(self, log_y: Array) -> Array:
        """[time, state], from [time, 1] logs."""

    @abc.abstractmethod
    def _sample_logs(self, key: Array, states: Array) -> Array:
        """[time] logs of observations."""

    @abc.abstractmethod
    def _cdf_of_log(self, log_y: np.ndarray) -> np.ndarray:
        """[time, state], from [time, 1] logs."""

    def log_density(self, y: Array) -> Array:
        y = y.astype(jnp.result_type(*jax.tree.leaves(self)))[:, None]
        log_y = jnp.log(jnp.where(y > 0, y, 1))
        return jnp.where(y > 0, self._log_density_of_log(log_y) - log_y, -jnp.inf)

    def sample(self, key: Array, states: Array) -> Array:
        y = jnp.exp(self._sample_logs(key, states))
        # Rounding must not take a draw out of the support.
        return jnp.clip(y, jnp.finfo(y.dtype).tiny, jnp.finfo(y.dtype).max)

    def supports(self, y: Any) -> Any:
        return y > 0

    def bracket(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(divide="ignore", over="ignore"):
            below = self._cdf_of_log(np.log(y, dtype=np.float64)[:, None])
        return below, below


class GammaFamily(PositiveFamily):
    """A gamma distributed number at each step. Observations are [time], and above 0.

    The shape is (mean / sd)**2, and the rate is mean / sd**2. `Gamma` is the prior of `Poisson`.

    Attributes:
        mean: [state] means, above 0.
        sd: [state] standard deviations, above 0.
    """

    proportional = (("sd", "mean"),)

    mean: Array = parameter(Constraint.POSITIVE)
    sd: Array = parameter(Constraint.POSITIVE)

    def _log_shape(self) -> Array:
        return capped(2 * (log_of(self.mean) - log_of(self.sd)))

    def _log_density_of_log(self, log_y: Array) -> Array:
        log_shape = self._log_shape()
        log_ratio = log_y - log_of(self.mean)
        constant = log_shape / 2 - LOG_ROOT_TAU - stirling_error(log_shape)
        return constant - jnp.exp(log_shape) * (jnp.expm1(capped(log_ratio)) - log_ratio)

    def _sample_logs(self, key: Array, states: Array) -> Array:
        log_shape = self._log_shape()[states]
        return log_gamma(key, jnp.exp(log_shape)) - log_shape + jnp.log(self.mean)[states]

    def _cdf_of_log(self, log_y: np.ndarray) -> np.ndarray:
        mean, sd = rough.in_float64(self.mean, self.sd)
        shape = (mean / sd) ** 2
        return np.asarray(special.gammainc(shape, shape * np.exp(log_y) / mean))

    def support(self, column: int) -> str:
        return "a number above 0 (zero_inflated_gamma also allows 0)"

    def expectation(self) -> Array:
        return self.mean

    def guess(self, y: np.ndarray) -> Self:
        """Thom's approximate maximum, which an extreme value moves less than it does the sd."""
        values = rough.seen(y)
        mean = values.mean()
        gap = np.log(mean) - np.log(values).mean()
        if gap < 1e-8:  # too few digits are left, and the data are as good as normal
            return rough.in_every_state(self, mean=mean, sd=rough.spread_of(values))
        shape = (1 + np.sqrt(1 + 4 * gap / 3)) / (4 * gap)
        return rough.in_every_state(self, mean=mean, sd=mean / np.sqrt(shape))

    def floors(self, y: Array) -> Self:
        # Positive data can span many orders of size, so the floor follows a typical value.
        log_y = jnp.log(y.astype(self.sd.dtype))
        typical = jnp.exp(jnp.nan_to_num(jnp.nanmean(log_y)))
        return rough.with_floors(self, sd=typical * lowest_sd(log_y, self.sd))

    def observation_sds(self) -> list[Any]:
        return rough.with_usual_sds(self, mean=self.sd)

    def estimate_sds(self) -> list[Any]:
        """Given the mean, the sd's is between 0.5 and 0.71 times itself."""
        return [self.sd, 0.65 * self.sd]

    def rounding(self, dtype: Any) -> Any:
        return rough.rounding_of(self.mean, self.sd, dtype)


class Weibull(PositiveFamily):
    """A Weibull distributed number at each step. Observations are [time], and above 0.

    P(Y > y) = exp(-(y / scale)**shape).

    Attributes:
        scale: [state] scales, above 0.
        shape: [state] shapes, above 0.
    """

    scale: Array = parameter(Constraint.POSITIVE)
    shape: Array = parameter(Constraint.POSITIVE)

    def _log_density_of_log(self, log_y: Array) -> Array:
        log_shape = capped(log_of(self.shape))
        log_power = capped(jnp.exp(log_shape) * (log_y - log_of(self.scale)))
        return log_shape + log_power - jnp.exp(log_power)

    def _sample_logs(self, key: Array, states: Array) -> Array:
        noise = jax.random.gumbel(key, states.shape, self.scale.dtype)
        return jnp.log(self.scale)[states] - noise / self.shape[states]

    def _cdf_of_log(self, log_y: np.ndarray) -> np.ndarray:
        scale, shape = rough.in_float64(self.scale, self.shape)
        return np.asarray(-np.expm1(-np.exp(shape * (log_y - np.log(scale)))))

    def support(self, column: int) -> str:
        return "a number above 0 (zero_inflated_weibull also allows 0)"

    def expectation(self) -> Any:
        xp = namespace(self.shape)
        gammaln = special.gammaln if xp is np else jax.scipy.special.gammaln
        return self.scale * xp.exp(gammaln(1 + 1 / self.shape))

    def guess(self, y: np.ndarray) -> Self:
        """From the mean and sd of the logs, which follow a reversed Gumbel distribution."""
        logs = np.log(rough.seen(y))
        shape = _SD_OF_A_GUMBEL / rough.spread_of(logs)
        scale = np.exp(logs.mean() + np.euler_gamma / shape)
        return rough.in_every_state(self, scale=scale, shape=shape)

    def observation_sds(self) -> list[Any]:
        return rough.with_usual_sds(self, scale=self.scale / self.shape)

    def rounding(self, dtype: Any) -> Any:
        return rough.rounding_of(self.scale, self.scale / self.shape, dtype)


class Lognormal(PositiveFamily):
    """A number whose log is normal, at each step. Observations are [time], and above 0.

    Attributes:
        location: [state] means of the log.
        scale: [state] standard deviations of the log, above 0.
    """

    location: Array = parameter(Constraint.REAL, unit="scale")
    scale: Array = parameter(Constraint.POSITIVE)

    def _log_density_of_log(self, log_y: Array) -> Array:
        log_scale = log_of(self.scale)
        z = standardised(log_y - self.location, log_scale)
        return -z * z / 2 - log_scale - LOG_ROOT_TAU

    def _sample_logs(self, key: Array, states: Array) -> Array:
        noise = jax.random.normal(key, states.shape, self.scale.dtype)
        return self.location[states] + self.scale[states] * noise

    def _cdf_of_log(self, log_y: np.ndarray) -> np.ndarray:
        location, scale = rough.in_float64(self.location, self.scale)
        return np.asarray(special.ndtr((log_y - location) / scale))

    def support(self, column: int) -> str:
        return "a number above 0 (zero_inflated_lognormal also allows 0)"

    def expectation(self) -> Any:
        log_mean = self.location + self.scale**2 / 2
        return namespace(log_mean).exp(log_mean)

    def guess(self, y: np.ndarray) -> Self:
        logs = np.log(rough.seen(y))
        return rough.in_every_state(self, location=logs.mean(), scale=rough.spread_of(logs))

    def floors(self, y: Array) -> Self:
        log_y = jnp.log(y.astype(self.scale.dtype))
        return rough.with_floors(self, scale=lowest_sd(log_y, self.scale))

    def observation_sds(self) -> list[Any]:
        return rough.with_usual_sds(self)

    def rounding(self, dtype: Any) -> Any:
        # Rounding an observation moves its log as much as rounding the number 1 does.
        return rough.rounding_of(abs(self.location) + 1, self.scale, dtype)
