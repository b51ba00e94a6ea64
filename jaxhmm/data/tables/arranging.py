"""Putting a long or a wide table's values in order, as sequences end to end."""

import dataclasses
import json
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxhmm.data.tables import labels
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.dataset import MOST_STEPS, Dataset, with_columns
from jaxhmm.data.tables.dates import NUMBER
from jaxhmm.data.tables.frames import SEQUENCE
from jaxhmm.data.tables.grids import Step
from jaxhmm.data.tables.labels import Label
from jaxhmm.data.tables.numbers import BLANK, distinct_texts
from jaxhmm.data.tables.table import Cells, Table, find_column
from jaxhmm.data.tables.times import in_time_order
from jaxhmm.data.tables.wide import Span
from jaxhmm.errors import InputError, counted

TRUE_STATE = "true_state"  # the last column of a simulated table
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?", re.A)


def check_size(steps: int, cause: str) -> None:
    if steps > MOST_STEPS:
        raise InputError(f"{cause} {steps:,} steps, above the limit of {MOST_STEPS:,}")


def joined_name(parts: Sequence[Label]) -> Label:
    """A sequence's name from its keys, such as 7/2. Quotation marks keep different keys apart."""
    if len(parts) == 1:
        return parts[0]
    return "/".join(
        json.dumps(x, ensure_ascii=False) if re.search('[/"]', str(x)) else str(x) for x in parts
    )


def sequence_of_row(
    table: Table, keys: Sequence[str], once: bool = False, what: str = "sequence"
) -> tuple[np.ndarray, list[Label]]:
    """Each row's sequence, and their names. Sorted, so that the rows' order does not matter.

    Args:
        table: The rows.
        keys: The columns whose combination names a sequence.
        once: Whether a sequence may have only one row.
        what: What the keys name, for messages.
    """
    codes, known = zip(*(_key(table.cells(name), what) for name in keys), strict=True)
    sequence = np.zeros(len(table.frame), int)
    for code in codes:
        combined = sequence * (code.max() + 1) + code
        _, first_rows, sequence = np.unique(combined, return_index=True, return_inverse=True)
    names = [
        joined_name([own[code[row]] for own, code in zip(known, codes, strict=True)])
        for row in first_rows
    ]
    if once and (again := pd.Series(sequence).duplicated().to_numpy()).any():
        named = pd.Series(np.array(names, object)[sequence])
        Cells("/".join(keys), named, table.place).refuse(
            again, "and in an earlier row, but this table has one row for each sequence"
        )
    return sequence, names


def _key(cells: Cells, what: str) -> tuple[np.ndarray, list[Label]]:
    index, found = labels.found_labels(cells, ())
    if None in found:
        cells.refuse(np.array([x is None for x in found])[index], f"but every row needs its {what}")
    labels.check_spellings(cells, index, found, "")
    names = labels.in_order({x for x in found if x is not None})
    return labels.coded(cells, index, found, names).astype(int), names


def from_long(table: Table, columns: Columns, values: np.ndarray) -> Dataset:
    names: list[Label] = [1]
    sequence = np.zeros(len(values), int)
    remarks = list(table.remarks)
    if columns.keys:
        sequence, names = sequence_of_row(table, columns.keys)
    rows = np.argsort(sequence, kind="stable")
    strides = np.ones(len(values), int)
    intervals = None
    if columns.time:
        cells = table.cells(columns.time)
        if _counts_steps(table, cells, sequence, columns):
            columns = dataclasses.replace(columns, fitted_format=NUMBER, step=Step(1, ""))
        line = in_time_order(cells, sequence, columns)
        remarks.insert(0, line.describe(cells))
        if columns.rows_as_steps:
            remarks.append(f"Each row is the next step, however far apart in {columns.time}.")
        if (rows != line.rows).any():
            remarks.append(f"The rows were put in the order of {columns.time}.")
        rows = line.rows
        strides = line.strides
        intervals = line.intervals
        if (longest := strides.max()) > 1:
            before = table.place(rows[strides.argmax()])
            check_size(strides.sum(), f"gaps in {columns.time}, as before {before}, make")
            remarks.append(
                f"Gaps in {columns.time} add {counted((strides - 1).sum(), 'missing step')}. "
                f"The longest has {longest - 1:,}, before {before}."
            )
        columns = line.remembered(columns)
    steps = np.empty(len(values), int)
    steps[rows] = np.cumsum(strides) - 1
    spread = np.full((strides.sum(), values.shape[1]), np.nan)
    spread[steps] = values
    lengths = np.bincount(sequence[rows], strides).astype(np.int32)
    rows_as_read = _typed(table)
    return Dataset(
        columns, spread, lengths, names, rows_as_read, steps, tuple(remarks), intervals=intervals
    )


def _counts_steps(table: Table, cells: Cells, sequence: np.ndarray, columns: Columns) -> bool:
    """Whether new data number their steps 1, 2, 3, as simulated ones do."""
    if not columns.step or cells.values.dtype.kind in "mM":
        return False
    # Where the fit's times were plain numbers too, only the true states tell the two apart.
    if not columns.step.unit and TRUE_STATE not in table.header:
        return False
    numbers = pd.to_numeric(cells.values.astype(object), errors="coerce")
    return bool((numbers == numbers.groupby(sequence).rank(method="first")).all())


def from_wide(
    table: Table, columns: Columns, span: Span, values: np.ndarray
) -> tuple[Dataset, np.ndarray]:
    """The dataset of a wide table, and the table's row for each of the dataset's rows."""
    order = np.arange(len(values))
    names = list[Label](range(1, len(values) + 1))
    for key in columns.keys:
        if find_column(key, table.header) in span.places:
            raise InputError(f"{key} names the sequences, but lies inside --wide")
    if columns.keys:
        sequence, names = sequence_of_row(table, columns.keys, once=True)
        order = np.argsort(sequence)
    within = np.logical_or.accumulate(~np.isnan(values[:, ::-1]), 1)[:, ::-1]
    lengths = (within[order] * (span.steps + 1)).max(1)
    if not lengths.any():
        raise InputError(f"columns {' to '.join(columns.wide or ())} hold no values")
    check_size(lengths.sum(), "the gaps between the columns make")
    lengths = lengths.astype(np.int32)
    steps = np.empty(values.shape, int)
    steps[order] = (np.cumsum(lengths) - lengths)[:, None] + span.steps

    row, column = np.nonzero(within)
    frame = _typed(table)
    cells = pd.Series(frame.iloc[:, span.places].to_numpy()[within]).infer_objects().to_numpy()
    others = frame.iloc[row, np.setdiff1d(np.arange(frame.shape[1]), span.places)]
    added = {"step": np.array(table.header)[span.places][column], columns.outcomes[0].name: cells}
    rows = with_columns(others, added if columns.sequence else {SEQUENCE: row + 1} | added)
    rows = rows.reset_index(drop=not any(rows.index.names))
    empty = int((lengths == 0).sum())
    remarks = span.remarks + table.remarks
    remarks += (f"Left out: {counted(empty, 'row')} with no value.",) * (empty > 0)
    names = [name for name, length in zip(names, lengths, strict=True) if length]
    kept = np.full((lengths.sum(), 1), np.nan)
    kept[steps[within], 0] = values[within]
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
