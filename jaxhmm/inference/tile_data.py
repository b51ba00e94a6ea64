"""A tile's data, laid out in lanes once for all of a Gibbs sampler's sweeps."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm.batching import each, member
from jaxhmm.model import HMM
from jaxhmm.observations import Observations, chain_of
from jaxhmm.recursions.arithmetic import Arithmetic
from jaxhmm.recursions.layout import Layout
from jaxhmm.recursions.sweeps import PathSampler
from jaxhmm.transitions.counts import ChainCounts
from jaxhmm.transitions.regression import Moves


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
        self, keys: Array, models: HMM, arithmetic: Arithmetic | None
    ) -> tuple[ChainCounts, Any, Array, Moves | None]:
        """For each member: a path's counts and emission statistics, and whether it has a path.

        With covariates, counts are not enough, so the moves come too.
        """
        layout, copies, dtype = self.layout, self.copies, models.transition.dtype
        first, moves = each(chain_of, models, self.covariates)
        if self.dense is None:
            evidence = layout.spread(copies.repeat(jax.vmap(self.form.table)(models.emission)))
        else:
            lanes = _lanes_first((self.dense, jax.tree.map(layout.spread, models.emission)))
            evidence = copies.repeat(each(Observations.log_evidence, *lanes))
            evidence = jnp.moveaxis(evidence.astype(dtype), 0, -1)

        path, counts, possible = self.sampler(keys, first, moves, evidence, arithmetic)

        initial, transition, codes = jax.tree.map(lambda x: x.astype(dtype), counts)
        if self.dense is None:
            statistics = jax.vmap(self.form.table_statistics)(models.emission, copies.merge(codes))
        else:
            state = copies.states_of(path.astype(jnp.int32))[:, None]
            real = self.steps.is_real(jnp.arange(len(path))[:, None, None])
            weights = (real & (state == jnp.arange(models.states)[:, None])).astype(dtype)
            by_lane = each(Observations.statistics, *lanes, _lanes_first(weights))
            statistics = jax.tree.map(lambda x: layout.sum_chunks(jnp.moveaxis(x, 0, -1)), by_lane)
        tied = jax.vmap(lambda *counts: ChainCounts.tied(copies, *counts))(initial, transition)
        return tied, statistics, possible, self._moves(path)

    def _moves(self, path: Array) -> Moves | None:
        if self.covariates is None:
            return None
        continues = (
            (jnp.arange(self.layout.steps) > 0)[None] if self.restart is None else ~self.restart
        )
        return Moves(self.layout.gather_steps(path), self.covariates, continues)
