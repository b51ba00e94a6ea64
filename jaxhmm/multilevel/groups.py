"""The group distribution of each parameter, its prior, and its conjugate draw."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.conjugate import log_gamma
from jaxhmm.matrices import cholesky, inverse, product, times_matrix
from jaxhmm.model import HMM
from jaxhmm.multilevel.links import to_link, varying
from jaxhmm.parameters import Constraint, Parameterised, parameter

SD_RANGE = 50  # a subject's sd can be about this many times below that of the starting model


class GroupPrior(Parameterised):
    """For each row, with d coordinates: covariance ~ InverseWishart(n, n sd**2 I), where
    n = degrees + d, and each coefficient ~ Normal(centre, covariance / weight).

    The first three are for probabilities, whose centre is even odds; their defaults are those of
    mHMMbayes. The others are for rates, means and sds, whose centre is the starting model. A mean's
    `other_sd` is in units of its state's sd.
    """

    weight: Array = parameter(Constraint.POSITIVE, default=1.0)
    degrees: Array = parameter(Constraint.POSITIVE, default=3.0)
    sd: Array = parameter(Constraint.POSITIVE, default=1.0)
    other_weight: Array = parameter(Constraint.POSITIVE, default=0.01)
    other_degrees: Array = parameter(Constraint.POSITIVE, default=1.0)
    other_sd: Array = parameter(Constraint.POSITIVE, default=0.3)

    def matched(self, model: HMM) -> list["RowPrior"]:
        """One for each parameter that varies."""
        found = []
        for p in varying(model):
            centre = to_link(p.value, p.constraint)
            if p.constraint is Constraint.SIMPLEX:
                centre, numbers = 0 * centre, (self.weight, self.degrees, self.sd)
            else:
                unit = 1 if p.unit is None else p.unit
                numbers = (self.other_weight, self.other_degrees, self.other_sd * unit)
            weight, degrees, sd = (x.astype(centre.dtype) for x in numbers)
            # An sd is kept from collapsing onto a subject's identical values.
            lowest = centre - math.log(SD_RANGE) if p.constraint is Constraint.POSITIVE else None
            sd = jnp.broadcast_to(sd, centre.shape)
            found.append(RowPrior(centre, weight, degrees + centre.shape[1], sd, lowest))
        return found


class Group(NamedTuple):
    """A subject's row, on the link scale, is Normal(its design @ coefficients, covariance)."""

    coefficients: Array  # [row, 1 + covariate, coordinate]
    covariance: Array  # [row, coordinate, coordinate]

    def means(self, design: Array) -> Array:
        """[subject, row, coordinate]."""
        return product(design, self.coefficients).swapaxes(0, 1)


class RowPrior(NamedTuple):
    centre: Array  # [row, coordinate]
    weight: Array
    degrees: Array
    sd: Array
    lowest: Array | None

    def log_density(self, group: Group, design: Array) -> Callable[[Array], Array]:
        """[subject, row], of the subjects' links given the group, up to a constant."""
        means, precision = group.means(design), inverse(group.covariance)

        def of(x: Array) -> Array:
            wall = 0 if self.lowest is None else jnp.exp(jnp.minimum(8 * (self.lowest - x), 60))
            return -(times_matrix(x - means, precision) * (x - means) + wall).sum(-1) / 2

        return of

    def typical(self, links: Array, terms: int) -> Group:
        """A group to start from, around [row, coordinate] links."""
        identity = jnp.eye(links.shape[1], dtype=links.dtype)
        coefficients = jnp.pad(links[:, None], [(0, 0), (0, terms - 1), (0, 0)])
        return Group(coefficients, self.sd[..., None] ** 2 * identity)

    def draw(self, key: Array, links: Array, design: Array) -> Group:
        """Given the subjects' [subject, row, coordinate] links."""
        (subjects, states, size), terms, dtype = links.shape, design.shape[1], links.dtype
        identity, offsets = jnp.eye(size, dtype=dtype), (links - self.centre).swapaxes(0, 1)
        gram = product(design.T, design) + self.weight * jnp.eye(terms, dtype=dtype)
        spread = inverse(cholesky(gram)).T
        fitted = product(product(product(spread, spread.T), design.T), offsets)
        residuals = offsets - product(design, fitted)
        scale = product(residuals.mT, residuals) + self.weight * product(fitted.mT, fitted)
        scale += self.degrees * self.sd[..., None] ** 2 * identity

        # Bartlett's decomposition of a Wishart draw.
        gamma_key, normal_key = jax.random.split(key)
        degrees = jnp.broadcast_to(self.degrees + subjects - jnp.arange(size), (states, size))
        diagonal = jnp.sqrt(2 * jnp.exp(log_gamma(gamma_key, degrees / 2)))
        noise = jax.random.normal(normal_key, (states, size + terms, size), dtype)
        bartlett = jnp.tril(noise[:, :size], -1) + diagonal[..., None] * identity
        root = product(inverse(bartlett), cholesky(scale).mT)
        coefficients = fitted + product(product(spread, noise[:, size:]), root)
        return Group(coefficients.at[:, 0].add(self.centre), product(root.mT, root))
