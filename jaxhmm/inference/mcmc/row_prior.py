"""What the prior of one parameter's group distribution owes to the sampler."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.matrices import cholesky, inverse, product
from jaxhmm.inference.mcmc.likelihoods import Likelihood
from jaxhmm.model.conjugate import log_gamma
from jaxhmm.model.predictors.subject_offsets import Group


class RowPrior(eqx.Module):
    """The prior of one parameter's `Group`, and the draws from its posterior."""

    centre: Array  # [row, coordinate]: the prior mean of the intercepts

    @property
    @abc.abstractmethod
    def typical_sd(self) -> Array:
        """[row, coordinate]: an sd between subjects for a chain to start from."""

    @abc.abstractmethod
    def draw(
        self, key: Array, group: Group, links: Array, design: Array, likelihood: Likelihood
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
