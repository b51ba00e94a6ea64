"""A tile with one chain in each SIMD lane, and the forward step that all kernels share.

The lane axis is last and the states are written out, so every operation is on whole vectors.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.compiling import as_one_function
from jaxhmm.recursions.arithmetic import Arithmetic, largest
from jaxhmm.recursions.layout import Layout, Steps
from jaxhmm.recursions.stepwise import InLanes

Carry = TypeVar("Carry")

MOST_SELECTS = 16  # up to this many rows, a tree of selects beats a gather


def at(x: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)


def put(x: Array, index: Array, value: Array) -> Array:
    value = value.astype(x.dtype)
    return lax.dynamic_update_index_in_dim(x, value, index, 0, allow_negative_indices=False)


def look_up(table: Array, index: Array) -> Array:
    """table[index[lane], ..., lane]."""
    index = index.astype(jnp.int32)
    if index.shape == (1,):
        return at(table, index[0])
    if len(table) > MOST_SELECTS:
        index = jnp.expand_dims(index, range(table.ndim - 1))
        return jnp.take_along_axis(table, index, 0, mode="clip")[0]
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

    def window(self, first: Array, count: int) -> "Lanes":
        """The `count` steps from `first` on, in small arrays, and numbered from 0."""

        def cut(x: Array | None) -> Any:
            return None if x is None else lax.dynamic_slice_in_dim(x, first, count)

        codes, restart, opens, length, lane_lengths = self.steps
        lane_lengths = None if lane_lengths is None else lane_lengths - first
        steps = Steps(cut(codes), cut(restart), opens & (first == 0), length - first, lane_lengths)
        evidence = self._with_steps(cut) if codes is None else self.evidence
        transition = cut(self.transition) if self.varies else self.transition
        return dataclasses.replace(self, transition=transition, evidence=evidence, steps=steps)

    def _with_steps(self, chosen: Callable[[Array], Array]) -> Any:
        """Evidence without codes, for the steps that are `chosen` from each of its arrays."""
        if isinstance(self.evidence, InLanes):
            return self.evidence.with_features(chosen)
        return chosen(self.evidence)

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
        transposed = self.transition.swapaxes(-3, -2)
        return lambda step: at(transposed, step) if self.varies else transposed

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
        """[step, ..., lane], for a kernel to fill."""
        full_shape = (self.layout.chunk_steps, *shape, self.layout.lanes)
        return jnp.zeros(full_shape, dtype or self.transition.dtype)

    def evidence_at(self, step: Array) -> tuple[Array, Array]:
        """A step's evidence, scaled to a maximum of 1, and the log of what that took away."""
        if self.steps.codes is not None and self.log_scale is not None:
            code = at(self.steps.codes, step)
            return look_up(self.evidence, code), look_up(self.log_scale, code)
        row = self._with_steps(lambda x: at(x, step))
        if isinstance(row, InLanes):
            # Without the barrier, XLA works out each density again for every state that reads it.
            row = lax.optimization_barrier(row())
        row = row.astype(self.transition.dtype)
        top = largest(list(row))
        return self.arithmetic.from_log(row - top), top

    def restart_at(self, step: Array) -> Array:
        restart = self.steps.restart
        return self.steps.opens & (step == 0) if restart is None else at(restart, step)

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
        begun = times(total(list(before)), jnp.expand_dims(self.initial, extra))
        return jnp.where(self.restart_at(step), begun, moved)

    def rescaling(self, before: Array) -> tuple[Array, Array]:
        """The factor that brings a filter near 1, and the log of what it takes away."""
        terms = list(before) if before.ndim == 2 else list(self.arithmetic.total(list(before)))
        return self.arithmetic.rescaling(terms)

    def advance(self, before: Array, step: Array) -> tuple[Array, Array]:
        """The unnormalised filter after a step, and the log of the scale taken out of it."""
        times = self.arithmetic.times
        factor, log_factor = self.rescaling(before)
        evidence, log_scale = self.evidence_at(step)
        evidence = jnp.expand_dims(times(evidence, factor), range(1, before.ndim - 1))
        after = times(self.predict(before, step), evidence)
        log_scale += log_factor
        return self.unless_padding(step, after, before), self.unless_padding(step, log_scale, 0)

    def loop(self, body: Callable[[Array, Carry], Carry], start: Callable[[], Carry]) -> Carry:
        """Run `body(step, carry)` over the steps, from the carry that `start` makes."""
        return as_one_function(lambda: lax.fori_loop(0, self.steps.length, body, start()))
