"""From a fit to a study."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxhmm as jh
from jaxhmm.study import page as report
from jaxhmm.study.design import load_design
from tests.support import command
from tests.test_stored_formats import FORMAT_1
from tests.test_study_truths import drawn, true_values


def scenario_from(fit, **keys):
    return load_design({"truth": {"from": fit} | keys.pop("truth", {})} | keys).scenarios[0]


def test_the_truth_has_a_fits_estimates_and_the_layout_of_its_data():
    fit = jh.load(FORMAT_1 / "covariate.nc")
    scenario = scenario_from(fit)
    true = true_values(scenario)
    for block, table in (("transition", fit.transition), ("effects", fit.effects)):
        values = [x for name, x in true.items() if name.startswith(block)]
        np.testing.assert_allclose(values, table["estimate"], rtol=1e-5)
    assert (scenario.settings.method, scenario.settings.initial) == fit.settings[:2]
    found = drawn(scenario, 2)
    np.testing.assert_array_equal(scenario.truth.layout.lengths, fit.data.lengths)
    np.testing.assert_array_equal(np.isnan(found.y[1]), np.isnan(fit.data.sequences().values))
    (x,) = found.covariates.values()
    is_given = ~np.isnan(fit.data.variables[:, 0])
    np.testing.assert_allclose(x[1][is_given], fit.data.variables[is_given, 0])

    name = fit.data.columns.designs[0].names[0]
    larger = scenario_from(
        fit, sequences=7, length=500, truth={"effects": {"transition": {name: 2}}}
    )
    assert larger.truth.layout.lengths.tolist() == [500] * 7
    assert true_values(larger)[f"effects.transition.{name}[0,1]"] == pytest.approx(2)


def test_a_multilevel_fit_gives_its_sds_between_subjects():
    fit = jh.load(FORMAT_1 / "multilevel.nc")
    scenario = scenario_from(str(FORMAT_1 / "multilevel.nc"))
    true = true_values(scenario)
    for block, table in (("between", fit.between), ("effects", fit.effects)):
        values = [x for name, x in true.items() if name.startswith(block)]
        np.testing.assert_allclose(
            np.sort(np.abs(values)), np.sort(np.abs(table["estimate"])), rtol=1e-5
        )
    assert scenario.options[0].columns.by_subject


@pytest.mark.slow
def test_the_template_of_a_fit_runs_and_its_study_outlives_the_fit(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(report, "report", lambda *arguments: "")
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"id": np.repeat([1, 2, 3], [90, 150, 60]), "dose": rng.normal(50, 9, 300)}
    )
    table["day"] = table.groupby("id").cumcount()
    table['re"ply'] = 4 * (np.arange(300) // 8 % 2) + 0.1 * table["dose"] + rng.normal(size=300)
    options = {"sequence": "id", "time": "day", "method": "em", "shared": 're"ply.sd'}
    formula = '`re"ply` ~ dose + lag(`re"ply`)'
    fit = jh.fit(table.drop([10, 11]), 2, outcome='re"ply:gaussian', formula=formula, **options)
    fit.save("pilot.nc")

    assert command(monkeypatch, "study", "template", "pilot.nc") == 0
    (tmp_path / "trust.toml").write_text(capsys.readouterr().out)
    result = jh.run_study("trust.toml", "out", replicates=32)
    effects = result.parameters.query("block == 'effects'")
    np.testing.assert_allclose(np.sort(effects["truth"]), np.sort(fit.effects["estimate"]))
    np.testing.assert_allclose(np.sort(effects["model_se"]), np.sort(fit.effects["sd"]), rtol=0.2)
    assert result.parameters["coverage"].mean() > 0.88

    (tmp_path / "pilot.nc").unlink()
    again = jh.replay("out", 3)
    assert again.matches_stored
    np.testing.assert_array_equal(np.isnan(again.y.values), np.isnan(fit.data.values[:, 0]))
    kept = json.dumps(json.loads((tmp_path / "out" / "study.json").read_text()))
    assert str(table['re"ply'][5]) not in kept
