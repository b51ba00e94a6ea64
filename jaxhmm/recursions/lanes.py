"""A tile with one chain in each SIMD lane, and the forward step that all kernels share.

The lane axis is last and the states are written out, so every operation is on whole vectors.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.compiling import once
from jaxhmm._jax.indexing import at, put, rows_by_lane, rows_from
from jaxhmm._jax.simd.calling import loop_in_vectors
from jaxhmm.recursions.arithmetic import Arithmetic
from jaxhmm.recursions.layout import Layout, Steps
from jaxhmm.recursions.packing import MOST_PACKED_STATES
from jaxhmm.recursions.stepwise import InLanes

Carry = TypeVar("Carry")

MOST_SELECTS = 16  # up to this many rows, a tree of selects beats a gather


def look_up(table: Array, index: Array) -> Array:
    """table[index[lane], ..., lane]."""
    index = index.astype(jnp.int32)
    if index.shape == (1,):
        return at(table, index[0])
    if len(table) > MOST_SELECTS:
        return rows_by_lane(table, index)
    rows = list(table)
    bit = 1
    while len(rows) > 1:
        pairs = zip(rows[::2], rows[1::2], strict=False)
        unpaired = rows[len(rows) // 2 * 2 :]
        rows = [jnp.where(index & bit != 0, odd, even) for even, odd in pairs] + unpaired
        bit *= 2
    return rows[0]


class Lanes(eqx.Module):
    """Trellises in lanes. Probabilities are in the form that `arithmetic` works with."""

    initial: Array  # [state, lane]
    transition: Array  # [state, state, lane], or one such for each step
    # [step, state, lane] log-likelihoods, those `InLanes`, or a scaled [code, state, lane] table
    evidence: Any
    log_scale: Array | None  # [code, lane]: what scaling each row to a maximum of 1 took away
    steps: Steps
    arithmetic: Arithmetic = eqx.field(static=True)
    layout: Layout = eqx.field(static=True)

    @classmethod
    def build(
        cls,
        arithmetic: Arithmetic,
        layout: Layout,
        steps: Steps,
        parameters: tuple[Array, Array, Any],
    ) -> "Lanes":
        """From the initial distribution, transition matrix and evidence, already in lanes."""
        initial, transition, evidence = parameters
        log_scale = None
        if steps.codes is not None:
            top = evidence.max(1)
            top = jnp.where(top == 0, 1, top)
            log_scale = jnp.log(top)
            evidence = arithmetic.from_probability(evidence / top[:, None])
        initial, transition = map(arithmetic.from_probability, (initial, transition))
        return cls(initial, transition, evidence, log_scale, steps, arithmetic, layout)

    @property
    def states(self) -> int:
        return len(self.initial)

    @property
    def varies(self) -> bool:
        return self.transition.ndim == 4

    def transition_at(self, step: Array) -> Array:
        return at(self.transition, step) if self.varies else self.transition

    def columns(self) -> Callable[[Array], Array]:
        """A step's transposed matrix. A constant one is transposed here, outside the loop."""
        if self.varies:
            return lambda step: at(self.transition, step).swapaxes(0, 1)
        transposed = self.transition.swapaxes(0, 1)
        return lambda step: transposed

    def certain(self, state: Array | int) -> Array:
        """[state, lane]: all the probability on one state in each lane."""
        chosen = jnp.arange(self.states)[:, None] == jnp.broadcast_to(state, (self.layout.lanes,))
        return self.arithmetic.from_probability(chosen.astype(self.transition.dtype))

    def basis(self) -> Array:
        """[state, row, lane]: for each state, a filter that is certain of it."""
        return jnp.stack([self.certain(state) for state in range(self.states)], axis=1)

    def flat(self) -> Array:
        """[state, lane]: the message from a future that holds no evidence."""
        ones = jnp.ones((self.states, self.layout.lanes), self.transition.dtype)
        return self.arithmetic.from_probability(ones)

    def buffer(self, *shape: int, dtype: Any = None) -> Array:
        """[step, ..., lane], for a kernel to fill. It has zeros at the steps that are not run."""
        row = jnp.zeros((*shape, self.layout.lanes), dtype or self.transition.dtype)
        steps = self.layout.chunk_steps
        if not self.layout.strategy.for_cpu:
            return jnp.broadcast_to(row, (steps, *row.shape))
        rows = lax.empty((steps, *row.shape), row.dtype)
        return jnp.asarray(
            lax.fori_loop(self.steps.length, steps, lambda step, x: put(x, step, row), rows)
        )

    def code_at(self, step: Array) -> Array:
        """[lane]. Beside floats, bytes would need vectors four times as long."""
        assert self.steps.codes is not None
        return once(at(self.steps.codes, step).astype(jnp.int32))

    def evidence_at(self, step: Array) -> tuple[Array, Array]:
        """A step's evidence, scaled to a maximum of 1, and the log of what that took away."""
        if self.steps.codes is not None and self.log_scale is not None:
            code = self.code_at(step)
            return look_up(self.evidence, code), look_up(self.log_scale, code)
        if isinstance(self.evidence, InLanes):
            row = once(self.evidence.with_features(lambda x: at(x, step))())
        else:
            row = at(self.evidence, step)
        return self.arithmetic.relative_to_top(row.astype(self.transition.dtype))

    def restart_at(self, step: Array) -> Array:
        restart = self.steps.restart
        return self.steps.opens & (step == 0) if restart is None else at(restart, step)

    def restarts_from(self, first: Array, count: int) -> Array:
        """[step, lane]."""
        if self.steps.restart is None:
            return self.steps.opens & (first + jnp.arange(count) == 0)[:, None]
        return rows_from(self.steps.restart, first, count)

    def unless_padding(self, step: Array, value: Array, otherwise: Array | int) -> Array:
        if self.steps.lane_lengths is None:
            return value
        return jnp.where(self.steps.is_real(step), value, otherwise)

    def predict(self, before: Array, step: Array) -> Array:
        """From the filter before a step, [state, ..., lane], to the prediction for that step."""
        times = self.arithmetic.times
        total = self.arithmetic.total
        extra = range(1, before.ndim - 1)
        rows = zip(before, self.transition_at(step), strict=True)
        moved = total([times(weight, jnp.expand_dims(row, extra)) for weight, row in rows])
        begun = times(
            self._for_all_states(total(list(before))), jnp.expand_dims(self.initial, extra)
        )
        return jnp.where(self.restart_at(step), begun, moved)

    def rescaling(self, before: Array) -> tuple[Array, Array]:
        """The factor that brings a filter near 1, and the log of what it takes away."""
        terms = list(before) if before.ndim == 2 else list(self.arithmetic.total(list(before)))
        factor, log_factor = self.arithmetic.rescaling(terms)
        return self._for_all_states(factor), log_factor

    def _for_all_states(self, x: Array) -> Array:
        """With few states, it costs less to work it out again for each of them."""
        return once(x) if self.states > MOST_PACKED_STATES else x

    def gain(self, before: Array, step: Array) -> tuple[Array, Array]:
        """The evidence, rescaled as the filter before it needs, and the log of all the scale."""
        factor, log_factor = self.rescaling(before)
        evidence, log_scale = self.evidence_at(step)
        log_scale = self.unless_padding(step, log_scale + log_factor, 0)
        return self.arithmetic.times(evidence, factor), log_scale

    def filter_after(self, before: Array, gain: Array, step: Array) -> Array:
        """Not normalised."""
        if before.ndim > 2:  # several filters read it
            gain = jnp.expand_dims(once(gain), range(1, before.ndim - 1))
        after = self.arithmetic.times(self.predict(before, step), gain)
        return self.unless_padding(step, after, before)

    def advance(self, before: Array, step: Array) -> tuple[Array, Array]:
        """The filter after a step, and the log of the scale taken out of it."""
        gain, log_scale = self.gain(before, step)
        return self.filter_after(before, gain, step), log_scale

    def loop(self, body: Callable[[Array, Carry], Carry], start: Callable[[], Carry]) -> Carry:
        """Run `body(step, carry)` over the steps, from the carry that `start` makes."""
        return loop_in_vectors(
            lambda: lax.fori_loop(0, self.steps.length, body, start()), self.layout.lanes
        )
