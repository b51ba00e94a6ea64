"""Saddle points, and data that say nothing about a parameter, must not pass for estimates."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxhmm as jh
from jaxhmm.inference.point.spikes import find_spikes
from tests.support import keys

KEY = keys(1)[0]
BLANK = jh.HMM(np.full((2, 2), 0.5), jh.Gaussian([0, 0], [1, 1]), [0.5, 0.5])
RNG = np.random.default_rng(3)
ACTIVE = np.cumsum(RNG.random(250) < 0.1) % 2


def test_em_separates_a_sensors_floor_from_its_activity():
    y = np.where(ACTIVE, RNG.normal(5, 1, 250), -1.0)
    with pytest.warns(jh.FitWarning, match="collapsed"):
        fit = jh.em(KEY, BLANK, y)
    np.testing.assert_allclose(np.sort(fit.model.emission.mean), [-1, y[ACTIVE == 1].mean()])
    assert not fit.redundant.any()


def test_a_wild_value_does_not_let_the_blank_start_win():
    y = 3 * ACTIVE + RNG.normal(size=250)
    y[17] = -500
    with pytest.warns(jh.FitWarning, match="collapsed"):
        fit = jh.em(KEY, BLANK, y)
    assert fit.model.emission.mean.min() == pytest.approx(-500)


@pytest.mark.parametrize("climb", [lambda *x: jh.em(KEY, *x, starts=1), jh.optimise])
def test_a_single_symmetric_start_is_not_reported_as_converged(climb):
    with pytest.warns(jh.FitWarning, match=r"States \[0, 1\] are identical"):
        fit = climb(BLANK, 3 * ACTIVE + RNG.normal(size=250))
    assert not fit.converged


def test_states_that_emit_alike_but_move_differently_are_not_redundant():
    cycle = jh.HMM(np.roll(np.eye(3), 1, 1), jh.Categorical([[1, 0], [1, 0], [0, 1]]), [1, 0, 0])
    fit = jh.em(KEY, cycle, np.tile([0, 0, 1], 5), starts=1)
    assert fit.converged
    assert not fit.redundant.any()


def test_a_constant_measurement_is_refused():
    both = BLANK.replace(emission=jh.Independent([jh.Poisson([1, 2]), BLANK.emission]))
    y = np.column_stack([ACTIVE, np.full(250, 5.0)])
    with pytest.raises(jh.InputError, match="always 5 in column 1"):
        jh.gibbs(KEY, both, y)


THREE = jh.HMM(np.full((3, 3), 1 / 3), jh.Gaussian([0, 0, 0], [1, 1, 1]), np.full(3, 1 / 3))


@pytest.mark.parametrize("skewed", [False, True])
def test_a_floor_beats_a_spurious_split_of_another_state(skewed):
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.random(600) < 0.08) % 3
    y = rng.gamma(12, 5 * states / 12) if skewed else rng.normal(5 * states, states > 0)
    with pytest.warns(jh.FitWarning, match="collapsed"):
        fit = jh.em(KEY, THREE, y)
    np.testing.assert_allclose(np.sort(fit.model.emission.mean), [0, 5, 10], atol=0.4)


def test_the_ties_of_rounded_data_do_not_take_a_state():
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.random(600) < 0.08) % 3
    fit = jh.em(KEY, THREE, rng.normal(5 * states, 1).round())
    np.testing.assert_allclose(fit.model.emission.sd, 1, atol=0.2)


def test_each_outcome_has_its_own_spikes():
    measured = jnp.asarray(np.repeat([np.nan, 0.5, 1, 2, 3, 7], [90, 19, 1, 20, 1, 40]))
    assert find_spikes(jh.Poisson([1, 2]), jnp.zeros(171)) is None
    found = find_spikes(BLANK.emission, measured)
    assert found.tolist() == [7, 2]
