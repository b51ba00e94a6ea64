"""What the families with a row of probabilities for each state share, and their prior."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.errors import InputError
from jaxhmm.model import conjugate
from jaxhmm.model.families.emission_prior import EmissionPrior
from jaxhmm.model.families.family import Emission
from jaxhmm.model.parameters import first_where, fitted_to, parameter, place
from jaxhmm.model.transforms import Constraint


def check_concentration(name: str, concentration: Any, rows: Any, *, for_mode: bool) -> None:
    """Refuse a concrete Dirichlet prior that empties a row or, for a mode, is unbounded."""
    fitted_to(name, concentration, np.shape(rows))
    free = np.where(np.asarray(rows) > 0, np.asarray(concentration), 0)
    if (empty := free.sum(-1) == 0).any():
        raise InputError(
            f"{name}{place(first_where(empty))} is 0 wherever the model is not, "
            "so that row has no possible entry"
        )
    if for_mode and (small := (free > 0) & (free < 1)).any():
        index = first_where(small)
        raise InputError(
            f"{name}{place(index)} is {free[index]:g}, and below 1 the posterior has no mode"
        )


def matched_concentration(name: str, concentration: Array, rows: Array) -> Array:
    """A concentration for each entry of `rows`, and 0 at their structural zeros."""
    return jnp.where(rows == 0, 0, fitted_to(name, concentration, rows.shape)).astype(rows.dtype)


def without_zeros_of(concentration: Array, rows: Array) -> Array:
    kept = jnp.where(concentration > 0, rows, 0)
    changed = (kept != rows).any(-1, keepdims=True)
    return jnp.where(changed, kept / kept.sum(-1, keepdims=True), rows)


class SimplexFamily(Emission):
    """Its statistics are [state, symbol] counts."""

    is_discrete = True

    probs: Array = parameter(Constraint.SIMPLEX, axes=2)

    @property
    def symbols(self) -> int:
        return self.probs.shape[-1]

    def with_probs(self, probs: Array) -> Self:
        changed: Self = eqx.tree_at(lambda family: family.probs, self, probs)
        return changed

    def maximise(self, statistics: Array, held: Self) -> Self:
        return self.with_probs(statistics / statistics.sum(-1, keepdims=True))

    def weighted_log_density(self, statistics: Array, other: Self) -> Array:
        return (statistics * jnp.log(other.probs / self.probs)).sum(-1)

    def default_prior(self, y: Array) -> "Dirichlet":
        return Dirichlet(jnp.ones((), self.probs.dtype))

    def as_prior(self, given: Any, y: Array) -> EmissionPrior:
        is_numbers = given is not None and not isinstance(given, EmissionPrior)
        return super().as_prior(Dirichlet(given) if is_numbers else given, y)


class Dirichlet(EmissionPrior):
    """The conjugate prior of `Categorical` and `Multinomial`.

    Attributes:
        concentration: One number, or [state, symbol]. A 0 is a structural zero.
    """

    concentration: Array = parameter(Constraint.NONNEGATIVE, axes=2)

    def matched(self, emission: SimplexFamily) -> "Dirichlet":
        name = "the emission prior"
        return Dirichlet(matched_concentration(name, self.concentration, emission.probs))

    def restrict(self, emission: SimplexFamily) -> SimplexFamily:
        return emission.with_probs(without_zeros_of(self.concentration, emission.probs))

    def smoothed(self) -> "Dirichlet":
        return Dirichlet(conjugate.with_inner_mode(self.concentration))

    def check(self, emission: SimplexFamily, *, for_mode: bool) -> None:
        name = "the emission prior"
        check_concentration(name, self.concentration, emission.probs, for_mode=for_mode)

    def draw(self, key: Array, emission: SimplexFamily, statistics: Array) -> SimplexFamily:
        concentration = conjugate.posterior_concentration(self.concentration, statistics)
        return emission.with_probs(conjugate.dirichlet(key, concentration))

    def mode(self, emission: SimplexFamily, statistics: Array, held: Any) -> SimplexFamily:
        return emission.maximise(statistics + conjugate.mode_counts(self.concentration), held)

    def log_density(self, emission: SimplexFamily) -> Array:
        return conjugate.dirichlet_log_density(self.concentration, emission.probs)
