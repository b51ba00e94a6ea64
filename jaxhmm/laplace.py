"""Metropolis proposals for many small log-concave densities at once.

The proposal is a t distribution around the mode. It ignores the current point and has the heavier
tails, so a chain forgets its start in a step or two and cannot stick far out.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

# Of [..., size] points: the log density's gradient, and its negative Hessian.
Derivatives = Callable[[Array], tuple[Array, Array]]

_DEGREES = 10
_MOST_NEWTON_STEPS = 30
_MOST_WRITTEN_OUT = 4  # beyond this size, a LAPACK call for each matrix is the cheaper


def _cholesky(matrices: Array) -> Array:
    size = matrices.shape[-1]
    if size > _MOST_WRITTEN_OUT:
        return jnp.linalg.cholesky(matrices)
    columns = []
    for i in range(size):
        column = jnp.where(jnp.arange(size) >= i, matrices[..., i], 0)
        columns.append(column * lax.rsqrt(column[..., i, None]))
        matrices = matrices - columns[-1][..., None] * columns[-1][..., None, :]
    return jnp.stack(columns, -1)


def _solve(root: Array, x: Array, transposed: bool = False) -> Array:
    """With a lower triangular `root`, or its transpose."""
    size = x.shape[-1]
    if size > _MOST_WRITTEN_OUT:
        options = {"left_side": True, "lower": True, "transpose_a": transposed}
        return lax.linalg.triangular_solve(root, x[..., None], **options)[..., 0]
    solved = {}
    for i in reversed(range(size)) if transposed else range(size):
        solved[i] = x[..., i] / root[..., i, i]
        x = x - solved[i][..., None] * (root[..., i, :] if transposed else root[..., i])
    return jnp.stack([solved[i] for i in range(size)], -1)


def times_matrix(x: Array, matrices: Array) -> Array:
    """Row vectors times matrices. A sum over a broadcast product is what YNNPACK gets wrong."""
    return sum(
        (x[..., i, None] * matrices[..., i, :] for i in range(x.shape[-1])), jnp.zeros_like(x)
    )


class Proposal(NamedTuple):
    mode: Array
    root: Array  # of the precision

    @classmethod
    def around_mode(cls, start: Array, derivatives: Derivatives, longest_step: float) -> "Proposal":
        """By Newton's method. The move is exact only if `start` ignores the current point."""

        def newton(state: tuple[Array, Proposal, Array]) -> tuple[Array, Proposal, Array]:
            turn, before, moving = state
            slope, precision = derivatives(before.mode)
            root = _cholesky(precision)
            white = _solve(root, slope)
            step = _solve(root, white, transposed=True)
            step /= jnp.maximum(jnp.abs(step).max(-1, keepdims=True) / longest_step, 1)
            # One that has arrived stays put, so that its proposal does not depend on the others.
            after = cls(
                jnp.where(moving[..., None], before.mode + step, before.mode),
                jnp.where(moving[..., None, None], root, before.root),
            )
            return turn + 1, after, moving & ((white**2).sum(-1) > 0.1)

        blank = cls(start, jnp.zeros((*start.shape, start.shape[-1]), start.dtype))
        first = (jnp.int32(0), blank, jnp.ones(start.shape[:-1], bool))
        return lax.while_loop(lambda x: x[2].any() & (x[0] < _MOST_NEWTON_STEPS), newton, first)[1]

    def draw(self, key: Array) -> tuple[Array, Array]:
        """A point, and the log of a uniform to accept it by."""
        size = self.mode.shape[-1]
        shape = (*self.mode.shape[:-1], size + _DEGREES + 2)
        normal, for_scale, last = jnp.split(
            jax.random.normal(key, shape, self.mode.dtype), [size, size + _DEGREES], -1
        )
        white = normal * lax.rsqrt((for_scale**2).mean(-1, keepdims=True))
        return self.mode + _solve(self.root, white, transposed=True), -(last**2).sum(-1) / 2

    def log_density(self, x: Array) -> Array:
        """Up to a constant."""
        white = times_matrix(x - self.mode, self.root)
        return -(_DEGREES + x.shape[-1]) / 2 * jnp.log1p((white**2).sum(-1) / _DEGREES)
