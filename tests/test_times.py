"""Time columns: their formats, their steps, and those of new data. Nothing here is fitted."""

import dataclasses
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

import jaxhmm as jh
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.reading import read

DAYS = pd.date_range("2021-12-10", periods=70)
MONTHS = pd.date_range("2018-03-01", periods=40, freq="MS")
QUARTERS = pd.period_range("2011Q2", periods=22, freq="Q")
MINUTES = pd.date_range("2022-05-04 08:20", periods=150, freq="min")
HOURS = pd.date_range("2024-01-30", periods=100, freq="h")
WEEKS = pd.date_range("2019-01-07", periods=120, freq="7D")
SPRING = pd.date_range("2022-03-26", periods=60, freq="h", tz="Europe/Paris")
AUTUMN = pd.date_range("2022-11-05", periods=60, freq="h", tz="America/Chicago")
SUMMER = pd.date_range("2022-03-20", periods=20, tz="Europe/Paris")
RNG = np.random.default_rng(0)
SPARSE = np.sort(RNG.choice(3000, 150, replace=False))


def table(times):
    return pd.DataFrame({"t": times, "y": np.arange(len(times))})


def from_times(times, **options):
    return read(table(times), Columns.parse("y:poisson", time="t", **options))


def as_new(fitted, new, **options):
    stored = json.loads(json.dumps(fitted.columns.as_json()))
    new = new if isinstance(new, pd.DataFrame) else table(new)
    return read(new, Columns.from_json(stored).anew(**options))


def named(form, numbers=range(1, 14)):
    return [form.format(i) for i in numbers]


DATE_FORMATS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%Y%m%d", "%Y-%j"),
    *("%a %d/%m/%Y", "%A, %B %d, %Y", "%d%b%Y", "%d-%b-%y", "%d %B %Y", "%Y-%m-%d %A", "%G-W%V-%u"),
    *("07:30 %d/%m/%Y", "%m/%d/%Y 7:30 PM", "%d%b%Y:07:30:00", "%a %b %d 07:30:00 UTC %Y"),
    *("07:30 %d-%m-%Y", "07:30 %b %d %Y", "%Y%m%dT073000"),
]
MONTH_FORMATS = ["%b-%y", "%B %Y", "%b.%y", "%Y-%m", "%m/%Y", "%YM%m", "%Y%m", "%Y.%m", "%Y-%b"]
CONSECUTIVE = {
    **{form: DAYS.strftime(form) for form in DATE_FORMATS},
    **{form: MONTHS.strftime(form) for form in MONTH_FORMATS},
    **{form: QUARTERS.strftime(form) for form in ("Q%q %Y", "%YQ%q", "%Y-q%q", "%qQ%y", "Q%q-%y")},
    **{form: named(form) for form in ("T{}", "Day_{}", "w - {}", "{} wk")},
    **{form: HOURS.strftime(form) for form in ("%Y-%m-%d %H", "%Y-%m-%dT%H", "%m/%d/%Y %I %p")},
    **{form: MINUTES.strftime(form) for form in ("%Y%m%d %H%M", "%Y-%m-%d_%H%M%S")},
    **{form: MINUTES.strftime(form) for form in ("%H:%M", "%I:%M:%S %p", "%Y%m%d%H%M")},
    "upper case": DAYS.strftime("%A %d %B %Y").str.upper(),
    "ordinals": ["Sept 29th, 2020", "Sept 30th, 2020", "October 1st, 2020"],
    "weekdays alone": ["Monday", "tue", "WED"],
    "a name before a code": MONTHS.strftime("wave_%Y%m"),
    "months alone": ["january", "Feb", "MARCH"],
    "ISO weeks": pd.date_range("2020-11-02", periods=70, freq="7D").strftime("%G-W%V"),
    "signed days": named("day {}", range(-2, 4)),
    "signed names": named("T{:+}", range(-2, 4)),
    "zone names": SPRING.strftime("%Y-%m-%d %H:%M %Z"),
    "zone names in autumn": AUTUMN.strftime("%b %d, %Y %I:%M %p %Z"),
    "offsets": AUTUMN.strftime("%Y-%m-%dT%H:%M:%S%z"),
    "fractions": [x.isoformat() + "Z" for x in pd.date_range("2020", periods=9, freq="250ms")],
    "daily in a zone": SUMMER,
    "daily with offsets": SUMMER.astype(str),
    "daily, stamped in UTC": SUMMER.tz_convert("UTC"),
    "working month ends": pd.date_range("2020", periods=30, freq="BME"),
    "periods": QUARTERS,
    "durations": MINUTES - MINUTES[0],
    "durations as text": pd.timedelta_range(0, periods=40, freq="h").astype(str),
    "a stopwatch": ["0:59.0", "0:59.5", "1:00.0"],
    "ordered": pd.Categorical(["pre", "mid", "post"], ["pre", "mid", "post"], ordered=True),
    "a counter": np.arange(1, 5001),
    "a counter like a clock": np.arange(900, 1101),
    "fifties": np.arange(0, 2000, 50),
    "years": np.arange(1900, 2007),
    "tens": np.arange(5, 500, 10),
    "months as floats": MONTHS.strftime("%Y.%m").astype(float),
    "decimal years": np.round(2001 + np.arange(60) / 12, 3),
    "epoch seconds": 1_700_000_000 + np.arange(500),
    "jitter": 1_700_000_000 + 60 * np.arange(200) + RNG.integers(-2, 3, 200),
    "frames in ms": np.rint(np.arange(100) * 1000 / 60),
}


