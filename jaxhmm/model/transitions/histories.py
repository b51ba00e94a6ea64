"""A chain whose joint states also hold the last few states, for densities that depend on them."""

from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.indexing import columns_by_index, rows_by_index
from jaxhmm.model.transitions.chain import MarkovChain
from jaxhmm.model.transitions.durations import Copies

MOST_JOINT_STATES = 256


@dataclass(frozen=True)
class CopiesWithHistories(Copies):
    """Each copy once for every history, which is the states of the `order` steps before.

    A sequence begins in the first history. Its first steps have no density, for want of earlier
    values, and after those the history is the true one.
    """

    order: int

    @property
    def plain(self) -> Copies:
        return Copies(self.counts)

    @property
    def histories(self) -> np.ndarray:
        count = self.states**self.order
        return np.arange(count)[:, None] // self.states ** np.arange(self.order) % self.states

    @property
    def total(self) -> int:
        return int(self.plain.total * self.states**self.order)

    @property
    def owner(self) -> np.ndarray:
        return np.repeat(self.plain.owner, len(self.histories))

    def from_histories(self, by_history: Array) -> Array:
        by_copy = self.plain.repeat(by_history.swapaxes(-1, -2)).swapaxes(-1, -2)
        return by_copy.reshape(*by_history.shape[:-2], self.total)

    def by_history(self, by_copy: Array) -> Array:
        return self.plain.merge(by_copy.reshape(*by_copy.shape[:-1], self.plain.total, -1), -2)

    def shares_of_copies(self, shares: Array) -> Array:
        is_first = np.arange(len(self.histories)) == 0
        return jnp.where(is_first, shares[..., None], 0).reshape(*shares.shape[:-1], self.total)

    def entering(self, initial: Array) -> Array:
        return self.shares_of_copies(self.plain.entering(initial))

    def settled(self, stationary: Array) -> Array:
        return self.shares_of_copies(self.plain.settled(stationary))

    def expand(self, transition: Array) -> Array:
        if transition.ndim > 2:
            return jax.vmap(self.expand)(transition)
        return self.moves_of_copies(self.plain.expand(transition))

    def moves_of_copies(self, moves: Array) -> Array:
        count = len(self.histories)
        copy, history = np.divmod(np.arange(self.total), count)
        following = (self.owner + self.states * history) % count
        between_copies = columns_by_index(rows_by_index(moves, copy), copy)
        return jnp.where(following[:, None] == history, between_copies, 0)


class ChainWithHistories(MarkovChain):
    order: int = eqx.field(static=True, default=1)

    @property
    def tied(self) -> Copies:
        return CopiesWithHistories(super().tied.counts, self.order)
