"""A tile's data, laid out in lanes once for all of a Gibbs sampler's sweeps."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.batching import each, member
from jaxhmm._jax.numerics import sum_by_step
from jaxhmm.inference.mcmc.updates.effects import Moves
from jaxhmm.model.families.family import Emission
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Observations, chain_of
from jaxhmm.model.transitions.counts import ChainCounts
from jaxhmm.recursions.layout import Layout
from jaxhmm.recursions.path_sampler import PathSampler

_MOST_BY_STEP = 16  # statistics of a state; with more, most of a step's are zeros


def _lanes_first(tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), tree)


class TileData:
    def __init__(self, layout: Layout, like: HMM, data: Observations, length: Array | None) -> None:
        self.layout, self.copies, self.form = layout, like.chain.tied, member(data, 0)
        codes = each(lambda one: one.codes(like.emission), data)
        alphabet = 0 if codes is None else len(self.form.table(like.emission))
        self.steps = layout.prepare(codes, alphabet, data.restart, length)
        self.sampler = PathSampler(layout, self.steps, self.copies.total, alphabet)
        self.covariates, self.restart = data.covariates, data.restart
        data = data._replace(covariates=None)
        self.dense = jax.tree.map(layout.spread_steps, data) if codes is None else None

    def draw_path(
        self, keys: Array, models: HMM, log_space: bool | None
    ) -> tuple[ChainCounts, Any, Array, Moves | None]:
        """For each member: a path's counts and emission statistics, and whether it has a path.

        With covariates, counts are not enough, so the moves come too.
        """
        layout, copies, dtype = self.layout, self.copies, models.transition.dtype
        first, moves = each(chain_of, models, self.covariates)
        if self.dense is None:
            evidence = layout.spread(copies.repeat(jax.vmap(self.form.table)(models.emission)))
        else:
            emissions = _lanes_first(jax.tree.map(layout.spread, models.emission))
            evidence = each(Observations.log_evidence, _lanes_first(self.dense), emissions)
            evidence = jnp.moveaxis(copies.repeat(evidence).astype(dtype), 0, -1)

        path, counts, possible = self.sampler(keys, first, moves, evidence, log_space)

        initial, transition, codes = jax.tree.map(lambda x: x.astype(dtype), counts)
        if self.dense is None:
            statistics = jax.vmap(self.form.table_statistics)(models.emission, copies.merge(codes))
        else:
            by_lane = self._dense_statistics(
                emissions, copies.states_of(path.astype(jnp.int32)), dtype
            )
            statistics = jax.tree.map(layout.sum_chunks, by_lane)
        tied = jax.vmap(lambda *counts: ChainCounts.tied(copies, *counts))(initial, transition)
        return tied, statistics, possible, self._moves(path)

    def _dense_statistics(self, emissions: Emission, path: Array, dtype: Any) -> Any:
        """[..., lane], from each lane's family and the [step, lane] path."""
        states = self.copies.states
        path = jnp.where(self.steps.is_real(jnp.arange(len(path))[:, None]), path, -1)

        def total(data: Any, path: Array) -> Any:
            weights = _lanes_first((path[:, None] == jnp.arange(states)[:, None]).astype(dtype))
            by_lane = each(Observations.statistics, _lanes_first(data), emissions, weights)
            return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), by_lane)

        entries = sum(x.size for x in jax.tree.leaves(jax.eval_shape(total, self.dense, path)))
        if self.layout.strategy.for_cpu and entries <= _MOST_BY_STEP * states * self.layout.lanes:
            return sum_by_step(total, self.dense, path)
        return total(self.dense, path)

    def _moves(self, path: Array) -> Moves | None:
        if self.covariates is None:
            return None
        continues = (
            (jnp.arange(self.layout.steps) > 0)[None] if self.restart is None else ~self.restart
        )
        return Moves(self.layout.gather_steps(path), self.covariates, continues)
