"""Several correlated real numbers at each step."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import ndtr

from jaxhmm._jax.matrices import cholesky, times_matrix
from jaxhmm.errors import InputError
from jaxhmm.model.families import rough
from jaxhmm.model.families.family import Emission, Reads
from jaxhmm.model.families.scoring import Weighted
from jaxhmm.model.families.special import LOG_ROOT_TAU, log_of, standardised
from jaxhmm.model.parameters import parameter
from jaxhmm.model.transforms import Constraint, namespace
from jaxhmm.model.transforms.joint import diagonal

_MOST_COLUMNS_BY_STEP = 3  # for more, a matrix at each step is worth avoiding
_SHRINKAGE = 0.01  # of a first guess's correlations, which keeps it positive definite


class MultivariateGaussian(Emission):
    """Jointly normal numbers at each step. Observations are [time, column].

    Any of a step's columns may be missing. The others then have their marginal distribution.

    Attributes:
        mean: [state, column] means.
        covariance: [state, column, column] symmetric, positive definite matrices.
    """

    reads = Reads.COLUMNS

    mean: Array = parameter(Constraint.REAL, axes=2)
    covariance: Array = parameter(Constraint.COVARIANCE, axes=3)

    def __check_init__(self) -> None:
        if self.mean.shape[-1:] != self.covariance.shape[-1:]:
            raise InputError(
                f"{type(self).__name__} covariance has shape {self.covariance.shape}, but a mean "
                f"of shape {self.mean.shape} needs {self.mean.shape + self.mean.shape[-1:]}"
            )

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.mean.shape[-1:]

    def _log_density(self, y: Array, present: Array | None) -> Array:
        """The product of each column's density given the earlier ones that are present."""
        log_sds = log_of(diagonal(self.covariance)) / 2
        inverse_sds = jnp.exp(-log_sds)
        correlation = self.covariance * inverse_sds[..., None] * inverse_sds[..., None, :]
        z = standardised(y[:, None] - self.mean, log_sds)  # [time, state, column]
        total = jnp.zeros(z.shape[:-1], z.dtype)
        for column in range(y.shape[1]):
            # Rounding can leave a nearly collinear column without any variance of its own.
            variance = jnp.maximum(correlation[..., 0, 0], jnp.finfo(z.dtype).eps)
            log_sd = log_sds[..., column] + jnp.log(variance) / 2
            term = -(z[..., 0] ** 2) / (2 * variance) - log_sd - LOG_ROOT_TAU
            with_later = correlation[..., 1:, 0]
            slopes = with_later / variance[..., None]
            if present is not None:
                term = jnp.where(present[:, column, None], term, 0)
                slopes = jnp.where(present[:, column, None, None], slopes, 0)
            total += term
            z = z[..., 1:] - slopes * z[..., :1]
            correlation = correlation[..., 1:, 1:] - slopes[..., None] * with_later[..., None, :]
        return total

    def log_density(self, y: Array) -> Array:
        return self._log_density(y, None)

    def present_log_density(self, y: Array, present: Array) -> Array:
        y = jnp.where(present, y, 0)
        if y.shape[1] <= _MOST_COLUMNS_BY_STEP:
            return self._log_density(y, present)
        is_seen = present.any(1, keepdims=True)
        by_step = jax.checkpoint(lambda: self._log_density(y, present))
        densities: Array = lax.cond(
            (present == is_seen).all(), lambda: jnp.where(is_seen, self.log_density(y), 0), by_step
        )
        return densities

    def partly_missing(self, present: Any) -> Any:
        return present & False

    def weighted(self, y: Array, present: Array, weights: Array) -> list[Weighted]:
        return [Weighted(y, jnp.where(present.any(1, keepdims=True), weights, 0), present)]

    def sample(self, key: Array, states: Array) -> Array:
        noise = jax.random.normal(key, (len(states), *self.event_shape), self.mean.dtype)
        roots = cholesky(jnp.asarray(self.covariance))
        return self.mean[states] + times_matrix(noise, roots.mT[states])

    def support(self, column: int) -> str:
        return "a finite number"

    def expectation(self) -> Array:
        return self.mean

    def bracket(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[time, state, column], for each column on its own."""
        mean, covariance = rough.in_float64(self.mean, self.covariance)
        below = ndtr((y[:, None] - mean) / np.sqrt(diagonal(covariance)))
        return below, below

    def guess(self, y: np.ndarray) -> Self:
        columns = [rough.seen(column) for column in y.T]
        mean = np.array([column.mean() for column in columns])
        sds = np.array([rough.spread_of(column) for column in columns])
        z = np.nan_to_num((y - mean) / sds)
        correlation = (1 - _SHRINKAGE) * z.T @ z / max(len(z), 1)
        np.fill_diagonal(correlation, 1)
        return rough.in_every_state(self, mean=mean, covariance=correlation * np.outer(sds, sds))

    def observation_sds(self) -> list[Any]:
        return rough.with_usual_sds(self, mean=diagonal(self.covariance) ** 0.5)

    def rounding(self, dtype: Any) -> Any:
        """Beside each column's sd given the earlier ones, which collinearity makes small."""
        xp = namespace(self.mean, self.covariance)
        covariance = xp.asarray(self.covariance, float)
        own_sds = xp.exp(diagonal(Constraint.COVARIANCE.value.to_link(covariance)))
        size = xp.maximum(abs(self.mean), diagonal(covariance) / own_sds)
        return rough.rounding_of(size, own_sds, dtype)

    def _needs_float64(self) -> bool:
        return self.mean.shape == self.covariance.shape[:-1] and super()._needs_float64()
