"""A multilevel chain's state, and the part of a sweep that follows the paths."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.batching import member
from jaxhmm._jax.generators import subkeys
from jaxhmm.data.sequences import Sequences
from jaxhmm.inference.mcmc.likelihoods import Likelihood, log_wall
from jaxhmm.inference.mcmc.row_prior import Group, RowPrior
from jaxhmm.inference.mcmc.updates.label_swap import draw_links, swap_labels
from jaxhmm.model import conjugate
from jaxhmm.model.families.categorical import Categorical
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.independent import Independent
from jaxhmm.model.families.registry import outcomes_of
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import with_values
from jaxhmm.model.predictors.group_prior import GroupPrior, lowest_links
from jaxhmm.model.predictors.links import from_link, links_of, with_links
from jaxhmm.model.transitions.counts import ChainCounts


class State(NamedTuple):
    subjects: HMM  # with the subject as its first axis
    groups: list[Group]  # for each parameter that varies

    @property
    def group_model(self) -> HMM:
        """The model of a subject at the group's centre, with all covariates at 0."""
        centres = [group.coefficients[:, 0] for group in self.groups]
        return with_links(member(self.subjects, 0), centres)


class Problem(NamedTuple):
    """The lists have an entry for each parameter that varies."""

    y: Sequences
    designs: list[Array]  # [subject, 1 + covariate]
    priors: list[RowPrior]
    lowest: list[Array | None]  # links
    initial_prior: Array | None  # the subjects share their initial distribution, if any


def pose(
    model: HMM,
    y: Sequences,
    covariates: tuple[Any, Any],
    prior: GroupPrior,
    estimated: bool = False,
) -> tuple[State, Problem]:
    """Every subject starts at `model`. `covariates` are those of transitions, and of emissions."""
    ones, priors = jnp.ones((len(y), 1), model.transition.dtype), prior.matched(model)
    moves, emits = (
        ones if x is None else jnp.hstack([ones, x.astype(ones.dtype)]) for x in covariates
    )
    designs = [moves] + [emits] * (len(priors) - 1)
    groups = [
        Group.around(links, p.typical_sd, design.shape[1])
        for p, links, design in zip(priors, links_of(model), designs, strict=True)
    ]
    subjects = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(y), *x.shape)), model)
    initial = jnp.ones_like(model.transition[0]) if estimated else None
    return State(subjects, groups), Problem(y, designs, priors, lowest_links(model), initial)


def draw_parameters(
    key: Array, state: State, problem: Problem, counts: ChainCounts, statistics: Any
) -> State:
    """Each array of the subjects and its group in turn, given the paths' counts and statistics."""
    subjects, groups = state.subjects, list(state.groups)
    keys = subkeys(key, 2 * len(groups) + 2)
    values, links = jax.tree.leaves(subjects), links_of(subjects)
    by_outcome = statistics if isinstance(subjects.emission, Independent) else [statistics]
    stationary_firsts = counts.initial if subjects.initial is None else None
    parts: list[tuple[Emission, Any, Array | None]] = [
        (Categorical(subjects.transition), counts.transition, stationary_firsts),
        *zip(outcomes_of(subjects.emission), by_outcome, itertools.repeat(None)),
    ]

    places = range(0)
    for family, own_statistics, firsts in parts:
        places = range(places.stop, places.stop + len(jax.tree.leaves(family)))
        for index, i in enumerate(places):
            if not links[i].size:  # a row of one probability
                continue
            now = with_values(family, values[places.start : places.stop])
            likelihood = Likelihood(family, now, own_statistics, index, problem.lowest[i], firsts)
            design, prior = problem.designs[i], problem.priors[i]
            drawn = draw_links(keys[2 * i], links[i], likelihood, groups[i], design)
            groups[i], drawn = prior.draw(keys[2 * i + 1], groups[i], drawn, design, likelihood)
            values[i] = from_link(drawn, likelihood.constraint)
    subjects = with_values(subjects, values)

    if problem.initial_prior is not None:
        shared = conjugate.dirichlet(keys[-1], problem.initial_prior + counts.initial.sum(0))
        subjects = subjects.replace(initial=jnp.broadcast_to(shared, counts.initial.shape))

    in_groups = list(map(Group.log_density, groups, problem.designs))

    def log_prior(models: HMM) -> Array:
        each = zip(in_groups, links_of(models), problem.lowest, strict=True)
        terms = [(in_group(x) + log_wall(x, lowest)).sum(-1) for in_group, x, lowest in each]
        return jnp.stack(terms).sum(0)

    return State(swap_labels(keys[-2], subjects, counts.initial, log_prior), groups)
