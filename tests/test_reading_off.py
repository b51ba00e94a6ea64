"""What is read off a fit with formulas: predictions, forecasts, criteria and new subjects."""

import io
import itertools

import arviz_stats
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import jaxhmm as jh
from jaxhmm._jax.batching import member
from tests.support import command, exact_stationary

pytestmark = pytest.mark.filterwarnings("ignore::jaxhmm.FitWarning")

OPTIONS = {"outcome": "y:gaussian", "formula": ["transition ~ x + I(x**2)", "y ~ lag(y) + g"]}


def table_of(steps, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(50, 10, steps)
    g = rng.choice(["a", "b"], steps)
    state, y = 0, [0.0]
    for t in range(1, steps):
        state ^= rng.random() < expit(-2 + (0.06, -0.04)[state] * (x[t] - 50))
        y.append((0, 3)[state] + 0.4 * y[-1] + (g[t] == "b") + 0.6 * rng.normal())
    return pd.DataFrame({"x": x, "g": g, "y": y})


TABLE = table_of(500, 0)


@pytest.fixture(scope="module")
def fit():
    return jh.fit(TABLE, 2, method="gradient", **OPTIONS)


def moves_at(fit, x):
    """From the printed coefficients, in the user's units."""
    intercepts = fit.intercepts["estimate"][:2].to_numpy()
    slopes = fit.effects["estimate"][:4].to_numpy().reshape(2, 2)
    leave = expit(intercepts + slopes @ [x, x**2])
    return np.array([[1 - leave[0], leave[0]], [leave[1], 1 - leave[1]]])


def means_at(fit, before, is_b):
    slopes = fit.effects["estimate"][4:].to_numpy().reshape(2, 2)
    return fit.intercepts["estimate"][2:].to_numpy() + slopes @ [before, is_b]


def forward(fit, table):
    """The filters and the log-likelihood, from the printed coefficients alone."""
    filters = [exact_stationary(fit.model.transition)]
    total = 0
    for before, row in zip(table["y"], table[1:].itertuples(), strict=False):
        density = stats.norm.pdf(row.y, means_at(fit, before, row.g == "b"), fit.model.emission.sd)
        joint = filters[-1] @ moves_at(fit, row.x) * density
        total += np.log(joint.sum())
        filters.append(joint / joint.sum())
    return np.array(filters), total


def test_the_coefficients_in_the_users_units_give_the_likelihood_and_the_filters(fit):
    filters, total = forward(fit, TABLE)
    assert fit.log_likelihood == pytest.approx(total, abs=1e-6)
    np.testing.assert_allclose(fit.decode()[["filtered_1", "filtered_2"]], filters, atol=1e-7)
    assert (
        np.abs(fit.effects["estimate"][4:] - [0.4, 1, 0.4, 1]) < 3 * fit.effects["sd"][4:]
    ).all()


def test_a_new_table_is_encoded_as_the_fitted_one_was(fit):
    new = table_of(400, 1).assign(g="b", x=lambda table: table["x"] + 8)
    assert fit.score(new)["log_likelihood"].item() == pytest.approx(forward(fit, new)[1], abs=1e-6)
    with pytest.raises(jh.InputError, match="g is 'c' at row 0"):
        fit.decode(new.assign(g="c"))


def test_a_prediction_is_at_a_possible_point(fit):
    moves = fit.predict({"X": [30, 65]}, "transition")
    wanted = np.array([moves_at(fit, 30), moves_at(fit, 65)])
    np.testing.assert_allclose(moves["estimate"], wanted.ravel())
    shares = fit.predict({"x": [30, 65]}, "stationary")
    np.testing.assert_allclose(shares["estimate"], exact_stationary(wanted).ravel())
    np.testing.assert_allclose(
        fit.model.transition, moves_at(fit, fit.data.columns.covariates[0].centre)
    )


def test_a_predictions_interval_is_by_the_delta_method(fit):
    at_zero = fit.predict({"y": 0, "g": "a"}, "y.mean")
    columns = ["estimate", "sd", "lower", "upper"]
    np.testing.assert_allclose(at_zero[columns], fit.intercepts[columns][2:], rtol=1e-4)
    at_the_reference = fit.predict(parameter="stationary")
    np.testing.assert_allclose(at_the_reference[columns], fit.stationary[columns], rtol=1e-3)


@pytest.mark.parametrize(
    ("at", "message"),
    [({"z": 1}, "z is not a covariate"), ({"g": "c"}, "one of a, b"), ({"x": "big"}, "finite")],
)
def test_a_point_that_cannot_be_is_refused(fit, at, message):
    with pytest.raises(jh.InputError, match=message):
        fit.predict(at)


def test_a_forecast_follows_the_given_covariates_and_its_own_lags(fit):
    ahead = pd.DataFrame({"x": [70, 35], "g": ["b", "a"]})
    found = fit.forecast(2, covariates=ahead)
    first = forward(fit, TABLE)[0][-1] @ moves_at(fit, 70)
    means = means_at(fit, TABLE["y"].iloc[-1], True)
    assert found["p_state_1"][0] == pytest.approx(first[0])
    assert found["y_mean"][0] == pytest.approx(first @ means)
    below = stats.norm.cdf(found["y_upper"][0], means, fit.model.emission.sd)
    assert first @ below == pytest.approx(0.975, abs=0.005)
    second = [first[i] * moves_at(fit, 35)[i] @ means_at(fit, means[i], False) for i in (0, 1)]
    assert found["y_mean"][1] == pytest.approx(sum(second), abs=0.06)
    with pytest.raises(
        jh.InputError, match="have 2 steps for sequence 1, but the forecast needs 3"
    ):
        fit.forecast(3, covariates=ahead)
    with pytest.raises(jh.InputError, match="lack x at step 1 of sequence 1"):
        fit.forecast(2, covariates=ahead.assign(x=[None, 35]))


def test_an_outcome_is_not_simulated_where_its_covariate_is_empty(fit):
    simulated = fit.simulate(covariates=TABLE[["x", "g"]].assign(g=TABLE["g"].drop(index=7)))
    assert simulated.index[simulated["y"].isna()].tolist() == [7]


def test_simulated_data_have_the_models_residuals(fit):
    simulated = fit.simulate(covariates=table_of(500, 2)[["x", "g"]], seed=3)
    assert stats.kstest(fit.residuals(simulated)["y_residual"][1:], "norm").pvalue > 0.001
    wrong = simulated.assign(y=simulated["y"] - (simulated["g"] == "b"))
    assert stats.kstest(fit.residuals(wrong)["y_residual"][1:], "norm").pvalue < 1e-6
    with pytest.raises(jh.InputError, match="needs x, g at each step"):
        fit.simulate(100)


def test_the_criteria(fit):
    assert fit.parameters == 14
    assert fit.bic == pytest.approx(14 * np.log(499) - 2 * fit.log_likelihood)
    with jax.enable_x64(True):
        joint = jh.path_log_probability(fit.model, fit.data.sequences(), fit.states_by_step[1])
    assert fit.icl == pytest.approx(14 * np.log(499) - 2 * float(joint))


def test_the_densities_of_the_states_sum_to_their_shares(fit):
    (density,) = fit.densities
    masses = density.curves.sum(0) * np.diff(density.points)[0]
    np.testing.assert_allclose(masses, fit.states_by_step[0][1:].mean(0), atol=0.01)


def test_a_saved_fit_predicts_on_the_command_line(fit, tmp_path, monkeypatch, capsys):
    fit.save(tmp_path / "fit.nc")
    at = ["--at", "x=30:60:4", "--at", "g=a,b"]
    assert command(monkeypatch, "predict", tmp_path / "fit.nc", *at) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    wanted = fit.predict({"x": [30, 40, 50, 60], "g": ["a", "b"]})
    np.testing.assert_allclose(
        found[["x", "estimate", "upper"]], wanted[["x", "estimate", "upper"]]
    )


@pytest.mark.slow
def test_fits_are_compared_on_the_steps_that_all_model(fit, tmp_path):
    plain = jh.fit(TABLE, 2, outcome="y:gaussian", method="em")
    bayesian = jh.fit(TABLE, 2, **OPTIONS)
    with pytest.warns(jh.FitWarning, match="1 step that not every fit models"):
        table = jh.compare({"full": fit, "plain": plain, "gibbs": bayesian}).set_index("model")
    shares = exact_stationary(plain.model.transition)
    first = shares @ stats.norm.pdf(0, plain.model.emission.mean, plain.model.emission.sd)
    assert table["log_likelihood"]["plain"] == pytest.approx(plain.log_likelihood - np.log(first))
    assert table["waic"]["gibbs"] == pytest.approx(fit.aic, abs=4)
    other = jh.fit(table_of(500, 1), 2, outcome="y:gaussian", method="em")
    with pytest.raises(jh.InputError, match="not to the same data: y differs at step 2"):
        jh.compare([plain, other])

    tree = bayesian.to_datatree()
    with jax.enable_x64(True):
        one_draw = jh.log_likelihood(member(bayesian.draws, (2, 7)), bayesian.data.sequences())
    assert tree["log_likelihood"]["y"][2, 7].sum() == pytest.approx(float(one_draw))
    assert -2 * arviz_stats.loo(tree).elpd == pytest.approx(table["waic"]["gibbs"], abs=2)

    bayesian.write(tmp_path)
    assert all(x in (tmp_path / "report.html").read_text() for x in ("Densities", "Along each"))
    assert not bayesian.check()["fails"].any()


def subjects_table(names, seed):
    rng = np.random.default_rng(seed)
    rates = np.exp(rng.normal([0.5, 2.5], 0.4, (len(names), 2)))
    states = (rng.random((len(names), 40)) < 0.15).cumsum(1) % 2
    counts = rng.poisson(np.take_along_axis(rates, states, 1))
    return pd.DataFrame({"id": np.repeat(names, 40), "y": counts.ravel(), "s": states.ravel() + 1})


def poisson_likelihoods(transitions, rates, y):
    """[...] log-likelihoods from a stationary start, for [..., state] rates."""
    shares, total = exact_stationary(transitions), 0
    for count in y:
        joint = shares * stats.poisson.pmf(count, rates)
        total += np.log(joint.sum(-1) + 1e-300)
        shares = np.einsum(
            "...i,...ij->...j", joint / (joint.sum(-1, keepdims=True) + 1e-300), transitions
        )
    return total


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"formula": "y ~ (1 | id)"}, {"multilevel": True}])
def test_a_new_subjects_score_sums_over_the_group(options):
    table = subjects_table(range(12), 0)
    fit = jh.fit(table, 2, outcome="y:poisson", sequence="id", initial="stationary", **options)
    new = pd.concat([subjects_table([50], 1), table[table["id"] == 4]])
    found = fit.score(new).set_index("sequence")["log_likelihood"]

    rng = np.random.default_rng(0)
    draws = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]).repeat(50, 0), fit.drawn[:2])
    model, groups = draws
    if groups is None:
        transitions = model.transition
        rates = model.emission.rate * np.exp(rng.normal(0, model.terms[0].sd[..., 0]))
    else:
        moves, logs = (
            x.coefficients[:, :, 0]
            + (np.linalg.cholesky(x.covariance) @ rng.normal(size=(*x.covariance.shape[:3], 1)))[
                ..., 0
            ]
            for x in groups
        )
        transitions = np.concatenate([expit(-moves), expit(moves)], -1)
        rates = np.exp(logs[:, 0])
    by_draw = poisson_likelihoods(transitions, rates, new["y"][:40])
    assert found[50] == pytest.approx(logsumexp(by_draw) - np.log(len(by_draw)), abs=0.1)
    assert found[4] == pytest.approx(fit.score()["log_likelihood"][4], abs=0.01)
    decoded = fit.decode(new)
    assert (decoded["state"] == decoded["s"]).mean() > 0.9


