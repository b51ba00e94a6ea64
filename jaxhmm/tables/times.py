"""A time column: the order of the rows, and the steps that are missing between them."""

from typing import NamedTuple

import numpy as np

from jaxhmm.errors import InputError
from jaxhmm.tables.dates import ADVICE, readings
from jaxhmm.tables.table import Cells

_LONGEST_GAP = 20  # times the rows; more is taken for a slip of the pen
_OFF_THE_GRID = 0.26  # of a step; rounded frame times are off by a quarter
_REGULAR, _NEARLY_ALWAYS = 0.25, 0.8  # shares of the differences that are one step


class Order(NamedTuple):
    rows: np.ndarray  # by sequence, and then by time
    strides: np.ndarray  # steps from the row before; 1 for a sequence's first row
    regular: bool


def in_time_order(cells: Cells, sequence: np.ndarray, decimal: str | None) -> Order:
    first, *others = [
        _order(cells, times, sequence) for times in readings(cells, sequence, decimal)
    ]
    if any(not np.array_equal(first[:2], other[:2]) for other in others):
        cells.refuse(
            np.ones(1, bool), f"and the dates may have the day or the month first. {ADVICE}"
        )
    return first


def _order(cells: Cells, times: np.ndarray, sequence: np.ndarray) -> Order:
    rows = np.lexsort((times, sequence))
    later = np.flatnonzero(np.diff(sequence[rows]) == 0) + 1
    differences, strides = times[rows[later]] - times[rows[later - 1]], np.ones(len(rows), int)
    if (differences == 0).any():
        second = later[np.argmax(differences == 0)]
        one, other = rows[second - 1], rows[second]
        raise InputError(
            f"{cells.name} is {cells.values.iloc[one]} at both {cells.place(one)} and "
            f"{cells.place(other)}, but a sequence has one row for each time. If the rows belong "
            "to different sequences, name their column with --sequence"
        )
    if not len(later):
        return Order(rows, strides, True)

    whole, off, share = _in_steps(differences)
    if off.any() and share >= _NEARLY_ALWAYS:
        cells.refuse(
            np.arange(len(rows)) == rows[later[np.argmax(off)]],
            "which falls between the steps of an otherwise regular column. Correct it or, to take "
            "the rows as consecutive steps, sort them and leave out --time",
        )
    if off.any() or share < _REGULAR:
        return Order(rows, strides, False)
    if whole.max() > _LONGEST_GAP * len(rows):
        cells.refuse(
            np.arange(len(rows)) == rows[later[whole.argmax()]],
            f"after a gap of {whole.max() - 1:,.0f} steps, in a table of {len(rows):,} rows. "
            "Correct it or, if the gap is real, make the parts separate sequences",
        )
    strides[later] = whole
    return Order(rows, strides, True)


def _in_steps(differences: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Each difference in steps, whether it is off their grid, and the share that are one step."""
    ordered, never = np.sort(differences), np.zeros(len(differences), bool)
    # Rounded frame times alternate between two differences, in a way that keeps their sums even.
    sizes = np.unique(np.round(ordered / ordered[0], 4))[:2] * ordered[0]
    small = differences <= sizes[-1] * 1.001
    sums = np.convolve(differences[small], np.ones(12), "valid")
    is_even = np.quantile(sums, 0.95) - np.quantile(sums, 0.05) <= 1.01 * np.ptp(sizes)
    alternates = (
        len(sizes) == 2
        and sizes[1] < 2.01 * sizes[0]
        and 0.1 < (differences < sizes[0] * 1.001).mean() < 0.9
    )
    if alternates and sizes[0] % 1 > 1e-6 and small.sum() > 36 and small.mean() > 0.9 and is_even:
        return np.where(small, 1, np.rint(differences / differences[small].mean())), never, 1.0

    # Otherwise the step is the smallest difference or the commonest, give or take a little.
    ends = np.searchsorted(ordered, ordered * 1.35, side="right")
    for first in (0, int(np.argmax(ends - np.arange(len(ordered))))):
        steps, share = (
            differences / ordered[first : ends[first]].mean(),
            (ends[first] - first) / len(ordered),
        )
        whole = np.rint(steps)
        off = (whole == 0) | (np.abs(steps - whole) > np.maximum(_OFF_THE_GRID, 0.02 * steps))
        if share >= _REGULAR and not off.any():
            break
    return whole, off, share