@pytest.mark.parametrize("times", CONSECUTIVE.values(), ids=CONSECUTIVE)
def test_a_column_is_read_by_its_one_format(times):
    data = read(table(times)[::-1], Columns.parse("y:poisson", time="t"))
    np.testing.assert_array_equal(data.values[:, 0], np.arange(len(times)))


CODES = [
    (DAYS.strftime("%y-%m-%d"), "%y-%m-%d"),
    (DAYS.strftime("%y%m%d"), "%y%m%d"),
    (pd.date_range("2020", periods=90).strftime("%y%m%d"), "%y%m%d"),
    (DAYS.strftime("%Y%j"), "%Y%j"),
    (DAYS.strftime("%d%m%Y").astype(int), "%d%m%Y"),
    (DAYS[22:].strftime("%b %d"), "%b %d"),
    (MONTHS.strftime("%m/%d/%Y"), "%m/%d/%Y"),
    (MONTHS.strftime("%y%m"), "%y%m"),
    (QUARTERS.strftime("%Y.%q").astype(float), "%Y.%q"),
    (QUARTERS.strftime("%Y%q"), "%Y%q"),
    (QUARTERS.strftime("%Y-%q"), "%Y-%q"),
    (MINUTES.strftime("%H%M"), "%H%M"),
    (MINUTES.strftime("%H%M").astype(int), "%H%M"),
    (MINUTES.strftime("%H%M%S"), "%H%M%S"),
    (MINUTES.strftime("%H.%M").astype(float), "%H.%M"),
    ([830, 900, 930, 1000], "%H%M"),
    (SPRING.tz_convert(None).strftime("%Y%m%d%H"), "%Y%m%d%H"),
    (named("week -{}"), "week -%n"),
    (named("t-{}", range(12, 0, -1)), "t%n"),
    (WEEKS.strftime("%G%V").str[2:], "%y%V"),
    (WEEKS.strftime("%Y-W%W"), "%Y-W%W"),
    (DAYS.strftime("%Y.%j").astype(float), "%Y.%j"),
    (pd.date_range("2020", periods=1200).strftime("%Y.%j"), "%Y.%j"),
    (DAYS.strftime("%Y.%m%d").astype(float), "%Y.%m%d"),
    (HOURS.strftime("%Y%j%H"), "%Y%j%H"),
    (HOURS.strftime("%j%H").astype(int), "%j%H"),
    ([100 * m + s for m in range(80) for s in (0, 20, 40)], "%M%S"),
    ([m + s / 100 for m in range(80) for s in (0, 20, 40)], "%M.%S"),
]