TRUTHS = {
    "student_t": jh.StudentT([0, 5], [1, 1], [5, 5]),
    "gamma": jh.GammaFamily([1, 8], [0.5, 2]),
    "weibull": jh.Weibull([1, 8], [2, 4]),
    "lognormal": jh.Lognormal([0, 2], [0.4, 0.4]),
    "beta": jh.Beta([0.2, 0.7], [25, 25]),
    "negative_binomial": jh.NegativeBinomial([2, 30], [5, 10]),
    "von_mises": jh.VonMises([0.5, 3.1], [6, 6]),
    "wrapped_cauchy": jh.WrappedCauchy([0.5, 3.1], [0.85, 0.85]),
    "ordinal": jh.Ordinal([-0.5, 4.5], [[0, 2, 4]] * 2),
    "multivariate_gaussian": jh.MultivariateGaussian([[0, 0], [4, -3]], [[[1, 0.5], [0.5, 1]]] * 2),
    "zero_inflated_gamma": jh.ZeroInflatedGamma([1, 8], [0.5, 2], [0.2, 0.05]),
    "multinomial": jh.Multinomial([[0.8, 0.2], [0.2, 0.8]], trials=12),
}
_WAYS = itertools.cycle([("em", None), ("gibbs", (2, 1)), ("gradient", 2), ("gibbs", None)])


