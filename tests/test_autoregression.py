"""Hamilton's autoregression."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxhmm as jh
from tests.formulated import at_random, formulated
from tests.support import OUTSIDE_DATA, enumerate_paths, marginals, needs_outside_data

pytestmark = pytest.mark.filterwarnings("ignore::jaxhmm.FitWarning")


def test_the_likelihood_is_the_sum_over_paths_with_a_covariate_a_gap_and_two_sequences():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"id": [1] * 9 + [2] * 5, "x": rng.normal(3, 2, 14), "y": rng.normal(size=14)}
    )
    table.loc[4, "y"] = np.nan
    form = formulated(table, 2, "y:gaussian", sequence="id", formula="y ~ ar(2) + x")
    model = at_random(form)
    (design,) = form.data.columns.designs
    slopes = model.terms[0].coefficients[:, 0] / design.scale

    begins = table["id"].diff() != 0
    paths, joint = enumerate_paths(model.initial, model.transition, np.ones((14, 2)), begins)
    means = model.emission.mean[paths] + slopes[paths, 2] * (
        table["x"].to_numpy() - design.centre[2]
    )
    deviations = table["y"].to_numpy() - means
    for t in (2, 3, 7, 8, 11, 12, 13):
        expected = sum(slopes[paths[:, t], k - 1] * deviations[:, t - k] for k in (1, 2))
        joint *= stats.norm.pdf(deviations[:, t], expected, model.emission.sd[paths[:, t]])
    with jax.enable_x64(True):
        y = form.data.sequences()
        assert jh.log_likelihood(model, y) == pytest.approx(np.log(joint.sum()), abs=1e-9)
        np.testing.assert_allclose(jh.smoothed(model, y), marginals(paths, joint, 2), atol=1e-9)
        np.testing.assert_array_equal(jh.viterbi(model, y), paths[joint.argmax()])


@pytest.mark.parametrize(
    ("outcome", "formula", "message"),
    [
        ("y:poisson", "y ~ ar(1)", "can be any number"),
        ("y", "y ~ ar(1)", "can be any number"),
        ("y:lognormal", "y ~ ar(1)", "can be any number"),
        ("y:gaussian", "y.sd ~ ar(1)", "can be any number"),
        ("y:gaussian", "transition ~ ar(1)", "can be any number"),
        ("y:gaussian", "y ~ ar(x)", "takes its order"),
        ("y:gaussian", "y ~ ar(1):x", "cannot be in an interaction"),
        ("y:gaussian", "y ~ log(ar(1))", "a term by itself"),
        ("y:gaussian", "y ~ ar(30)", "joint states.*limit is 256"),
    ],
)
def test_what_has_no_meaning_is_refused(outcome, formula, message):
    rng = np.random.default_rng(0)
    table = {"y": 1 + rng.poisson(5, 200), "x": rng.normal(size=200)}
    with pytest.raises(jh.InputError, match=message):
        jh.fit(table, 2, outcome=outcome, formula=formula)


def series(seed, steps=400):
    rng = np.random.default_rng(seed)
    states = (rng.random(steps) < 0.08).cumsum() % 2
    noise = [0.0]
    for _ in range(steps - 1):
        noise.append(0.6 * noise[-1] + rng.normal())
    return pd.DataFrame({"y": 10 + 6 * states + np.array(noise)})


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gradient", "gibbs"])
def test_a_fit_simulates_forecasts_and_checks_with_its_own_deviations(method, tmp_path):
    table = series(0)
    fit = jh.fit(table, 2, outcome="y:gaussian", formula="y ~ shared(ar(1))", method=method)
    (phi, _), (sd, _) = fit.effects[["estimate", "sd"]].to_numpy().T
    assert abs(phi - 0.6) < 3 * sd
    means = fit.model.emission.mean
    np.testing.assert_allclose(fit.intercepts["estimate"], means)
    np.testing.assert_allclose(fit.predict({"y": 0}, "y")["estimate"], means)
    assert stats.kstest(fit.residuals()["y_residual"][1:], "norm").pvalue > 0.001

    simulated = fit.simulate(4000)
    deviations = simulated["y"] - means[simulated["true_state"] - 1]
    assert deviations.autocorr() == pytest.approx(phi, abs=0.04)
    last = fit.decode()[["filtered_1", "filtered_2"]].to_numpy()[-1]
    wanted = last @ fit.model.transition @ means + phi * (table["y"].iloc[-1] - last @ means)
    assert fit.forecast(1)["y_mean"].item() == pytest.approx(wanted, abs=0.03)
    assert not fit.check()["fails"].any()
    fit.write(tmp_path)
    pd.testing.assert_frame_equal(jh.load(tmp_path).score(), fit.score())


@pytest.mark.slow
@needs_outside_data
def test_hamiltons_model_has_the_standard_errors_of_statsmodels():
    options = {"formula": "growth ~ shared(ar(4))", "shared": "growth.sd", "method": "gradient"}
    fit = jh.fit(OUTSIDE_DATA / "data" / "gnp.csv", 2, outcome="growth:gaussian", **options)
    assert (fit.log_likelihood, fit.parameters) == (pytest.approx(-181.2634, abs=0.002), 9)
    np.testing.assert_allclose(
        fit.effects["sd"][:4], [0.11999, 0.13766, 0.10691, 0.11053], rtol=0.005
    )
    np.testing.assert_allclose(fit.intercepts["sd"], [0.26454, 0.07452], rtol=0.005)
