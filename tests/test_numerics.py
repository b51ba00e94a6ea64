"""The functions that stand in for XLA's own, against NumPy's."""

import itertools

import jax
import numpy as np
import pytest

from jaxhmm._jax.exponential import exp_of_negative
from jaxhmm._jax.sorting import ascending
from jaxhmm.recursions.arithmetic import SCALED, Logarithmic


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


@pytest.mark.parametrize("arithmetic", [SCALED, Logarithmic()], ids=["scaled", "logarithmic"])
def test_two_terms_need_one_exponential_and_give_what_three_do(arithmetic):
    pairs = np.array(list(itertools.product([-np.inf, -200, -3, 0, 1e4], repeat=2)), np.float32).T
    two, top = jax.jit(arithmetic.relative_to_top)(pairs)
    three, same_top = jax.jit(arithmetic.relative_to_top)(np.vstack([pairs, pairs[:1]]))
    np.testing.assert_array_equal(two, three[:2])
    np.testing.assert_array_equal(top, same_top)
    assert np.isfinite(top).all() and not arithmetic.to_probability(two[:, 0]).any()
    with_nan = np.array([[np.nan, 0, np.nan, -np.inf], [0, np.nan, -np.inf, np.nan]], np.float32)
    assert np.isnan(jax.jit(arithmetic.relative_to_top)(with_nan)[0]).any(0).all()
