import blackjax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import jaxhmm as jh
from tests.support import assert_trees_close, keys, random_rows, thesis_model

KEY = keys(1)[0]


def differences(function, x, step=1e-5):
    return np.stack(
        [(function(x + h) - function(x - h)) / (2 * step) for h in step * np.eye(len(x))], -1
    )


@pytest.mark.parametrize("kind", ["coded and stationary", "dense and ragged"])
def test_gradients_and_hessians_match_finite_differences(kind):
    rng = np.random.default_rng(0)
    with jax.enable_x64(True):
        model = jh.HMM(random_rows(rng, 3, 3), jh.Categorical(random_rows(rng, 3, 2)))
        y = rng.integers(2, size=40)
        if kind == "dense and ragged":
            model = jh.HMM(random_rows(rng, 2, 2), jh.Gaussian([0, 1], [1, 2]), [0.3, 0.7], (2, 1))
            y = jh.Sequences([rng.normal(size=30), [0.5, None, 2]])
        x, rebuild = ravel_pytree(model)
        total = jax.jit(lambda x: jh.log_likelihood(rebuild(x), y))
        slope = jax.jit(jax.grad(total))
        np.testing.assert_allclose(slope(x), differences(total, x), rtol=1e-6, atol=1e-7)
        np.testing.assert_allclose(
            jax.jit(jax.hessian(total))(x), differences(slope, x), rtol=1e-5, atol=1e-5
        )


@pytest.mark.slow
def test_the_smoother_has_a_gradient_and_vmap_commutes_with_grad():
    with jax.enable_x64(True):
        x, rebuild = ravel_pytree(thesis_model([0.4, 0.3, 0.3]))
        ys = np.random.default_rng(0).integers(4, size=(3, 12))

        def total(x, y):
            return jh.smoothed(rebuild(x), y)[4, 0] + jh.log_likelihood(rebuild(x), y)

        summed = jax.jit(lambda x: jax.vmap(total, (None, 0))(x, ys).sum())
        wanted = differences(summed, x, 1e-7)
        np.testing.assert_allclose(jax.grad(summed)(x), wanted, rtol=1e-5, atol=1e-6)
        apart = jax.jit(jax.vmap(jax.grad(total), (None, 0)))(x, ys)
        np.testing.assert_allclose(apart.sum(0), wanted, rtol=1e-5, atol=1e-6)


def test_a_network_can_supply_the_log_likelihoods():
    chain, inputs = thesis_model().chain, jax.random.normal(KEY, (20, 2))
    network = eqx.nn.Linear(2, 3, key=KEY)
    slope = eqx.filter_grad(lambda net: jh.log_likelihood(chain, jax.vmap(net)(inputs)))(network)
    smoothed = jh.smoothed(chain, jax.vmap(network)(inputs))
    np.testing.assert_allclose(slope.weight, smoothed.T @ inputs, atol=1e-5)
    forced = np.where(np.eye(3)[np.arange(20) % 3] == 1, 0, -np.inf)
    assert jh.log_likelihood(chain, forced) == pytest.approx(
        float(chain.log_probability(np.arange(20) % 3))
    )


def test_coordinates_round_trip_and_have_the_right_jacobian():

    with jax.enable_x64(True):
        family = jh.Independent([jh.Gaussian([0, 5], [1, 3]), jh.Poisson([0, 2])])
        probs = jh.Categorical([[0.2, 0, 0.5, 0.3], [0, 1, 0, 0]])
        model = jh.HMM([[0.6, 0.4], [1, 0]], jh.Independent([family, probs]), [0.3, 0.7])
        held = {"initial": True, "emission.outcomes[1]": np.eye(2, 4, dtype=bool)}
        coordinates = jh.Coordinates(model, held)
        assert coordinates.size == 7
        assert coordinates.names[0] == "transition[0, 1]"
        assert_trees_close(coordinates.to_model(coordinates.to_vector(model)), model, rtol=1e-12)

        vector = np.random.default_rng(0).normal(size=7)
        np.testing.assert_allclose(coordinates.to_vector(coordinates.to_model(vector)), vector)
        entries = jax.jit(lambda x: ravel_pytree(coordinates.to_model(x))[0][coordinates.places])
        volume = np.linalg.slogdet(differences(entries, vector))[1]
        assert float(coordinates.log_jacobian(vector)) == pytest.approx(volume, abs=1e-6)


