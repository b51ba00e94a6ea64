"""Finding the best labels for a mode, when a prior, zeros or copies tell the states apart.

Each order of the states is then a mode of its own, and few varied starts come in the right one.
"""

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.batching import member, select
from jaxhmm.inference.point.em_steps import iterated
from jaxhmm.inference.point.point_fit import SAME_OPTIMUM, PointFit
from jaxhmm.inference.point.problem import Problem
from jaxhmm.model.coordinates import settle
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameters_of
from jaxhmm.model.specification import Specification
from jaxhmm.posterior.relabelling import blocks_in_order

MOST_STATES = 12

_MOST_STATES_IN_EVERY_ORDER = 4
_ITERATIONS = 10  # for each order


def labels_matter(
    specification: Specification, has_fixed_initial: bool, has_known: bool = False
) -> bool:
    """Whether the search is wanted: anything in a concrete specification may tell states apart."""
    model, prior = jax.device_get((specification.model, specification.prior))
    has_zeros = any(p.transform.has_zeros and (p.value == 0).any() for p in parameters_of(model))
    marks = [np.array(model.chain.tied.counts), *jax.tree.leaves(prior)]
    if has_fixed_initial:
        marks.append(model.initial)
    differ = any(np.ndim(x) and (x != x[:1]).any() for x in marks)
    return 1 < model.states <= MOST_STATES and (has_zeros or differ or has_known)


def in_best_order(mode: HMM, template: HMM, problem: Problem) -> HMM:
    """The mode under the labels that climb highest. `template` has the held entries."""
    orders = orders_to_try(mode.states)

    def climbed(model: HMM, order: Array) -> tuple[HMM, Array]:
        moved = blocks_in_order(model, order).replace(initial=member(model.initial, order))
        start = problem.as_start(settle(template, problem.held, moved))
        end, objectives = lax.scan(iterate, start, length=_ITERATIONS)
        is_regular = jnp.isfinite(objectives[-1]) & ~problem.collapsed_by_chance(end).any()
        return end, jnp.where(is_regular, objectives[-1], -jnp.inf)

    def iterate(model: HMM, _: None) -> tuple[HMM, Array]:
        expected, following = iterated(model, problem)
        objective = expected.log_likelihood + problem.log_prior(model)
        return following, objective

    def improve(carry: Any) -> Any:
        turn, model, _ = carry
        ends, objectives = lax.map(lambda order: climbed(model, order), orders)
        is_better = objectives.max() > objectives[0] + SAME_OPTIMUM
        return turn + 1, select(is_better, member(ends, objectives.argmax()), model), is_better

    def goes_on(carry: Any) -> Array:
        turn, _, has_improved = carry
        return jnp.asarray(has_improved & (turn < 2 * mode.states))

    best: HMM = lax.while_loop(goes_on, improve, (0, mode, jnp.array(True)))[1]
    return best


def orders_to_try(states: int) -> np.ndarray:
    """[order, state], with the identity first: all of a few states, or each swap of two."""
    if states <= _MOST_STATES_IN_EVERY_ORDER:
        return np.array(list(itertools.permutations(range(states))))
    orders = [np.arange(states)]
    for one, other in itertools.combinations(range(states), 2):
        orders.append(np.arange(states))
        orders[-1][[one, other]] = other, one
    return np.array(orders)


def with_starts_of(fit: PointFit, search: PointFit) -> PointFit:
    """A fit from one start, which takes the place of the worst among those of the `search`."""
    worst = jnp.nan_to_num(search.start_objectives, nan=-jnp.inf).argmin()
    ends = (search.start_models, search.start_objectives)
    models, objectives = jax.tree.map(
        lambda x, own: x.at[worst].set(own), ends, (fit.model, fit.objective)
    )
    return dataclasses.replace(fit, start_models=models, start_objectives=objectives)
