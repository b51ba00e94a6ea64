"""Long data in continuous time, whose matrices are made a block of steps at a time."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

import jaxhmm as jh
from jaxhmm.inference.exact import prepared
from jaxhmm.inference.general import objective
from jaxhmm.model.continuous import ContinuousHMM
from jaxhmm.model.predictors import by_step
from jaxhmm.model.transforms.intensity import with_diagonal
from jaxhmm.recursions import reference, tuned
from jaxhmm.recursions.on_demand import MovesOnDemand
from jaxhmm.recursions.trellis import Trellis
from tests.formulated import at_random, formulated
from tests.support import enumerate_paths, keys, marginals

KEY = jax.random.key(0)


def as_they_are(rows):
    return rows.reshape(-1, 2, 2)


def tiny(initial, moves, evidence, length=None):
    """Two states, in blocks of 4 steps."""
    on_demand = MovesOnDemand(Partial(as_they_are), jnp.reshape(moves, (-1, 4)), 4)
    return Trellis(jnp.asarray(initial), on_demand, jnp.asarray(evidence), length=length)


def test_the_recursions_agree_with_enumeration_across_blocks_and_before_padding():
    rng = np.random.default_rng(0)
    moves = rng.dirichlet([1, 1], (10, 2))
    moves[3] = [[0.4, 0.6], [0, 1]]
    evidence = rng.normal(size=(10, 2))
    paths, joint = enumerate_paths(np.array([0.3, 0.7]), np.ones((2, 2)), np.exp(evidence[:8]))
    joint *= moves[np.arange(1, 8), paths[:, :-1], paths[:, 1:]].prod(1)

    @jax.jit
    def everything(trellis):
        drawn = jax.vmap(tuned.sample_path, (0, None))(keys(4000), trellis)
        return tuned.log_likelihood(trellis), tuned.smoothed(trellis), tuned.viterbi(trellis), drawn

    total, smoothed, best, drawn = everything(tiny([0.3, 0.7], moves, evidence, jnp.int32(8)))
    assert total == pytest.approx(np.log(joint.sum()), abs=1e-5)
    np.testing.assert_allclose(smoothed[:8], marginals(paths, joint, 2), atol=1e-5)
    np.testing.assert_array_equal(best[:8], paths[joint.argmax()])
    changes = joint @ (np.diff(paths) != 0) / joint.sum()
    np.testing.assert_allclose((np.diff(drawn[:, :8]) != 0).mean(0), changes, atol=0.03)


@pytest.mark.slow
def test_a_state_far_behind_at_a_joint_is_kept_and_impossible_data_are_marked():
    stays = np.tile(np.eye(2), (8, 1, 1))
    evidence = np.zeros((8, 2))
    evidence[1] = [0, -500]
    evidence[7] = [-np.inf, 0]
    solve = jax.jit(
        lambda x: (
            [f(x) for f in (tuned.log_likelihood, tuned.smoothed, tuned.viterbi)]
            + [tuned.sample_path(KEY, x)]
        )
    )
    total, smoothed, best, drawn = solve(tiny([0.5, 0.5], stays, evidence))
    assert total == pytest.approx(np.log(0.5) - 500)
    np.testing.assert_allclose([smoothed[:, 1], best, drawn], 1, rtol=1e-4)

    evidence[4] = -np.inf
    total, smoothed, best, drawn = solve(tiny([0.5, 0.5], stays, evidence))
    assert total == -np.inf
    assert np.isnan(smoothed).all()
    np.testing.assert_array_equal([best, drawn], -1)


def model_and_data(states, lengths):
    rng = np.random.default_rng(0)
    emission = jh.Gaussian(np.arange(states), np.ones(states))
    rates = with_diagonal(rng.exponential(0.3 / states, (states, states)))
    model = ContinuousHMM(rates, emission, effects=rng.normal(0, 0.3, (states, states, 1)))
    y, x = ([rng.normal(size=n) for n in lengths] for _ in range(2))
    times = [(0.01 + rng.exponential(2, n)).cumsum() for n in lengths]
    return model, jh.Sequences(y, covariates=x, times=times)


@pytest.mark.slow
def test_memory_is_of_order_steps_times_states():
    def function(model, y):
        return jax.grad(jh.log_likelihood)(model, y), jh.viterbi(model, y)

    steps, states = 400_000, 16
    program = jax.jit(function).lower(*model_and_data(states, [steps // 2] * 2)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4 * steps * states**2 / 2


@pytest.fixture
def short_blocks(monkeypatch):
    def shorten():
        monkeypatch.setattr(by_step, "block_for", lambda states: 32)
        jax.clear_caches()

    yield shorten
    jax.clear_caches()


@pytest.mark.slow
def test_first_and_second_derivatives_are_the_slopes_of_one_block(short_blocks):
    with jax.enable_x64(True):
        model, y = model_and_data(3, [31, 1, 60])

        def along_a_line(x):
            return jh.log_likelihood(jax.tree.map(lambda array: x * array, model), y)

        low, middle, high = (float(along_a_line(x)) for x in (1 - 1e-4, 1, 1 + 1e-4))
        short_blocks()
        slope, curvature = jax.jit(lambda x: jax.jvp(jax.grad(along_a_line), (x,), (1.0,)))(1.0)
        assert slope == pytest.approx((high - low) / 2e-4, rel=1e-6)
        assert curvature == pytest.approx((high - 2 * middle + low) / 1e-8, rel=1e-5)


@pytest.mark.slow
def test_a_simulation_is_that_of_one_block(short_blocks):
    model, _ = model_and_data(2, [1])
    options = {"times": [np.arange(40.0)] * 2, "covariates": np.ones(80)}
    whole, _ = jh.simulate(KEY, model, **options)
    short_blocks()
    np.testing.assert_array_equal(jh.simulate(KEY, model, **options)[0], whole)


@pytest.mark.slow
def test_the_objective_of_a_fit_is_that_of_one_block(short_blocks):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.normal(size=90) for name in "xy"})
    table = table.assign(id=np.arange(90) // 9, day=rng.exponential(size=90).cumsum())
    options = {"formula": "initial ~ x", "fix": "intensity[2,1]=0", "continuous": True}
    form = formulated(table, 2, "y:gaussian", sequence="id", time="day", **options)
    model, y = at_random(form), form.data.padded()
    sizes = []  # of the E step's weights, for one step

    def found():
        climbed = objective.Objective.of(model, y, form.constraints, None, False)
        x = np.random.default_rng(1).normal(size=(climbed.width, climbed.size))
        values, weights = climbed.expect(x)
        by_point = max(array[0].size for array in jax.tree.leaves(weights))
        sizes.append(by_point / len(y.values))
        plain = jax.jit(lambda: reference.log_likelihood(prepared(model, y)[0]))()
        return ravel_pytree((values, climbed.complete(x / 2, weights), plain))[0]

    with jax.enable_x64(True):
        whole = found()
        short_blocks()
        np.testing.assert_allclose(found(), whole, rtol=1e-9, atol=1e-9)
    assert sizes == [4, 2]
