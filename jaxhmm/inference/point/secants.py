"""What L-BFGS remembers of the curvature, and the step that follows from it (Nocedal 1980).

Optax's version walks through all its memory at each step, which costs a short fit a fifth of its
time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxhmm._jax.batching import largest_in_batch
from jaxhmm._jax.indexing import at, put

_MEMORY = 30


class Secants(NamedTuple):
    """The latest moves, with the newest first. Places that are not yet filled hold zeros.

    Attributes:
        moves: [pair, coordinate].
        changes: [pair, coordinate] in the gradient. A pair is scaled so that its product is 1.
        filled: How many places are filled.
    """

    moves: Array
    changes: Array
    filled: Array

    @classmethod
    def none(cls, vector: Array) -> "Secants":
        zeros = jnp.zeros((_MEMORY, len(vector)), vector.dtype)
        return cls(zeros, zeros, jnp.int32(0))

    def with_pair(self, move: Array, change: Array) -> "Secants":
        """Their product must be above 0."""
        factor = lax.rsqrt((move * change).sum())
        return Secants(
            jnp.vstack([move * factor, self.moves[:-1]]),
            jnp.vstack([change * factor, self.changes[:-1]]),
            jnp.minimum(self.filled + 1, _MEMORY),
        )

    def solve(self, slope: Array, rough: Callable[[Array], Array]) -> Array:
        """The inverse Hessian times `slope`. `rough` does the same, up to a factor."""
        pairs = largest_in_batch(self.filled)

        def take_away(pair: Any, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            rest, shares = carry
            share = (at(self.moves, pair) * rest).sum()
            return rest - share * at(self.changes, pair), put(shares, pair, share)

        def give_back(turn: Any, step: Array) -> Array:
            pair = pairs - 1 - turn
            share = at(shares, pair) - (at(self.changes, pair) * step).sum()
            return step + share * at(self.moves, pair)

        rest, shares = lax.fori_loop(0, pairs, take_away, (slope, jnp.zeros(_MEMORY, slope.dtype)))
        # The newest pair gives the factor. Without one, the step is at most of length 1.
        measured = jnp.where(self.filled > 0, self.changes[0], slope)
        size = (measured * rough(measured)).sum()
        factor = 1 / jnp.where(self.filled > 0, size, jnp.sqrt(jnp.maximum(size, 1)))
        return jnp.asarray(lax.fori_loop(0, pairs, give_back, factor * rough(rest)))
