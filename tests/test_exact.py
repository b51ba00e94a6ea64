"""The public recursions: properties on random models, and hmmlearn as a second oracle."""

import jax
import numpy as np
import pytest
from hmmlearn import hmm
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxhmm as jh
from jaxhmm.posterior.relabelling import reordered
from tests.support import (
    EMISSION,
    TRANSITION,
    enumerate_paths,
    exact_stationary,
    frequency_p_value,
    keys,
    marginals,
    random_rows,
    thesis_model,
)

# The shapes never change, so that the examples share their compiled programs.
STEPS, SEQUENCES = 7, 3
seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)
seeds = given(st.integers(0, 2**32))


def random_case(seed):
    """A model with zeros, and ragged data with gaps and known states that it can produce."""
    rng = np.random.default_rng(seed)
    rows = [random_rows(rng, *shape, zeros=0.25) for shape in ((3, 3), (3, 4), (1, 3))]
    model = jh.HMM(rows[0], jh.Categorical(rows[1]), rows[2][0])
    cuts = np.sort(rng.choice(np.arange(1, STEPS), SEQUENCES - 1, replace=False))
    states, y = jh.simulate(jax.random.key(seed), model, np.diff([0, *cuts, STEPS]))
    values = np.where(rng.random(STEPS) < 0.2, np.nan, y.values)
    known = np.where(rng.random(STEPS) < 0.15, states, -1)
    return jax.device_get(model), np.split(values, cuts), np.split(known, cuts)


def brute_force(model, values, known):
    table = np.vstack([model.emission.probs.T, np.ones(3)]).astype(float)
    likelihoods = table[np.nan_to_num(values, nan=4).astype(int)]
    likelihoods *= (known[:, None] < 0) | (known[:, None] == np.arange(3))
    return enumerate_paths(model.initial, model.transition, likelihoods)


@seeded
@seeds
def test_each_sequence_gets_what_enumeration_gives_it_alone(seed):
    model, values, known = random_case(seed)
    y = jh.Sequences(values, known)
    results = [y.split(f(model, y)) for f in (jh.smoothed, jh.smoothed_pairs, jh.filtered)]
    ahead, total, best = jh.forecast(model, y, 2), 0, 0
    for i, (smoothed, pairs, filtered) in enumerate(zip(*results, strict=True)):
        paths, joint = brute_force(model, values[i], known[i])
        total, best = total + np.log(joint.sum()), best + np.log(joint.max())
        np.testing.assert_allclose(smoothed, marginals(paths, joint, 3), atol=1e-5)
        np.testing.assert_allclose(filtered[-1], smoothed[-1], atol=1e-5)
        exact = marginals(3 * paths[:, :-1] + paths[:, 1:], joint, 9).reshape(-1, 3, 3)
        np.testing.assert_allclose(pairs, exact, atol=1e-5)

        longer = np.append(values[i], [np.nan] * 2), np.append(known[i], [-1] * 2)
        future = marginals(*brute_force(model, *longer), 3)[-2:]
        np.testing.assert_allclose(ahead.states[i], future, atol=1e-5)
        np.testing.assert_allclose(ahead.observations[i], future @ model.emission.probs, atol=1e-5)
    np.testing.assert_allclose(np.exp(ahead.log_density(range(4))), ahead.observations, atol=1e-5)
    assert jh.log_likelihood(model, y) == pytest.approx(total, abs=1e-4)
    assert jh.path_log_probability(model, y, jh.viterbi(model, y)) == pytest.approx(best, abs=1e-4)


@seeded
@seeds
def test_the_order_of_states_and_of_sequences_does_not_matter(seed):
    model, values, known = random_case(seed)
    order = np.random.default_rng(seed).permutation(3)
    renamed = [np.where(x < 0, -1, np.argsort(order)[x]) for x in known]
    y, other_y = jh.Sequences(values, known), jh.Sequences(values[::-1], renamed[::-1])
    other = reordered(model, order)
    assert jh.log_likelihood(other, other_y) == pytest.approx(
        float(jh.log_likelihood(model, y)), abs=1e-4
    )
    found = np.vstack(other_y.split(jh.smoothed(other, other_y))[::-1])
    np.testing.assert_allclose(found, jh.smoothed(model, y)[:, order], atol=1e-5)


def test_a_gap_takes_a_transition_and_trailing_gaps_change_nothing():
    model = thesis_model([0.4, 0.3, 0.3])
    exact = np.log((model.initial * EMISSION[:, 0]) @ TRANSITION @ TRANSITION @ EMISSION[:, 3])
    masked = np.ma.array([0, 9, 3, 9, 9], mask=[0, 1, 0, 1, 1])
    for y in (masked, [0, None, 3, None, None]):
        assert jh.log_likelihood(model, jh.Sequences([y])) == pytest.approx(exact, rel=1e-6)


@pytest.mark.slow
def test_hmmlearn_agrees_on_long_ragged_gaussian_data():
    mean, sd, lengths = np.array([0, 2, 5.0]), np.array([1, 0.5, 2]), [1500, 1, 700]
    model = jh.HMM(TRANSITION, jh.Gaussian(mean, sd), [0.4, 0.3, 0.3])
    _, y = jh.simulate(keys(1)[0], model, lengths)
    oracle = hmm.GaussianHMM(3, n_iter=1, init_params="", covars_prior=0)
    oracle.startprob_, oracle.transmat_ = np.array([0.4, 0.3, 0.3]), TRANSITION
    oracle.means_, oracle.covars_ = mean[:, None], sd[:, None] ** 2
    column = np.asarray(y.values, float)[:, None]
    assert jh.log_likelihood(model, y) == pytest.approx(oracle.score(column, lengths), rel=1e-6)
    np.testing.assert_allclose(
        jh.smoothed(model, y), oracle.predict_proba(column, lengths), atol=2e-5
    )
    np.testing.assert_array_equal(jh.viterbi(model, y), oracle.predict(column, lengths))

    stepped = jh.m_step(model, y, jh.e_step(model, y))
    oracle.fit(column, lengths)
    wanted = [oracle.transmat_, oracle.means_, np.sqrt(oracle.covars_), oracle.startprob_]
    for found, value in zip(jax.tree.leaves(stepped), wanted, strict=True):
        np.testing.assert_allclose(found.ravel(), value.ravel(), rtol=1e-4, atol=1e-5)


def test_simulation_follows_the_model():
    model = thesis_model()
    states, y = jax.vmap(lambda key: jh.simulate(key, model, 2))(keys(200_000))
    cells = np.ravel_multi_index((*np.transpose(states), *np.transpose(y)), (3, 3, 4, 4))
    joint = np.einsum(
        "i,ij,ia,jb->ijab", exact_stationary(TRANSITION), TRANSITION, EMISSION, EMISSION
    )
    assert frequency_p_value(np.bincount(cells, minlength=144), joint.ravel()) > 1e-3
