"""A study's measures, against theory and against hmmlearn on the same data."""

import numpy as np
import pandas as pd
import pytest
from hmmlearn.hmm import GaussianHMM
from scipy.special import expit, logit, ndtr, ndtri

import jaxhmm as jh
from jaxhmm.study import page as report
from jaxhmm.study.batches import Piece
from jaxhmm.study.replicates import batch_of
from jaxhmm.study.scoring.decoding import agreement
from jaxhmm.study.scoring.ranks import RANKED_DRAWS
from jaxhmm.study.store import Store
from jaxhmm.study.tables.calibration import uniformity
from jaxhmm.study.tables.differences import difference_rows
from tests.studied import scores_of

MOVES = [[0.9, 0.1], [0.2, 0.8]]
NUMBERS = {"family": "gaussian", "mean": [0, 3], "sd": [1, 1]}


@pytest.fixture(autouse=True)
def without_reports(monkeypatch):
    monkeypatch.setattr(report, "report", lambda *arguments: "")


def test_accuracy_and_kappa_of_a_worked_table():
    true, decoded = np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], [20, 5, 10, 15], axis=1)
    wanted = pytest.approx({"accuracy": 0.7, "kappa": 0.4})
    assert agreement(true, decoded, np.array([0, 1])) == wanted
    assert agreement(true, 1 - decoded, np.array([1, 0])) == wanted
    assert agreement(true, 2 * (1 - decoded), None) == wanted  # a fit with a spare state


