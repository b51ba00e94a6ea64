"""The functions that stand in for XLA's own, against NumPy's."""

import jax
import numpy as np
import pytest

from jaxhmm._jax.exponential import exp_of_negative
from jaxhmm._jax.sorting import ascending


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_exponential_is_as_exact_as_its_argument(dtype):
    info = np.finfo(dtype)
    x = np.append(-np.geomspace(1e-9, -np.log(info.tiny) - 1, 20_000), 0).astype(dtype)
    with jax.enable_x64(True):
        found = np.asarray(jax.jit(exp_of_negative)(x))
        ends = jax.jit(exp_of_negative)(np.array([0, -1e4, -np.inf, np.nan], dtype))
    assert (abs(found / np.exp(x.astype(float)) - 1) < info.eps * (5 - x)).all()
    np.testing.assert_array_equal(ends, [1, 0, 0, np.nan])


def test_sorting_by_bits():
    x = np.float32([*np.random.default_rng(0).normal(size=99), -np.nan, np.inf, 0, -np.inf, np.nan])
    np.testing.assert_array_equal(jax.jit(ascending)(x), np.sort(x))
