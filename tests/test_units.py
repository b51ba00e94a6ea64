"""One number never serves two units."""

import numpy as np
import pytest

import jaxhmm as jh
from jaxhmm.study.design import load_design
from jaxhmm.study.tables.parameters import block_rows
from tests.studied import scores_of

STICKY = [[0.9, 0.1], [0.2, 0.8]]
TIMES = {"family": "gaussian", "mean": [400, 650], "sd": [50, 120]}
CHOICES = {"probs": [[0.8, 0.2], [0.1, 0.9]]}


def scenario_of(emission, between=None):
    truth = {"transition": STICKY, "emission": emission, "between": between}
    return load_design({"length": 10, "sequences": 2, "truth": truth}).scenarios[0]


@pytest.mark.parametrize(
    ("emission", "between", "sds"),
    [
        (TIMES, {"emission": 5}, [0, 0, 5, 5, 0]),
        (TIMES, {"transition": [0, 1], "mean": [30, 60], "sd": 0.1}, [0, 1, 30, 60, 0.1, 0.1]),
        ([CHOICES, {"family": "poisson", "rate": [1, 5]}], {"emission": 2}, [0, 0, 2, 2, 2, 2]),
        ([TIMES, CHOICES], {"emission": [{"mean": 5}, {"probs": 1}]}, [0, 0, 5, 5, 0, 1, 1]),
    ],
)
def test_each_parameter_has_its_own_sd_between_subjects(emission, between, sds):
    spreads = scenario_of(emission, between).truth.subjects.spreads
    found = np.concatenate([x.root.max(1).ravel() for x in spreads])
    np.testing.assert_allclose(found, sds, rtol=1e-6)


@pytest.mark.parametrize(
    ("emission", "between", "message"),
    [
        ([TIMES, CHOICES], {"emission": 5}, "outcomes of different units"),
        ([TIMES, TIMES], {"mean": 5}, "outcomes of different units"),
        (TIMES, {"sd": 50}, "on a log scale"),
        (TIMES, {"means": 5}, "did you mean mean"),
        (TIMES, {"mean": [1, 2, 3]}, "one for each of 2 states"),
        (TIMES, {"mean": -1}, "0 or above"),
        (TIMES, {"mean": 1, "emission": 1}, "not both"),
    ],
)
def test_an_unclear_sd_between_subjects_is_refused(emission, between, message):
    with pytest.raises(jh.InputError, match=message):
        scenario_of(emission, between)


@pytest.mark.parametrize(
    "emissions",
    [
        ["emission.outcomes[0].mean[0]", "emission.outcomes[1].probs[0,0]"],
        ["emission.scale[0]", "emission.shape[0]"],
    ],
)
def test_a_block_of_mixed_units_has_only_the_measures_without_one(emissions):
    truth = np.tile([0.9, 0.1, 400, 0.8], (4, 1))
    names = ["transition[0,0]", "transition[0,1]", *emissions]
    transition, emission = block_rows(
        scores_of(names, *(truth * x for x in (1, 1.1, 0.9, 1.3, 0.1)))
    )
    assert transition["bias"] == pytest.approx(0.05)
    assert np.isnan([emission[name] for name in ("bias", "rmse", "interval_width")]).all()
    assert (emission["relative_rmse"], emission["coverage"]) == pytest.approx((0.1, 1))


def test_a_plan_has_one_target_for_one_unit():
    model = jh.HMM(STICKY, jh.Gaussian([400, 650], [50, 120]))
    with pytest.raises(jh.InputError, match="--block transition or --block emission"):
        jh.plan(model, width=0.1)
