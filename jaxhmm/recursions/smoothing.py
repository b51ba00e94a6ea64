"""The backward recursion in lanes, which gives the smoother and the likelihood's gradient."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm.compiling import as_one_function
from jaxhmm.numerics import compensated_add
from jaxhmm.recursions.lanes import Lanes, at, put
from jaxhmm.recursions.strategy import WORD


class Derivatives(NamedTuple):
    """Of the log-likelihood, in lanes. `table` is for the scaled table, and only on request."""

    initial: Array
    transition: Array
    table: Array | None


def run_backward(
    lanes: Lanes, filters: Array, future: Array, per_step: str | None
) -> tuple[Derivatives, Array | None]:
    """Walk back over the `filters` from before each step, from the message `future`.

    `per_step` names what to keep for each step: the "smoothed" probabilities, or the
    "derivative" with respect to that step's scaled evidence. With None, those derivatives are
    summed by code instead. No derivative is a count divided by a probability, so all of them
    hold at exact zeros too.
    """
    arithmetic, states = lanes.arithmetic, lanes.states
    times, total, plain = arithmetic.times, arithmetic.total, arithmetic.to_probability

    def one_step(step: Array, carry: Any) -> Any:
        future, sums, kept = carry
        before, evidence = at(filters, step), lanes.row_at(lanes.evidence, step)
        real, restart = lanes.steps.is_real(step), lanes.restart_at(step)
        predicted = lanes.predict(before, step)
        joint = times(predicted, times(evidence, future))
        share = times(future, arithmetic.inverse(total(list(joint))))
        ahead = times(evidence, share)

        begun = plain(times(total(list(before)), ahead))
        moved = plain(times(before[:, None], ahead))
        derivative = jnp.where(real, plain(times(predicted, share)), 0)
        table = sums.table
        if per_step is None:
            assert lanes.steps.codes is not None
            codes = jnp.arange(len(table))[:, None, None] == at(lanes.steps.codes, step)
            table += jnp.where(codes, derivative, 0)
        else:
            smoothed = plain(times(predicted, ahead))
            kept = put(kept, step, smoothed if per_step == "smoothed" else derivative)
        sums = Derivatives(
            sums.initial + jnp.where(real & restart, begun, 0),
            sums.transition + jnp.where(real & ~restart, moved, 0),
            table,
        )

        onward = total([times(lanes.transition[:, j], ahead[j]) for j in range(states)])
        anew = total(list(times(lanes.initial, ahead)))
        return jnp.where(real, jnp.where(restart, anew, onward), future), sums, kept

    def zeros(*shape: int) -> Array:
        return jnp.zeros((*shape, states, lanes.layout.lanes), future.dtype)

    table = zeros(len(lanes.evidence)) if per_step is None else None
    nothing = Derivatives(zeros(), zeros(states), table)
    words = (lanes.steps.length + WORD - 1) // WORD

    # Plain sums within a word of steps, and compensated sums across words.
    def one_word(index: Array, carry: Any) -> Any:
        future, running, kept = carry
        last = (words - index) * WORD - 1
        future, sums, kept = lax.fori_loop(
            0,
            WORD,
            lambda offset, carry: one_step(jnp.int32(last - offset), carry),
            (future, nothing, kept),
            unroll=lanes.layout.strategy.unroll,
        )
        return future, jax.tree.map(lambda x, sum_: compensated_add(sum_, x), sums, running), kept

    def all_words() -> Any:
        running = jax.tree.map(lambda zero: (zero, zero), nothing)
        kept = lanes.buffer(states) if per_step else None
        return lax.fori_loop(0, words, one_word, (future, running, kept))

    _, running, kept = as_one_function(all_words)
    return jax.tree.map(lambda _, sum_: sum_[0], nothing, running), kept
