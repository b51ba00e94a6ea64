"""No file of the user's is lost, and no fit is left half written."""

import dataclasses
import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxhmm as jh
from jaxhmm.analysis import folder, storage
from jaxhmm.analysis.comparison import Comparison
from jaxhmm.analysis.frame_storage import packed, unpacked
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.reading import read
from jaxhmm.files import record, staging
from jaxhmm.report.pages import page

STORED = Path(__file__).parent / "stored" / "format-1"
OWN = dict.fromkeys(("subjects.csv", "effects.csv", "fit-20241231.nc"), b"id,age\n1,30\n")


@pytest.fixture(scope="module")
def plain():
    return jh.load(STORED / "gibbs.nc")


@pytest.fixture(scope="module")
def multilevel():
    return jh.load(STORED / "multilevel.nc")


@pytest.fixture(scope="module")
def comparison(plain):
    """Any fit to the same rows stands in for the one with three states."""
    table = pd.DataFrame({"states": [2, 3], "held_out_loss": [0, 9], "held_out_loss_se": [0, 1]})
    return Comparison(table, {2: plain, 3: jh.load(STORED / "em-copies.nc")})


@pytest.fixture(autouse=True)
def without_decoding_or_plots(monkeypatch):
    def derived(fit, comparison):
        return {
            "states.csv": fit.data.rows.assign(state=1, viterbi=1, p_state_1=1, p_state_2=0),
            "checks.csv": pd.DataFrame({"outcome": ["y"], "observed": [1], "fails": [False]}),
            "report.html": page("Hidden Markov model of y", []).encode(),
        }

    monkeypatch.setattr(folder, "_derived", derived)


def contents(place):
    return {path.name: path.is_file() and path.read_bytes() for path in place.iterdir()}


def put(place, files):
    place.mkdir(exist_ok=True)
    for name, content in files.items():
        (place / name).write_bytes(content)


@pytest.mark.parametrize("recorded", [True, False])
def test_only_the_earlier_fits_files_are_replaced(plain, comparison, tmp_path, recorded):
    put(tmp_path, OWN)
    plain.save(tmp_path / "fit-4.nc")
    own = contents(tmp_path)
    comparison.write(tmp_path)
    if not recorded:
        (tmp_path / record.NAME).unlink()
    with pytest.raises(jh.InputError, match="already holds a fit"):
        plain.write(tmp_path)
    plain.write(tmp_path, overwrite=True)
    assert own.items() <= contents(tmp_path).items()
    assert not {"comparison.csv", "fit-2.nc", "fit-3.nc"} & set(contents(tmp_path))


def test_a_folder_of_the_first_release_is_known_by_its_content(plain, multilevel, tmp_path):
    multilevel.write(tmp_path)
    (tmp_path / record.NAME).unlink()
    for path in tmp_path.glob("*.csv"):
        pd.read_csv(path).to_csv(path, index=False, float_format="%.10g", lineterminator="\r\n")
    assert folder.earlier_output(tmp_path, True) == sorted(tmp_path.iterdir())
    put(tmp_path, OWN)
    plain.write(tmp_path, overwrite=True)
    assert OWN.items() <= contents(tmp_path).items()
    assert not (tmp_path / "between.csv").exists()


@pytest.mark.parametrize("name", ["states.csv", "checks.csv", "report.html", "emission.csv"])
def test_a_lone_saved_fit_claims_no_file_beside_it(plain, tmp_path, name):
    shutil.copy(STORED / "gibbs.nc", tmp_path / "fit.nc")
    put(tmp_path, {name: b"id,age\n1,30\n"})
    with pytest.raises(jh.InputError, match=f"already holds {name}"):
        plain.write(tmp_path, overwrite=True)


def test_a_name_that_the_user_has_taken_is_refused_before_fitting(multilevel, tmp_path):
    put(tmp_path, OWN)
    with pytest.raises(jh.InputError, match=r"effects\.csv, subjects\.csv"):
        folder.earlier_output(tmp_path, True, folder.further_names([2], multilevel.data))
    with pytest.raises(jh.InputError, match=r"effects\.csv, subjects\.csv"):
        multilevel.write(tmp_path, overwrite=True)
    assert contents(tmp_path) == OWN


def test_a_file_that_the_user_changed_is_theirs(plain, multilevel, tmp_path, caplog):
    multilevel.write(tmp_path)
    put(tmp_path, {"between.csv": b"edited"})
    with pytest.raises(jh.InputError, match=r"between\.csv.*changed since"):
        multilevel.write(tmp_path, overwrite=True)
    plain.write(tmp_path, overwrite=True)
    assert (tmp_path / "between.csv").read_bytes() == b"edited"
    assert "Kept between.csv" in caplog.text


def test_an_input_is_not_replaced(plain, tmp_path):
    plain.write(tmp_path / "out")
    path = tmp_path / "out/../out/states.csv"
    data = read(path, Columns.parse("state"))
    again = dataclasses.replace(plain, data=dataclasses.replace(plain.data, sources=data.sources))
    with pytest.raises(jh.InputError, match=r"states\.csv is input"):
        again.write(tmp_path / "out", overwrite=True)


