"""What every family must do, under every method."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxhmm as jh
from jaxhmm.inference.mcmc.updates import general_outcome
from jaxhmm.model.families.registry import families, outcomes_of
from jaxhmm.model.families.scoring import StateCoordinates, scores
from jaxhmm.model.parameters import parameters_of, with_values
from tests.calibration import LIMIT, dirichlet_rows, largest_drift
from tests.families import CASES, GENERAL, SLOW_CASES, Gumbel
from tests.support import assert_trees_close, enumerate_paths, keys, marginals

TRANSITION = np.array([[0.9, 0.1], [0.2, 0.8]])


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture(
    scope="module", params=[*CASES, *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW_CASES)]
)
def fitted_case(request):
    return (CASES | SLOW_CASES)[request.param]


def simulated(case, steps):
    truth = jh.HMM(TRANSITION, case.family, [0.5, 0.5])
    return truth, np.asarray(jh.simulate(keys(1)[0], truth, 1000)[1])[:steps]


def test_every_built_in_family_is_here():
    here = {type(x) for case in CASES.values() for x in outcomes_of(case.family)}
    here |= {type(family) for family, _ in GENERAL.values()}
    assert {x for x in families().values() if x.__module__.startswith("jaxhmm.")} <= here


def test_the_likelihood_is_the_sum_over_paths_of_scipys_density(case):
    truth, y = simulated(case, 8)
    densities = np.exp(case.scipy_log_density(y[:, None]))
    paths, joint = enumerate_paths(np.full(2, 0.5), TRANSITION, densities)
    likelihood, smoothed = jax.jit(lambda x: (jh.log_likelihood(x, y), jh.smoothed(x, y)))(truth)
    assert likelihood == pytest.approx(np.log(joint.sum()), rel=1e-5)
    np.testing.assert_allclose(smoothed, marginals(paths, joint, 2), atol=1e-5)


def largest_mean_score(family):
    """In standard errors. A sample from a density has scores whose mean is 0."""
    coordinates, states = StateCoordinates(family), jnp.arange(40_000) % 2

    @jax.jit
    def own_scores(key):
        y = family.sample(key, states)
        _, by_step = scores(lambda x: coordinates.at(x)[0].log_density(y), coordinates.current)
        return by_step[jnp.arange(len(y)), states].reshape(len(y) // 2, -1)

    found = np.asarray(own_scores(keys(1)[0]), float)[:, np.ravel(coordinates.active)]
    return np.abs(found.mean(0) / found.std(0)).max() * np.sqrt(len(found))


def test_simulation_follows_the_density(case):
    assert largest_mean_score(case.family) < LIMIT


def test_the_check_fails_for_a_sampler_whose_scale_is_a_little_off():
    class TooWide(Gumbel):
        def sample(self, key, states):
            return Gumbel(self.location, 1.1 * self.scale).sample(key, states)

    assert largest_mean_score(TooWide([-1, 4], [0.7, 1.5])) > 2 * LIMIT


STATES = np.arange(8000) % 2


@functools.cache
def sample_of(name):
    """A draw for each of `STATES`, each made as a path of one step, and their log-densities."""

    @jax.jit
    def draw(family, keys, states):
        y = jax.vmap(family.sample)(keys, states[:, None])[:, 0]
        return y, family.log_density(y)

    y, log_densities = draw(GENERAL[name][0], keys(len(STATES)), STATES)
    return np.asarray(y, float), np.asarray(log_densities)


@pytest.mark.parametrize("name", GENERAL)
def test_the_density_the_cdf_and_the_mean_are_scipys(name):
    family, distribution = GENERAL[name]
    family = jax.device_get(family)
    y, log_densities = sample_of(name)
    assert families()[name] is type(family)
    np.testing.assert_allclose(log_densities, distribution.logpdf(y[:, None]), 2e-5, 2e-5)
    np.testing.assert_allclose(family.expectation(), distribution.mean(), rtol=1e-5)

    y = y[:500]
    below, through = family.bracket(y)
    np.testing.assert_allclose(through, distribution.cdf(y[:, None]), atol=1e-6)
    is_atom = family.is_discrete | (y == 0)
    np.testing.assert_array_equal(below[~is_atom], through[~is_atom])
    if is_atom.any():
        masses = np.exp(log_densities[:500][is_atom])
        np.testing.assert_allclose((through - below)[is_atom], masses, atol=1e-5)


@pytest.mark.parametrize("name", GENERAL)
def test_the_sampler_follows_the_cdf(name):
    family = jax.device_get(GENERAL[name][0])
    y, _ = sample_of(name)
    assert family.accepts(y).all()
    below, through = family.bracket(y)
    uniform = below + np.random.default_rng(0).random(below.shape) * (through - below)
    for state in range(2):
        assert stats.kstest(uniform[state::2, state], "uniform").pvalue.min() > 1e-4


def family_and_data(name):
    if name in GENERAL:
        return jax.device_get(GENERAL[name][0]), sample_of(name)[0][:300]
    if name == "independent":
        parts, columns = zip(*map(family_and_data, ["multinomial", "gamma"]), strict=True)
        return jh.Independent(parts), np.column_stack(columns)
    family = jax.device_get(CASES[name].family)
    return family, np.random.default_rng(1).integers(3, size=(300, *family.event_shape)) * 1.0


BUILT_IN = ["categorical", "multinomial", "poisson", "gaussian", *GENERAL]


@pytest.mark.parametrize("name", BUILT_IN)
def test_any_parameter_of_the_cdf_may_vary_by_step(name):
    family, y = family_and_data(name)
    y = y[:2]  # as many steps as states, so that a mix-up of their axes raises no error
    arrays = jax.tree.leaves(family)
    for varying in [*([i] for i in range(len(arrays))), range(len(arrays))]:
        later = [x[::-1] if i in varying else x for i, x in enumerate(arrays)]
        both = [np.stack([x, later[i]]) if i in varying else x for i, x in enumerate(arrays)]
        wanted = np.concatenate(
            [family.bracket(y[:1]), with_values(family, later).bracket(y[1:])], 1
        )
        np.testing.assert_allclose(with_values(family, both).bracket(y), wanted)


@pytest.mark.parametrize("name", [*BUILT_IN, "independent"])
def test_a_guess_is_valid_whatever_the_data(name):
    family, y = family_and_data(name)
    is_lowest = y == y.min(0)
    for data in (with_gaps(y), y[:1], np.where(is_lowest, y, np.nan), y * np.nan):
        guess = family.guess(data)
        assert jax.tree.map(np.shape, jax.tree.leaves(guess)) == jax.tree.map(
            np.shape, jax.tree.leaves(family)
        )
        for p, sd in zip(parameters_of(guess), guess.observation_sds(), strict=True):
            assert isinstance(p.value, np.ndarray) and p.value.dtype == np.float64
            assert p.transform.allows(p.value).all() and (p.value[0] == p.value[1]).all()
            assert np.isfinite(p.transform.to_link(p.value)).all()
            assert isinstance(sd, np.ndarray) and sd.shape == p.value.shape and (sd > 0).all()


@pytest.mark.parametrize("name", GENERAL)
def test_a_guess_from_one_states_data_is_near_that_state(name):
    family = jax.device_get(GENERAL[name][0])
    guess = family.guess(sample_of(name)[0][STATES == 1])
    for found, wanted in zip(parameters_of(guess), parameters_of(family), strict=True):
        if found.name != "df":  # which is not estimated
            np.testing.assert_allclose(found.value[1], wanted.value[1], rtol=0.2, atol=0.05)


def drift(case, **options):
    rng, count = np.random.default_rng(0), 20_000
    transitions = dirichlet_rows(rng, np.ones((2, 2)), count)
    models = jh.HMM(transitions, case.prior_draws(rng, count), np.full((count, 2), 0.5))
    return largest_drift(models, jh.Prior(emission=case.prior), 4, **options)


def test_gibbs_keeps_the_joint_distribution(fitted_case):
    assert drift(fitted_case) < LIMIT


@pytest.mark.slow
def test_the_check_fails_if_the_general_update_takes_its_proposal_for_symmetric(monkeypatch):
    monkeypatch.setattr(general_outcome._Point, "log_proposal", lambda *arguments: 0)
    assert drift(CASES["gumbel"], sweeps=5) > 2 * LIMIT  # other sweeps, so another trace


def with_gaps(y):
    gaps = np.random.default_rng(0).random(len(y)) < 0.1
    return np.where(gaps, np.nan, y.T).T


@pytest.mark.slow
def test_em_rises_to_the_mode_that_gradients_reach(fitted_case):
    case = fitted_case
    truth, y = simulated(case, 1000)
    y = jh.Sequences(np.split(with_gaps(y), [300]))
    options = {"prior": jh.Prior(2.0, case.prior), "fixed": "initial"}
    by_em = jh.em(keys(1)[0], truth, y, starts=1, tolerance=1e-9, **options)
    by_gradient = jh.optimise(truth, y, **options)
    assert by_em.converged and by_gradient.converged
    assert np.diff(by_em.history).min() > -1e-9
    assert by_em.objective == pytest.approx(by_gradient.objective, abs=1e-6)
    assert_trees_close(by_em.model, by_gradient.model, rtol=1e-3, atol=1e-4)
    assert_trees_close(by_em.model, truth, rtol=0.25, atol=0.1)


@pytest.mark.filterwarnings("ignore::jaxhmm.FitWarning")
@pytest.mark.slow
@pytest.mark.parametrize("method", ["gibbs", "em", "gradient"])
def test_a_table_is_fitted_near_the_truth_and_the_saved_fit_is_the_same(case, method, tmp_path):
    truth, y = simulated(case, 250)
    table = pd.DataFrame(with_gaps(y)).rename(columns=lambda i: "abcdef"[i])
    fit = jh.fit(table, 2, outcome=case.outcome, method=method, draws=500)
    wanted = np.concatenate([np.ravel(x) for x in jax.tree.leaves((TRANSITION, truth.emission))])
    found = fit.estimates[: len(wanted)]
    assert (np.abs(found["estimate"] - wanted) < 4 * found["sd"].fillna(0.05)).all()

    fit.save(tmp_path / "fit.nc")
    loaded = jh.load(tmp_path / "fit.nc")
    assert_trees_close(loaded.draws, fit.draws, rtol=0)
    pd.testing.assert_frame_equal(loaded.estimates, fit.estimates)
    assert str(loaded) == str(fit)
