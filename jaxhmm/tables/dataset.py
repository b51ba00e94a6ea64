"""A table's outcomes as sequences, with the way back to its rows."""

import dataclasses
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxhmm.emissions.family import Reads
from jaxhmm.emissions.independent import Independent
from jaxhmm.errors import InputError, counted, listed
from jaxhmm.model import HMM
from jaxhmm.parameters import unchecked
from jaxhmm.sequences import Sequences
from jaxhmm.tables import labels
from jaxhmm.tables.columns import Columns
from jaxhmm.tables.files import read_table
from jaxhmm.tables.frames import SEQUENCE, as_table, is_list_of_sequences
from jaxhmm.tables.labels import Label
from jaxhmm.tables.numbers import BLANK, distinct_texts
from jaxhmm.tables.outcomes import Outcome
from jaxhmm.tables.table import Cells, Table
from jaxhmm.tables.times import Order, in_time_order

MOST_STEPS = 20_000_000

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?", re.A)


@dataclass(frozen=True, eq=False)
class Dataset:
    columns: Columns
    values: np.ndarray  # [step, column], with the sequences end to end and NaN where missing
    lengths: np.ndarray
    names: list[Label]  # of the sequences
    rows: pd.DataFrame  # the input; a wide table has one row for each of its cells here
    steps: np.ndarray  # of each row
    remarks: tuple[str, ...] = ()

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return self.columns.outcomes

    @property
    def sequence_of_step(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def by_outcome(self) -> list[np.ndarray]:
        """Each outcome's [step, column] part of the values."""
        ends = np.cumsum([len(outcome.columns) for outcome in self.outcomes])
        return np.split(self.values, ends[:-1], axis=1)

    def blank_model(self, states: int, initial: str, copies: Any) -> HMM:
        even: Any = np.full((states, states), 1 / states)
        parts = [outcome.blank(states) for outcome in self.outcomes]
        emission = parts[0] if len(parts) == 1 else Independent(parts)
        return HMM(even, emission, even[0] if initial == "estimated" else None, copies)

    def times(self) -> tuple[str, np.ndarray | None]:
        """A name for the time axis, and each step's time if the table gives it as a number."""
        if self.columns.time:
            given = Table(self.rows).cells(self.columns.time).values
            if pd.api.types.is_numeric_dtype(given):
                known = pd.Series(given.to_numpy(float), self.steps).reindex(
                    range(len(self.values))
                )
                return self.columns.time, known.interpolate().to_numpy()
        return "step", None

    def sequences(self, hidden: np.ndarray | None = None) -> Sequences:
        """For the array functions. The `hidden` steps become missing."""
        values = self.values if hidden is None else np.where(hidden[:, None], np.nan, self.values)
        values = values[:, 0] if values.shape[1] == 1 else values
        return unchecked(Sequences, values=values, lengths=self.lengths, states=None)

    def joined(self, by_step: dict[str, np.ndarray]) -> pd.DataFrame:
        return with_columns(self.rows, {name: x[self.steps] for name, x in by_step.items()})

    def describe(self) -> list[str]:
        shortest, longest = self.lengths.min(), self.lengths.max()
        first = f"{counted(len(self.lengths), 'sequence')} of "
        first += (
            counted(longest, "step")
            if shortest == longest
            else f"{shortest:,} to {longest:,} steps"
        )
        lines = [first + (f", {len(self.values):,} in all." if len(self.lengths) > 1 else ".")]
        for outcome, values in zip(self.outcomes, self.by_outcome(), strict=True):
            absent = np.isnan(values[:, 0])
            if outcome.kind.reads is Reads.LABEL:
                counts = np.bincount(
                    values[~absent, 0].astype(int), minlength=len(outcome.categories)
                )
                pairs = [f"{x} ({n:,})" for x, n in zip(outcome.categories, counts, strict=True)]
                what = f"{counted(len(pairs), 'category', 'categories')}: {listed(pairs, 20)}"
            else:
                seen = values[~absent]
                what = f"from {seen.min():.6g} to {seen.max():.6g}" if seen.size else "no values"
            lines.append(f"{outcome.name} ({outcome.family}): {what}; {absent.sum():,} missing.")
        return [*lines, *self.remarks]


def with_columns(rows: pd.DataFrame, added: Mapping[str, Any]) -> pd.DataFrame:
    """A copy with more columns. A name that is taken gets `hmm_` in front."""
    result = rows.copy()
    for name, values in added.items():
        while name in result.columns:
            name = f"hmm_{name}"
        result[name] = values
    return result


def read(data: Any, columns: Columns) -> Dataset:
    """From a file's path, a data frame, an array, or a list of sequences."""
    if not isinstance(data, str | os.PathLike):
        if is_list_of_sequences(data):
            columns = dataclasses.replace(columns, sequence=SEQUENCE)
        return _dataset(as_table(data, columns.wanted), columns)
    try:
        options = {"sheet": columns.sheet, "empty_rows": columns.empty_rows}
        table = read_table(Path(data), columns.wanted, ragged=bool(columns.wide), **options)
        return _dataset(table, columns)
    except InputError as error:
        raise InputError(f"{data}: {error}") from None


def _dataset(table: Table, columns: Columns) -> Dataset:
    span = table.span(*columns.wide) if columns.wide else None
    _check_size(len(table.frame) * (len(span) if span else 1), "the table has")
    outcomes, parts = [], []
    for outcome in columns.outcomes:
        cells = [table.cells_across(span, x) if span else table.cells(x) for x in outcome.columns]
        known, values = outcome.read(cells, columns.missing, columns.decimal)
        outcomes.append(known)
        parts.append(values)
    columns = dataclasses.replace(columns, outcomes=tuple(outcomes))
    if span:
        return _from_wide(table, columns, span, parts[0].reshape(len(table.frame), -1))
    return _from_long(table, columns, np.hstack(parts))


def _check_size(steps: int, cause: str) -> None:
    if steps > MOST_STEPS:
        raise InputError(f"{cause} {steps:,} steps, above the limit of {MOST_STEPS:,}")


def _sequence_of_row(cells: Cells) -> tuple[np.ndarray, list[Label]]:
    """Sorted by name, so that the order of a file's rows does not matter."""
    index, found = labels.found_labels(cells, ())
    if None in found:
        cells.refuse(
            np.array([x is None for x in found])[index], "but every row needs its sequence"
        )
    labels.check_spellings(cells, index, found, "")
    names = labels.in_order({x for x in found if x is not None})
    return labels.coded(cells, index, found, names).astype(int), names


def _from_long(table: Table, columns: Columns, values: np.ndarray) -> Dataset:
    names: list[Label] = [1]
    sequence, remarks = np.zeros(len(values), int), []
    if columns.sequence:
        sequence, names = _sequence_of_row(table.cells(columns.sequence))
    order = Order(np.argsort(sequence, kind="stable"), np.ones(len(values), int), True)
    if columns.time:
        in_file, order = order, in_time_order(table.cells(columns.time), sequence, columns.decimal)
        if (in_file.rows != order.rows).any():
            remarks.append(f"The rows were put in the order of {columns.time}.")
        if not order.regular:
            remarks.append(f"{columns.time} is not evenly spaced, so each row is the next step.")
        if (longest := order.strides.max()) > 1:
            before = table.place(order.rows[order.strides.argmax()])
            _check_size(order.strides.sum(), f"gaps in {columns.time}, as before {before}, make")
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


def _from_wide(table: Table, columns: Columns, span: range, values: np.ndarray) -> Dataset:
    order, names = np.arange(len(values)), list[Label](range(1, len(values) + 1))
    if columns.sequence:
        sequence, names = _sequence_of_row(cells := table.cells(columns.sequence))
        if (again := pd.Series(sequence).duplicated().to_numpy()).any():
            cells.refuse(again, "and in an earlier row, but a wide table has one row a sequence")
        order = np.argsort(sequence)
    within = np.logical_or.accumulate(~np.isnan(values[:, ::-1]), 1)[:, ::-1]
    lengths = within[order].sum(1).astype(np.int32)
    if not lengths.any():
        raise InputError(f"columns {' to '.join(columns.wide or ())} hold no values")
    steps = np.empty(values.shape, int)
    steps[order] = np.cumsum(within[order]).reshape(values.shape) - 1

    row, column = np.nonzero(within)
    frame = _typed(table)
    cells_by_row = frame.iloc[:, list(span)].to_numpy()[within]
    others = frame.iloc[row, [i for i in range(frame.shape[1]) if i not in span]]
    added = {"step": np.array(table.header)[span][column], columns.outcomes[0].name: cells_by_row}
    added = added if columns.sequence else {SEQUENCE: row + 1} | added
    empty = int((lengths == 0).sum())
    remarks = (f"Left out: {counted(empty, 'row')} with no value.",) * (empty > 0)
    names = [name for name, length in zip(names, lengths, strict=True) if length]
    kept = values[order][within[order]][:, None]
    rows = with_columns(others, added).reset_index(drop=True)
    return Dataset(columns, kept, lengths[lengths > 0], names, rows, steps[within], remarks)


def _typed(table: Table) -> pd.DataFrame:
    """A file's columns as numbers where that changes nothing; an id such as 007 stays text."""
    if table.lines is None:
        return table.frame.copy()

    def typed(values: pd.Series) -> pd.Series:
        index, texts = distinct_texts(Cells("", values, str))
        if not all(x in BLANK or _PLAIN_NUMBER.fullmatch(x) for x in texts):
            return pd.Series(np.array(texts, object)[index])
        numbers = [np.nan if x in BLANK else float(x) if "." in x else int(x) for x in texts]
        return pd.Series(np.array(numbers)[index])

    parts = [typed(table.frame.iloc[:, i]) for i in range(table.frame.shape[1])]
    return pd.concat(parts, axis=1).set_axis(table.header, axis=1)