def test_the_test_of_ranks_has_its_size_and_finds_a_wrong_centre_or_width():
    rng = np.random.default_rng(0)

    def p_values(centre, sd, count=200):
        draws = rng.normal(centre, sd, (count, 500, RANKED_DRAWS))
        return np.array([uniformity(x) for x in (draws < rng.normal(size=(count, 500, 1))).sum(-1)])

    np.testing.assert_allclose(
        np.quantile(p_values(0, 1), [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.08
    )
    for wrong in [(0.3, 1), (0, 0.75), (0, 1.3)]:
        assert p_values(*wrong, 20).max() < 0.01


def test_a_paired_difference_has_the_error_of_the_pairs():
    rng = np.random.default_rng(0)
    first = rng.normal(1, 1, (400, 1))
    second = 1 + 0.9 * (first - 1) + rng.normal(0.05, 0.1, (400, 1))

    def rows(places):
        pair = [
            scores_of(["emission.mean[0]"], 1.0, x[places], x[places] - 2, x[places] + 2, 1.0)
            for x in (second, first)
        ]
        return pd.DataFrame(difference_rows(*pair)).set_index("measure")

    found = rows(slice(None))
    rmse = [np.sqrt(((x - 1) ** 2).mean()) for x in (second, first)]
    np.testing.assert_allclose(found["value"][:2], [(second - first).mean(), rmse[0] - rmse[1]])
    resampled = [rows(rng.integers(400, size=400))["value"][:2] for _ in range(100)]
    np.testing.assert_allclose(found["mcse"][:2], np.std(resampled, 0), rtol=0.25)


@pytest.mark.slow
def test_two_fits_are_scored_on_what_they_share_with_the_truth_at_any_level(tmp_path):
    truth = {"transition": MOVES, "emission": {"family": "poisson", "rate": [20, 50]}}
    design = {"truth": truth, "length": 300, "sweeps": 400, "replicates": 64, "starts": 2}
    design |= {"fit": {"family": "gaussian"}, "factors": {"level": [0.95, 0.5]}}
    result = jh.run_study(design, tmp_path)
    assert result.unscored == dict.fromkeys([0, 1], ([], ["fitted emission.sd"]))
    rows = result.parameters.set_index(["parameter", "level"])
    np.testing.assert_allclose(rows.loc["emission.rate[1]", "estimate"], 50, atol=0.4)
    np.testing.assert_allclose(rows.loc["stationary[0]", "truth"], 2 / 3)
    np.testing.assert_allclose(rows.loc["stay[1]", "truth"], 5)
    np.testing.assert_allclose(rows.groupby("level")["coverage"].mean(), [0.5, 0.95], atol=0.08)
    np.testing.assert_allclose(rows["model_se"][:6], rows["empirical_se"][:6], rtol=0.25)

    differences = result.differences.set_index(["measure", "parameter"])
    assert set(differences["against"]) == {"level=0.95"}
    assert (differences.loc["bias", "value"] == 0).all()
    assert (differences.loc["interval_width", "value"] < 0).all()
    tidy = result.replicates().query("level == 0.5").groupby("parameter")["estimate"].mean()
    assert tidy["emission.rate[1]"] == pytest.approx(
        rows.loc[("emission.rate[1]", 0.5), "estimate"]
    )
    assert tidy["kappa"] == pytest.approx(result.measures["value"].iloc[-1])
    assert (result.seconds["value"] > 0).all()
    converged = 64 - result.summary["not_converged"][0]
    assert (result.converged["replicates"] == converged).all()


@pytest.mark.slow
def test_decoding_and_the_criteria_agree_with_hmmlearn_on_the_same_data(tmp_path):
    design = {"truth": {"transition": MOVES, "emission": NUMBERS | {"mean": [0, 1.3]}}}
    design |= {"length": 150, "replicates": 16, "initial": "estimated", "method": "em"}
    result = jh.run_study(design | {"fit": {"states": [1, 2]}}, tmp_path)
    ours = result.replicates().pivot(index="replicate", columns="parameter", values="estimate")
    store = Store.existing(tmp_path)
    piece = Piece(store.design.scenarios[0], range(16))
    theirs = []
    for case in batch_of([piece], store.batchings[0], 0).cases.values():
        y = case.y[:, None].astype(float)
        row = {}
        for states in (1, 2):
            options = {"n_iter": 2000, "tol": 1e-7, "covars_prior": 0, "min_covar": 0}
            fits = [
                GaussianHMM(states, random_state=i, **options).fit(y) for i in range(3 * states - 2)
            ]
            best = max(fits, key=lambda x: x.score(y))
            row |= {f"aic_{states}": best.aic(y), f"bic_{states}": best.bic(y)}
        joint, path = best.decode(y)
        accuracy = (np.argsort(best.means_[:, 0])[path] == case.simulated.states).mean()
        theirs.append(
            row | {"icl_2": row["bic_2"] + 2 * (best.score(y) - joint), "accuracy": accuracy}
        )
    theirs = pd.DataFrame(theirs)
    np.testing.assert_allclose(ours[["aic_1", "bic_1"]], theirs[["aic_1", "bic_1"]], atol=1e-3)
    is_same_maximum = np.abs(ours["aic_2"] - theirs["aic_2"]) < 0.01
    assert is_same_maximum.mean() > 0.6
    np.testing.assert_allclose(
        ours[list(theirs)][is_same_maximum], theirs[is_same_maximum], rtol=1e-3
    )
    chosen = (theirs["bic_2"] < theirs["bic_1"])[is_same_maximum]
    np.testing.assert_array_equal(ours["chosen_bic_2"][is_same_maximum], chosen)
    assert 0 < chosen.mean() < 1


@pytest.mark.slow
def test_power_and_size_are_those_of_a_logistic_regression_on_a_visible_chain(tmp_path):
    truth = {"transition": [[0.7, 0.3], [0.3, 0.7]], "emission": NUMBERS | {"mean": [0, 20]}}
    truth |= {"effects": {"transition": {"x": [[0, 0.8], [0, 0]]}}}
    design = {"truth": truth, "length": 300, "covariates": {"x": {"kind": "binary"}}}
    design |= {"method": "gradient", "starts": 2}
    rows = jh.run_study(design, tmp_path, replicates=320).parameters.query("block == 'effects'")
    leaving = np.array([0.3, expit(logit(0.3) + 0.8)])
    visits = 0.3 / (0.3 + leaving.mean()) / 2  # to the first state, for each step and value of x
    variance = (1 / (visits * leaving * (1 - leaving))).sum()
    power = ndtr(0.8 / np.sqrt(variance / 300) - 1.96)
    assert rows["truth"].tolist() == [0.8, 0]
    np.testing.assert_allclose(
        rows["rejected"], [power, 0.05], atol=2.5 * rows["rejected_mcse"].max()
    )
    assert rows["rejected"].iloc[1] < 0.09
    assert rows["model_se"].iloc[0] == pytest.approx(np.sqrt(variance / 300), rel=0.05)

    plan = jh.plan_power(design, 0.9, replicates=128)
    needed = variance * ((1.96 + ndtri(0.9)) / 0.8) ** 2
    assert plan.sizes["length"].item() == pytest.approx(needed, rel=0.3)


@pytest.mark.slow
def test_calibration_passes_for_the_sampler_and_fails_for_a_planted_error(tmp_path):
    design = {"truth": {"from": "prior", "prior": {"transition": 1}}, "states": 2, "symbols": 3}
    design |= {"length": 30, "replicates": 512, "sweeps": 2000, "starts": 0}
    result = jh.run_study(design | {"factors": {"prior.transition": [1, 2]}}, tmp_path)
    right, wrong = result.measures.query("measure == 'calibration_p'")["value"]
    assert wrong < 1e-4 < 0.01 < right


TIMES = {
    "continuous": {
        "truth": {"intensity": [[-0.2, 0.2], [0.3, -0.3]], "emission": NUMBERS},
        "intervals": {"kind": "exponential"},
    },
    "autoregression": {
        "truth": {
            "transition": MOVES,
            "emission": NUMBERS,
            "effects": {"mean": {"ar(1)": [0.6, 0.2]}},
        },
        "length": 2000,  # at 400 steps, Wald intervals are still too narrow
    },
    "stays": {"truth": {"stays": {"family": "poisson", "mean": [3, 5]}, "emission": NUMBERS}},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TIMES)
def test_intervals_cover_in_continuous_time_with_autoregression_and_with_stays(name, tmp_path):
    design = {"length": 400, "method": "gradient", "starts": 4, "replicates": 160} | TIMES[name]
    result = jh.run_study(design, tmp_path)
    assert not result.summary["failed"].any()
    assert result.unscored == {0: ([], [])}
    assert 0.92 <= result.parameters["coverage"].mean() <= 0.98
    assert result.parameters["coverage"].min() > 0.88


@pytest.mark.slow
def test_structural_zeros_are_not_scored_when_another_estimate_is_on_the_boundary(tmp_path):
    truth = {"intensity": [[0, 0.4], [0, 0]], "initial": [1, 0], "emission": NUMBERS}
    truth["effects"] = {"intensity": {"x": [[0, 0.5], [0, 0]]}}
    design = {"truth": truth, "length": 8, "sequences": 60, "method": "gradient", "replicates": 8}
    design["covariates"] = {"x": {"kind": "binary", "by": "sequence"}}
    scored = jh.run_study(design, tmp_path).parameters.query("block in ('transition', 'derived')")
    assert list(scored["parameter"]) == ["intensity[0,0]", "intensity[0,1]", "stay[0]"]
    assert not scored["no_interval"].any()
