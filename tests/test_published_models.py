"""Models from other libraries' manuals, from their tables and with no starting values."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest

import jaxhmm as jh
from experiments.published_models import CASES
from tests.support import OUTSIDE_DATA, command, needs_outside_data

pytestmark = needs_outside_data

QUICK = "funds rate, lagged"
NAMES = [x if x == QUICK else pytest.param(x, marks=pytest.mark.slow) for x in CASES]


@pytest.fixture
def fitted(monkeypatch, capsys):
    def fit(name, method):
        table = OUTSIDE_DATA / "data" / f"{CASES[name].table}.csv"
        options = [*shlex.split(CASES[name].options), "--method", method, "--json"]
        assert command(monkeypatch, "fit", table, *options) == 0
        return json.loads(capsys.readouterr().out)

    return fit


@pytest.mark.parametrize("name", NAMES)
def test_both_point_methods_reach_the_peers_maximum(name, fitted):
    case = CASES[name]
    for method in ("em", "gradient"):
        fit = fitted(name, method)
        assert fit["log_likelihood"] == pytest.approx(case.log_likelihood, abs=0.002)
        assert fit["parameters"] == case.parameters
        assert fit["aic"] == pytest.approx(2 * case.parameters - 2 * case.log_likelihood, abs=0.01)
        assert all("on the boundary" in notice for notice in fit["notices"])


@pytest.mark.parametrize("method", ["em", "gradient"])
def test_the_standard_errors_are_those_of_statsmodels(method, fitted):
    table = pd.DataFrame(fitted(QUICK, method)["estimates"])
    for rows, wanted in [
        ("block == 'transition' and to == 1", [0.120262, 0.049592]),
        ("block == 'intercept'", [0.288666, 0.118384]),
        ("block == 'effect'", [0.033723, 0.018503]),
    ]:
        np.testing.assert_allclose(table.query(rows)["sd"], wanted, rtol=1e-3)
    sd = table.query("parameter == 'sd'").iloc[0]
    assert 2 * sd["estimate"] * sd["sd"] == pytest.approx(0.049606, rel=1e-3)  # of the variance


@pytest.mark.slow
@pytest.mark.parametrize("name", [x for x in CASES if x != "business cycle"])  # see the manual
def test_gibbs_converges_by_default(name, fitted):
    fit = fitted(name, "gibbs")
    table = pd.DataFrame(fit["estimates"])
    assert table["rhat"].max() <= 1.01
    assert table["ess"].min() >= 400
    assert fit["parameters"] == CASES[name].parameters


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:There is no interval")
def test_a_maximum_that_few_starts_reach_is_found_from_any_seed():
    options = {"formula": "fedfunds ~ lag(fedfunds) + ogap + inf", "shared": "fedfunds.sd"}
    table = OUTSIDE_DATA / "data" / "fedfunds.csv"
    for seed in range(3):
        fit = jh.fit(table, 3, outcome="fedfunds:gaussian", method="em", seed=seed, **options)
        assert fit.log_likelihood == pytest.approx(-180.806, abs=0.002)  # the next is -182.272
