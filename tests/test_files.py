"""Every kind of file gives what the clean CSV gives, or is refused with the cause."""

import gzip
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import jaxhmm as jh
from jaxhmm.data.tables import limits
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.opening import read_table
from jaxhmm.data.tables.reading import read
from jaxhmm.data.tables.value_labels import with_codes

FRAME = pd.DataFrame(
    {
        "id": [1, 1, 1, 2, 2, 2],
        "t": [1, 2, 4, 1, 2, 3],
        "gaze": ["at", "", "away", "at", "at", "away"],
        "rt": np.array([0.1, 0.7, np.nan, 1.3, 2, 0.3], np.float32),
    }
)
LONG = Columns.parse(["gaze", "rt:gaussian"], sequence="id", time="t")
SHEET = "xl/worksheets/sheet1.xml"
TYPED = ["parquet", "feather", "dta", "sav"]


def table_of(path, *wanted, wide=False, encoding=None):
    return read_table(path, wanted, wide=wide, sheet=None, empty_rows=None, encoding=encoding)


def write(path, frame=FRAME, labels=None, **options):
    kind = path.suffix.lower()
    if kind == ".sav":
        engine = pytest.importorskip("pyreadstat")
        frame = frame.astype({x: float for x in frame if x == "rt"}).round(6)  # it has no float32
        engine.write_sav(frame, str(path), variable_value_labels=labels, **options)
    elif kind == ".dta":
        frame.to_stata(path, write_index=False, value_labels=labels, version=118)
    elif kind == ".xlsx":
        frame.to_excel(path, index=False)
    elif kind in (".parquet", ".feather"):
        pytest.importorskip("pyarrow")
        getattr(frame, f"to_{kind[1:]}")(path)
    else:
        text = frame.to_csv(index=False, sep="\t" if "tsv" in path.name else ",").encode()
        path.write_bytes(gzip.compress(text) if kind == ".gz" else text)
    return path


@pytest.mark.parametrize("suffix", [*TYPED, "PARQUET", "Dta", "csv.gz", "tsv.gz", "TXT.GZ"])
def test_each_kind_reads_as_the_csv(tmp_path, suffix):
    clean = read(write(tmp_path / "a.csv"), LONG)
    data = read(write(tmp_path / f"a.{suffix}"), LONG)
    np.testing.assert_array_equal(data.values, clean.values)
    assert (data.names, data.outcomes) == (clean.names, clean.outcomes)
    pd.testing.assert_frame_equal(data.rows, clean.rows)


