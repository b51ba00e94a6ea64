"""A time column: the order of the rows, and the steps that are missing between them."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxhmm.errors import InputError
from jaxhmm.tables.numbers import BLANK, as_numbers, distinct_texts, is_number
from jaxhmm.tables.table import Cells

_CLOCK = re.compile(r"\d+(:\d\d){1,2}([.,]\d+)?")
_DAY_AND_MONTH = re.compile(r"(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{4}|\d\d)\b(.*)")
_HAS_YEAR = re.compile(r".*\b\d{4}(\b|Q).*|\d\d?[ -][A-Za-z]{3,}[ -]\d\d\b.*")
_COUNTED = re.compile(r"([A-Za-z_ ]+?) ?(\d+)")
_ADVICE = "Use numbers, or dates such as 2024-01-31"

_OFF_THE_GRID = 0.26  # of a step; rounded frame times are off by a quarter
_REGULAR, _NEARLY_ALWAYS = 0.25, 0.8  # shares of the differences that are one step


class Order(NamedTuple):
    rows: np.ndarray  # by sequence, and then by time
    strides: np.ndarray  # steps from the row before; 1 for a sequence's first row
    regular: bool


def in_time_order(cells: Cells, sequence: np.ndarray, decimal: str | None) -> Order:
    first, *others = [_order(cells, times, sequence) for times in _readings(cells, decimal)]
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

    # The step is the difference that is most often met, give or take a little.
    ordered = np.sort(differences)
    ends = np.searchsorted(ordered, ordered * 1.35, side="right")
    first = int(np.argmax(ends - np.arange(len(ordered))))
    share, steps = (
        (ends[first] - first) / len(ordered),
        differences / ordered[first : ends[first]].mean(),
    )
    whole = np.rint(steps)
    off = (whole == 0) | (np.abs(steps - whole) > np.maximum(_OFF_THE_GRID, 0.02 * steps))
    if off.any() and share >= _NEARLY_ALWAYS:
        cells.refuse(
            np.arange(len(rows)) == rows[later[np.argmax(off)]],
            "which falls between the steps of an otherwise regular column. Correct it or, to take "
            "the rows as consecutive steps, sort them and leave out --time",
        )
    if off.any() or share < _REGULAR:
        return Order(rows, strides, False)
    strides[later] = np.minimum(whole, 2**31)
    return Order(rows, strides, True)


def _readings(cells: Cells, decimal: str | None) -> list[np.ndarray]:
    """The times as numbers, for each way in which the column can be read."""
    values = cells.values
    if values.isna().any():
        cells.refuse(values.isna().to_numpy(), "but every row needs a time")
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
        parts = [text.replace(",", ".").split(":") for text in texts]
        return [np.array([np.polyval(list(map(float, x)), 60) for x in parts])[index]]
    counted = [match for match in map(_COUNTED.fullmatch, texts) if match]
    if len(counted) == len(texts) and len({match[1] for match in counted}) == 1:
        return [np.array([float(match[2]) for match in counted])[index]]
    return [_on_a_scale(dates)[index] for dates in _dates(cells, index, texts)]


def _from_numbers(cells: Cells, decimal: str | None) -> np.ndarray:
    numbers = as_numbers(cells, (), decimal)
    if not np.isfinite(numbers).all():
        cells.refuse(~np.isfinite(numbers), "but every row needs a time")
    # 20240131 is followed by 20240201, with no gap.
    for scale, form in ((10**4, "%Y%m%d"), (10**2, "%Y%m")):
        if ((numbers % 1 == 0) & (numbers > 1700 * scale) & (numbers < 2200 * scale)).all():
            dates = pd.to_datetime(numbers.astype(int).astype(str), format=form, errors="coerce")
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
