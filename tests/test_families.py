"""One suite for every family, the one that the docs define included."""

from typing import NamedTuple

import jax
import numpy as np
import pytest
from scipy import stats

import jaxhmm as jh
from tests.calibration import LIMIT, dirichlet_rows, largest_drift
from tests.manual import run_examples
from tests.support import assert_trees_close, keys

DOCS = run_examples("families.md", first=1)
PROBS = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])


class Case(NamedTuple):
    family: jh.Emission
    scipy_log_density: object  # of y with a state axis
    prior: object
    prior_draws: object  # of a NumPy generator and a count


def gaussian_draws(rng, count):
    sd = np.sqrt(2 / rng.gamma(3, size=(count, 2)))
    return jh.Gaussian(rng.normal([-1, 1], sd / np.sqrt(0.5)), sd)


CASES = {
    "categorical": Case(
        jh.Categorical(PROBS),
        lambda y: np.log(PROBS.T[y[:, 0].astype(int)]),
        jh.Dirichlet(1 + PROBS),
        lambda rng, count: jh.Categorical(dirichlet_rows(rng, 1 + PROBS, count)),
    ),
    "multinomial": Case(
        jh.Multinomial(PROBS, trials=4),
        lambda y: stats.multinomial.logpmf(y, y.sum(-1), PROBS),
        jh.Dirichlet(1 + PROBS),
        lambda rng, count: jh.Multinomial(dirichlet_rows(rng, 1 + PROBS, count), trials=4),
    ),
    "poisson": Case(
        jh.Poisson([2, 19]),
        lambda y: stats.poisson.logpmf(y, [2, 19]),
        jh.Gamma([1, 3], 0.7),
        lambda rng, count: jh.Poisson(rng.gamma([1, 3], 1 / 0.7, (count, 2))),
    ),
    "gaussian": Case(
        jh.Gaussian([-1, 2], [1, 0.5]),
        lambda y: stats.norm.logpdf(y, [-1, 2], [1, 0.5]),
        jh.NormalInverseGamma([-1, 1], 0.5, 3, 2),
        gaussian_draws,
    ),
    "from the docs": Case(
        DOCS["Exponential"]([0.2, 5]),
        lambda y: stats.expon.logpdf(y, scale=[5, 0.2]),
        DOCS["RatePrior"]([2, 4], 2),
        lambda rng, count: DOCS["Exponential"](rng.gamma([2, 4], 1 / 2, (count, 2))),
    ),
}
PARTS = [CASES["gaussian"], CASES["multinomial"], CASES["categorical"]]
CASES["independent"] = Case(
    jh.Independent([part.family for part in PARTS]),
    lambda y: sum(
        p.scipy_log_density(y[..., i]) for p, i in zip(PARTS, (0, slice(1, 4), 4), strict=True)
    ),
    tuple(part.prior for part in PARTS),
    lambda rng, count: jh.Independent([part.prior_draws(rng, count) for part in PARTS]),
)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture(scope="module")
def simulated(case):
    truth = jh.HMM([[0.9, 0.1], [0.2, 0.8]], case.family, [0.5, 0.5])
    return truth, np.asarray(jh.simulate(keys(1)[0], truth, 1000)[1])


def test_log_density_is_that_of_scipy(case, simulated):
    y = simulated[1]
    found = jax.jit(type(case.family).log_density)(case.family, y)
    np.testing.assert_allclose(found, case.scipy_log_density(y[:, None]), rtol=1e-5, atol=1e-5)


def test_gibbs_keeps_the_joint_distribution(case):
    rng, count = np.random.default_rng(0), 20_000
    transitions = dirichlet_rows(rng, np.ones((2, 2)), count)
    models = jh.HMM(transitions, case.prior_draws(rng, count), np.full((count, 2), 0.5))
    assert largest_drift(models, jh.Prior(emission=case.prior), 4) < LIMIT


@pytest.mark.slow
def test_em_and_gradients_reach_one_mode_near_the_truth(case, simulated):
    truth, y = simulated
    gaps = np.random.default_rng(0).random(len(y)) < 0.1
    y = jh.Sequences(np.split(np.where(gaps, np.nan, y.T).T, [300]))
    options = {"prior": jh.Prior(2.0, case.prior), "fixed": "initial"}
    by_em = jh.em(keys(1)[0], truth, y, starts=1, tolerance=1e-9, **options)
    by_gradient = jh.optimise(truth, y, **options)
    assert by_em.converged and by_gradient.converged
    assert np.diff(by_em.history).min() > -1e-9
    assert by_em.objective == pytest.approx(by_gradient.objective, abs=1e-6)
    assert_trees_close(by_em.model, by_gradient.model, rtol=1e-3, atol=1e-4)
    assert_trees_close(by_em.model, truth, rtol=0.25, atol=0.1)


def test_large_counts_keep_their_digits():
    y = np.array([0, 15, 16, 999_000, 1_001_000])
    rates = np.array([0, 12.5, 1e6])
    np.testing.assert_allclose(
        jh.Poisson(rates).log_density(y), stats.poisson.logpmf(y[:, None], rates), rtol=2e-5
    )
    counts, probs = np.array([[50_100, 24_900, 25_000], [0, 0, 0], [1, 0, 2]]), [0.5, 0.25, 0.25]
    wanted = stats.multinomial.logpmf(counts, counts.sum(1), probs)
    np.testing.assert_allclose(
        jh.Multinomial([probs]).log_density(counts)[:, 0], wanted, rtol=1e-5, atol=1e-6
    )


@pytest.mark.parametrize(("float64", "tolerance"), [(False, 2e-5), (True, 1e-10)])
def test_the_poisson_density_holds_near_its_peak_and_far_from_it(float64, tolerance):
    counts, rates = np.arange(200), np.geomspace(0.01, 400, 301, dtype=np.float32).astype(float)
    with jax.enable_x64(float64):
        found = jh.Poisson(rates).log_density(jax.numpy.asarray(counts))
    np.testing.assert_allclose(found, stats.poisson.logpmf(counts[:, None], rates), rtol=tolerance)


def test_the_multinomial_maximum_divides_by_the_trials():
    model, y = jh.HMM([[1]], jh.Multinomial([[0.5, 0.5]]), [1]), [[9, 1], [0, 2]]
    stepped = jh.m_step(model, y, jh.e_step(model, y))
    np.testing.assert_allclose(stepped.emission.probs, [[0.75, 0.25]], rtol=1e-6)


def test_default_priors_follow_the_scale_of_the_data():
    """Far from zero, and with states a thousand sds apart, a fixed prior would swamp the sds."""
    truth = jh.HMM([[0.9, 0.1], [0.1, 0.9]], jh.Gaussian([5000, 5100], [0.1, 0.05]), [0.5, 0.5])
    states, y = jax.device_get(jh.simulate(keys(1)[0], truth, 400))
    draws = jh.gibbs(keys(1)[0], truth, y, draws=500, warmup=10).draws.emission
    by_state = [y[states == k].astype(float) for k in range(2)]
    np.testing.assert_allclose(draws.sd.mean(0), [x.std() for x in by_state], rtol=0.03)
    np.testing.assert_allclose(
        np.mean(np.float64(draws.mean), 0), [x.mean() for x in by_state], atol=0.003
    )
