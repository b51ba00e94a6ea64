"""A chain's counts, and their log-likelihood."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.matrices import inverse, product
from jaxhmm._jax.numerics import weighted_log
from jaxhmm.model.transitions.durations import Copies, leaving
from jaxhmm.model.transitions.stationary import stationary


class ChainCounts(NamedTuple):
    """Counted or expected, in the original states."""

    initial: Array
    transition: Array
    advances: Array | None  # moves from one copy of a state to the next

    @classmethod
    def tied(cls, copies: Copies, initial: Array, moves: Array) -> "ChainCounts":
        return cls(copies.merge(initial), *copies.tie(moves))


def log_first_states(copies: Copies, transition: Array, firsts: Array) -> Array:
    """The log probability of the sequences' first states under a stationary start."""
    shares = stationary(transition)
    if not copies.trivial:
        shares /= (shares * np.array(copies.counts, np.float32)).sum()
    return weighted_log(firsts, shares).sum()


def log_moves(transition: Array, counts: ChainCounts) -> Array:
    total = weighted_log(counts.transition, transition).sum()
    if counts.advances is None:
        return total
    return total + weighted_log(counts.advances, leaving(transition)).sum()


def log_shares(copies: Copies, transition: Array) -> Array:
    """The log stationary distribution, finite even for a transient state."""
    shares = copies.merge(copies.settled(stationary(transition)))
    return jnp.log(jnp.maximum(shares, jnp.finfo(shares.dtype).tiny))


class Information(NamedTuple):
    """About the logs of a matrix's entries: a diagonal, plus what the first states add.

    It is root @ (I + loading.T @ loading) @ root. `loading` has only a row for each state, so
    the inverse comes from Woodbury's identity.
    """

    root: Array
    loading: Array
    inner: Array

    @classmethod
    def of(cls, diagonal: Array, firsts: Array, jacobian: Array) -> "Information":
        """`jacobian` is that of `log_shares`."""
        root = jnp.sqrt(diagonal)
        loading = jnp.sqrt(firsts)[:, None] * (jacobian / root).reshape(len(firsts), -1)
        identity = jnp.eye(len(firsts), dtype=root.dtype)
        return cls(root, loading, inverse(identity + product(loading, loading.T)))

    def solve(self, x: Array) -> Array:
        white = (x / self.root).ravel()
        white -= product(product(self.inner, product(self.loading, white)), self.loading)
        return white.reshape(x.shape) / self.root