@pytest.mark.slow
@pytest.mark.parametrize(("family", "way"), list(zip(TRUTHS, _WAYS, strict=False)))
def test_each_family_combines_with_terms_copies_and_a_method(family, way, tmp_path):
    method, copies = way
    tied = (copies,) * 2 if isinstance(copies, int) else copies
    truth = jh.HMM([[0.85, 0.15], [0.1, 0.9]], TRUTHS[family], copies=tied)
    states, y = jax.device_get(jh.simulate(jax.random.key(0), truth, 480))
    rng = np.random.default_rng(0)
    table = pd.DataFrame(y).rename(columns={0: "a", 1: "b"})
    name = "+".join(table)
    table = table.assign(x=rng.normal(size=480), id=np.arange(480) // 120)
    if family == "multivariate_gaussian":
        table.loc[::7, "b"] = np.nan
    offsets = " + (1 | id)" * (way == ("gibbs", None))
    formulas = [f"{name} ~ x{offsets}", "transition ~ shared(x)"]
    options = {"method": method, "copies": copies, "sequence": "id", "formula": formulas}
    fit = jh.fit(
        table, 2, outcome=f"{name}:{family}", draws=400 if method == "gibbs" else None, **options
    )

    agreement = (fit.decode()["viterbi"] - 1 == states).mean()
    assert max(agreement, 1 - agreement) > 0.93  # the order of two angles is arbitrary
    assert (fit.effects["estimate"].abs() < 4 * fit.effects["sd"]).all()
    residuals = fit.residuals()["a_residual"]
    assert stats.kstest(residuals, "norm").pvalue > 0.001
    assert len(fit.simulate()) == 480
    assert np.isfinite(fit.forecast(2).to_numpy(float)).all()
    if family in ("von_mises", "ordinal", "multivariate_gaussian"):  # whose plots are their own
        fit.write(tmp_path)
    else:
        fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(jh.load(tmp_path).predict({"x": 1}), fit.predict({"x": 1}))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gradient", "gibbs"])
def test_a_cubic_in_years_needs_no_centring(method):
    year = np.arange(1900, 2010)
    y = ((year - 1950) / 30) ** 3 - (year - 1950) / 15 + np.random.default_rng(0).normal(size=110)
    formula = "y ~ year + I(year**2) + I(year**3)"
    fit = jh.fit({"y": y, "year": year}, 1, outcome="y:gaussian", formula=formula, method=method)
    coefficients, covariance = np.polyfit(year - 1950, y, 3, cov=True)
    found = fit.predict({"year": [1900, 1950, 2009]}, "y")
    powers = np.vander([-50, 0, 59], 4)
    sds = np.sqrt(np.diagonal(powers @ covariance @ powers.T))
    assert (np.abs(found["estimate"] - powers @ coefficients) < 0.3 * sds).all()
    np.testing.assert_allclose(found["sd"], sds, rtol=0.08)
