"""What is particular to one family. `test_coherence.py` has what they all must do."""

import subprocess
import sys

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxhmm as jh
from jaxhmm.analysis.sufficiency import check_densities
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.reading import read
from jaxhmm.inference.general.labels import symmetry_of
from jaxhmm.model.families.registry import family_named, name_of_family
from jaxhmm.model.families.scale import pooled_fit
from jaxhmm.model.link_prior import LinkPrior
from jaxhmm.posterior.symmetry import Orders
from jaxhmm.study.design import load_design
from tests.families import CENTRES, COVARIANCES, Exponential, Geometric, Gumbel
from tests.formulated import formulated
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

class Gamma(Poisson): pass
class StudentT(Poisson): pass
assert family_named("user_gamma") is Gamma and family_named("studentt") is StudentT
assert family_named("student_t") is jh.StudentT
"""
    subprocess.run([sys.executable, "-c", script], check=True)  # a class cannot be undefined


@pytest.mark.parametrize(("offset", "unit"), [(0, 1e-6), (1e7, 300)])
@pytest.mark.slow
def test_a_bare_family_is_fitted_on_any_scale_without_a_start(offset, unit):
    truth = jh.HMM([[0.9, 0.1], [0.1, 0.9]], Gumbel([0, 12], [1, 2]))
    states, y = jax.device_get(jh.simulate(keys(1)[0], truth, 120))
    table = pd.DataFrame({"y": offset + unit * y.astype(float)})
    found = jh.fit(table, 2, outcome="y:gumbel").emission
    location, scale = np.transpose([stats.gumbel_r.fit(y[states == k]) for k in range(2)])
    wanted = np.r_[offset + unit * location, unit * scale]
    assert (np.abs(found["estimate"] - wanted) < 0.6 * found["sd"]).all()
    assert (found["sd"] < 0.4 * unit).all()


def test_the_default_prior_of_a_family_without_closed_forms_tells_no_states_apart():
    form = formulated({"y": np.cos(np.arange(20.0))}, 3, "y:student_t")
    with jax.enable_x64(True):
        prior = LinkPrior.of(jh.Prior(), form.model, form.data.sequences(), form.constraints, 1)
        symmetry = symmetry_of(form.model, form.constraints, prior.matched, None)
    assert Orders.allowed_by(symmetry) == Orders.unrestricted(3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"factors": {"method": ["gibbs", "em", "gradient"]}},
        {"truth.copies": [2, 2]},
        {"multilevel": True, "sequences": 8, "length": 60, "truth.between.location": 0.5}
        | {"replicates": 32},
    ],
    ids=["methods", "copies", "subjects"],
)
def test_a_study_of_a_bare_family_covers(options, tmp_path):
    emission = {"family": "gumbel", "location": [0, 8], "scale": [1, 2]}
    design = {"truth.transition": [[0.8, 0.2], [0.2, 0.8]], "truth.emission": emission}
    design |= {"length": 200, "replicates": 64, "sweeps": 600, "starts": 4}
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
    assert scenario.options[0].emission.mean.tolist() == [[0, 0]] * 3


def test_a_value_without_a_density_is_named():
    data = read(pd.DataFrame({"y": [3, 0, 1, -1e4, 2]}), Columns.parse("y:gumbel"))
    with pytest.raises(jh.InputError, match="y is -10000 at step 4 of sequence 1"):
        check_densities(data)


@pytest.mark.slow
def test_a_bare_familys_guess_is_its_fit_to_all_the_data():
    y = np.random.default_rng(0).gumbel(500, 20, 120)
    guess = Gumbel.blank(2, 0).guess(np.r_[y[1:], np.nan])
    assert isinstance(guess.scale, np.ndarray) and guess.scale.dtype == np.float64
    wanted = np.transpose([stats.gumbel_r.fit(y[1:])] * 2)
    np.testing.assert_allclose([guess.location, guess.scale], wanted, rtol=1e-4)


def read_outcome(values, outcome, **options):
    table = pd.DataFrame(values if isinstance(values, dict) else {"y": values})
    return read(table, Columns.parse(outcome, **options))


@pytest.mark.parametrize(
    ("family", "values", "message"),
    [
        *(
            (name, [0.5, 0.2, 0], f"at row 2, .*zero_inflated_{name} ")
            for name in ("gamma", "weibull", "lognormal", "beta")
        ),
        ("zero_inflated_beta", [0, 1], "at row 1, .* 0, or a number above 0 and below 1$"),
        ("zero_inflated_negative_binomial", [0, 1.5], "at row 1, .* a count"),
        ("von_mises", [-3.1416, 6.3, 45], "at row 2, .* looks like degrees"),
        ("ordinal", ["low", "high"], "no stated order.*--categories"),
        ("ordinal", pd.Categorical(["low", "high"]), "no stated order"),
        ("ordinal", [3, 3], "at least 2 categories"),
        ("vonmises", [1, 2], "did you mean '?von_mises"),
        ("zero_inflated_gama", [1, 2], "did you mean '?zero_inflated_gamma"),
        ("zero_inflated_gaussian", [1, 2], "only counts and positive numbers"),
        ("zero_inflated_ordinal", [1, 2], "only counts and positive numbers"),
        ("zero_inflated_geometric", [1, 2], "says so with `is_discrete = True`"),
        ("zero_inflated_zero_inflated_gamma", [1, 2], "already has a parameter called zero"),
    ],
)
def test_bad_input_is_named(family, values, message):
    with pytest.raises(jh.InputError, match=message):
        read_outcome(values, f"y:{family}")


@pytest.mark.parametrize(
    ("values", "categories", "order"),
    [
        (["high", "low", "mid"], ["low", "mid", "high"], ("low", "mid", "high")),
        (pd.Categorical(["a", "c", "b"], ["c", "b", "a"], ordered=True), None, ("c", "b", "a")),
        ([10, -1, 2], None, (-1, 2, 10)),
        (pd.Categorical([10, -1, 2], [2, 10, -1]), None, (-1, 2, 10)),
    ],
)
def test_an_ordinal_outcome_takes_the_stated_order_or_that_of_its_numbers(
    values, categories, order
):
    data = read_outcome(values, "y:ordinal", categories=categories)
    assert data.outcomes[0].categories == order
    assert data.values[:, 0].tolist() == [2, 0, 1]
    assert data.outcomes[0].blank(2).thresholds.tolist() == [[0, 1]] * 2


def test_only_a_multivariate_gaussian_may_be_partly_missing():
    table = {"a": [1, None, 3], "b": [2, 5, None]}
    assert np.isnan(read_outcome(table, "a+b:multivariate_gaussian").values).sum() == 2
    with pytest.raises(jh.InputError, match=r"a is empty at row 1, .* missing whole"):
        read_outcome(table, "a+b:multinomial")


@pytest.mark.parametrize("columns", [2, 4])
def test_a_missing_part_of_a_multivariate_gaussian_is_marginalised(columns):
    rng = np.random.default_rng(0)
    mean = rng.normal(size=(2, columns))
    covariance = stats.wishart.rvs(8, np.eye(columns), 2, rng)
    y = rng.normal(size=(2**columns, columns))
    present = np.array(list(np.ndindex((2,) * columns)), bool)
    family = jh.MultivariateGaussian(mean, covariance)
    densities = jax.jit(type(family).present_log_density)

    wanted = np.zeros((len(y), 2))
    for step, state in np.ndindex(wanted.shape):
        if (kept := present[step]).any():
            own = covariance[state][kept][:, kept]
            wanted[step, state] = stats.multivariate_normal.logpdf(
                y[step, kept], mean[state, kept], own
            )
    np.testing.assert_allclose(
        densities(family, np.where(present, y, np.nan), present), wanted, 1e-5
    )

    whole = np.broadcast_to(present.all(1, keepdims=True), y.shape)
    np.testing.assert_allclose(densities(family, y, whole), wanted * whole[:, :1], 1e-5)


def test_a_multivariate_gaussians_draws_have_its_covariance():
    family = jh.MultivariateGaussian(CENTRES, COVARIANCES)
    y = jax.jit(type(family).sample)(family, keys(1)[0], np.ones(20_000, int))
    np.testing.assert_allclose(np.cov(np.transpose(y)), COVARIANCES[1], rtol=0.05)


@pytest.mark.slow
def test_em_uses_the_columns_that_are_present():
    """With one column complete, the maximum follows from the other's regression on it."""
    y = np.random.default_rng(0).multivariate_normal(CENTRES[1], COVARIANCES[1], 200)
    slope, intercept = np.polyfit(*y[y[:, 0] < 2].T, 1)
    y[y[:, 0] >= 2, 1] = np.nan
    start = jh.HMM([[1]], jh.MultivariateGaussian.blank(1, 2))
    fit = jh.em(keys(1)[0], start, jh.Sequences([y]), starts=2, tolerance=1e-10)
    first = y[:, 0].mean()
    np.testing.assert_allclose(fit.model.emission.mean[0], [first, intercept + slope * first], 1e-4)


def test_a_users_family_can_have_extra_zeros():
    class Waits(Geometric):
        is_discrete = True
        name: str = eqx.field(static=True, default="a field with a default")

    y = np.array([0.0, 2.0])
    counts = family_named("zero_inflated_waits")(stop=[0.5], zero=[0.2])
    np.testing.assert_allclose(np.exp(counts.log_density(y)), [[0.2 + 0.8 / 2], [0.8 / 8]], 1e-6)

    kind = family_named("zero_inflated_exponential")
    assert issubclass(kind, Exponential) and kind is family_named(name_of_family(kind))
    positive = kind(rate=[1.0], zero=[0.2])
    assert not positive.is_conjugate
    np.testing.assert_allclose(np.exp(positive.log_density(y)), [[0.2], [0.8 * np.exp(-2)]], 1e-6)


def test_a_constant_key_can_be_compiled_into_a_gamma_sampler():
    """As it is wherever a family's scale is simulated. XLA must not abort."""
    family = jh.GammaFamily([3.0], [1.0])
    y = jax.jit(lambda x: x.sample(jax.random.key(0), np.zeros(2000, int)))(family)
    assert np.mean(np.asarray(y)) == pytest.approx(3, abs=0.1)
