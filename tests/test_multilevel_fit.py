"""Multilevel fits and covariates, from a table."""

import json
import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import jaxhmm as jh
from experiments import group_prior
from jaxhmm.analysis import notices
from tests.support import OUTSIDE_DATA, assert_trees_close, command, keys, needs_outside_data

EFFECT = 0.8  # on the log odds of leaving the first state


def simulated(rng, covariate, length, sd=1.0):
    """[subject, time] states and counts. The covariate's effect is on the first row alone."""
    leave = expit(
        logit(0.15) + sd * rng.normal(size=(len(covariate), 2)) + np.outer(covariate, [EFFECT, 0])
    )
    rates = np.exp(np.log([1, 9]) + 0.2 * rng.normal(size=leave.shape))
    subject, state, states = (
        np.arange(len(leave)),
        rng.random(len(leave)) * leave.sum(1) < leave[:, 0],
        [],
    )
    for _ in range(length):
        states.append(state := state ^ (rng.random(len(leave)) < leave[subject, state.astype(int)]))
    states = np.array(states, int).T
    return states, rng.poisson(np.take_along_axis(rates, states, 1)), rates


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Ragged data with gaps, a subject of one step, and covariates in a second table."""
    folder, rng = tmp_path_factory.mktemp("multilevel"), np.random.default_rng(0)
    age = rng.normal(40, 10, 40).round()
    states, counts, rates = simulated(rng, (age - age.mean()) / 10, 150)
    table = pd.DataFrame(
        {"id": np.repeat(range(40), 150), "y": counts.ravel(), "truth": states.ravel() + 1}
    )
    table.loc[rng.random(len(table)) < 0.05, "y"] = np.nan
    table[(table["id"] > 0) | (table.index == 0)].to_csv(folder / "data.csv", index=False)
    pd.DataFrame({"id": range(40), "age": age, "rate": rates[:, 1]})[::-1].to_csv(
        folder / "people.csv", index=False
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        options = "--outcome y:poisson --sequence id --states 2 --multilevel --subjects people.csv"
        more = "--covariate age:transition --draws 300 --warmup 100 --out out"
        assert command(patch, "fit", "data.csv", *options.split(), *more.split()) == 0
    return folder


@pytest.fixture(scope="module")
def fit(folder):
    return jh.load(folder / "out")


@pytest.mark.slow
def test_the_group_the_effects_and_the_subjects_are_recovered(fit, folder):
    np.testing.assert_allclose(fit.model.transition, [[0.85, 0.15], [0.15, 0.85]], atol=0.06)
    np.testing.assert_allclose(fit.model.emission.rate, [1, 9], rtol=0.12)
    effects = fit.effects  # for a year of age
    assert (abs(effects["estimate"] - [EFFECT / 10, 0]) < 3 * effects["sd"]).all()
    assert effects["sd"].max() < 0.025
    np.testing.assert_allclose(fit.between["estimate"], [1, 1, 0.2, 0.2], rtol=0.4)
    own = fit.subjects.query("block == 'emission' and state == 2")
    truth = pd.read_csv(folder / "people.csv")["rate"].to_numpy()[::-1]
    assert ((own["lower"] < truth) & (truth < own["upper"])).mean() > 0.85
    assert own["sd"].iloc[0] > 3 * own["sd"].median()  # the subject with one step
    assert fit.subjects["rhat"].max() < 1.1
    assert fit.as_json()["transition"] == fit.model.transition.tolist()
    assert {"subjects.csv", "effects.csv", "between.csv"} <= {
        x.name for x in (folder / "out").iterdir()
    }


@pytest.mark.slow
def test_decoding_checks_and_forecasts_use_each_subjects_own_parameters(fit, folder):
    decoded = fit.decode()
    assert decoded.eval("state == truth").mean() > 0.96
    assert decoded.eval("viterbi == truth").mean() > 0.96
    assert not fit.check()["fails"].any()
    assert fit.residuals()["y_residual"].std() == pytest.approx(1, abs=0.05)
    far = fit.forecast(200).query("steps_ahead == 200").set_index("sequence")["y_mean"]
    assert far.corr(decoded.groupby("id")["y"].mean()) > 0.85
    with pytest.raises(jh.InputError, match="new subjects 99 need their covariates"):
        fit.decode({"id": [99], "y": [1]})
    with pytest.raises(jh.InputError, match="needs --sequence, to tell which subjects"):
        fit.score({"y": [1]}, sequence="")


@pytest.mark.slow
def test_it_is_saved_whole(fit, tmp_path):
    fit.save(tmp_path / "again.nc")
    again = jh.load(tmp_path / "again.nc")
    assert_trees_close(again.drawn, fit.drawn, rtol=0)
    pd.testing.assert_frame_equal(again.subjects, fit.subjects)
    assert again.data.columns == fit.data.columns
    assert str(again) == str(fit)


@pytest.mark.slow
def test_a_subject_with_other_labels_is_reported(fit):
    assert not notices.of_subjects(fit.drawn, fit.data, fit.subjects)
    drawn = jax.tree.map(np.copy, fit.drawn)
    drawn.subjects.emission.rate[2, :, 7] = drawn.subjects.emission.rate[2, :, 7, ::-1].copy()
    assert (
        "For subject 7, in at least one chain"
        in notices.of_subjects(drawn, fit.data, fit.subjects)[0]
    )


def test_what_cannot_be_multilevel_is_refused():
    table = {"id": [1, 1, 2, 2], "y": list("abab")}
    for options, message in [
        ({"outcome": "y"}, "at least 2 subjects"),
        ({"sequence": "id", "method": "em"}, "need --method gibbs"),
        ({"sequence": "id", "copies": 2, "prior": jh.GroupPrior(weight=1)}, "only its scale"),
        ({"sequence": "id", "prior": "flat"}, "GroupPrior"),
    ]:
        with pytest.raises(jh.InputError, match=message):
            jh.fit(table, 2, multilevel=True, **options)


@pytest.mark.slow
def test_the_default_prior_covers_the_group_and_invents_no_differences():
    same, apart = (group_prior.scores(10, sd, replicates=48, draws=800) for sd in (0, 1))
    assert same["sd_below_0.15"] > 0.95
    assert same["sd_median_ess"] > 100
    assert min(same["centre_coverage"], apart["centre_coverage"], apart["sd_coverage"]) > 0.9


@pytest.mark.slow
def test_intervals_cover_known_effects():
    rng, covariate = np.random.default_rng(1), np.linspace(-1.7, 1.7, 30)
    counts = np.stack([simulated(rng, covariate, 80)[1] for _ in range(96)])
    start = jh.HMM([[0.8, 0.2], [0.2, 0.8]], jh.Poisson([1, 9]))

    def effects(key, counts):
        y = jh.Sequences(counts)
        posterior = jh.multilevel_gibbs(
            key, start, y, covariates=covariate[:, None], draws=250, warmup=50
        )
        return posterior.groups["transition"].coefficients[:, :, 1, 0]

    draws = np.asarray(jax.vmap(effects)(keys(96), counts))
    lower, upper = np.quantile(draws, [0.025, 0.975], 1)
    assert 0.9 < ((lower < [EFFECT, 0]) & (upper > [EFFECT, 0])).mean() < 0.99
    np.testing.assert_allclose(draws.mean((0, 1)), [EFFECT, 0], atol=0.08)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gibbs", "gradient"])
def test_a_covariate_acts_on_the_move_into_its_own_row(method, tmp_path):
    x = np.random.default_rng(0).normal(size=(1500, 1))
    effects = np.array([[0, 1.0], [-0.5, 0]])[..., None]
    model = jh.HMM([[0.85, 0.15], [0.2, 0.8]], jh.Gaussian([0, 3], [1, 1]), effects=effects)
    y = jh.simulate(jax.random.key(0), model, 1500, x)[1].values
    table = {"y": y, "dose": 100 + 20 * x[:, 0]}
    jh.fit(table, 2, outcome="y:gaussian", covariate="dose", method=method).write(tmp_path)
    fit = jh.load(tmp_path)
    assert (abs(fit.effects["estimate"] - [1 / 20, -0.5 / 20]) < 3 * fit.effects["sd"]).all()
    assert fit.effects["sd"].max() < 0.008
    assert not fit.check()["fails"].any()
    assert fit.forecast(2)["p_state_1"].between(0, 1).all()


@pytest.mark.slow
def test_subjects_keep_their_labels_whatever_their_baselines_and_a_stuck_sensor_is_named():
    rng = np.random.default_rng(1)
    states = np.cumsum(rng.random((12, 150)) < 0.1, 1) % 2
    y = 60 + 10 * rng.normal(size=(12, 1)) + 8 * states + 2 * rng.normal(size=states.shape)
    table = pd.DataFrame({"id": np.repeat(range(12), 150), "y": y.ravel()})
    options = {"outcome": "y:gaussian", "sequence": "id", "multilevel": True, "draws": 500}
    with warnings.catch_warnings(action="ignore", category=jh.FitWarning):
        fit = jh.fit(table, 2, **options)
        stuck = jh.fit(table.assign(y=table["y"].mask(table["id"] == 3, 60)), 2, **options)
    assert np.diff(fit.model.emission.mean)[0] == pytest.approx(8, abs=0.3)
    assert (fit.decode()["state"].to_numpy().reshape(12, -1) == states + 1).mean(1).min() > 0.9
    np.testing.assert_allclose(stuck.model.emission.sd, 2, rtol=0.3)
    assert any("For subject 3" in x and "identical values" in x for x in stuck.notices)


@needs_outside_data
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxhmm.FitWarning")
def test_the_couples_match_the_published_multilevel_fit():
    published = json.loads((OUTSIDE_DATA / "reference" / "real-data.json").read_text())
    published = published["nonverbal"]["models"]["multilevel_K2"]["published"][0]
    outcomes = list(published["emission"])
    path = OUTSIDE_DATA / "data" / "nonverbal.csv"
    prior = jh.GroupPrior(weight=1, sd=1)
    fit = jh.fit(path, 2, outcome=outcomes, sequence="id", multilevel=True, draws=1500, prior=prior)
    np.testing.assert_allclose(fit.model.transition[::-1, ::-1], published["transition"], atol=0.01)
    for family, name in zip(fit.model.emission.outcomes, outcomes, strict=True):
        np.testing.assert_allclose(family.probs[::-1], published["emission"][name], atol=0.02)