@pytest.mark.parametrize(("times", "form"), CODES, ids=[form for _, form in CODES])
def test_a_doubtful_column_needs_its_format(times, form):
    with pytest.raises(jh.InputError, match=f'--time-format .*"{form}"'):
        from_times(times)
    data = from_times(times, time_format=form)
    np.testing.assert_array_equal(data.values[:, 0], np.arange(len(times)))
    assert data.times()[1] is not None


@pytest.mark.parametrize("form", ["%A %d %B %Y %H:%M", "%Y-%m-%d %H:%M%z", "%d.%m.%y %Hh"])
def test_the_users_format_may_have_any_codes(form):
    times = SPRING if "%z" in form else SPRING.tz_convert(None)
    assert from_times(times.strftime(form), time_format=form).lengths == [60]


@pytest.mark.parametrize("form", ["%Y-%W", "%Y-%U"])
def test_weeks_may_be_counted_from_a_years_first_monday_or_sunday(form):
    weeks = pd.date_range("2015-01-01", periods=500, freq="7D")
    assert from_times(weeks.strftime(form), time_format=form).lengths == [500]


@pytest.mark.parametrize("form", ["week-{}", "ses-{:02}"])
def test_a_hyphen_is_part_of_the_name_unless_every_sequence_falls(form):
    times = table(named(form, [3, 2, 1, 1, 2, 3])).assign(id=[1, 1, 1, 2, 2, 2])
    data = read(times, Columns.parse("y:poisson", time="t", sequence="id"))
    assert data.values[:, 0].tolist() == [2, 1, 0, 3, 4, 5]
    falling = named(form, [3, 2, 1])
    assert as_new(data, table(falling).assign(id=1)).steps.tolist() == [2, 1, 0]


def test_study_days_may_skip_zero():
    assert from_times(named("D{}", [-2, -1, 1, 2])).steps.tolist() == [0, 1, 3, 4]


def test_the_users_format_may_have_a_zones_name():
    form = "%Y-%m-%d %H:%M %Z"
    assert from_times(SPRING.strftime(form), time_format=form).lengths == [60]


@pytest.mark.parametrize(
    "times",
    [
        SPARSE,
        7 * SPARSE,
        named("day {}", SPARSE),
        pd.Timestamp("2001-01-01 08:00") + pd.to_timedelta(SPARSE, unit="D"),
        pd.date_range("2001", periods=3000, tz="Europe/Paris")[SPARSE],
    ],
)
def test_whole_days_and_numbers_are_a_grid_however_sparse(times):
    np.testing.assert_array_equal(from_times(times).steps, SPARSE - SPARSE[0])


FREE = np.cumsum(0.02 + RNG.exponential(3, 80))


@pytest.mark.parametrize(
    "times", [FREE, FREE.round(2), pd.Timestamp("2020") + pd.to_timedelta(FREE, unit="h")]
)
def test_times_that_vary_freely_need_a_choice(times):
    with pytest.raises(jh.InputError, match=r"not evenly spaced.*--rows-as-steps"):
        from_times(times)
    data = from_times(times[::-1], rows_as_steps=True)
    assert data.steps.tolist() == list(range(80))[::-1]
    assert as_new(data, [1, 5, 6]).lengths == [3]


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (AUTUMN.strftime("%Y-%m-%d %H:%M"), {}, "clock change"),
        (["2020-01-30", "2020-01-31", "1 Feb 2020"], {}, "'1 Feb 2020' at row 2.*--time-format"),
        (["week-1", "week 2", "week-3"], {}, "no one format"),
        (["2020-01-01 10:00 CET", "2020-01-01 11:00 XYT"], {}, "at row 1"),
        (["Nov", "Dec", "Jan"], {}, "the new year"),
        (["Jan-67", "Jan-68", "Jan-69"], {}, "century"),
        ([*DAYS.strftime("%Y%m%d"), "20220230"], {}, "--time-format"),
        ([*np.arange(20) / 2, 9.7], {}, "falls between"),
        (["2020-01-01"], {"time_format": "%d/%m/%Y"}, "does not fit --time-format"),
        (["2020-01-01"], {"time_format": "dd/mm/yyyy"}, "codes such as"),
        (["2020-01-01"], {"time_format": "%K"}, "cannot be used"),
    ],
)
def test_unusable_times_are_named(times, options, message):
    with pytest.raises(jh.InputError, match=message):
        from_times(times, **options)


