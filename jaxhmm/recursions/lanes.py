"""A tile of trellises with one chain in each SIMD lane, and the forward step that all kernels share.

The lane axis is last and the states are written out, so every operation is on whole vectors.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.compiling import as_one_function
from jaxhmm.numerics import finite_or_zero
from jaxhmm.recursions.arithmetic import Arithmetic
from jaxhmm.recursions.layout import Layout, Steps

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
    rows, bit = list(table), 1
    while len(rows) > 1:
        pairs = zip(rows[::2], rows[1::2], strict=False)
        unpaired = rows[len(rows) // 2 * 2 :]
        rows = [jnp.where(index & bit != 0, odd, even) for even, odd in pairs] + unpaired
        bit *= 2
    return rows[0]


class Lanes(eqx.Module):
    """Trellises in lanes. Probabilities are in the form that `arithmetic` works with."""

    initial: Array  # [state, lane]
    transition: Array  # [state, state, lane]
    evidence: Array  # [code or step, state, lane], each row scaled to a maximum of 1
    log_scale: Array  # [code or step, lane]: what that scaling took away
    steps: Steps
    arithmetic: Arithmetic = eqx.field(static=True)
    layout: Layout = eqx.field(static=True)

    @classmethod
    def build(
        cls,
        arithmetic: Arithmetic,
        layout: Layout,
        steps: Steps,
        parameters: tuple[Array, Array, Array],
    ) -> "Lanes":
        """From the initial distribution, transition matrix and evidence, already in lanes."""
        initial, transition, evidence = parameters
        top = evidence.max(1, keepdims=True)
        if steps.codes is None:
            log_scale = finite_or_zero(top)
            evidence = arithmetic.from_log(evidence - log_scale)
        else:
            top = jnp.where(top == 0, 1, top)
            log_scale, evidence = jnp.log(top), arithmetic.from_probability(evidence / top)
        initial, transition = map(arithmetic.from_probability, (initial, transition))
        return cls(initial, transition, evidence, log_scale[:, 0], steps, arithmetic, layout)

    @property
    def states(self) -> int:
        return len(self.transition)

    def certain(self, state: Array | int) -> Array:
        """[state, lane]: all the probability on one state in each lane."""
        chosen = jnp.arange(self.states)[:, None] == jnp.broadcast_to(state, (self.layout.lanes,))
        return self.arithmetic.from_probability(chosen.astype(self.transition.dtype))

    def flat(self) -> Array:
        """[state, lane]: the message from a future that holds no evidence."""
        ones = jnp.ones((self.states, self.layout.lanes), self.transition.dtype)
        return self.arithmetic.from_probability(ones)

    def buffer(self, *shape: int, dtype: Any = None) -> Array:
        """[step, ..., lane], for a kernel to fill."""
        full_shape = (self.layout.chunk_steps, *shape, self.layout.lanes)
        return jnp.zeros(full_shape, dtype or self.transition.dtype)

    def row_at(self, rows: Array, step: Array) -> Array:
        """The row of `evidence` or `log_scale` that applies at a step."""
        codes = self.steps.codes
        return at(rows, step) if codes is None else look_up(rows, at(codes, step))

    def restart_at(self, step: Array) -> Array:
        restart = self.steps.restart
        return self.steps.opens & (step == 0) if restart is None else at(restart, step)

    def unless_padding(self, step: Array, value: Array, otherwise: Array | int) -> Array:
        if self.steps.lane_lengths is None:
            return value
        return jnp.where(self.steps.is_real(step), value, otherwise)

    def predict(self, before: Array, step: Array) -> Array:
        """From the filter before a step, [state, ..., lane], to the prediction for that step."""
        times, total = self.arithmetic.times, self.arithmetic.total
        extra = range(1, before.ndim - 1)
        rows = zip(before, self.transition, strict=True)
        moved = total([times(weight, jnp.expand_dims(row, extra)) for weight, row in rows])
        begun = times(total(list(before)), jnp.expand_dims(self.initial, extra))
        return jnp.where(self.restart_at(step), begun, moved)

    def advance(self, before: Array, step: Array) -> tuple[Array, Array]:
        """The unnormalised filter after a step, and the log of the scale taken out of it."""
        times = self.arithmetic.times
        terms: Sequence[Array] = list(before.reshape(-1, before.shape[-1]))
        factor, log_factor = self.arithmetic.rescaling(terms)
        evidence = times(self.row_at(self.evidence, step), factor)
        evidence = jnp.expand_dims(evidence, range(1, before.ndim - 1))
        after = times(self.predict(before, step), evidence)
        log_scale = log_factor + self.row_at(self.log_scale, step)
        return self.unless_padding(step, after, before), self.unless_padding(step, log_scale, 0)

    def loop(self, body: Callable[[Array, Carry], Carry], start: Callable[[], Carry]) -> Carry:
        """Run `body(step, carry)` over the steps, from the carry that `start` makes."""
        length, strategy = self.steps.length, self.layout.strategy
        unroll = None if strategy.for_cpu else strategy.unroll
        return as_one_function(lambda: lax.fori_loop(0, length, body, start(), unroll=unroll))
