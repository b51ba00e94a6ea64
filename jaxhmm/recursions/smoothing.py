"""The backward recursion in lanes, which gives the smoother and the likelihood's gradient."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.compiling import as_one_function
from jaxhmm._jax.numerics import compensated_add
from jaxhmm.recursions.lanes import Lanes, at, put
from jaxhmm.recursions.strategy import WORD


class Derivatives(NamedTuple):
    """Of the log-likelihood, in lanes. `table` is for the scaled table, and only on request."""

    initial: Array
    transition: Array
    table: Array | None


def _add_by_code(table: Array, code: Array, values: Array) -> Array:
    if len(code) == 1:
        row = code[0].astype(jnp.int32)
        return put(table, row, at(table, row) + values)
    return table + jnp.where(jnp.arange(len(table))[:, None, None] == code, values, 0)


def run_backward(
    lanes: Lanes, filters: Array, future: Array, per_step: str | None
) -> tuple[Derivatives, Array | None]:
    """Walk back over the `filters` from before each step, from the message `future`.

    `per_step` names what to keep for each step: the "smoothed" probabilities, or the
    "derivative" with respect to that step's scaled evidence. With None, those derivatives are
    summed by code instead. No derivative is a count divided by a probability, so all of them
    hold at exact zeros too.
    """
    arithmetic = lanes.arithmetic
    states = lanes.states
    times = arithmetic.times
    total = arithmetic.total
    plain = arithmetic.to_probability

    columns = lanes.columns()
    never = arithmetic.from_probability(jnp.zeros((), future.dtype))

    def normalised(future: Array, step: Array) -> Array:
        """Scaled so that its product with the filter after `step` sums to 1."""
        after, _ = lanes.advance(at(filters, step), step)
        return times(future, arithmetic.inverse(total(list(times(after, future)))))

    def one_step(lanes: Lanes, filters: Array, first: Array, step: Array, carry: Any) -> Any:
        future, sums, kept = carry
        before = at(filters, step)
        evidence, _ = lanes.evidence_at(step)
        real = lanes.steps.is_real(step)
        restart = lanes.restart_at(step)
        # The forward pass's own factor keeps that product at 1, with no division.
        share = jnp.where(real, times(future, arithmetic.rescaling(list(before))[0]), never)
        derivative = times(lanes.predict(before, step), share)
        # The barrier keeps XLA from working these out again for every entry that reads them.
        ahead, derivative = lax.optimization_barrier((times(evidence, share), derivative))

        table = sums.table
        if per_step is None:
            assert lanes.steps.codes is not None
            table = _add_by_code(table, at(lanes.steps.codes, step), plain(derivative))
        else:
            wanted = times(derivative, evidence) if per_step == "smoothed" else derivative
            kept = put(kept, step, plain(wanted))
        begun = times(jnp.where(restart, total(list(before)), never), ahead)
        moved = times(jnp.where(restart, never, before)[:, None], ahead)
        sums = Derivatives(sums.initial + plain(begun), sums.transition + plain(moved), table)

        onward = total([times(*pair) for pair in zip(columns(first + step), ahead, strict=True)])
        if lanes.steps.restart is not None:
            onward = jnp.where(restart, total(list(times(lanes.initial, ahead))), onward)
        return jnp.where(real, onward, future), sums, kept

    def zeros(*shape: int) -> Array:
        return jnp.zeros((*shape, states, lanes.layout.lanes), future.dtype)

    table = zeros(len(lanes.evidence)) if per_step is None else None
    nothing = Derivatives(zeros(), zeros(states), table)
    words = (lanes.steps.length + WORD - 1) // WORD

    # Within a word of steps, sums are plain and rounding may drift. Each word corrects both.
    def one_word(index: Array, carry: Any) -> Any:
        future, running, kept = carry
        first = jnp.int32((words - 1 - index) * WORD)
        future = normalised(future, jnp.minimum(first + WORD, lanes.steps.length) - 1)
        # Small arrays only, or JAX 0.12 spreads each step over threads, at three times the cost.
        window = lanes.window(first, WORD), lax.dynamic_slice_in_dim(filters, first, WORD)
        future, sums, word = lax.fori_loop(
            0,
            WORD,
            lambda turn, carry: one_step(*window, first, jnp.int32(WORD - 1 - turn), carry),
            (future, nothing, zeros(WORD).astype(kept.dtype) if per_step else None),
        )
        if per_step:
            kept = lax.dynamic_update_slice_in_dim(kept, word, first, 0)
        return future, jax.tree.map(lambda x, sum_: compensated_add(sum_, x), sums, running), kept

    def all_words() -> Any:
        running = jax.tree.map(lambda zero: (zero, zero), nothing)
        kept = lanes.buffer(states, dtype=plain(future).dtype) if per_step else None
        return lax.fori_loop(0, words, one_word, (future, running, kept))

    _, running, kept = as_one_function(all_words)
    return jax.tree.map(lambda _, sum_: sum_[0], nothing, running), kept
