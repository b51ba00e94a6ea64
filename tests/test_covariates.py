"""Covariates that act on transitions, step by step."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import softmax

import jaxhmm as jh
from jaxhmm.recursions import reference, tuned
from jaxhmm.recursions.strategy import Strategy
from jaxhmm.recursions.trellis import Trellis
from tests.calibration import LIMIT, dirichlet_rows, largest_drift
from tests.support import (
    assert_trees_close,
    exact_stationary,
    keys,
    marginals,
    path_p_value,
    random_rows,
)

RNG = np.random.default_rng(0)
TRANSITION = np.array([[0.5, 0.3, 0.2], [0.3, 0.7, 0], [0.2, 0.3, 0.5]])
EMISSION, EFFECTS = random_rows(RNG, 3, 2), RNG.normal(size=(3, 3, 2))
MODEL = jh.HMM(TRANSITION, jh.Categorical(EMISSION), effects=EFFECTS)
X, Y = RNG.normal(size=(6, 2)), np.array([0, 1, 1, 0, 0, 1])
DATA = jh.Sequences([Y[:4], Y[4:]], covariates=[X[:4], X[4:]])


@np.errstate(divide="ignore")
def matrices(covariates, effects=EFFECTS):
    return softmax(np.log(TRANSITION) + np.einsum("tc,ijc->tij", covariates, effects), -1)


def enumerated(effects=EFFECTS):
    """Row t of the covariates acts on the move into step t."""
    paths, moves = np.array(list(itertools.product(range(3), repeat=6))), matrices(X, effects)
    joint = EMISSION[paths, Y].prod(1) * exact_stationary(TRANSITION)[paths[:, [0, 4]]].prod(1)
    for t in (1, 2, 3, 5):
        joint = joint * moves[t, paths[:, t - 1], paths[:, t]]
    return paths, joint


def test_exact_inference_matches_enumeration():
    paths, joint = enumerated()
    value, slope = jax.value_and_grad(jh.log_likelihood)(MODEL, DATA)
    assert value == pytest.approx(np.log(joint.sum()), rel=1e-5)
    direction = np.random.default_rng(1).normal(size=EFFECTS.shape)
    ends = [np.log(enumerated(EFFECTS + x * direction)[1].sum()) for x in (-1e-5, 1e-5)]
    assert (slope.effects * direction).sum() == pytest.approx(np.diff(ends)[0] / 2e-5, rel=1e-3)

    each = np.eye(3)[paths]
    pairs = np.einsum("p,pti,ptj->tij", joint / joint.sum(), each[:, :-1], each[:, 1:])
    np.testing.assert_allclose(jh.smoothed_pairs(MODEL, DATA), pairs[[0, 1, 2, 4]], atol=1e-5)
    np.testing.assert_array_equal(jh.viterbi(MODEL, DATA), paths[joint.argmax()])
    drawn = jax.vmap(lambda key: jh.sample_states(key, MODEL, DATA))(keys(20_000))
    assert path_p_value(drawn, joint, 3) > 1e-3
    ahead = marginals(paths, joint, 3)[[3, 5]] @ matrices(X)[0] @ matrices(X)[1]
    np.testing.assert_allclose(jh.forecast(MODEL, DATA, 2, X[:2]).states[:, 1], ahead, atol=1e-5)


def test_chunks_in_time_match_the_reference():
    rng = np.random.default_rng(2)
    moves = random_rows(rng, 300, 2).reshape(150, 2, 2)
    trellis = Trellis(*(np.float32(x) for x in ([0.3, 0.7], moves, rng.normal(size=(150, 2)))))

    @jax.jit
    def both(trellis):
        plain = jax.value_and_grad(reference.log_likelihood)(trellis)
        return tuple(tuned.gradient(trellis, Strategy(1, 3))), (plain[0], *plain[1][:3])

    assert_trees_close(*both(trellis), rtol=2e-4, atol=1e-5)


def test_gibbs_keeps_the_joint_distribution():
    rng, count, free = np.random.default_rng(0), 20_000, np.array([[0, 1, 1], [1, 0, 0], [1, 1, 0]])
    concentration = 1.0 * (TRANSITION > 0)
    models = jh.HMM(
        dirichlet_rows(rng, concentration, count),
        jh.Categorical(dirichlet_rows(rng, np.ones((3, 2)), count)),
        effects=rng.normal(size=(count, 3, 3, 1)) * free[..., None],
    )
    prior = jh.Prior(concentration, effects=1)

    def hide(states, y):  # known states make a wrong sampler show sooner
        return jh.Sequences(y.split(y.values), [states[:1], states[1:]], y.split(y.covariates))

    assert largest_drift(models, prior, [1, 5], hide=hide, covariates=X[:, :1]) < LIMIT


def test_mistakes_are_named():
    with pytest.raises(jh.InputError, match="effects of 2 covariates, but was given 0"):
        jh.log_likelihood(MODEL, Y)
    with pytest.raises(jh.InputError, match="at sequence 1, step 0, but must be finite"):
        jh.Sequences([[0], [1]], covariates=[[1], [np.nan]])
    with pytest.raises(jh.InputError, match="no M step in closed form"):
        jh.e_step(MODEL, DATA)
    with pytest.raises(jh.InputError, match=r"both copies and effects, needs jaxhmm\.fit"):
        jh.gibbs(jax.random.key(0), MODEL.replace(copies=[2, 1, 1]), DATA)
    with pytest.raises(jh.InputError, match=r"needs covariates of shape \(3, 2\)"):
        jh.forecast(MODEL, DATA, 3)
