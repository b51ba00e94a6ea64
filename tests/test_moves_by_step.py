"""A bare chain with a transition matrix for each step."""

import jax
import numpy as np
import pytest

import jaxhmm as jh
from tests.support import enumerate_paths, marginals, random_rows

_RNG = np.random.default_rng(0)
MOVES = random_rows(_RNG, 15, 3).reshape(5, 3, 3)
INITIAL = np.array([0.2, 0.5, 0.3])
EVIDENCE = _RNG.normal(size=(5, 3))


def joint_of(moves, evidence):
    paths, joint = enumerate_paths(INITIAL, np.ones((3, 3)), np.exp(evidence))
    return paths, joint * moves[np.arange(1, 5), paths[:, :-1], paths[:, 1:]].prod(1)


def test_it_agrees_with_enumeration():
    chain = jh.MarkovChain(MOVES, INITIAL)
    paths, joint = joint_of(MOVES, EVIDENCE)
    assert jh.log_likelihood(chain, EVIDENCE) == pytest.approx(np.log(joint.sum()), rel=1e-5)
    np.testing.assert_allclose(jh.smoothed(chain, EVIDENCE), marginals(paths, joint, 3), atol=1e-5)
    np.testing.assert_array_equal(jh.viterbi(chain, EVIDENCE), paths[joint.argmax()])


def test_gradients_flow_through_the_moves_and_the_evidence():
    def total(logits, evidence):
        return jh.log_likelihood(jh.MarkovChain(jax.nn.softmax(logits), INITIAL), evidence)

    of_moves, of_evidence = jax.jit(jax.grad(total, (0, 1)))(np.log(MOVES), EVIDENCE)
    paths, joint = joint_of(MOVES, EVIDENCE)
    on_path = np.eye(3)[paths]
    pairs = np.einsum("p,pti,ptj->tij", joint / joint.sum(), on_path[:, :-1], on_path[:, 1:])
    np.testing.assert_allclose(
        of_moves[1:], pairs - pairs.sum(2, keepdims=True) * MOVES[1:], atol=1e-5
    )
    assert not of_moves[0].any()
    np.testing.assert_allclose(of_evidence, marginals(paths, joint, 3), atol=1e-5)


def test_mistakes_are_named():
    with pytest.raises(jh.InputError, match="4 matrices, but there are 5 steps"):
        jh.log_likelihood(jh.MarkovChain(MOVES[1:], INITIAL), EVIDENCE)
    with pytest.raises(jh.InputError, match="needs an initial distribution"):
        jh.log_likelihood(jh.MarkovChain(MOVES), EVIDENCE)
    with pytest.raises(jh.InputError, match="none for the steps ahead"):
        jh.forecast(jh.MarkovChain(MOVES, INITIAL), EVIDENCE, 2)
