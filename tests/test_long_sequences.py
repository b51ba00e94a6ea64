"""Float32 results on millions of steps, against hmmlearn in float64."""

import jax
import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM

import jaxhmm as jh
from jaxhmm.recursions import tuned
from jaxhmm.recursions.strategy import Strategy
from jaxhmm.recursions.trellis import Trellis
from tests.support import EMISSION, TRANSITION, thesis_model

KEY, INITIAL = jax.random.key(0), np.array([0.4, 0.3, 0.3])


def test_ten_million_steps_keep_their_likelihood_and_their_best_path():
    model = thesis_model(INITIAL)
    y = np.asarray(jh.simulate(KEY, model, 10**7)[1])
    oracle = CategoricalHMM(3, implementation="scaling")
    oracle.startprob_, oracle.transmat_, oracle.emissionprob_ = INITIAL, TRANSITION, EMISSION
    exact = oracle.score(y[:, None])
    assert jh.log_likelihood(model, y) == pytest.approx(exact, rel=1e-6)
    serial = tuned.log_likelihood(Trellis(INITIAL, TRANSITION, EMISSION.T, y), Strategy(1))
    assert serial == pytest.approx(exact, rel=1e-6)

    def score(path):
        return np.log(TRANSITION)[path[:-1], path[1:]].sum() + np.log(EMISSION)[path, y].sum()

    assert score(np.asarray(jh.viterbi(model, y))) > score(oracle.decode(y[:, None])[1]) - 1e-3


@pytest.mark.slow
def test_more_events_in_one_cell_than_float32_can_count():
    steps = 2**24 + 2**21
    y = np.zeros(steps, np.int8)
    y[::100] = 1
    model = jh.HMM([[0.5, 0.5], [0.5, 0.5]], jh.Categorical(np.eye(2)), [0.5, 0.5])
    counts = np.bincount(2 * y[:-1] + y[1:], minlength=4).reshape(2, 2)
    assert counts[0, 0] > 2**24
    expected = jh.e_step(model, y)
    np.testing.assert_allclose(expected.transition, counts, rtol=1e-6)
    np.testing.assert_allclose(expected.weights, np.diag(np.bincount(y)), rtol=1e-6)
    drawn = jh.gibbs(KEY, model, y, draws=4, warmup=0).draws.transition
    np.testing.assert_allclose(drawn[:, 0, 1], counts[0, 1] / counts[0].sum(), rtol=0.01)


def peak_bytes(function, *arguments):
    memory = jax.jit(function).lower(*arguments).compile().memory_analysis()
    return memory.temp_size_in_bytes + memory.output_size_in_bytes


@pytest.mark.slow
def test_memory_follows_the_total_length_and_never_holds_pairs():
    states = 8
    model = jh.HMM(np.full((states, states), 1 / states), jh.Poisson(np.arange(states) + 1))
    sizes = [
        peak_bytes(jh.e_step, model, jh.Sequences([np.zeros(steps - 1000), *np.zeros((1000, 1))]))
        for steps in (10**5, 10**6)
    ]
    assert sizes[1] < 11 * sizes[0]
    assert sizes[1] < 10**6 * states**2 * 4  # what the pairs alone would take
