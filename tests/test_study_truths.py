"""What a design's truth generates, against what it states."""

import jax
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.special import expit, logit

import jaxhmm as jh
from jaxhmm.study.design import load_design
from jaxhmm.study.manifest import fingerprint
from jaxhmm.study.scoring.parameters import truth_alone
from jaxhmm.study.scoring.quantities import Quantities
from jaxhmm.study.scoring.target import Target

MOVES = [[0.9, 0.1], [0.2, 0.8]]
NUMBERS = {"family": "gaussian", "mean": [0, 3], "sd": [1, 1]}
NORMAL = {"x": {"kind": "normal"}}


def scenario_of(truth=(), **keys):
    truth = {"transition": MOVES, "emission": NUMBERS} | dict(truth)
    return load_design(
        {"truth": truth} | (keys if "lengths" in keys else {"length": 500} | keys)
    ).scenarios[0]


def drawn(scenario, count=64):
    return scenario.simulated(scenario.key(0), np.arange(count, dtype=np.uint32), count)[0]


def true_values(scenario):
    names, numbers = truth_alone(Target(scenario.truth, scenario.truth.model))
    return dict(zip(names, numbers[0], strict=True))


def test_covariates_act_on_the_move_into_their_step_and_lags_stay_in_their_sequence():
    covariates = {
        "group": {"kind": "binary", "by": "sequence", "mean": 0.3},
        "x": {"kind": "normal", "mean": 2, "sd": 3, "autocorrelation": 0.8},
    }
    effects = {"transition": {"group": [[0, 1.5], [0, 0]]}, "mean": {"lag(x)": [0.5, -1]}}
    scenario = scenario_of(
        {"effects": effects}, lengths=[30, 70], sequences=6, covariates=covariates
    )
    found = drawn(scenario, 256)
    layout = scenario.truth.layout
    assert layout.lengths.tolist() == [30, 70] * 3
    group, x = found.covariates["group"], found.covariates["x"]
    np.testing.assert_array_equal(group, group[:, layout.starts])
    assert group.mean() == pytest.approx(0.3, abs=0.04)
    assert (x.mean(), x.std()) == pytest.approx((2, 3), abs=0.12)
    assert np.corrcoef(x[:, 10], x[:, 11])[0, 1] == pytest.approx(0.8, abs=0.06)
    assert abs(np.corrcoef(x[:, 29], x[:, 30])[0, 1]) < 0.2

    may_leave = (np.roll(found.states, 1, 1) == 0) & (layout.position > 0)
    for value in (0, 1):
        share = found.states[may_leave & (group == value)].mean()
        assert share == pytest.approx(expit(logit(0.1) + 1.5 * value), abs=0.015)
    lagged = np.where(layout.position > 0, np.roll(x, 1, 1), 0)
    residuals = found.y - np.where(found.states, 3 - lagged, 0.5 * lagged)
    assert residuals.std() == pytest.approx(1, abs=0.01)
    assert residuals[:, layout.position == 0].std() == pytest.approx(1, abs=0.06)


def test_autoregression_is_on_the_deviations_from_the_earlier_states_means():
    found = drawn(scenario_of({"effects": {"mean": {"ar(2)": [[0.5, 0.1], [-0.3, 0.2]]}}}))
    deviations = found.y - 3 * found.states
    for state, wanted in enumerate([(0.5, -0.3), (0.1, 0.2)]):
        here = found.states[:, 2:] == state
        earlier = np.column_stack([deviations[:, 1:-1][here], deviations[:, :-2][here]])
        np.testing.assert_allclose(
            np.linalg.lstsq(earlier, deviations[:, 2:][here])[0], wanted, atol=0.03
        )


def test_in_continuous_time_a_move_is_the_exponential_of_its_interval():
    rates = np.array([[-0.3, 0.3], [0.1, -0.1]])
    intervals = {"kind": "exponential", "mean": 2}
    found = drawn(scenario_of({"transition": None, "intensity": rates}, intervals=intervals))
    gaps = found.intervals[:, 1:]
    assert (gaps.mean(), gaps.std()) == pytest.approx((2, 2), abs=0.06)
    for chosen in (gaps < 1, gaps > 4):
        chosen &= found.states[:, :-1] == 0
        expected = expm(rates * gaps[chosen][:, None, None])[:, 0, 1].mean()
        assert found.states[:, 1:][chosen].mean() == pytest.approx(expected, abs=0.04)


def test_outliers_missing_values_and_known_states_change_the_same_data():
    clean = drawn(scenario_of())
    outliers = {"share": 0.05, "add": [10, 20]}
    found = drawn(scenario_of(outliers=outliers, missing=[0.1, 0.5], known=0.2))
    np.testing.assert_array_equal(found.states, clean.states)
    for state, share in enumerate([0.1, 0.5]):
        assert np.isnan(found.y[found.states == state]).mean() == pytest.approx(share, abs=0.015)
    added = (found.y - clean.y)[~np.isnan(found.y)]
    assert (added > 1e-4).mean() == pytest.approx(0.05, abs=0.005)
    np.testing.assert_allclose(
        np.quantile(added[added > 1e-4], [0, 0.5, 1]), [10, 15, 20], atol=0.5
    )
    assert (found.known >= 0).mean() == pytest.approx(0.2, abs=0.01)
    assert ((found.known == found.states) | (found.known == -1)).all()


