"""The forward recursion in lanes. `entry` is the filter before a lane's first step."""

import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.numerics import compensated_add
from jaxhmm.recursions.lanes import Lanes, put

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


def store_forward(lanes: Lanes, entry: Array, with_scale: bool) -> tuple[Array, Array, Array]:
    """The filter before each step, [step, state, lane], and then what `run_forward` gives.

    The log scale is 0 unless it is asked for, since XLA would not drop an unused sum from the loop.
    """

    def body(step: Array, carry: tuple[Array, Array, _Sum]) -> tuple[Array, Array, _Sum]:
        stored, before, running = carry
        after, log_scale = lanes.advance(before, step)
        if with_scale:
            running = compensated_add(running, log_scale)
        return put(stored, step, before), after, running

    stored, last, (log_scale, _) = lanes.loop(
        body, lambda: (lanes.buffer(lanes.states), entry, _zero_sum(entry))
    )
    return stored, last, log_scale


def log_total(lanes: Lanes, last: Array, log_scale: Array) -> Array:
    return lanes.arithmetic.to_log(lanes.arithmetic.total(list(last))) + log_scale


def log_filters(lanes: Lanes, entry: Array) -> Array:
    """The normalised log filter after each step."""
    arithmetic = lanes.arithmetic

    def body(step: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        after, _ = lanes.advance(carry[1], step)
        normalised = arithmetic.times(after, arithmetic.inverse(arithmetic.total(list(after))))
        return put(carry[0], step, normalised), after

    return arithmetic.to_log(lanes.loop(body, lambda: (lanes.buffer(lanes.states), entry))[0])
