"""How `optimise` moves on from a point. Each rule is `init` and `step`, on a loss to minimise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.batching import select
from jaxhmm.inference.point.optimisers import Optimiser

_MEMORY = 30  # pairs of steps and changes in the gradient


class Point(NamedTuple):
    """[coordinate] place, the loss there, and its [coordinate] gradient."""

    vector: Array
    value: Array
    slope: Array

    @property
    def is_finite(self) -> Array:
        return jnp.isfinite(self.value) & jnp.isfinite(self.slope).all()


@dataclass(frozen=True)
class ByOptax:
    """A user's optimiser, which may evaluate the loss for itself."""

    optimiser: Optimiser

    def init(self, vector: Array, sds: Array) -> Any:
        return self.optimiser.rule.init(vector)

    def step(self, here: Point, state: Any, loss: Callable[..., Array]) -> tuple[Array, Any, Array]:
        """The next point to evaluate, the new state, and whether it can go on."""
        import optax  # slow to import

        rule = optax.with_extra_args_support(self.optimiser.rule)
        vector, value, slope = here
        change, state = rule.update(slope, state, vector, value=value, grad=slope, value_fn=loss)
        return jnp.asarray(optax.apply_updates(vector, change)), state, here.is_finite


class _Search(NamedTuple):
    """What L-BFGS remembers.

    Attributes:
        base: The last point that was accepted.
        memory: Optax's record of the curvature.
        direction: The quasi-Newton step from `base`.
        length: The share of it that is being tried.
        radius: The most that a step may change any coordinate.
        sds: The units in which `memory` measures the coordinates.
    """

    base: Point
    memory: Any
    direction: Array
    length: Array
    radius: Array
    sds: Array

    @property
    def trial(self) -> Array:
        return self.base.vector + self.length * self.direction


@dataclass(frozen=True)
class LBFGS:
    """With one evaluation an iteration. A step that fails is shortened for the next one.

    Under `vmap`, a line search would make each fit wait for the longest search of all.
    """

    def init(self, vector: Array, sds: Array) -> _Search:
        """`sds` are the coordinates' rough sds, up to a common factor."""
        import optax

        zeros = jnp.zeros_like(vector)
        one = jnp.ones((), vector.dtype)
        memory = optax.scale_by_lbfgs(_MEMORY).init(vector)
        return _Search(Point(vector, jnp.inf * one, zeros), memory, zeros, one, one, sds)

    def step(self, here: Point, state: _Search, _: Any) -> tuple[Array, _Search, Array]:
        """As `ByOptax.step`."""
        import optax

        base, memory = state.base, state.memory
        move = here.vector - base.vector
        before, after = (move * base.slope).sum(), (move * here.slope).sum()
        # Near the end, rounding hides the gains, but not that the slope flattens.
        rounding = 8 * jnp.finfo(move.dtype).eps * jnp.abs(here.value)
        is_level = (here.value <= base.value + rounding) & (jnp.abs(after) < jnp.abs(before))
        is_accepted = here.is_finite & ((here.value <= base.value + 1e-4 * before) | is_level)

        # Where the loss is not convex, the step tells nothing about the curvature at the minimum.
        is_curved = (after > before) | (memory.count == 0)
        vector, slope = here.vector / state.sds, here.slope * state.sds
        memory = select(is_curved, memory, memory._replace(params=vector, updates=slope))
        ascent, memory = optax.scale_by_lbfgs(_MEMORY).update(slope, memory, vector)
        ascent *= state.sds
        largest = jnp.abs(move).max(initial=0)
        radius = jnp.maximum(state.radius, 2 * largest)
        wanted = jnp.abs(ascent).max(initial=0)
        length = jnp.minimum(jnp.where(is_curved, 1, 3 * largest / wanted), radius / wanted)

        onward = _Search(here, memory, -ascent, length, radius, state.sds)
        state = select(is_accepted, onward, state._replace(length=state.length / 4))
        is_stuck = (state.trial == state.base.vector).all() | ~jnp.isfinite(state.trial).all()
        # The record of the curvature can mislead, as beyond a floor, and so can the sds of a poor
        # start. It then begins anew without either.
        begins_anew = is_stuck & (state.memory.count > 1)
        state = select(begins_anew, self.init(state.base.vector, jnp.ones_like(state.sds)), state)
        return state.trial, state, begins_anew | ~is_stuck
