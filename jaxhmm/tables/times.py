"""A time column: the order of the rows, and the steps that are missing between them."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxhmm.errors import InputError
from jaxhmm.tables.numbers import BLANK, as_numbers, distinct_texts, is_number
from jaxhmm.tables.table import Cells

_CLOCK = re.compile(
    r"((?P<days>\d+) days?,? )?(?P<time>\d+(:\d\d){1,2}([.,]\d+)?) ?(?P<half>[aApP][mM])?"
)
_DAY_AND_MONTH = re.compile(r"(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{4}|\d\d)\b(.*)")
_HAS_YEAR = re.compile(r".*\b\d{4}(\b|Q).*|\d\d?[ -][A-Za-z]{3,}[ -]\d\d\b.*")
_COUNTED = re.compile(r"([A-Za-z_ ]+?) ?(-?\d+)")
_ADVICE = "Use numbers, or dates such as 2024-01-31"

_LONGEST_GAP = 20  # times the rows; more is taken for a slip of the pen
_OFF_THE_GRID = 0.26  # of a step; rounded frame times are off by a quarter
_REGULAR, _NEARLY_ALWAYS = 0.25, 0.8  # shares of the differences that are one step


class Order(NamedTuple):
    rows: np.ndarray  # by sequence, and then by time
    strides: np.ndarray  # steps from the row before; 1 for a sequence's first row
    regular: bool


def in_time_order(cells: Cells, sequence: np.ndarray, decimal: str | None) -> Order:
    first, *others = [
        _order(cells, times, sequence) for times in _readings(cells, sequence, decimal)
    ]
    if any(not np.array_equal(first[:2], other[:2]) for other in others):
        cells.refuse(
            np.ones(1, bool), f"and the dates may have the day or the month first. {_ADVICE}"
        )
    return first


def _order(cells: Cells, times: np.ndarray, sequence: np.ndarray) -> Order:
    rows = np.lexsort((times, sequence))
    later = np.flatnonzero(np.diff(sequence[rows]) == 0) + 1
    differences, strides = times[rows[later]] - times[rows[later - 1]], np.ones(len(rows), int)
    if (differences == 0).any():
        second = later[np.argmax(differences == 0)]
        one, other = rows[second - 1], rows[second]
        raise InputError(
            f"{cells.name} is {cells.values.iloc[one]} at both {cells.place(one)} and "
            f"{cells.place(other)}, but a sequence has one row for each time. If the rows belong "
            "to different sequences, name their column with --sequence"
        )
    if not len(later):
        return Order(rows, strides, True)

    whole, off, share = _in_steps(differences)
    if off.any() and share >= _NEARLY_ALWAYS:
        cells.refuse(
            np.arange(len(rows)) == rows[later[np.argmax(off)]],
            "which falls between the steps of an otherwise regular column. Correct it or, to take "
            "the rows as consecutive steps, sort them and leave out --time",
        )
    if off.any() or share < _REGULAR:
        return Order(rows, strides, False)
    if whole.max() > _LONGEST_GAP * len(rows):
        cells.refuse(
            np.arange(len(rows)) == rows[later[whole.argmax()]],
            f"after a gap of {whole.max() - 1:,.0f} steps, in a table of {len(rows):,} rows. "
            "Correct it or, if the gap is real, make the parts separate sequences",
        )
    strides[later] = whole
    return Order(rows, strides, True)


def _in_steps(differences: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Each difference in steps, whether it is off their grid, and the share that are one step."""
    ordered, never = np.sort(differences), np.zeros(len(differences), bool)
    # Rounded frame times alternate between two differences, in a way that keeps their sums even.
    sizes = np.unique(np.round(ordered / ordered[0], 4))[:2] * ordered[0]
    small = differences <= sizes[-1] * 1.001
    sums = np.convolve(differences[small], np.ones(12), "valid")
    is_even = np.quantile(sums, 0.95) - np.quantile(sums, 0.05) <= 1.01 * np.ptp(sizes)
    alternates = (
        len(sizes) == 2
        and sizes[1] < 2.01 * sizes[0]
        and 0.1 < (differences < sizes[0] * 1.001).mean() < 0.9
    )
    if alternates and sizes[0] % 1 > 1e-6 and small.sum() > 36 and small.mean() > 0.9 and is_even:
        return np.where(small, 1, np.rint(differences / differences[small].mean())), never, 1.0

    # Otherwise the step is the smallest difference or the commonest, give or take a little.
    ends = np.searchsorted(ordered, ordered * 1.35, side="right")
    for first in (0, int(np.argmax(ends - np.arange(len(ordered))))):
        steps, share = (
            differences / ordered[first : ends[first]].mean(),
            (ends[first] - first) / len(ordered),
        )
        whole = np.rint(steps)
        off = (whole == 0) | (np.abs(steps - whole) > np.maximum(_OFF_THE_GRID, 0.02 * steps))
        if share >= _REGULAR and not off.any():
            break
    return whole, off, share


def _clock(cells: Cells, index: np.ndarray, texts: list[str], sequence: np.ndarray) -> np.ndarray:
    times = []
    for match in filter(None, map(_CLOCK.fullmatch, texts)):
        parts = list(map(float, match["time"].replace(",", ".").split(":")))
        if match["half"]:
            parts[0] = parts[0] % 12 + 12 * (match["half"][0] in "pP")
        times.append(np.polyval([parts[0] + 24 * int(match["days"] or 0), *parts[1:]], 60))
    by_row = pd.Series(np.array(times)[index])
    own = by_row.groupby(sequence)
    falls = own.diff() < 0
    # Rows that only rise, except for one fall from the latest time to the earliest, have wrapped.
    wraps = falls & (falls.groupby(sequence).transform("sum") == 1) & (own.transform("size") > 2)
    wraps &= own.transform("last") < own.transform("first")
    if wraps.any():
        cells.refuse(
            wraps.to_numpy(),
            "as if the clock had passed midnight or noon. Add the date, or leave out --time",
        )
    return by_row.to_numpy()


