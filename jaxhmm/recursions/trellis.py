"""What a recursion sees of a model and its data."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxhmm._jax.numerics import safe_log


class Trellis(NamedTuple):
    """One run of steps, which may hold several sequences end to end.

    Without `codes`, `evidence` is the [time, state] log-likelihood. With them, it is a
    [code, state] table of likelihoods (not logs), and `codes` picks a row for each step.
    `transition` may be [time, state, state], with the matrix of the move into each step.
    """

    initial: Array
    transition: Array
    evidence: Array
    codes: Array | None = None
    restart: Array | None = None  # True where a sequence begins; None for a single sequence

    @property
    def steps(self) -> int:
        return self.evidence.shape[-2] if self.codes is None else self.codes.shape[-1]

    @property
    def varies(self) -> bool:
        return self.transition.ndim > self.initial.ndim + 1

    @property
    def begins(self) -> Array:
        """[time]: whether a sequence begins there."""
        return jnp.arange(self.steps) == 0 if self.restart is None else self.restart

    def log_evidence(self) -> Array:
        return (
            self.evidence
            if self.codes is None
            else safe_log(self.evidence)[self.codes.astype("int32")]
        )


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
