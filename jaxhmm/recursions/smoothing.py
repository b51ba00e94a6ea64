"""The backward recursion in lanes, which gives the smoother and the likelihood's gradient."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.compiling import once
from jaxhmm._jax.indexing import at, put, rows_from
from jaxhmm._jax.simd.calling import loop_in_vectors
from jaxhmm.recursions.filtering import Stored
from jaxhmm.recursions.lanes import Lanes
from jaxhmm.recursions.step_sums import added, empty_sums, sum_of_word, totals, with_errors
from jaxhmm.recursions.stepwise import InLanes
from jaxhmm.recursions.stepwise_moves import by_log_weight
from jaxhmm.recursions.strategy import WORD


class Derivatives(NamedTuple):
    """Of the log-likelihood, in lanes and summed over the steps. None where no sum is wanted."""

    initial: Array
    transition: Any
    evidence: Any


class _Word(NamedTuple):
    """[step, state, lane] results for one word of steps.

    Attributes:
        ahead: The likelihood of the data from that step on, given its state.
        wanted: The smoothed probabilities, or the derivatives with respect to the evidence.
    """

    ahead: Array
    wanted: Array


def run_backward(
    lanes: Lanes,
    stored: Stored,
    future: Array,
    per_step: str | None,
    of_moves: InLanes | None = None,
    of_evidence: InLanes | None = None,
) -> tuple[Derivatives, Array | None]:
    """Walk back over what the forward pass has stored, from the message `future`.

    No derivative is a count divided by a probability, so all of them hold at exact zeros too.

    Args:
        lanes: As in the forward pass.
        stored: From it.
        future: [state, lane]: the likelihood of the data after each lane's last step.
        per_step: What to keep for each step: the "smoothed" probabilities, or the "derivative"
            with respect to that step's scaled evidence. With None, those derivatives are summed
            by code instead.
        of_moves: For matrices that vary by step: its sums at the derivatives with respect to their
            log weights are kept.
        of_evidence: Its sums at the "smoothed" probabilities are kept in place of those.
    """
    arithmetic = lanes.arithmetic
    states = lanes.states
    times = arithmetic.times
    total = arithmetic.total
    plain = arithmetic.to_probability

    columns = lanes.columns()
    never = arithmetic.from_probability(jnp.zeros((), future.dtype))
    keeps_steps = per_step is not None and of_evidence is None

    def gain_at(step: Array, before: Array) -> Array:
        """The forward pass's own factor keeps filter x future at 1, with no division."""
        return lanes.gain(before, step)[0] if stored.gains is None else at(stored.gains, step)

    def normalised(future: Array, step: Array) -> Array:
        """Scaled so that its product with the filter after `step` sums to 1."""
        before = at(stored.filters, step)
        after = lanes.filter_after(before, gain_at(step, before), step)
        return times(future, arithmetic.inverse(total(list(times(after, future)))))

    def one_step(step: Array, future: Array, word: _Word) -> tuple[Array, _Word]:
        before = at(stored.filters, step)
        ahead = once(lanes.unless_padding(step, times(gain_at(step, before), future), never))
        weight = ahead
        if per_step != "smoothed":
            weight = lanes.unless_padding(step, times(future, lanes.rescaling(before)[0]), never)
        wanted = plain(times(lanes.predict(before, step), weight))
        word = _Word(put(word.ahead, step % WORD, ahead), put(word.wanted, step % WORD, wanted))

        onward = total([times(*pair) for pair in zip(columns(step), ahead, strict=True)])
        if lanes.steps.restart is not None:
            begun = total(list(times(lanes.initial, ahead)))
            onward = jnp.where(lanes.restart_at(step), begun, onward)
        return lanes.unless_padding(step, onward, future), word

    def terms(word: _Word, first: Array, count: int) -> Derivatives:
        ahead, wanted = (rows_from(x, first % WORD, count) for x in word)
        before = rows_from(stored.filters, first, count)
        restart = lanes.restarts_from(first, count)[:, None]
        begun = jnp.where(restart, total(list(before.swapaxes(0, 1)))[:, None], never)
        moved = times(jnp.where(restart, never, before)[:, :, None], ahead[:, None])
        evidence = None if of_evidence is None else of_evidence.from_step(first, wanted)
        if per_step is None:
            assert lanes.steps.codes is not None
            codes = once(rows_from(lanes.steps.codes, first, count).astype(jnp.int32))
            is_met = codes[:, None] == jnp.arange(len(lanes.evidence), dtype=jnp.int32)[:, None]
            evidence = jnp.where(is_met[:, :, None], wanted[:, None], 0)
        initial = plain(times(begun, ahead)).astype(future.dtype)
        transition: Any = None if lanes.varies else plain(moved).astype(future.dtype)
        if of_moves is not None:
            matrices = rows_from(lanes.transition, first, count)
            slopes = by_log_weight(plain(times(moved, matrices)), plain(matrices))
            transition = of_moves.from_step(first, once(slopes.astype(future.dtype)))
        return Derivatives(initial, transition, evidence)

    def empty_word() -> _Word:
        ahead = jnp.full((WORD, states, lanes.layout.lanes), never)
        return _Word(ahead, plain(ahead))

    zeros = empty_sums(lambda *x: terms(empty_word(), *x), lanes.layout)
    length = lanes.steps.length
    # Always so on a GPU, which would wait for the host at each turn of a loop of unknown length.
    has_whole_words = isinstance(length, int) and length % WORD == 0
    words = (length + WORD - 1) // WORD

    def one_word(index: Array, carry: Any) -> Any:
        future, running, kept = carry
        first = jnp.int32((words - 1 - index) * WORD)
        last = jnp.minimum(first + WORD, length) - 1
        future, word = lax.fori_loop(
            0,
            WORD if has_whole_words else last + 1 - first,
            lambda turn, carry: one_step(jnp.int32(last - turn), *carry),
            (normalised(future, last), empty_word()),  # or rounding would make it drift
        )
        if keeps_steps:
            kept = lax.dynamic_update_slice_in_dim(kept, word.wanted, first, 0)
        sums = sum_of_word(functools.partial(terms, word), first, zeros, lanes.layout)
        return future, added(running, sums), kept

    def all_words() -> Any:
        kept = lanes.buffer(states, dtype=plain(future).dtype) if keeps_steps else None
        return lax.fori_loop(0, words, one_word, (future, with_errors(zeros), kept))

    _, running, kept = loop_in_vectors(all_words, lanes.layout.lanes)
    return totals(running, zeros), kept
