"""Counts of several symbols at each step."""

from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jax import Array
from scipy.special import bdtr

from jaxhmm.model.families.family import Reads
from jaxhmm.model.families.poisson import is_count, log_below_peak, log_peak
from jaxhmm.model.families.rough import in_every_state
from jaxhmm.model.families.simplex import SimplexFamily
from jaxhmm.model.parameters import whole_number


class Multinomial(SimplexFamily):
    """Counts of several symbols at each step. Observations are [time, symbol].

    The number of trials is the row's sum, and may change from step to step.

    Attributes:
        probs: [state, symbol] probabilities. Each row sums to 1.
        trials: The number of trials at each step, used only to simulate and to forecast.
    """

    reads = Reads.COLUMNS

    trials: int = eqx.field(
        static=True, default=1, converter=lambda n: whole_number("Multinomial trials", n, 1, 2**24)
    )

    def log_density(self, y: Array) -> Array:
        # Independent Poisson counts given their total, which keeps float32 accurate.
        counts = y.astype(self.probs.dtype)[:, None]
        trials = counts.sum(-1)
        poissons = log_peak(counts) + log_below_peak(counts, trials[..., None] * self.probs)
        return poissons.sum(-1) - log_peak(trials) + trials * (self.probs.sum(-1) - 1)

    def sample(self, key: Array, states: Array) -> Array:
        return jax.random.multinomial(key, self.trials, self.probs[states]).astype("int32")

    def sample_like(self, key: Array, states: Array, y: Array) -> Array:
        return jax.random.multinomial(key, y.sum(1), self.probs[states])

    def statistics(self, y: Array, weights: Array) -> Array:
        return (weights[:, :, None] * y[:, None]).sum(0)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (self.symbols,)

    def supports(self, y: Any) -> Any:
        return is_count(y)

    def support(self, column: int) -> str:
        return "a count (0, 1, 2, ...)"

    def expectation(self) -> Array:
        return self.trials * self.probs

    def guess(self, y: np.ndarray) -> Self:
        counts = np.nansum(y, 0, dtype=float) + 0.5
        return in_every_state(self, probs=counts / counts.sum())

    def bracket(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[time, state, symbol], for each count on its own."""
        count = y.astype(int)[:, None]
        rest = (count.sum(-1, keepdims=True), np.asarray(self.probs))
        return np.where(count > 0, bdtr(np.maximum(count - 1, 0), *rest), 0), bdtr(count, *rest)
