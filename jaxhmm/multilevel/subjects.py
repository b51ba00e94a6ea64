"""Each subject's parameters, given its path and the group."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.batching import select
from jaxhmm.emissions.categorical import Categorical
from jaxhmm.emissions.family import Emission
from jaxhmm.emissions.independent import Independent
from jaxhmm.emissions.registry import outcomes_of
from jaxhmm.generators import uniforms
from jaxhmm.laplace import Proposal
from jaxhmm.model import HMM
from jaxhmm.multilevel.groups import Group, RowPrior
from jaxhmm.multilevel.links import from_link, links_of, to_link
from jaxhmm.numerics import weighted_log
from jaxhmm.parameters import Constraint, parameters_of, with_values
from jaxhmm.transitions.counts import ChainCounts
from jaxhmm.transitions.draw import accepted_rows


class Population(NamedTuple):
    """Where one parameter of the subjects comes from."""

    means: Array
    lowest: Array | None
    log_density: Callable[[Array], Array]

    @classmethod
    def of(cls, prior: RowPrior, group: Group, design: Array) -> "Population":
        return cls(group.means(design), prior.lowest, prior.log_density(group, design))


def _proposed(
    key: Array, family: Emission, now: Emission, statistics: Any, index: int, population: Population
) -> tuple[Array, Array]:
    """A new value of one of a family's arrays for every subject, and each row's margin.

    A row is to be accepted if its margin is above 0. `family` took the statistics, and `now` has
    the values that have been drawn since.
    """
    parameter, values = parameters_of(now)[index], jax.tree.leaves(now)
    constraint = parameter.constraint

    def log_density(x: Array) -> Array:
        other = with_values(
            family, [*values[:index], from_link(x, constraint), *values[index + 1 :]]
        )
        data = jax.vmap(lambda own, *rest: own.weighted_log_density(*rest))(
            family, statistics, other
        )
        by_row = data if constraint is Constraint.SIMPLEX else data.sum(-1, keepdims=True)
        return by_row + population.log_density(x)

    def derivatives(x: Array) -> tuple[Array, Array]:
        # The rows are independent, so one direction serves them all.
        slope, along = jax.linearize(jax.grad(lambda x: log_density(x).sum()), x)
        directions = jnp.eye(x.shape[-1], dtype=x.dtype)
        return slope, -jax.vmap(lambda e: along(jnp.broadcast_to(e, x.shape)), 0, -1)(directions)

    held = jax.tree.map(lambda x: jnp.zeros(x.shape, bool), family)
    best = jax.tree.leaves(
        jax.vmap(lambda own, *rest: own.maximise(*rest))(family, statistics, held)
    )[index]
    usual = from_link(population.means, constraint)
    start = to_link(jnp.where(jnp.isfinite(best), best + 0.02 * (usual - best), usual), constraint)
    start = start if population.lowest is None else jnp.maximum(start, population.lowest)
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
    populations: Sequence[Population],
) -> HMM:
    """One Metropolis step for each row. `keys` and `populations` go by the model's arrays."""
    values = jax.tree.leaves(subjects)
    if subjects.states > 1:
        rows = Categorical(subjects.transition)  # a row of moves is categorical in its counts
        new, margin = _proposed(keys[0], rows, rows, counts.transition, 0, populations[0])
        firsts = counts.initial if subjects.initial is None else None
        values[0] = _where(jax.vmap(accepted_rows)(values[0], new, margin, firsts), new, values[0])

    first, by_outcome = (
        1,
        statistics if isinstance(subjects.emission, Independent) else [statistics],
    )
    for family, own in zip(outcomes_of(subjects.emission), by_outcome, strict=True):
        places = range(first, first := first + len(jax.tree.leaves(family)))
        for index, i in enumerate(places):
            if populations[i].means.size:
                now = with_values(family, values[places.start : places.stop])
                new, margin = _proposed(keys[i], family, now, own, index, populations[i])
                values[i] = _where(margin > 0, new, values[i])
    return with_values(subjects, values)


def swap_labels(key: Array, subjects: HMM, firsts: Array, populations: Sequence[Population]) -> HMM:
    """A Metropolis step in which two of a subject's states trade labels, along with its path.

    No other step can bring back a subject whose states have come out the other way round.
    """
    (count, states), state = firsts.shape, jnp.arange(subjects.states)
    first, second, threshold = uniforms(key, 3 * count).reshape(3, count, 1)
    one = (first * states).astype(int)
    other = (one + 1 + (second * (states - 1)).astype(int)) % states
    order = jnp.where(state == one, other, jnp.where(state == other, one, state))

    def reordered(model: HMM, order: Array) -> HMM:
        emission = jax.tree.map(lambda x: x[order], model.emission)
        return model.replace(transition=model.transition[order][:, order], emission=emission)

    def log_density(models: HMM, firsts: Array) -> Array:
        total = sum(
            x.log_density(links).sum(-1)
            for x, links in zip(populations, links_of(models), strict=True)
        )
        return jnp.asarray(
            total + (0 if models.initial is None else weighted_log(firsts, models.initial).sum(-1))
        )

    swapped = jax.vmap(reordered)(subjects, order)
    gain = log_density(swapped, jnp.take_along_axis(firsts, order, 1)) - log_density(
        subjects, firsts
    )
    return select(jnp.log(threshold[:, 0]) < gain, swapped, subjects)
