"""The default prior of a group, under which an sd between subjects can go to zero.

The covariance has the prior of Huang and Wand (2013). Given the subjects, a small sd can hardly
move, and neither can they given it. So each draw is followed by one that moves the group and its
subjects together, with their standardised offsets held (Yu and Meng 2011).
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.batching import select
from jaxhmm._jax.matrices import cholesky, inverse, product, times_matrix
from jaxhmm.inference.mcmc.laplace import Proposal
from jaxhmm.inference.mcmc.likelihoods import Likelihood
from jaxhmm.inference.mcmc.row_prior import RowPrior, inverse_wishart_root
from jaxhmm.model.conjugate import log_gamma
from jaxhmm.model.predictors.subject_offsets import Group

DEGREES = 4  # of each sd's half-t distribution

# In rounding errors: the smallest sd, and the smallest share of a variance that is its own.
_LEAST_SD, _LEAST_UNEXPLAINED = 30, 1000

_einsum = functools.partial(jnp.einsum, precision="highest")


def _diagonal(matrices: Array) -> Array:
    return jnp.diagonal(matrices, 0, -2, -1)


class HalfT(RowPrior):
    """Each sd ~ half-t(DEGREES, scale).

    The intercepts are Normal(centre, centre_sd**2), and the effects the same around 0.
    """

    centre_sd: Array
    scale: Array
    start: Array  # [row, coordinate]: where the search for a mode begins

    @property
    def typical_sd(self) -> Array:
        return jnp.full_like(self.centre, 0.3) * self.scale

    def draw(
        self, key: Array, group: Group, links: Array, design: Array, likelihood: Likelihood
    ) -> tuple[Group, Array]:
        keys = jax.random.split(key, 3)
        group = group._replace(coefficients=self._coefficients(keys[0], group, links, design))
        group = group._replace(covariance=self._covariance(keys[1], group, links, design))
        return self._non_centred(keys[2], group, links, design, likelihood)

    def _from_prior_mean(self, coefficients: Array) -> Array:
        return coefficients.at[:, 0].add(-self.centre)

    def _is_regular(self, covariance: Array) -> Array:
        """[row]: false for the sliver of the prior that rounding would make singular."""
        eps, variance = jnp.finfo(covariance.dtype).eps, _diagonal(covariance)
        is_large = jnp.sqrt(variance) > _LEAST_SD * eps * self.scale
        unexplained = 1 / (_diagonal(inverse(covariance)) * variance)
        return (is_large & (unexplained > _LEAST_UNEXPLAINED * eps)).all(-1)

    def _coefficients(self, key: Array, group: Group, links: Array, design: Array) -> Array:
        """From their normal distribution given the subjects and the covariance."""
        shape = group.coefficients.shape
        size = shape[1] * shape[2]
        between = inverse(group.covariance)
        precision = _einsum("mn,rkl->rmknl", product(design.T, design), between)
        precision = precision.reshape(-1, size, size)
        precision += jnp.eye(size, dtype=links.dtype) / self.centre_sd**2

        # As a step from the current value, so that a tiny covariance costs no digits.
        residuals = (links - group.means(design)).swapaxes(0, 1)
        slope = product(product(design.T, residuals), between)
        slope -= self._from_prior_mean(group.coefficients) / self.centre_sd**2
        spread = inverse(cholesky(precision))
        white = times_matrix(slope.reshape(-1, size), spread.mT)
        white += jax.random.normal(key, white.shape, white.dtype)
        return group.coefficients + times_matrix(white, spread).reshape(shape)

    def _covariance(self, key: Array, group: Group, links: Array, design: Array) -> Array:
        """The prior is an inverse Wishart whose scales are gamma variables. Those come first."""
        gamma_key, wishart_key = jax.random.split(key)
        subjects, _, size = links.shape
        rate = DEGREES * _diagonal(inverse(group.covariance)) + self.scale**-2
        gammas = jnp.exp(log_gamma(gamma_key, jnp.full_like(rate, (DEGREES + size) / 2))) / rate

        residuals = (links - group.means(design)).swapaxes(0, 1)
        scale = product(residuals.mT, residuals) + 2 * DEGREES * jax.vmap(jnp.diag)(gammas)
        root = inverse_wishart_root(wishart_key, DEGREES + size - 1 + subjects, scale)
        drawn = product(root.mT, root)
        return select(self._is_regular(drawn), drawn, group.covariance)

    def _non_centred(
        self, key: Array, group: Group, links: Array, design: Array, likelihood: Likelihood
    ) -> tuple[Group, Array]:
        """A Metropolis step for the coefficients and the sds, given the subjects' paths.

        The links are linear in both, so this is a regression in which each subject's
        standardised offset is one more covariate. An sd may come out negative, which only
        mirrors the offsets.
        """
        subjects, rows, size = links.shape
        terms = design.shape[1]
        sd = jnp.sqrt(_diagonal(group.covariance))
        correlation = group.covariance / (sd[:, :, None] * sd[:, None])
        offsets = (links - group.means(design)) / sd
        covariates = jnp.broadcast_to(design[:, None, :, None], (subjects, rows, terms, size))
        regressors = jnp.concatenate([covariates, offsets[:, :, None]], 2)
        # Given the correlations, the sds are independent t variables with this squared width.
        width = DEGREES * _diagonal(inverse(correlation)) * self.scale**2

        def parts(x: Array) -> tuple[Array, Array]:
            """From [row, (terms + 1) x coordinate] to the coefficients and the sds."""
            x = x.reshape(rows, terms + 1, size)
            return x[:, :terms], x[:, terms]

        def joined(coefficients: Array, sd: Array) -> Array:
            return jnp.concatenate([coefficients, sd[:, None]], 1).reshape(rows, -1)

        def links_at(x: Array) -> Array:
            coefficients, sd = parts(x)
            return Group(coefficients, correlation).means(design) + sd * offsets

        def log_posterior(x: Array) -> Array:
            coefficients, sd = parts(x)
            of_coefficients = -((self._from_prior_mean(coefficients) / self.centre_sd) ** 2) / 2
            of_sds = -(DEGREES + size) / 2 * jnp.log1p(sd**2 / width)
            of_paths = likelihood.log_density(links_at(x))
            return of_coefficients.sum((1, 2)) + of_sds.sum(1) + of_paths.sum(0)

        # The proposal takes the sds' prior for normal, which makes its target log-concave.
        ridge = joined(jnp.full_like(group.coefficients, 1) / self.centre_sd**2, DEGREES / width)

        def derivatives(x: Array) -> tuple[Array, Array]:
            coefficients, sd = parts(x)
            slopes, curvatures = likelihood.derivatives(links_at(x))
            slope = _einsum("srmk,srk->rmk", regressors, slopes).reshape(x.shape)
            weighted = regressors[..., None] * curvatures[:, :, None]
            precision = _einsum("srmkl,srnl->rmknl", weighted, regressors).reshape(*x.shape, -1)
            pull = ridge * joined(self._from_prior_mean(coefficients), sd)
            return slope - pull, precision + jax.vmap(jnp.diag)(ridge)

        start = joined(Group.around(self.start, sd, terms).coefficients, jnp.zeros_like(sd))
        proposal = Proposal.around_mode(start, derivatives, likelihood.longest_step)
        new, margin = proposal.step(key, joined(group.coefficients, sd), log_posterior)

        coefficients, sd = parts(new)
        moved = Group(coefficients, correlation * sd[:, :, None] * sd[:, None])
        margin = jnp.where(self._is_regular(moved.covariance), margin, -jnp.inf)
        accepted = likelihood.accepted(links, links_at(new), margin)
        return select(accepted, moved, group), jnp.where(accepted[:, None], links_at(new), links)
