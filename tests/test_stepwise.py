"""Densities and statistics inside the kernels' loops, against the families' own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxhmm as jh
from jaxhmm._jax.numerics import weighted_log
from jaxhmm.model.observations import Observations, observe, trellis_of, tuned_trellis_of
from jaxhmm.model.precision import precisely
from jaxhmm.recursions import reference, tuned
from jaxhmm.recursions.strategy import Strategy
from jaxhmm.recursions.weighted_sums import weighted_total
from tests.families import CASES, GENERAL
from tests.support import assert_trees_close, keys

FAMILIES = {name: x.family for name, x in CASES.items()} | {n: x for n, (x, _) in GENERAL.items()}
SEVERAL = jh.Independent([FAMILIES["gaussian"], FAMILIES["poisson"]])
MOVES = [[0.9, 0.1], [0.2, 0.8]]
STEPWISE = {"gaussian", "poisson", "gamma", "weibull", "lognormal", "student_t", "von_mises"}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_that_can_be_split_keeps_its_densities(name):
    family = FAMILIES[name]
    y = np.resize(np.float32([1, 0, 1, 1, 0]), (5, *family.event_shape))
    y = np.where(family.supports(y), y, np.float32(0.5))
    data = Observations(y, None, np.int32([-1, 0, 1, -1, -1]), None)

    @jax.jit
    def both(family):
        split = data.stepwise_densities(family)
        return split and (split.by_step(), data.log_evidence(family))

    found = both(family)
    assert found or name not in STEPWISE
    if found:
        np.testing.assert_allclose(*found, rtol=1e-5)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_jitted_function_may_hold_a_concrete_model(name):
    model = jh.HMM(np.full((FAMILIES[name].states,) * 2, 1 / FAMILIES[name].states), FAMILIES[name])
    y = np.ones((5, *model.emission.event_shape), np.float32)
    assert jax.eval_shape(lambda y: precisely(lambda *x: x[1], model, y), y).shape == y.shape


@pytest.mark.parametrize(
    "of_the_data",
    [
        lambda y: y - jnp.roll(y, 1),
        lambda y: y - y.mean(),
        lambda y: y - jnp.arange(len(y)),
        lambda y: y - np.arange(5),
        lambda y: y[::-1],
        lambda y: jax.nn.softplus(y),  # it has a derivative of its own
    ],
)
def test_a_family_that_reads_other_steps_is_left_whole(of_the_data):
    class Odd(jh.Gaussian):
        def log_density(self, y):
            return super().log_density(of_the_data(y))

    data = Observations(jnp.ones(5), None, None, None)
    assert data.stepwise_densities(Odd([0, 1], [1, 1])) is None


def with_gaps_and_known_states(model):
    states, y = jax.device_get(jh.simulate(keys(1)[0], model, 150))
    y = y.astype(np.float32)
    y[::7, 0] = y[::5, 1] = np.nan
    known = np.where(np.arange(150) % 11, -1, states)
    return jh.Sequences(np.split(y, [60]), states=np.split(known, [60]))


@pytest.mark.parametrize(
    "strategy", [Strategy(2, 2), pytest.param(Strategy(2, 2, 4), marks=pytest.mark.slow)]
)
def test_the_kernels_give_what_the_reference_gives_for_the_whole_array(strategy):
    model = jh.HMM(MOVES, SEVERAL, [0.5, 0.5])
    data, _ = observe(model, with_gaps_and_known_states(model))
    assert tuned_trellis_of(model, data).densities is not None

    def likelihood(model):
        return tuned.log_likelihood(tuned_trellis_of(model, data), strategy)

    @jax.jit
    def found(model):
        trellis = tuned_trellis_of(model, data)
        summed = data.stepwise_statistics(model.emission)
        statistics = tuned.gradient(trellis, strategy, summed).evidence
        return jax.value_and_grad(likelihood)(model), statistics, tuned.viterbi(trellis, strategy)

    @jax.jit
    def wanted(model):
        trellis = trellis_of(model, data)
        slope = jax.value_and_grad(lambda x: reference.log_likelihood(trellis_of(x, data)))(model)
        statistics = data.statistics(model.emission, reference.smoothed(trellis))
        return slope, statistics, reference.viterbi(trellis)

    assert_trees_close(found(model), wanted(model), rtol=1e-3, atol=1e-3)


def test_the_derivative_with_respect_to_the_data():
    model = jh.HMM(MOVES, jh.Gaussian([0, 2], [1, 0.5]))
    y = jnp.array([0.3, 1.2, 2.5, -0.4])
    slopes = jax.jit(jax.grad(jh.log_likelihood, (0, 1)))(model, y)
    pulls = jh.smoothed(model, y) * (y[:, None] - model.emission.mean) / model.emission.sd**2
    assert_trees_close(
        (slopes[0].emission.mean, slopes[1]), (pulls.sum(0), -pulls.sum(1)), rtol=1e-4
    )


@pytest.mark.parametrize(
    ("states", "strategy"),
    [
        (3, Strategy(2, 2)),
        pytest.param(4, Strategy(64), marks=pytest.mark.slow),  # XLA treats large sums otherwise
        pytest.param(2, Strategy(64), marks=pytest.mark.slow),
        (5, Strategy(1)),
        pytest.param(3, Strategy(2, 2, 4), marks=pytest.mark.slow),
    ],
)
def test_moves_with_covariates_in_the_kernels(states, strategy):
    rng = np.random.default_rng(0)
    transition = rng.dirichlet(np.ones(states), states)
    transition[0] = np.append(rng.dirichlet(np.ones(states - 1)), 0)
    effects = rng.normal(size=(states, states, 2))
    model = jh.HMM(transition, jh.Poisson(1 + np.arange(states)), effects=effects)
    model = model.replace(initial=np.ones(states) / states)
    y = np.split(rng.poisson(2, 90), [50])
    data, _ = observe(model, jh.Sequences(y, covariates=np.split(rng.normal(size=(90, 2)), [50])))
    weights = rng.random((90, states**2), np.float32) * (transition > 0).ravel()

    def found(model):
        trellis = tuned_trellis_of(model, data)
        moves = weighted_total(trellis.stepwise_moves.log_probabilities(), weights)
        return tuned.log_likelihood(trellis, strategy) + moves

    def wanted(model):
        trellis = trellis_of(model, data)
        return (
            reference.log_likelihood(trellis)
            + weighted_log(weights.ravel(), trellis.transition.ravel()).sum()
        )

    both = (jax.jit(jax.value_and_grad(x))(model) for x in (found, wanted))
    assert_trees_close(*both, rtol=1e-3, atol=1e-3)


def test_the_derivatives_of_a_poisson_density_to_the_third_order():
    def density(rate):
        return jh.Poisson(rate[None]).log_density(jnp.array([5]))[0, 0]

    first = jax.grad(density)
    found = jax.jit(lambda x: [first(x), jax.grad(first)(x), jax.grad(jax.grad(first))(x)])(2.0)
    np.testing.assert_allclose(found, [5 / 2 - 1, -5 / 4, 10 / 8], rtol=1e-6)
