"""The time between a sequence's rows, for a model in continuous time."""

import numpy as np
import pandas as pd

from jaxhmm.data.tables.grids import on_a_scale

# By the kind of a column's times: the unit that a fit reports, and its seconds.
_UNITS = {"M": ("day", 86_400), "m": ("hour", 3600)}


def unit_of(times: pd.Series) -> str:
    """ "day" for dates, "hour" for durations and times of day, and "" for plain numbers."""
    return _UNITS.get(times.dtype.kind, ("", 1))[0]


def intervals_of(times: pd.Series, rows: np.ndarray, sequence: np.ndarray) -> np.ndarray:
    """[step] time since the step before, in `unit_of` the times, and 0 at a sequence's first.

    Args:
        times: Of each row.
        rows: In the order of the steps.
        sequence: Of each row.
    """
    values = on_a_scale(times, sequence, months=False)[0][rows]
    intervals = np.diff(values, prepend=values[0]) / _UNITS.get(times.dtype.kind, ("", 1))[1]
    return np.where(np.diff(sequence[rows], prepend=-1) == 0, intervals, 0)
