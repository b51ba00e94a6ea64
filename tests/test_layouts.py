"""Keys of several columns, wide tables, and what is refused before a fit starts."""

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import jaxhmm as jh
from jaxhmm.analysis.model_file import long_table
from jaxhmm.analysis.sufficiency import check_data
from jaxhmm.cli import app, options
from jaxhmm.data.tables import reading
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.outcomes import Outcome
from jaxhmm.data.tables.reading import read

NAN = np.nan
KEYS = ["id", "session"]


def test_several_columns_make_one_key():
    pairs = [("1", "12"), ("11", "2"), ("1", "2"), ("a/b", "c"), ("a", "b/c")] * 2
    table = pd.DataFrame(pairs, columns=KEYS).assign(y=range(10))
    data = read(table, Columns.parse("y:poisson", sequence=KEYS))
    assert data.names == ["1/2", "1/12", "11/2", 'a/"b/c"', '"a/b"/c']
    assert data.values[:4, 0].tolist() == [2, 7, 0, 5]
    assert Columns.from_json(data.columns.as_json()) == data.columns


def test_a_wide_table_and_the_subjects_share_the_key():
    table = pd.DataFrame({"id": [1, 1, 2], "session": [1, 2, 1], "t1": 1, "t2": 2})
    subjects = table[KEYS].assign(x=[0, 1, 0]).iloc[[1, 2, 0]]
    columns = Columns.parse(None, wide="t1:t2", sequence=KEYS, multilevel=True, covariate="x")
    assert read(table, columns, subjects).covariates[:, 0].tolist() == [0, 1, 0]
    with pytest.raises(jh.InputError, match="no row for 1 subject: id/session 1/1"):
        read(table, columns, subjects[:2])


def test_a_simulated_table_has_every_key_and_keeps_huge_values():
    outcomes = [Outcome("y", "gaussian")]
    table = long_table(outcomes, np.zeros(4, int), np.full(4, 1e30), np.array([2, 2]), KEYS)
    assert list(table) == [*KEYS, "time", "y", "true_state"]
    np.testing.assert_allclose(table["y"], 1e30, rtol=1e-6)


def from_header(header, wide, **options):
    """Each cell holds its column's place."""
    names = header.split()
    table = pd.DataFrame([range(len(names))], columns=names)
    return read(table, Columns.parse(None, wide=wide, family="poisson", **options)).values[:, 0]


@pytest.mark.parametrize(
    ("header", "wide", "places"),
    [
        ("t10 t11 t8 t9", "t8:t11", [2, 3, 0, 1]),
        ("t1 t10 t2 t3", "t1:t3", [0, 2, 3]),
        ("mood_1 sleep_1 mood_2 sleep_2", "mood_1:mood_2", [0, 2]),
        ("w1_mood w1_sleep w2_mood w2_sleep", "w1_sleep:w2_sleep", [1, 3]),
        ("w1mood w1sleep w2mood w2sleep", "w1mood:w2mood", [0, 2]),
        ("q1_1 q2_1 q1_2 q2_2", "q2_1:q2_2", [1, 3]),
        ("q1.1 q2.1 q1.2 q2.2", "q2.1:q2.2", [1, 3]),
        ("t1 t2 t4", "t1:t4", [0, 1, NAN, 2]),
        ("m0 m12 m6", "m0:m12", [0, 2, 1]),
        ("week-1 week-2 week-3", "week-1:week-3", [0, 1, 2]),
        ("t-1 t-2 t0 t1", "t-2:t1", [1, 0, 2, 3]),
        ("Dec.93 Feb.94 Jan.94 Nov.93", "Nov.93:Feb.94", [3, 0, 2, 1]),
        ("X2020.01.31 X2020.02.01 X2020.02.03", "X2020.01.31:X2020.02.03", [0, 1, NAN, 2]),
        ("gdp_2019Q4 gdp_2020Q1 cpi_2020Q1", "gdp_2019Q4:gdp_2020Q1", [0, 1]),
        ("m201911 m201912 m202001", "m201911:m202001", [0, 1, 2]),
        ("08:00 08:30 09:00", "08:00:09:00", [0, 1, 2]),
        ("0 0.5 1", "0:1", [0, 1, 2]),
        ("pre mid post", "pre:post", [0, 1, 2]),
        ("base w1 w2", "base:w2", [0, 1, 2]),
        ("d1_t1 d1_t2 d2_t1 d2_t2", "d1_t1:d2_t2", [0, 1, 2, 3]),
        ("d1_t1 d1_t2 d2_t1", "d1_t1:d2_t1", [0, 1, 2]),
        ("d1_am d1_pm d2_am d2_pm", "d1_am:d2_pm", [0, 1, 2, 3]),
        ("mon_am mon_pm tue_am tue_pm", "mon_am:tue_pm", [0, 1, 2, 3]),
        ("pre w1 w2 post", "pre:post", [0, 1, 2, 3]),
        ("2001[YR2001] 2000[YR2000]", "2000[YR2000]:2001[YR2001]", [1, 0]),
        ("a_mon b_mon a_tue b_tue a_thu", "a_mon:a_thu", [0, 2, NAN, 4]),
        ("Apr Feb Jan Mar", "Jan:Apr", [2, 1, 3, 0]),
        ("Sun Mon Tue", "Sun:Tue", [0, 1, 2]),
        ("a_nov b_nov a_dec b_dec a_feb", "a_nov:a_feb", [0, 2, NAN, 4]),
    ],
)
def test_wide_steps_follow_their_names(header, wide, places):
    np.testing.assert_array_equal(from_header(header, wide), places)


