"""A real number at each step, with heavy tails."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import stdtr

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
from jaxhmm.model.transforms import Constraint

_GUESSED_DF = 5.0
_ITS_QUARTILE = 0.727


class StudentT(Emission):
    """A number from Student's t distribution at each step. Observations are [time].

    Attributes:
        location: [state] centres.
        scale: [state] scales, above 0. The sd is scale * sqrt(df / (df - 2)).
        df: [state] degrees of freedom, above 0.
    """

    location: Array = parameter(Constraint.REAL, unit="scale")
    scale: Array = parameter(Constraint.POSITIVE)
    df: Array = parameter(Constraint.POSITIVE)

    def log_density(self, y: Array) -> Array:
        log_scale = log_of(self.scale)
        log_df = capped(log_of(self.df), 2)
        df = jnp.exp(log_df)

        # log Gamma((df + 1) / 2) - log Gamma(df / 2) - log(pi df) / 2
        log_ratio = jax.nn.softplus(-log_df)  # of df + 1 to df
        log_half = log_df - math.log(2)
        constant = (df * log_ratio - 1) / 2 - LOG_ROOT_TAU
        constant += stirling_error(log_half + log_ratio) - stirling_error(log_half)

        z = standardised(y[:, None] - self.location, log_scale + log_df / 2)
        return constant - log_scale - (df + 1) / 2 * jnp.log1p(z * z)

    def sample(self, key: Array, states: Array) -> Array:
        normal_key, gamma_key = jax.random.split(key)
        half = self.df[states] / 2
        log_spread = capped((jnp.log(half) - log_gamma(gamma_key, half)) / 2)
        noise = jax.random.normal(normal_key, states.shape, self.scale.dtype)
        return self.location[states] + self.scale[states] * jnp.exp(log_spread) * noise

    def expectation(self) -> Array:
        """The location, which is the mean wherever there is one."""
        return self.location

    def bracket(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        location, scale, df = rough.in_float64(self.location, self.scale, self.df)
        below = stdtr(df, (y[:, None] - location) / scale)
        return below, below

    def guess(self, y: np.ndarray) -> Self:
        values = rough.seen(y)
        median = np.median(values)
        scale = np.median(np.abs(values - median)) / _ITS_QUARTILE or rough.spread_of(values)
        return rough.in_every_state(self, location=median, scale=scale, df=_GUESSED_DF)

    def floors(self, y: Array) -> Self:
        # An extreme value must not lift the floor, so the data are first cut at their deciles.
        deciles = jnp.nanquantile(y.astype(self.scale.dtype), jnp.array([0.1, 0.9]))
        central = jnp.where(deciles[0] < deciles[1], jnp.clip(y, deciles[0], deciles[1]), y)
        return rough.with_floors(self, scale=lowest_sd(central, self.scale))

    def observation_sds(self) -> list[Any]:
        return rough.with_usual_sds(self, df=3 * self.df)

    def rounding(self, dtype: Any) -> Any:
        return rough.rounding_of(self.location, self.scale, dtype)
