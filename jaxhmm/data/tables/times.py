"""A time column: the order of the rows, and the steps that are missing between them."""

import dataclasses
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxhmm.data.tables.columns import Columns
from jaxhmm.data.tables.dates import CLOCK, NUMBER
from jaxhmm.data.tables.formats import readings
from jaxhmm.data.tables.grids import Step, find_step, on_a_scale
from jaxhmm.data.tables.intervals import intervals_of, unit_of
from jaxhmm.data.tables.numbers import range_of
from jaxhmm.data.tables.table import Cells
from jaxhmm.errors import InputError

_LONGEST_GAP = 20  # times the rows; more is taken for a slip of the pen
_AS_STEPS = "to take each row as the next step, give --rows-as-steps"


class Timeline(NamedTuple):
    rows: np.ndarray  # by sequence, and then by time
    strides: np.ndarray  # steps from the row before; 1 for a sequence's first row
    times: pd.Series  # of each row
    step: Step | None  # None if the rows are taken as steps, or if the times leave it open
    formats: tuple[str, ...]  # several, if they give the same steps
    intervals: np.ndarray | None = None  # in continuous time: since the step before, by step

    @property
    def steps(self) -> np.ndarray:
        """Of each row, with the sequences end to end."""
        return (np.cumsum(self.strides) - 1)[np.argsort(self.rows)]

    def agrees_with(self, other: "Timeline") -> bool:
        pairs = ((self.steps, other.steps), (self.intervals, other.intervals))
        return all(np.array_equal(np.asarray(own), np.asarray(x)) for own, x in pairs)

    def remembered(self, columns: Columns) -> Columns:
        """With the format and the step for new data, unless these times leave them open."""
        form = self.formats[0] if len(self.formats) == 1 else None
        unit = columns.time_unit
        unit = unit_of(self.times) if unit is None and columns.continuous else unit
        return dataclasses.replace(columns, fitted_format=form, step=self.step, time_unit=unit)

    def describe(self, cells: Cells) -> str:
        ends = [int(self.times.argmin()), int(self.times.argmax())]
        is_dated = self.times.dtype.kind in "mM" and self.formats != ("%a",)
        shown = (self.times if is_dated else cells.values).iloc[ends]
        text = f"from {shown.iloc[0]} to {shown.iloc[1]}".replace(" 0 days ", " ")
        if self.intervals is not None and self.formats[0] == NUMBER:  # with all their decimals
            text = range_of(self.times.to_numpy(float))
        if self.times.dtype.kind == "M" and (self.times == self.times.dt.normalize()).all():
            text = re.sub(r" 00:00:00\S*", "", text)
        if _is_cyclic(self.formats[0]):  # strptime supplies the year 1900
            text = text.replace("1900-", "")
        text += f", in steps of {self.step}" if self.step else ""
        if self.intervals is not None and self.intervals.any():
            unit = unit_of(self.times)
            text += f", at intervals {range_of(self.intervals[self.intervals > 0])}"
            text += f" {unit}s" if unit else ""
        if "%" in self.formats[0]:
            text += f" (read as {', though it also fits '.join(self.formats)})"
        return f"{cells.name} (time): {text}."


def in_time_order(cells: Cells, sequence: np.ndarray, columns: Columns) -> Timeline:
    """Refuses a column whose possible formats disagree on the order or the gaps.

    Args:
        cells: The time column.
        sequence: Each row's sequence, as a number.
        columns: The user's options and, for new data, the fitted format and step.
    """
    found = readings(cells, columns.time_format, columns.fitted_format, columns.decimal)
    lines = []
    errors = []
    for form, times in found.items():
        try:
            lines.append(_timeline(cells, times, form, sequence, columns))
        except InputError as error:
            errors.append(error)
    if len({str(error) for error in errors}) == 1 and not lines:
        raise errors[0]
    if errors or not all(x.agrees_with(lines[0]) for x in lines):
        forms = " or ".join(f'"{form}"' for form in found)
        doubt = "can be read in several ways"
        if all(re.fullmatch(r"%[dm]\W+%[dm]\W+%[Yy]", form) for form in found):
            doubt = "may have the day or the month first"
        cells.refuse(
            np.ones(1, bool),
            f"and the times {doubt}, which changes their order or their gaps. Say which is meant "
            f"with --time-format {forms}",
        )
    step = lines[0].step if all(x.step == lines[0].step for x in lines) else None
    return lines[0]._replace(step=step, formats=tuple(found))


def _is_cyclic(form: str) -> bool:
    """Whether the times start again, as those without a date or a year do."""
    return form == CLOCK or ("%" in form and not re.search("%[YyGn]", form))


def _check_not_two_counts(cells: Cells, sequence: np.ndarray, form: str) -> None:
    """Visit 1.11 follows visit 1.9, though as a decimal it would come first."""
    counts = cells.values.astype(str).str.extract(r"(\d+)\.(\d+)").astype(float).to_numpy()
    in_two_counts = np.lexsort((counts[:, 1], counts[:, 0], sequence))
    in_the_file = np.argsort(sequence, kind="stable")
    if not np.isnan(counts).any() and np.array_equal(in_two_counts, in_the_file):
        cells.refuse(
            np.ones(1, bool),
            "and the rows are in order as two counts (1.9, then 1.11), but not as decimals. Leave "
            f'out --time to keep their order, or give --time-format "{form}" for decimals',
        )


