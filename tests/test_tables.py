"""Reading tables as people save them. Nothing here is fitted."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import jaxhmm as jh
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.data.tables.reading import read

NAN = np.nan
CLEAN = "id,t,gaze,rt\n1,1,None,0.5\n1,2,at,NA\n1,4,,1.25\n2,1,at,2\n2,2,None,3\n"
VALUES = [[1, 0.5], [0, NAN], [NAN, NAN], [NAN, 1.25], [0, 2], [1, 3]]
LONG = {"outcome": ["gaze", "rt:gaussian"], "sequence": "id", "time": "t"}
HEADER, *LINES = CLEAN.splitlines()


@pytest.fixture
def from_text(tmp_path):
    def from_text(text, outcome=None, subjects=None, **options):
        (tmp_path / "data.csv").write_bytes(text.encode())
        return read(tmp_path / "data.csv", Columns.parse(outcome, **options), subjects)

    return from_text


def joined(*lines):
    return "\n".join(lines) + "\n"


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Gaze, and rt,,,\n,,,\n" + CLEAN,
    "empty rows": joined(HEADER, "", *LINES[:2], ",,,", *LINES[2:], ",,,"),
    "spaces": CLEAN.replace(",", " , "),
    "letter case of the header": joined(HEADER.upper(), *LINES),
    "2.0 for 2": CLEAN.replace("\n2,2", "\n2.0,2.0"),
    "write.csv": joined('"",' + HEADER, *(f'"{i}",{x}' for i, x in enumerate(LINES))),
    "write.table": joined(HEADER, *(f'"{i}",{x}' for i, x in enumerate(LINES))),
    "shuffled": joined(HEADER, *LINES[::-1]),
    "pasted": joined(HEADER, *LINES[:3], "\ufeff" + HEADER, *LINES[3:]),
    "a note below": CLEAN + "\nSource: the lab,,,\n",
    "a note of two lines": joined(
        HEADER + ",note", LINES[0] + ',"up,\nleft"', *(x + "," for x in LINES[1:])
    ),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_as_it_is_saved_reads_as_the_clean_one(from_text, text):
    data = from_text(text, **LONG)
    np.testing.assert_array_equal(data.values, VALUES)
    assert (data.lengths.tolist(), data.names, data.outcomes[0].categories) == (
        [4, 2],
        [1, 2],
        ("at", "None"),
    )
    assert len(data.rows) == 5


def test_a_workbook_and_a_data_frame_read_as_the_file(tmp_path):
    (tmp_path / "data.csv").write_text(CLEAN)
    frame = pd.read_csv(tmp_path / "data.csv", keep_default_na=False, na_values=["", "NA"])
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("coded")
    first, *rest = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    for row in [["A title"], [], list(frame), [*first, "a note in the margin"], *rest]:
        sheet.append(row)
    book.save(tmp_path / "data.xlsx")
    for table in (tmp_path / "data.xlsx", frame, frame.set_index(["id", "t"])):
        np.testing.assert_array_equal(read(table, Columns.parse(**LONG)).values, VALUES)


@pytest.mark.parametrize(
    ("text", "options", "values"),
    [
        ("y\n1\n3\n2\n", {}, [0, 2, 1]),
        ("y\n1\n3\n", {"categories": [3, 2, 1]}, [2, 0]),
        ("y\nNA\nEU\n", {"categories": ["EU", "NA"]}, [1, 0]),
        ("y\n1\n-99\nn/a\n2\n", {"missing": -99}, [0, NAN, NAN, 1]),
        ("y\n1,5\n2\n", {"family": "gaussian"}, [1.5, 2]),
        ('y\n"1,234.5"\n2\n', {"family": "gaussian"}, [1234.5, 2]),
        ('y\na\n""\nb\n', {}, [0, NAN, 1]),
        ("y\na\n\nb\n", {"empty_rows": "missing"}, [0, NAN, 1]),
        ("y\ny\nn\ny\n", {}, [1, 0, 1]),
        ('"","y"\n"1","n"\n"2","y"\n"3","n"\n', {}, [0, 1, 0]),
        ("y\n'-left\n-left\n", {}, [0, 0]),
    ],
)
def test_labels_numbers_and_missing_values(from_text, text, options, values):
    np.testing.assert_array_equal(from_text(text, "y", **options).values[:, 0], values)


@pytest.mark.parametrize(
    ("times", "steps"),
    [
        (["2024-01-30", "2024-01-31", "2024-02-02"], [0, 1, 3]),
        (["30/01/2024", "31/01/2024", "02/02/2024"], [0, 1, 3]),
        (["1/30/24", "1/31/24", "2/2/24"], [0, 1, 3]),
        (["30 Jan 2024", "31 Jan 2024", "2 Feb 2024"], [0, 1, 3]),
        ([20240130, 20240131, 20240202], [0, 1, 3]),
        (["2023-12-31", "2024-01-31", "2024-02-29", "2024-04-30"], [0, 1, 2, 4]),
        ([2020.11, 2020.12, 2021.02], [0, 1, 3]),
        ([202052, 202053, 202102], [0, 1, 3]),
        (["11:59 AM", "12:00 PM", "12:02 PM"], [0, 1, 3]),
        (["week 9", "week 10", "week 8"], [1, 2, 0]),
        ([0.1, 0.2, 0.3, 0.7], [0, 1, 2, 6]),
        ([1, 3, 5, 6, 8, 9, 11, 15], [0, 2, 4, 5, 7, 8, 10, 14]),
        (np.round(np.r_[0:90, 110:200] / 60, 2), np.r_[0:90, 110:200]),
    ],
)
def test_times_order_the_rows_and_show_the_gaps(from_text, times, steps):
    data = from_text(joined("t,y", *(f"{x},a" for x in times)), "y", time="t")
    np.testing.assert_array_equal(data.steps, steps)


def test_a_wide_table_ends_each_sequence_at_its_last_value(from_text):
    data = from_text("id,1,2,3\nb,1,2,3\nc,,,\na,,2\n", wide="1:3", sequence="id")
    np.testing.assert_array_equal(data.values[:, 0], [NAN, 1, 0, 1, 2])
    assert (data.names, data.lengths.tolist()) == (["a", "b"], [2, 3])
    assert data.joined({"n": np.arange(5)})["n"].tolist() == [2, 3, 4, 0, 1]


def test_the_inputs_own_columns_come_back_unchanged(from_text):
    data = from_text("id,code,n,y\n1.1,007,5,a\n1.10,8,,b\n", "y", sequence="id")
    assert data.rows.to_csv(index=False) == "id,code,n,y\n1.1,007,5,a\n1.10,8,,b\n"
    assert len(data.names) == 2


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {"outcome": "gase"}, r"no column 'gase' \(did you mean gaze\?\)"),
        ("id,y\n1,a\n1,at\n1,a\n1,at\n", {"outcome": "at"}, "no column 'at'"),
        (CLEAN, {"outcome": "rt:gausian"}, "did you mean gaussian"),
        (
            CLEAN,
            {"outcome": "rt:poisson"},
            "rt is '0.5' at line 2, but poisson data must be a count",
        ),
        (CLEAN, {"outcome": "gaze", "time": "t"}, "t is 1 at both line 2 and line 5.*--sequence"),
        (CLEAN, {"outcome": "gaze", "categories": ["at"]}, "'None' at line 2, which is not one of"),
        (CLEAN + "Total,,,6.75\n", {"outcome": "rt:gaussian"}, "line 7 looks like totals"),
        ("y\nLeft\nright\nleft\n", {}, "'left' at line 4, and 'Left' at line 2.*letter case"),
        ("y\na\nN/A\n", {}, "may be a category or a missing value"),
        ("y\na\n#DIV/0!\n", {}, "a spreadsheet's error"),
        ("y\na\n\nb\nb\n", {}, "line 3 is empty"),
        ("y\n" + "1\n2\n" * 20 + "2?\n", {}, "at line 42, among numeric codes"),
        ("y,y\n1,2\n", {}, "columns 1, 2 are all named 'y'"),
        ('t,y\n1,"a\n2,b\n3,a\n', {}, "line 2 opens a quotation mark"),
        ("t,y\n1,0,5\n2,1,5\n", {"family": "gaussian"}, "line 2 has 3 cells"),
        ("t;y\n1;1.234\n", {"family": "gaussian"}, "decimals or thousands"),
        (joined("y", *map(str, np.arange(30) / 7)), {}, "y:gaussian for measurements"),
        (joined("y", *map(str, range(20_000))), {"family": "categorical"}, "above the limit"),
        (
            "t,y\n01/02/2024,a\n02/02/2024,a\n03/03/2024,a\n",
            {"time": "t"},
            "day or the month first",
        ),
        ("t,y\n23:58,a\n23:59,a\n00:00,a\n", {"time": "t"}, "passed midnight"),
        ("t,y\n1,a\n2,a\n3,a\n1e12,a\n", {"time": "t"}, "at line 5, after a gap"),
        ("id,y\n1,a\n,a\n", {"sequence": "id"}, "id is empty at line 3"),
        ("y\n", {}, "a header, but no rows"),
        ("", {}, "the file is empty"),
    ],
)
def test_what_cannot_be_read_is_named(from_text, text, options, message):
    with pytest.raises(jh.InputError, match=message):
        from_text(text, **{"outcome": "y"} | options)


def test_arrays_need_their_columns_named():
    with pytest.raises(jh.InputError, match=r"columns 0, 1, 2, 3.*wide=\('0', '3'\)"):
        jh.fit(np.zeros((9, 4)), states=2)
    data = read([["a", "b"], ["b", None, "a"]], Columns.parse("y"))
    assert data.lengths.tolist() == [2, 3]
    np.testing.assert_array_equal(data.values[:, 0], [0, 1, 1, NAN, 0])


SUBJECTS = "id,y,age,arm,twice,same\n1,a,20,x,40,1\n1,b,,x,40,1\n2,a,30,y,60,1\n3,a,40,x,80,1\n"


def test_covariates_are_standardised_by_subject_or_by_step(from_text):
    options = {"outcome": "y", "sequence": "id", "multilevel": True}
    own = from_text(SUBJECTS, covariate=["age", "arm:emission"], **options)
    np.testing.assert_allclose(own.covariates, [[-(1.5**0.5), 0], [0, 1], [1.5**0.5, 0]])
    second = pd.DataFrame({"ID": [9, 3, 2, 1], "years": [NAN, 40, 30, 20]})
    apart = from_text(SUBJECTS, covariate=["years", "arm"], subjects=second, **options)
    np.testing.assert_allclose(apart.covariates, own.covariates)
    declared = from_text(SUBJECTS, covariate="arm", categories={"arm": ["y", "x"]}, **options)
    assert declared.covariates[:, 0].tolist() == [1, 0, 1]
    by_step = from_text("t,y,x\n1,a,\n2,a,5\n4,a,7\n5,a,5\n", "y", time="t", covariate="x")
    np.testing.assert_array_equal(by_step.covariates[:, 0], [0, 0, 1, 1, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariate": "same"}, "same is constant"),
        ({"covariate": ["age", "twice"]}, "twice follows from age"),
        ({"covariate": "y"}, "y is an outcome"),
        ({"covariate": "x", "subjects": {"id": [1, 2], "x": [0, 1]}}, "no row for 1 subject: id 3"),
        ({"covariate": "x", "subjects": {"id": [1, 2, 3], "x": [0, 1, NAN]}}, "cannot be missing"),
        ({"covariate": "age", "multilevel": False}, "age is empty at line 3"),
    ],
)
def test_unusable_covariates_are_named(from_text, options, message):
    with pytest.raises(jh.InputError, match=message):
        from_text(SUBJECTS, **{"outcome": "y", "sequence": "id", "multilevel": True} | options)


@pytest.mark.parametrize(
    ("times", "name", "first"),
    [
        (["1000", "1001"], "t", 1000),
        (["2024-01-31", "2024-02-01"], "t", np.datetime64("2024-01-31")),
        (
            pd.date_range("2024-01-02", periods=2, tz="+09:00"),
            "t (UTC)",
            np.datetime64("2024-01-01T15"),
        ),
    ],
)
def test_the_time_axis_shows_the_tables_own_times(times, name, first):
    table = pd.DataFrame({"t": times, "y": ["a", "b"]})
    label, by_step = read(table, Columns((Outcome("y", "categorical"),), time="t")).times()
    assert (label, by_step[0]) == (name, first)
