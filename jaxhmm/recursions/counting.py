"""Exact integer counts of a path's first states, transitions and codes."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.compiling import once
from jaxhmm._jax.indexing import at, rows_from
from jaxhmm._jax.simd.calling import loop_in_vectors
from jaxhmm.recursions.layout import Layout, Steps
from jaxhmm.recursions.packing import PackedPath, Packing
from jaxhmm.recursions.strategy import WORD
from jaxhmm.recursions.trellis import Counts

_MOST_CODES_BY_POPCOUNT = 32


class PathCounter:
    """Prepared once for a tile's data, and called with each sweep's packed path.

    Small models count a word of steps at a time, by popcount. Large ones scatter.
    """

    def __init__(self, layout: Layout, steps: Steps, states: int, alphabet: int) -> None:
        self.layout = layout
        self.steps = steps
        self.alphabet = alphabet
        self.packing = Packing(states)
        step = jnp.arange(layout.chunk_steps)[:, None]
        self.real = steps.is_real(step)
        restart = steps.opens & (step == 0) if steps.restart is None else steps.restart
        self.begins = self.real & restart
        self.continues = self.real & ~restart
        self.masks: Any = None
        if self.packing.fields > 1 and alphabet <= _MOST_CODES_BY_POPCOUNT:
            meets = None
            if steps.codes is not None:
                meets = self.real[:, None] & (steps.codes[:, None] == jnp.arange(alphabet)[:, None])
            self.masks = jax.tree.map(self.packing.as_bits, (self.begins, self.continues, meets))

    def __call__(self, words: Array) -> Counts:
        """The counts of `trace_path`'s words, with the members first."""
        counts = self._scatter(words) if self.masks is None else self._popcount(words)
        summed: Counts = jax.tree.map(self.layout.sum_chunks, counts)
        return summed

    def _zeros(self) -> Counts:
        def zeros(*shape: int) -> Array:
            return jnp.zeros((*shape, self.packing.states, self.layout.lanes), jnp.int32)

        codes = None if self.steps.codes is None else zeros(self.alphabet)
        return Counts(zeros(), zeros(self.packing.states), codes)

    def _popcount(self, words: Array) -> Counts:
        packing = self.packing

        def in_word(path: PackedPath, masks: Any) -> Counts:
            begins, continues, meets = masks
            left = once(packing.marks(path.before) & continues)
            here = once(packing.marks(path.at))
            found = Counts(
                here & begins,
                left[:, None] & here,
                None if meets is None else meets[:, None] & here,
            )
            return jax.tree.map(lambda x: lax.population_count(x).astype(jnp.int32), found)

        if not self.layout.strategy.for_cpu:
            shape = (-1, packing.bits, words.shape[-1])
            path = jax.tree.map(lambda x: x.reshape(shape), packing.path(words))
            by_word = jax.vmap(in_word)(path, self.masks)
            return jax.tree.map(lambda x: x.sum(0, dtype=x.dtype), by_word)

        def add_word(index: Array, counts: Counts) -> Counts:
            path = packing.path(rows_from(words, index * packing.bits, packing.bits + 1))
            found = in_word(path, jax.tree.map(lambda x: at(x, index), self.masks))
            return jax.tree.map(jnp.add, counts, found)

        used = (self.steps.length + WORD - 1) // WORD
        return loop_in_vectors(
            lambda: lax.fori_loop(0, used, add_word, self._zeros()), self.layout.lanes
        )

    def _scatter(self, words: Array) -> Counts:
        zeros = self._zeros()
        lane = jnp.arange(self.layout.lanes)
        before, path = map(self.packing.unpack, self.packing.path(words))

        def tally(counts: Array, mask: Array, *cell: Array) -> Array:
            return counts.at[(*cell, lane)].add(mask.astype(jnp.int32), mode="promise_in_bounds")

        codes = None
        if zeros.codes is not None and self.steps.codes is not None:
            codes = tally(zeros.codes, self.real, self.steps.codes.astype(jnp.int32), path)
        initial = tally(zeros.initial, self.begins, path)
        return Counts(initial, tally(zeros.transition, self.continues, before, path), codes)
