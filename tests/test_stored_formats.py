"""What users stored with a released version opens whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxhmm as jh
from jaxhmm.study import manifest
from tests.stored.store_format_1 import table
from tests.support import assert_trees_close

FORMAT_1 = Path(__file__).parent / "stored" / "format-1"
ANSWERS = json.loads((FORMAT_1 / "answers.json").read_text())


@pytest.mark.parametrize("name", ANSWERS)
def test_a_fit_of_format_1_opens_whole_and_can_be_saved_again(name, tmp_path):
    fit, answers = jh.load(FORMAT_1 / f"{name}.nc"), ANSWERS[name]
    assert fit.estimates["estimate"].tolist() == answers["estimate"]
    assert list(fit.notices) == answers["notices"]
    assert list(fit.data.rows) == answers["columns"]
    if name != "wide":
        assert fit.data.rows["note"].isna().tolist() == table()["note"].isna().tolist()
    fit.save(tmp_path / "again.nc")
    again = jh.load(tmp_path / "again.nc")
    assert_trees_close(again.drawn, fit.drawn, rtol=0)
    assert str(again) == str(fit)


@pytest.mark.parametrize(
    "name", [x if x == "uneven" else pytest.param(x, marks=pytest.mark.slow) for x in ANSWERS]
)
def test_a_fit_of_format_1_decodes_its_own_table_as_it_did(name):
    fit, answers = jh.load(FORMAT_1 / f"{name}.nc"), ANSWERS[name]
    for rows in (None, None if name == "wide" else table()):
        np.testing.assert_allclose(fit.decode(rows)["p_state_1"], answers["p_state_1"], atol=2e-6)
        np.testing.assert_allclose(fit.score(rows)["log_likelihood"], answers["log_likelihood"])
    assert fit.plot("states").axes


@pytest.fixture
def study(tmp_path):
    return Path(shutil.copytree(FORMAT_1 / "study", tmp_path / "study"))


def test_a_study_of_format_1_gives_its_tables_again(study):
    jh.report_study(study)
    for name in ("summary.csv", "parameters.csv"):
        found, stored = (pd.read_csv(folder / name) for folder in (study, FORMAT_1 / "study"))
        pd.testing.assert_frame_equal(found[list(stored)], stored, rtol=1e-6)


def test_a_study_of_format_1_keeps_the_meaning_that_its_design_had(study, tmp_path):
    then, now = (
        manifest.design_for(folder, FORMAT_1 / "design.toml").scenarios[-1]
        for folder in (study, tmp_path / "new")
    )
    old, new = (x.fittings[0].specification.terms["transition"][0].prior for x in (then, now))
    assert (old.weight, old.other_degrees, new.weight) == (1, 1, None)
    assert tuple(x.truth.subjects.spreads[2].root.max() for x in (then, now)) == pytest.approx(
        (0.2, 0)
    )
    assert (then.key(0) == now.key(0)).all()

    (tmp_path / "new").mkdir()
    manifest.begin(
        tmp_path / "new", manifest.design_for(tmp_path / "new", FORMAT_1 / "design.toml")
    )
    with pytest.raises(jh.InputError, match="defaults of another version"):
        jh.merge_studies([study, tmp_path / "new"], tmp_path / "both")


@pytest.mark.slow
def test_a_study_of_format_1_grows(study):
    stored = {path: path.read_bytes() for path in study.glob("replicates/*/*.nc")}
    result = jh.run_study(FORMAT_1 / "design.toml", study, replicates=5)
    assert (result.summary["replicates"] == 5).all()
    assert all(path.read_bytes() == content for path, content in stored.items())
    assert json.loads((study / "study.json").read_text())["format_version"] == 1
