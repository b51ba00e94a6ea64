"""Subjects: whose each sequence is, and covariates with one value for each."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxhmm.data.tables.arranging import sequence_of_row
from jaxhmm.data.tables.covariates import MOST_TERMS, Covariate, terms_of
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.sources import Source
from jaxhmm.data.tables.table import Table
from jaxhmm.errors import InputError, counted, listed
from jaxhmm.model.formulas.independence import check_independent
from jaxhmm.model.hmm import BLOCKS


def with_subjects(data: Dataset, table: Table, row_of_step: np.ndarray) -> Dataset:
    """With the subject of each sequence, if the model has offsets."""
    columns = data.columns
    if columns.subject is None:
        return data
    each = np.arange(len(data.names))
    if columns.is_multilevel:
        return dataclasses.replace(data, subject_names=list(data.names), subject_of_sequence=each)

    cells = table.cells(columns.subject)
    of_row, names = sequence_of_row(table, [columns.subject], what="subject")
    first_rows = row_of_step[data.starts]
    first_of_step = first_rows[data.sequence_of_step]
    if (differs := of_row[row_of_step] != of_row[first_of_step]).any():
        other = first_of_step[differs.argmax()]
        cells.refuse(
            np.arange(len(of_row)) == row_of_step[differs.argmax()],
            f"and {cells.values.iloc[other]} at {cells.place(other)}, but a sequence has one "
            f"subject. Add --sequence {columns.subject}",
        )
    used, subject = np.unique(of_row[first_rows], return_inverse=True)
    if len(used) < 2 and not columns.designs:
        raise InputError(f"{columns.subject} names one subject, but offsets need several")
    return dataclasses.replace(
        data, subject_names=[names[i] for i in used], subject_of_sequence=subject
    )


def rows_of_sequences(table: Table, data: Dataset) -> np.ndarray:
    """[sequence] rows of a second table, which has one for each subject or each sequence."""
    keys = data.columns.subject_keys
    wanted = data.names
    if data.subject_of_sequence is not None:
        wanted = [data.subject_names[i] for i in data.subject_of_sequence]
    sequence, names = sequence_of_row(table, keys, once=True)
    rows = {names[i]: row for row, i in enumerate(sequence)}
    if absent := [name for name in dict.fromkeys(wanted) if name not in rows]:
        raise InputError(
            f"there is no row for {counted(len(absent), 'subject')}: "
            f"{'/'.join(keys)} {listed(absent)}"
        )
    return np.array([rows[name] for name in wanted])


def with_subject_covariates(data: Dataset, sources: Sequence[Source]) -> Dataset:
    """With the standardised [subject, term] covariates of a by-subject model."""
    covariates = []
    parts = []
    doubts = list(data.doubts)
    for source in sources:
        if (steps := source.change_within(data)) is not None:
            other, row = source.rows[list(steps)]
            source.cells.refuse(
                np.arange(len(source.cells.values)) == row,
                f"and {source.cells.values.iloc[other]} at {source.cells.place(other)}, but in "
                "this fit a covariate has one value for each subject",
            )
        steps_given = source.first_given(data)
        values = source.values[steps_given]
        source.require(steps_given)
        covariates.append(source.covariate.standardised(values))
        parts.append(covariates[-1].columns(values))
        doubts += source.doubts(steps_given)
    design = np.hstack(parts)
    if sources[0].covariate.scale is None:
        _check_terms(covariates, design)
    columns = dataclasses.replace(data.columns, covariates=tuple(covariates))
    return dataclasses.replace(data, columns=columns, covariates=design, doubts=tuple(doubts))


def _check_terms(covariates: Sequence[Covariate], values: np.ndarray) -> None:
    for block in BLOCKS:
        terms = terms_of(covariates, block)
        if len(terms) > MOST_TERMS:
            raise InputError(
                f"the covariates make {len(terms)} terms, above the limit of {MOST_TERMS}"
            )
        check_independent([name for _, name, _ in terms], values[:, [i for i, *_ in terms]])
