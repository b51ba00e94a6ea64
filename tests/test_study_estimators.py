"""Studies beyond one complete categorical sequence, and the planner."""

import jax
import numpy as np
import pytest

import jaxhmm as jh
from jaxhmm.inference.estimators.estimator import Estimate
from jaxhmm.posterior.symmetry import Orders
from jaxhmm.study import page as report
from jaxhmm.study.design import load_design
from jaxhmm.study.fisher import variance_per_step
from tests.studied import compared_with_truth

TRANSITION = [[0.9, 0.1], [0.2, 0.8]]


@pytest.fixture(autouse=True)
def without_reports(monkeypatch):
    monkeypatch.setattr(report, "report", lambda *arguments: "")


@pytest.mark.slow
def test_estimators_are_compared_on_the_same_data_sets(tmp_path):
    design = {
        "truth": jh.HMM(TRANSITION, jh.Poisson([20, 2]), [0.5, 0.5]),
        "length": 150,
        "sequences": 2,
        "missing": 0.2,
        "initial": "fixed",
        "sweeps": 400,
        "starts": 1,
        "replicates": 128,
        "factors": {"method": ["gibbs", "em"]},
    }
    summary = jh.run_study(design, tmp_path).summary
    np.testing.assert_allclose(summary["coverage"], 0.95, atol=0.04)
    np.testing.assert_allclose(summary["rmse"][:2], summary["rmse"][2:], rtol=0.1)
    assert not summary[["failed", "mislabelled"]].any().any()
    gibbs, em = (jh.replay(tmp_path, 5, {"method": x}) for x in ("gibbs", "em"))
    np.testing.assert_array_equal(gibbs.y.values, em.y.values)
    assert 0.1 < np.isnan(em.y.values).mean() < 0.3
    assert gibbs.matches_stored
    assert em.matches_stored


@pytest.mark.slow
def test_a_multilevel_study_covers_the_groups_parameters(tmp_path):
    between = {"transition": 1, "emission": 1}
    truth = {"transition": TRANSITION, "emission": [[0.97, 0.03], [0.04, 0.96]], "between": between}
    design = {"truth": truth, "start": "truth", "length": 100, "sequences": 32, "draws": 450}
    design |= {"multilevel": True, "min_ess": 30, "max_sweeps": 2400, "replicates": 96}
    summary = jh.run_study(design, tmp_path).summary
    np.testing.assert_allclose(summary["coverage"], 0.95, atol=0.05)
    assert (summary["rmse"] < 0.04).all()


@pytest.mark.slow
def test_the_planner_finds_the_length_that_the_textbook_gives_for_a_visible_chain():
    model = jh.HMM(TRANSITION, jh.Categorical(np.eye(2)))
    found = jh.plan(model, width=0.1)
    exact = (2 * 1.96 / 0.1) ** 2 * 0.2 * 0.8 / (1 / 3)  # the second state has a third of the steps
    assert found.information_length == pytest.approx(exact, rel=0.08)
    assert found.length == pytest.approx(exact, rel=0.15)
    assert found.limiting.startswith("transition[1")
    widths = found.trials.set_index("length")["interval_width"]
    assert widths[found.length] <= 0.1 < widths[widths.index < found.length].iloc[-1]

    assert jh.plan(model, rmse=1e-4).length is None
    with pytest.raises(jh.InputError, match="one target"):
        jh.plan(model)


def test_the_planner_says_when_no_length_is_enough():
    alike = jh.HMM(TRANSITION, jh.Categorical([[0.5, 0.5], [0.5, 0.5]]))
    assert np.isinf(variance_per_step(alike, 0)[:4]).all()
    on_the_boundary = alike.replace(emission=jh.Categorical([[1, 1e-30], [0.1, 0.9]]))
    assert np.isfinite(variance_per_step(on_the_boundary, 0)).all()
    found = jh.plan(alike, width=0.3)
    assert found.length is None
    assert "too weakly identified" in str(found)
    with pytest.raises(jh.InputError, match=r"leaves states 1 \(counting"):
        jh.plan(alike.replace(transition=[[0.9, 0.1], [0, 1]]), width=0.3)


def test_a_parameter_that_hardly_differs_between_states_does_not_decide_their_labels():
    truth = jh.HMM([[0.9, 0.1], [0.1, 0.9]], jh.Gaussian([0, 5], [1, 1.05]))
    (scenario,) = load_design({"truth": truth, "length": 9}).scenarios
    estimate = jax.device_get(truth.replace(emission=jh.Gaussian([0.1, 4.9], [1.2, 0.9])))
    summaries = jax.tree.map(lambda x: np.stack([x] * 6), estimate)
    found = Estimate(summaries, estimate, Orders.unrestricted(2), False, True, None, None)
    assert not compared_with_truth(found, scenario).flags["switched"]
