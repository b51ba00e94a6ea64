"""Constraints that tie several entries together: rising numbers, and covariance matrices."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhmm._jax.matrices import cholesky, product
from jaxhmm.model.transforms.elementwise import Transform, namespace

_SYMMETRY_TOLERANCE = 1e-5  # on the scale of a correlation


class Joint(Transform):
    """The links have the value's shape, and one state's entries are held or free together.

    Attributes:
        own_axes: The axes along which the entries are tied.
    """

    has_unit = False
    is_joint = True
    longest_step = 1.0
    own_axes: tuple[int, ...]

    def movable(self, shape: tuple[int, ...]) -> np.ndarray:
        """Which links a fit may move. The mask broadcasts to `shape`."""
        raise NotImplementedError

    def _log_jacobian_at(self, link: Any) -> Any:
        raise NotImplementedError

    def log_jacobian(self, value: Any) -> Any:
        return self._log_jacobian_at(self.to_link(value))

    def shifted(self, value: Any, shift: Any) -> Any:
        """A shift of a link that is not `movable` is ignored."""
        return super().shifted(value, shift * self.movable(value.shape))

    def free(self, preference: Any, held: Any) -> Any:
        return ~held & self.movable(held.shape)

    def settled(self, current: Array, held: Array, proposed: Array) -> Array:
        """A state whose proposal breaks the constraint stays as it is."""
        links = self.to_link(proposed)
        is_valid = jnp.isfinite(links).all(self.own_axes, keepdims=True)
        return self.from_coordinates(links, current, held, self.free(None, held) & is_valid)[0]

    def to_coordinates(self, value: Array, held: Array, free: Array) -> Array:
        return jnp.where(free, self.to_link(value), 0)

    def from_coordinates(
        self, x: Array, current: Array, held: Array, free: Array
    ) -> tuple[Array, Array]:
        links = jnp.where(free, x, self.to_link(current))
        moves = free.any(self.own_axes, keepdims=True)
        value = jnp.where(moves, self.from_link(links), current)
        return value, jnp.where(free, self._log_jacobian_at(links), 0)


class Ordered(Joint):
    """Rising numbers. The links are the first one, a reference, and the logs of the increments."""

    description = "a finite number above the one before it"
    own_axes = (-1,)

    def allows(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            rises = np.diff(np.atleast_1d(values), prepend=-np.inf) > 0
        return np.isfinite(values) & rises.reshape(values.shape)

    def movable(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.arange(shape[-1]) > 0

    def to_link(self, value: Any) -> Any:
        xp = namespace(value)
        return xp.concatenate([value[..., :1], xp.log(xp.diff(value))], -1)

    def from_link(self, link: Any) -> Any:
        xp = namespace(link)
        return xp.concatenate([link[..., :1], xp.exp(link[..., 1:])], -1).cumsum(-1)

    def slope(self, value: Any) -> Any:
        xp = namespace(value)
        return xp.concatenate([xp.ones_like(value[..., :1]), xp.diff(value)], -1)

    def _log_jacobian_at(self, link: Any) -> Any:
        return namespace(link).where(self.movable(link.shape), link, 0)

    def interval_end(self, value: Any, distance: Any) -> Any:
        """Each entry on its own, by the log of its height above the reference."""
        xp = namespace(value, distance)
        is_above = self.movable(value.shape)
        height = xp.where(is_above, value - value[..., :1], 1)
        return value + xp.where(is_above, height * xp.expm1(distance / height), distance)


def diagonal(matrices: Any) -> Any:
    return matrices.diagonal(0, -2, -1)


def _root(matrices: Any) -> Any:
    """The Cholesky root, with NaN from where a matrix fails to be positive definite."""
    if isinstance(matrices, Array):
        return cholesky(matrices)
    root = np.zeros_like(matrices)
    for j in range(matrices.shape[-1]):
        column = matrices[..., j:, j] - (root[..., j:, :] * root[..., j, None, :]).sum(-1)
        pivot = column[..., :1]
        root[..., j:, j] = column / np.sqrt(np.where(pivot > 0, pivot, np.nan))
    return root


def _is_diagonal(matrices: Any) -> np.ndarray:
    return np.eye(matrices.shape[-1], dtype=bool)


class Covariance(Joint):
    """Covariance matrices, by their Cholesky root L.

    The links are log L[i, i] on the diagonal, and L[i, j] / L[i, i] below it. A change of units
    then only shifts the diagonal. Above the diagonal they are 0.
    """

    description = "part of a symmetric, positive definite matrix"
    own_axes = (-2, -1)

    def allows(self, values: np.ndarray) -> np.ndarray:
        if values.ndim < 2 or values.shape[-1] != values.shape[-2]:
            return np.zeros(values.shape, bool)
        if not np.isfinite(values).all():
            return np.isfinite(values)
        tolerance = _SYMMETRY_TOLERANCE * self.observation_sd(np.abs(values), None)
        is_symmetric = np.abs(values - values.swapaxes(-1, -2)) <= tolerance
        return np.asarray(is_symmetric & np.isfinite(_root(values)))

    def movable(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.tri(shape[-1], dtype=bool)

    def to_link(self, value: Any) -> Any:
        xp = namespace(value)
        root = _root(value)
        scales = diagonal(root)[..., None]
        return xp.where(_is_diagonal(value), xp.log(scales), root / scales)

    def from_link(self, link: Any) -> Any:
        xp = namespace(link)
        scales = xp.exp(diagonal(link))[..., None]
        root = scales * xp.where(_is_diagonal(link), 1, xp.tril(link))
        square = (product if xp is jnp else np.matmul)(root, root.swapaxes(-1, -2))
        return (square + square.swapaxes(-1, -2)) / 2

    def slope(self, value: Any) -> Any:
        scales = diagonal(_root(value))
        products = scales[..., None] * scales[..., None, :]
        return namespace(value).where(_is_diagonal(value), 2 * value, products)

    def _log_jacobian_at(self, link: Any) -> Any:
        """Of the map to the lower triangle, whose determinant is the product of 2 L[i, i]^(d+1)."""
        terms = math.log(2) + (link.shape[-1] + 1) * link
        return namespace(link).where(_is_diagonal(link), terms, 0)

    def interval_end(self, value: Any, distance: Any) -> Any:
        """Each entry on its own: a variance by its log, and a covariance as it is."""
        xp = namespace(value, distance)
        is_variance = _is_diagonal(value)
        ratio = xp.where(is_variance, distance / diagonal(value)[..., None], 0)
        return xp.where(is_variance, value * xp.exp(ratio), value + distance)

    def observation_sd(self, value: Any, unit: Any) -> Any:
        sds = diagonal(value) ** 0.5
        return sds[..., None] * sds[..., None, :]
