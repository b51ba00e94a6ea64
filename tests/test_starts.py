"""Default starts reach the main mode, and under the labels that a prior asks for."""

import numpy as np
import pytest

import jaxhmm as jh
from jaxhmm.study import page as report
from jaxhmm.study.design import load_design

LADDER = {
    "truth": jh.HMM([[0.9, 0.1, 0], [0.1, 0.8, 0.1], [0, 0.3, 0.7]], jh.Poisson([2, 15, 40])),
    "length": 200,
    "sweeps": 200,
    "replicates": 32,
}
ZEROS = {"prior.transition": [[1, 1, 0], [1, 1, 1], [0, 1, 1]]}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gibbs", "em"])
def test_no_replicate_is_left_with_its_states_in_the_wrong_places(method, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "report", lambda *arguments: "")
    summary = jh.run_study(LADDER | ZEROS | {"method": method}, tmp_path).summary
    assert not summary["mislabelled"].any()
    assert summary["rmse"][1] < 1


def test_other_orders_are_tried_only_if_something_tells_the_states_apart():
    def tries(**options):
        return load_design(LADDER | options).scenarios[0].fittings[0].search.tries_labels

    assert not tries()
    assert not tries(initial="estimated", prior={"emission": {"shape": 2, "rate": 0.1}})
    assert tries(**ZEROS)
    assert tries(prior={"emission": {"shape": [2, 15, 40], "rate": 1}})
    assert tries(initial="fixed", start={"initial": [0.8, 0.1, 0.1]})


@pytest.mark.slow
def test_six_states_take_the_places_that_their_prior_gives_them():
    means, rng = 10.0 * np.arange(6), np.random.default_rng(0)
    y = rng.normal(np.repeat(rng.permutation(np.tile(means, 5)), 10))
    prior = jh.Prior(emission=jh.NormalInverseGamma(means, 0.1, 1, 1))
    fit = jh.fit(y, 6, family="gaussian", prior=prior)
    np.testing.assert_allclose(fit.model.emission.mean, means, atol=0.6)
