"""Stata's and SPSS's value labels: a column shows its labels, unless it is used as numbers."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from jaxhmm.data.tables.headers import columns_in_use
from jaxhmm.data.tables.labels import as_label
from jaxhmm.data.tables.table import Table

ValueLabels = Mapping[str, Mapping[Any, str]]  # by column, and then by code


@dataclass(frozen=True)
class LabelledTable(Table):
    """It keeps the codes behind each column that shows labels, by the column's position."""

    codes: Mapping[int, pd.Series] = field(default_factory=dict)


def with_labels(table: Table, labels: ValueLabels) -> Table:
    """Fully labelled columns as categories, in the order of their codes.

    A scale with labels only at its ends keeps its numbers. So does a column in which two codes
    share a label, since they would merge.
    """
    frame = table.frame.copy(deep=False)
    codes = {}
    in_use: dict[frozenset[Any], set[Any]] = {}
    labelled = [(i, labels[name]) for i, name in enumerate(table.header) if labels.get(name)]
    # Columns with one set of labels, as in a wide table, must all be treated alike.
    for i, by_code in labelled:
        found = set(frame.iloc[:, i].dropna().unique()) - {""}
        in_use.setdefault(frozenset(by_code.items()), set()).update(found)
    for i, by_code in labelled:
        found = in_use[frozenset(by_code.items())]
        names = [by_code.get(code, "") for code in sorted(found)]
        if all(names) and len(set(map(as_label, names))) == len(names):
            codes[i] = frame.iloc[:, i]
            frame.isetitem(i, pd.Categorical(codes[i].map(by_code.get), names, ordered=True))
    if not codes:
        return table
    return LabelledTable(frame, table.lines, codes=codes)


def with_codes(
    table: Table, numeric: Sequence[str], missing: Collection[str] = (), wide: bool = False
) -> Table:
    """The table as a model needs it. One without value labels comes back as it is.

    Args:
        table: From `read_table` or `as_table`.
        numeric: The columns that are used as numbers or as times. They get their codes back.
        missing: The codes for missing values, which also apply to the codes behind labels.
        wide: Whether `numeric` holds the two ends of a range of columns.
    """
    if not isinstance(table, LabelledTable):
        return table
    frame = table.frame.copy(deep=False)
    as_numbers = columns_in_use(table.header, numeric, wide)
    absent = set(map(as_label, missing))
    for i, codes in table.codes.items():
        if i in as_numbers:
            frame.isetitem(i, codes.array)
            continue
        column = frame.iloc[:, i]
        is_absent = codes.isin([x for x in codes.dropna().unique() if as_label(x) in absent])
        absent_labels = list(column[is_absent.to_numpy()].dropna().unique())
        frame.isetitem(i, column.cat.remove_categories(absent_labels).array)
    return dataclasses.replace(table, frame=frame)
