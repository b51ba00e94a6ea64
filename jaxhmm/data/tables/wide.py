"""Which columns of a wide table are its steps, and in what order."""

import dataclasses
import itertools
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxhmm.data.tables import labels
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.dates import MONTH, WEEKDAY
from jaxhmm.data.tables.formats import readings
from jaxhmm.data.tables.table import Cells, Table, find_column, tidied
from jaxhmm.data.tables.times import in_time_order
from jaxhmm.errors import InputError, listed

_NUMBER = r"\d+(?:\.\d+(?![.\d]))?"


class Span(NamedTuple):
    places: list[int]  # of the columns, in the order of time
    steps: np.ndarray  # of each, from 0
    columns: Columns  # with the step that the names have
    remarks: tuple[str, ...] = ()


def find_span(table: Table, columns: Columns, ends: tuple[str, str]) -> Span:
    """By the names' stem and number, or their dates. Other names are taken as they stand."""
    first, last = (find_column(name, table.header) for name in ends)
    names = [tidied(name).lower() for name in table.header]
    times = _time_parts(names, first, last, columns.time_format is not None)
    if not times:
        span = _as_they_stand(table, columns, first, last)
        if not columns.rows_as_steps:
            _check_order([table.header[i] for i in span.places])
        return span
    try:
        return _by_time(table, columns, times, first, last)
    except InputError as error:
        if columns.rows_as_steps and first < last and "--time-format" not in str(error):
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


def _time_parts(names: list[str], first: int, last: int, has_format: bool) -> dict[int, str]:
    """The columns in the series of the two ends, each with the part of its name that is a time."""
    shape = _shape(names[first])
    if shape != _shape(names[last]) or "#" not in shape or first == last:
        return {}
    series = {i: name for i, name in enumerate(names) if _shape(name) == shape}
    start, end = (re.findall(r"\d+", names[i]) for i in (first, last))
    has_year = len(start) > 1 and any(re.fullmatch(r"(19|20)\d\d", x) for x in start)
    is_date = "@" in shape or has_year or not re.search("[a-z]", shape)
    if shape.count("#") == 1 or is_date or has_format:
        # The stem goes, unless it may hold a sign, or is a date's own, as in Q1 2020.
        stem = r"^(?:(?![qw]\d+\D+\d)(?!" + MONTH + r")[^-+\d])*"
        ending = r"(?<=\d)[_.][a-z][a-z_.]*$" if "@" not in shape else "$"
        if has_format:
            return series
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
    numbers = {i: re.findall(r"\d+", name) for i, name in series.items()}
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


def _check_order(names: list[str]) -> None:
    """Numbered names must rise, and one series must end before another starts."""
    seen = set()
    for shape, group in itertools.groupby(names, lambda name: _shape(name.lower())):
        run = list(group)
        if "#" in shape and "@" not in shape and (shape in seen or run != labels.in_order(run)):
            raise InputError(
                f"the columns {listed(names)} are not one series in order. Give --wide two names "
                "with the same stem or, to take the columns as they stand, give --rows-as-steps"
            )
        seen.add(shape)
