"""A trellis with its copies grouped by state, and the moves that a search over stays makes.

Arrays are [state, copy], padded with impossible copies up to the largest count. A *score* is the
log probability of a path of states, the data so far and the present copy.

A *stay* is known by a number, from its first step, its entry and its state. An *entry* is one of
the copies at which other states enter. A state has one, or several if it has histories.

It all needs JAX's 64-bit types, since a state can fall millions of nats behind and still win.
Indices have 64 bits too: LLVM, in JAX 0.12, can abort on a loop that broadcasts two of 32.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxhmm._jax.indexing import at
from jaxhmm._jax.numerics import finite_or_zero
from jaxhmm.recursions.trellis import Trellis


class Best(NamedTuple):
    """Scores, and for each the number of the last stay of its path."""

    score: Array
    stay: Array

    @classmethod
    def of_none(cls, *shape: int) -> "Best":
        return cls(jnp.full(shape, -jnp.inf, jnp.float64), jnp.full(shape, -1, jnp.int64))

    @classmethod
    def of_sums(cls, scores: Array, stays: Array) -> "Best":
        """[...]: the best path, from [..., state, copy, path] scores summed over the copies.

        The paths share one scale, which spares a logarithm for each. Only losers underflow.
        """
        top = finite_or_zero(scores.max((-3, -2, -1)))
        best = cls(jnp.exp(scores - top[..., None, None, None]).sum(-2), stays).over(-2, -1)
        return cls(jnp.log(best.score) + top, best.stay)

    def over(self, *axes: int) -> "Best":
        """The best along those axes. `stay` need only broadcast to `score`."""
        top = self.score.max(axes, keepdims=True)
        return Best(top.squeeze(axes), jnp.where(self.score == top, self.stay, -1).max(axes))

    def unless_beaten_by(self, other: "Best") -> "Best":
        is_beaten = other.score > self.score
        return Best._make(jnp.where(is_beaten, y, x) for x, y in zip(self, other, strict=True))


class Moves(NamedTuple):
    """One step's log probabilities.

    Attributes:
        within: [state, copy before, copy].
        staying: [rank, state, copy]: the same, from each of a copy's `sources`.
        entering: [entry, state, state before, copy before], and -inf from the state itself.
    """

    within: Array
    staying: Array
    entering: Array


def _true_first(flags: Array) -> tuple[Array, Array]:
    """[rank, ...] indices into the last axis, the true ones first; and the most that are true."""
    order = jnp.argsort(~flags, axis=-1, stable=True).astype(jnp.int64)
    return jnp.moveaxis(order, -1, 0), flags.sum(-1).max()


class Grouped:
    """Which moves are possible is read from the trellis, so that the work follows their number.

    Attributes:
        begins: [time]: whether a sequence begins. So does a move whose rows are all alike.
        sources: [rank, state, copy]: the copies of the same state that lead to each.
        ranks: How many of those ranks are in use.
        entries: [entry, state]: the copy of each entry.
        entry_count: How many of those are in use.
        last_repeating: [state]: its last copy that can lead to itself, or else its first.
        branches: Whether any copy leads to two copies of its own state.
        spreads: Whether any copy leads to two copies of another state.
    """

    def __init__(self, trellis: Trellis, owner: np.ndarray) -> None:
        """`owner` is the state of each of the trellis's copies."""
        counts = np.bincount(owner)
        self.states = len(counts)
        self.copies = int(counts.max())
        self.steps = trellis.steps
        self._trellis = trellis
        self._exists = np.arange(self.copies) < counts[:, None]
        self._places = np.zeros(self._exists.shape, np.int64)
        self._places[self._exists] = np.argsort(owner, kind="stable")
        self._is_same_state = np.eye(self.states, dtype=bool)

        evidence = trellis.log_evidence().astype(jnp.float64)
        evidence -= finite_or_zero(evidence.max(1, keepdims=True))
        self._evidence = jnp.where(self._exists, evidence[:, self._places], -jnp.inf)

        self.begins = trellis.begins
        is_possible = trellis.transition > 0
        if trellis.varies:
            self.begins |= (trellis.transition == trellis.transition[:, :1]).all((1, 2))
            is_move = ~self.begins if trellis.is_real is None else ~self.begins & trellis.is_real
            is_possible = (is_possible & is_move[:, None, None]).any(0)
        self._find_moves(is_possible)
        self._constant_moves = None if trellis.varies else self._moves(trellis.transition)

    def _find_moves(self, is_possible: Array) -> None:
        leads = is_possible[self._places[:, :, None, None], self._places]
        leads &= self._exists[:, :, None, None] & self._exists  # [state, copy, state, copy]
        within = (leads & self._is_same_state[:, None, :, None]).any(2)
        between = leads & ~self._is_same_state[:, None, :, None]
        self.sources, self.ranks = _true_first(within.swapaxes(1, 2))
        self.entries, self.entry_count = _true_first(between.any((0, 1)))
        repeats = jnp.diagonal(within, axis1=1, axis2=2)
        self.last_repeating = jnp.where(repeats, np.arange(self.copies), 0).max(1)
        self.branches = (within.sum(-1) > 1).any()
        self.spreads = (between.sum(-1) > 1).any()

    def _moves(self, transition: Array) -> Moves:
        transition = transition.astype(jnp.float64)
        places = jnp.asarray(self._places)
        state = np.arange(self.states)
        within = transition[places[:, :, None], places[:, None]]
        staying = transition[places[state[:, None], self.sources], places]
        entering = transition[places, places[state, self.entries][:, :, None, None]]
        entering = jnp.where(self._is_same_state[:, :, None], 0, entering)
        return Moves(jnp.log(within), jnp.log(staying), jnp.log(entering))

    def moves_at(self, step: Array) -> Moves:
        return self._constant_moves or self._moves(at(self._trellis.transition, step))

    def evidence_at(self, step: Array) -> Array:
        """[state, copy] log-likelihoods, up to a constant."""
        return at(self._evidence, step)

    def first_scores(self, step: Array) -> Array:
        """[state, copy], for a sequence that begins at this step."""
        trellis = self._trellis
        first = trellis.initial
        if trellis.varies:
            first = jnp.where(at(trellis.begins, step), first, at(trellis.transition, step)[0])
        return jnp.log(first.astype(jnp.float64))[self._places] + self.evidence_at(step)

    def is_entry(self, entry: Array) -> Array:
        """[state, copy]: true at each state's entry of that number."""
        return at(self.entries, entry)[:, None] == np.arange(self.copies)

    def stays(self, step: Array, entry: Array | int) -> Array:
        """[state]: the numbers of the stays that begin at that step and entry."""
        return (step.astype(jnp.int64) * self.copies + entry) * self.states + np.arange(self.states)

    def first_step(self, stay: Array) -> Array:
        return stay // (self.copies * self.states)

    def state_of(self, stay: Array) -> Array:
        return stay % self.states

    def no_origins(self) -> Array:
        """[stay]: room for the number of the stay before each."""
        return jnp.full(self.steps * self.copies * self.states, -1, jnp.int64)

    def with_origins(self, origins: Array, step: Array, entry: Array | int, before: Array) -> Array:
        """With the [state] stays `before` those that begin at that step and entry."""
        return lax.dynamic_update_slice_in_dim(origins, before, self.stays(step, entry)[0], 0)

    def at_source(self, rank: Array | int, x: Array) -> Array:
        """[state, copy, ...]: each copy's value at its source of that rank."""
        return x[np.arange(self.states)[:, None], self.sources[rank]]

    def stayed(self, scores: Array, moves: Moves) -> Array:
        """[state, copy, path] scores after one more step in the same state, before its evidence."""

        def from_source(rank: Any) -> Array:
            return self.at_source(rank, scores) + moves.staying[rank][:, :, None]

        def add(rank: Array, total: Array) -> Array:
            return jnp.logaddexp(total, from_source(rank))

        return jnp.asarray(lax.fori_loop(1, self.ranks, add, from_source(0)))

    def entered(self, scores: Array, stays: Array, moves: Moves, entry: Array) -> Best:
        """[state]: the best way to that entry, from [state, copy, path] scores and their stays."""
        return Best.of_sums(scores + at(moves.entering, entry)[..., None], stays)

    def ended(self, scores: Array, stays: Array) -> Best:
        """The best of those paths, if the sequence ends here."""
        return Best.of_sums(scores, stays)