def test_a_tampered_record_reaches_nothing_outside(plain, tmp_path):
    out, outside = tmp_path / "out", tmp_path / "thesis.tex"
    outside.write_text("years of work")
    plain.write(out)
    (out / "link.csv").symlink_to(outside)
    tampered = json.loads((out / record.NAME).read_text())
    names = ["../thesis.tex", str(outside), "link.csv", "..", "."]
    tampered["sha256"] |= dict.fromkeys(names, record.checksum(outside))
    (out / record.NAME).write_text(json.dumps(tampered))
    plain.write(out, overwrite=True)
    assert (out / "link.csv").read_text() == "years of work"
    (out / ".jaxhmm-staging").symlink_to(tmp_path)
    with pytest.raises(jh.InputError, match="a link that jaxhmm did not make"):
        plain.write(out, overwrite=True)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_failure_at_any_step_leaves_the_old_files(tmp_path, monkeypatch, step, failure):
    old = {"main": b"old", "both": b"old", "gone": b"old"}
    new = {"main": b"new", "both": b"new", "added": pd.DataFrame({"x": [1]})}
    staging.replace_files(tmp_path, [], old, "main")
    before, real = contents(tmp_path), getattr(os, step)
    for failing_call in itertools.count():
        calls = itertools.count()

        def failing(*arguments, calls=calls, failing_call=failing_call):
            if next(calls) == failing_call:
                raise failure
            return real(*arguments)

        monkeypatch.setattr(os, step, failing)
        try:
            with staging.writing_to(tmp_path):
                staging.replace_files(tmp_path, old, new, "main")
            break
        except type(failure):
            assert contents(tmp_path) == before
    assert failing_call >= 5
    assert set(contents(tmp_path)) == {*new, record.NAME}


def test_a_kill_at_any_step_is_recovered(plain, multilevel, tmp_path, monkeypatch):
    out, killed, replace = tmp_path / "out", [], os.replace
    multilevel.write(out)
    old = contents(out)

    def copying(*arguments):
        """A copy holds what a kill at this moment would leave."""
        replace(*arguments)
        killed.append(shutil.copytree(out, tmp_path / str(len(killed))))

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copying)
        plain.write(out, overwrite=True)
    new = contents(out)
    assert jh.load(shutil.copytree(killed[-2], tmp_path / "loaded")).subjects is not None
    for place in killed:
        visible = {x for x in contents(place).items() if not x[0].startswith(".")}
        assert visible <= old.items() or visible <= new.items()
        folder.earlier_output(place, True)
        assert contents(place) == (new if place is killed[-1] else old)


def test_a_failed_plot_loses_neither_a_first_fit_nor_an_old_one(plain, tmp_path, monkeypatch):
    plain.write(tmp_path / "old")
    before = contents(tmp_path / "old")
    with monkeypatch.context() as patch:
        patch.setattr(folder, "_derived", lambda *_: 1 / 0)
        for name in ("old", "first"):
            with pytest.raises(ZeroDivisionError):
                plain.write(tmp_path / name, overwrite=True)
    assert contents(tmp_path / "old") == before
    assert set(contents(tmp_path / "first")) == {"fit.nc", record.NAME}
    jh.load(tmp_path / "first").write(tmp_path / "first", overwrite=True)


def test_a_second_writer_is_kept_out(plain, tmp_path):
    with staging.writing_to(tmp_path), pytest.raises(jh.InputError, match="another run"):
        plain.write(tmp_path)


def test_estimates_keep_all_their_digits(plain, tmp_path):
    estimates = plain.estimates.assign(estimate=plain.estimates["estimate"] + 1e12)
    far = dataclasses.replace(plain, estimates=estimates)
    far.write(tmp_path)
    written = pd.read_csv(tmp_path / "emission.csv", converters={"estimate": float})
    assert written["estimate"].tolist() == far.emission["estimate"].tolist()


def test_save_replaces_only_a_fit(plain, tmp_path):
    put(tmp_path, {"data.csv": b"y\n1\n", "empty.nc": b""})
    plain.to_datatree().to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    before = contents(tmp_path)
    for name, message in [("data.csv", "not a saved"), ("other.nc", "not a saved"), ("", "folder")]:
        with pytest.raises(jh.InputError, match=message):
            plain.save(tmp_path / name)
    assert contents(tmp_path) == before
    plain.save(tmp_path / "empty.nc")
    plain.save(tmp_path / "empty.nc")
    assert storage.is_saved_fit(tmp_path / "empty.nc")


@pytest.mark.parametrize("dtype", ["str", "string", "object", "string[pyarrow]", "unknown"])
@pytest.mark.filterwarnings("ignore:.*infer_string")
@pytest.mark.parametrize("as_pandas_2", [False, True])
def test_missing_text_stays_missing_under_any_pandas(dtype, as_pandas_2):
    arrays, described = packed(pd.DataFrame({"note": ["None", None, "a"]}))
    described[1]["dtype"] = dtype
    with pd.option_context("future.infer_string", not as_pandas_2):
        note = unpacked(arrays, described)["note"]
    assert note.isna().tolist() == [False, True, False]
    assert note.dropna().tolist() == ["None", "a"]


def test_times_and_whole_numbers_come_back_exactly():
    times = pd.Series(pd.to_datetime(["2024-10-27 00:30", None, "2024-10-27 01:30"]))
    frame = pd.DataFrame({unit: times.dt.as_unit(unit) for unit in ("s", "us", "ns")})
    frame["zoned"] = times.dt.tz_localize("UTC").dt.tz_convert("Europe/Warsaw")
    frame["id"] = np.array([2**60 + 1, None, 3], object)
    arrays, described = packed(frame)
    pd.testing.assert_frame_equal(unpacked(arrays, described), frame, check_exact=True)
    described[4]["dtype"] = "datetime64[us, tzlocal()]"
    assert unpacked(arrays, described)["zoned"].dropna().tolist() == list(frame["zoned"].dropna())