def test_subjects_differ_by_their_kind_and_by_parameter_and_state():
    kinds = [{"share": 0.6}, {"share": 0.4, "transition": [[0.5, 0.5], [0.2, 0.8]]}]
    scenario = scenario_of({"kinds": kinds, "between": {"mean": [0, 2]}}, length=400, sequences=10)
    found = drawn(scenario)
    states, y = (x.reshape(640, 400) for x in (found.states, found.y))
    leaves = states[:, 1:].mean(1, where=states[:, :-1] == 0)
    assert (leaves > 0.3).mean() == pytest.approx(0.4, abs=0.06)
    assert (leaves[leaves < 0.3].mean(), leaves[leaves > 0.3].mean()) == pytest.approx(
        (0.1, 0.5), abs=0.02
    )
    assert y.mean(1, where=states == 0).std() < 0.1
    assert y.mean(1, where=states == 1).std() == pytest.approx(2, rel=0.1)
    true = true_values(scenario)
    assert true["between.transition[0,1]"] == pytest.approx(np.sqrt(0.6 * 0.4) * -logit(0.1))
    assert (true["between.transition[1,0]"], true["between.mean[1]"]) == (0, 2)
    assert true["transition[0,1]"] == pytest.approx(expit(0.6 * logit(0.1)))


def test_a_fitted_spline_has_the_truths_knots():
    effects = {"mean": {"shared(bs(x, df=4))": [2, 4, 6, 8]}}
    scenario = scenario_of({"effects": effects}, length=100, covariates=NORMAL)
    (fitted,) = scenario.fittings[0].columns.designs
    assert fitted.knots == scenario.truth.columns.designs[0].knots


@pytest.mark.parametrize(("family", "prefix"), [("gaussian", "fitted "), ("gamma", "")])
def test_effects_and_sds_between_subjects_are_compared_only_on_the_same_link(family, prefix):
    gamma = {"family": "gamma", "mean": [10, 50], "sd": [1, 1]}
    truth = {"emission": gamma, "effects": {"mean": {"x": 0.05}}, "between": {"mean": 0.1}}
    true = scenario_of(truth, covariates=NORMAL).truth
    fitted = scenario_of(truth | {"emission": gamma | {"family": family}}, covariates=NORMAL).truth
    found = Quantities(fitted.model, fitted.columns.designs, true, [0])
    assert [x.name for x in found.effects()] == [f"{prefix}effects.mean.x"]
    between = found.between(fitted.subjects.covariances(), np.arange(2))
    assert [x.name for x in between] == [f"{prefix}between.mean"]


def test_a_fits_covariates_replace_the_truths_formulas():
    covariates = NORMAL | {"z": {"kind": "normal"}}
    truth = {"effects": {"transition": {"x": 1}}}
    scenario = scenario_of(truth, covariates=covariates, fit={"covariate": "z"})
    assert [x.name for x in scenario.options[0].columns.covariates] == ["z"]


