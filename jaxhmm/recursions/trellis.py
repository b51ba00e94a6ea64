"""What a recursion sees of a model and its data."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.indexing import rows_by_index
from jaxhmm._jax.numerics import safe_log
from jaxhmm.recursions.on_demand import MovesOnDemand
from jaxhmm.recursions.stepwise import Stepwise
from jaxhmm.recursions.stepwise_moves import StepwiseMoves


class Trellis(NamedTuple):
    """One run of steps, which may hold several sequences end to end.

    Without `codes`, `evidence` is the [time, state] log-likelihood. With them, it is a
    [code, state] table of likelihoods (not logs), and `codes` picks a row for each step.
    `transition` may be [time, state, state], with the matrix of the move into each step. For long
    data, `MovesOnDemand` may stand in for those, which `tuned` and `reference` take as they are.
    They also take `StepwiseMoves` for those, and a `Stepwise` function for the log-likelihoods.
    """

    initial: Array
    transition: Array
    evidence: Array
    codes: Array | None = None
    restart: Array | None = None  # True where a sequence begins; None for a single sequence
    length: Array | None = None  # the steps from here on are padding; None if there is none

    @property
    def steps(self) -> int:
        if (densities := self.densities) is not None:
            return densities.steps
        return self.evidence.shape[-2] if self.codes is None else self.codes.shape[-1]

    @property
    def varies(self) -> bool:
        if self.on_demand is not None or self.stepwise_moves is not None:
            return True
        return self.transition.ndim > self.initial.ndim + 1

    @property
    def on_demand(self) -> MovesOnDemand | None:
        moves: object = self.transition
        return moves if isinstance(moves, MovesOnDemand) else None

    @property
    def densities(self) -> Stepwise | None:
        evidence: object = self.evidence
        return evidence if isinstance(evidence, Stepwise) else None

    @property
    def stepwise_moves(self) -> StepwiseMoves | None:
        moves: object = self.transition
        return moves if isinstance(moves, StepwiseMoves) else None

    def with_dense_moves(self) -> "Trellis":
        """With an array in place of `StepwiseMoves`."""
        if (moves := self.stepwise_moves) is None:
            return self
        return self._replace(transition=moves.matrices())

    def with_dense_evidence(self) -> "Trellis":
        """With an array as its `evidence`."""
        if (densities := self.densities) is None:
            return self
        logs = jnp.broadcast_to(densities.by_step(), (self.steps, len(self.initial)))
        return self._replace(evidence=logs.astype(self.initial.dtype))

    def whole(self) -> "Trellis":
        """With an array as its `transition`."""
        moves = self.on_demand
        if moves is None:
            return self.with_dense_moves()
        return self._replace(transition=moves.make(moves.rows))

    @property
    def begins(self) -> Array:
        """[time]: whether a sequence begins there."""
        return jnp.arange(self.steps) == 0 if self.restart is None else self.restart

    @property
    def is_real(self) -> Array | None:
        """[time]: false for padding. None if there is none."""
        return None if self.length is None else jnp.arange(self.steps) < self.length

    def log_evidence(self) -> Array:
        """[time, state], and 0 for padding."""
        logs = self.with_dense_evidence().evidence
        if self.codes is not None:
            logs = rows_by_index(safe_log(self.evidence), self.codes.astype("int32"))
        return logs if self.is_real is None else jnp.where(self.is_real[:, None], logs, 0)


class Gradient(NamedTuple):
    """The log-likelihood, and its derivative with respect to each array of a `Trellis`."""

    log_likelihood: Array
    initial: Array
    transition: Array
    evidence: Array


class Counts(NamedTuple):
    """How often a path starts in each state, takes each transition, and meets each code."""

    initial: Array
    transition: Array
    codes: Array | None  # [code, state]
