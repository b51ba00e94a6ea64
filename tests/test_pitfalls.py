"""Small inputs on which HMM libraries are known to go wrong. Default settings, float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxhmm as jh
from jaxhmm.recursions import tuned
from jaxhmm.recursions.strategy import Strategy
from jaxhmm.recursions.trellis import Trellis
from tests.support import keys, thesis_model

KEY = jax.random.key(0)


def categorical(initial, transition, probs):
    return jh.HMM(transition, jh.Categorical(probs), initial)


def test_impossible_data():
    model, y = categorical([0.5, 0.5], np.eye(2), np.eye(2)), [0, 1]
    assert jh.log_likelihood(model, y) == -np.inf
    for call in (jh.smoothed, jh.viterbi, lambda *x: jh.sample_states(KEY, *x)):
        with pytest.raises(jh.InputError, match="impossible under the model at step 1"):
            call(model, y)
    several = jh.Sequences([[1, 1, 1], [0, 0, 1]])
    for fit in (jh.gibbs, lambda *x: jh.em(*x, starts=1)):
        with pytest.raises(jh.InputError, match="at sequence 1, step 2"):
            fit(KEY, model, several)


def test_under_a_trace_bad_input_never_gives_a_plausible_number():
    @jax.jit
    @jax.vmap
    def run(transition, y):
        model = categorical(None, transition, [[1.0, 0, 0], [0.5, 0.5, 0]])
        paths = jh.viterbi(model, y), jh.sample_states(KEY, model, y)
        return jh.log_likelihood(model, y), jh.filtered(model, y)[-1], jh.smoothed(model, y), *paths

    ys = np.array([[0, 1], [0, 3], [99, 0], [-1, 0], [0.5, 0], [np.nan, 0], [0, 0], [0, 2]])
    transitions = np.full((8, 2, 2), 0.5)
    transitions[6] = np.eye(2)
    total, last, smoothed, *paths = run(transitions, ys)
    assert np.isfinite(total[0]) and np.isnan(total[1:7]).all() and total[7] == -np.inf
    assert np.isnan(last[1:]).all() and np.isnan(smoothed[1:]).all()
    assert all((path[0] >= 0).all() and (path[1:] == -1).all() for path in paths)


@pytest.mark.parametrize("parameter", range(3))
@pytest.mark.parametrize(
    "family", [jh.Poisson([0.1, 5]), jh.Categorical([[0.9, 0.05, 0.05], [0.01, 0.09, 0.9]])]
)
def test_a_nan_or_negative_parameter_under_a_trace_gives_no_path(family, parameter):
    model = jh.HMM([[0.9, 0.1], [0.2, 0.8]], family, [0.5, 0.5])

    @jax.jit
    def decode(factor):
        leaves, structure = jax.tree.flatten(model)
        spoilt = jnp.ravel(leaves[parameter]).at[0].multiply(factor)
        leaves[parameter] = spoilt.reshape(leaves[parameter].shape)
        return jh.viterbi(jax.tree.unflatten(structure, leaves), np.array([0, 0, 2, 2]))

    assert decode(1.0).tolist() == [0, 0, 1, 1]
    assert decode(np.nan).tolist() == decode(-1.0).tolist() == [-1] * 4


@pytest.mark.parametrize("strategy", [Strategy(1), Strategy(1, 4), Strategy(1, 4, 8)])
@pytest.mark.parametrize("states", [2, 6])
def test_one_nan_in_the_evidence_gives_no_path_wherever_it_is(strategy, states):
    chain = np.full(states, 1 / states, "f"), np.full((states, states), 1 / states, "f")
    decode = jax.jit(lambda x: tuned.viterbi(Trellis(*chain, x), strategy))
    for step, state in [(0, 0), (31, 1), (32, 0), (70, 0), (99, 0), (99, 1)]:
        evidence = np.zeros((100, states), "f")
        assert (decode(evidence) >= 0).all()
        evidence[step, state] = np.nan
        assert (decode(evidence) == -1).all()


def test_gradients_at_exact_zeros():
    slope = jax.grad(jh.log_likelihood)
    first = slope(categorical([0.5, 0.5], np.full((2, 2), 0.5), [[1, 0], [0.5, 0.5]]), [1])
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(first))
    np.testing.assert_allclose(first.emission.probs, [[0, 2], [0, 2]], rtol=1e-6)
    second = slope(categorical([1, 0], [[1, 0], [0.5, 0.5]], [[0.9, 0.1], [0.2, 0.8]]), [0, 1])
    assert second.transition[0, 1] == pytest.approx(8, rel=1e-5)


@pytest.mark.parametrize("rare", [1e-9, 1e-20, 1e-36])
def test_a_forced_rare_transition(rare):
    model = categorical([1, 0], [[1 - rare, rare], [0, 1]], np.eye(2))
    assert jh.log_likelihood(model, [0, 1]) == pytest.approx(np.log(rare), rel=1e-6)
    np.testing.assert_allclose(jh.smoothed(model, [0, 1]), np.eye(2), atol=1e-5)


@pytest.mark.parametrize("scale", [1, 10])  # the longer one is cut into chunks
def test_a_state_that_underflows_comes_back(scale):
    model = categorical([0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.1, 0.9]])
    y = np.repeat([0, 1], [200 * scale, 400 * scale])
    exact = np.log(0.5) + scale * (200 * np.log(0.1) + 400 * np.log(0.9))
    assert scale > 1 or round(exact, 2) == -503.35
    total, slope = jax.value_and_grad(jh.log_likelihood)(model, y)
    assert total == pytest.approx(exact, rel=1e-5)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(slope))
    assert slope.transition[1, 1] == pytest.approx(len(y) - 1, rel=1e-3)
    assert (jh.viterbi(model, y) == 1).all() and (jh.sample_states(KEY, model, y) == 1).all()
    np.testing.assert_allclose(jh.smoothed(model, y)[:, 1], 1, atol=1e-3)


def test_a_far_observation_in_a_state_that_is_forced():
    model = jh.HMM([[0.7, 0.3], [0.4, 0.6]], jh.Gaussian([0, 15], [1, 1]), [1, 0])
    assert jh.log_likelihood(model, [15.0]) == pytest.approx(-113.42, abs=0.005)
    known = jh.Sequences([[15.0]], states=[[0]])
    even = model.replace(initial=[0.5, 0.5])
    assert jh.log_likelihood(even, known) == pytest.approx(-113.42 + np.log(0.5), abs=0.005)


def test_a_cycle_keeps_its_exact_zeros():
    model = categorical([1, 0, 0], np.roll(np.eye(3), 1, 1), [[0.6, 0.4], [0.5, 0.5], [0.1, 0.9]])
    smoothed = np.asarray(jh.smoothed(model, np.arange(50) % 2))
    assert ((smoothed > 0) == np.eye(3)[np.arange(50) % 3]).all()
    np.testing.assert_allclose(smoothed.sum(1), 1, rtol=1e-5)


def test_a_symbol_that_a_fit_never_saw_stays_possible():
    model = categorical([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]], [[0.7, 0.2, 0.1], [0.1, 0.8, 0.1]])
    fit = jh.em(KEY, model, np.repeat([0, 1, 0, 1], 5), starts=1)
    assert fit.model.emission.probs[:, 2].max() < 1e-20
    assert -100 < jh.log_likelihood(fit.model, [0, 2]) < -60


def test_an_unvisited_state_and_a_single_step():
    model = categorical([1, 0], [[1, 0], [0.3, 0.7]], [[0.5, 0.5], [0.2, 0.8]])
    with pytest.warns(jh.FitWarning) as said:
        fit = jh.em(KEY, model, [1], starts=1)
    assert "hold no moves" in str(said[0].message)
    assert "States [1] are never visited" in str(said[1].message)
    np.testing.assert_allclose(fit.model.transition, model.transition, rtol=1e-6)
    np.testing.assert_allclose(fit.model.emission.probs, [[0, 1], [0.2, 0.8]], atol=1e-6)


def test_a_constant_stretch_and_a_tiny_starting_variance():
    y = np.append(np.full(40, 3.0), np.random.default_rng(0).normal(size=60))
    model = jh.HMM([[0.9, 0.1], [0.1, 0.9]], jh.Gaussian([3, 0], [1e-30, 1e-30]), [0.5, 0.5])
    with pytest.warns(jh.FitWarning, match=r"States \[0\] have collapsed"):
        fit = jh.em(KEY, model, y, starts=1)
    np.testing.assert_allclose(fit.model.emission.sd, [1e-6 * y.std(), y[40:].std()], rtol=1e-3)
    for data, prior in ((y, None), (np.full(100, 3.0), jh.NormalInverseGamma(3, 1, 1, 1))):
        draws = jh.gibbs(KEY, model, data, draws=200, warmup=0, prior=jh.Prior(1, prior)).draws
        assert all(np.isfinite(x).all() for x in jax.tree.leaves(draws))
        assert draws.emission.sd.min() > 0


def test_a_missing_outcome_is_marginalised_alone_and_has_a_finite_gradient():
    model = jh.HMM([[1]], jh.Independent([jh.Gaussian([1], [2]), jh.Poisson([3])]))
    y = jh.Sequences([[[np.nan, 2], [0.5, np.nan], [np.nan, np.nan]]])
    total, slope = jax.value_and_grad(jh.log_likelihood)(model, y)
    assert total == pytest.approx(
        stats.poisson.logpmf(2, 3) + stats.norm.logpdf(0.5, 1, 2), rel=1e-6
    )
    np.testing.assert_allclose(
        jnp.hstack(jax.tree.leaves(slope.emission)), [-1 / 8, -15 / 32, -1 / 3], rtol=1e-5
    )


def test_matrix_products_ask_for_full_precision():
    """On an NVIDIA GPU, the default would keep about three digits."""
    model, y = thesis_model(), jh.Sequences([[0, 1]] * 5, states=[[0, -1]] * 5)

    def everything(key):
        return jh.gibbs(key, model, y), jh.em(key, model, y), jh.forecast(model, y, 2).observations

    text = jax.jit(everything).lower(keys(1)[0]).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
