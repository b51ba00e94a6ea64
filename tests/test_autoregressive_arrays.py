"""The array functions with Hamilton's autoregression."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxhmm as jh
from jaxhmm.model.autoregressive import AutoregressiveHMM
from tests.support import OUTSIDE_DATA, enumerate_paths, marginals, needs_outside_data

KEY = jax.random.key(0)
TRANSITION = np.array([[0.8, 0.2], [0.3, 0.7]])
INITIAL = np.array([0.4, 0.6])
MEANS = np.array([-1.0, 2])
SDS = np.array([1.0, 1.5])
SLOPES = np.array([[0.6, -0.3], [0.1, 0.5]])
MODEL = AutoregressiveHMM(TRANSITION, jh.Gaussian(MEANS, SDS), SLOPES, initial=INITIAL)


def enumerated(y, modelled, begins=None, slopes=SLOPES):
    paths, joint = enumerate_paths(INITIAL, TRANSITION, np.ones((len(y), 2)), begins)
    deviations = y - MEANS[paths]
    for t in modelled:
        expected = sum(slopes[paths[:, t], k - 1] * deviations[:, t - k] for k in (1, 2))
        joint *= stats.norm.pdf(deviations[:, t], expected, SDS[paths[:, t]])
    return paths, joint


def test_the_recursions_agree_with_enumeration_with_a_gap_and_two_sequences():
    values = np.random.default_rng(0).normal(0, 2, 13)
    values[4] = np.nan
    y = jh.Sequences([values[:9], values[9:]])
    layout = ((2, 3, 7, 8, 11, 12), np.isin(np.arange(13), [0, 9]))
    paths, joint = enumerated(values, *layout)
    value, slope = jax.jit(jax.value_and_grad(jh.log_likelihood))(MODEL, y)
    assert value == pytest.approx(np.log(joint.sum()), abs=1e-4)
    higher = enumerated(values, *layout, SLOPES + 1e-6 * np.eye(2, k=-1))[1]
    assert slope.coefficients[1, 0] == pytest.approx(np.log(higher.sum() / joint.sum()) * 1e6, 1e-3)
    np.testing.assert_allclose(jh.smoothed(MODEL, y), marginals(paths, joint, 2), atol=1e-5)
    best = paths[joint.argmax()]
    np.testing.assert_array_equal(jh.viterbi(MODEL, y), best)
    assert jh.path_log_probability(MODEL, y, best) == pytest.approx(np.log(joint.max()), 1e-5)


def test_a_forecast_agrees_with_enumeration():
    y = np.array([0.3, -2, 4, 1.5, 3.5])
    paths, joint = enumerated(np.append(y, [np.nan] * 3), (2, 3, 4))
    joint /= joint.sum()
    deviations = list((y - MEANS[paths[:, :5]]).T)
    for t in (5, 6, 7):
        deviations.append(sum(SLOPES[paths[:, t], k - 1] * deviations[t - k] for k in (1, 2)))
    means = MEANS[paths[:, 5:]] + np.stack(deviations[5:], 1)
    ahead = jh.forecast(MODEL, y, 3)
    np.testing.assert_allclose(ahead.states, marginals(paths, joint, 2)[5:], atol=1e-5)
    np.testing.assert_allclose(ahead.observations, joint @ means, atol=1e-5)

    first = SDS[paths[:, 5]]
    second = np.hypot(SDS[paths[:, 6]], SLOPES[paths[:, 6], 0] * first)
    values = np.array([-1.0, 1, 4])
    wanted = [
        stats.norm.pdf(values[:, None], means[:, i], x) @ joint
        for i, x in enumerate((first, second))
    ]
    found = np.exp(ahead.log_density(values))
    np.testing.assert_allclose(found[0], wanted[0], rtol=0.003)
    np.testing.assert_allclose(found[1], wanted[1], rtol=0.06)


def test_a_simulation_feeds_on_its_own_deviations_within_each_sequence():
    emission = jh.Independent([jh.Poisson([1, 5]), jh.Gaussian(MEANS, SDS)])
    model = AutoregressiveHMM(TRANSITION, emission, SLOPES, outcome=1)
    states, y = jh.simulate(KEY, model, [4] * 2000)
    states = np.reshape(states, (-1, 4))
    deviations = np.pad(np.reshape(y.values[:, 1], (-1, 4)) - MEANS[states], [(0, 0), (2, 0)])
    expected = SLOPES[states, 0] * deviations[:, 1:-1] + SLOPES[states, 1] * deviations[:, :-2]
    for noise in ((deviations[:, 2:] - expected) / SDS[states]).T:
        assert stats.kstest(noise, "norm").pvalue > 0.001


@pytest.mark.slow
def test_other_outcomes_effects_and_copies_are_those_of_a_plain_model_at_coefficients_of_0():
    emission = jh.Independent([jh.Poisson([1, 5]), jh.StudentT(MEANS, SDS, [4, 9])])
    options = {"copies": (2, 1), "effects": [[[0], [0.7]], [[-1], [0]]]}
    model = AutoregressiveHMM(TRANSITION, emission, [0.0], outcome=1, **options)
    plain = jh.HMM(TRANSITION, emission, **options)
    x = np.random.default_rng(0).normal(size=(20, 1))
    _, y = jh.simulate(KEY, model, [12, 8], x)
    values = np.array(y.values)
    values[[0, 12], 1] = np.nan
    same = jh.Sequences(y.split(values), covariates=y.split(x))
    np.testing.assert_allclose(
        jh.smoothed_pairs(model, y), jh.smoothed_pairs(plain, same), atol=1e-5
    )
    found, wanted = jh.forecast(model, y, 2, x[:2]), jh.forecast(plain, same, 2, x[:2])
    np.testing.assert_allclose(found.observations, wanted.observations, atol=1e-4)


@pytest.mark.slow
@needs_outside_data
def test_optimise_agrees_with_fit_on_hamiltons_data():
    path = OUTSIDE_DATA / "data" / "gnp.csv"
    y = pd.read_csv(path)["growth"].to_numpy()
    start = AutoregressiveHMM(TRANSITION, jh.Gaussian([-0.3, 1.2], [0.769005] * 2), np.zeros(4))
    fit = jh.optimise(start, y, fixed="emission.sd")
    assert fit.log_likelihood == pytest.approx(-181.2634, abs=0.001)
    np.testing.assert_allclose(fit.model.coefficients, [0.013, -0.058, -0.247, -0.213], atol=0.002)
    errors = jh.standard_errors(fit.model, y, fixed="emission.sd").standard_error
    np.testing.assert_allclose(errors.coefficients, [0.120, 0.138, 0.107, 0.111], rtol=0.2)


def with_family(family, coefficients=(0.5,)):
    return AutoregressiveHMM(TRANSITION, family, coefficients)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: with_family(jh.Poisson([1, 2])), "not for Poisson"),
        (lambda: with_family(jh.NegativeBinomial([1, 2], [1, 1])), "not for NegativeBinomial"),
        (lambda: with_family(jh.Categorical(TRANSITION)), "not for Categorical"),
        (lambda: with_family(jh.Lognormal([1, 2], [1, 1])), "not for Lognormal"),
        (lambda: with_family(jh.VonMises([1, 2], [1, 1])), "not for VonMises"),
        (lambda: with_family(MODEL.emission, np.zeros(80)), "joint states.*limit is 256"),
        (lambda: with_family(MODEL.emission, np.zeros((3, 1))), r"must be \[lag\]"),
        (lambda: MODEL.replace(outcome=1), "outcome is 1"),
        (lambda: jh.forecast(MODEL, jh.Sequences([[1, 2], [1]]), 1), "sequence 1 lacks"),
        (lambda: jh.gibbs(KEY, MODEL, np.arange(9.0)), "AutoregressiveHMM.*jaxhmm.fit"),
        (lambda: jh.em(KEY, MODEL, np.arange(9.0)), "AutoregressiveHMM.*jaxhmm.fit"),
    ],
)
def test_what_has_no_meaning_is_refused(call, message):
    with pytest.raises(jh.InputError, match=message):
        call()