def test_a_code_can_be_declared_a_number():
    assert from_times([958, 959, 1000, 1001], time_format="number").lengths == [44]


def test_a_fitted_counter_stays_one():
    assert as_new(from_times([1, 2]), [200_001, 200_003]).lengths == [3]
    assert as_new(from_times([1, 2], time_format="number"), [202_012, 202_020]).lengths == [9]


def test_date_cells_of_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [["t", "y"], *([x.to_pydatetime(), 1] for x in DAYS)]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx", Columns.parse("y:poisson", time="t")).lengths == [70]


@pytest.mark.parametrize(
    ("times", "line"),
    [
        (DAYS.strftime("%d/%m/%Y"), "2021-12-10 to 2022-02-17, in steps of 1 day (read as %d/%m"),
        (QUARTERS, "2011-04-01 to 2016-07-01, in steps of 3 months"),
        (MINUTES.strftime("%H:%M"), "08:20:00 to 10:49:00, in steps of 1 minute"),
        (named("week-{}"), "week-1 to week-13, in steps of 1"),
    ],
)
def test_the_summary_shows_the_times_as_understood(times, line):
    assert f"t (time): from {line}" in "\n".join(from_times(times).describe())


def test_the_axis_has_the_times_that_ordered_the_rows():
    data = from_times(DAYS.delete(3).strftime("%d%b%Y"))
    np.testing.assert_array_equal(data.times()[1], DAYS)


def test_stored_steps_that_the_times_do_not_give_have_a_step_axis():
    data = dataclasses.replace(from_times([1, 2, 3]), columns=Columns.parse("y:poisson", time="t"))
    for times in ([0.3, 1.9, 2.2], [1, 2, 4], ["a", "b", "c"]):
        assert dataclasses.replace(data, rows=table(times)).times() == ("step", None)


def test_new_data_take_the_fitted_step_and_format():
    daily = from_times(DAYS.strftime("%d/%m/%Y"))
    assert as_new(daily, DAYS[:6:2]).steps.tolist() == [0, 2, 4]
    assert as_new(daily, ["01/02/2023", "01/03/2023"]).steps.tolist() == [0, 28]
    assert as_new(daily, DAYS[:6:2], rows_as_steps=True).steps.tolist() == [0, 1, 2]
    assert as_new(from_times(np.arange(9) / 2), [1, 2, 3]).steps.tolist() == [0, 2, 4]
    frames = np.round(np.arange(200) / 60, 2)
    assert as_new(from_times(frames), frames[:9]).lengths == [9]


@pytest.mark.parametrize(
    ("fitted", "new"),
    [(DAYS, MINUTES), (DAYS, [5, 6]), (MONTHS, DAYS), ([1, 2], DAYS), ([0, 7], [0, 8, 16])],
)
def test_new_data_in_another_unit_are_refused(fitted, new):
    with pytest.raises(jh.InputError, match="the fit has steps of"):
        as_new(from_times(fitted), new)


@pytest.mark.parametrize("fitted", [DAYS, MONTHS, [0, 7, 14], [0, 0.5, 1], named("week-{}")])
def test_a_simulated_table_counts_steps(fitted):
    simulated = table([1, 2, 3]).assign(true_state=1)
    assert as_new(from_times(fitted), simulated).steps.tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["", "visit "])
def test_two_counts_with_a_dot_between_them_are_not_taken_for_decimals(name):
    times = [f"{name}1.{i}" for i in [*range(1, 10), 11, 12]]
    with pytest.raises(jh.InputError, match="two counts"):
        from_times(times)
    decimals = from_times(times, time_format=f"{name}%n" if name else "number")
    assert decimals.values[:3, 0].tolist() == [0, 9, 10]
