import jax
import numpy as np
import pytest

from jaxhmm._jax import matrices


@pytest.mark.parametrize("size", [1, 3, 9])
def test_small_matrices_agree_with_lapack(size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4, 2, size, 2 * size + 2))
    x, vectors = x @ x.swapaxes(-1, -2), rng.normal(size=(5, 4, 2, size))
    np.testing.assert_allclose(jax.jit(matrices.cholesky)(x), np.linalg.cholesky(x), atol=1e-5)
    np.testing.assert_allclose(jax.jit(matrices.inverse)(x), np.linalg.inv(x), atol=1e-5)
    wanted = np.einsum("...i,...ij->...j", vectors, x)
    np.testing.assert_allclose(jax.jit(matrices.times_matrix)(vectors, x), wanted, atol=1e-4)
    assert np.isnan(matrices.cholesky(-np.float32(x))).any((-1, -2)).all()
