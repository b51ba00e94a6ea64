"""From any kind of table to a `Dataset`."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxhmm.data.tables.arranging import check_size, from_long, from_wide
from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.dataset import Dataset
from jaxhmm.data.tables.frames import SEQUENCE, as_table, is_list_of_sequences
from jaxhmm.data.tables.known import known_states
from jaxhmm.data.tables.opening import read_table
from jaxhmm.data.tables.outliers import wild_value_notice
from jaxhmm.data.tables.sources import Source
from jaxhmm.data.tables.subjects import rows_of_sequences, with_subject_covariates, with_subjects
from jaxhmm.data.tables.table import Table, find_column, matches
from jaxhmm.data.tables.terms import with_terms
from jaxhmm.data.tables.track_columns import with_track
from jaxhmm.data.tables.value_labels import with_codes
from jaxhmm.data.tables.wide import find_span
from jaxhmm.errors import InputError, listed
from jaxhmm.model.families.family import Reads


def read(data: Any, columns: Columns, subjects: Any = None) -> Dataset:
    """Read the outcomes, and everything else that the columns name.

    Args:
        data: A file's path, a data frame, an array, or a list of sequences.
        columns: What they mean. If it has `designs`, the table is encoded with those.
        subjects: A second table, with a row of covariates for each subject or each sequence.
    """
    if is_list_of_sequences(data) and not columns.sequence and not columns.wide:
        columns = dataclasses.replace(columns, sequence=SEQUENCE)
    if subjects is not None and not (columns.subject_keys and columns.covariates):
        raise InputError("--subjects needs --sequence, and a --covariate or a --formula to use it")
    with _naming(data):
        table = _table_of_outcomes(data, columns, subjects)
        dataset, table, row_of = _outcomes_and_track(table, columns)
        if columns.known and (not columns.is_new or matches(columns.known, table.header)):
            known = known_states(dataset, table.cells(columns.known))
            dataset = dataclasses.replace(dataset, known=known)
    return _with_covariates(dataset, data, table, row_of, subjects)


def read_covariates(data: Any, columns: Columns, subjects: Any = None) -> Dataset:
    """Read a long table that has no outcomes, for simulating or forecasting.

    Args:
        data: As for `read`. The columns of the sequences, the times and the subjects are optional.
        columns: A fit's, from its `anew`.
        subjects: As for `read`.

    Returns:
        A dataset whose `values` are all missing, as are its variables that are outcomes.
    """
    if is_list_of_sequences(data):
        columns = dataclasses.replace(columns, sequence=SEQUENCE)
    time_format = columns.time_format if columns.time else None
    columns = dataclasses.replace(columns, wide=None, known=None, time_format=time_format)
    optional = [*columns.keys, *filter(None, [columns.time, columns.subject])]
    needed = [x.name for x in columns.covariates if not columns.is_response(x.name)]
    with _naming(data):
        if isinstance(data, str | os.PathLike):  # which must have all the wanted columns
            wanted = needed if subjects is None else list(columns.subject_keys)
        else:  # whose index may hold the optional ones
            wanted = needed + optional
        table = _table(data, wanted, columns)
        keys = [x for x in columns.keys if matches(x, table.header)]
        if not keys:
            columns = dataclasses.replace(columns, sequence=None)
        if columns.time and not matches(columns.time, table.header):
            columns = dataclasses.replace(columns, time=None, time_format=None)
        check_size(len(table.frame), "the table has")
        width = sum(len(outcome.columns) for outcome in columns.outcomes)
        dataset = from_long(table, columns, np.full((len(table.frame), width), np.nan))
    names_subjects = keys if columns.is_multilevel else matches(columns.subject or "", table.header)
    if columns.subject and not names_subjects:
        # Numbers could be mistaken for the names of fitted subjects.
        each = np.arange(len(dataset.lengths))
        names: list[Any] = [f"new subject {i + 1}" for i in each]
        dataset = dataclasses.replace(dataset, subject_names=names, subject_of_sequence=each)
    return _with_covariates(dataset, data, table, np.arange(len(table.frame)), subjects)


@contextlib.contextmanager
def _naming(data: Any) -> Iterator[None]:
    """An error about a file begins with its name."""
    try:
        yield
    except InputError as error:
        if not isinstance(data, str | os.PathLike):
            raise
        raise InputError(f"{data}: {error}") from None


def _opened(data: Any, wanted: Sequence[str], **options: Any) -> Table:
    if isinstance(data, str | os.PathLike):
        return read_table(Path(data), wanted, **options)
    return as_table(data, wanted)


def _table(data: Any, wanted: Sequence[str], columns: Columns) -> Table:
    # A row without a sequence or a time cannot be a step.
    empty_rows = columns.empty_rows or ("skip" if columns.sequence or columns.time else None)
    options = {"wide": bool(columns.wide), "sheet": columns.sheet, "empty_rows": empty_rows}
    table = _opened(data, wanted, encoding=columns.encoding, **options)
    return with_codes(table, _numeric(columns), columns.missing, bool(columns.wide))


def _table_of_outcomes(data: Any, columns: Columns, subjects: Any) -> Table:
    """The data's own table, whose header is found from the columns that it must have."""
    own = [x.name for x in columns.covariates if not columns.is_response(x.name)]
    further = [*(own if subjects is None else ()), *columns.subject_keys]
    if columns.known and not columns.is_new:
        further.append(columns.known)

    def opened(wanted: list[str]) -> Table:
        return _table(data, list(dict.fromkeys(wanted + further)), columns)

    try:
        return opened(columns.wanted)
    except InputError:
        if columns.track and columns.is_new:
            with contextlib.suppress(InputError):
                table = opened(dataclasses.replace(columns, track=None).wanted)
                if _lacks_track(table, columns):
                    return table
        raise


