"""The group distribution of one parameter, and what its prior owes to the sampler."""

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.matrices import cholesky, inverse, product, times_matrix
from jaxhmm.model.conjugate import log_gamma

if TYPE_CHECKING:
    from jaxhmm.inference.mcmc.likelihoods import Likelihood


class Group(NamedTuple):
    """A subject's row, on the link scale, is Normal(its design @ coefficients, covariance)."""

    coefficients: Array  # [row, 1 + covariate, coordinate]
    covariance: Array  # [row, coordinate, coordinate]

    @classmethod
    def around(cls, links: Array, sd: Array, terms: int) -> "Group":
        """With no effects and no correlations, from [row, coordinate] links and sds."""
        coefficients = jnp.pad(links[:, None], [(0, 0), (0, terms - 1), (0, 0)])
        return cls(coefficients, sd[..., None] ** 2 * jnp.eye(links.shape[1], dtype=links.dtype))

    def means(self, design: Array) -> Array:
        """[subject, row, coordinate]."""
        return product(design, self.coefficients).swapaxes(0, 1)

    def log_density(self, design: Array) -> Callable[[Array], Array]:
        """From the subjects' links to [subject, row] log densities, up to a constant."""
        means, precision = self.means(design), inverse(self.covariance)
        return lambda x: -(times_matrix(x - means, precision) * (x - means)).sum(-1) / 2


class RowPrior(eqx.Module):
    """The prior of one parameter's `Group`, and the draws from its posterior."""

    centre: Array  # [row, coordinate]: the prior mean of the intercepts

    @property
    @abc.abstractmethod
    def typical_sd(self) -> Array:
        """[row, coordinate]: an sd between subjects for a chain to start from."""

    @abc.abstractmethod
    def draw(
        self, key: Array, group: Group, links: Array, design: Array, likelihood: "Likelihood"
    ) -> tuple[Group, Array]:
        """The next group, and the subjects' links, which may have moved with it.

        Args:
            links: [subject, row, coordinate].
            design: [subject, 1 + covariate].
            likelihood: What the subjects' paths say about their links.
        """


def inverse_wishart_root(key: Array, degrees: Array | int, scale: Array) -> Array:
    """R such that R.T @ R ~ InverseWishart(degrees, scale), by Bartlett's decomposition.

    `scale` and the result are [row, coordinate, coordinate].
    """
    gamma_key, normal_key = jax.random.split(key)
    rows, size, _ = scale.shape
    by_coordinate = jnp.broadcast_to(degrees - jnp.arange(size), (rows, size)).astype(scale.dtype)
    diagonal = jnp.sqrt(2 * jnp.exp(log_gamma(gamma_key, by_coordinate / 2)))
    noise = jax.random.normal(normal_key, scale.shape, scale.dtype)
    bartlett = jnp.tril(noise, -1) + diagonal[..., None] * jnp.eye(size, dtype=scale.dtype)
    return product(inverse(bartlett), cholesky(scale).mT)
