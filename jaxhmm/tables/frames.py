"""Data frames and arrays, as tables."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxhmm.errors import InputError, listed
from jaxhmm.sequences import Sequences
from jaxhmm.tables.table import Table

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
        if SEQUENCE in wanted and any(SEQUENCE in frame for frame in frames):
            raise InputError(
                f"the tables have a column {SEQUENCE}. Join them, and give sequence={SEQUENCE!r}"
            )
        if SEQUENCE in wanted:
            frames = [frame.assign(**{SEQUENCE: i}) for i, frame in enumerate(frames, 1)]
        frame = pd.concat(frames, ignore_index=True)
    else:
        frame = _frame(data)
    levels = [name for name in frame.index.names if name in wanted and name not in frame]
    if frame.empty:
        raise InputError("the table is empty")
    return Table(frame.reset_index(levels) if levels else frame)


def _frame(data: Any) -> pd.DataFrame:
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
