"""The array functions in continuous time."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import expm, expm_frechet

import jaxhmm as jh
from jaxhmm.model.continuous import ContinuousHMM
from jaxhmm.model.transforms.intensity import with_diagonal
from jaxhmm.model.transitions.exponential import transitions_over
from tests.support import command, enumerate_paths, keys, marginals

Q = with_diagonal(np.array([[0, 0.5, 0], [0.3, 0, 0.2], [0.1, 0.6, 0]]))
EFFECTS = np.random.default_rng(0).normal(0, 0.5, (3, 3, 1))
INITIAL = np.array([0.5, 0.2, 0.3])
MEANS = np.array([-1.0, 0.5, 2])

Y = [[0.2, 1.5, -1, 0.1], [2, np.nan, 0.7]]
X = [[0, 1, 0, -1], [1, 1, 0]]
TIMES = [1.7e9 + np.array([0, 0.4, 7, 7.01]), [3, 4, 6]]
DATA = jh.Sequences(Y, covariates=X, times=TIMES)


def a_model(intensity=Q, effects=EFFECTS, initial=INITIAL):
    return ContinuousHMM(intensity, jh.Gaussian(MEANS, [1, 1, 1]), initial, effects)


def over(interval, x, intensity=Q):
    return expm(with_diagonal(intensity * np.exp(EFFECTS[..., 0] * x)) * interval)


def enumerated(intensity=Q):
    likelihoods = np.nan_to_num(stats.norm.pdf(DATA.values[:, None], MEANS), nan=1)
    paths, joint = enumerate_paths(np.ones(3), np.ones((3, 3)), likelihoods)
    intervals = np.concatenate([np.diff(x, prepend=np.nan) for x in TIMES])
    for t, (interval, x) in enumerate(zip(intervals, np.concatenate(X), strict=True)):
        if np.isnan(interval):
            joint *= INITIAL[paths[:, t]]
        else:
            joint *= over(interval, x, intensity)[paths[:, t - 1], paths[:, t]]
    return paths, joint


def test_the_recursions_agree_with_enumeration_in_float32_at_times_far_from_zero():
    model = a_model()
    paths, joint = enumerated()
    assert jh.log_likelihood(model, DATA) == pytest.approx(np.log(joint.sum()), abs=1e-5)
    np.testing.assert_allclose(jh.smoothed(model, DATA), marginals(paths, joint, 3), atol=1e-5)
    best = paths[joint.argmax()]
    np.testing.assert_array_equal(jh.viterbi(model, DATA), best)
    assert jh.path_log_probability(model, DATA, best) == pytest.approx(np.log(joint.max()), 1e-5)

    ahead = jh.forecast(model, DATA, covariates=[[1], [0]], times=[0.5, 3])
    last = marginals(paths, joint, 3)[[3, 6]]
    wanted = np.stack([last @ over(0.5, 1), last @ over(0.5, 1) @ over(2.5, 0)], 1)
    np.testing.assert_allclose(ahead.states, wanted, atol=1e-5)
    np.testing.assert_allclose(ahead.observations, wanted @ MEANS, atol=1e-5)


@pytest.mark.slow
def test_pairs_and_drawn_paths_agree_with_enumeration():
    paths, joint = enumerated()
    pairs = np.zeros((3, 3))
    np.add.at(pairs, (paths[:, 4], paths[:, 5]), joint / joint.sum())
    np.testing.assert_allclose(jh.smoothed_pairs(a_model(), DATA)[3], pairs, atol=1e-5)
    drawn = jax.vmap(lambda key: jh.sample_states(key, a_model(), DATA))(keys(4000))
    np.testing.assert_allclose(np.eye(3)[drawn].mean(0), marginals(paths, joint, 3), atol=0.03)


def test_the_gradient_holds_under_jit_and_vmap_and_times_that_go_back_give_nan():
    def total(log_rate, last_time):
        model = a_model(with_diagonal(jnp.asarray(Q).at[0, 1].set(jnp.exp(log_rate))))
        times = [TIMES[0], jnp.array([3, 4, last_time])]
        return jh.log_likelihood(model, jh.Sequences(Y, covariates=X, times=times))

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(total)))(jnp.zeros(2), jnp.array([6, 4.0]))
    is_changed = np.arange(9).reshape(3, 3) == 1
    low, high = (np.log(enumerated(np.where(is_changed, x, Q))[1].sum()) for x in (0.999, 1.001))
    assert slopes[0] == pytest.approx((high - low) / 0.002, abs=1e-4)
    assert np.isnan(values[1])


def test_a_simulation_takes_times():
    model = a_model(effects=None, initial=None)
    np.testing.assert_allclose(model.transition_over([0, 2]), [np.eye(3), expm(2 * Q)], atol=1e-6)
    np.testing.assert_allclose(model.chain.mean_stay(), -1 / np.diagonal(Q), rtol=1e-6)
    states, y = jh.simulate(jax.random.key(0), model, times=[[5, 5.1, 7]] * 3000)
    np.testing.assert_allclose(y.intervals[:4], [0, 0.1, 1.9, 0])
    first, second, third = np.reshape(states, (-1, 3)).T
    np.testing.assert_allclose(np.bincount(first) / 3000, expm(100 * Q)[0], atol=0.03)
    assert (first != second).mean() < 0.07
    found = np.bincount(third[second == 1]) / (second == 1).sum()
    np.testing.assert_allclose(found, expm(1.9 * Q)[1], atol=0.04)


@pytest.mark.slow
def test_optimise_recovers_the_rates_within_their_standard_errors():
    truth = ContinuousHMM(Q, jh.Gaussian(MEANS, [0.4, 0.4, 0.4]), INITIAL)
    times = np.random.default_rng(0).exponential(0.7, 500).cumsum()
    _, y = jh.simulate(jax.random.key(1), truth, times=times)
    fit = jh.optimise(truth.replace(intensity=2 * Q), y, fixed="initial")
    errors = jh.standard_errors(fit.model, y, fixed="initial").standard_error
    assert fit.converged
    assert fit.model.intensity[0, 2] == 0
    assert (np.abs(fit.model.intensity - Q) <= 3 * errors.intensity).all()


KEY = jax.random.key(0)
PLAIN = a_model(effects=None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: a_model(np.abs(Q)), r"intensity\[0, 0\] is 0.5"),
        (lambda: jh.Sequences(Y, times=[[0, 1, 1, 2], [0, 1, 2]]), "sequence 0 is 1 at step 2"),
        (lambda: jh.Sequences(Y, times=[[0, 1, 2, 3], [0, 1]]), "each of its 3 steps"),
        (lambda: jh.Sequences([[1]], times=[np.array([0], "M8[D]")]), "Give dates as"),
        (lambda: jh.log_likelihood(PLAIN, Y[0]), "needs the times"),
        (lambda: jh.log_likelihood(PLAIN, jh.Sequences(Y, covariates=X)), "needs the times"),
        (lambda: jh.log_likelihood(a_model(), jh.Sequences(Y, times=TIMES)), "1 covariates"),
        (lambda: jh.simulate(KEY, PLAIN, 5), "takes times= in place of length"),
        (lambda: jh.forecast(PLAIN, DATA, 5), "takes times= in place of steps"),
        (lambda: jh.forecast(PLAIN, DATA, times=[0, 1]), "must be above 0"),
        (lambda: jh.simulate(KEY, jh.HMM([[1]], jh.Poisson([1])), times=[1]), "counts steps"),
        (lambda: PLAIN.transition_over(-1), "interval is -1"),
        (lambda: PLAIN.chain.log_probability([0, 1]), "needs times"),
        (lambda: jh.gibbs(KEY, PLAIN, DATA), "jaxhmm.fit"),
        (lambda: jh.em(KEY, PLAIN, DATA), "ContinuousHMM.*jaxhmm.fit"),
        (lambda: jh.log_posterior(PLAIN, DATA), "no Dirichlet prior"),
        (lambda: jh.optimise(PLAIN, DATA, prior=jh.Prior()), "no Dirichlet prior"),
        (lambda: jh.multilevel_gibbs(KEY, PLAIN, DATA), "jaxhmm.fit"),
    ],
)
def test_what_has_no_meaning_is_refused(call, message):
    with pytest.raises(jh.InputError, match=message):
        call()


def test_its_chain_takes_supplied_log_likelihoods_at_their_times():
    logs = [np.nan_to_num(stats.norm.logpdf(np.array(y)[:, None], MEANS)) for y in Y]
    model = a_model(effects=None)
    found = jh.log_likelihood(model.chain, jh.Sequences(logs, times=TIMES))
    assert found == pytest.approx(
        float(jh.log_likelihood(model, jh.Sequences(Y, times=TIMES))), abs=1e-5
    )


@pytest.mark.parametrize("rate", [0.2, 0])
def test_two_states_have_the_one_sided_derivative_at_a_rate_of_zero(rate):
    rates = with_diagonal(np.array([[0, rate], [0, 0]], float))
    change = np.array([[0, 0], [1.0, -1]])
    _, found = jax.jvp(lambda x: transitions_over(x, jnp.full(1, 3.0))[0], (rates,), (change,))
    np.testing.assert_allclose(found, expm_frechet(3 * rates, 3 * change)[1], atol=1e-5)


def test_a_model_file_is_simulated_at_times_and_the_planner_refuses_it(tmp_path, monkeypatch):
    file, out = tmp_path / "model.toml", tmp_path / "out.csv"
    file.write_text("intensity = [[0, 0.5], [0, 0]]\ninitial = [1, 0]\nemission = [[1, 0], [0, 1]]")
    options = ["--times", "1,2,4.5", "--sequences", 4000, "--out", out]
    assert command(monkeypatch, "simulate", file, *options) == 0
    stayed = pd.read_csv(out).groupby("time")["y"].apply(lambda y: (y == 1).mean())
    np.testing.assert_allclose(stayed, np.exp(-0.5 * (np.array([1, 2, 4.5]) - 1)), atol=0.03)
    assert command(monkeypatch, "plan", file, "--width", 0.1) == 2
