import jax
import numpy as np
import pytest

import jaxhmm as jh
from jaxhmm.inference.mcmc.updates import transition as draw
from tests.calibration import LIMIT, dirichlet_rows, largest_drift
from tests.support import exact_stationary, keys

TRANSITION = np.array([[2.0, 0.7, 0.5], [0.0, 1.5, 1.0], [1.0, 0.6, 3.0]])
EMISSION = np.array([[3.0, 0.5], [1.0, 1.0], [0.5, 3.0]])
INITIAL = np.array([1.0, 0.5, 2.0])


def drift(initial, length, copies=None, count=40_000, **options):
    rng = np.random.default_rng(0)
    first = {
        "stationary": None,
        "fixed": np.tile([0.6, 0.1, 0.3], (count, 1)),
        "estimated": dirichlet_rows(rng, INITIAL, count),
    }[initial]
    family = jh.Categorical(dirichlet_rows(rng, EMISSION, count))
    models = jh.HMM(dirichlet_rows(rng, TRANSITION, count), family, first, copies)
    prior = jh.Prior(TRANSITION, EMISSION, INITIAL if initial == "estimated" else None)
    return largest_drift(models, prior, length, **options)


@pytest.mark.parametrize("initial", ["stationary", "fixed", "estimated"])
def test_each_kind_of_initial_distribution(initial):
    assert drift(initial, 4) < LIMIT


def test_the_check_fails_without_the_stationary_term(monkeypatch):
    monkeypatch.setattr(draw, "log_first_states", lambda copies, x, firsts: 0 * x[0, 0])
    assert drift("stationary", 4, sweeps=5) > 2 * LIMIT  # other sweeps, so another trace


@pytest.mark.slow
def test_many_stationary_sequences_with_durations_gaps_and_known_states():
    lengths = [1, 2, 6, 1, 3, 2, 1, 4]

    def hide(states, y):
        step, cuts = np.arange(sum(lengths)), np.cumsum(lengths)[:-1]
        values = jax.numpy.where(step % 5 == 3, np.nan, y.values)
        known = jax.numpy.where(step % 7 == 1, states, -1)
        return jh.Sequences(jax.numpy.split(values, cuts), jax.numpy.split(known, cuts))

    assert drift("stationary", lengths, copies=(2, 1, 1), count=20_000, hide=hide) < LIMIT


@pytest.mark.slow
def test_thousands_of_stationary_sequences_mix_and_match_the_exact_posterior():
    """The states are observed, so the posterior of the two free entries is a plain integral."""
    truth = jh.HMM([[0.95, 0.05], [0.15, 0.85]], jh.Categorical(np.eye(2)))
    _, y = jh.simulate(keys(1)[0], truth, [2] * 2000)
    pairs = np.asarray(y.values).reshape(-1, 2)
    grid = np.stack(np.meshgrid(*[np.linspace(0.001, 0.4, 400)] * 2), -1).reshape(-1, 2)
    moves = np.stack([1 - grid[:, 0], grid[:, 0], grid[:, 1], 1 - grid[:, 1]], -1).reshape(-1, 2, 2)
    counts = np.bincount(pairs @ [2, 1]).reshape(2, 2)
    log_density = (counts * np.log(exact_stationary(moves)[..., None] * moves)).sum((1, 2))
    weights = np.exp(log_density - log_density.max())
    mean, covariance = np.average(grid, 0, weights), np.cov(grid.T, aweights=weights, ddof=0)

    far_off = truth.replace(transition=[[0.1, 0.9], [0.01, 0.99]])
    posterior = jax.vmap(lambda key: jh.gibbs(key, far_off, y, draws=500, warmup=100))(keys(16))
    drawn = np.asarray(posterior.draws.transition)[..., [0, 1], [1, 0]].reshape(-1, 2)
    assert np.abs((drawn.mean(0) - mean) / np.sqrt(np.diag(covariance))).max() < 0.06
    np.testing.assert_allclose(np.cov(drawn.T), covariance, rtol=0.08)
    assert jh.diagnose(posterior).ess.transition.min() > len(drawn) / 4
