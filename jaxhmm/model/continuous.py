"""A hidden Markov model whose chain runs in continuous time."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from jaxhmm._jax.modules import changed
from jaxhmm.model.hmm import HMM
from jaxhmm.model.parameters import parameter
from jaxhmm.model.transforms import Constraint
from jaxhmm.model.transforms.intensity import off_diagonal, with_diagonal
from jaxhmm.model.transitions.chain import MarkovChain, reaches
from jaxhmm.model.transitions.exponential import transitions_over

_MOVES_IN_AN_INTERVAL = 0.3  # at the first guess, which is the centre of the prior too
_SD_OF_LOGS = 2.0


class ContinuousHMM(HMM):
    """What a fit with `continuous` has as its model.

    Attributes:
        transition: [from, to] intensities, by unit of time. Each row sums to 0.
        clock: The column of the covariates that holds the time since the step before.
    """

    transition: Array = parameter(Constraint.INTENSITY, axes=2)
    clock: int = eqx.field(static=True, default=0)

    @classmethod
    def like(cls, model: HMM, clock: int, usual_interval: float) -> "ContinuousHMM":
        """With the rest of a NumPy model, and intensities that suit intervals of that length."""
        rate = _MOVES_IN_AN_INTERVAL / usual_interval / max(model.states - 1, 1)
        intensity = with_diagonal(np.full(model.transition.shape, rate))
        return changed(model, cls, transition=intensity, clock=clock)

    @property
    def intensity(self) -> Array:
        return self.transition

    @property
    def chain(self) -> MarkovChain:
        """Its stationary distribution and mean stays depend on the rates alone."""
        return changed(super().chain, transition=off_diagonal(self.transition))

    @property
    def columns_needed(self) -> int:
        return max(super().columns_needed, self.clock + 1)

    def moves_from(self, matrices: Array, covariates: Array) -> Array:
        intervals = covariates[:, self.clock]
        moves = transitions_over(matrices, intervals)
        # A first step and padding take no move, but zeros there would call for log space.
        return jnp.where(intervals[:, None, None] > 0, moves, 1 / self.states)

    def possible_moves(self) -> np.ndarray:
        return reaches(self.transition)

    def log_prior_of_moves(self, concentration: Array, first_guess: Any) -> Array:
        """Each rate's log is normal, around that of the first guess."""
        is_rate = first_guess > 0
        logs, centres = (jnp.log(jnp.where(is_rate, x, 1)) for x in (self.transition, first_guess))
        return (norm.logpdf(logs, centres, _SD_OF_LOGS) - logs).sum(where=is_rate)
