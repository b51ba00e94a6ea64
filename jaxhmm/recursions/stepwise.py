"""Densities and statistics that are worked out in lanes, with no [time, state] array."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.compiling import as_one_function
from jaxhmm._jax.hoisting import Hoisted
from jaxhmm._jax.numerics import compensated_add
from jaxhmm.recursions.layout import Layout
from jaxhmm.recursions.strategy import WORD


@dataclass(frozen=True)
class _Pullback:
    """The derivatives of weighted log-densities, with respect to each of their constants."""

    densities: Hoisted

    def features(self, data: Sequence[Array]) -> list[Array]:
        return self.densities.features(data)

    def __call__(
        self, constants: Sequence[Array], features: Sequence[Array], weights: Array
    ) -> Any:
        # With a copy for each step and state, nothing is summed on the way back.
        floats, others = eqx.partition(list(constants), eqx.is_inexact_array)
        floats = jax.tree.map(lambda x: jnp.broadcast_to(x, weights.shape), floats)

        def densities(floats: Any) -> Array:
            logs = self.densities(eqx.combine(floats, others), features)
            return jnp.broadcast_to(logs, weights.shape).astype(weights.dtype)

        return jax.vjp(densities, floats)[1](weights)[0]


class Stepwise(eqx.Module):
    """A function of each step's data, at given parameters.

    As the `evidence` of a trellis, it stands in for the [time, state] log-likelihoods.

    Attributes:
        function: It may also take [time, state] weights, and then gives sums over time.
        constants: [column] arrays, from the parameters.
        data: [time, column] arrays.
    """

    function: Any = eqx.field(static=True)
    constants: list[Array]
    data: list[Array]

    @classmethod
    def of(cls, function: Hoisted, parameters: Any, data: Any) -> "Stepwise":
        columns = [x.reshape(len(x), -1) for x in jax.tree.leaves(data)]
        return cls(function, function.constants(parameters), columns)

    @property
    def steps(self) -> int:
        return self.data[0].shape[-2]

    def pullback(self) -> "Stepwise":
        """Its sums at the smoothed probabilities are the log-likelihood's derivatives."""
        return dataclasses.replace(self, function=_Pullback(self.function))

    def in_lanes(self, layout: Layout) -> "InLanes":
        """Of a tile, which has its members first."""
        features = self.function.features(list(map(layout.spread_steps, self.data)))
        return InLanes(self.function, list(map(layout.spread, self.constants)), features)

    def by_step(self, *weights: Array) -> Any:
        """[time, column] results, or the terms of their sums, without any lanes."""
        constants, data, weights = jax.tree.map(
            lambda x: x[..., None], (self.constants, self.data, weights)
        )
        results = self.function(constants, self.function.features(data), *weights)
        return jax.tree.map(lambda x: x[..., 0], results)


class InLanes(eqx.Module):
    """A `Stepwise` function with [column, lane] constants and [step, column, lane] features."""

    function: Any = eqx.field(static=True)
    constants: list[Array]
    features: list[Array]

    def with_features(self, change: Any) -> "InLanes":
        return dataclasses.replace(self, features=list(map(change, self.features)))

    def __call__(self, *weights: Array) -> Any:
        return self.function(self.constants, self.features, *weights)

    def of_one_state(self, state: int, features: list[Array]) -> Array:
        """[lane], from one step's features. No array on the way has an axis of states."""
        own = jax.tree.map(lambda x: x[state % len(x)][None], (self.constants, features))
        return jnp.asarray(self.function(*own)[0])

    def summed(self, weights: Array, layout: Layout, length: Array | int) -> Any:
        """[column, lane] sums over the steps, at [step, state, lane] weights.

        From `length` steps on, the weights must be 0.
        """
        if not layout.strategy.for_cpu:
            return jax.tree.map(lambda x: x.sum(0), self(weights))
        zeros = jax.tree.map(
            lambda x: jnp.zeros((x.shape[1], layout.lanes), x.dtype), jax.eval_shape(self, weights)
        )

        # XLA's own sum over the first axis is ten times slower than this loop.
        def add_word(index: Array, running: Any) -> Any:
            word = jax.tree.map(
                lambda x: lax.dynamic_slice_in_dim(x, index * WORD, WORD), (self.features, weights)
            )

            def add_step(step: Array, sums: Any) -> Any:
                features, weights = jax.tree.map(
                    lambda x: lax.dynamic_index_in_dim(
                        x, step, 0, False, allow_negative_indices=False
                    ),
                    word,
                )
                return jax.tree.map(jnp.add, sums, self.function(self.constants, features, weights))

            sums = lax.fori_loop(0, WORD, add_step, zeros)
            return jax.tree.map(lambda x, total: compensated_add(total, x), sums, running)

        words = (length + WORD - 1) // WORD
        start = jax.tree.map(lambda zero: (zero, zero), zeros)
        running = as_one_function(lambda: lax.fori_loop(0, words, add_word, start))
        return jax.tree.map(lambda _, total: total[0], zeros, running)
