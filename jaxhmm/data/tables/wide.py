"""Which columns of a wide table are its steps, and in what order."""

import dataclasses
import itertools
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxhmm.data.tables import labels
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.dates import MONTH, WEEKDAY, parsed
from jaxhmm.data.tables.formats import readings
from jaxhmm.data.tables.table import Cells, Table, find_column, tidied
from jaxhmm.data.tables.times import in_time_order
from jaxhmm.errors import InputError, listed

_NUMBER = r"\d+(?:\.\d+(?![.\d]))?"
_CYCLES = {
    MONTH: "jan feb mar apr may jun jul aug sep oct nov dec",
    WEEKDAY: "mon tue wed thu fri sat sun",
}
_RANKS = {"pre": 1, "mid": 2, "post": 3, "am": 1, "pm": 2}
_RANKS |= {"morning": 1, "noon": 2, "afternoon": 3, "evening": 4, "night": 5}
_RANKED_WORD = rf"(?<![a-z])(?:{'|'.join(_RANKS)})(?![a-z])"


class Span(NamedTuple):
    places: list[int]  # of the columns, in the order of time
    steps: np.ndarray  # of each, from 0
    columns: Columns  # with the step that the names have
    remarks: tuple[str, ...] = ()


def find_span(table: Table, columns: Columns, ends: tuple[str, str]) -> Span:
    """By the names' stem and number, or their dates. Other names are taken as they stand."""
    first, last = (find_column(name, table.header) for name in ends)
    names = [tidied(name).lower() for name in table.header]
    times = _time_parts(names, first, last, columns.time_format)
    if times and not columns.time_format and _has_inner_count(names, times, first, last):
        shapes = [_shape(_ranked(name)) for name in names]
        is_whole_series = shapes.count(shapes[first]) == last - first + 1
        if not (is_whole_series or columns.rows_as_steps):
            other = next(table.header[i] for i in range(first, last) if i not in times)
            form = re.sub(rf"(?<!\d){re.escape(times[first])}(?!\d)", "%n", names[first], count=1)
            raise InputError(
                f"--wide {':'.join(ends)}: {other} may be a step, or another variable. Give "
                f'--rows-as-steps to take it, or a --time-format such as "{form}" to leave it out'
            )
        times = {}
    if not times:
        span = _as_they_stand(table, columns, first, last)
        if not columns.rows_as_steps:
            _check_order([table.header[i] for i in span.places])
        return span
    try:
        return _by_time(table, columns, times, first, last)
    except InputError as error:
        if columns.rows_as_steps and first < last and "Say which" not in str(error):
            alike = [i for i in times if first <= i <= last]
            return Span(alike, np.arange(len(alike)), columns)
        raise InputError(
            f"--wide {':'.join(ends)}: {error}. (In a wide table, --rows-as-steps takes each "
            "column as the next step)"
        ) from None


def _shape(name: str) -> str:
    """What the names of one series share."""
    name = re.sub(rf"{MONTH}|{WEEKDAY}|(?<=\d) ?[ap]m\b", "@", name)
    return re.sub(r"[-+ _]*\d+(?:[.:]\d+)*", "#", name)


def _ranked(name: str) -> str:
    """With a number in place of a word such as pre or pm."""
    return re.sub(_RANKED_WORD, lambda word: f"_{_RANKS[word[0]]}", name)


def _has_inner_count(names: list[str], times: dict[int, str], first: int, last: int) -> bool:
    """Whether a second count rises between the times, as in d1_b1, d1_b2, d2_b1."""
    between = [_ranked(name) for name in names[first : last + 1]]
    is_one_series = len(set(map(_shape, between))) == 1 and between == labels.in_order(between)
    return is_one_series and any(i not in times for i in range(first, last))


def _calendar_numbers(names: list[str]) -> list[int]:
    """Each name's month or weekday, counted on from the first name's. Empty if one has none."""
    for pattern, cycle in _CYCLES.items():
        found = [re.findall(pattern, name) for name in names]
        order = cycle.split()
        if all(len(words) == 1 for words in found):
            places = [order.index(word[:3]) for (word,) in found]
            return [1 + places[0] + (place - places[0]) % len(order) for place in places]
    return []


def _calendar_parts(series: dict[int, str], first: int, last: int) -> dict[int, str]:
    """Names in calendar order may pass Sunday or December. Others are sorted, within one turn."""
    between = [i for i in series if first <= i <= last]
    numbers = _calendar_numbers([series[i] for i in between]) if between else []
    words = {i: re.findall(f"{MONTH}|{WEEKDAY}", name)[0] for i, name in series.items()}
    if numbers and numbers == sorted(numbers):
        (last_alone,) = _calendar_numbers([series[last]])
        if numbers[-1] > last_alone:
            return dict(zip(between, map(str, numbers), strict=True))
    return words


