"""Each subject's parameters, given its path and the group."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.emissions.categorical import Categorical
from jaxhmm.emissions.family import Emission
from jaxhmm.emissions.independent import Independent
from jaxhmm.emissions.registry import outcomes_of
from jaxhmm.laplace import Proposal, times_matrix
from jaxhmm.model import HMM
from jaxhmm.multilevel.groups import Group
from jaxhmm.multilevel.links import from_link, to_link
from jaxhmm.parameters import Constraint, parameters_of, with_values
from jaxhmm.transitions.counts import ChainCounts
from jaxhmm.transitions.draw import accepted_rows


def _proposed(
    key: Array,
    family: Emission,
    now: Emission,
    statistics: Any,
    index: int,
    group: Group,
    design: Array,
) -> tuple[Array, Array]:
    """A new value of one of a family's arrays for every subject, and each row's margin.

    A row is to be accepted if its margin is above 0. `family` took the statistics, and `now` has
    the values that have been drawn since.
    """
    parameter, values = parameters_of(now)[index], jax.tree.leaves(now)
    constraint, means = parameter.constraint, group.means(design)
    precision = jnp.linalg.inv(group.covariance)

    def log_density(x: Array) -> Array:
        other = with_values(
            family, [*values[:index], from_link(x, constraint), *values[index + 1 :]]
        )
        data = jax.vmap(lambda own, *rest: own.weighted_log_density(*rest))(
            family, statistics, other
        )
        return data - (times_matrix(x - means, precision) * (x - means)).sum(-1) / 2

    def derivatives(x: Array) -> tuple[Array, Array]:
        # The rows are independent, so one direction serves them all.
        slope, along = jax.linearize(jax.grad(lambda x: log_density(x).sum()), x)
        directions = jnp.eye(x.shape[-1], dtype=x.dtype)
        return slope, -jax.vmap(lambda e: along(jnp.broadcast_to(e, x.shape)), 0, -1)(directions)

    held = jax.tree.map(lambda x: jnp.zeros(x.shape, bool), family)
    best = jax.tree.leaves(
        jax.vmap(lambda own, *rest: own.maximise(*rest))(family, statistics, held)
    )[index]
    usual = from_link(means, constraint)
    start = to_link(jnp.where(jnp.isfinite(best), best + 0.02 * (usual - best), usual), constraint)
    proposal = Proposal.around_mode(
        start, derivatives, jnp.inf if constraint is Constraint.REAL else 1.0
    )
    old, (new, threshold) = to_link(parameter.value, constraint), proposal.draw(key)
    weights = [log_density(x) - proposal.log_density(x) for x in (new, old)]
    return from_link(new, constraint), weights[0] - weights[1] - threshold


def _where(accepted: Array, new: Array, old: Array) -> Array:
    return jnp.where(accepted if new.ndim == 2 else accepted[..., None], new, old)


def draw_subjects(
    keys: Array,
    subjects: HMM,
    counts: ChainCounts,
    statistics: Any,
    groups: Sequence[Group],
    designs: Sequence[Array],
) -> HMM:
    """One Metropolis step for each row. `keys`, `groups` and `designs` go by the model's arrays."""
    values = jax.tree.leaves(subjects)
    if subjects.states > 1:
        rows = Categorical(subjects.transition)  # a row of moves is categorical in its counts
        new, margin = _proposed(keys[0], rows, rows, counts.transition, 0, groups[0], designs[0])
        firsts = counts.initial if subjects.initial is None else None
        values[0] = _where(jax.vmap(accepted_rows)(values[0], new, margin, firsts), new, values[0])

    first, by_outcome = (
        1,
        statistics if isinstance(subjects.emission, Independent) else [statistics],
    )
    for family, own in zip(outcomes_of(subjects.emission), by_outcome, strict=True):
        places = range(first, first := first + len(jax.tree.leaves(family)))
        for index, i in enumerate(places):
            if groups[i].covariance.size:
                now = with_values(family, values[places.start : places.stop])
                new, margin = _proposed(keys[i], family, now, own, index, groups[i], designs[i])
                values[i] = _where(margin > 0, new, values[i])
    return with_values(subjects, values)
