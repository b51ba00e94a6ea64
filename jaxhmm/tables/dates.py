"""Times as people write them, as numbers: dates, clock times, codes and counted names."""

import re
import warnings

import numpy as np
import pandas as pd

from jaxhmm.tables.numbers import BLANK, as_numbers, distinct_texts, is_number
from jaxhmm.tables.table import Cells

_CLOCK = re.compile(
    r"((?P<days>\d+) days?,? )?(?P<time>\d+(:\d\d){1,2}([.,]\d+)?) ?(?P<half>[aApP][mM])?"
)
_DAY_AND_MONTH = re.compile(r"(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{4}|\d\d)\b(.*)")
_HAS_YEAR = re.compile(r".*\b\d{4}(\b|Q).*|\d\d?[ -][A-Za-z]{3,}[ -]\d\d\b.*")
_COUNTED = re.compile(r"([A-Za-z_ ]+?) ?(-?\d+)")
ADVICE = "Use numbers, or dates such as 2024-01-31"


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


def readings(cells: Cells, sequence: np.ndarray, decimal: str | None) -> list[np.ndarray]:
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
    tried = [parsed(list(spelt)) for spelt in sorted(spellings)]
    whole = [dates for dates in tried if not dates.isna().any()]
    if not whole:
        unread = min((dates.isna() for dates in tried), key=np.sum)
        cells.refuse(np.asarray(unread)[index], f"which cannot be read as a time. {ADVICE}")
    short = np.array([not re.search(r"\d{4}", text) for text in texts])
    if short.any() and np.ptp(whole[0].year) > 60:
        cells.refuse(short[index], f"and years of two digits leave the century open. {ADVICE}")
    return whole


def _on_a_scale(dates: pd.DatetimeIndex) -> np.ndarray:
    """Months, if that is what the dates count, and otherwise seconds."""
    one_day = dates.day.nunique() == 1 or dates.is_month_end.all()
    if one_day and len(set(dates.time)) == 1:
        return np.asarray(12 * dates.year + dates.month, float)
    return np.asarray((dates - dates.min()).total_seconds())