def _timeline(
    cells: Cells, times: pd.Series, form: str, sequence: np.ndarray, columns: Columns
) -> Timeline:
    if times.isna().any():
        cells.refuse(times.isna().to_numpy(), f"which does not fit {form}")
    if "%y" in form and np.ptp(times.dt.year.to_numpy()) > 60:
        cells.refuse(np.ones(1, bool), "and years of two digits leave the century open")
    fitted = None if columns.rows_as_steps else columns.step
    values, unit = on_a_scale(times, sequence, months=not fitted or fitted.unit == "month")
    if _is_cyclic(form):
        _check_no_wrap(cells, values, sequence)
    rows = np.lexsort((values, sequence))
    strides = np.ones(len(values), int)
    later = np.flatnonzero(np.diff(sequence[rows]) == 0) + 1
    after = rows[later]
    before = rows[later - 1]
    differences = values[after] - values[before]
    if (same := differences == 0).any():
        raise _repeated(cells, times, before[same], after[same])
    is_stated = form in (columns.time_format, columns.fitted_format)
    if "-%n" in form and not is_stated and len(later) and (after < before).all():
        cells.refuse(
            np.ones(1, bool),
            "and the numbers only fall, so the hyphen may be a minus sign. Give --time-format "
            f'"{form.replace("-%n", "%n")}" if it is, or "{form}" to reverse the order',
        )
    if not is_stated and (form == NUMBER or "%n" in form) and (after < before).any():
        _check_not_two_counts(cells, sequence, form)
    if columns.continuous:
        # Plain numbers are taken to be in the fit's unit, as simulated times are.
        if unit_of(times) and columns.time_unit not in (None, unit_of(times)):
            cells.refuse(np.ones(1, bool), "but the fit's times were of another kind. Convert them")
        return Timeline(rows, strides, times, None, (form,), intervals_of(times, rows, sequence))
    if columns.rows_as_steps or not len(later):
        return Timeline(rows, strides, times, fitted, (form,))

    def refuse(difference: int | np.integer, complaint: str) -> None:
        cells.refuse(np.arange(len(rows)) == after[difference], complaint)

    step = fitted or find_step(differences, unit)
    if step is None:
        raise InputError(
            f"{cells.name} is not evenly spaced, but the model moves in equal steps. For a model "
            f"in continuous time, give --continuous. Round the times to a grid or, {_AS_STEPS}"
        )
    whole, off = step.strides(differences)
    has_other_pace = abs(differences.sum() / step.size - whole.sum()) > 0.05 * whole.sum() + 1
    if fitted and (unit != fitted.unit or off.any() or has_other_pace):
        refuse(off.argmax(), f"but the fit has steps of {step}. Convert the times or, {_AS_STEPS}")
    if off.any():
        refuse(
            off.argmax(),
            "which falls between the steps of an otherwise regular column. Correct it or, "
            + _AS_STEPS,
        )
    if whole.max() > _LONGEST_GAP * len(rows):
        refuse(
            whole.argmax(),
            f"after a gap of {whole.max() - 1:,.0f} steps of {step}, in a table of {len(rows):,} "
            f"rows. Correct it, make the parts separate sequences or, {_AS_STEPS}",
        )
    strides[later] = whole
    return Timeline(rows, strides, times, step, (form,))


def _check_no_wrap(cells: Cells, values: np.ndarray, sequence: np.ndarray) -> None:
    """Rows that only rise, except for one fall from the latest time to the earliest, wrapped."""
    own = pd.Series(values).groupby(sequence)
    falls = own.diff() < 0
    wraps = falls & (falls.groupby(sequence).transform("sum") == 1) & (own.transform("size") > 2)
    wraps &= own.transform("last") < own.transform("first")
    if wraps.any():
        cells.refuse(
            wraps.to_numpy(),
            "as if the times had passed midnight, noon, Sunday or the new year. Give the whole "
            "date, or leave out --time",
        )


def _repeated(cells: Cells, times: pd.Series, first: np.ndarray, second: np.ndarray) -> InputError:
    remedy = "If the rows belong to different sequences, name their column with --sequence"
    if times.dtype.kind == "M" and times.dt.tz is None:
        at_night = (times.dt.hour <= 3) | (times.dt.hour == 23)
        in_season = times.dt.month.isin([3, 4, 9, 10, 11])
        if (at_night & in_season).iloc[second].all() and times.dt.hour.nunique() > 1:
            remedy = (
                "A clock change repeats an hour when daylight saving time ends. If that is the "
                "cause, write the times in UTC, or with their zone or offset"
            )
    return InputError(
        f"{cells.name} is {cells.values.iloc[first[0]]} at both {cells.place(first[0])} and "
        f"{cells.place(second[0])}, but a sequence has one row for each time. {remedy}"
    )
