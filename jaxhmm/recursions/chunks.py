"""Parallel in time: the exact messages at the joints between a trellis's chunks.

Each chunk is summed up by its transfer matrix, P(the chunk's data, its last state | the state
before it). The matrices form a short chain of their own. Once that chain is solved, the chunks
are independent, and the serial kernels run them side by side.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.batching import member, select
from jaxhmm._jax.compiling import as_one_function
from jaxhmm._jax.numerics import accurate_sum
from jaxhmm.recursions import forgetting, unrolled
from jaxhmm.recursions.arithmetic import Arithmetic
from jaxhmm.recursions.choosing import choose
from jaxhmm.recursions.filtering import log_total, run_forward, transfer
from jaxhmm.recursions.lanes import Lanes, look_up


def _rescaled(arithmetic: Arithmetic, x: Array) -> tuple[Array, Array]:
    """[chunk, row, column, member] near 1, and the log of the scale taken out of it."""
    by_column = arithmetic.total(list(x.swapaxes(0, 1)))
    factor, log_factor = arithmetic.rescaling(list(by_column.swapaxes(0, 1)))
    return arithmetic.times(x, factor[:, None, None]), log_factor


def _multiply(arithmetic: Arithmetic, left: Any, right: Any) -> tuple[Array, Array]:
    """The product of scaled matrices, each [chunk, row, column, member] with its log scale."""
    (a, log_a), (b, log_b) = left, right
    terms = [arithmetic.times(a[:, :, k, None], b[:, None, k]) for k in range(a.shape[2])]
    product, log_scale = _rescaled(arithmetic, arithmetic.total(terms))
    return product, log_a + log_b + log_scale


def _transfer(lanes: Lanes) -> tuple[Array, Array | None]:
    """The matrices, and the log of the scale taken out of them if that is known."""
    if forgetting.suits(lanes):
        return forgetting.transfer_up_to_scale(lanes), None
    return unrolled.transfer(lanes) if unrolled.suits(lanes) else transfer(lanes)


class Joints:
    """The chain of a tile's transfer matrices, [chunk, state before, last state, member]."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        self.layout = lanes.layout
        self.arithmetic = lanes.arithmetic
        matrices, log_scale = _transfer(lanes)
        self.matrices, extra = _rescaled(self.arithmetic, self.layout.by_chunk(matrices))
        self.log_scale = None
        if log_scale is not None:
            self.log_scale = accurate_sum(self.layout.by_chunk(log_scale) + extra)
        # The first chunk forgets the state before it, so any start will do.
        self.start = self.layout.by_chunk(lanes.certain(0))[:1]
        self.filters, self.log_filter_scale = self._messages(self.start, self.matrices)

    def _running(self, combine: Callable[[Any, Any], Any], first: Any, items: Any) -> Any:
        """first, combined with the items up to each chunk. `first` has a chunk axis of 1."""
        strategy = self.layout.strategy
        if strategy.for_cpu:

            def step(total: Any, item: Any) -> tuple[Any, Any]:
                total = combine(total, jax.tree.map(lambda x: x[None], item))
                return total, jax.tree.map(lambda x: x[0], total)

            return as_one_function(lambda: lax.scan(step, first, items)[1])
        chunk = jnp.arange(strategy.chunks)

        # By doubling, which is more work than a tree but takes half its kernels.
        def double(level: Array, totals: Any) -> Any:
            earlier = member(totals, jnp.maximum(chunk - (1 << level), 0))
            return select(chunk >= 1 << level, combine(earlier, totals), totals)

        levels = (strategy.chunks - 1).bit_length()
        return combine(
            first, lax.fori_loop(0, levels, double, items, unroll=unrolled.suits(self.lanes))
        )

    def _messages(self, start: Array, matrices: Array) -> tuple[Array, Array]:
        """The row vector `start` after each matrix, and the log scale of the last."""
        no_scale = jnp.zeros((len(matrices), matrices.shape[-1]), matrices.dtype)
        rows, log_scale = self._running(
            lambda left, right: _multiply(self.arithmetic, left, right),
            (start[:, None], no_scale[:1]),
            (matrices, no_scale),
        )
        return rows[:, 0], log_scale[-1]

    def _log_of_last(self) -> Array:
        return self.arithmetic.to_log(self.arithmetic.total(list(self.filters[-1])))

    def is_possible(self) -> Array:
        """[member]. It may be true though the middle of a chunk is impossible."""
        return self._log_of_last() > -jnp.inf

    def log_likelihood(self) -> Array:
        if self.log_scale is None:
            entries = self.entries()
            return log_total(self.lanes, entries, *run_forward(self.lanes, entries))
        return self._log_of_last() + self.log_filter_scale + self.log_scale

    def _filters_before(self) -> Array:
        return jnp.concatenate([self.start, self.filters[:-1]])

    def entries(self) -> Array:
        """[state, lane]: the filter before each chunk."""
        return self.layout.from_chunks(self._filters_before())

    def futures(self) -> Array:
        """[state, lane]: the likelihood of all later data, given each chunk's last state."""
        flat = self.layout.by_chunk(self.lanes.flat())[:1]
        messages, _ = self._messages(flat, self.matrices[::-1].swapaxes(1, 2))
        return self.layout.from_chunks(jnp.concatenate([flat, messages[:-1]])[::-1])

    def states(self, uniforms: Array | None) -> tuple[Array, Array]:
        """[lane]: the state before each chunk and at its end, drawn or, given None, the best.

        The first chunk needs no state before it, so its uniform draws the very last state.
        """
        arithmetic = self.arithmetic
        before = self._filters_before()
        uniforms = None if uniforms is None else self.layout.by_chunk(uniforms)[:, None]
        terms = [
            arithmetic.times(before[:, i, None], self.matrices[:, i])
            for i in range(self.lanes.states)
        ]
        origins = choose(arithmetic, terms, uniforms)
        last_terms = [self.filters[-1:, i, None] for i in range(self.lanes.states)]
        last = choose(arithmetic, last_terms, None if uniforms is None else uniforms[:1])

        def follow(later: Array, earlier: Array) -> Array:
            return look_up(jnp.moveaxis(earlier, 1, 0)[:, :, None], later)

        entries = self._running(follow, last, origins[::-1])[::-1]
        ends = jnp.concatenate([entries[1:], last])
        return self.layout.from_chunks(entries[:, 0]), self.layout.from_chunks(ends[:, 0])
