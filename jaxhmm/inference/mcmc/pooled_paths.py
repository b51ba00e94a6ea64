"""Drawing every chain's path, when all its sequences share one model."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.batching import each, member
from jaxhmm._jax.indexing import rows_from
from jaxhmm._jax.numerics import sum_by_step
from jaxhmm.data.sequences import real_length
from jaxhmm.inference.mcmc.update import Path
from jaxhmm.model.families.family import Emission
from jaxhmm.model.families.registry import by_outcome
from jaxhmm.model.hmm import HMM
from jaxhmm.model.observations import Data, Observations, chain_of, observe_like
from jaxhmm.model.transitions.counts import ChainCounts
from jaxhmm.recursions.layout import Layout
from jaxhmm.recursions.path_sampler import PathSampler
from jaxhmm.recursions.step_sums import sum_of_steps
from jaxhmm.recursions.stepwise import InLanes, Stepwise
from jaxhmm.recursions.strategy import Strategy, choose

_MOST_BY_STEP = 16  # statistics of a state; with more, most of a step's are zeros


class Paths(Protocol):
    """A tile's data, laid out in lanes once for all of its sweeps."""

    def draw(self, keys: Array, models: HMM, log_space: bool | None) -> tuple[Path, Array]:
        """For each member: a path, and whether it has one. See `PathSampler` for `log_space`."""


class Arrangement(Protocol):
    """How chains are put into lanes. It is static, so equal ones share a compiled program."""

    def strategy(self, size: int, steps: int, states: int) -> Strategy:
        """For a flat batch of that many chains."""

    def paths(self, strategy: Strategy, models: HMM, y: Data) -> Paths:
        """For one tile of it."""


@dataclass(frozen=True)
class Pooled:
    """A lane for each chain, or for each chunk of it, by the `given` strategy or the usual one."""

    given: Strategy | None = None

    def strategy(self, size: int, steps: int, states: int) -> Strategy:
        return self.given or choose(size, steps, states)

    def paths(self, strategy: Strategy, models: HMM, y: Data) -> "TilePaths":
        like = member(models, 0)
        data, _ = each(functools.partial(observe_like, like), y)
        return TilePaths(strategy, like, data._replace(length=real_length(y)))


def _lanes_first(tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), tree)


class TilePaths:
    """`like` is one model of the right form, and `data` a flat batch."""

    def __init__(self, strategy: Strategy, like: HMM, data: Observations) -> None:
        self.layout = layout = Layout(strategy, data.values.shape[1])
        self.copies, self.data, self.form = like.chain.tied, data, member(data, 0)
        codes = each(lambda one: one.codes(like.emission), data._replace(length=None))
        alphabet = 0 if codes is None else len(self.form.table(like.emission))
        self.steps = layout.prepare(codes, alphabet, data.restart, data.length)
        self.sampler = PathSampler(layout, self.steps, self.copies.total, alphabet)
        self.dense = None
        self.densities = self.statistics = None
        if codes is None:
            self.dense = jax.tree.map(layout.spread_steps, data.by_step)
            self.statistics = self._in_lanes(self.form.stepwise_statistics(like.emission))
        if codes is None and self.copies.trivial:
            self.densities = self._in_lanes(self.form.stepwise_densities(like.emission))

    def _in_lanes(self, example: Stepwise | None) -> Callable[[Emission], InLanes] | None:
        """From each member's family to the example's function on the whole tile.

        What depends on the data alone is worked out here, once for all the sweeps.
        """
        if example is None:
            return None
        function = example.function
        data = [x.reshape(len(x), -1, x.shape[-1]) for x in jax.tree.leaves(self.dense)]
        features = function.features(data)

        def at(emissions: Emission) -> InLanes:
            constants = jax.vmap(function.constants)(emissions)
            return InLanes(function, list(map(self.layout.spread, constants)), features)

        return at

    def draw(self, keys: Array, models: HMM, log_space: bool | None) -> tuple[Path, Array]:
        layout, copies, dtype = self.layout, self.copies, models.transition.dtype
        first, moves = each(chain_of, models, self.data.covariates)
        emissions = _lanes_first(jax.tree.map(layout.spread, models.emission))
        evidence: Any
        if self.dense is None:
            evidence = layout.spread(copies.repeat(jax.vmap(self.form.table)(models.emission)))
        elif self.densities is not None:
            evidence = self.densities(models.emission)
        else:
            evidence = each(Observations.log_evidence, _lanes_first(self.dense), emissions)
            evidence = jnp.moveaxis(copies.repeat(evidence).astype(dtype), 0, -1)

        words, counts, possible = self.sampler(keys, first, moves, evidence, log_space)

        states = self._states_from(words, jnp.int32(0), layout.chunk_steps)
        initial, transition, codes = jax.tree.map(lambda x: x.astype(dtype), counts)
        if self.dense is None:
            statistics = jax.vmap(self.form.table_statistics)(models.emission, copies.merge(codes))
        else:
            by_lane = self._dense_statistics(models.emission, emissions, words, states, dtype)
            statistics = jax.tree.map(layout.sum_chunks, by_lane)
        tied = jax.vmap(functools.partial(ChainCounts.tied, copies))(initial, transition)
        statistics = by_outcome(models.emission, statistics)
        return Path(tied, statistics, layout.gather_steps(states), self.data), possible

    def _states_from(self, words: Array, first: Array, count: int) -> Array:
        """[step, lane] states at that many steps of a packed path, and -1 for padding."""
        path = self.sampler.count.packing.states_from(words, first, count)
        is_real = self.steps.is_real(first + jnp.arange(count)[:, None])
        return jnp.where(is_real, self.copies.states_of(path), -1)

    def _dense_statistics(
        self, by_member: Emission, by_lane: Emission, words: Array, path: Array, dtype: Any
    ) -> Any:
        """[..., lane], from each member's family, the same for each lane, and the path.

        `words` hold that path packed, and `path` as [step, lane] states.
        """
        states = self.copies.states

        def weights_of(path: Array) -> Array:
            return (path[:, None] == jnp.arange(states)[:, None]).astype(dtype)

        if self.statistics is not None:
            function = self.statistics(by_member)

            def terms(first: Array, count: int) -> Any:
                # The loop unpacks the path itself, unless it would have to look up copies' states.
                if self.copies.trivial:
                    own = self._states_from(words, first, count)
                else:
                    own = rows_from(path, first, count)
                return function.from_step(first, weights_of(own))

            return sum_of_steps(terms, self.layout, self.steps.length)

        def total(data: Any, path: Array) -> Any:
            weights = _lanes_first(weights_of(path))
            sums = each(Observations.statistics, _lanes_first(data), by_lane, weights)
            return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), sums)

        entries = sum(x.size for x in jax.tree.leaves(jax.eval_shape(total, self.dense, path)))
        is_small = 0 < entries <= _MOST_BY_STEP * states * self.layout.lanes
        if self.layout.strategy.for_cpu and is_small:
            return sum_by_step(total, self.dense, path)
        return total(self.dense, path)
