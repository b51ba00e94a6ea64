"""Each subject's parameters, given its path and the group."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.batching import select
from jaxhmm._jax.generators import uniforms
from jaxhmm._jax.numerics import weighted_log
from jaxhmm.inference.mcmc.laplace import Proposal, derivatives_by_row
from jaxhmm.inference.mcmc.likelihoods import Likelihood
from jaxhmm.inference.mcmc.row_prior import Group
from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.links import from_link, to_link


def draw_links(
    key: Array, links: Array, likelihood: Likelihood, group: Group, design: Array
) -> Array:
    """One Metropolis step for each row of each subject's [subject, row, coordinate] links."""
    in_group = group.log_density(design)

    def log_posterior(x: Array) -> Array:
        return likelihood.log_density(x) + in_group(x)

    # A subject's own estimate, moved off the boundary.
    own, usual = likelihood.maximum(), from_link(group.means(design), likelihood.constraint)
    start = jnp.where(jnp.isfinite(own), own + 0.02 * (usual - own), usual)
    start = to_link(start, likelihood.constraint)
    if likelihood.lowest is not None:
        start = jnp.maximum(start, likelihood.lowest)

    proposal = Proposal.around_mode(
        start, lambda x: derivatives_by_row(log_posterior, x), likelihood.longest_step
    )
    new, margin = proposal.step(key, links, log_posterior)
    return select(likelihood.accepted(links, new, margin), new, links)


def swap_labels(key: Array, subjects: HMM, firsts: Array, log_prior: Callable[[HMM], Array]) -> HMM:
    """A Metropolis step in which two of a subject's states trade labels, along with its path.

    No other step can bring back a subject whose states have come out the other way round.

    Args:
        firsts: [subject, state], marking the first state of each path.
        log_prior: The log density of each subject's parameters, given the group.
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
        if models.initial is None:
            return log_prior(models)
        return log_prior(models) + weighted_log(firsts, models.initial).sum(-1)

    swapped = jax.vmap(reordered)(subjects, order)
    swapped_firsts = jnp.take_along_axis(firsts, order, 1)
    gain = log_density(swapped, swapped_firsts) - log_density(subjects, firsts)
    return select(jnp.log(threshold[:, 0]) < gain, swapped, subjects)