@pytest.mark.parametrize(
    ("header", "wide", "message"),
    [
        ("t1 t2 t3", "t3:t1", "t1 comes before t3"),
        ("t1 t01 t2", "t1:t2", "both column t1 and column t01"),
        ("base w1 w10 w2", "base:w2", "not one series"),
        ("a1 b1 a2 b2", "a1:b2", "not one series"),
        ("a_mon b_mon a_tue b_tue", "a_mon:b_tue", "not one series"),
        ("a_pre b_pre a_mid b_mid a_post", "a_pre:a_post", "not one series"),
        ("moodBefore sleepBefore moodAfter", "moodBefore:moodAfter", "not one series"),
        ("mid post pre", "mid:pre", "not one series"),
        ("base Apr Feb Jan Mar", "base:Mar", "not one series"),
        ("Fri Mon Sat Sun Thu Tue Wed", "Fri:Wed", "Wed comes before Fri"),
        ("d1_t1 d1_t2 d2_t1 d2_t2", "d1_t1:d2_t1", 'd1_t2 may be a step.*"d%n_t1"'),
    ],
)
def test_wide_steps_in_doubt_are_refused(header, wide, message):
    with pytest.raises(jh.InputError, match=message):
        from_header(header, wide)


@pytest.mark.parametrize(
    ("header", "wide"),
    [
        ("t1 t2 t4", "t1:t4"),
        ("23:00 00:00 01:00", "23:00:01:00"),
        ("d1_t1 d1_t2 d2_t1 d2_t2", "d1_t1:d2_t1"),
        ("1999/00 2000/01 2001/02", "1999/00:2001/02"),
    ],
)
def test_wide_columns_can_be_taken_as_consecutive(header, wide):
    assert from_header(header, wide, rows_as_steps=True).tolist() == [0, 1, 2]


def test_a_format_picks_one_series_of_a_wide_table():
    assert from_header("w1_q1 w1_q2 w2_q1", "w1_q1:w2_q1", time_format="w%n_q1").tolist() == [0, 2]


def test_both_tables_are_read_with_the_encoding(monkeypatch):
    frames = {"a": {"id": [1, 2], "y": [0, 1]}, "b": {"id": [1, 2], "x": [0, 1]}}
    asked = []

    def read_table(path, wanted, encoding, **options):
        asked.append(encoding)
        return reading.as_table(frames[path.name], wanted)

    monkeypatch.setattr(reading, "read_table", read_table)
    columns = Columns.parse("y", sequence="id", multilevel=True, covariate="x", encoding="cp1252")
    assert read("a", columns, "b").columns.anew().encoding is None
    assert asked == ["cp1252", "cp1252"]


def test_the_summary_shows_ranges_in_the_users_units():
    table = {"y": 1e9 + np.array([0.25, 1.5, 3]), "x": 1e9 + np.array([9, 1.5, 2.5]), "z": 0}
    data = read(table, Columns.parse("y:gaussian", covariate="x"))
    assert "from 1000000000.25 to 1000000003;" in data.describe()[1]
    assert data.describe()[2] == "x (covariate): from 1000000001.5 to 1000000002.5."
    assert data.columns.covariates[0].reference == 1e9 + 1.5


@pytest.mark.parametrize("method", ["gibbs", "em", "gradient"])
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"outcome": "y", "sequence": "id"}, "no moves.*--sequence"),
        ({"outcome": "same"}, "no variation"),
        ({"outcome": "same:poisson"}, "no variation"),
        ({"outcome": "id+twice:multinomial"}, "no variation"),
        ({"outcome": ["y", "same:gaussian"]}, "same is always 5"),
    ],
)
def test_data_that_say_nothing_are_refused(method, given, message):
    table = {"id": range(6), "twice": range(0, 12, 2), "y": [0, 1] * 3, "same": 5}
    with pytest.raises(jh.InputError, match=message):
        jh.fit(table, states=2, method=method, **given)


def test_data_that_say_enough_are_not():
    table = {"id": range(6), "y": [0, 1] * 3, "same": 5}
    check_data(read(table, Columns.parse("same:poisson", sequence="id")), 1)
    check_data(read(table, Columns.parse(["y", "same:poisson"])), 2)


@pytest.mark.parametrize(
    "repeated",
    ["--time a --time=b", "--seed 1 --seed 2", "--categories y=a,b --categories y=b,c"],
)
def test_fit_drops_no_repeated_option(repeated):
    result = CliRunner().invoke(app, f"fit a.csv --states 2 --outcome y {repeated}")
    assert "more than once" in str(result.exception)


def test_flags_and_lists_may_be_repeated():
    small = typer.Typer()

    @small.command(cls=options.NoRepeats)
    def show(sequence: options.Sequence = None, overwrite: options.Overwrite = False):
        print(*sequence)

    arguments = "--sequence a --sequence b --overwrite --overwrite"
    assert CliRunner().invoke(small, arguments).output == "a b\n"