def _readings(cells: Cells, sequence: np.ndarray, decimal: str | None) -> list[np.ndarray]:
    """The times as numbers, for each way in which the column can be read."""
    values = cells.values
    if values.isna().any():
        cells.refuse(values.isna().to_numpy(), "but every row needs a time")
    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered:
        return [values.cat.codes.to_numpy(float)]
    if isinstance(values.dtype, pd.PeriodDtype):
        return [values.astype("int64").to_numpy(float)]
    if pd.api.types.is_timedelta64_dtype(values):
        return [values.dt.total_seconds().to_numpy()]
    if pd.api.types.is_datetime64_any_dtype(values):
        return [_on_a_scale(pd.DatetimeIndex(values))]
    if pd.api.types.is_numeric_dtype(values):
        return [_from_numbers(cells, decimal)]

    index, texts = distinct_texts(cells)
    if (blank := np.isin(np.array(texts, object), BLANK)).any():
        cells.refuse(blank[index], "but every row needs a time")
    if is_number(texts[0]) and sum(map(is_number, texts)) > len(texts) / 2:
        return [_from_numbers(cells, decimal)]
    if all(map(_CLOCK.fullmatch, texts)):
        return [_clock(cells, index, texts, sequence)]
    texts = [re.sub(r"^(\d{4})[ -]?[Qq]([1-4])$", r"\1Q\2", text) for text in texts]
    counted = [match for match in map(_COUNTED.fullmatch, texts) if match]
    if len(counted) == len(texts) and len({match[1] for match in counted}) == 1:
        return [np.array([float(match[2]) for match in counted])[index]]
    return [_on_a_scale(dates)[index] for dates in _dates(cells, index, texts)]


def _from_numbers(cells: Cells, decimal: str | None) -> np.ndarray:
    numbers = as_numbers(cells, (), decimal)
    if not np.isfinite(numbers).all():
        cells.refuse(~np.isfinite(numbers), "but every row needs a time")
    # 20240131 is followed by 20240201, 202452 by 202501, and 2024.12 by 2025.01, with no gap.
    for factor, digits, form in (
        (1, 4, "%Y%m%d"),
        (1, 2, "%Y%m"),
        (1, 2, "%G%V%u"),
        (100, 2, "%Y%m"),
    ):
        codes = np.round(numbers * factor, 6)
        if ((codes % 1 == 0) & (codes > 1700 * 10**digits) & (codes < 2200 * 10**digits)).all():
            spelt = np.char.add(codes.astype(int).astype(str), "1" * ("%u" in form))
            dates = pd.to_datetime(spelt, format=form, errors="coerce")
            if not dates.isna().any():
                return _on_a_scale(dates)
    return numbers


def _dates(cells: Cells, index: np.ndarray, texts: list[str]) -> list[pd.DatetimeIndex]:
    def parsed(spelt: list[str]) -> pd.DatetimeIndex:
        dates = pd.to_datetime(spelt, format="ISO8601", errors="coerce", utc=True)
        if not dates.isna().any() or not _HAS_YEAR.fullmatch(spelt[int(np.argmax(dates.isna()))]):
            return dates
        # An impossible month must fail here, and not be taken for the day.
        usable = [
            _HAS_YEAR.fullmatch(x) and not re.match(r"\d{4}\D(1[3-9]|[2-9]\d)", x) for x in spelt
        ]
        with warnings.catch_warnings(action="ignore"):
            kept = [x if is_usable else "" for x, is_usable in zip(spelt, usable, strict=True)]
            return pd.to_datetime(kept, format="mixed", errors="coerce", utc=True)

    def year_first(text: str, day: int, month: int) -> str:
        if not (match := _DAY_AND_MONTH.fullmatch(text)):
            return text
        year = match[3] if len(match[3]) == 4 else str(1969 + (int(match[3]) - 69) % 100)
        return f"{year}-{match[month]:0>2}-{match[day]:0>2}{match[4]}"

    spellings = {tuple(year_first(x, *order) for x in texts) for order in ((1, 2), (2, 1))}
    readings = [parsed(list(spelt)) for spelt in sorted(spellings)]
    whole = [dates for dates in readings if not dates.isna().any()]
    if not whole:
        unread = min((dates.isna() for dates in readings), key=np.sum)
        cells.refuse(np.asarray(unread)[index], f"which cannot be read as a time. {_ADVICE}")
    short = np.array([not re.search(r"\d{4}", text) for text in texts])
    if short.any() and np.ptp(whole[0].year) > 60:
        cells.refuse(short[index], f"and years of two digits leave the century open. {_ADVICE}")
    return whole


def _on_a_scale(dates: pd.DatetimeIndex) -> np.ndarray:
    """Months, if that is what the dates count, and otherwise seconds."""
    one_day = dates.day.nunique() == 1 or dates.is_month_end.all()
    if one_day and len(set(dates.time)) == 1:
        return np.asarray(12 * dates.year + dates.month, float)
    return np.asarray((dates - dates.min()).total_seconds())
