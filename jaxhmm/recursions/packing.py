"""A run of small numbers as bit fields of 32-bit words, the earliest in the lowest field."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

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

    def marks(self, word: Array, values: int) -> Array:
        """[value, lane]: the lowest bit of each field, set where the field holds that value."""
        lowest = jnp.uint32(sum(1 << self.bits * i for i in range(self.fields)))
        same = ~(word ^ (jnp.arange(values, dtype=jnp.uint32) * lowest)[:, None])
        for shift in (1, 2)[: self.bits // 2]:
            same &= same >> shift
        return same & lowest

    def pack(self, values: Array) -> Array:
        """[step, ...] to [word, ...]."""
        fields = values.reshape(-1, self.fields, *values.shape[1:]).astype(jnp.uint32)
        return jnp.asarray(sum(fields[:, i] << self.bits * i for i in range(self.fields)))

    def unpack(self, words: Array) -> Array:
        """[word, ...] to [step, ...]."""
        shifts = jnp.expand_dims(
            jnp.arange(0, 32, self.bits, dtype=jnp.uint32), range(1, words.ndim)
        )
        return lax.collapse(self.newest(words[:, None] >> shifts).astype(jnp.int32), 0, 2)
