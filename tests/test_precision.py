"""Results must not depend on an outcome's offset or scale, nor on float32."""

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import jaxhmm as jh
from tests.support import keys

KEY = keys(1)[0]
STICKY = np.array([[0.9, 0.1], [0.1, 0.9]])
RNG = np.random.default_rng(0)
STANDARD = 3.0 * (np.cumsum(RNG.random(400) < 0.1) % 2) + RNG.normal(size=400)
UNITS = [(1e8, 1), (-1e12, 1), (1, 1e-7), (0, 1e-40), (0, 1e40)]


def gaussian(offset, scale):
    return jh.HMM(STICKY, jh.Gaussian([offset, offset + 3 * scale], [scale, scale]))


@pytest.mark.parametrize(("offset", "scale"), UNITS)
def test_exact_inference_is_the_same_in_any_units(offset, scale):
    model, y, plain = gaussian(offset, scale), offset + scale * STANDARD, gaussian(0, 1)
    wanted = float(jh.log_likelihood(plain, STANDARD)) - len(y) * np.log(scale)
    assert jh.log_likelihood(model, y) == pytest.approx(wanted, abs=0.02)
    np.testing.assert_allclose(jh.smoothed(model, y), jh.smoothed(plain, STANDARD), atol=1e-3)

    ahead, wanted = jh.forecast(model, y, 3), jh.forecast(plain, STANDARD, 3)
    np.testing.assert_allclose(
        (ahead.observations - offset) / scale, wanted.observations, atol=1e-3
    )
    densities = ahead.log_density(y[:2]) + np.log(scale)
    np.testing.assert_allclose(densities, wanted.log_density(STANDARD[:2]), atol=1e-3)

    states, simulated = jh.simulate(KEY, model, 400)
    noise = (simulated - offset) / scale - 3 * states
    assert stats.kstest(noise, "norm").pvalue > 0.001


@pytest.mark.parametrize(("offset", "scale"), UNITS)
@pytest.mark.slow
def test_fits_are_the_same_in_any_units(offset, scale):
    with jax.enable_x64(True):
        wanted = jax.device_get(jh.gibbs(KEY, gaussian(0, 1), STANDARD).draws.emission)
    y = offset + scale * STANDARD
    drawn = jh.relabel(jh.gibbs(KEY, gaussian(offset, scale), y)).draws.emission
    np.testing.assert_allclose(
        ((drawn.mean - offset) / scale).mean(0), wanted.mean.mean(0), atol=0.02
    )
    np.testing.assert_allclose(
        ((drawn.mean - offset) / scale).std(0), wanted.mean.std(0), rtol=0.15
    )
    np.testing.assert_allclose(drawn.sd.mean(0) / scale, wanted.sd.mean(0), atol=0.02)

    point = jh.em(KEY, gaussian(offset, scale), y, starts=1).model.emission
    np.testing.assert_allclose(point.sd / scale, wanted.sd.mean(0), atol=0.03)


@pytest.mark.slow
def test_a_multilevel_fit_is_the_same_at_any_scale_of_float32():
    def standard_draws(scale):
        y = jh.Sequences(list((scale * STANDARD).reshape(8, -1)))
        fit = jh.multilevel_gibbs(KEY, gaussian(0, scale), y, draws=300, warmup=100)
        return np.hstack(jax.tree.leaves(fit.draws.emission)) / scale

    wanted = standard_draws(1)
    for scale in (1e-14, 1e-8, 1e8, 3e10):
        found = standard_draws(scale)
        np.testing.assert_allclose(found.mean(0), wanted.mean(0), atol=0.05)
        np.testing.assert_allclose(found.std(0), wanted.std(0), rtol=0.3)


