"""Putting a long or a wide table's values in order, as sequences end to end."""

import re

import numpy as np
import pandas as pd

from jaxhmm.errors import InputError, counted
from jaxhmm.tables import labels
from jaxhmm.tables.columns import Columns
from jaxhmm.tables.dataset import MOST_STEPS, Dataset, with_columns
from jaxhmm.tables.frames import SEQUENCE
from jaxhmm.tables.labels import Label
from jaxhmm.tables.numbers import BLANK, distinct_texts
from jaxhmm.tables.table import Cells, Table, find_column
from jaxhmm.tables.times import Order, in_time_order

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?", re.A)


def check_size(steps: int, cause: str) -> None:
    if steps > MOST_STEPS:
        raise InputError(f"{cause} {steps:,} steps, above the limit of {MOST_STEPS:,}")


def sequence_of_row(cells: Cells, once: bool = False) -> tuple[np.ndarray, list[Label]]:
    """Sorted by name, so that the order of a file's rows does not matter."""
    index, found = labels.found_labels(cells, ())
    if None in found:
        cells.refuse(
            np.array([x is None for x in found])[index], "but every row needs its sequence"
        )
    labels.check_spellings(cells, index, found, "")
    names = labels.in_order({x for x in found if x is not None})
    sequence = labels.coded(cells, index, found, names).astype(int)
    if once and (again := pd.Series(sequence).duplicated().to_numpy()).any():
        cells.refuse(again, "and in an earlier row, but this table has one row for each sequence")
    return sequence, names


def from_long(table: Table, columns: Columns, values: np.ndarray) -> Dataset:
    names: list[Label] = [1]
    sequence, remarks = np.zeros(len(values), int), list(table.remarks)
    if columns.sequence:
        sequence, names = sequence_of_row(table.cells(columns.sequence))
    order = Order(np.argsort(sequence, kind="stable"), np.ones(len(values), int), True)
    if columns.time:
        in_file, order = order, in_time_order(table.cells(columns.time), sequence, columns.decimal)
        if (in_file.rows != order.rows).any():
            remarks.append(f"The rows were put in the order of {columns.time}.")
        if not order.regular:
            remarks.append(f"{columns.time} is not evenly spaced, so each row is the next step.")
        if (longest := order.strides.max()) > 1:
            before = table.place(order.rows[order.strides.argmax()])
            check_size(order.strides.sum(), f"gaps in {columns.time}, as before {before}, make")
            remarks.append(
                f"Gaps in {columns.time} add {counted((order.strides - 1).sum(), 'missing step')}. "
                f"The longest has {longest - 1:,}, before {before}."
            )
    steps = np.empty(len(values), int)
    steps[order.rows] = np.cumsum(order.strides) - 1
    spread = np.full((order.strides.sum(), values.shape[1]), np.nan)
    spread[steps] = values
    lengths = np.bincount(sequence[order.rows], order.strides).astype(np.int32)
    return Dataset(columns, spread, lengths, names, _typed(table), steps, tuple(remarks))


def from_wide(
    table: Table, columns: Columns, span: range, values: np.ndarray
) -> tuple[Dataset, np.ndarray]:
    """Also the table's row for each of the dataset's."""
    order, names = np.arange(len(values)), list[Label](range(1, len(values) + 1))
    if columns.sequence:
        if find_column(columns.sequence, table.header) in span:
            raise InputError(f"{columns.sequence} names the sequences, but lies inside --wide")
        sequence, names = sequence_of_row(table.cells(columns.sequence), once=True)
        order = np.argsort(sequence)
    within = np.logical_or.accumulate(~np.isnan(values[:, ::-1]), 1)[:, ::-1]
    lengths = within[order].sum(1).astype(np.int32)
    if not lengths.any():
        raise InputError(f"columns {' to '.join(columns.wide or ())} hold no values")
    steps = np.empty(values.shape, int)
    steps[order] = np.cumsum(within[order]).reshape(values.shape) - 1

    (row, column), frame = np.nonzero(within), _typed(table)
    cells = pd.Series(frame.iloc[:, list(span)].to_numpy()[within]).infer_objects().to_numpy()
    others = frame.iloc[row, [i for i in range(frame.shape[1]) if i not in span]]
    added = {"step": np.array(table.header)[span][column], columns.outcomes[0].name: cells}
    rows = with_columns(others, added if columns.sequence else {SEQUENCE: row + 1} | added)
    rows = rows.reset_index(drop=not any(rows.index.names))
    empty = int((lengths == 0).sum())
    remarks = table.remarks + (f"Left out: {counted(empty, 'row')} with no value.",) * (empty > 0)
    names = [name for name, length in zip(names, lengths, strict=True) if length]
    kept = values[order][within[order]][:, None]
    return Dataset(columns, kept, lengths[lengths > 0], names, rows, steps[within], remarks), row


def _typed(table: Table) -> pd.DataFrame:
    """A file's columns as numbers where that loses nothing; ids such as 007 or 1.10 stay text."""
    if table.lines is None:
        return table.frame.copy()

    def typed(values: pd.Series) -> pd.Series:
        index, texts = distinct_texts(Cells("", values, str))
        given = {x for x in texts if x not in BLANK}
        if not all(map(_PLAIN_NUMBER.fullmatch, given)) or len(set(map(float, given))) < len(given):
            return pd.Series(np.array(texts, object)[index])
        numbers = pd.Series(np.array([float(x) if x in given else np.nan for x in texts])[index])
        if any("." in x for x in given):
            return numbers
        return numbers.astype("Int64" if numbers.isna().any() else int)

    parts = [typed(table.frame.iloc[:, i]) for i in range(table.frame.shape[1])]
    return pd.concat(parts, axis=1).set_axis(table.header, axis=1)
