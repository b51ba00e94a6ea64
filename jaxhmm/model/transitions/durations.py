"""Negative-binomial stays, by replacing each state with tied copies in series.

A copy repeats with its state's diagonal probability. Otherwise it passes to the next copy or,
if it is the last, to the first copy of another state. With one copy each, nothing changes.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.indexing import columns_by_index, rows_by_index, sum_by_index


def leaving(transition: Array) -> Array:
    """1 - the diagonal, without the subtraction that loses a sticky state's digits."""
    return jnp.where(np.eye(len(transition), dtype=bool), 0, transition).sum(-1)


@dataclass(frozen=True)
class Copies:
    counts: tuple[int, ...]

    @property
    def states(self) -> int:
        return len(self.counts)

    @property
    def total(self) -> int:
        return sum(self.counts)

    @property
    def trivial(self) -> bool:
        return self.total == self.states

    @property
    def owner(self) -> np.ndarray:
        """The state of each copy."""
        return np.repeat(np.arange(self.states, dtype=np.int32), self.counts)

    @property
    def histories(self) -> np.ndarray:
        """[history, lag] earlier states that a density depends on. Here there is one, and empty."""
        return np.zeros((1, 0), int)

    def from_histories(self, by_history: Array) -> Array:
        """[..., state, history] to [..., copy]."""
        return self.repeat(by_history[..., 0])

    def by_history(self, by_copy: Array) -> Array:
        """[..., copy] to [..., state, history] sums."""
        return self.merge(by_copy)[..., None]

    def shares_of_copies(self, shares: Array) -> Array:
        """A first distribution that knows of no histories, as one over all the copies."""
        return shares

    def moves_of_copies(self, moves: Array) -> Array:
        """The same for a transition matrix."""
        return moves

    @property
    def _first(self) -> np.ndarray:
        return np.diff(self.owner, prepend=-1) > 0

    @property
    def _advances(self) -> np.ndarray:
        """[copy, copy]: the moves to the next copy of the same state."""
        return np.eye(self.total, k=1, dtype=bool) & ~self._first

    def repeat(self, by_state: Array) -> Array:
        """[..., state] to [..., copy]."""
        return by_state if self.trivial else columns_by_index(by_state, self.owner)

    def merge(self, by_copy: Array, axis: int = -1) -> Array:
        """Sum over each state's copies."""
        if self.trivial:
            return by_copy
        merged = sum_by_index(jnp.moveaxis(by_copy, axis, 0), self.owner, self.states)
        return jnp.moveaxis(merged, 0, axis)

    def states_of(self, path: Array) -> Array:
        """A path through the copies, as states. -1 stays -1."""
        return path if self.trivial else jnp.where(path < 0, -1, jnp.asarray(self.owner)[path])

    def entering(self, initial: Array) -> Array:
        """A given initial distribution begins a stay, so it falls on the first copies."""
        return initial if self.trivial else jnp.where(self._first, self.repeat(initial), 0)

    def settled(self, stationary: Array) -> Array:
        """The copies' stationary distribution, from that of the states' transition matrix."""
        weights = self.repeat(stationary)
        return weights if self.trivial else weights / weights.sum()

    def expand(self, transition: Array) -> Array:
        """[..., state, state] to [..., copy, copy]."""
        if self.trivial:
            return transition
        if transition.ndim > 2:
            return jax.vmap(self.expand)(transition)
        last = np.roll(self._first, -1)
        exits = last[:, None] & self._first & (self.owner[:, None] != self.owner)
        tied = self.repeat(rows_by_index(transition, self.owner))
        onward = jnp.where(self._advances, self.repeat(leaving(transition))[:, None], 0)
        return jnp.where(exits | np.eye(self.total, dtype=bool), tied, onward)

    def tie(self, moves: Array) -> tuple[Array, Array | None]:
        """[copy, copy] counts as counts of repeats and exits, and counts of advances."""
        if self.trivial:
            return moves, None
        tied = self.merge(self.merge(jnp.where(self._advances, 0, moves)), 0)
        return tied, self.merge(jnp.where(self._advances, moves, 0).sum(-1))
