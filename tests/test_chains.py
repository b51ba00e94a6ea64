"""Observed Markov chains, and negative-binomial stays."""

import itertools

import jax
import numpy as np
import pytest
from scipy import stats

import jaxhmm as jh
from jaxhmm.model.transitions.stationary import check_unique
from tests.support import (
    EMISSION,
    assert_trees_close,
    exact_stationary,
    frequency_p_value,
    keys,
    marginals,
    random_rows,
)

MOVES = np.array([[0.6, 0.3, 0.1], [0.2, 0.7, 0.1], [0.25, 0.25, 0.5]])
COPIES = (3, 1, 2)
MODEL = jh.HMM(MOVES, jh.Categorical(EMISSION), copies=COPIES)


@pytest.mark.parametrize("states", [1, 3, 6])
def test_stationary_distributions_of_sparse_chains(states):
    rng = np.random.default_rng(0)
    matrices = np.array([random_rows(rng, states, states, zeros=0.8) for _ in range(300)])
    found = np.asarray(jax.vmap(lambda x: jh.MarkovChain(x).stationary())(matrices))
    for matrix, shares in zip(matrices, found, strict=True):
        if np.linalg.matrix_rank(np.eye(states) - matrix, 1e-9) == states - 1:
            check_unique(matrix)
            np.testing.assert_allclose(shares, exact_stationary(matrix), atol=1e-6)
        else:
            assert np.isnan(shares).all()
            with pytest.raises(jh.InputError, match="no unique stationary"):
                check_unique(matrix)


def test_a_very_sticky_chain_keeps_its_digits():
    chain = jh.MarkovChain([[1 - 1e-12, 1e-12], [3e-9, 1 - 3e-9]])
    np.testing.assert_allclose(chain.stationary(), np.array([3000, 1]) / 3001, rtol=1e-5)
    np.testing.assert_allclose(chain.mean_stay(), [1e12, 1 / 3e-9], rtol=1e-5)
    assert chain.stay_probability(1e9)[1] == pytest.approx(3e-9 * np.exp(-3), rel=1e-4)


def stay_law(lengths):
    return stats.nbinom.pmf(
        np.reshape(lengths, (-1, 1)) - np.array(COPIES), COPIES, 1 - MOVES.diagonal()
    )


def test_stays_are_negative_binomial_in_formula_and_in_simulation():
    lengths = np.arange(200)
    np.testing.assert_allclose(
        MODEL.chain.stay_probability(lengths), stay_law(lengths), rtol=1e-4, atol=1e-20
    )
    np.testing.assert_allclose(MODEL.chain.mean_stay(), lengths @ stay_law(lengths), rtol=1e-5)
    path = np.asarray(jh.simulate(keys(1)[0], MODEL, 400_000)[0])
    changes = np.flatnonzero(np.diff(path))
    for state in range(3):
        stays = np.diff(changes)[path[changes[1:]] == state]
        assert (
            frequency_p_value(np.bincount(stays, minlength=200), stay_law(lengths)[:, state]) > 1e-3
        )
    np.testing.assert_allclose(np.bincount(path) / len(path), MODEL.chain.stationary(), atol=0.01)


def semi_markov_probability(path, initial):
    """From the stays' own distribution, with no copies."""
    runs = [(state, len(list(steps))) for state, steps in itertools.groupby(path)]
    total = initial[path[0]]
    for (state, length), (following, _) in itertools.pairwise(runs):
        total *= stay_law(length)[0, state] * MOVES[state, following] / (1 - MOVES[state, state])
    return total * (1 - stay_law(range(runs[-1][1]))[:, runs[-1][0]].sum())


def test_results_with_copies_are_those_of_the_semi_markov_model():
    initial, y = [0.5, 0.2, 0.3], np.array([0, 2, 1, 3, 3, 0])
    model = MODEL.replace(initial=initial)
    paths = np.array(list(itertools.product(range(3), repeat=6)))
    prior = np.array([semi_markov_probability(path, initial) for path in paths])
    joint = prior * EMISSION[paths, y].prod(1)
    np.testing.assert_allclose(
        np.exp(jax.vmap(model.chain.log_probability)(paths)), prior, rtol=1e-4
    )
    assert jh.log_likelihood(model, y) == pytest.approx(np.log(joint.sum()), rel=1e-5)
    np.testing.assert_allclose(jh.smoothed(model, y), marginals(paths, joint, 3), atol=1e-5)
    pairs = marginals(3 * paths[:, :-1] + paths[:, 1:], joint, 9).reshape(-1, 3, 3)
    np.testing.assert_allclose(jh.smoothed_pairs(model, y), pairs, atol=1e-5)
    assert joint[np.asarray(jh.viterbi(model, y)) @ 3 ** np.arange(6)[::-1]] == pytest.approx(
        joint.max()
    )


@pytest.mark.slow
def test_em_and_gradients_find_the_same_durations():
    _, y = jh.simulate(keys(1)[0], MODEL, [20] * 150)
    by_em = jh.em(keys(1)[0], MODEL, y, starts=1, tolerance=1e-8)
    by_gradient = jh.optimise(MODEL, y)
    assert np.diff(by_em.history).min() > -1e-9
    assert by_em.log_likelihood == pytest.approx(by_gradient.log_likelihood, abs=1e-4)
    assert_trees_close(by_em.model, by_gradient.model, atol=1e-3)
    assert_trees_close(by_em.model, MODEL, atol=0.1)
