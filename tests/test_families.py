"""What is particular to one family. `test_coherence.py` has what they all must do."""

import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxhmm as jh
from jaxhmm.analysis.sufficiency import check_densities
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.reading import read
from jaxhmm.model.families.scale import pooled_fit
from jaxhmm.study.design import load_design
from tests.families import Gumbel
from tests.support import keys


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


def test_a_users_family_does_not_take_a_built_in_name(tmp_path):
    script = """
import jax, jaxhmm as jh, pytest
from jaxhmm.model.families.registry import family_named

class Poisson(jh.Emission):
    rate: jax.Array = jh.parameter(jh.Constraint.POSITIVE)
    def log_density(self, y): return -self.rate * y[:, None]
    def sample(self, key, states): return self.rate[states]

with pytest.warns(jh.FitWarning, match="user_poisson"):
    assert family_named("poisson") is jh.Poisson
assert family_named("user_poisson") is Poisson
"""
    subprocess.run([sys.executable, "-c", script], check=True)  # a class cannot be undefined


@pytest.mark.parametrize(("offset", "unit"), [(0, 1e-6), (1e7, 300)])
def test_a_bare_family_is_fitted_on_any_scale_without_a_start(offset, unit):
    truth = jh.HMM([[0.9, 0.1], [0.1, 0.9]], Gumbel([0, 12], [1, 2]))
    states, y = jax.device_get(jh.simulate(keys(1)[0], truth, 120))
    table = pd.DataFrame({"y": offset + unit * y.astype(float)})
    found = jh.fit(table, 2, outcome="y:gumbel").emission
    location, scale = np.transpose([stats.gumbel_r.fit(y[states == k]) for k in range(2)])
    wanted = np.r_[offset + unit * location, unit * scale]
    assert (np.abs(found["estimate"] - wanted) < 0.6 * found["sd"]).all()
    assert (found["sd"] < 0.4 * unit).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"factors": {"method": ["gibbs", "em", "gradient"]}},
        {"truth.copies": [2, 2]},
        {"multilevel": True, "sequences": 8, "length": 60, "truth.between.location": 0.5},
    ],
    ids=["methods", "copies", "subjects"],
)
def test_a_study_of_a_bare_family_covers(options, tmp_path):
    emission = {"family": "gumbel", "location": [0, 8], "scale": [1, 2]}
    design = {"truth.transition": [[0.8, 0.2], [0.2, 0.8]], "truth.emission": emission}
    design |= {"length": 200, "replicates": 128, "sweeps": 1200, "starts": 4}
    summary = jh.run_study(design | options, tmp_path).summary
    assert not summary[["failed", "mislabelled"]].any().any()
    np.testing.assert_allclose(summary["coverage"], 0.95, atol=0.06)


class Pair(jh.Emission):
    reads = jh.Reads.COLUMNS
    event_shape = (2,)
    weight: jax.Array = jh.parameter(jh.Constraint.POSITIVE)  # of no effect, and not a matrix
    mean: jax.Array = jh.parameter(jh.Constraint.REAL, axes=2)
    sd: jax.Array = jh.parameter(jh.Constraint.POSITIVE, axes=2)

    def log_density(self, y):
        return jax.scipy.stats.norm.logpdf(y[:, None], self.mean, self.sd).sum(-1)

    def sample(self, key, states):
        return self.mean[states] + self.sd[states] * jax.random.normal(key, (len(states), 2))


def test_each_column_of_a_bare_family_has_its_own_scale():
    y = np.random.default_rng(0).normal([5e5, 0.01], [100, 0.002], (300, 2))
    with jax.enable_x64(True):
        fitted = pooled_fit(Pair.blank(2, 2), y)
    np.testing.assert_allclose(fitted.mean[0], y.mean(0), rtol=1e-4)
    np.testing.assert_allclose(fitted.sd[0], y.std(0), rtol=1e-3)


def test_a_studys_blank_start_has_the_shapes_of_the_truth():
    truth = jh.HMM(np.full((3, 3), 1 / 3), Pair(np.ones(3), np.eye(3, 2), np.ones((3, 2))))
    (scenario,) = load_design({"truth": truth, "length": 9}).scenarios
    assert scenario.specification.model.emission.mean.tolist() == [[0, 0]] * 3


def test_a_value_without_a_density_is_named():
    data = read(pd.DataFrame({"y": [3, 0, 1, -1e4, 2]}), Columns.parse("y:gumbel"))
    with pytest.raises(jh.InputError, match="y is -10000 at step 4 of sequence 1"):
        check_densities(data)