@pytest.mark.slow
def test_a_gradient_fit_is_the_same_in_any_units_of_a_covariate():
    model = gaussian(0, 1).replace(effects=np.zeros((2, 2, 2)))
    x = np.random.default_rng(1).normal(size=(400, 2))

    def effects_and_errors(units):
        y = jh.Sequences([STANDARD], covariates=[x * units])
        fitted = jh.optimise(model, y).model
        return fitted.effects * units, jh.standard_errors(fitted, y).standard_error.effects * units

    wanted, found = map(effects_and_errors, (np.ones(2), np.array([1e-6, 1e6])))
    np.testing.assert_allclose(found, wanted, atol=1e-4, equal_nan=False)


def test_under_a_transformation_what_float32_cannot_hold_is_refused():
    far, plain, y = gaussian(1e8, 1), gaussian(0, 1), 1e8 + STANDARD
    for call in (
        lambda: jax.vmap(lambda key: jh.gibbs(key, plain, y))(keys(2)),
        lambda: jax.vmap(lambda key: jh.em(key, plain, y))(keys(2)),
        lambda: jax.vmap(lambda key: jh.simulate(key, far, 9))(keys(2)),
        lambda: jax.jit(lambda y: jh.smoothed(far, y))(y),
        lambda: jax.grad(jh.log_likelihood)(plain, y),
        lambda: jh.log_posterior(plain, y),
    ):
        with pytest.raises(jh.InputError, match="float32 cannot hold"):
            call()
    with pytest.raises(jh.InputError, match="even float64"):
        jh.em(KEY, plain, 1e200 * STANDARD)


def test_a_traced_model_that_float32_cannot_hold_gives_nan():
    far, y = gaussian(1e8, 1), 1e8 + STANDARD
    assert np.isnan(jax.jit(jh.log_likelihood)(far, y))
    assert np.isnan(jax.jit(jax.grad(jh.log_likelihood))(far, y).emission.mean).all()
    assert (jax.jit(jh.viterbi)(far, y) == -1).all()
    with jax.enable_x64(True):
        assert np.isfinite(jax.jit(jh.log_likelihood)(far, y))

    models = jax.tree.map(lambda *x: np.stack(x), gaussian(0, 1), far)
    totals = jax.vmap(jh.log_likelihood)(models, np.stack([STANDARD, y]))
    assert np.isnan(totals).tolist() == [False, True]


def test_one_wild_value_or_a_near_tie_is_no_reason_to_refuse():
    y = np.where(np.arange(400) % 2, 0.1 + 0.2, 0.3)
    y[0] = 1e9
    assert np.isfinite(jax.jit(lambda model: jh.log_likelihood(model, y))(gaussian(0, 1)))


def test_large_counts_and_large_supplied_log_likelihoods():
    _, counts = jh.simulate(KEY, jh.HMM([[1.0]], jh.Poisson([1e13])), 400)
    assert stats.kstest((counts - 1e13) / 1e13**0.5, "norm").pvalue > 0.001
    chain, supplied = jh.MarkovChain(STICKY), RNG.normal(size=(400, 2))
    found, wanted = jh.smoothed(chain, supplied - 1e9), jh.smoothed(chain, supplied)
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("dtype", [">f8", ">f4", np.longdouble, ">i2"])
def test_any_type_of_number_is_taken(dtype):
    y = STANDARD.round()
    assert jh.log_likelihood(gaussian(0, 1), y.astype(dtype)) == pytest.approx(
        jh.log_likelihood(gaussian(0, 1), y)
    )


