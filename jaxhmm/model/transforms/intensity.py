"""The constraint on the matrix of a chain in continuous time."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm.model.transforms.elementwise import Nonnegative, namespace


def off_diagonal(matrices: Any) -> Any:
    return namespace(matrices).where(np.eye(matrices.shape[-1], dtype=bool), 0, matrices)


def with_diagonal(rates: Any) -> Any:
    """[..., from, to] matrices whose rows sum to 0, from their entries off the diagonal."""
    rates = off_diagonal(rates)
    return rates - np.eye(rates.shape[-1], dtype=rates.dtype) * rates.sum(-1, keepdims=True)


class Intensity(Nonnegative):
    """Rates of moves, whose links are their logs. The diagonal follows from them, and has none."""

    description = "a rate of 0 or above or, on the diagonal, minus the sum of its row's rates"
    is_positive = False

    def allows(self, values: np.ndarray) -> np.ndarray:
        if values.ndim < 2 or values.shape[-1] != values.shape[-2]:
            return super().allows(values)
        is_balanced = np.isclose(values, with_diagonal(values), rtol=1e-4, atol=0)
        return super().allows(off_diagonal(values)) & is_balanced

    def to_link(self, value: Any) -> Any:
        return namespace(value).log(abs(value))

    def shifted(self, value: Any, shift: Any) -> Any:
        return with_diagonal(value * namespace(shift).exp(shift))

    def interval_end(self, value: Any, distance: Any) -> Any:
        return value * namespace(value).exp(distance / value)

    def settled(self, current: Array, held: Array, proposed: Array) -> Array:
        return jnp.asarray(with_diagonal(super().settled(current, held, proposed)))

    def free(self, preference: Any, held: Any) -> Any:
        return ~held & ~np.eye(held.shape[-1], dtype=bool)

    def from_coordinates(
        self, x: Array, current: Array, held: Array, free: Array
    ) -> tuple[Array, Array]:
        rates, log_jacobian = super().from_coordinates(x, current, held, free)
        return jnp.asarray(with_diagonal(rates)), log_jacobian
