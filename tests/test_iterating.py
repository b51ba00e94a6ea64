"""The loop of a fit, against `lax.while_loop`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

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
