"""The loop of a fit, against `lax.while_loop`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import jaxhmm as jh
from jaxhmm._jax.invariants import with_invariants_kept
from jaxhmm._jax.iterating import iterated_while


def shrunk(loop, x, data, shared):
    def iterate(carry):
        return carry[0] + 1, carry[1] * jnp.exp(-data).mean() * shared

    return loop(lambda carry: carry[1] > 1, iterate, (0, x))


@pytest.mark.parametrize("shape", [(), (5,), (70,), (3, 30)])
def test_each_member_stops_when_it_would_alone(shape):
    rng = np.random.default_rng(0)
    arguments = np.float32(rng.uniform(0, 50, shape)), np.float32(rng.random((*shape, 4))), 0.9
    results = []
    for loop in (iterated_while, lax.while_loop):
        function = functools.partial(shrunk, loop)
        for _ in shape:
            function = jax.vmap(function, (0, 0, None))
        results.append(jax.jit(function)(*arguments))
    (turns, ends), (expected_turns, expected_ends) = results
    np.testing.assert_array_equal(turns, expected_turns)
    np.testing.assert_allclose(ends, expected_ends, rtol=1e-5)


def test_work_on_the_data_alone_leaves_the_function_even_from_inside_a_call():
    data = jnp.arange(1.0, 5)
    inner = jax.jit(lambda x, data: jnp.sin(x) * jnp.log(data))
    rest = with_invariants_kept(lambda x: inner(x, data) + inner(x, 2 * data), 0.0)
    operations = {x.primitive.name for x in jax.make_jaxpr(rest)(1.0).eqns}
    assert "sin" in operations and "log" not in operations
    np.testing.assert_allclose(rest(1.0), np.sin(1) * np.log(2 * data**2), rtol=1e-6)


def test_it_has_the_derivatives_of_a_while_loop():
    def power(x):
        return iterated_while(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * x), (0, x))[1]

    assert jax.jvp(power, (2.0,), (1.0,)) == (16, 32)
    assert jax.grad(lambda x: x * lax.stop_gradient(power(x)))(2.0) == 16


def test_a_python_integer_may_grow_into_a_float():
    assert iterated_while(lambda x: x < 1, lambda x: x + 0.75, 0) == 1.5


@pytest.mark.slow
def test_an_estimate_has_a_derivative_and_a_profile_likelihood_a_gradient():
    model = jh.HMM([[0.9, 0.1], [0.2, 0.8]], jh.Gaussian([0.0, 3], [1.0, 1]), [0.5, 0.5])
    y = np.float32(np.random.default_rng(0).normal(size=60) + 3 * (np.arange(60) // 10 % 2))

    def fitted(y):
        return jh.optimise(model, y, optax.sgd(0.5), fixed=["initial", "transition"]).model

    # Moving all the data moves each mean as far, and leaves the best likelihood as it is.
    _, change = jax.jvp(lambda y: fitted(y).emission.mean, (y,), (np.ones_like(y),))
    np.testing.assert_allclose(change, 1, atol=0.06)  # the start still counts a little
    slope = jax.grad(lambda y: jh.log_likelihood(lax.stop_gradient(fitted(y)), y))(y)
    assert abs(slope.sum()) < 0.1 < abs(slope).max()