@pytest.mark.parametrize(
    ("truth", "keys", "message"),
    [
        ({"between": {"intensity": 1}}, {}, "needs truth.intensity"),
        ({"between": {"initial": 1}}, {}, "needs that parameter in the truth"),
        ({}, {"fit": {"known": "false"}}, "fit.known is 'false'"),
        ({}, {"fit": {"copies": -1}}, "fit.copies is -1"),
        ({}, {"fit": {"longest_stay": 9}}, "needs a fitted model with stays"),
        ({}, {"estimator": lambda key, y: y, "starts": 3}, "leave out starts"),
        ({}, {"measures": {"accuracy": lambda x: 1}}, "give yours another name"),
        ({}, {"measures": {"a": lambda x: 1}, "factors": {"lenght": [9]}}, "is not a setting"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(truth, keys, message):
    with pytest.raises(jh.InputError, match=message):
        scenario_of(truth, **keys)


def test_a_cap_at_the_usual_default_is_another_study_for_a_general_model():
    general = {"fit": {"shared": "y.sd"}}
    capped, usual = scenario_of(max_sweeps=128_000, **general), scenario_of(**general)
    assert fingerprint(capped, 0) != fingerprint(usual, 0)


def test_a_truth_from_the_prior_has_that_distribution_and_gives_it_to_the_fit():
    design = {"truth": {"from": "prior", "family": "poisson"}, "states": 2, "length": 50}
    (scenario,) = load_design(design | {"prior": {"transition": [[8, 2], [1, 1]]}}).scenarios
    found = drawn(scenario, 1024)
    np.testing.assert_allclose(found.model.transition.mean(0), [[0.8, 0.2], [0.5, 0.5]], atol=0.03)
    rates = found.model.emission.rate
    assert (rates.mean(), rates.var()) == pytest.approx((5, 12.5), rel=0.15)
    assert (
        np.corrcoef(np.take_along_axis(rates, found.states, 1).mean(1), found.y.mean(1))[0, 1]
        > 0.98
    )
    prior = scenario.fittings[0].specification.prior
    np.testing.assert_allclose(jax.tree.leaves(prior.emission), [2, 0.4])


def test_scenarios_that_differ_only_in_their_fit_have_the_same_data():
    factors = {
        "fit.family": ["gamma", "gaussian"],
        "fit.method": ["em", "gibbs"],
        "missing": [0.0, 0.1],
    }
    truth = {"transition": MOVES, "emission": {"family": "gamma", "mean": [1, 5], "sd": [1, 2]}}
    scenarios = load_design({"truth": truth, "length": 500, "factors": factors}).scenarios
    assert len({x.data_identity for x in scenarios}) == 2
    np.testing.assert_array_equal(drawn(scenarios[0]).y, drawn(scenarios[6]).y)
    assert [x.settings.method for x in scenarios[::2]] == ["em", "gibbs"] * 2


def test_a_term_may_have_a_dot_and_several_columns():
    effects = {"mean": {"I(0.5 * x)": [1, 2]}, "transition": {"cyclic(time, 24)": [0.5, -1]}}
    true = true_values(scenario_of({"effects": effects}, covariates=NORMAL))
    assert true["effects.mean.I(0.5 * x)[1]"] == 2
    assert true["effects.transition.cyclic(time, 24)[cos][1,0]"] == -1
    assert "effects.transition.cyclic(time, 24)[cos][1,1]" not in true


@pytest.mark.parametrize(
    ("truth", "keys", "message"),
    [
        ({}, {"lengths": [5], "length": 5}, "length or lengths"),
        (
            {},
            {"method": "em", "fit": {"method": "em"}},
            "both at the top, or as a factor, and under",
        ),
        ({}, {"fit": {"famly": "gamma"}}, "did you mean fit.family"),
        ({}, {"states": 3}, "give fit.states"),
        ({}, {"missing": [0.1, 0.2, 0.3]}, "one for each of 2 states"),
        ({}, {"covariates": {"x": {"kind": "gauss"}}}, r"covariates\.x\.kind is 'gauss'"),
        (
            {},
            {"covariates": {"x": {"kind": "normal", "bye": 1}}},
            r"unknown key covariates\.x\.bye",
        ),
        ({}, {"covariates": {"y": {"kind": "normal"}}}, "y is an outcome"),
        ({}, {"fit": {"formula": "transition ~ z"}}, "no column z"),
        ({}, {"fit": {"family": "categorical"}}, "cannot be fitted as categorical"),
        ({}, {"fit": {"states": [2, 3], "formula": "y ~ (1 | id)"}}, "no AIC or BIC"),
        ({}, {"fit": {"continuous": True, "copies": 2}}, "no meaning in continuous time"),
        ({"effects": {"transition": {"z": 1}}}, {}, "no column z"),
        ({"effects": {"men": {"x": 1}}}, {"covariates": NORMAL}, "'men' is not a part"),
        ({"effects": {"mean": {"x": [1, 2, 3]}}}, {"covariates": NORMAL}, r"shape \(2,\)"),
        (
            {"effects": {"transition": {"x": np.eye(2)}}},
            {"covariates": NORMAL},
            "diagonal must be 0",
        ),
        ({"effects": {"mean": {"__import__('os')": 1}}}, {}, "not a function"),
        ({"emission": MOVES}, {"outliers": {"share": 0.1, "add": 5}}, "no such outcome"),
        ({"emission": MOVES, "effects": {"probs": {"ar(1)": 1}}}, {}, r"ar\(\) is for the mean"),
        ({"intensity": [[0, 1], [1, 0]]}, {}, "transition has no meaning"),
        (
            {"transition": None, "intensity": [[0, 1], [1, 0]], "effects": {"mean": {"ar(1)": 1}}},
            {},
            "count steps",
        ),
        ({"kinds": [{"share": 0.5}, {"share": 0.4}]}, {}, "sum to 0.9"),
        ({"from": "prior"}, {"states": 2}, "takes no transition"),
        ({"from": "nowhere.nc"}, {}, "no such saved fit"),
    ],
)
def test_a_mistake_is_named(truth, keys, message):
    with pytest.raises(jh.InputError, match=message):
        scenario_of(truth, **keys)


@pytest.mark.parametrize("name", ["pohle", "mcclintock", "mildiner", "ryden", "power"])
def test_the_designs_after_published_studies_load(name):
    assert load_design(name).table["aims"]
