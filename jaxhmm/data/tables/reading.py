"""From any kind of table to a `Dataset`."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxhmm.data.tables.arranging import check_size, from_long, from_wide, sequence_of_row
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.covariates import Covariate, check_independent
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.frames import SEQUENCE, as_table, is_list_of_sequences
from jaxhmm.data.tables.opening import read_table
from jaxhmm.data.tables.outliers import wild_value_notice
from jaxhmm.data.tables.table import Cells, Table, matches
from jaxhmm.data.tables.value_labels import with_codes
from jaxhmm.data.tables.wide import find_span
from jaxhmm.errors import InputError, counted, listed
from jaxhmm.model.families.family import Reads


class _Found(NamedTuple):
    covariate: Covariate
    values: np.ndarray  # by step or by subject; NaN where it cannot act
    doubt: str | None


@contextlib.contextmanager
def _opened(data: Any, wanted: Sequence[str], **options: Any) -> Iterator[Table]:
    """An error about a file begins with its name."""
    if not isinstance(data, str | os.PathLike):
        yield as_table(data, wanted)
        return
    try:
        yield read_table(Path(data), wanted, **options)
    except InputError as error:
        raise InputError(f"{data}: {error}") from None


def read(data: Any, columns: Columns, subjects: Any = None) -> Dataset:
    """From a file's path, a data frame, an array, or a list of sequences.

    `subjects` is a second table, with a row of covariates for each sequence.
    """
    if is_list_of_sequences(data) and not columns.sequence and not columns.wide:
        columns = dataclasses.replace(columns, sequence=SEQUENCE)
    if subjects is not None and not (
        columns.by_subject and columns.sequence and columns.covariates
    ):
        raise InputError("--subjects needs --multilevel, --sequence and at least one --covariate")
    names = [x.name for x in columns.covariates]
    wanted = columns.wanted + names if subjects is None else columns.wanted
    # A row without a sequence or a time cannot be a step.
    empty_rows = columns.empty_rows or ("skip" if columns.sequence or columns.time else None)
    options = {"wide": bool(columns.wide), "sheet": columns.sheet, "empty_rows": empty_rows}
    with _opened(data, wanted, encoding=columns.encoding, **options) as table:
        table = with_codes(table, _numeric(columns), columns.missing, bool(columns.wide))
        dataset, row_of = _outcomes(table, columns)
        found = {
            x: _own_values(dataset, x, table.cells(x.name), row_of)
            for x in columns.covariates
            if subjects is None or matches(x.name, table.header)
        }
    if subjects is not None:
        options = {"wide": False, "sheet": None, "empty_rows": "skip"}
        with _opened(subjects, columns.keys, encoding=columns.encoding, **options) as second:
            second = with_codes(second, [], columns.missing)
            rows = _rows_of_subjects(second, dataset)
            for x in columns.covariates:
                if x in found and matches(x.name, second.header):
                    raise InputError(f"{x.name} is in both tables. Rename it in one of them")
                if x not in found:
                    found[x] = _values(
                        dataset, x, second.cells(x.name), rows, np.ones(len(rows), bool)
                    )
    sources = [Path(x).resolve() for x in (data, subjects) if isinstance(x, str | os.PathLike)]
    dataset = dataclasses.replace(dataset, sources=tuple(sources))
    return _with_covariates(dataset, [found[x] for x in columns.covariates])


def _numeric(columns: Columns) -> list[str]:
    """The columns that are used as numbers, or the two ends of a wide range of them."""
    names = [
        name for x in columns.outcomes if x.kind.reads is not Reads.LABEL for name in x.columns
    ]
    if columns.wide:
        return list(columns.wide) if names else []
    return [*names, columns.time] if columns.time else names


def _outcomes(table: Table, columns: Columns) -> tuple[Dataset, np.ndarray]:
    """The dataset without covariates, and the table's row for each of the dataset's rows."""
    span = find_span(table, columns, columns.wide) if columns.wide else None
    columns = span.columns if span else columns
    check_size(len(table.frame) * (len(span.places) if span else 1), "the table has")
    outcomes = []
    parts = []
    doubts = list[str]()
    for outcome in columns.outcomes:
        cells = [
            table.cells_across(span.places, x) if span else table.cells(x) for x in outcome.columns
        ]
        known, values = outcome.read(cells, columns.missing, columns.decimal)
        outcomes.append(known)
        parts.append(values)
        if known.kind.reads is not Reads.LABEL:
            doubts += filter(None, map(wild_value_notice, cells, values.T))
    columns = dataclasses.replace(columns, outcomes=tuple(outcomes))
    if span:
        data, row_of = from_wide(table, columns, span, parts[0].reshape(len(table.frame), -1))
    else:
        data = from_long(table, columns, np.hstack(parts))
        row_of = np.arange(len(table.frame))
    return dataclasses.replace(data, doubts=tuple(doubts)), row_of


def _rows_of_subjects(table: Table, data: Dataset) -> np.ndarray:
    sequence, names = sequence_of_row(table, data.columns.keys, once=True)
    rows = dict(zip([names[i] for i in sequence], range(len(sequence)), strict=True))
    if absent := [name for name in data.names if name not in rows]:
        key = "/".join(data.columns.keys)
        raise InputError(
            f"there is no row for {counted(len(absent), 'subject')}: {key} {listed(absent)}"
        )
    return np.array([rows[name] for name in data.names])


def _values(
    data: Dataset, covariate: Covariate, cells: Cells, rows: np.ndarray, needed: np.ndarray
) -> _Found:
    """At the given rows, where they are `needed`, and otherwise NaN."""
    chosen = cells._replace(
        values=cells.values.iloc[rows].reset_index(drop=True), place=lambda i: cells.place(rows[i])
    )
    covariate = covariate.learn(chosen, data.columns.missing)
    values = covariate.read(chosen, data.columns.missing, data.columns.decimal)
    if (lacking := needed & ~np.isfinite(values)).any():
        chosen.refuse(lacking, "but a covariate cannot be missing")
    values = np.where(needed, values, np.nan)
    is_repeat = np.append(False, rows[1:] == rows[:-1])  # the steps of a gap share a row
    once = np.where(is_repeat, np.nan, values)
    return _Found(
        covariate, values, None if covariate.categories else wild_value_notice(chosen, once)
    )


def _own_values(data: Dataset, covariate: Covariate, cells: Cells, row_of: np.ndarray) -> _Found:
    """From the data's own table: by subject, or by step."""
    order = np.argsort(data.steps)
    steps = data.steps[order]
    rows = row_of[order]
    if not data.columns.by_subject:
        # A step in a gap takes the row that ends the gap. No move leads into a first step.
        by_step = rows[np.searchsorted(steps, np.arange(len(data.values)))]
        return _values(
            data, covariate, cells, by_step, ~np.isin(np.arange(len(by_step)), data.starts)
        )

    # It may be given in only one of the subject's rows.
    subject = data.sequence_of_step[steps]
    known = covariate.learn(cells, data.columns.missing)
    values = known.read(cells, data.columns.missing, data.columns.decimal)[rows]
    first = np.lexsort((np.isnan(values), subject))[
        np.searchsorted(subject, np.arange(len(data.names)))
    ]
    if (differs := ~np.isnan(values) & (values != values[first][subject])).any():
        other = rows[first[subject[differs.argmax()]]]
        cells.refuse(
            np.arange(len(cells.values)) == rows[differs.argmax()],
            f"and {cells.values.iloc[other]} at {cells.place(other)}, but with "
            "--multilevel a covariate has one value for each subject",
        )
    return _values(data, covariate, cells, rows[first], np.ones(len(first), bool))


def _with_covariates(data: Dataset, found: list[_Found]) -> Dataset:
    if not found:
        return data
    used = ~np.isnan(found[0].values)
    covariates = tuple(x.covariate.standardised(x.values[used]) for x in found)
    design = np.hstack([x.columns(own.values) for x, own in zip(covariates, found, strict=True)])
    if found[0].covariate.scale is None:
        check_independent(covariates, design[used])
    return dataclasses.replace(
        data,
        columns=dataclasses.replace(data.columns, covariates=covariates),
        covariates=np.nan_to_num(design),
        doubts=(*data.doubts, *(x.doubt for x in found if x.doubt)),
    )
