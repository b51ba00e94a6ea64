"""The constraint that a row of probabilities sums to 1."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import softmax

from jaxhmm._jax.numerics import SMALLEST_PROBABILITY, normalise, safe_log
from jaxhmm.model.conjugate import to_simplex
from jaxhmm.model.transforms.elementwise import UnitInterval, floored, namespace


class Simplex(UnitInterval):
    """Rows of probabilities. A row's link is its log odds against the first entry."""

    description = "a probability"
    has_zeros = True
    is_row = True

    def allows(self, values: np.ndarray) -> np.ndarray:
        return np.isfinite(values) & (values >= 0)

    def to_link(self, value: Any) -> Any:
        logs = namespace(value).log(value)
        return logs[..., 1:] - logs[..., :1]

    def from_link(self, link: Any) -> Any:
        padding = [(0, 0)] * (link.ndim - 1) + [(1, 0)]
        if isinstance(link, Array):
            return to_simplex(jnp.pad(link, padding), jnp.array(True))
        log_weights = np.pad(link, padding)
        return np.exp(log_weights - np.logaddexp.reduce(log_weights, -1, keepdims=True))

    def shifted(self, value: Any, shift: Any) -> Any:
        """`shift` has an entry for each log weight. Zeros stay zero, and no others are made."""
        if namespace(value, shift) is np:
            with np.errstate(divide="ignore"):
                rows = softmax(np.log(value) + shift, -1)
            return np.where(value > 0, np.maximum(rows, np.finfo(rows.dtype).tiny), 0)
        rows = jax.nn.softmax(safe_log(value) + shift)
        least = jnp.where(value > 0, jnp.finfo(rows.dtype).tiny, 0).astype(rows.dtype)
        return jnp.where(rows < least, least, rows)

    def interval_end(self, value: Any, distance: Any) -> Any:
        return UnitInterval().interval_end(value, distance)

    def settled(self, current: Array, held: Array, proposed: Array) -> Array:
        """The free entries share out what the held ones leave, in proportion to `proposed`.

        A row without any weight stays as it is.
        """
        weights = jnp.where(held | ~jnp.isfinite(proposed), 0, proposed)
        rows = _free_share(current, held) * normalise(weights, weights)
        rows = jnp.where((weights > 0).any(-1, keepdims=True), rows, current)
        return jnp.where(held, current, jnp.maximum(rows, SMALLEST_PROBABILITY))

    def free(self, preference: Any, held: Any) -> Any:
        reference = namespace(held).where(held, -np.inf, preference).argmax(-1, keepdims=True)
        return ~held & (np.arange(held.shape[-1]) != reference)

    def to_coordinates(self, value: Array, held: Array, free: Array) -> Array:
        logs = jnp.log(jnp.where(held, 1, value))
        return jnp.where(free, logs - jnp.where(held | free, 0, logs).sum(-1, keepdims=True), 0)

    def from_coordinates(
        self, x: Array, current: Array, held: Array, free: Array
    ) -> tuple[Array, Array]:
        left_out = held & ~held.all(-1, keepdims=True)
        log_rows = jax.nn.log_softmax(jnp.where(left_out, -jnp.inf, x))
        share = _free_share(current, held)
        value = jnp.where(held, current, floored(share * jnp.exp(log_rows)))
        return value, jnp.where(held, 0, log_rows) + jnp.log(jnp.where(free, share, 1))


def _free_share(rows: Array, held: Array) -> Array:
    """What the held entries of a row leave, by whichever sum keeps its digits."""
    taken = jnp.where(held, rows, 0).sum(-1, keepdims=True)
    return jnp.where(taken < 0.5, 1 - taken, jnp.where(held, 0, rows).sum(-1, keepdims=True))