@pytest.mark.slow
def test_states_that_fall_far_behind_keep_their_odds():
    """The data visit an absorbing state and come back, so they never were in it."""
    moves = np.array([[0.85, 0.1, 0.05], [0.2, 0.75, 0.05], [0, 0, 1]])
    evidence = RNG.normal(size=(3000, 3)).astype("f")
    evidence[:, 2] = np.repeat([-2e4, 2e4, -2e4], [500, 1000, 1500])
    chain = jh.MarkovChain(moves, [0.5, 0.5, 0])

    logs, forward = np.log(moves[:2, :2]), [np.log(0.5) + evidence[0, :2].astype(float)]
    backward = [np.zeros(2)]
    for early, late in zip(evidence[1:, :2], evidence[:0:-1, :2], strict=True):
        forward.append(logsumexp(forward[-1][:, None] + logs, 0) + early)
        backward.insert(0, logsumexp(logs + late + backward[0], 1))
    forward, backward, total = np.array(forward), np.array(backward), logsumexp(forward[-1])
    smoothed = np.exp(forward + backward - total)
    pairs = np.exp(forward[:-1, :, None] + logs + (evidence[:, :2] + backward)[1:, None] - total)

    np.testing.assert_allclose(jh.smoothed(chain, evidence)[:, :2], smoothed, atol=1e-4)
    np.testing.assert_allclose(jh.smoothed_pairs(chain, evidence)[:, :2, :2], pairs, atol=1e-4)
    slope = jax.grad(jh.log_likelihood)(chain, evidence).transition
    np.testing.assert_allclose((slope * moves)[:2, :2], pairs.sum(0), rtol=1e-4)
    without = jh.MarkovChain(moves[:2, :2] / 0.95, [0.5, 0.5])
    np.testing.assert_array_equal(jh.viterbi(chain, evidence), jh.viterbi(without, evidence[:, :2]))


@pytest.mark.parametrize(
    "model",
    [
        jh.HMM(np.full((3, 3), 1 / 3), jh.Poisson([1, 2, 3])),
        jh.HMM([[0.5, 0.5, 0], [0, 0.5, 0.5], [0.5, 0, 0.5]], jh.Gaussian([0, 1, 2], [1, 1, 1])),
    ],
)
def test_a_finite_log_posterior_has_a_finite_gradient(model):
    log_density, coordinates = jh.log_posterior(model, np.abs(STANDARD[:50]).round())
    sizes = np.geomspace(1, 200, 400)[:, None]
    points = sizes * np.random.default_rng(1).normal(size=(400, coordinates.size))
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(log_density)))(points)
    assert not np.isnan(values).any()
    assert np.isfinite(values).mean() > 0.4
    assert np.isfinite(slopes[np.isfinite(values)]).all()


def test_an_optimiser_is_compiled_once_for_its_settings():
    from jaxhmm.inference.point.optimisers import Optimiser

    def chained(rate):
        return optax.chain(optax.clip(1.0), optax.adam(optax.linear_schedule(rate, 0, 9)))

    for make in (optax.adam, optax.lbfgs, chained):
        assert Optimiser(make(0.05)) == Optimiser(make(0.05))
        assert hash(Optimiser(make(0.05))) == hash(Optimiser(make(0.05)))
        assert Optimiser(make(0.05)) != Optimiser(make(0.1))
    first, second = (Optimiser(optax.adam(lambda step: 0.1)) for _ in range(2))
    assert first != second  # a user's own function may read anything


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gibbs", "em"])
def test_a_study_is_the_same_in_any_units(method, tmp_path):
    units = [(1e9, 1), (0, 1e-60)]
    truths = {str(i): {"truth.emission": gaussian(*x).emission} for i, x in enumerate(units)}
    design = {"truth.transition": STICKY, "length": 200, "sweeps": 400, "method": method}
    design |= {"factors": {"units": list(truths)}, "levels": {"units": truths}}
    jh.run_study(design, tmp_path, replicates=64)
    table = pd.read_csv(tmp_path / "parameters.csv").query("block == 'emission'")
    for (offset, scale), (_, rows) in zip(units, table.groupby("units"), strict=True):
        for column in ("truth", "estimate"):
            standard = (rows[column] - [offset, offset, 0, 0]) / scale
            np.testing.assert_allclose(standard, [0, 3, 1, 1], atol=0.06)
        assert rows["coverage"].mean() > 0.9
        np.testing.assert_allclose(rows["rmse"] / scale, [0.12, 0.12, 0.09, 0.09], rtol=0.35)
        assert (rows["rmse_mcse"] / scale).between(0.004, 0.03).all()
    assert jh.replay(tmp_path, 3, {"units": "0"}).matches_stored
