"""How `optimise` moves on from a point. Each rule is `init` and `step`, on a loss to minimise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.batching import select
from jaxhmm.inference.point.optimisers import Optimiser
from jaxhmm.inference.point.scales import Scales
from jaxhmm.inference.point.secants import Secants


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

    def init(self, vector: Array) -> Any:
        return self.optimiser.rule.init(vector)

    def step(
        self, here: Point, state: Any, loss: Callable[..., Array], scales: Scales
    ) -> tuple[Array, Any, Array]:
        """The next point to evaluate, the new state, and whether it can go on.

        `scales` are those at the point.
        """
        import optax  # slow to import

        rule = optax.with_extra_args_support(self.optimiser.rule)
        vector, value, slope = here
        change, state = rule.update(slope, state, vector, value=value, grad=slope, value_fn=loss)
        return jnp.asarray(optax.apply_updates(vector, change)), state, here.is_finite


class _Search(NamedTuple):
    """What L-BFGS remembers.

    Attributes:
        base: The last point that was accepted.
        memory: Of the curvature.
        direction: The quasi-Newton step from `base`.
        length: The share of it that is being tried.
        radius: The most that a step may change any coordinate.
        has_scales: Whether the point's `Scales` precondition the step.
        has_moved: Whether any step was accepted since it began.
    """

    base: Point
    memory: Secants
    direction: Array
    length: Array
    radius: Array
    has_scales: Array
    has_moved: Array

    @property
    def trial(self) -> Array:
        return self.base.vector + self.length * self.direction


@dataclass(frozen=True)
class LBFGS:
    """With one evaluation an iteration. A step that fails is shortened for the next one.

    Under `vmap`, a line search would make each fit wait for the longest search of all.
    """

    def init(self, vector: Array, has_scales: bool = True) -> _Search:
        zeros = jnp.zeros_like(vector)
        one = jnp.ones((), vector.dtype)
        nowhere = Point(vector, jnp.inf * one, zeros)
        flags = jnp.array(has_scales), jnp.array(False)
        return _Search(nowhere, Secants.none(vector), zeros, one, one, *flags)

    def step(
        self, here: Point, state: _Search, _: Any, scales: Scales
    ) -> tuple[Array, _Search, Array]:
        """As `ByOptax.step`."""
        base = state.base
        move, change = here.vector - base.vector, here.slope - base.slope
        before, after = (move * base.slope).sum(), (move * here.slope).sum()
        # Near the end, rounding hides the gains, but not that the slope flattens.
        rounding = 8 * jnp.finfo(move.dtype).eps * jnp.abs(here.value)
        is_level = (here.value <= base.value + rounding) & (jnp.abs(after) < jnp.abs(before))
        is_accepted = here.is_finite & ((here.value <= base.value + 1e-4 * before) | is_level)

        # Where the loss is not convex, the step tells nothing about the curvature at the minimum.
        is_curved = (move * change).sum() > 0
        memory = select(is_accepted & is_curved, state.memory.with_pair(move, change), state.memory)
        ascent = memory.solve(here.slope, lambda x: jnp.where(state.has_scales, scales.times(x), x))
        largest = jnp.abs(move).max(initial=0)
        radius = jnp.maximum(state.radius, 2 * largest)
        wanted = jnp.abs(ascent).max(initial=0)
        is_whole = is_curved | (base.value == jnp.inf)
        length = jnp.minimum(jnp.where(is_whole, 1, 3 * largest / wanted), radius / wanted)

        has_moved = state.has_moved | (is_accepted & (base.value < jnp.inf))
        onward = _Search(here, memory, -ascent, length, radius, state.has_scales, has_moved)
        state = select(is_accepted, onward, state._replace(length=state.length / 4))
        is_stuck = (state.trial == state.base.vector).all() | ~jnp.isfinite(state.trial).all()
        # The record of the curvature can mislead, as beyond a floor, and so can the scales of a
        # poor start. It then begins anew without either.
        begins_anew = is_stuck & state.has_moved
        state = select(begins_anew, self.init(state.base.vector, has_scales=False), state)
        return state.trial, state, begins_anew | ~is_stuck
