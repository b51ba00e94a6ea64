"""The constraint on the mean of a number of steps."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.model.transforms.elementwise import Positive, namespace


def _one_plus(excess: Any) -> Any:
    """Never rounded down to 1, whose link is infinite."""
    xp = namespace(excess)
    return 1 + xp.maximum(excess, xp.finfo(xp.result_type(excess)).eps)


class AboveOne(Positive):
    """Its link is the log of what it exceeds 1 by."""

    description = "a finite number above 1"

    def allows(self, values: np.ndarray) -> np.ndarray:
        return np.isfinite(values) & (values > 1)

    def to_link(self, value: Any) -> Any:
        return namespace(value).log(value - 1)

    def from_link(self, link: Any) -> Any:
        return _one_plus(namespace(link).exp(link))

    def slope(self, value: Any) -> Any:
        return value - 1

    def settled(self, current: Array, held: Array, proposed: Array) -> Array:
        return super().settled(current, held, _one_plus(proposed - 1))

    def to_coordinates(self, value: Array, held: Array, free: Array) -> Array:
        return jnp.where(free, self.to_link(value), 0)

    def _with_log_jacobian(self, x: Array) -> tuple[Array, Array]:
        return self.from_link(x), x
