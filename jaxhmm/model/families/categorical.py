"""One symbol at each step."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.generators import cumulative, pick, uniforms
from jaxhmm._jax.indexing import rows_by_index, sum_by_index
from jaxhmm._jax.numerics import safe_log
from jaxhmm.model.families.family import Reads
from jaxhmm.model.families.rough import in_every_state
from jaxhmm.model.families.simplex import SimplexFamily

_MOST_BY_SELECTS = 6  # unlike a gather, they vectorise
_MOST_BY_PRODUCT = 32  # for few symbols, a matrix product is faster than a scatter


def rows_at(table: Array, y: Array) -> Array:
    """[time, state], from a [symbol, state] table and [time] symbols."""
    if len(table) > _MOST_BY_SELECTS:
        return jnp.asarray(rows_by_index(table, y.astype(jnp.int32)))
    rows = jnp.broadcast_to(table[0], (len(y), table.shape[1]))
    for symbol in range(1, len(table)):
        rows = jnp.where(y[:, None] == symbol, table[symbol], rows)
    return rows


def bracket_of_symbols(probs: Any, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From [state, symbol] or [time, state, symbol] probabilities."""
    probs = np.asarray(probs)
    symbol = y.astype(int)[:, None, None]

    def at_symbol(table: np.ndarray) -> np.ndarray:
        return np.take_along_axis(table.reshape(-1, *table.shape[-2:]), symbol, -1)[..., 0]

    through = probs.cumsum(-1)
    return at_symbol(through - probs), at_symbol(through)


def shares_of_symbols(y: np.ndarray, symbols: int) -> np.ndarray:
    """[symbol], with half a count added so that none is 0."""
    counts = np.bincount(y[~np.isnan(y)].astype(int), minlength=symbols) + 0.5
    return np.asarray(counts / counts.sum())


class Categorical(SimplexFamily):
    """One symbol at each step. Observations are [time] symbols, numbered from 0.

    Attributes:
        probs: [state, symbol] probabilities. Each row sums to 1.
    """

    reads = Reads.LABEL

    def log_density(self, y: Array) -> Array:
        return rows_at(safe_log(self.probs).T, y)

    def sample(self, key: Array, states: Array) -> Array:
        return pick(cumulative(self.probs)[states], uniforms(key, len(states)))

    def statistics(self, y: Array, weights: Array) -> Array:
        if self.symbols <= _MOST_BY_PRODUCT:
            indicators = (y[:, None] == jnp.arange(self.symbols)).astype(weights.dtype)
            return jnp.matmul(weights.T, indicators, precision="highest")
        return sum_by_index(weights, y.astype(jnp.int32), self.symbols).T

    def present_statistics(self, y: Array, present: Array, weights: Array) -> Array:
        """Missing values become -1, which matches no symbol.

        Masking the data, which a batch shares, spares copying its weights.
        """
        return self.statistics(jnp.where(present, y, -1), weights)

    def supports(self, y: Any) -> Any:
        return (y >= 0) & (y <= self.symbols - 1) & (y == y.round())

    def support(self, column: int) -> str:
        return f"a symbol from 0 to {self.symbols - 1}"

    def expectation(self) -> Array:
        """The mean of the symbols' indicators, which is their probability."""
        return self.probs

    def bracket(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return bracket_of_symbols(self.probs, y)

    def guess(self, y: np.ndarray) -> Self:
        return in_every_state(self, probs=shares_of_symbols(y, self.symbols))

    def rounding(self, dtype: Any) -> float:
        return 0.0

    def data_rounding(self, y: np.ndarray, dtype: Any) -> float:
        return 0.0

    def table(self) -> Array:
        return self.probs.T

    def table_statistics(self, counts: Array) -> Array:
        return counts.T
