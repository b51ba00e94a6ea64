"""A run of small numbers as bit fields of 32-bit words, the earliest in the lowest field."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.indexing import rows_from

MOST_PACKED_STATES = 4  # that fit two bits


class PackedPath(NamedTuple):
    """[word, lane]: the states before each step, and at it."""

    before: Array
    at: Array


@dataclass(frozen=True)
class Packing:
    states: int

    @property
    def fields(self) -> int:
        return 16 if self.states <= MOST_PACKED_STATES else 8 if self.states <= 16 else 1

    @property
    def bits(self) -> int:
        return 32 // self.fields

    def newest(self, word: Array) -> Array:
        return word & jnp.uint32(2**self.bits - 1)

    def push(self, word: Array, state: Array) -> Array:
        """The word with an earlier state in its lowest field."""
        return state if self.fields == 1 else (word << self.bits) | state

    def path(self, words: Array) -> PackedPath:
        """From the states before each step and after the last one."""
        following = words[1:] << (32 - self.bits)
        if self.fields > 1:
            following |= words[:-1] >> self.bits
        return PackedPath(words[:-1], following)

    def states_from(self, words: Array, first: Array, count: int) -> Array:
        """[step, lane] states at that many steps, from the words that `path` takes."""
        if count > 1:
            return rows_from(self.unpack(self.path(words).at), first, count)
        word, field = (
            lax.div(first + 1, jnp.int32(self.fields)),
            lax.rem(first + 1, jnp.int32(self.fields)),
        )
        shift = (field * self.bits).astype(jnp.uint32)
        return self.newest(rows_from(words, word, 1) >> shift).astype(jnp.int32)

    def marks(self, words: Array) -> Array:
        """[state, lane]: a bit for each step, set where it has that state.

        The [bits, lane] words hold 32 steps, whose bits come out in the order of `as_bits`.
        """
        lowest = jnp.uint32(sum(1 << self.bits * i for i in range(self.fields)))
        states = jnp.arange(self.states, dtype=jnp.uint32)[:, None]
        marks = ~jnp.uint32(0)
        for bit in range((self.states - 1).bit_length() or 1):
            plane = sum(((word >> bit) & lowest) << i for i, word in enumerate(words))
            marks &= jnp.where((states >> bit) & 1 == 1, plane, ~plane)
        return marks

    def as_bits(self, flags: Array) -> Array:
        """[step, ...] to [step / 32, ...]."""
        flags = flags.reshape(-1, 32, *flags.shape[1:]).astype(jnp.uint32)
        steps = jnp.arange(32, dtype=jnp.uint32)
        places = steps % self.fields * self.bits + steps // self.fields
        return (flags << jnp.expand_dims(places, range(1, flags.ndim - 1))).sum(1, jnp.uint32)

    def unpack(self, words: Array, possible: Array | bool = True) -> Array:
        """[word, ...] to [step, ...] states, which are -1 unless the data are `possible`."""
        shifts = jnp.arange(0, 32, self.bits, dtype=jnp.int32)
        shifts = jnp.expand_dims(shifts, range(1, words.ndim))
        # All the bits of -1 are set, and stay so when they are shifted.
        words = jnp.where(possible, words.astype(jnp.int32), -1)
        field = jnp.where(possible, jnp.int32(2 ** min(self.bits, 31) - 1), -1)
        return lax.collapse((words[:, None] >> shifts) & field, 0, 2)