def test_adam_under_vmap_gets_close_to_the_maximum():
    truth = jh.HMM([[0.9, 0.1], [0.2, 0.8]], jh.Categorical(np.eye(2)), [0.5, 0.5])
    ys = np.asarray(jax.vmap(lambda key: jh.simulate(key, truth, 200)[1])(keys(3)))
    adam = optax.adam(0.05)
    fits = jax.jit(jax.vmap(lambda y: jh.optimise(truth, y, adam, fixed="initial")))(ys)
    assert fits.converged.all()
    for y, found in zip(ys, fits.model.transition, strict=True):
        counts = np.bincount(2 * y[:-1] + y[1:]).reshape(2, 2)
        np.testing.assert_allclose(found, counts / counts.sum(1, keepdims=True), atol=5e-3)


@pytest.mark.slow
def test_standard_errors_match_the_textbook_when_the_states_are_known():
    truth = jh.HMM([[0.9, 0.1], [0.2, 0.8]], jh.Gaussian([0, 1], [1, 2]), [0.5, 0.5])
    states, values = jax.device_get(jh.simulate(KEY, truth, 500))
    y = jh.Sequences([values], [states])
    fitted = jh.em(KEY, truth, y, starts=1).model
    errors = jh.standard_errors(fitted, y)
    steps, departures, sd = (
        np.bincount(states),
        np.bincount(states[:-1])[:, None],
        fitted.emission.sd,
    )
    binomial = np.sqrt(fitted.transition * (1 - fitted.transition) / departures)
    wanted = [binomial, sd / np.sqrt(steps), sd / np.sqrt(2 * steps), [np.nan] * 2]
    for found, value in zip(jax.tree.leaves(errors.standard_error), wanted, strict=True):
        np.testing.assert_allclose(found, value, rtol=1e-5)
    np.testing.assert_allclose(errors.upper.emission.sd, sd * np.exp(1.959964 / np.sqrt(2 * steps)))
    np.testing.assert_allclose(errors.covariance[0, 1], -(binomial[0, 0] ** 2), rtol=1e-5)

    with pytest.warns(jh.FitWarning, match="not at a strict maximum"):
        assert np.isnan(jh.standard_errors(truth, y).standard_error.transition).all()


@pytest.mark.slow
def test_wald_intervals_cover_hidden_parameters():
    truth = jh.HMM([[0.9, 0.1], [0.2, 0.8]], jh.Poisson([2, 7]), [0.5, 0.5])

    def intervals(key):
        _, y = jh.simulate(key, truth, 500)
        fit = jh.em(key, truth, y, starts=1, fixed="initial")
        return jh.standard_errors(fit.model, y, fixed="initial")

    errors = jax.jit(jax.vmap(intervals))(keys(320))
    low, true, high = (jax.tree.leaves(x)[:2] for x in (errors.lower, truth, errors.upper))
    assert errors.at_maximum.all()
    assert (errors.standard_error.initial == 0).all()
    for lower, value, upper in zip(low, true, high, strict=True):
        np.testing.assert_allclose(((lower < value) & (value < upper)).mean(0), 0.95, atol=0.04)


@pytest.mark.slow
def test_blackjax_samples_the_posterior_that_gibbs_does():
    model = jh.HMM([[0.8, 0.2], [0.3, 0.7]], jh.Gaussian([0, 4], [1, 1]))
    prior = jh.Prior(2.0, jh.NormalInverseGamma([0, 4], 1, 3, 2))
    _, y = jh.simulate(KEY, model, 12)
    log_density, coordinates = jh.log_posterior(model, y, prior=prior)
    hmc = blackjax.hmc(log_density, 0.12, jnp.ones(coordinates.size), 9)

    def step(state, key):
        state, _ = hmc.step(key, state)
        return state, coordinates.to_model(state.position)

    run = jax.jit(lambda: jax.lax.scan(step, hmc.init(coordinates.to_vector(model)), keys(30_000)))
    by_gibbs = jh.gibbs(KEY, model, y, draws=30_000, prior=prior).draws
    for x, other in zip(jax.tree.leaves(run()[1]), jax.tree.leaves(by_gibbs), strict=True):
        assert (jnp.abs(x.mean(0) - other.mean(0)) < 0.06 * other.std(0)).all()
        np.testing.assert_allclose(x.std(0), other.std(0), rtol=0.08)


@pytest.mark.slow
def test_lbfgs_converges_where_an_sd_meets_its_floor():
    y = np.where(np.arange(600) // 20 % 2, np.random.default_rng(0).normal(3, 1, 600), 0)
    with pytest.warns(jh.FitWarning, match="collapsed"):
        fit = jh.optimise(jh.HMM([[0.9, 0.1], [0.1, 0.9]], jh.Gaussian([1, 2.5], [1, 1])), y)
    assert fit.converged
    assert fit.model.emission.mean[1] == pytest.approx(y[y != 0].mean(), rel=1e-5)
