"""From a table to a result. Tests share a few fits, since each new shape has to be compiled."""

import dataclasses
import io
import json
import re
import subprocess
import sys

import arviz_stats
import jax
import numpy as np
import pandas as pd
import pytest
import xarray
from scipy import stats

import jaxhmm as jh
from jaxhmm.analysis import decoding, estimates, notices
from jaxhmm.analysis.fitted import Drawn
from jaxhmm.analysis.folder import _decoded_rows
from jaxhmm.data.tables import limits
from jaxhmm.files.writing import write_csv
from tests.support import OUTSIDE_DATA, assert_trees_close, command, needs_outside_data

LABELS = ["<b>$x^$", "=1+1", "None"]
MODEL = f"""
transition = [[0.8, 0.2], [0.1, 0.9]]
[[emission]]
name = "rt"
family = "gaussian"
mean = [1e9, 1.000000004e9]
sd = [1, 2]
[[emission]]
name = "gaze"
categories = {json.dumps(LABELS)}
probs = [[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]]
"""
OPTIONS = ["--outcome", "rt:gaussian", "gaze", "--sequence", "sequence", "--time", "time"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A simulated file with a gap, shuffled, and the output of its default fit."""
    folder = tmp_path_factory.mktemp("fit")
    (folder / "model.toml").write_text(MODEL)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert (
            command(
                patch,
                "simulate",
                "model.toml",
                "--length",
                300,
                "--sequences",
                3,
                "--out",
                "all.csv",
            )
            == 0
        )
        table = pd.read_csv("all.csv", keep_default_na=False).drop(range(40, 45))
        table.sample(frac=1, random_state=0).to_csv("data.csv", index=False)
        assert command(patch, "fit", "data.csv", *OPTIONS, "--states", 2, "--out", "out") == 0
    return folder


@pytest.fixture(scope="module")
def fit(folder):
    return jh.load(folder / "out")


def test_the_default_fit_finds_the_truth_in_the_stated_order(fit):
    assert not fit.notices
    truth = [0.8, 0.2, 0.1, 0.9, 1e9, 1e9 + 4, 1, 2, 0.8, 0.15, 0.05, 0.1, 0.2, 0.7]
    found = fit.estimates[: len(truth)]
    assert (abs(found["estimate"] - truth) < 3.5 * found["sd"]).all()
    assert found["sd"].max() < 0.15
    assert fit.emission["category"].tolist()[4:7] == LABELS
    np.testing.assert_allclose(
        fit.stay["estimate"], 1 / (1 - np.diag(fit.model.transition)), rtol=0.03
    )
    assert "5 missing steps" in str(fit)


def test_states_are_joined_to_the_rows_that_they_came_from(fit, folder):
    decoded = fit.decode()
    assert decoded["time"].tolist() == pd.read_csv(folder / "data.csv")["time"].tolist()
    for column in ("state", "viterbi"):
        assert (decoded[column] == decoded["true_state"]).mean() > 0.95
    np.testing.assert_allclose(decoded["p_state_1"] + decoded["p_state_2"], 1)
    assert (decoded["state"] == 2).mean() == pytest.approx(2 / 3, abs=0.1)


def test_long_data_are_decoded_and_written_in_blocks_as_if_whole(fit, monkeypatch):
    def written():
        file = io.BytesIO()
        write_csv(file, _decoded_rows(fit))
        return file.getvalue()

    whole, residuals = written(), fit.residuals_by_step
    monkeypatch.setattr(limits, "_BLOCK", 37)
    assert written() == whole
    assert len(pd.read_csv(io.BytesIO(whole))) == len(fit.data.rows) > 74
    for name, in_blocks in decoding.residuals(fit, fit.data).items():
        np.testing.assert_allclose(in_blocks, residuals[name], atol=1e-9)


def test_the_right_model_passes_its_checks_and_has_normal_residuals(fit):
    checks = fit.check()
    assert not checks["fails"].any()
    rows = fit.decode().sort_values(["sequence", "time"])
    follows = (rows["time"].diff() == 1) & (rows["gaze"] != rows["gaze"].shift())
    assert checks.query("check == 'switches'")["observed"].item() == follows.sum()
    for name in ("rt", "gaze"):
        assert stats.kstest(fit.residuals()[f"{name}_residual"], "norm").pvalue > 0.01


def test_forecasts_reach_the_stationary_mixture_and_scores_add_up(fit):
    far = fit.forecast(60).iloc[-1]
    assert far["p_state_1"] == pytest.approx(fit.stationary["estimate"][0], abs=0.01)
    shares, (mean, sd) = (
        far[["p_state_1", "p_state_2"]].to_numpy(float),
        jax.tree.leaves(fit.model.emission)[:2],
    )
    for end, share in (("rt_lower", 0.025), ("rt_upper", 0.975)):
        assert shares @ stats.norm.cdf(far[end], mean, sd) == pytest.approx(share, abs=0.005)
    with jax.enable_x64(True):
        at_the_mean = float(jh.log_likelihood(fit.model, fit.data.sequences()))
    assert fit.score()["log_likelihood"].sum() == pytest.approx(at_the_mean, abs=6)


def test_a_saved_fit_is_whole_and_arviz_reads_it(fit, tmp_path):
    rows = fit.data.rows.assign(
        day=pd.Timestamp("2024-01-31", tz="UTC"),
        flag=True,
        kind=pd.Categorical(fit.data.rows["gaze"]),
        n=pd.array([None, 2] * 447 + [1]),
    ).set_index(["sequence", "time"], drop=False)
    awkward = dataclasses.replace(fit, data=dataclasses.replace(fit.data, rows=rows))
    awkward.save(tmp_path / "again.nc")
    again = jh.load(tmp_path / "again.nc")
    pd.testing.assert_frame_equal(again.data.rows, rows)
    pd.testing.assert_frame_equal(again.estimates, fit.estimates)
    assert_trees_close(again.draws, fit.draws, rtol=0)
    assert str(again) == str(fit)
    rhat = arviz_stats.rhat(xarray.load_datatree(tmp_path / "again.nc"))["transition"]
    np.testing.assert_allclose(rhat.to_numpy().ravel(), fit.transition["rhat"], rtol=1e-3)


def test_damaged_and_newer_files_are_refused(folder, tmp_path):
    content = (folder / "out" / "fit.nc").read_bytes()
    middle = len(content) // 2
    for broken in (content[:middle], content[:middle] + b"x" * 9 + content[middle + 9 :], b"id,y"):
        (tmp_path / "fit.nc").write_bytes(broken)
        with pytest.raises(jh.InputError, match="is damaged"):
            jh.load(tmp_path)
    xarray.Dataset(attrs={"jaxhmm_fit_format": 99}).to_netcdf(
        tmp_path / "new.nc", engine="h5netcdf"
    )
    with pytest.raises(jh.InputError, match="newer jaxhmm"):
        jh.load(tmp_path / "new.nc")


def test_labels_stay_text_in_every_output(fit, folder):
    page = (folder / "out" / "report.html").read_text()
    assert page.count('<img src="data:') == 9
    assert not re.search(r'(src|href)="(?!data:)|<script', page)
    for html in (page, fit._repr_html_()):
        assert "&lt;b&gt;$x^$" in html
        assert "<b>" not in html
    for name in ("emission.csv", "states.csv", "checks.csv"):
        assert ",'=1+1," in (folder / "out" / name).read_text()


def test_the_commands_use_a_saved_fit_and_replace_nothing_unasked(fit, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def printed(*arguments):
        assert command(monkeypatch, *arguments) == 0
        return pd.read_csv(io.StringIO(capsys.readouterr().out))

    assert (printed("decode", "out", "all.csv").eval("state == true_state")).mean() > 0.95
    assert printed("score", "out/fit.nc", "all.csv")["steps"].tolist() == [300] * 3
    assert len(printed("forecast", "out", "--steps", 60)) == 180
    assert list(printed("simulate", "out")) == ["sequence", "time", "rt", "gaze", "true_state"]
    (folder / "new.csv").write_text("sequence,time,rt,gaze\n1,1,3,down\n")
    for arguments, message in [
        (["decode", "out", "new.csv"], "'down' at line 2, which is not one of its categories"),
        (["decode", "out", "--out", "all.csv"], "all.csv exists"),
        (["fit", "data.csv", *OPTIONS, "--states", 2, "--out", "out"], "already holds a fit"),
        (
            ["fit", "out/states.csv", *OPTIONS, "--states", 2, "--out", "out", "--overwrite"],
            "is input",
        ),
        (["fit", "data.csv", *OPTIONS, "--states", 99], "states is 99"),
    ]:
        assert command(monkeypatch, *arguments) == 2
        assert message in capsys.readouterr().err


def test_short_chains_and_different_modes_are_reported_first(fit, folder, monkeypatch, capsys):
    short = ["--states", 2, "--draws", 10, "--thin", 1, "--json"]
    assert command(monkeypatch, "fit", folder / "data.csv", *OPTIONS, *short) == 0
    out, err = capsys.readouterr()
    assert "have not converged" in json.loads(out)["notices"][0]
    assert "READ THIS FIRST" in err

    apart = jax.tree.map(np.copy, fit.draws)
    apart.emission.outcomes[0].sd[0] += 1
    table = estimates.of_draws(Drawn(apart), fit.data)
    (notice,) = notices.of_draws(Drawn(apart), fit.data, table, fit.settings)
    assert "different modes: they put the sd of rt" in notice


def test_a_wild_value_is_reported_first_and_the_fit_is_saved_before_it_is_printed(
    folder, monkeypatch, capsys, tmp_path
):
    table = pd.read_csv(folder / "data.csv", keep_default_na=False)
    table.loc[498, "rt"] = 999
    table.to_csv(tmp_path / "wild.csv", index=False)
    assert command(monkeypatch, "decode", folder / "out", tmp_path / "wild.csv") == 0
    assert "1 wild value: 999, at line 500" in capsys.readouterr().err

    def fail(*_):
        raise OSError("the terminal is gone")

    monkeypatch.setattr("jaxhmm.cli.fit_command._show", fail)
    options = [*OPTIONS, "--states", 2, "--thin", 1, "--out", tmp_path / "out"]
    assert command(monkeypatch, "fit", tmp_path / "wild.csv", *options) == 1
    assert "1 wild value: 999, at line 500" in jh.load(tmp_path / "out").notices[0]
    assert "More states" not in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize("words", ["decode a --out b --out c", "study run a --out b --out c"])
def test_no_command_drops_a_repeated_option(words, monkeypatch, capsys):
    assert command(monkeypatch, *words.split()) == 2
    assert "--out takes one value" in capsys.readouterr().err


@pytest.mark.slow
def test_a_comparison_prefers_the_true_states_despite_a_rare_category():
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.random((12, 30)) < 0.1, 1) % 2
    wide = pd.DataFrame(np.where(rng.random(states.shape) < 0.1, 1 - states, states) + 1)
    wide.iloc[3, 20] = 9
    with pytest.warns(jh.FitWarning, match="on the boundary"):
        found = jh.fit(wide, states=[1, 2], wide=(0, 29), method="em")
    one, two = found.table.to_dict("records")
    counts = np.unique(wide, return_counts=True)[1]
    assert one["log_likelihood"] == pytest.approx(counts @ np.log(counts / 360))
    assert (one["parameters"], two["parameters"]) == (2, 7)
    assert two["bic"] == pytest.approx(7 * np.log(360) - 2 * two["log_likelihood"])
    assert 0 < two["log_likelihood"] - two["held_out"] < 20
    assert found.chosen.states == 2
    assert found.fits[1].emission["sd"][0] == pytest.approx(
        np.sqrt(counts[0] * (360 - counts[0]) / 360**3)
    )


def test_help_answers_without_jax():
    script = "import sys, jaxhmm.cli as c\ntry: c.main()\nfinally: assert 'jax' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-c", script, "fit", "--help"], capture_output=True, check=True
    )
    assert b"--outcome" in done.stdout


@needs_outside_data
@pytest.mark.slow
def test_the_pooled_model_visibly_fails_on_the_couples():
    outcomes = ["p_vocalizing", "p_looking", "t_vocalizing", "t_looking"]
    fit = jh.fit(OUTSIDE_DATA / "data" / "nonverbal.csv", 2, outcome=outcomes, sequence="id")
    row = fit.check().query("outcome == 'p_looking' and check == 'switches'").iloc[0]
    assert (row["observed"], row["fails"]) == (1166, True)
    assert row["predicted"] == pytest.approx(2700, abs=80)
