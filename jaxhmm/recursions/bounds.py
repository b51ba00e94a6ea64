"""A rigorous bound on what scaled probabilities lose to underflow, for models that have zeros.

A product that underflows loses less than the smallest normal float. So an *error* vector runs
beside the filter. It takes the same moves and evidence, and at each step every state gains the most
that the step can lose. The true filter lies between the computed one and its sum with the error.

If the error stays below the filter's rounding at every step, no lost state was ever needed. Every
state gains error at every step, so that also bounds how far a backward message can grow: it cannot
overflow, and what it loses is as harmless.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.compiling import as_one_function
from jaxhmm.recursions.arithmetic import SCALED
from jaxhmm.recursions.lanes import Lanes

_Bounded = tuple[Array, Array]  # probabilities, and their error


def loses_nothing(lanes: Lanes) -> Array:
    """[member]: whether scaled arithmetic is exact to within rounding, on this member's data.

    It is false for impossible data, for NaN and for a negative probability. It depends on no
    random draw, so a sampler may choose its arithmetic by it.
    """
    layout = lanes.layout
    entry = lanes.certain(0)
    error = jnp.zeros_like(entry)
    is_exact = (lanes.initial >= 0).all(0)
    is_exact &= (lanes.transition >= 0).all(range(lanes.transition.ndim - 1))
    if layout.strategy.chunks > 1:
        transfer, has_exact_transfer = _forward(lanes, lanes.basis(), error)
        (entry, error), has_exact_end = _at_joints(lanes, *transfer)
        is_exact &= has_exact_transfer & layout.spread(has_exact_end)
    _, has_exact_filters = _forward(lanes, entry, error)
    return layout.by_chunk(is_exact & has_exact_filters).all(0)


def _most_lost(states: int, factor: Array) -> Array:
    """By one state in one step, whose products are multiplied by `factor`.

    The margin is for the error's own underflow, and for kernels that scale a little differently.
    """
    return 8 * (states + 2) * float(jnp.finfo(factor.dtype).tiny) * (1 + factor)


def _is_negligible(share: Array) -> Array:
    return share <= float(jnp.finfo(share.dtype).eps) / 4


def _forward(lanes: Lanes, entry: Array, error: Array) -> tuple[_Bounded, Array]:
    """The forward recursion, with its error.

    Args:
        lanes: In scaled arithmetic.
        entry: [state, lane], or [state, row, lane] for several filters that share one scale.
        error: [state, lane], which holds for each of those filters.

    Returns:
        The last filter and its error, scaled to a total near 1; and [lane] whether the error was
        negligible at every step.
    """

    # Keep this to 8 operations, or JAX 0.12 spreads each step over threads.
    def body(step: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        before, error, largest_share = carry
        after, _ = lanes.advance(before, step)
        factor, _ = lanes.rescaling(before)
        evidence, _ = lanes.evidence_at(step)
        grown = lanes.predict(error, step) * (evidence * factor) + _most_lost(lanes.states, factor)
        share = SCALED.total(list(error)) * factor
        return after, lanes.unless_padding(step, grown, error), jnp.maximum(largest_share, share)

    last, error, largest_share = lanes.loop(body, lambda: (entry, error, jnp.zeros_like(error[0])))
    factor, _ = lanes.rescaling(last)
    error *= factor
    largest_share = jnp.maximum(largest_share, SCALED.total(list(error)))
    return (last * factor, error), _is_negligible(largest_share) & (factor > 0)  # false for NaN


def _at_joints(lanes: Lanes, matrices: Array, errors: Array) -> tuple[_Bounded, Array]:
    """The forward recursion over the chunks, with its error.

    Args:
        lanes: In scaled arithmetic.
        matrices: [last state, state before, lane] transfer matrices.
        errors: [last state, lane], which hold for every state before.

    Returns:
        [state, lane] the filter before each chunk and its error; and [member] whether the error
        is negligible after the last chunk.
    """
    layout = lanes.layout

    def across(carry: _Bounded, chunk: _Bounded) -> tuple[_Bounded, _Bounded]:
        before, error = carry
        matrix, matrix_error = chunk
        after = SCALED.total(list(before[:, None] * matrix))
        carried = SCALED.total(list(error[:, None] * matrix))
        added = SCALED.total(list(before + error)) * matrix_error
        factor, _ = SCALED.rescaling(list(after))
        grown = (carried + added) * factor + _most_lost(lanes.states, factor)
        return (after * factor, grown), carry

    start = layout.by_chunk(lanes.certain(0))[0]
    chunks = layout.by_chunk(matrices.swapaxes(0, 1)), layout.by_chunk(errors)
    (_, last_error), (entries, entry_errors) = as_one_function(
        lambda: lax.scan(across, (start, jnp.zeros_like(start)), chunks)
    )
    in_lanes = layout.from_chunks(entries), layout.from_chunks(entry_errors)
    return in_lanes, _is_negligible(SCALED.total(list(last_error)))
