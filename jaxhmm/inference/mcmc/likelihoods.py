"""What the subjects' paths say about one of their parameters, on its link scale."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.inference.mcmc.updates.transition import accepted_rows
from jaxhmm.model.families.family import Emission
from jaxhmm.model.parameters import Constraint, parameters_of, with_values
from jaxhmm.model.predictors.links import from_link


def log_wall(links: Array, lowest: Array | None) -> Array | float:
    """[subject, row]: a steep fall below the `lowest` links, if there are any."""
    if lowest is None:
        return 0.0
    return -jnp.exp(jnp.minimum(8 * (lowest - links), 60)).sum(-1) / 2


@dataclass(frozen=True)
class Likelihood:
    """Of one array of a family. Every array here has the subject as its first axis.

    A row of moves is categorical in its counts, so the transition matrix is such an array too.

    Attributes:
        family: The parameters under which `statistics` were taken.
        now: The same family, with the values that have been drawn since.
        index: The array's place in the family.
        lowest: [row, coordinate] links that keep an sd from collapsing onto identical values.
        firsts: For a transition matrix with a stationary start, [subject, state] first states.
    """

    family: Emission
    now: Emission
    statistics: Any
    index: int
    lowest: Array | None = None
    firsts: Array | None = None

    @property
    def constraint(self) -> Constraint:
        return parameters_of(self.family)[self.index].constraint

    @property
    def longest_step(self) -> float:
        """For Newton's method, which overshoots on a log scale."""
        return jnp.inf if self.constraint is Constraint.REAL else 1.0

    def maximum(self) -> Array:
        """Each subject's own estimate of the array. It is not finite for an unvisited state."""
        held = jax.tree.map(lambda x: jnp.zeros(x.shape, bool), self.family)
        best = jax.vmap(lambda own, *rest: own.maximise(*rest))(self.family, self.statistics, held)
        return jnp.asarray(jax.tree.leaves(best)[self.index])

    def log_density(self, links: Array) -> Array:
        """From [subject, row, coordinate] to [subject, row], without the first states' part."""
        values = jax.tree.leaves(self.now)
        values[self.index] = from_link(links, self.constraint)
        by_state = jax.vmap(lambda own, *rest: own.weighted_log_density(*rest))(
            self.family, self.statistics, with_values(self.family, values)
        )
        is_row = self.constraint is Constraint.SIMPLEX
        by_row = by_state if is_row else by_state.sum(-1, keepdims=True)
        return by_row + log_wall(links, self.lowest)

    def accepted(self, old: Array, new: Array, margin: Array) -> Array:
        """Where to take `new` links, once the first states' part is added to the `margin`.

        A [subject, row] margin decides for each subject, and a [row] one for all at once.
        """
        if self.firsts is None:
            return margin > 0
        decide = jax.vmap(accepted_rows) if margin.ndim == 2 else accepted_rows
        old, new = (from_link(x, self.constraint) for x in (old, new))
        return decide(old, new, margin, self.firsts)
