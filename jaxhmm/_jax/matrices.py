"""Linear algebra for batches of small matrices, without LAPACK.

JAX's batched LAPACK calls wait on the thread pool that they run in. Two at once, as in a study's
threads, can block it for ever.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

_MOST_WRITTEN_OUT = 4
_MOST_IN_A_LOOP = 256  # a larger matrix is too slow without LAPACK, and comes alone


def product(x: Array, y: Array) -> Array:
    return jnp.matmul(x, y, precision="highest")


def times_matrix(x: Array, matrices: Array) -> Array:
    """Row vectors times matrices. YNNPACK can get a sum over a broadcast product wrong."""
    if x.shape[-1] > _MOST_WRITTEN_OUT:
        return product(x[..., None, :], matrices)[..., 0, :]
    return sum(
        (x[..., i, None] * matrices[..., i, :] for i in range(x.shape[-1])), jnp.zeros_like(x)
    )


def _by_pivot(eliminate: Callable[[Array, Array, Array, Array], Array], matrices: Array) -> Array:
    """`eliminate(matrices, each index less the pivot's, its row, its column)` for each pivot."""
    size = matrices.shape[-1]

    def step(i: Array, matrices: Array) -> Array:
        row, column = (
            lax.dynamic_index_in_dim(matrices, i, matrices.ndim - axis) for axis in (2, 1)
        )
        return eliminate(matrices, jnp.arange(size) - i, row, column)

    return jnp.asarray(lax.fori_loop(0, size, step, matrices)) if size else matrices


def cholesky(matrices: Array) -> Array:
    """Lower triangular, with NaN if a matrix is not positive definite."""
    if matrices.shape[-1] > _MOST_IN_A_LOOP:
        return jnp.linalg.cholesky(matrices)

    def eliminate(matrices: Array, offset: Array, row: Array, column: Array) -> Array:
        pivot = jnp.where(offset == 0, row, 0).sum(-1, keepdims=True)
        rest = jnp.where(offset > 0, matrices - column * (row / pivot), matrices)
        return jnp.where(
            offset == 0, jnp.where(offset[:, None] >= 0, column * lax.rsqrt(pivot), 0), rest
        )

    return _by_pivot(eliminate, matrices)


def inverse(matrices: Array) -> Array:
    """With no exchange of rows, which suits positive definite and triangular matrices."""
    if matrices.shape[-1] > _MOST_IN_A_LOOP:
        return jnp.linalg.inv(matrices)

    def eliminate(matrices: Array, offset: Array, row: Array, column: Array) -> Array:
        is_pivot = offset == 0
        scaled = jnp.where(is_pivot, 1, row) / jnp.where(is_pivot, row, 0).sum(-1, keepdims=True)
        return jnp.where(
            is_pivot[:, None], scaled, jnp.where(is_pivot, 0, matrices) - column * scaled
        )

    return _by_pivot(eliminate, matrices)
