"""Data frames and arrays, as tables."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxhmm.data.sequences import Sequences
from jaxhmm.data.tables.summaries import refuse_rows_that_are_not_steps
from jaxhmm.data.tables.table import Table
from jaxhmm.errors import InputError, listed

SEQUENCE = "sequence"


def is_list_of_sequences(data: Any) -> bool:
    is_list = isinstance(data, list | tuple) and len(data) > 0
    return isinstance(data, Sequences) or (is_list and all(np.ndim(x) > 0 for x in data))


def as_table(data: Any, wanted: Sequence[str]) -> Table:
    """An array's columns are named 0, 1, ..., and a flat one's is y. A list holds sequences."""
    if is_list_of_sequences(data):
        if getattr(data, "states", None) is not None:
            raise InputError("fit cannot use known states. Pass these to jaxhmm.gibbs or jaxhmm.em")
        parts = data.split(data.values) if isinstance(data, Sequences) else data
        frames = list(map(_frame, parts))
        for number, (part, frame) in enumerate(zip(parts, frames, strict=True), 1):
            if isinstance(part, pd.DataFrame):
                refuse_rows_that_are_not_steps(Table(frame, unit=f"table {number}, row"), wanted)
        if SEQUENCE in wanted and any(SEQUENCE in frame for frame in frames):
            raise InputError(
                f"the tables have a column {SEQUENCE}. Join them, and give sequence={SEQUENCE!r}"
            )
        if SEQUENCE in wanted:
            frames = [frame.assign(**{SEQUENCE: i}) for i, frame in enumerate(frames, 1)]
        frame = pd.concat(frames, ignore_index=True)
    else:
        frame = _frame(data)
        if not frame.empty:
            refuse_rows_that_are_not_steps(Table(frame), wanted)
    levels = [name for name in frame.index.names if name in wanted and name not in frame]
    if frame.empty:
        raise InputError("the table is empty")
    return Table(frame.reset_index(levels) if levels else frame)


def in_plain_types(frame: pd.DataFrame) -> pd.DataFrame:
    """Without the types that pandas can hold, but cannot sort, compare or count."""
    odd = [i for i, dtype in enumerate(frame.dtypes) if _is_odd(dtype)]
    if odd:
        frame = frame.copy(deep=False)
    for i in odd:
        frame.isetitem(i, _plain(frame.iloc[:, i]))
    return frame


def _is_odd(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return not dtype.isnative or dtype.char in "egS"
    return isinstance(dtype, pd.ArrowDtype | pd.SparseDtype)


def _plain(column: pd.Series) -> Any:
    if isinstance(column.dtype, pd.ArrowDtype):
        values = column.array.__arrow_array__().to_pandas(integer_object_nulls=True)
        return _plain(values) if _is_odd(values.dtype) else values.array
    return _native(np.asarray(column))


def _native(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "S":
        return np.char.decode(values, errors="backslashreplace").astype(object)
    if values.dtype.char in "eg":  # half and extended precision
        return values.astype(np.float32 if values.dtype.char == "e" else float)
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def _frame(data: Any) -> pd.DataFrame:
    return in_plain_types(_any_frame(data))


def _any_frame(data: Any) -> pd.DataFrame:
    if hasattr(data, "to_pandas"):
        data = data.to_pandas()
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series | pd.Categorical):
        name = getattr(data, "name", None)
        return pd.Series(data).to_frame("y" if name is None else name)
    try:
        if isinstance(data, Mapping):
            return pd.DataFrame(data)
        values = np.asarray(data, object if isinstance(data, list | tuple) else None)
        values = _native(values)
        if np.ma.is_masked(data):
            values = np.where(data.mask, np.array(None), values)
        frame = pd.DataFrame(
            {"y": values} if values.ndim == 1 and not values.dtype.names else values
        )
    except (TypeError, ValueError):
        raise InputError(
            "the data must be a file's path, a data frame, an array of one or two axes, "
            "or a list of sequences"
        ) from None
    return frame.infer_objects()


def sole_column(data: Any, taken: Sequence[str | None]) -> list[str] | None:
    """The outcome of data in memory that have only one column to choose from."""
    if isinstance(data, str | os.PathLike):
        return None
    names = [name for name in as_table(data, []).header if name not in map(str, taken)]
    if len(names) > 1:
        raise InputError(
            f"the data have the columns {listed(names)}. Name the outcomes with outcome=[...] or, "
            f"if each row is a sequence, give wide=({names[0]!r}, {names[-1]!r})"
        )
    return names