@pytest.mark.parametrize("suffix", [*TYPED, "xlsx", "csv.gz"])
def test_a_file_that_is_cut_short_or_of_another_kind_is_refused(tmp_path, suffix):
    path = write(tmp_path / f"a.{suffix}")
    whole = path.read_bytes()
    for content in (whole[:-25], whole[: len(whole) // 2], b"id,t\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(jh.InputError, match="damaged"):
            read(path, LONG)


@pytest.mark.parametrize("suffix", [*TYPED, "xlsx", "csv"])
def test_too_many_cells_are_refused(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(limits, "MOST_CELLS", 20)
    with pytest.raises(jh.InputError, match="limit of 20 cells"):
        read(write(tmp_path / f"a.{suffix}"), LONG)


@pytest.mark.parametrize(("suffix", "engine"), [("parquet", "pyarrow"), ("sav", "pyreadstat")])
def test_a_missing_engine_is_named(tmp_path, monkeypatch, suffix, engine):
    (tmp_path / f"a.{suffix}").touch()
    monkeypatch.setitem(sys.modules, engine, None)
    with pytest.raises(jh.InputError, match=rf'needs {engine}.*pip install "\.\['):
        read(tmp_path / f"a.{suffix}", LONG)


def test_a_stored_index_and_nested_cells(tmp_path):
    frame = FRAME.assign(tags=[[1, 2]] * 6).set_index(["id", "t"])
    assert read(write(tmp_path / "a.parquet", frame), LONG).lengths.tolist() == [4, 3]


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels(tmp_path, suffix):
    frame = pd.DataFrame({"full": [3, 1, 2, 9], "ends": [1, 2, 5, 1], "twice": [1, 2, 3, 1]})
    labels = {
        "full": {1: "low", 2: "mid", 3: "high", 8: "unused", 9: "refused"},
        "ends": {1: "never", 5: "always"},
        "twice": {1: "a", 2: "b", 3: "b"},
    }
    path = write(tmp_path / f"a.{suffix}", frame, labels)
    categories = [x.categories for x in read(path, Columns.parse(list(frame))).outcomes]
    assert categories == [("low", "mid", "high", "refused"), (1, 2, 5), (1, 2, 3)]
    table = table_of(path, "full")
    assert with_codes(table, ["full"]).frame["full"].tolist() == [3, 1, 2, 9]
    assert list(with_codes(table, [], ["9"]).frame["full"].cat.categories) == ["low", "mid", "high"]


def test_values_that_spss_declares_as_missing(tmp_path):
    frame = pd.DataFrame({"y": [1, -99, 3]})
    path = write(tmp_path / "a.sav", frame, missing_ranges={"y": [-99]})
    np.testing.assert_array_equal(read(path, Columns.parse("y:poisson")).values.T, [[1, np.nan, 3]])


def test_packed_text_keeps_its_lines_and_its_limit(tmp_path, monkeypatch):
    path = tmp_path / "a.csv.gz"
    path.write_bytes(gzip.compress(b"A title\r\nt;y\r\n" + b"1;x\r\n" * 1000))
    assert table_of(path, "y").place(0) == "line 3"
    monkeypatch.setattr(limits, "MOST_BYTES", 1000)
    with pytest.raises(jh.InputError, match="unpacks to more"):
        table_of(path, "y")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_an_encoding_is_given_and_never_guessed(tmp_path, encoding):
    path = tmp_path / "a.txt"
    path.write_bytes("y\r\nthé\r\nmaté\r\n".encode(encoding))
    assert table_of(path, "y", encoding=encoding).frame["y"].tolist() == ["thé", "maté"]
    with pytest.raises(jh.InputError, match=r"--encoding cp1252.*--encoding utf-16"):
        table_of(path, "y")
    for unknown in ("klingon", "hex"):
        with pytest.raises(jh.InputError, match="not a known text encoding"):
            table_of(path, "y", encoding=unknown)


def test_a_zero_byte_is_refused_with_its_line(tmp_path):
    (tmp_path / "a.csv").write_text("y\n" + "a\n" * 900 + "\0\0\0\n")
    with pytest.raises(jh.InputError, match="line 902 has a zero byte"):
        table_of(tmp_path / "a.csv", "y")


def workbook(tmp_path, rows, old=b"", new=b""):
    """With one replacement in the sheet's XML."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "plain.xlsx")
    path = tmp_path / "a.xlsx"
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            part = source.read(name).replace(b"<v></v>", b"<v />").replace(b"<v/>", b"<v />")
            target.writestr(name, part.replace(old, new) if name == SHEET else part)
    return path


FORMULAS = [["a", "b", "c"], [1, 2, 3], [4, "=A3+1", 6]]
PLAIN = [["t", "y"], *([t, t % 3] for t in range(300))]


@pytest.mark.parametrize("stored", [b"<v />", b"", b"<v>0</v>"], ids=["empty", "none", "zero"])
def test_a_formula_without_its_value_is_refused_where_it_is_used(tmp_path, stored):
    path = workbook(tmp_path, FORMULAS, b"<v />", stored)
    assert table_of(path, "a", "c").frame["c"].tolist() == ["3", "6"]
    for wanted, wide in ((["b"], False), (["a", "c"], True)):
        with pytest.raises(jh.InputError, match=r"cell B3 .*formula that was never calculated"):
            table_of(path, *wanted, wide=wide)


def test_a_formula_with_its_value_is_read(tmp_path):
    path = workbook(tmp_path, FORMULAS, b"<v />", b"<v>5</v>")
    assert table_of(path, "b").frame["b"].tolist() == ["2", "5"]
    path = workbook(tmp_path, FORMULAS, b'"B3">', b'"B3" t="str">')  # its value is empty text
    assert table_of(path, "b").frame["b"].tolist() == ["2", ""]


@pytest.mark.parametrize(
    ("end", "message"),
    [
        (b'<row r="1048576"><c r="A1048576"><v>1</v></c></row></sheetData>', "row 1048576 has"),
        (b'<row r="999999999"><c r="A999999999"><v>1</v></c></row></sheetData>', "damaged"),
        (b'<row r="302"><c r="A302"><v>x</v></c></row></sheetData>', "damaged"),
        (b"", "damaged"),
    ],
)
def test_a_sheet_that_ends_badly_is_refused(tmp_path, end, message):
    with pytest.raises(jh.InputError, match=message):
        table_of(workbook(tmp_path, PLAIN, b"</sheetData>", end), "y")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"</sheetData>", b'<row r="1048576"><c r="A1048576" s="0"/></row></sheetData>'),
        (b"</row>", b'<c r="XFD1" s="0"/></row>'),
        (b"</v></c></row>", b'</v></c><c r="XFD1"><v>1</v></c></row>'),
    ],
)
def test_cells_far_outside_the_table_change_nothing(tmp_path, old, new):
    assert table_of(workbook(tmp_path, PLAIN, old, new), "y").frame.shape == (300, 2)


def test_a_corrupt_or_encrypted_workbook_is_refused(tmp_path):
    path = workbook(tmp_path, PLAIN)
    path.write_bytes(path.read_bytes().replace(b"<v>299</v>", b"<v>298</v>"))
    with pytest.raises(jh.InputError, match=r"damaged.*CRC"):
        table_of(path, "y")
    path.write_bytes(b"\xd0\xcf\x11\xe0" + bytes(500))
    with pytest.raises(jh.InputError, match="password"):
        table_of(path, "y")


@pytest.mark.parametrize(
    "dtype",
    [">f8", ">i4", "f2", "longdouble", "Int8", "Float32", "Sparse[float]", "int8[pyarrow]"],
)
@pytest.mark.parametrize("family", ["categorical", "poisson"])
def test_numbers_of_any_type(dtype, family):
    if "pyarrow" in dtype:
        pytest.importorskip("pyarrow")
    values = pd.Series([0, 2, 1, 2]).astype(dtype)
    frame = pd.DataFrame({"y": values, "t": pd.Series(range(4)).astype(dtype)})
    for table, options in ((values.to_numpy(), {}), (frame, {"time": "t"})):
        data = read(table, Columns.parse(f"y:{family}", **options))
        assert data.values[:, 0].tolist() == [0, 2, 1, 2]


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_a_frame_with_another_backend(backend):
    pytest.importorskip("pyarrow")
    frame = FRAME.replace("", None).convert_dtypes(dtype_backend=backend)
    np.testing.assert_allclose(read(frame, LONG).values, read(FRAME, LONG).values)
