"""The forward recursion in lanes. `entry` is the filter before a lane's first step."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.compiling import once
from jaxhmm._jax.indexing import put
from jaxhmm._jax.numerics import accurate_sum, compensated_add, finite_or_zero
from jaxhmm.recursions.lanes import Lanes

_Sum = tuple[Array, Array]


def _zero_sum(entry: Array) -> _Sum:
    zero = jnp.zeros(entry.shape[-1], entry.dtype)
    return zero, zero


def run_forward(lanes: Lanes, entry: Array) -> tuple[Array, Array]:
    """The last filter, and the log of all the scale that was taken out of it."""

    def body(step: Array, carry: tuple[Array, _Sum]) -> tuple[Array, _Sum]:
        after, log_scale = lanes.advance(carry[0], step)
        return after, compensated_add(carry[1], log_scale)

    last, (log_scale, _) = lanes.loop(body, lambda: (entry, _zero_sum(entry)))
    return last, log_scale


def transfer(lanes: Lanes) -> tuple[Array, Array]:
    """Each lane's [state before, last state] matrix, and the log of the scale taken out of it."""
    last, log_scale = run_forward(lanes, lanes.basis())
    return last.swapaxes(0, 1), log_scale


class Stored(NamedTuple):
    """What the way back needs of the way forward.

    Attributes:
        filters: [step, state, lane], before each step.
        gains: [step, state, lane] from `Lanes.gain`, or None if they are not kept.
        last: [state, lane]: the last filter.
        log_scale: [lane], as from `run_forward`.
    """

    filters: Array
    gains: Array | None
    last: Array
    log_scale: Array


def store_forward(
    lanes: Lanes, entry: Array, with_scale: bool = False, with_gains: bool = False
) -> Stored:
    """The log scale is 0 unless it is asked for, since XLA would not drop an unused sum."""

    def body(step: Array, carry: Any) -> Any:
        filters, gains, before, running = carry
        gain, log_scale = lanes.gain(before, step)
        if with_gains:
            gain = once(gain)
            gains = put(gains, step, gain)
        if with_scale:
            running = compensated_add(running, log_scale)
        return put(filters, step, before), gains, lanes.filter_after(before, gain, step), running

    def start() -> Any:
        gains = lanes.buffer(lanes.states) if with_gains else None
        return lanes.buffer(lanes.states), gains, entry, _zero_sum(entry)

    filters, gains, last, (log_scale, _) = lanes.loop(body, start)
    return Stored(filters, gains, last, log_scale)


def log_total(lanes: Lanes, entry: Array, last: Array, log_scale: Array) -> Array:
    """[member] log-likelihoods, from each lane's forward pass."""
    arithmetic = lanes.arithmetic
    before, after = (arithmetic.to_log(arithmetic.total(list(x))) for x in (entry, last))
    return accurate_sum(lanes.layout.by_chunk(after - finite_or_zero(before) + log_scale))


def log_filters(lanes: Lanes, entry: Array) -> Array:
    """The normalised log filter after each step."""
    arithmetic = lanes.arithmetic

    def body(step: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        after, _ = lanes.advance(carry[1], step)
        normalised = arithmetic.times(after, arithmetic.inverse(arithmetic.total(list(after))))
        return put(carry[0], step, normalised), after

    return arithmetic.to_log(lanes.loop(body, lambda: (lanes.buffer(lanes.states), entry))[0])