def _time_parts(names: list[str], first: int, last: int, form: str | None) -> dict[int, str]:
    """The columns in the series of the two ends, each with the part of its name that is a time."""
    shape = _shape(names[first])
    has_time = "#" in shape or shape.count("@") == 1
    if shape != _shape(names[last]) or not has_time or first == last:
        return {}
    series = {i: name for i, name in enumerate(names) if _shape(name) == shape}
    if form and "%n" in form:  # the format's other characters are the stem
        fits = parsed(pd.Series(series, dtype=object), form).notna()
        return {i: name for i, name in series.items() if fits[i] or i in (first, last)}
    if form:
        return series
    if "#" not in shape:
        return _calendar_parts(series, first, last)
    numbers = {i: re.findall(r"\d+", name) for i, name in series.items()}
    if "@" not in shape and all(len(x) == 2 and x[0] == x[1] for x in numbers.values()):
        return {i: x[0] for i, x in numbers.items()}  # as in 2000 [YR2000]
    start, end = numbers[first], numbers[last]
    has_year = len(start) > 1 and any(re.fullmatch(r"(19|20)\d\d", x) for x in start)
    is_date = "@" in shape or has_year or not re.search("[a-z]", shape)
    if shape.count("#") == 1 or is_date:
        # The stem goes, unless it may hold a sign, or is a date's own, as in Q1 2020.
        stem = r"^(?:(?![qw]\d+\D+\d)(?!" + MONTH + r")[^-+\d])*"
        ending = r"(?<=\d)[_.][a-z][a-z_.]*$" if "@" not in shape else "$"
        parts = {i: re.sub(f"{stem}|{ending}", "", name) for i, name in series.items()}
        is_plain = all(re.match(rf"\d|[qw]\d|{MONTH}", x) for x in parts.values())
        if is_plain and (is_date or all(re.fullmatch(_NUMBER, x) for x in parts.values())):
            return parts
        return {i: re.sub(r"^[a-z_]+-", "", x) for i, x in series.items()} if is_date else series

    # In q2_1 to q2_9, the number that both ends share belongs to the stem.
    changing = [k for k, (a, b) in enumerate(zip(start, end, strict=False)) if a != b]
    if len(changing) != 1:
        return {}
    (k,) = changing
    return {i: x[k] for i, x in numbers.items() if x[:k] + x[k + 1 :] == start[:k] + start[k + 1 :]}


def _by_time(table: Table, columns: Columns, times: dict[int, str], first: int, last: int) -> Span:
    def cells_of(places: list[int]) -> Cells:
        values = pd.Series([times[i] for i in places], dtype=object)
        return Cells("the header", values, lambda i: f"column {table.header[places[i]]}")

    series = list(times)
    found = readings(cells_of(series), columns.time_format, columns.fitted_format, None)
    start, end = series.index(first), series.index(last)
    inside = np.any([x.between(x[start], x[end]) for x in found.values()], axis=0)
    if not inside.any():
        raise InputError(f"{table.header[last]} comes before {table.header[first]}")
    places = [i for i, is_inside in zip(series, inside, strict=True) if is_inside]
    cells = cells_of(places)
    if columns.step and columns.step.unit and sorted(cells.values) == _counting(len(places)):
        columns = dataclasses.replace(columns, fitted_format=None, step=None)
    line = in_time_order(cells, np.zeros(len(places), int), columns)

    ordered = [places[i] for i in line.rows]
    remarks = [line.describe(cells)]
    if ordered != places:
        remarks.append("The columns were put in the order of their names.")
    if others := [table.header[i] for i in range(first, last) if i not in places]:
        remarks.append(f"Left out, by their names: {listed(others)}.")
    if (gaps := line.strides > 1).any():
        after_gaps = [table.header[i] for i in np.array(ordered)[gaps]]
        remarks.append(f"The names leave missing steps before {listed(after_gaps)}.")
    return Span(ordered, np.cumsum(line.strides) - 1, line.remembered(columns), tuple(remarks))


def _counting(count: int) -> list[str]:
    return sorted(map(str, range(1, count + 1)))


def _as_they_stand(table: Table, columns: Columns, first: int, last: int) -> Span:
    if last < first:
        raise InputError(
            f"--wide needs its first column first, but {table.header[last]} is left of "
            f"{table.header[first]}"
        )
    return Span(list(range(first, last + 1)), np.arange(last - first + 1), columns)


def _check_order(header: list[str]) -> None:
    """Times in the names must rise, and one series must end before another starts."""
    names = [re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower() for name in header]
    words = [re.findall(r"[^\W\d_]+", _shape(name)) or [""] for name in names]
    # A word that starts or ends both outer names is a variable's, which all must then have.
    stems = {words[0][k] for k in (0, -1) if words[0][k] == words[-1][k]} - {"", *_RANKS}
    is_sound = all(stems <= set(own) for own in words)

    if all(re.search(_RANKED_WORD, name) and "#@" not in _shape(name) for name in names):
        names = [_ranked(name) for name in names]
    seen = set()
    for shape, group in itertools.groupby(names, _shape):
        run = list(group)
        if "#" in shape and "@" not in shape:
            is_sound &= run == labels.in_order(run)
        elif "#" not in shape:
            is_sound &= _calendar_numbers(run) == sorted(_calendar_numbers(run))
        is_sound &= shape not in seen or not re.search("[#@]", shape)
        seen.add(shape)
    if not is_sound:
        raise InputError(
            f"the columns {listed(header)} are not one series in order. Give --wide two names "
            "with one stem and a number, or put one variable's columns side by side in order. To "
            "take the columns as they stand, give --rows-as-steps"
        )
