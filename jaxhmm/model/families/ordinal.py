"""One of several ordered categories at each step."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logit

from jaxhmm.model.families import rough
from jaxhmm.model.families.categorical import bracket_of_symbols, rows_at, shares_of_symbols
from jaxhmm.model.families.family import Emission, Reads
from jaxhmm.model.parameters import parameter
from jaxhmm.model.transforms import Constraint, namespace

_SD_OF_A_LOG_ODDS = 2.0


class Ordinal(Emission):
    """An ordered category at each step. Observations are [time] symbols, numbered from 0.

    It is a cumulative logit model: P(Y <= c) = sigmoid(thresholds[c] - location).

    Attributes:
        location: [state]. A higher one makes higher categories likelier.
        thresholds: [state, categories - 1] rising numbers. The first is a reference, usually 0,
            which no fit moves. A fit to a table gives all states the same thresholds.
    """

    reads = Reads.LABEL
    is_discrete = True
    shares = ("thresholds",)

    location: Array = parameter(Constraint.REAL)
    thresholds: Array = parameter(Constraint.ORDERED, axes=2)

    @classmethod
    def blank(cls, states: int, categories: int) -> Self:
        return super().blank(states, categories - 1)

    @property
    def symbols(self) -> int:
        return self.thresholds.shape[-1] + 1

    def _log_probs(self) -> Any:
        """[..., state, symbol], as products, since differences of sigmoids lose their digits.

        sigmoid(b) - sigmoid(a) = sigmoid(b) * sigmoid(-a) * (1 - exp(a - b)).
        """
        xp = namespace(self.location, self.thresholds)

        def padded(x: Any, before: int, after: int) -> Any:
            return xp.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)])

        cuts = self.thresholds - self.location[..., None]
        log_below_upper = padded(-xp.logaddexp(0, -cuts), 0, 1)
        log_above_lower = padded(-xp.logaddexp(0, cuts), 1, 0)
        widths = xp.maximum(xp.diff(self.thresholds), np.finfo(cuts.dtype).tiny ** 0.25)
        return log_below_upper + log_above_lower + padded(xp.log(-xp.expm1(-widths)), 1, 1)

    def log_density(self, y: Array) -> Array:
        return rows_at(jnp.asarray(self._log_probs()).T, y)

    def sample(self, key: Array, states: Array) -> Array:
        latent = self.location[states] + jax.random.logistic(key, states.shape, self.location.dtype)
        return (latent[:, None] > self.thresholds[states]).sum(1, dtype=jnp.int32)

    def supports(self, y: Any) -> Any:
        return (y >= 0) & (y <= self.symbols - 1) & (y == y.round())

    def support(self, column: int) -> str:
        return f"a symbol from 0 to {self.symbols - 1}"

    def expectation(self) -> Any:
        """[state, symbol]: the mean of the symbols' indicators, which is their probability."""
        log_probs = self._log_probs()
        return namespace(log_probs).exp(log_probs)

    def bracket(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        exact = jax.tree.map(lambda x: np.asarray(x, np.float64), self)
        return bracket_of_symbols(exact.expectation(), y)

    def guess(self, y: np.ndarray) -> Self:
        cuts = logit(shares_of_symbols(y, self.symbols).cumsum()[:-1])
        location = np.asarray(self.thresholds, np.float64)[:, 0] - cuts[0]
        return rough.in_every_state(self, location=location, thresholds=location[:, None] + cuts)

    def observation_sds(self) -> list[Any]:
        location = namespace(self.location).full_like(self.location, _SD_OF_A_LOG_ODDS)
        return rough.with_usual_sds(self, location=location)

    def rounding(self, dtype: Any) -> Any:
        """Beside the narrowest category."""
        widths = Constraint.ORDERED.value.slope(self.thresholds)
        return rough.rounding_of(self.thresholds, widths, dtype)

    def data_rounding(self, y: np.ndarray, dtype: Any) -> float:
        return 0.0