def _lacks_track(table: Table, columns: Columns) -> bool:
    """Whether new data have no coordinates. A simulated table has only its steps and angles."""
    names = (columns.track.x, columns.track.y) if columns.track else ()
    return columns.is_new and not any(matches(name, table.header) for name in names)


def _numeric(columns: Columns) -> list[str]:
    """The columns that are used as numbers, or the two ends of a wide range of them."""
    names = [
        name for x in columns.outcomes if x.kind.reads is not Reads.LABEL for name in x.columns
    ]
    if columns.wide:
        return list(columns.wide) if names else []
    return [*names, *filter(None, [columns.time, columns.known])]


def _outcomes_and_track(table: Table, columns: Columns) -> tuple[Dataset, Table, np.ndarray]:
    """The dataset, the table with any derived columns, and its row for each of the dataset's."""
    numbers: dict[int, np.ndarray] = {}
    if columns.track and not _lacks_track(table, columns):
        table, numbers = with_track(table, columns, columns.track)
    data, row_of = _outcomes(table, columns)
    for place, values in numbers.items():
        data.rows.isetitem(place, values)
    return data, table, row_of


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


def _with_covariates(
    data: Dataset, given: Any, table: Table, row_of: np.ndarray, subjects: Any
) -> Dataset:
    """With its subjects and its covariates. `given` is what `table` was opened from."""
    files = [Path(x).resolve() for x in (given, subjects) if isinstance(x, str | os.PathLike)]
    data = dataclasses.replace(data, sources=tuple(files))
    if not data.columns.covariates and not data.columns.subject:
        return data
    # A step in a gap takes the row that ends the gap.
    order = np.argsort(data.steps)
    rows = row_of[order][np.searchsorted(data.steps[order], np.arange(len(data.values)))]
    with _naming(given):
        if data.subject_of_sequence is None:
            data = with_subjects(data, table, rows)
        found = _own_sources(data, table, rows, may_lack=subjects is not None)
    if subjects is not None:
        with _naming(subjects):
            found |= _subjects_sources(data, subjects, found)
    sources = [found[x.name] for x in data.columns.covariates]

    with _naming(given):
        is_fitted = all(x.covariate.scale is not None for x in sources)
        may_change = data.columns.by_subject and not is_fitted
        if may_change and (varying := [x.covariate.name for x in sources if x.change_within(data)]):
            data = with_subjects(_as_formulas(data, varying), table, rows)
        if data.columns.by_subject:
            return with_subject_covariates(data, sources)
        if data.columns.is_multilevel:  # a subject's value may be given in only one of its rows
            sources = [
                x.by_sequence(data) if x.covariate.acts_on and not x.change_within(data) else x
                for x in sources
            ]
        return with_terms(data, sources, lambda step: table.place(rows[step]))


def _own_sources(
    data: Dataset, table: Table, rows: np.ndarray, may_lack: bool
) -> dict[str, Source]:
    """The covariates in the data's own table, by name."""
    columns = data.columns
    found = {}
    spellings: dict[int, str] = {}
    for x in columns.covariates:
        is_there = bool(matches(x.name, table.header))
        if columns.is_outcome(x.name):
            found[x.name] = Source.of_outcome(data, x, rows)
        elif columns.is_response(x.name) and not is_there and not data.observed.any():
            found[x.name] = Source.without_cells(x, rows, np.full(len(rows), np.nan))
        elif is_there or not may_lack:
            found[x.name] = Source.read(data, x, table.cells(x.name), rows)
        if is_there:
            other = spellings.setdefault(find_column(x.name, table.header), x.name)
            if other != x.name:
                raise InputError(f"{other} and {x.name} are the same column. Spell them alike")
    return found


def _subjects_sources(data: Dataset, subjects: Any, own: dict[str, Source]) -> dict[str, Source]:
    """The other covariates, from the second table."""
    columns = data.columns
    options = {"wide": False, "sheet": None, "empty_rows": "skip", "encoding": columns.encoding}
    table = with_codes(_opened(subjects, columns.subject_keys, **options), [], columns.missing)
    rows = rows_of_sequences(table, data)[data.sequence_of_step]
    found = {}
    for x in columns.covariates:
        if x.name not in own:
            found[x.name] = Source.read(data, x, table.cells(x.name), rows).by_sequence(data)
            found[x.name].require(data.starts)
        elif matches(x.name, table.header) and not matches(x.name, columns.subject_keys):
            raise InputError(f"{x.name} is in both tables. Rename it in one of them")
    return found


def _as_formulas(data: Dataset, varying: list[str]) -> Dataset:
    remark = (
        f"There is more than one value of {listed(varying)} within a subject, so the model is "
        "fitted as formulas, with an offset for each subject."
    )
    return dataclasses.replace(
        data, columns=data.columns.as_formulas(), remarks=(*data.remarks, remark)
    )
