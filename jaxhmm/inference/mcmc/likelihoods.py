"""What the subjects' paths say about one of their parameters, on its link scale."""

import abc
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.inference.mcmc.first_states import accepted_rows
from jaxhmm.inference.mcmc.laplace import derivatives_by_row
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.scoring import Weighted, scores
from jaxhmm.model.parameters import Parameter, parameters_of, with_values
from jaxhmm.model.predictors.subject_offsets import from_rows, to_rows
from jaxhmm.model.transforms import Constraint

SD_RANGE = 50  # a subject's sd can be about this many times below that of the starting model


def lowest_links(start: Parameter) -> Array | None:
    """[row, coordinate]: the wall that keeps an sd from collapsing onto identical values."""
    if start.transform is not Constraint.POSITIVE.value:
        return None
    return jnp.asarray(to_rows(start, start.value) - math.log(SD_RANGE))


def log_wall(links: Array, lowest: Array | None) -> Array:
    """[subject, row]: a steep fall below the `lowest` links, if there are any."""
    if lowest is None:
        return jnp.zeros(links.shape[:-1], links.dtype)
    return -jnp.exp(jnp.minimum(8 * (lowest - links), 60)).sum(-1) / 2


@dataclass(frozen=True)
class Likelihood(abc.ABC):
    """Of one array of a family. Its links are [subject, row, coordinate].

    Attributes:
        now: Every subject's family, with its current values.
        index: The array's place in the family.
        lowest: From `lowest_links`.
        firsts: For a transition matrix with a stationary start, [subject, state] first states.
    """

    now: Emission
    index: int
    lowest: Array | None
    firsts: Array | None

    @abc.abstractmethod
    def log_density(self, links: Array) -> Array:
        """[subject, row], up to a constant, and without the first states' part."""

    def derivatives(self, links: Array) -> tuple[Array, Array]:
        """Its gradient, and a matrix for each row that is near its negative Hessian."""
        return derivatives_by_row(self.log_density, links)

    def near_mode(self, usual: Array) -> Array:
        """Where to begin a search for the mode. It must not depend on the current links."""
        return usual

    @property
    def parameter(self) -> Parameter:
        return parameters_of(self.now)[self.index]

    @property
    def longest_step(self) -> float:
        return self.parameter.transform.longest_step

    def _family_at(self, links: Array) -> Emission:
        values = jax.tree.leaves(self.now)
        values[self.index] = from_rows(self.parameter, links)
        return with_values(self.now, values)

    def _by_row(self, by_state: Array) -> Array:
        return by_state if self.parameter.axes == 2 else by_state.sum(-1, keepdims=True)

    def accepted(self, old: Array, new: Array, margin: Array) -> Array:
        """Where to take `new` links, once the first states' part is added to the `margin`.

        A [subject, row] margin decides for each subject, and a [row] one for all at once.
        """
        if self.firsts is None:
            return margin > 0
        decide = jax.vmap(accepted_rows) if margin.ndim == 2 else accepted_rows
        old, new = (from_rows(self.parameter, x) for x in (old, new))
        return decide(old, new, margin, self.firsts)


@dataclass(frozen=True)
class FromStatistics(Likelihood):
    """The `statistics` were taken under the parameters of `then`."""

    then: Emission
    statistics: Any

    def log_density(self, links: Array) -> Array:
        weighted = jax.vmap(type(self.then).weighted_log_density)
        by_state = weighted(self.then, self.statistics, self._family_at(links))
        return self._by_row(by_state) + log_wall(links, self.lowest)

    def near_mode(self, usual: Array) -> Array:
        """A subject's own estimate, moved off the boundary."""
        held = jax.tree.map(lambda x: jnp.zeros(x.shape, bool), self.then)
        best = jax.vmap(type(self.then).maximise)(self.then, self.statistics, held)
        own, usual = jax.tree.leaves(best)[self.index], from_rows(self.parameter, usual)
        start = to_rows(
            self.parameter, jnp.where(jnp.isfinite(own), own + (usual - own) / 50, usual)
        )
        return jnp.asarray(start if self.lowest is None else jnp.maximum(start, self.lowest))


@dataclass(frozen=True)
class FromSteps(Likelihood):
    """For a family that gives only its log-density. Each subject's weights mark its path."""

    data: Weighted

    def _by_step(self, links: Array) -> Array:
        """[time, subject, row]."""
        by_state = jax.vmap(Weighted.log_densities)(self.data, self._family_at(links))
        return self._by_row(by_state).swapaxes(0, 1)

    def log_density(self, links: Array) -> Array:
        current = self._by_step(to_rows(self.parameter, self.parameter.value))
        return (self._by_step(links) - current).sum(0) + log_wall(links, self.lowest)

    def derivatives(self, links: Array) -> tuple[Array, Array]:
        _, by_step = scores(self._by_step, links)
        information = jnp.einsum("tsri,tsrj->srij", by_step, by_step, precision="highest")
        push, steepness = derivatives_by_row(lambda x: log_wall(x, self.lowest), links)
        return by_step.sum(0) + push, information + steepness
