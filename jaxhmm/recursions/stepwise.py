"""Densities and statistics that are worked out in lanes, with no [time, state] array."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.hoisting import Hoisted
from jaxhmm._jax.indexing import rows_from
from jaxhmm._jax.step_operations import pullback_at
from jaxhmm.recursions.layout import Layout


@dataclass(frozen=True)
class _Pullback:
    """The derivatives of a function's weighted results, with respect to the `wanted` constants."""

    function: Any
    wanted: tuple[bool, ...]

    def features(self, data: Sequence[Array]) -> Any:
        return self.function.features(data)

    def __call__(
        self, constants: Sequence[Array], features: Sequence[Array], weights: Array
    ) -> Any:
        # With a copy for each step, nothing is summed on the way back.
        floats, others = eqx.partition(list(constants), list(self.wanted))

        def for_each_step(x: Array) -> Array:
            columns = weights.shape[-2] if len(x) == 1 else len(x)
            return jnp.broadcast_to(x, (len(weights), columns, weights.shape[-1]))

        def results(floats: Any) -> Array:
            found = self.function(eqx.combine(floats, others), features)
            return jnp.broadcast_to(found, weights.shape).astype(weights.dtype)

        return pullback_at(results, jax.tree.map(for_each_step, floats), weights)


@dataclass(frozen=True)
class _Weighted:
    """A function's weighted results, which are 0 at a weight of 0, and their `_Pullback`."""

    pullback: _Pullback

    def features(self, data: Sequence[Array]) -> Any:
        return self.pullback.features(data)

    def __call__(
        self, constants: Sequence[Array], features: Sequence[Array], weights: Array
    ) -> Any:
        found = self.pullback.function(constants, features)
        weighted = weights * jnp.where(weights > 0, found, 0)
        return weighted, self.pullback(constants, features, weights)


@dataclass(frozen=True)
class _Then:
    """A `change` of a function's results. It takes the constants after the `own`."""

    function: Any
    change: Callable[..., Array]
    own: int

    def features(self, data: Sequence[Array]) -> Any:
        return self.function.features(data)

    def __call__(self, constants: Sequence[Array], features: Sequence[Array]) -> Array:
        return self.change(self.function(constants[: self.own], features), *constants[self.own :])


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
    def of(cls, function: Hoisted, parameters: Any, data: Any) -> Self:
        columns = [x.reshape(len(x), -1) for x in jax.tree.leaves(data)]
        return cls(function, function.constants(parameters), columns)

    @property
    def steps(self) -> int:
        return self.data[0].shape[-2]

    def pullback(self, wanted: Sequence[bool]) -> "Stepwise":
        """Its sums at the smoothed probabilities are the log-likelihood's derivatives."""
        return Stepwise(_Pullback(self.function, tuple(wanted)), self.constants, self.data)

    def weighted(self, wanted: Sequence[bool]) -> "Stepwise":
        """Its sums are those of the weighted results, and then those of the `pullback`."""
        function = _Weighted(_Pullback(self.function, tuple(wanted)))
        return dataclasses.replace(self, function=function)

    def then(self, change: Callable[..., Array], *constants: Array) -> "Stepwise":
        """With `change(results, *constants)` as its results. That must keep the lanes apart."""
        function = _Then(self.function, change, len(self.constants))
        return Stepwise(function, [*self.constants, *constants], self.data)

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

    def from_step(self, first: Array, weights: Array) -> Any:
        """The [step, column, lane] terms of its sums, at the weights of the steps from `first`."""
        return self.with_features(lambda x: rows_from(x, first, len(weights)))(weights)
