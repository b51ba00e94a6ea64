"""The conjugate prior of a group, which mHMMbayes uses."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.matrices import cholesky, inverse, product
from jaxhmm.inference.mcmc.likelihoods import Likelihood
from jaxhmm.inference.mcmc.row_prior import RowPrior, inverse_wishart_root
from jaxhmm.model.predictors.subject_offsets import Group


class InverseWishart(RowPrior):
    """Covariance ~ InverseWishart(degrees, degrees sd**2 I).

    The intercepts are Normal(centre, covariance / weight), and the effects the same around 0.
    """

    weight: Array
    degrees: Array
    sd: Array  # [row, coordinate]

    @property
    def typical_sd(self) -> Array:
        return self.sd

    def draw(
        self, key: Array, group: Group, links: Array, design: Array, likelihood: Likelihood
    ) -> tuple[Group, Array]:
        subjects, terms = design.shape
        offsets = (links - self.centre).swapaxes(0, 1)
        gram = product(design.T, design) + self.weight * jnp.eye(terms, dtype=links.dtype)
        spread = inverse(cholesky(gram)).T
        fitted = product(product(product(spread, spread.T), design.T), offsets)
        residuals = offsets - product(design, fitted)

        scale = product(residuals.mT, residuals) + self.weight * product(fitted.mT, fitted)
        scale += self.degrees * Group.around(self.centre, self.sd, terms).covariance
        covariance_key, normal_key = jax.random.split(key)
        root = inverse_wishart_root(covariance_key, self.degrees + subjects, scale)

        noise = jax.random.normal(normal_key, fitted.shape, fitted.dtype)
        coefficients = fitted + product(product(spread, noise), root)
        return Group(coefficients.at[:, 0].add(self.centre), product(root.mT, root)), links
