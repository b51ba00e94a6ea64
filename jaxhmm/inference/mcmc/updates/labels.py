"""A Metropolis step in which two of a subject's states trade labels, along with its path.

No other step can bring back a subject whose states have come out the other way round. The path
is not drawn again, so this must be the last update of a sweep.
"""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.batching import select
from jaxhmm._jax.generators import uniforms
from jaxhmm._jax.numerics import weighted_log
from jaxhmm.inference.mcmc.likelihoods import log_wall, lowest_links
from jaxhmm.inference.mcmc.update import Path, Setting, State, Update
from jaxhmm.model.hmm import HMM
from jaxhmm.model.predictors.subject_offsets import SubjectOffsets, links_of, varying
from jaxhmm.model.specification import Part
from jaxhmm.posterior.matching import orders_like
from jaxhmm.posterior.relabelling import blocks_in_order, reordered


class LabelSwap(Update):
    pooled: HMM  # whose labels the subjects should have
    designs: list[Array]  # for each parameter that varies

    @classmethod
    def init(cls, part: Part, setting: Setting) -> Self | None:
        terms = [x.term(SubjectOffsets) for x in setting.specification.predictors(part)]
        if part.block != "labels" or not all(terms):
            return None
        model = setting.specification.model
        return cls(part, model, [x.design.astype(model.transition.dtype) for x in terms if x])

    def step(self, key: Array, state: State, path: Path) -> tuple[State, Array]:
        subjects, firsts = state.model, path.counts.initial
        (count, states), label = firsts.shape, jnp.arange(subjects.states)
        first, second, threshold = uniforms(key, 3 * count).reshape(3, count, 1)
        one = (first * states).astype(int)
        other = (one + 1 + (second * (states - 1)).astype(int)) % states
        order = jnp.where(label == one, other, jnp.where(label == other, one, label))

        swapped = jax.vmap(blocks_in_order)(subjects, order)
        gain = self._log_density(state, swapped, jnp.take_along_axis(firsts, order, 1))
        gain -= self._log_density(state, subjects, firsts)
        accepted = jnp.log(threshold[:, 0]) < gain
        return state._replace(model=select(accepted, swapped, subjects)), accepted.any()

    def _log_density(self, state: State, subjects: HMM, firsts: Array) -> Array:
        """[subject]: all that a change of labels changes."""
        total = jnp.zeros(len(firsts), firsts.dtype)
        for p, links, design in zip(
            varying(self.pooled), links_of(subjects), self.designs, strict=True
        ):
            in_group = state.groups[p.name].log_density(design)
            total += (in_group(links) + log_wall(links, lowest_links(p))).sum(-1)
        if subjects.initial is not None:
            total += weighted_log(firsts, subjects.initial).sum(-1)
        return total

    def in_warmup(self, state: State) -> State:
        """Give every subject the pooled fit's labels. A shared initial distribution stays."""
        turned = reordered(state.model, orders_like(state.model, self.pooled))
        arrays = jax.tree.leaves((turned.transition, turned.emission))
        return state._replace(model=self.part.replaced(state.model, arrays))
