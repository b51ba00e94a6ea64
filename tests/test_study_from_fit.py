"""From a fit to a study."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxhmm as jh
from jaxhmm.study import page as report
from jaxhmm.study.design import load_design
from jaxhmm.study.manifest import fingerprint
from jaxhmm.study.settings import Settings
from jaxhmm.study.truth.from_fit import layout_in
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


def test_a_design_changes_only_what_it_names_of_a_fit():
    fit = jh.load(FORMAT_1 / "multilevel.nc")
    before = true_values(scenario_from(fit))
    changes = {"between": {"transition": 0.25}, "transition": {"stay": 0.75}}
    after = true_values(scenario_from(fit, truth=changes))
    assert (after["between.transition[0,1]"], after["transition[0,0]"]) == (0.25, 0.75)
    others = [x for x in before if x.startswith("between") and "transition" not in x]
    assert [after[x] for x in others] == [before[x] for x in others] != []

    with_gaps = jh.load(FORMAT_1 / "covariate.nc")
    complete, usual = scenario_from(with_gaps, missing=0), scenario_from(with_gaps)
    assert fingerprint(complete, 0) != fingerprint(usual, 0)


@pytest.mark.parametrize("arm", [[0] * 12 + [1] * 12, [0, 1] * 12])
@pytest.mark.parametrize("sequences", [2, 12, 16, 24, 36])
def test_any_number_of_sequences_keeps_the_balance_of_a_fits_groups(arm, sequences):
    covariates = {"arm": {"values": np.repeat(arm, 3).tolist(), "categories": ["none", "drug"]}}
    record = dict.fromkeys(("subject_of_sequence", "intervals", "known"))
    record |= {"lengths": [3] * 24, "covariates": covariates, "gaps": [[]]}
    layout, _, _ = layout_in(record, Settings(truth={}, sequences=sequences))
    assert layout.covariates["arm"].values.mean() == 0.5
    drawn_anew = Settings(truth={}, covariates={"arm": {"kind": "binary"}})
    assert layout_in(record, drawn_anew)[0].covariates["arm"].categories == ("none", "drug")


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
    again.to_datatree().to_netcdf("replicate.nc", engine="h5netcdf")
    np.testing.assert_array_equal(np.isnan(again.y.values), np.isnan(fit.data.values[:, 0]))
    kept = json.dumps(json.loads((tmp_path / "out" / "study.json").read_text()))
    assert str(table['re"ply'][5]) not in kept
