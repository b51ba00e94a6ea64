"""The examples of Simons (2019), with its rounding and its slips put right."""

import jax
import numpy as np
import pytest

import jaxhmm as jh
from tests.support import keys

CHAIN = jh.MarkovChain([[0.4, 0.3, 0.3], [0.2, 0.6, 0.2], [0.1, 0.1, 0.8]], [0.1, 0.7, 0.2])
FORWARD = jh.HMM(
    [[0.85, 0.15], [0.25, 0.75]], jh.Categorical([[0.55, 0.25, 0.2], [0.4, 0.5, 0.1]]), [0.7, 0.3]
)


def test_probability_of_a_markov_path():
    assert np.exp(CHAIN.log_probability([1, 2, 0, 2, 0, 2, 0, 1])) == pytest.approx(
        3.78e-6, rel=1e-5
    )


def test_expected_stay():
    np.testing.assert_allclose(CHAIN.mean_stay(), [5 / 3, 2.5, 5], rtol=1e-6)


def test_forward_algorithm():
    y = [0, 1, 0]
    alpha = np.array([[0.385, 0.12], [0.0893125, 0.073875]])
    np.testing.assert_allclose(
        jh.filtered(FORWARD, y)[:2], alpha / alpha.sum(1)[:, None], rtol=1e-6
    )
    assert np.exp(jh.log_likelihood(FORWARD, y)) == pytest.approx(0.07943265625, rel=1e-6)
    assert jh.viterbi(FORWARD, y).tolist() == [0, 0, 0]
    best = np.exp(jh.path_log_probability(FORWARD, y, [0, 0, 0]))
    assert best == pytest.approx(0.03824734375, rel=1e-6)


def assert_dirichlet(draws, concentration):
    total = np.sum(concentration, -1, keepdims=True)
    mean = concentration / total
    sd = np.sqrt(mean * (1 - mean) / (total + 1))
    assert (np.abs(np.mean(draws, 0) - mean) < 4 * sd / np.sqrt(len(draws))).all()
    np.testing.assert_allclose(np.std(draws, 0), sd, rtol=0.03)


def test_conditional_counts():
    y = jh.Sequences([[2, 0, 2, 1, 1, 3, 2, 0]], states=[[1, 0, 0, 2, 1, 2, 0, 1]])
    model = jh.HMM(CHAIN.transition, jh.Categorical(np.full((3, 4), 0.25)), CHAIN.initial)
    draws = jh.gibbs(keys(1)[0], model, y, draws=30_000, warmup=0).draws
    assert_dirichlet(draws.emission.probs, np.array([[2, 1, 3, 1], [2, 2, 2, 1], [1, 2, 1, 2]]))
    assert_dirichlet(draws.transition, np.array([[2, 2, 2], [2, 1, 2], [2, 2, 1]]))


def test_conjugate_update_never_counts_the_data_twice():
    model, y = jh.HMM([[1]], jh.Categorical([[0.5, 0.5]])), np.repeat([0, 1], [102, 198])
    prior = jh.Prior(emission=[[82, 219]])
    draws = jh.gibbs(jax.random.PRNGKey(0), model, y, draws=30_000, warmup=0, prior=prior).draws
    assert_dirichlet(draws.emission.probs, np.array([[184, 417]]))
    assert float(draws.emission.probs[:, 0, 0].mean()) == pytest.approx(0.3062, abs=5e-4)


def test_the_sleep_example_is_refused():
    with pytest.raises(jh.InputError, match=r"transition row 1 sums to 0\.9,"):
        jh.MarkovChain([[0.4, 0.3, 0.3], [0.2, 0.5, 0.2], [0.1, 0.1, 0.8]])
